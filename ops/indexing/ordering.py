"""Sorting, and the positions of the largest and smallest elements. Ties keep their order."""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine import scalar
from gradloom.engine.cuda.teams import FEW_TERMS, parts_for
from gradloom.engine.launch import DType, Launch, Scratch, Slot, Write
from gradloom.ops.codegen.formula import Formula, Operation
from gradloom.ops.codegen.layout import column_block
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Spec, dtypes, ops
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.spec import around, as_axis, as_int, one_of, with_size
from gradloom.ops.core.window import Window
from gradloom.ops.families import composite, kernel
from gradloom.ops.math.reductions import reduced_shape
from gradloom.ops.shape.creation import filled, sequence_launch
from gradloom.ops.shape.movement import permuted, reshaped

from .cuda_sorting import sort_launches
from .precedence import beats, precedes
from .selection import gathered, indices_as, scattered

_BLOCK = 256  # elements that are searched in one vector loop
_SHORT = 16  # elements that are not worth one
_RUN = 8  # elements that are sorted by insertion before merging starts
_NOWHERE = 1 << 62
_FEW = 128  # the most that are selected by insertion alone


def _peak(line: Any, largest: bool) -> Any:
    peak = scalar.real(line[0])
    for i in range(len(line)):
        peak = scalar.maximum(peak, scalar.real(line[i])) if largest else scalar.minimum(peak, scalar.real(line[i]))
    return peak


def _search_rows(start: int, stop: int, data: Any, out: Any, largest: bool) -> None:
    """Finds the block that holds the extreme, and then its place in that block."""
    for row in range(start, stop):
        line, best, chosen = data[row], scalar.real(data[row, 0]), 0
        for first in range(0, len(line), _BLOCK):
            peak = _peak(line[first : first + _BLOCK], largest)
            if beats(peak, best, largest):
                best, chosen = peak, first
        found = len(line) - 1
        for i in range(chosen, min(chosen + _BLOCK, len(line))):
            x = scalar.real(line[i])
            found = min(found, i if (x == best) | (x != x) else len(line))
        out[row] = found


def _search_columns(start: int, stop: int, data: Any, out: Any, best: Any, largest: bool) -> None:
    """An item is a block of columns of one row."""
    for item in range(start, stop):
        i, first, width = column_block(item, data.shape[2], len(best))
        for k in range(width):
            best[k], out[i, first + k] = data[i, 0, first + k], 0
        for j in range(1, data.shape[1]):
            for k in range(width):
                x, old, place = data[i, j, first + k], best[k], out[i, first + k]
                wins = beats(x, old, largest)
                best[k], out[i, first + k] = x if wins else old, j if wins else place


