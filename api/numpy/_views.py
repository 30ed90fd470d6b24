"""Other shapes and orders of an array's elements, on the same storage."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.launch import Shape
from gradloom.ops.core import Call, Spec
from gradloom.ops.core.spec import as_axes, as_axis, as_int, as_ints, as_shape
from gradloom.ops.core.window import Window
from gradloom.ops.shape.movement import check_broadcast

from ._array import ArrayLike, Axes, copied, is_complex, ndarray, view_of, window_of
from ._conversion import as_order, operand, parts_of, viewable
from ._declaring import BLOCK, EMPTY, MATRIX, SCALAR, VECTOR, Numbers, function

Sizes = int | Sequence[int]


@functools.lru_cache(maxsize=4096)
def _reshaped(layout: Spec | tuple[Shape, Shape, int], wanted: Sizes) -> tuple[Shape, Window | None]:
    """A new shape with its -1 worked out, and the window that gives it, if there is one."""
    window = Window.whole(layout.shape) if isinstance(layout, Spec) else Window(*layout)
    stand_in = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), window.shape, window.strides)  # never read
    sizes = np.broadcast_to(False, window.shape).reshape(wanted).shape
    try:
        return sizes, Window(sizes, stand_in.reshape(sizes, copy=False).strides, window.offset)
    except ValueError:
        return sizes, None


def _is_by_columns(x: ndarray, order: str | None) -> bool:
    letter = as_order(order)
    return letter == "F" or (letter == "A" and x.flags.f_contiguous and not x.flags.c_contiguous)


@function(Call(BLOCK, (4, -1)), Call(MATRIX, 12), Call(BLOCK, (4, 6), "F"), Call(SCALAR, (1, 1)), Call(EMPTY, (2, 0)))
def reshape(a: ArrayLike, /, shape: Sizes, order: str | None = "C", *, copy: bool | None = None) -> ndarray:
    """The elements in another shape, in which one size may be -1: a view if strides can give it, and else a copy."""
    x = a if type(a) is ndarray else viewable(a)
    if order != "C" and _is_by_columns(x, order):
        return reshape(x.T, as_ints(shape, "shape")[::-1], copy=copy).T
    layout = x._window[:3] if x._array is None else x._array.spec
    try:
        sizes, window = _reshaped(layout, shape)
    except TypeError:  # a list cannot be a key
        sizes, window = _reshaped(layout, as_ints(shape, "shape"))
    if window is not None and not copy:
        return view_of(x, window)
    if copy is False:
        raise ValueError(f"this view of shape {x.shape} needs a copy to have the shape {sizes}")
    return reshape(copied(x), sizes)


@function(Call(BLOCK), Call(MATRIX, "F"), Call(SCALAR))
def ravel(a: ArrayLike, order: str | None = "C") -> ndarray:
    """The elements in one contiguous axis: a view if they already are so, and else a copy."""
    x = viewable(a)
    if as_order(order) == "K":
        x = transpose(x, sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])))
    x = x.T if _is_by_columns(x, order) else x
    return reshape(x, -1, copy=not x.flags.c_contiguous)


@function(Call(BLOCK), Call(BLOCK, (1, -1, 0)), Call(VECTOR))
def transpose(a: ArrayLike, axes: Axes = None) -> ndarray:
    """A view with the axes in another order, which by default is the reverse."""
    x = a if type(a) is ndarray else viewable(a)
    window = window_of(x)
    if axes is None:
        return view_of(x, Window(window.shape[::-1], window.strides[::-1], window.offset))
    if len(order := as_axes(axes, x.ndim)) != x.ndim:
        raise ValueError(f"axes {axes} must name each axis of shape {x.shape}")
    return view_of(x, window.permuted(order))


permute_dims = transpose


@function(Call(BLOCK, 0, -1))
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ndarray:
    """A view with two axes exchanged."""
    x = viewable(a)
    order, first, second = list(range(x.ndim)), as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    order[first], order[second] = second, first
    return view_of(x, window_of(x).permuted(tuple(order)))


@function(Call(BLOCK))
def matrix_transpose(x: ArrayLike, /) -> ndarray:
    """A view with the last two axes exchanged."""
    return swapaxes(x, -1, -2)


@function(Call(BLOCK, 0, -1), Call(BLOCK, (0, 1), (2, 0)))
def moveaxis(a: ArrayLike, source: Sizes, destination: Sizes) -> ndarray:
    """A view with some axes at other places."""
    x = viewable(a)
    sources, places = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(places):
        raise ValueError(f"source {source} and destination {destination} must name as many axes")
    moved, others = dict(zip(places, sources, strict=True)), (axis for axis in range(x.ndim) if axis not in sources)
    return view_of(x, window_of(x).permuted(tuple([moved[i] if i in moved else next(others) for i in range(x.ndim)])))


@function(Call(BLOCK, 2), Call(BLOCK, 0, 3), Call(BLOCK, 0, -1))
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> ndarray:
    """A view with an axis moved to before another."""
    x = viewable(a)
    axis, start = as_axis(axis, x.ndim), start if start == x.ndim else as_axis(start, x.ndim)
    return moveaxis(x, axis, start - (axis < start))


@function(Call(Numbers((1, 3, 1))), Call(Numbers((1, 3, 1)), -1))
def squeeze(a: ArrayLike, axis: Axes = None) -> ndarray:
    """A view without some axes of size 1, or without all of them."""
    x = viewable(a)
    dropped = [i for i, size in enumerate(x.shape) if size == 1] if axis is None else as_axes(axis, x.ndim)
    if any(x.shape[i] != 1 for i in dropped):
        raise ValueError(f"axis {axis} of shape {x.shape} does not have size 1")
    return view_of(x, window_of(x).permuted(tuple([i for i in range(x.ndim) if i not in dropped])))


@function(Call(MATRIX, 1), Call(VECTOR, (0, -1)))
def expand_dims(a: ArrayLike, axis: Sizes) -> ndarray:
    """A view with new axes of size 1."""
    x = viewable(a)
    ndim, sizes = x.ndim + len(as_ints(axis, "axis")), iter(x.shape)
    added = as_axes(axis, ndim)
    return reshape(x, [1 if i in added else next(sizes) for i in range(ndim)])


def _padded(arrays: Sequence[ArrayLike], *new_axes: tuple[int, ...]) -> ndarray | tuple[ndarray, ...]:
    """``new_axes`` are those that an array gets if it has none, if it has one, and so on."""
    found = [x if x.ndim >= len(new_axes) else expand_dims(x, new_axes[x.ndim]) for x in map(viewable, arrays)]
    return found[0] if len(found) == 1 else tuple(found)


@function(Call(SCALAR), Call(VECTOR, SCALAR))
def atleast_1d(*arys: ArrayLike) -> ndarray:
    """Each array with one axis or more."""
    return _padded(arys, (0,))  # type: ignore[return-value]


@function(Call(SCALAR, VECTOR, BLOCK))
def atleast_2d(*arys: ArrayLike) -> ndarray:
    """Each array with two axes or more. A vector becomes a row."""
    return _padded(arys, (0, 1), (0,))  # type: ignore[return-value]


@function(Call(SCALAR, VECTOR, MATRIX))
def atleast_3d(*arys: ArrayLike) -> ndarray:
    """Each array with three axes or more. A matrix gets a last one."""
    return _padded(arys, (0, 1, 2), (0, 2), (2,))  # type: ignore[return-value]


@function(Call(VECTOR, (2, 3, 4)), Call(SCALAR, 3))
def broadcast_to(array: ArrayLike, shape: Sizes, subok: bool = False) -> ndarray:
    """A read-only view that repeats an array into a shape."""
    x, sizes = viewable(array), as_shape(shape)
    check_broadcast(x.shape, sizes)
    return view_of(x, window_of(x).broadcast_to(sizes), is_writable=False)


@function(Call(Numbers((3, 1)), VECTOR, MATRIX))
def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[ndarray, ...]:
    """Views of some arrays in the shape that they broadcast to. Those that are repeated are read-only."""
    arrays = list(map(viewable, args))
    sizes = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple([x if x.shape == sizes else broadcast_to(x, sizes) for x in arrays])


def sliced(x: ndarray, axis: int, start: int | None, stop: int | None, step: int | None = None) -> ndarray:
    """A view of a slice along one axis."""
    return view_of(x, window_of(x).sliced(as_axis(axis, x.ndim), slice(start, stop, step)))


@function(Call(BLOCK), Call(BLOCK, (0, -1)), Call(EMPTY))
def flip(m: ArrayLike, axis: Axes = None) -> ndarray:
    """A view that runs backward along some axes, or along all."""
    x = viewable(m)
    for each in range(x.ndim) if axis is None else as_axes(axis, x.ndim):
        x = sliced(x, each, None, None, -1)
    return x


@function(Call(MATRIX))
def fliplr(m: ArrayLike) -> ndarray:
    """``flip`` along axis 1."""
    return flip(m, 1)


@function(Call(MATRIX))
def flipud(m: ArrayLike) -> ndarray:
    """``flip`` along axis 0."""
    return flip(m, 0)


@function(Call(MATRIX), Call(BLOCK, -1, (2, 0)), Call(MATRIX, 2))
def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> ndarray:
    """A view that is turned by ``k`` right angles, from the first of two axes toward the second."""
    x = viewable(m)
    first, second = as_axes(axes, x.ndim)
    for _ in range(k % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


@function(Call(MATRIX), Call(BLOCK, -1, 2, 0), Call(MATRIX, 7))
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    """A read-only view of a diagonal of two axes, which runs along the result's last."""
    x = viewable(a)
    window = window_of(x).diagonal(as_int(offset, "offset"), *as_axes((axis1, axis2), x.ndim))
    return view_of(x, window, is_writable=False)


