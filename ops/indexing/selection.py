"""Choosing elements by indices that are data.

Indices pass through ``checked_indices`` first, so the kernels that follow them need no checks of their own.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradloom.engine import scalar
from gradloom.engine.cuda.teams import FEW_TERMS
from gradloom.engine.errors import BadIndex, BadValue
from gradloom.engine.launch import DType, Fault, Launch, Shape, Slot, Update, Write
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.codegen.loops import convert_launch, fill_launch, formula_launch
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Fixed, Spec, dtypes, ops, state
from gradloom.ops.core.batching import Batched, over_leading_axes
from gradloom.ops.core.spec import around, as_axis, one_of, with_size
from gradloom.ops.families import composite, kernel
from gradloom.ops.shape.creation import filled, positions, sequence_launch
from gradloom.ops.shape.movement import axis_moved, broadcast, reshaped

from . import cuda_scatter
from .long_sums import RUN, add_at, sharing

_HUGE = 2**62
_COMPLAINTS = {"length": "length {} is not from 0 to {}", "last": "length {} is not from 1 to {}"}


def whole_index(value: Any) -> Any:
    """In a kernel: any number as an int64, without its fraction. NaN is far below zero."""
    return _HUGE if value >= _HUGE else np.int64(value) if value > -_HUGE else -_HUGE


_MODES = ("raise", "clip", "wrap", "negative", "last", "length", "exponent")
_CLIP, _WRAP, _NEGATIVE, _LAST, _LENGTH, _ = range(1, len(_MODES))


def _check(start: int, stop: int, given: Any, out: Any, size: int, mode: int, fault: Any) -> None:
    for i in range(start, stop):
        value = given[i]
        index = whole_index(value)
        if mode == _CLIP:
            index = max(min(index, size - 1), 0)
        elif mode == _WRAP:
            index %= max(size, 1)
        elif mode == _NEGATIVE and index < 0:
            index += size
        elif mode == _LAST:
            index -= 1
        if value != value or not 0 <= index < (size + 1 if mode == _LENGTH else size):
            fault[0], fault[1], fault[2] = 1, value, size
            index = 0
        out[i] = index


def _lower_check(given: Slot, out: Slot, *, size: int, mode: str, operator: str) -> Launch:
    fault = Fault(BadIndex, _COMPLAINTS.get(mode, "index {} is out of range for an axis of size {}"), operator)
    if mode == "exponent":
        fault = Fault(BadValue, "an integer to the integer power {} is not allowed", operator)
    return Launch(_check, given.flat, Write(out.flat), size, _MODES.index(mode), fault, over=out.size, cost=1)


@kernel(_lower_check, grad=NO_GRADIENT, dtypes=dtypes.NUMBERS, batch=over_leading_axes)
def _checked(indices: Spec, *, size: int, mode: str, operator: str) -> Spec:
    if indices.size and not size and mode != "length":
        raise IndexError("an axis of size 0 has no elements to choose")
    return indices.like(dtype=dtypes.INT64)


def checked_indices(indices: Array, size: int, mode: str = "raise") -> Any:
    """Indices as int64 in ``[0, size)``. Fractions are dropped, and NaN always fails.

    Others are clipped ("clip"), taken modulo the size ("wrap"), counted from the end ("negative"), or fail ("raise").
    Lengths may be the size itself: "length" keeps them, and "last" gives the index of their last element.
    """
    return _checked(indices, size=size, mode=mode, operator=state.operator)


def checked_exponents(exponents: Array) -> Any:
    """Integers that fail if they are negative."""
    return ops.cast(checked_indices(exponents, _HUGE, "exponent"), exponents.dtype)


def _convert_exactly(start: int, stop: int, given: Any, out: Any, fault: Any) -> None:
    for i in range(start, stop):
        out[i] = given[i]
        if not abs(out[i]) < _HUGE or np.int64(out[i]) != given[i]:
            fault[0], fault[1] = 1, given[i]


def _lower_exact(given: Slot, out: Slot, *, dtype: DType, operator: str) -> Launch:
    fault = Fault(BadValue, f"{dtype} cannot hold the index {{}}; pass dtype='int64'", operator)
    return Launch(_convert_exactly, given.flat, Write(out.flat), fault, over=out.size, cost=1)


@kernel(_lower_exact, grad=NO_GRADIENT, dtypes=(dtypes.INT64,), takes_half=True, batch=over_leading_axes)
def _exactly(indices: Spec, *, dtype: DType, operator: str) -> Spec:
    return indices.like(dtype=dtype)


def indices_as(indices: Array, dtype: Any, stop: int) -> Any:
    """int64 indices below ``stop`` in the dtype that the user gets. One that it would round is an error."""
    dtype = dtypes.as_dtype(dtype)
    exact = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else 1 if dtype.kind == "b" else np.iinfo(dtype).max
    return ops.cast(indices, dtype) if stop - 1 <= exact else _exactly(indices, dtype=dtype, operator=state.operator)


def _gather_lines(start: int, stop: int, data: Any, indices: Any, out: Any, by_column: bool) -> None:
    _, count, columns = out.shape
    while start < stop:
        line, first = start // columns, start % columns
        i, j, last = line // count, line % count, min(columns, first + stop - start)
        chosen = indices[i if len(indices) > 1 else 0, j]
        shared = chosen[0]  # read once, or the loop would not vectorise
        for k in range(first, last):
            out[i, j, k] = data[i, chosen[k] if by_column else shared, k]
        start += last - first


def _gather_elements(start: int, stop: int, data: Any, indices: Any, out: Any) -> None:
    while start < stop:
        i, first = start // out.shape[1], start % out.shape[1]
        last, chosen = min(out.shape[1], first + stop - start), indices[i if len(indices) > 1 else 0]
        for j in range(first, last):
            out[i, j] = data[i, chosen[j]]
        start += last - first


def gather_launch(data: Slot, indices: Slot, out: Slot) -> Launch:
    data, out, columns = data.as_bits(), out.as_bits(), out.shape[2]
    if columns == 1:
        data, indices, out = (x.reshape(*x.shape[:2]) for x in (data, indices, out))
        return Launch(_gather_elements, data, indices, Write(out), over=out.size, cost=0.5 + 5 / out.shape[1])
    by_column = indices.shape[2] > 1
    return Launch(_gather_lines, data, indices, Write(out), by_column, over=out.size, cost=0.15 + 5 / columns)


def _indices_of_all(call: Batched) -> Array:
    """The second input as the indices for the first, once its items are joined along their first axis."""
    rows, (own_rows, *rest) = call.shape(0)[0], call.shape(1)
    if own_rows == 1 and not call.mapped[1]:
        return call.inputs[1]
    return reshaped(broadcast(call.whole(1), (call.size, rows, *rest)), (call.size * rows, *rest))


def _batch_gather(call: Batched) -> Array:
    if call.mapped[0]:
        return gathered(call.merged(0), _indices_of_all(call))
    (rows, _, columns), (own_rows, count, own_columns) = call.shape(0), call.shape(1)
    indices = reshaped(axis_moved(call.inputs[1], 0, 1), (own_rows, call.size * count, own_columns))
    return axis_moved(reshaped(gathered(call.inputs[0], indices), (rows, call.size, count, columns)), 1, 0)


@kernel(
    gather_launch,
    grad=(lambda g, indices, data_spec: scattered(g, indices, data_spec.shape[1]), None),
    dtypes=dtypes.ALL,
    any_dtype=["indices"],
    moves=True,
    batch=_batch_gather,
)
def _gather(data: Spec, indices: Spec) -> Spec:
    assert indices.dtype == dtypes.INT64
    assert indices.shape[0] in (1, data.shape[0]) and indices.shape[2] in (1, data.shape[2])
    return data.like(with_size(data.shape, 1, indices.shape[1]))


def gathered(data: Array, indices: Array) -> Any:
    """``out[i, j, k] = data[i, indices[i, j, k], k]``, for checked indices whose first and last axes may be 1."""
    return _gather(data, indices)


def _write_at(
    start: int, stop: int, values: Any, indices: Any, out: Any, block: int, is_single: bool, by_column: bool, adds: bool
) -> None:
    """An item is a block of columns of one row, so no two write the same element and the order is fixed."""
    blocks = (out.shape[2] + block - 1) // block
    for item in range(start, stop):
        i, first = item // blocks, item % blocks * block
        row = i if indices.shape[0] > 1 else 0
        for j in range(values.shape[1]):
            shared = indices[row, j, 0]
            for k in range(first, first + 1 if is_single else min(first + block, out.shape[2])):
                at = indices[row, j, k] if by_column else shared
                out[i, at, k] = scalar.real(out[i, at, k]) + scalar.real(values[i, j, k]) if adds else values[i, j, k]


def _write_launch(values: Slot, indices: Slot, out: Slot, adds: bool) -> Launch:
    block, items, cost = sharing(values)
    arguments = values, indices, Update(out), block, out.shape[2] == 1, indices.shape[2] > 1, adds
    return Launch(_write_at, *arguments, over=items, cost=cost, real=out.dtype)


def _is_worth_sorting(values: Slot) -> bool:
    return values.on_gpu and values.shape[1] > FEW_TERMS


def _flat_place(index: int, column: int, columns: int) -> int:
    return index * columns + column


def _add_launches(values: Slot, indices: Slot, out: Slot) -> Iterator[Launch]:
    if not _is_worth_sorting(values):
        yield _write_launch(values, indices, out, True)
        return
    if (columns := indices.shape[2]) > 1:  # each element is then a slice of its own
        numbers, places = indices.temporary(columns), indices.temporary(*indices.shape)
        yield sequence_launch(numbers)
        yield formula_launch(Formula.of(_flat_place, dtypes.INT64), [indices, numbers, columns], [places])
        values, indices, out = (x.reshape(x.shape[0], x.shape[1] * columns, 1) for x in (values, places, out))
    yield from cuda_scatter.add_launches(values, indices.reshape(*indices.shape[:2]), out)


def scatter_launches(values: Slot, indices: Slot, out: Slot) -> Iterator[Launch]:
    """See ``scattered``."""
    yield fill_launch(out)
    # Indices that differ by column come from sorting or picking, and never repeat.
    if out.dtype == dtypes.FLOAT32 and values.shape[1] > RUN and indices.shape[2] == 1 and not out.on_gpu:
        yield from add_at(values, indices.reshape(*indices.shape[:2]), out)
    else:
        yield from _add_launches(values, indices, out)


@kernel(
    lambda *slots, size: scatter_launches(*slots),
    grad=(lambda g, indices: gathered(g, indices), None),
    dtypes=dtypes.ALL,
    any_dtype=["indices"],
    batch=lambda call: call.again(call.merged(0), _indices_of_all(call)),
)
def _scatter_add(values: Spec, indices: Spec, *, size: int) -> Spec:
    assert indices.dtype == dtypes.INT64 and indices.shape[1] == values.shape[1]
    return values.like(with_size(values.shape, 1, size))


def scattered(values: Array, indices: Array, size: int) -> Any:
    """Zeros with ``values[i, j, k]`` added at ``[i, indices[i, j, k], k]``: the adjoint of ``gathered``."""
    return _scatter_add(values, indices, size=size)


def _lower_scatter_onto(data: Slot, values: Slot, indices: Slot, out: Slot) -> Iterator[Launch]:
    if data != out:
        yield convert_launch(data, out)
    yield from _add_launches(values, indices, out)


@kernel(_lower_scatter_onto, grad=NO_GRADIENT, dtypes=dtypes.ALL, any_dtype=["indices"], writes_in_place=True)
def _scatter_onto(data: Spec, values: Spec, indices: Spec) -> Spec:
    """``data + scattered(values, indices)``, for a graph whose gradients have been found."""
    return data


def _lower_put(data: Slot, values: Slot, indices: Slot, out: Slot, *, sizes: Shape) -> Iterator[Launch]:
    if values == out:  # the source is read first
        values = out.temporary(out.size)
        yield convert_launch(out.as_bits(), values.as_bits())
    if data != out:
        yield convert_launch(data.as_bits(), out.as_bits())
    if indices.size:
        lines = values.reshape(*with_size(sizes, 1, indices.size)).as_bits()
        arrays = lines, indices.reshape(1, indices.size, 1), out.reshape(*sizes).as_bits()
        yield from cuda_scatter.put_launches(*arrays) if _is_worth_sorting(lines) else [_write_launch(*arrays, False)]


def _gradient_of_kept(g: Array, values_spec: Spec, indices: Array, sizes: Shape) -> Array:
    return _put(g, filled(values_spec), indices, sizes=sizes)


def _gradient_of_written(g: Array, values_spec: Spec, indices: Array, sizes: Shape) -> Array:
    """Of the values that were written to one place, only the last has any effect."""
    indices = reshaped(indices, (indices.size,))
    found = taken(reshaped(g, sizes), indices, 1)
    if indices.size == 1:
        return reshaped(found, values_spec.shape)
    turns = positions(indices.shape, g.context)
    writers = _put(filled(turns.spec.like(sizes[1:2])), turns, indices, sizes=(1, sizes[1], 1))
    is_last = reshaped(ops.cast(taken(writers, indices, 0) == turns, g.dtype), (indices.size, 1))
    return reshaped(ops._keep(found, is_last), values_spec.shape)


def _batch_put(call: Batched) -> Array | None:
    rows, length, columns = call.attributes["sizes"]
    if not call.mapped[2]:
        return _put(call.whole(0), call.whole(1), call.inputs[2], sizes=(call.size * rows, length, columns))
    if rows != 1:
        return None
    starts = reshaped(positions((call.size,), call.inputs[2].context) * length, (call.size, 1))
    indices = call.whole(2, (call.size, math.prod(call.shape(2)))) + starts
    return _put(call.whole(0), call.whole(1), indices, sizes=(1, call.size * length, columns))


@kernel(
    _lower_put,
    grad=(_gradient_of_kept, _gradient_of_written, None),
    dtypes=dtypes.ALL,
    any_dtype=["indices"],
    moves=True,
    writes_in_place=True,
    batch=_batch_put,
)
def _put(data: Spec, values: Spec, indices: Spec, *, sizes: Shape) -> Spec:
    """The data, seen in three sizes, after ``data[:, indices] = values`` with checked indices. The last write wins."""
    assert indices.dtype == dtypes.INT64 and math.prod(sizes) == data.size
    assert values.size == sizes[0] * indices.size * sizes[2]
    return data


def taken(data: Array, indices: Array, axis: int) -> Any:
    """The slices of an axis at checked indices of any shape."""
    chosen = gathered(reshaped(data, around(data.shape, axis)), reshaped(indices, (1, indices.size, 1)))
    return reshaped(chosen, with_size(data.shape, axis, *indices.shape))


def _sample_indices(draw: Draw, shape: Shape, size: int, mode: str) -> Any:
    return draw.indices(shape, size) if mode == "raise" else draw.indices(shape, size + 2, -2)


def _sample_take(draw: Draw) -> Call:
    shape, mode = draw.shape(), draw.choice("clip", "wrap", "raise")
    axis = draw.axis(len(shape))
    return Call(draw.array(shape), _sample_indices(draw, draw.shape(1, 2), shape[axis], mode), axis, mode)


@composite(dtypes=dtypes.ALL, sample=_sample_take, method=True)
def take(a: Array, indices: Array, axis: int = 0, mode: str = "clip") -> Array:
    """The slices of an axis at the given indices. Those out of range are clipped, wrapped or an error, by ``mode``."""
    axis = as_axis(axis, a.ndim)
    return taken(a, checked_indices(indices, a.shape[axis], one_of(mode, "mode", "clip", "wrap", "raise")), axis)


def _sample_pick(draw: Draw) -> Call:
    shape, mode = draw.shape(), draw.choice("clip", "wrap")
    axis = draw.axis(len(shape))
    index = _sample_indices(draw, with_size(shape, axis % len(shape)) or (1,), shape[axis], mode)
    return Call(draw.array(shape), index, axis, draw.flag(), mode)


@composite(
    dtypes=dtypes.ALL,
    sample=_sample_pick,
    method=True,
    aliases=["choose_element_0index"],
    parameters=lambda data, axis: {"index": with_size(data, as_axis(axis, len(data))) or (1,)},
)
def pick(data: Array, index: Array, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> Array:
    """One element from each line along an axis. ``index`` has the data's shape without that axis, or with 1 for it."""
    axis = as_axis(axis, data.ndim)
    rest, (outer, size, inner) = with_size(data.shape, axis), around(data.shape, axis)
    if [n for n in index.shape if n != 1] != [n for n in rest if n != 1] or index.size != math.prod(rest):
        raise ValueError(f"index must have shape {rest} to pick along axis {axis} of {data.shape}, not {index.shape}")
    checked = checked_indices(index, size, one_of(mode, "mode", "clip", "wrap", "raise"))
    chosen = gathered(reshaped(data, (outer, size, inner)), reshaped(checked, (outer, 1, inner)))
    return reshaped(chosen, with_size(data.shape, axis, 1) if keepdims else rest or (1,))


