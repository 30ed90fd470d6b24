"""Operators that keep a part of an array."""

from typing import Any

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Call, Draw, dtypes, ops
from gradloom.ops.core.spec import as_axes, as_axis, as_int, as_ints
from gradloom.ops.families import composite

from .movement import Window, embedded, extracted, sliced
from .shaping import check_count, named_axes


def _slices(data: Array, begin: Any, end: Any, step: Any) -> tuple[slice, ...]:
    begin, end, step = (
        tuple(x) if isinstance(x, list | tuple) else () if x is None else (x,) for x in (begin, end, step)
    )
    if len(begin) != len(end) or len(step) not in (0, len(begin)) or len(begin) > data.ndim:
        raise ValueError(f"begin {begin}, end {end} and step {step} do not fit one another or shape {data.shape}")
    return tuple(map(slice, begin, end, step or [None] * len(begin)))


def _sample_slice(draw: Draw) -> Call:
    shape = draw.shape()
    sizes = shape[: draw.integer(1, len(shape))]
    begin, end = ([draw.choice(None, draw.integer(-size, size)) for size in sizes] for _ in range(2))
    return Call(draw.array(shape), begin, end, draw.choice(None, [draw.choice(None, 2, -1, -2) for _ in sizes]))


@composite(dtypes=dtypes.ALL, sample=_sample_slice, method=True, aliases=["crop"])
def slice_(data: Array, begin: Any, end: Any, step: Any = None) -> Array:
    """``data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]``, as a copy. Any item may be ``None``."""
    return ops._getitem(data, _slices(data, begin, end, step))


@composite(views=True, expands=False)
def _slice_assign(data: Array, value: Any, begin: Any, end: Any, step: Any) -> Array:
    ops._setitem(data, _slices(data, begin, end, step), value)
    return data


def _sample_slice_axis(draw: Draw) -> Call:
    shape = draw.shape()
    axis = draw.axis(len(shape))
    size = shape[axis]
    begin = draw.integer(0, max(size - 1, 0))
    return Call(draw.array(shape), axis, begin - draw.choice(0, size), draw.choice(None, draw.integer(begin, size)))


@composite(dtypes=dtypes.ALL, sample=_sample_slice_axis, method=True)
def slice_axis(data: Array, axis: int, begin: int | None, end: int | None) -> Array:
    """The part from ``begin`` up to ``end`` along one axis. Bounds may be negative or ``None``."""
    axis = as_axis(axis, data.ndim)
    size = data.shape[axis]
    first, last, _ = slice(begin, end).indices(size)
    if first > last or max(abs(begin or 0), abs(end or 0)) > size:
        raise IndexError(f"axis {axis} of shape {data.shape} has no part from {begin} to {end}")
    return sliced(data, axis, first, last)


def _box(data: Array, starts: Shape, sizes: Shape) -> Array:
    window = Window.whole(data.shape)
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        if not 0 <= start <= start + size <= data.shape[axis]:
            raise ValueError(f"a part of shape {sizes} at {starts} does not fit in shape {data.shape}")
        window = window.sliced(axis, slice(start, start + size))
    return extracted(data, window)


def _sample_slice_like(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(tuple(n + draw.integer(0, 2) for n in shape)), draw.array(shape), draw.axes(len(shape)))


@composite(dtypes=dtypes.ALL, sample=_sample_slice_like, method=True)
def slice_like(data: Array, shape_like: Array, axes: Any = ()) -> Array:
    """The leading part of ``data`` that has the sizes of ``shape_like`` on the given axes, or on all."""
    chosen = named_axes(axes, data.ndim)
    if max(chosen) >= shape_like.ndim if chosen else data.ndim != shape_like.ndim:
        raise ValueError(f"shape {shape_like.shape} has no sizes for axes {axes} of shape {data.shape}")
    sizes = tuple(shape_like.shape[i] if i in chosen or not chosen else size for i, size in enumerate(data.shape))
    return _box(data, (0,) * data.ndim, sizes)


def _sample_crop(draw: Draw) -> Call:
    n, c, h, w = draw.size(), draw.size(), draw.integer(1, 3), draw.integer(1, 3)
    data, offset = draw.array((n, c, h + 3, w + 2)), (draw.integer(0, 3), draw.integer(0, 2))
    options = {"center_crop": True} if draw.flag() else {"offset": offset}
    return Call(data, draw.array((1, 1, h, w)), **options) if draw.flag() else Call(data, h_w=(h, w), **options)


@composite(dtypes=dtypes.ALL, sample=_sample_crop)
def Crop(
    *data: Array, offset: Any = (0, 0), h_w: Any = (0, 0), center_crop: bool = False, num_args: int | None = None
) -> Array:
    """A rectangle of NCHW images, at ``offset`` or centred. It has the size of a second input's images, or ``h_w``."""
    check_count(data, num_args)
    if len(data) > 2 or any(x.ndim != 4 for x in data):
        raise ValueError(f"it takes one or two arrays with 4 axes, not {', '.join(str(x.shape) for x in data)}")
    sizes, corner = data[1].shape[2:] if len(data) == 2 else as_ints(h_w, "h_w"), as_ints(offset, "offset")
    if len(sizes) != 2 or len(corner) != 2 or min(sizes) < 1:
        raise ValueError(f"it needs a positive height and width and two offsets, not {sizes} and {corner}")
    if center_crop:
        corner = tuple((old - new) // 2 for old, new in zip(data[0].shape[2:], sizes, strict=True))
    return _box(data[0], (0, 0, *corner), (*data[0].shape[:2], *sizes))


def _sample_diag(draw: Draw) -> Call:
    shape = tuple(draw.size() for _ in range(draw.integer(1, 3)))
    return Call(draw.array(shape), draw.integer(-2, 2), *draw.permutation(len(shape))[: 2 * (len(shape) > 1)])


@composite(dtypes=dtypes.ALL, sample=_sample_diag, method=True)
def diag(data: Array, k: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The diagonal ``k`` places above the main one, as a new last axis; or a matrix with a vector there."""
    k = as_int(k, "k")
    if data.ndim == 1:
        shape = (data.size + abs(k),) * 2
        return embedded(data, Window.whole(shape).diagonal(k), shape)
    return extracted(data, Window.whole(data.shape).diagonal(k, *as_axes((axis1, axis2), data.ndim)))
