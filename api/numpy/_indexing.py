"""``x[key]`` and ``x[key] = value``."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from gradloom.autograd.parts import read_part
from gradloom.engine.errors import BAD_INPUT, blame
from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, dtypes, modes, ops, state
from gradloom.ops.core.spec import broadcast_shapes
from gradloom.ops.core.window import Window
from gradloom.ops.indexing.selection import taken
from gradloom.ops.indexing.subscripts import Selection, selection
from gradloom.ops.shape.movement import broadcast, check_broadcast, reshaped

from ._array import (
    Access,
    ArrayLike,
    access_of,
    check_writable,
    copied,
    is_complex,
    ndarray,
    stored,
    view_of,
    window_of,
    wrap,
    wrap_like,
)
from ._conversion import assign, choice, converted, fitted, from_new_values, on_device, operand

_ALL = slice(None)
_new_tuple = tuple.__new__  # in half the time of a named tuple's own constructor
_BASIC = frozenset({int, slice, type(None), type(Ellipsis)})
_VALID = "an index is made of integers, slices, ..., None, and arrays of integers or booleans"


def _as_item(item: Any) -> Any:
    """One part of a key: an int, a slice, ``None``, ``...``, or an array of integers or booleans."""
    if type(item) in _BASIC:
        return item
    if isinstance(item, np.integer):
        return int(item)
    if not isinstance(item, ndarray | Array | np.ndarray | list | tuple | range | bool | np.bool_):
        if hasattr(item, "__index__") and not getattr(item, "ndim", 0):
            return operator.index(item)
        if not hasattr(item, "__array__"):
            raise IndexError(f"{_VALID}, not {type(item).__name__}")
    with modes(recorder=None):  # an index has no gradient to lose
        index = operand(item)
    if not index.size and isinstance(item, list | tuple):
        return converted(index, dtypes.INT64)
    if index.dtype.kind not in "iub":
        raise IndexError(f"{_VALID}, not of {index.dtype}")
    is_number = index is item and index.dtype.kind != "b" and access_of(index) is Access.SCALAR and state.tracer is None
    return int(index) if is_number else index


def _reach(item: Any) -> int:
    """How many axes an item takes."""
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if type(item) is ndarray and item.dtype.kind == "b" else 1


def _spelled_out(key: Any, ndim: int) -> list[Any]:
    """A key's items, with a slice for each axis that it leaves out. ``...`` stays, before the slices it stands for."""
    items = [_as_item(item) for item in key] if isinstance(key, tuple) else [_as_item(key)]
    spare, ellipses = ndim - sum(map(_reach, items)), [i for i, item in enumerate(items) if item is Ellipsis]
    if spare < 0:
        raise IndexError(f"too many indices: the array has {ndim} axes, but {ndim - spare} were indexed")
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    at = ellipses[0] + 1 if ellipses else len(items)
    items[at:at] = [_ALL] * spare
    return items


def _part(window: Window, items: Any) -> Window:
    """What a key without arrays selects. It may leave out the last axes."""
    shape, strides, offset, nowhere = window
    sizes: Shape = ()
    steps: Shape = ()
    axis = 0
    for item in items:
        if type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"index {item} is out of bounds for axis {axis} with size {shape[axis]}")
            offset += item % shape[axis] * strides[axis]
            axis += 1
        elif type(item) is slice:
            start, stop, step = item.indices(shape[axis])
            count = len(range(start, stop, step))
            sizes, steps = (*sizes, count), (*steps, strides[axis] * step if count > 1 else strides[axis])
            offset += start * strides[axis] if count else 0
            axis += 1
        elif item is None:
            sizes, steps = (*sizes, 1), (*steps, 0)
    return _new_tuple(Window, (sizes + shape[axis:], steps + strides[axis:], offset, nowhere))


def _plain_items(key: Any, ndim: int) -> Any:
    """The items of a key that is just integers and slices, as most are; or ``None``."""
    kind = type(key)
    if kind is int or kind is slice:
        return (key,) if ndim else None
    is_plain = kind is tuple and len(key) <= ndim and {int, slice}.issuperset(map(type, key))
    return key if is_plain else None