def _check_rows(matrix: Array, *vectors: Array) -> None:
    if matrix.ndim < 2 or any(x.size != math.prod(matrix.shape[:-1]) for x in vectors):
        given = " and ".join(str(x.shape) for x in vectors)
        raise ValueError(f"it needs one element for each row of shape {matrix.shape}, not {given}")


def _sample_batch_take(draw: Draw) -> Call:
    rows, columns = draw.shape(2, 2)
    return Call(draw.array((rows, columns)), _sample_indices(draw, (rows,), columns, "clip"))


@composite(dtypes=dtypes.ALL, sample=_sample_batch_take)
def batch_take(a: Array, indices: Array) -> Array:
    """``a[i, indices[i]]`` for each row ``i``. Indices out of range are clipped."""
    _check_rows(a, indices)
    return reshaped(pick(a, reshaped(indices, a.shape[:-1])), indices.shape)


def _sample_fill(draw: Draw) -> Call:
    rows, columns = draw.shape(2, 2)
    return Call(draw.array((rows, columns)), draw.array((rows,)), draw.indices((rows,), columns))


@composite(dtypes=dtypes.ALL, sample=_sample_fill)
def fill_element_0index(lhs: Array, mhs: Array, rhs: Array) -> Array:
    """``lhs`` with ``mhs[i]`` in place of ``lhs[i, rhs[i]]`` for each row ``i``."""
    _check_rows(lhs, mhs, rhs)
    places = positions(rhs.shape, lhs.context, step=lhs.shape[-1]) + checked_indices(rhs, lhs.shape[-1])
    return _put(lhs, mhs, places, sizes=(1, lhs.size, 1))


