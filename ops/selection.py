"""Choosing elements by indices that are data.

Indices pass through ``checked_indices`` first, so the kernels that follow them need no checks of their own.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradloom.engine import scalar
from gradloom.engine.errors import BadIndex, BadValue
from gradloom.engine.launch import DType, Fault, Launch, Shape, Slot, Update, Write

from .core import NO_GRADIENT, Array, Call, Draw, Spec, composite, dtypes, indexed, kernel, ops, state
from .core.loops import fill_launch
from .core.spec import around, as_axis, one_of, with_size
from .movement import reshaped

_HUGE = 2**62
_COMPLAINTS = {"length": "length {} is not from 0 to {}", "last": "length {} is not from 1 to {}"}


def whole_index(value: Any) -> Any:
    """In a kernel: any number as an int64, without its fraction. NaN is far below zero."""
    return _HUGE if value >= _HUGE else np.int64(value) if value > -_HUGE else -_HUGE


def _check(start: int, stop: int, given: Any, out: Any, size: int, mode: str, fault: Any) -> None:
    for i in range(start, stop):
        value = given[i]
        index = whole_index(value)
        if mode == "clip":
            index = max(min(index, size - 1), 0)
        elif mode == "wrap":
            index %= max(size, 1)
        elif mode == "negative" and index < 0:
            index += size
        elif mode == "last":
            index -= 1
        if value != value or not 0 <= index < (size + 1 if mode == "length" else size):
            fault[0], fault[1], fault[2] = 1, value, size
            index = 0
        out[i] = index


def _lower_check(given: Slot, out: Slot, *, size: int, mode: str, operator: str) -> Launch:
    fault = Fault(BadIndex, _COMPLAINTS.get(mode, "index {} is out of range for an axis of size {}"), operator)
    return Launch(_check, given.flat, Write(out.flat), size, mode, fault, over=out.size, cost=1)


@kernel(_lower_check, grad=NO_GRADIENT, dtypes=dtypes.NUMBERS)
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


def _convert_exactly(start: int, stop: int, given: Any, out: Any, fault: Any) -> None:
    for i in range(start, stop):
        out[i] = given[i]
        if not abs(out[i]) < _HUGE or np.int64(out[i]) != given[i]:
            fault[0], fault[1] = 1, given[i]


def _lower_exact(given: Slot, out: Slot, *, dtype: DType, operator: str) -> Launch:
    fault = Fault(BadValue, f"{dtype} cannot hold the index {{}}; pass dtype='int64'", operator)
    return Launch(_convert_exactly, given.flat, Write(out.flat), fault, over=out.size, cost=1)


@kernel(_lower_exact, grad=NO_GRADIENT, dtypes=(dtypes.INT64,), takes_half=True)
def _exactly(indices: Spec, *, dtype: DType, operator: str) -> Spec:
    return indices.like(dtype=dtype)


def indices_as(indices: Array, dtype: Any, stop: int) -> Any:
    """int64 indices below ``stop`` in the dtype that the user gets. One that it would round is an error."""
    dtype = dtypes.as_dtype(dtype)
    exact = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else 1 if dtype.kind == "b" else np.iinfo(dtype).max
    return ops.cast(indices, dtype) if stop - 1 <= exact else _exactly(indices, dtype=dtype, operator=state.operator)


def _gather_element(i: int, j: int, k: int, data: Any, indices: Any, by_row: bool, by_column: bool) -> Any:
    return data[i, indices[i if by_row else 0, j, k if by_column else 0], k]


@indexed(
    _gather_element,
    cost=lambda data, indices: 0.15 + 5 / data.shape[2],
    grad=(lambda g, indices, data_spec: scattered(g, indices, data_spec.shape[1]), None),
    dtypes=dtypes.ALL,
    any_dtype=["indices"],
    takes_half=True,
)
def _gather(data: Spec, indices: Spec, *, by_row: bool, by_column: bool) -> Spec:
    assert indices.dtype == dtypes.INT64
    assert indices.shape[0] in (1, data.shape[0]) and indices.shape[2] in (1, data.shape[2])
    return data.like(with_size(data.shape, 1, indices.shape[1]))


def gathered(data: Array, indices: Array) -> Any:
    """``out[i, j, k] = data[i, indices[i, j, k], k]``, for checked indices whose first and last axes may be 1."""
    return _gather(data, indices, by_row=indices.shape[0] > 1, by_column=indices.shape[2] > 1)


def _add_at(start: int, stop: int, values: Any, indices: Any, out: Any, block: int, by_column: bool) -> None:
    """An item is a block of columns of one row, so no two add to the same element and the order is fixed."""
    blocks = (out.shape[2] + block - 1) // block
    for item in range(start, stop):
        i, first = item // blocks, item % blocks * block
        row = i if indices.shape[0] > 1 else 0
        for j in range(values.shape[1]):
            for k in range(first, min(first + block, out.shape[2])):
                at = indices[row, j, k if by_column else 0]
                out[i, at, k] = scalar.real(out[i, at, k]) + scalar.real(values[i, j, k])


def _lower_scatter(values: Slot, indices: Slot, out: Slot, *, size: int) -> Iterator[Launch]:
    yield fill_launch(out)
    rows, count, columns = values.shape
    block = 1 if out.on_gpu else min(columns, max(64, columns // 64 * 16))
    arguments = values, indices, Update(out), block, indices.shape[2] > 1
    yield Launch(_add_at, *arguments, over=rows * -(-columns // block), cost=count * (3 + 0.2 * block), real=out.dtype)


@kernel(_lower_scatter, grad=(lambda g, indices: gathered(g, indices), None), dtypes=dtypes.ALL, any_dtype=["indices"])
def _scatter_add(values: Spec, indices: Spec, *, size: int) -> Spec:
    assert indices.dtype == dtypes.INT64 and indices.shape[1] == values.shape[1]
    return values.like(with_size(values.shape, 1, size))


def scattered(values: Array, indices: Array, size: int) -> Any:
    """Zeros with ``values[i, j, k]`` added at ``[i, indices[i, j, k], k]``: the adjoint of ``gathered``."""
    return _scatter_add(values, indices, size=size)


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


@composite(dtypes=dtypes.ALL, sample=_sample_pick, method=True, aliases=["choose_element_0index"])
def pick(data: Array, index: Array, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> Array:
    """One element from each line along an axis. ``index`` has the data's shape without that axis, or with 1 for it."""
    axis = as_axis(axis, data.ndim)
    rest, (outer, size, inner) = with_size(data.shape, axis), around(data.shape, axis)
    if [n for n in index.shape if n != 1] != [n for n in rest if n != 1] or index.size != math.prod(rest):
        raise ValueError(f"index must have shape {rest} to pick along axis {axis} of {data.shape}, not {index.shape}")
    checked = checked_indices(index, size, one_of(mode, "mode", "clip", "wrap", "raise"))
    chosen = gathered(reshaped(data, (outer, size, inner)), reshaped(checked, (outer, 1, inner)))
    return reshaped(chosen, with_size(data.shape, axis, 1) if keepdims else rest or (1,))
