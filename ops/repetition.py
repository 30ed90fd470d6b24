"""Operators that enlarge an array by repeating or padding it."""

from typing import Any

from gradloom.engine.launch import Shape

from .core import Array, Call, Draw, composite, dtypes, ops
from .core.spec import around, as_axes, as_axis, as_int, as_ints, one_of, with_size
from .creation import filled, positions
from .movement import Window, broadcast, embedded, reshaped
from .selection import taken


def _sample_broadcast_to(draw: Draw) -> Call:
    shape = draw.shape()
    small = tuple(draw.choice(size, 1) if size else 0 for size in shape)
    return Call(draw.array(small), tuple(draw.choice(size, 0) for size in shape))


@composite(dtypes=dtypes.ALL, sample=_sample_broadcast_to, method=True)
def broadcast_to(data: Array, shape: Any) -> Array:
    """The array repeated along its axes of size 1, and along new leading ones. A 0 in ``shape`` keeps a size."""
    sizes = as_ints(shape, "shape")
    if len(sizes) < data.ndim or min(sizes, default=0) < 0:
        raise ValueError(f"shape {data.shape} cannot be broadcast to {sizes}")
    padded = (1,) * (len(sizes) - data.ndim) + data.shape
    return broadcast(data, tuple(size or old for size, old in zip(sizes, padded, strict=True)))


def _resized(data: Array, axes: Any, sizes: Shape) -> Array:
    chosen = as_axes(axes, data.ndim)
    if len(chosen) != len(sizes) or min(sizes, default=0) < 0:
        raise ValueError(f"axes {axes} cannot be given the sizes {sizes}")
    new = dict(zip(chosen, sizes, strict=True))
    return broadcast(data, tuple(new.get(axis, size) for axis, size in enumerate(data.shape)))


def _sample_broadcast_axis(draw: Draw) -> Call:
    return Call(draw.array((1, draw.size(), 1)), *draw.choice((0, draw.size()), ((-1, 0), (draw.size(), 2)), ((), ())))


@composite(dtypes=dtypes.ALL, sample=_sample_broadcast_axis, method="broadcast_axes", aliases=["broadcast_axes"])
def broadcast_axis(data: Array, axis: Any = (), size: Any = ()) -> Array:
    """The array repeated along one axis of size 1, or several, to the given sizes."""
    return _resized(data, axis, as_ints(size, "size"))


def _sample_broadcast_like(draw: Draw) -> Call:
    shape = draw.shape()
    if draw.flag():
        return Call(draw.array((draw.size(), 1)), draw.array(shape), (draw.choice(1, -1),), (draw.axis(len(shape)),))
    return Call(draw.array(draw.broadcastable(shape)), draw.array(shape))


@composite(dtypes=dtypes.ALL, sample=_sample_broadcast_like, method=True)
def broadcast_like(lhs: Array, rhs: Array, lhs_axes: Any = None, rhs_axes: Any = None) -> Array:
    """``lhs`` repeated into the shape of ``rhs``; or only along ``lhs_axes``, to the sizes of ``rhs_axes``."""
    if lhs_axes is None and rhs_axes is None:
        return broadcast(lhs, rhs.shape)
    if lhs_axes is None or rhs_axes is None or not as_ints(lhs_axes, "lhs_axes"):
        raise ValueError(f"lhs_axes and rhs_axes must both name axes, not {lhs_axes} and {rhs_axes}")
    return _resized(lhs, lhs_axes, tuple(rhs.shape[as_axis(axis, rhs.ndim)] for axis in as_ints(rhs_axes, "rhs_axes")))


def _sample_tile(draw: Draw) -> Call:
    return Call(draw.array(draw.shape(1, 2)), tuple(draw.size(2) for _ in range(draw.integer(1, 3))))


