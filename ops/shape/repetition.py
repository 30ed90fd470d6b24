"""Operators that enlarge an array by repeating it."""

from typing import Any

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Call, Draw, dtypes
from gradloom.ops.core.spec import around, as_axes, as_axis, as_int, as_ints, with_size
from gradloom.ops.families import composite

from .movement import broadcast, reshaped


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