@function(Call(BLOCK), Call(MATRIX, axis=-1))
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[ndarray, ...]:
    """The slices of an axis."""
    return tuple(moveaxis(x, axis, 0))


@function(Call(MATRIX), Call(SCALAR))
def real(val: ArrayLike) -> ndarray:
    """A view of the real parts."""
    x = viewable(val)
    return parts_of(x)[0] if is_complex(x) else x


@function(Call(MATRIX), Call(SCALAR))
def imag(val: ArrayLike) -> ndarray:
    """A view of the imaginary parts. Those of a real array are read-only zeros."""
    x = viewable(val)
    return parts_of(x)[1] if is_complex(x) else broadcast_to(xp.zeros_like(x, shape=()), x.shape)


@function(Call(MATRIX), Call([1, 2]))
def shape(a: ArrayLike) -> Shape:
    """The size of each axis."""
    return operand(a).shape


@function(Call(MATRIX), Call(1))
def ndim(a: ArrayLike) -> int:
    """The number of axes."""
    return operand(a).ndim


@function(Call(MATRIX), Call(MATRIX, 1))
def size(a: ArrayLike, axis: Axes = None) -> int:
    """The number of elements, or of those along some axes."""
    x = operand(a)
    return x.size if axis is None else math.prod(x.shape[i] for i in as_axes(axis, x.ndim))


@function(Call(MATRIX, MATRIX))
def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """Whether two arrays have an element in common."""
    return operand(a)._shares_memory(operand(b))


@function(Call(MATRIX, MATRIX))
def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """``shares_memory``."""
    return shares_memory(a, b)
