"""``x[key]`` and ``x[key] = value``, by NumPy's rules."""

import math
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Spec, dtypes, modes, ops
from gradloom.ops.core.spec import Mask, broadcast_shapes
from gradloom.ops.core.window import contiguous_strides
from gradloom.ops.families import composite
from gradloom.ops.shape.creation import array, filled, moved, positions
from gradloom.ops.shape.movement import Window, broadcast, extracted, reshaped

from .selection import checked_indices, taken

_ALL = slice(None)
_NO_MASKS = (
    "a bool, a comparison's result or a mask that is made from one cannot be an index; select with"
    " contrib.boolean_mask, assign with where, or use astype('int32') if positions 0 and 1 are meant"
)
_BASIC = {int, slice, type(None), type(Ellipsis)}


def _as_item(item: Any) -> Any:
    """One part of a key: an int, a slice, ``None``, ``...``, or an array of ours or NumPy's."""
    if type(item) in _BASIC:
        return item
    if isinstance(item, np.integer):
        return int(item)
    with modes(recorder=None):  # an index has no gradient to lose
        index = item if isinstance(item, Array) else np.asarray(item)
    if index.dtype == dtypes.BOOL or (isinstance(index, Array) and index.spec.mask is Mask.SURELY):
        raise TypeError(_NO_MASKS)
    if isinstance(index, np.ndarray) and (index.dtype.kind not in "iuf" or np.isscalar(item)):
        raise TypeError(f"{item!r} cannot be used as an index")
    return index


def _spelled_out(key: Any, shape: Shape) -> list[Any]:
    """A key's items, with a slice for each axis that it leaves out. ``...`` is replaced, or stays if it is empty."""
    items = [_as_item(item) for item in key] if isinstance(key, tuple) else [_as_item(key)]
    if not shape and type(key) is slice and key == _ALL:  # in MXNet, x[:] is all of any array
        return []
    spare, ellipses = len(shape), []
    for i, item in enumerate(items):
        if item is Ellipsis:
            ellipses.append(i)
        elif item is not None:
            spare -= 1
    if spare < 0 or len(ellipses) > 1:
        raise IndexError(f"the index has too many parts for shape {shape}")
    if spare:
        at = ellipses[0] if ellipses else len(items)
        items[at : at + 1] = [_ALL] * spare
    return items


def _in_range(index: Any, axis: int, shape: Shape) -> int:
    if not -shape[axis] <= index < shape[axis]:
        raise IndexError(f"index {index} is out of range for axis {axis} of shape {shape}")
    return int(index) % shape[axis]


def _window(shape: Shape, items: list[Any]) -> Window:
    """The elements that a key without arrays selects."""
    axes, sizes, strides, offset = enumerate(contiguous_strides(shape)), [], [], 0
    for item in items:
        if item is None:
            sizes.append(1)
            strides.append(1)
        elif item is not Ellipsis:
            axis, stride = next(axes)
            if type(item) is int:
                offset += _in_range(item, axis, shape) * stride
                continue
            chosen = range(*item.indices(shape[axis]))
            sizes.append(len(chosen))
            strides.append(stride * chosen.step if len(chosen) > 1 else stride)
            offset += chosen.start * stride if chosen else 0
    return Window(tuple(sizes), tuple(strides), offset)


class Selection(NamedTuple):
    """What a key with arrays selects: ``data.reshape(sizes)[:, places].reshape(shape)``."""

    sizes: Shape
    places: Array
    shape: Shape


def _looks_like_mask(index: Any, axis: int, data: Spec) -> bool:
    """Whether an index that may come from a comparison has a mask's shape and holds only 0 and 1."""
    may_be_one = index.spec.mask if isinstance(index, Array) else index.dtype.kind == "f"  # NumPy's lose their origin
    if not may_be_one or not index.size or (index.shape[:1] != (data.shape[axis],) and index.size != data.size):
        return False
    return bool(np.isin(index.asnumpy() if isinstance(index, Array) else index, (0, 1)).all())