def _selected(x: ndarray, items: list[Any], operator_name: str) -> tuple[Array, Selection]:
    """An array's values, and what a key with arrays selects of them. A mask's axes count as one."""
    sizes: list[int] = []
    parts: list[Any] = []
    axis = 0
    for item in items:
        reach = _reach(item)
        covered, axis = x.shape[axis : axis + reach], axis + reach
        if type(item) is ndarray:
            if item.dtype.kind == "b":
                if item.shape != covered and item.size:
                    raise IndexError(f"a boolean index of shape {item.shape} does not match axes of shape {covered}")
                item = from_new_values(np.flatnonzero(item.asnumpy()), x.device)
            item = stored(on_device(item, x.device))
        if item is not None and item is not Ellipsis:
            sizes.append(math.prod(covered))
        parts.append(item)
    if is_complex(x):
        sizes.append(2)
        parts.append(_ALL)
    # An ellipsis matters only where it stands for no axis, and so alone keeps two arrays apart.
    parts = [
        item
        for i, item in enumerate(parts)
        if item is not Ellipsis or (0 < i < len(parts) - 1 and parts[i + 1] is not _ALL)
    ]
    values = stored(x)
    try:
        if 0 in (joint := broadcast_shapes(*[item.shape for item in parts if isinstance(item, Array)])):
            parts = [broadcast(x, joint) if isinstance(x, Array) and x.ndim else x for x in parts]  # none is looked at
        with modes(operator=operator_name):
            found = selection(values.spec.like(sizes), parts)
    except ValueError as error:
        raise IndexError(f"the indices' {error}") from None
    if state.tracer is None:
        found.places.wait_to_read()  # type: ignore[attr-defined]  # so that a bad index is refused here
    return values, found


def get(x: ndarray, key: Any) -> ndarray:
    """A view for integers and slices, and a copy for arrays and for a single element."""
    try:
        window = window_of(x)
        items = _plain_items(key, len(window.shape))
        if items is None:
            items = _spelled_out(key, x.ndim)
            if not _BASIC.issuperset(map(type, items)):
                values, (sizes, places, shape) = _selected(x, items, "getitem")
                return wrap_like(x, reshaped(taken(reshaped(values, sizes), places, 1), shape))
        window = _part(window, items)
        if window.shape or Ellipsis in items:
            return view_of(x, window)
        return copied(view_of(x, window)) if is_complex(x) else wrap(read_part(x._memory(), window, must_copy=True))
    except BAD_INPUT as error:
        raise blame("getitem", error) from None


def put(x: ndarray, key: Any, value: ArrayLike) -> None:
    """Of several values for one element, the last is kept."""
    try:
        check_writable(x)
        items = _plain_items(key, x.ndim) or _spelled_out(key, x.ndim)
        if not _BASIC.issuperset(map(type, items)):
            _put_selected(x, items, value)
        else:
            assign(view_of(x, _part(window_of(x), items)) if x.ndim else x, value)
    except BAD_INPUT as error:
        raise blame("setitem", error) from None


def _put_selected(x: ndarray, items: list[Any], value: ArrayLike) -> None:
    mask, *rest = items
    is_masked = type(mask) is ndarray and mask.dtype.kind == "b" and mask.shape == x.shape[: mask.ndim]
    if is_masked and all(item is _ALL or item is Ellipsis for item in rest):
        row = x.shape[mask.ndim :]
        if (source := fitted(value, x, len(row))).ndim <= len(row) and (row or not source.ndim):  # the same for all
            check_broadcast(source.shape, row)
            assign(x, choice(on_device(mask, x.device).reshape(mask.shape + (1,) * len(row)), source, x))
            return
    values, (sizes, places, shape) = _selected(x, items, "setitem")
    new = broadcast(stored(fitted(value, x, len(shape) - is_complex(x))), shape)
    if values is x._memory() and state.recorder is None:
        ops._put(values, new, places, sizes=sizes, out=values)
    else:
        x._store(ops._put(values, new, places, sizes=sizes))
