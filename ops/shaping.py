"""Operators that give an array another shape, reorder its axes, or cut and join arrays."""

import functools
import math
from typing import Any

from gradloom.engine.launch import Shape

from .core import Array, Call, Draw, composite, dtypes, ops
from .core.spec import as_axes, as_axis, as_int, as_ints
from .movement import Window, broadcast, extracted, permuted, reshaped

KEEP, INFER, KEEP_REST, MERGE, SPLIT = 0, -1, -2, -3, -4


@functools.lru_cache(maxsize=4096)
def decode_shape(old: Shape, codes: Shape, reverse: bool) -> Shape:
    """The shape that ``reshape``'s codes stand for."""
    problem = ValueError(f"an array of shape {old} cannot be given the shape {codes}")
    rest, pending, new = list(old[::-1] if reverse else old), list(codes[::-1] if reverse else codes), []
    while pending:
        code = pending.pop(0)
        taken = {KEEP_REST: len(rest), MERGE: 2}.get(code, 1)
        used, rest = rest[:taken], rest[taken:]
        if code < SPLIT or (code in (KEEP, MERGE, SPLIT) and len(used) < taken) or (code == SPLIT and len(pending) < 2):
            raise problem
        if code == SPLIT:
            new += _inferred([pending.pop(0), pending.pop(0)], used[0], problem)
        else:
            new += used if code in (KEEP, KEEP_REST) else [math.prod(used) if code == MERGE else code]
    return tuple(_inferred(new[::-1] if reverse else new, math.prod(old), problem))


def _inferred(sizes: list[int], total: int, problem: ValueError) -> list[int]:
    known = math.prod(size for size in sizes if size != INFER)
    full = [total // known if size == INFER and known else size for size in sizes]
    if sizes.count(INFER) > 1 or min(full, default=0) < 0 or math.prod(full) != total:
        raise problem
    return full


def _sample_reshape(draw: Draw) -> Call:
    a, b, c = draw.integer(1, 3), draw.integer(1, 3), draw.size()
    codes = draw.choice((-1,), (0, -1), (-2,), (-3, 0), (b, a, -2), (-4, 1, -1, -2), (0, -3))
    return Call(draw.array((a, b, c)), codes, reverse=codes in ((0, -3), (-3, 0), (-1,)) and draw.flag())


@composite(dtypes=dtypes.ALL, sample=_sample_reshape, aliases=["Reshape"])
def reshape(data: Array, shape: Any, reverse: bool = False) -> Array:
    """A copy in another shape; the method gives a view.

    Besides sizes, ``shape`` may hold codes: 0 keeps a size, -1 infers one, -2 keeps all that remain, -3 merges two,
    and -4 splits one into the next two. ``reverse`` matches the codes from the right.
    """
    return reshaped(data, decode_shape(data.shape, as_ints(shape, "shape"), bool(reverse)))


@composite(views=True, name="_reshape_view")
def _reshape(data: Array, shape: Any, reverse: bool) -> Array:
    return ops._view(data, shape=decode_shape(data.shape, as_ints(shape, "shape"), bool(reverse)))


def _sample_transpose(draw: Draw) -> Call:
    shape = draw.shape(1, 4)
    return Call(draw.array(shape), axes=draw.choice(None, draw.permutation(len(shape))))


@composite(dtypes=dtypes.ALL, sample=_sample_transpose, method=True)
def transpose(data: Array, axes: Any = None) -> Array:
    """The array with its axes in the order given, or reversed."""
    order = () if axes is None else as_axes(axes, data.ndim)
    if order and len(order) != data.ndim:
        raise ValueError(f"axes {axes} must name each axis of shape {data.shape} once")
    return permuted(data, order or tuple(reversed(range(data.ndim))))


def _sample_slice(draw: Draw) -> Call:
    shape = draw.shape()
    sizes = shape[: draw.integer(1, len(shape))]
    begin, end = ([draw.choice(None, draw.integer(-size, size)) for size in sizes] for _ in range(2))
    return Call(draw.array(shape), begin, end, draw.choice(None, [draw.choice(None, 2, -1, -2) for _ in sizes]))


@composite(dtypes=dtypes.ALL, sample=_sample_slice, method=True, aliases=["crop"])
def slice_(data: Array, begin: Any, end: Any, step: Any = None) -> Array:
    """``data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]``, as a copy. Any item may be ``None``."""
    begin, end, step = (
        tuple(x) if isinstance(x, list | tuple) else () if x is None else (x,) for x in (begin, end, step)
    )
    if len(begin) != len(end) or len(step) not in (0, len(begin)) or len(begin) > data.ndim:
        raise ValueError(f"begin {begin}, end {end} and step {step} do not fit one another or shape {data.shape}")
    window = Window.whole(data.shape)
    for axis, bounds in enumerate(zip(begin, end, step or [None] * len(begin), strict=True)):
        window = window.sliced(axis, slice(*bounds))
    return extracted(data, window)


def _sample_concat(draw: Draw) -> Call:
    shape = list(draw.shape())
    axis, parts = draw.axis(len(shape)), []
    for _ in range(draw.integer(1, 3)):
        shape[axis] = draw.size()
        parts.append(draw.array(tuple(shape)))
    return Call(*parts, dim=axis)


def check_count(arrays: tuple[Array, ...], num_args: int | None) -> None:
    """The inputs of an operator that takes any number of them."""
    if not arrays or (num_args is not None and as_int(num_args, "num_args") != len(arrays)):
        raise ValueError(f"it needs {num_args or 'some'} arrays and was given {len(arrays)}")


@composite(dtypes=dtypes.ALL, sample=_sample_concat, aliases=["Concat"])
def concat(*data: Array, dim: int = 1, num_args: int | None = None) -> Array:
    """The arrays joined along an existing axis."""
    check_count(data, num_args)
    return ops._join(*data, axis=as_axis(dim, data[0].ndim))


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