@composite(dtypes=dtypes.ALL, sample=_sample_tile, method=True)
def tile(data: Array, reps: Any) -> Array:
    """The whole array repeated ``reps`` times along each axis. Its shape or ``reps`` is padded with leading 1s."""
    counts = as_ints(reps, "reps")
    if min(counts, default=0) < 0:
        raise ValueError(f"reps {reps} must not be negative")
    ndim = max(len(counts), data.ndim)
    pairs = list(zip(*((1,) * (ndim - len(each)) + each for each in (counts, data.shape)), strict=True))
    spaced = reshaped(data, tuple(n for _, size in pairs for n in (1, size)))
    copies = broadcast(spaced, tuple(n for pair in pairs for n in pair))
    return reshaped(copies, tuple(count * size for count, size in pairs))


def _sample_repeat(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape), draw.size(3), draw.choice(None, draw.axis(len(shape))))


@composite(dtypes=dtypes.ALL, sample=_sample_repeat, method=True)
def repeat(data: Array, repeats: int, axis: int | None = None) -> Array:
    """Each element ``repeats`` times in a row, along an axis or in the flattened array."""
    if as_int(repeats, "repeats") < 0:
        raise ValueError(f"repeats {repeats} must not be negative")
    shape, axis = ((data.size,), 0) if axis is None else (data.shape, as_axis(axis, data.ndim))
    outer, size, inner = around(shape, axis)
    copies = broadcast(reshaped(data, (outer * size, 1, inner)), (outer * size, repeats, inner))
    return reshaped(copies, with_size(shape, axis, size * repeats))


def _framed(data: Array, margins: list[tuple[int, int]], value: float) -> Array:
    shape = tuple(before + size + after for size, (before, after) in zip(data.shape, margins, strict=True))
    window = Window.whole(shape)
    for axis, (before, _) in enumerate(margins):
        window = window.sliced(axis, slice(before, before + data.shape[axis]))
    if value == 0:
        return embedded(data, window, shape)
    return ops._overwrite(filled(data.spec.like(shape), value), data, window=window)


def _extended(data: Array, axis: int, before: int, after: int, mode: str) -> Array:
    last = data.shape[axis] - 1
    if last < (max(before, after) if mode == "reflect" else 0):
        raise ValueError(f"axis {axis} of size {last + 1} is too short for {mode} padding of {before} and {after}")
    places = positions((before + last + 1 + after,), data.context, first=-before)
    return taken(data, ops.clip(places, 0, last) if mode == "edge" else last - abs(last - abs(places)), axis)


def _sample_pad(draw: Draw) -> Call:
    mode, sizes = draw.choice("constant", "edge", "reflect"), [draw.integer(1, 3) for _ in range(draw.integer(2, 3))]
    widths = [draw.integer(0, size - 1 if mode == "reflect" else 2) for size in sizes for _ in range(2)]
    data = draw.array((draw.size(2), draw.size(2), *sizes))
    return Call(data, mode, (0, 0, 0, 0, *widths), draw.choice(0, draw.number()))


@composite(dtypes=dtypes.ALL, sample=_sample_pad, method=True, aliases=["Pad"])
def pad(data: Array, mode: str, pad_width: Any, constant_value: float = 0) -> Array:
    """The array with margins, whose widths before and after each axis in turn are ``pad_width``.

    They hold ``constant_value`` ("constant"), the nearest element ("edge"), or the mirror image about it ("reflect").
    """
    widths = as_ints(pad_width, "pad_width")
    if len(widths) != 2 * data.ndim or min(widths, default=0) < 0:
        raise ValueError(f"pad_width {widths} must have two widths, none negative, for each axis of {data.shape}")
    margins = list(zip(widths[::2], widths[1::2], strict=True))
    if one_of(mode, "mode", "constant", "edge", "reflect") == "constant":
        return _framed(data, margins, constant_value)
    for axis in reversed(range(data.ndim)):
        if any(margins[axis]):
            data = _extended(data, axis, *margins[axis], mode)
    return data