def _search_each(start: int, stop: int, data: Any, out: Any, largest: bool) -> None:
    for item in range(start, stop):
        i, k = (item, 0) if data.shape[2] == 1 else (item // data.shape[2], item % data.shape[2])
        best, found = data[i, 0, k], 0
        for j in range(1, data.shape[1]):
            wins = beats(data[i, j, k], best, largest)
            best, found = data[i, j, k] if wins else best, j if wins else found
        out[i, k] = found


def _lower_search(data: Slot, out: Slot, *, largest: bool) -> Launch:
    rows, length, columns = data.shape
    if columns >= _SHORT:
        block = min(columns, _BLOCK)
        arguments = data, Write(out), Scratch((block,), data.dtype), largest
        return Launch(_search_columns, *arguments, over=rows * -(-columns // block), cost=length * (3 + 0.15 * block))
    if columns == 1 and length >= _SHORT:
        lines = data.reshape(rows, length)
        return Launch(_search_rows, lines, Write(out.flat), largest, over=rows, cost=30 + 0.1 * length)
    return Launch(_search_each, data, Write(out), largest, over=out.size, cost=length)


def _is_peak(x: float, peak: float) -> bool:
    return (x == peak) | (x != x)


def _place_if(is_peak: int, place: int) -> int:
    return place if is_peak else _NOWHERE


def _search_on_gpu(data: Slot, out: Slot, *, largest: bool) -> Iterator[Launch]:
    """Two reductions share even one line among all the threads."""
    rows, length, columns = data.shape
    if parts_for(out.size, length) == 1 and (columns > 1 or length <= FEW_TERMS):
        yield Launch(_search_each, data, Write(out), largest, over=out.size, cost=length)
        return
    peaks, places = data.temporary(rows, 1, columns), out.temporary(length, 1)
    values, extreme = Window.over(data, data.shape), ops._max if largest else ops._min
    yield from extreme.reduce(Formula.identity(data.dtype), data.shape, [values], (1,), peaks)
    yield sequence_launch(places)
    is_peak = Operation(_is_peak, (0, 1), data.dtype, dtypes.BOOL)
    formula = Formula(3, (is_peak, Operation(_place_if, (3, 2), out.dtype, out.dtype)), (4,))
    inputs = [values, *(Window.over(x, data.shape) for x in (peaks, places))]
    yield from ops._min.reduce(formula, data.shape, inputs, (1,), out)


@kernel(_lower_search, cuda=_search_on_gpu, grad=NO_GRADIENT, dtypes=dtypes.ALL, batch=over_rows())
def _find_extreme(data: Spec, *, largest: bool) -> Spec:
    return data.like(data.shape[::2], dtypes.INT64)


def position_dtype(data: DType) -> DType:
    """As in MXNet, ``argmax`` answers in the data's dtype; but one byte would not reach far."""
    return data if data.itemsize > 1 else dtypes.FLOAT32


def _position(data: Array, axis: int | None, keepdims: bool, dtype: Any, largest: bool) -> Array:
    axes = tuple(range(data.ndim)) if axis is None else (as_axis(axis, data.ndim),)
    sizes = (1, data.size, 1) if axis is None else around(data.shape, axes[0])
    if not sizes[1]:
        raise ValueError(f"axis {axis} of shape {data.shape} is empty, so there is no result")
    found = _find_extreme(reshaped(data, sizes), largest=largest)
    dtype = dtypes.as_dtype(dtype, position_dtype(data.spec.dtype))
    return reshaped(indices_as(found, dtype, sizes[1]), reduced_shape(data.shape, axes, keepdims))


def _sample_line(draw: Draw, *more: Any) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape, special=[math.nan]), draw.choice(draw.axis(len(shape)), None), *more, draw.flag())


@composite(dtypes=dtypes.ALL, sample=_sample_line, method=True)
def argmax(data: Array, axis: int | None = None, keepdims: bool = False, dtype: Any = None) -> Array:
    """The position of the first largest element, or of the first NaN, along an axis or in the flattened array.

    By default it has the data's dtype, or float32 for dtypes of one byte.
    """
    return _position(data, axis, keepdims, dtype, True)


@composite(dtypes=dtypes.ALL, sample=_sample_line, method=True)
def argmin(data: Array, axis: int | None = None, keepdims: bool = False, dtype: Any = None) -> Array:
    """The position of the first smallest element, or of the first NaN, along an axis or in the flattened array."""
    return _position(data, axis, keepdims, dtype, False)


@composite(dtypes=dtypes.ALL, sample=lambda draw: Call(draw.array(draw.shape(2, 3))), method=True)
def argmax_channel(data: Array) -> Array:
    """``argmax`` along axis 1."""
    return argmax(data, 1)


def _insert(line: Any, first: int, last: int, keep: int, values: Any, places: Any, ascending: bool) -> None:
    """Sort the best ``keep`` of a part of a line into ``values`` and ``places``, from ``first`` on."""
    end = min(first + keep, last)
    for block in range(first, last, _SHORT):
        after = min(block + _SHORT, last)
        if block >= end:
            worst, better = values[end - 1], 0
            for i in range(block, after):
                better += precedes(line[i], worst, ascending)
            if not better:
                continue
        for i in range(block, after):
            x, at = line[i], min(i, end - 1)
            if i < end or precedes(x, values[at], ascending):
                while at > first and precedes(x, values[at - 1], ascending):
                    values[at], places[at] = values[at - 1], places[at - 1]
                    at -= 1
                values[at], places[at] = x, i


def _merge(values: Any, places: Any, side: int, first: int, run: int, keep: int, ascending: bool) -> None:
    """Merge the best ``keep`` of two neighbouring runs into the other side."""
    length, old, was = values.shape[1], values[side], places[side]
    left, right = first, min(first + run, length)
    left_end, right_end = min(first + keep, right), min(right + min(run, keep), length)
    for at in range(first, min(first + min(2 * run, keep), length)):
        if left < left_end and right < right_end:
            step = precedes(old[right], old[left], ascending)
        else:
            step = left == left_end
        source = right if step else left
        values[1 - side, at], places[1 - side, at] = old[source], was[source]
        left, right = left + 1 - step, right + step


def _rank_rows(start: int, stop: int, data: Any, out: Any, values: Any, places: Any, run: int, ascending: bool) -> None:
    """A merge sort that drops whatever is already known not to be among the first."""
    length, keep = data.shape[1], out.shape[1]
    for row in range(start, stop):
        for first in range(0, length, run):
            _insert(data[row], first, min(first + run, length), keep, values[0], places[0], ascending)
        side, width = 0, run
        while width < length:
            for first in range(0, length, 2 * width):
                _merge(values, places, side, first, width, keep, ascending)
            side, width = 1 - side, 2 * width
        for i in range(keep):
            out[row, i] = places[side, i]


def _lower_rank(data: Slot, out: Slot, *, keep: int, ascending: bool) -> Launch:
    rows, length = data.shape
    is_few = keep <= _FEW and keep * keep <= _SHORT * length
    sizes, run = ((1, keep), length) if is_few else ((2, length), _RUN)
    cost = 0.3 * length + 10 * keep * math.log2(length + 1) if is_few else 3 * length * math.log2(keep + 1)
    scratch = Scratch(sizes, data.dtype), Scratch(sizes, dtypes.INT64)
    return Launch(_rank_rows, data, Write(out), *scratch, run, ascending, over=rows, cost=cost)


def _rank_on_gpu(data: Slot, out: Slot, *, keep: int, ascending: bool) -> Iterator[Launch]:
    return sort_launches(data, data.temporary(*out.shape), out, ascending)


@kernel(_lower_rank, cuda=_rank_on_gpu, grad=NO_GRADIENT, dtypes=dtypes.ALL, batch=over_rows())
def _rank(data: Spec, *, keep: int, ascending: bool) -> Spec:
    """The positions of the first elements of each row, were it sorted."""
    assert 0 <= keep <= data.shape[1]
    return data.like((data.shape[0], keep), dtypes.INT64)


@composite(
    dtypes=dtypes.ALL,
    sample=lambda draw: _sample_line(draw, draw.integer(0, 1), draw.choice("indices", "value", "mask", "both")),
    method=True,
    outputs=lambda ret_typ: 2 if ret_typ == "both" else 1,
)
def topk(
    data: Array,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: Any = "float32",
) -> Any:
    """The ``k`` largest elements in order, or with ``is_ascend`` the smallest; all of them if ``k`` is below 1.

    ``ret_typ`` asks for their "indices" in ``dtype``, their "value", "both" (values first), or a "mask" that has ones
    in their places. ``axis=None`` flattens the array. NaN counts as the largest, and ties keep their order.
    """
    one_of(ret_typ, "ret_typ", "indices", "value", "mask", "both")
    shape, axis = ((data.size,), 0) if axis is None else (data.shape, as_axis(axis, data.ndim))
    outer, length, inner = around(shape, axis)
    if as_int(k, "k") > length:
        raise ValueError(f"k is {k}, but axis {axis} of shape {shape} has only {length} elements")
    keep, lines = int(k) if k > 0 else length, reshaped(data, (outer, length, inner))
    rows = reshaped(permuted(lines, (0, 2, 1)), (outer * inner, length))
    places = permuted(reshaped(_rank(rows, keep=keep, ascending=bool(is_ascend)), (outer, inner, keep)), (0, 2, 1))
    if ret_typ == "mask":
        return reshaped(scattered(filled(data.spec.like(places.shape), 1), places, length), data.shape)
    results = [] if ret_typ == "indices" else [gathered(lines, places)]
    results += [] if ret_typ == "value" else [indices_as(places, dtype, length)]
    results = [reshaped(result, with_size(shape, axis, keep)) for result in results]
    return results if ret_typ == "both" else results[0]


@composite(dtypes=dtypes.ALL, sample=_sample_line, method=True)
def sort(data: Array, axis: int | None = -1, is_ascend: bool = True) -> Array:
    """The elements in order along an axis, or flattened if it is ``None``. NaN counts as the largest."""
    return topk(data, axis, 0, "value", is_ascend)


@composite(dtypes=dtypes.ALL, sample=_sample_line, method=True)
def argsort(data: Array, axis: int | None = -1, is_ascend: bool = True, dtype: Any = "float32") -> Array:
    """The positions from which ``sort`` takes its elements. Ties keep their order."""
    return topk(data, axis, 0, "indices", is_ascend, dtype)
