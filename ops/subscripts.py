"""``x[key]`` and ``x[key] = value``."""

from typing import Any

import numpy as np

from gradloom.engine.launch import Shape

from .core import Array, composite, dtypes, ops
from .creation import array, filled, moved
from .movement import Window, extracted, reshaped


def _window(shape: Shape, key: Any) -> Window:
    """The elements that integers, slices, ``None`` and ``...`` select."""
    items = list(key) if isinstance(key, tuple) else [key]
    used = sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    if used > len(shape) or len(ellipses) > 1:
        raise IndexError(f"the index {key} has too many parts for shape {shape}")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - used)
    window, axis, sizes, strides = Window.whole(shape), 0, [], []
    for item in items:
        if item is None:
            sizes.append(1)
            strides.append(1)
            continue
        if isinstance(item, slice):
            window = window.sliced(axis, item)
            sizes.append(window.shape[axis])
            strides.append(window.strides[axis])
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"index {item} is out of range for axis {axis} of shape {shape}")
            window = window.sliced(axis, slice(int(item), int(item) + 1 or None))
        else:
            raise TypeError(f"{type(item).__name__} cannot be used as an index")
        axis += 1
    return Window(tuple(sizes), tuple(strides), window.offset)


@composite(views=True)
def _getitem(data: Array, key: Any) -> Array:
    window = _window(data.shape, key)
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


@composite(views=True)
def _setitem(data: Array, key: Any, value: Any) -> None:
    window = _window(data.shape, key)
    ops._overwrite(data, _as_value(value, data, len(window.shape)), window=window, out=data)