def _sample_index_copy(draw: Draw) -> Call:
    (rows, *rest), count = draw.shape(), draw.size()
    return Call(draw.array((rows, *rest)), draw.indices((count,), rows), draw.array((count, *rest)))


@composite(dtypes=dtypes.ALL, sample=_sample_index_copy)
def contrib_index_copy(old_tensor: Array, index_vector: Array, new_tensor: Array) -> Array:
    """``old_tensor`` with the rows of ``new_tensor`` at the given indices. Of repeated ones, the last wins."""
    sizes = around(old_tensor.shape, as_axis(0, old_tensor.ndim))
    if index_vector.ndim != 1 or new_tensor.shape != with_size(old_tensor.shape, 0, index_vector.size):
        shapes = f"{new_tensor.shape} cannot be written at indices of shape {index_vector.shape}"
        raise ValueError(f"rows of shape {shapes} into shape {old_tensor.shape}")
    return _put(old_tensor, new_tensor, checked_indices(index_vector, sizes[1]), sizes=sizes)


def _sample_boolean_mask(draw: Draw) -> Call:
    shape = draw.shape()
    axis = draw.axis(len(shape))
    return Call(draw.array(shape), Fixed(draw.rng.integers(0, 2, shape[axis]).astype("float32")), axis)


@composite(dtypes=dtypes.ALL, sample=_sample_boolean_mask)
def contrib_boolean_mask(data: Array, index: Array, axis: int = 0) -> Array:
    """The slices of an axis for which a vector is nonzero. It waits for the vector, which decides the result's size."""
    axis = as_axis(axis, data.ndim)
    if index.shape != (data.shape[axis],):
        raise ValueError(f"index must have shape ({data.shape[axis]},) for axis {axis}, not {index.shape}")
    return taken(data, ops._array(np.flatnonzero(index.asnumpy()), data.context, dtypes.INT64), axis)