def _checked(index: Any, axis: int, data: Spec) -> Any:
    """An int or an index array, counted from the front. What is known on the host is refused at once."""
    if type(index) is int:
        return _in_range(index, axis, data.shape)
    if _looks_like_mask(index, axis, data):
        raise TypeError(_NO_MASKS)
    if isinstance(index, np.ndarray):
        for extreme in (index.min(), index.max()) if index.size else ():
            _in_range(extreme.item(), axis, data.shape)
        index = array(index, data.context, dtypes.INT64)
    return checked_indices(moved(index, data.context), data.shape[axis], "negative")


def selection(data: Spec, items: list[Any]) -> Selection:
    """For a key with an item for each axis, of which one at least is an array."""
    pointers = [i for i, item in enumerate(items) if type(item) is int or type(item) not in _BASIC]
    joint = broadcast_shapes(*(items[i].shape for i in pointers if type(items[i]) is not int))
    # The pointers' axes take their place if they stand together, and else come first.
    stays = pointers[-1] - pointers[0] < len(pointers)
    is_whole = [type(item) is slice and item == _ALL for item in items]
    first, trailing = is_whole.index(False) if stays else 0, is_whole[::-1].index(False)
    items = [item for item in items[first : len(items) - trailing] if item is not Ellipsis]
    before, middle, after = (
        data.shape[slice(*part)] for part in ((first,), (first, data.ndim - trailing), (data.ndim - trailing, None))
    )

    # The other parts of the key make a window, which says how far each of its elements is from those pointed at.
    is_pointer = [item is not None and type(item) is not slice for item in items]
    terms, axis, strides = [], 0, contiguous_strides(middle)
    for item, points in zip(items, is_pointer, strict=True):
        if points:
            index = _checked(item, first + axis, data)
            terms.append(index if strides[axis] == 1 else index * strides[axis])
        axis += item is not None
    window = _window(middle, [_ALL if points else item for item, points in zip(items, is_pointer, strict=True)])
    rest = [(n, step) for n, step, points in zip(window.shape, window.strides, is_pointer, strict=True) if not points]
    at = is_pointer.index(True) if stays else 0
    places = reshaped(sum(terms[1:], terms[0]), joint + (1,) * (len(rest) - at))
    for i, (size, step) in enumerate(rest):
        later = len(rest) - 1 - i + (len(joint) if i < at else 0)
        places = places + positions((size,) + (1,) * later, data.context, step=step)
    places = places + window.offset if window.offset else places
    sizes = math.prod(before), math.prod(middle), math.prod(after)
    return Selection(sizes, places, before + places.shape + after)


def _has_arrays(items: list[Any]) -> bool:
    return not _BASIC.issuperset(map(type, items))


@composite(views=True, expands=False)
def _getitem(data: Array, key: Any) -> Array:
    items = _spelled_out(key, data.shape)
    if _has_arrays(items):
        sizes, places, shape = selection(data.spec, items)
        return reshaped(taken(reshaped(data, sizes), places, 1), shape or (1,))
    window = _window(data.shape, items)
    return extracted(data, window if window.shape or not data.ndim else Window((1,), (1,), window.offset))


def _as_value(value: Any, target: Array, ndim: int) -> Array:
    """What is assigned, as an array of the target's dtype and device with at most so many axes."""
    if isinstance(value, dtypes.REAL):
        return filled(target.spec.like(()), value)
    if isinstance(value, Array):
        value = ops.cast(moved(value, target.context), target.dtype)
    else:
        value = array(value, target.context, target.dtype)
    surplus = max(value.ndim - ndim, 0)
    return reshaped(value, value.shape[surplus:]) if set(value.shape[:surplus]) == {1} else value


@composite(views=True, expands=False)
def _setitem(data: Array, key: Any, value: Any) -> None:
    items = _spelled_out(key, data.shape)
    if _has_arrays(items):
        sizes, places, shape = selection(data.spec, items)
        ops._put(data, broadcast(_as_value(value, data, len(shape)), shape), places, sizes=sizes, out=data)
    else:
        window = _window(data.shape, items)
        ops._overwrite(data, _as_value(value, data, len(window.shape)), window=window, out=data)
