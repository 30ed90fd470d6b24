"""Operators that give an array another shape or reorder its axes."""

import functools
import math
from typing import Any

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Call, Draw, dtypes, ops
from gradloom.ops.core.spec import as_axes, as_axis, as_int, as_ints
from gradloom.ops.families import composite

from .creation import filled, sample_any
from .movement import Window, extracted, permuted, reshaped

KEEP, INFER, KEEP_REST, MERGE, SPLIT = 0, -1, -2, -3, -4


def check_count(arrays: tuple[Array, ...], num_args: int | None) -> None:
    """The inputs of an operator that takes any number of them."""
    if not arrays or (num_args is not None and as_int(num_args, "num_args") != len(arrays)):
        raise ValueError(f"it needs {num_args or 'some'} arrays and was given {len(arrays)}")


def check_same_shape(*arrays: Array) -> None:
    """The inputs of an operator that does not broadcast."""
    if any(x.shape != arrays[0].shape for x in arrays):
        raise ValueError(f"the inputs must have one shape, not {' and '.join(str(x.shape) for x in arrays)}")


def named_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """The axes that an optional argument names, in its order."""
    return () if axes is None else as_axes(axes, ndim)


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
def reshape(
    data: Array, shape: Any = None, reverse: bool = False, target_shape: Any = None, keep_highest: bool = False
) -> Array:
    """A copy in another shape; the method gives a view.

    Besides sizes, ``shape`` may hold codes: 0 keeps a size, -1 infers one, -2 keeps all that remain, -3 merges two,
    and -4 splits one into the next two. ``reverse`` matches the codes from the right.

    Old models give ``target_shape`` instead, in which 0 infers a size and ``keep_highest`` keeps the first.
    """
    if target_shape and not shape:
        first, *rest = (size or INFER for size in as_ints(target_shape, "target_shape"))
        shape = (KEEP if keep_highest else first, *rest)
    return reshaped(data, decode_shape(data.shape, as_ints(shape, "shape"), bool(reverse)))


@composite(views=True, name="_reshape_view")
def _reshape(data: Array, shape: Any, reverse: bool) -> Array:
    return ops._view(data, shape=decode_shape(data.shape, as_ints(shape, "shape"), bool(reverse)))


def _sample_reshape_like(draw: Draw) -> Call:
    a, b, c = draw.size(), draw.size(), draw.size()
    if draw.flag():
        return Call(draw.array((a, b * c)), draw.array((2, b, c, 1)), draw.choice(1, -1), None, 1, draw.choice(3, -1))
    return Call(draw.array((a, b, c)), draw.array((c, b * a)))


def _axis_range(shape: Shape, begin: int | None, end: int | None) -> tuple[int, int]:
    first, last, _ = slice(begin, end).indices(len(shape))
    if first > last or max(abs(begin or 0), abs(end or 0)) > len(shape):
        raise ValueError(f"shape {shape} has no axes from {begin} to {end}")
    return first, last


@composite(dtypes=dtypes.ALL, sample=_sample_reshape_like, method=True)
def reshape_like(
    lhs: Array,
    rhs: Array,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Array:
    """``lhs`` in the shape of ``rhs``. With bounds, a range of its axes takes the sizes of a range of the other's."""
    first, last = _axis_range(lhs.shape, lhs_begin, lhs_end)
    sizes = rhs.shape[slice(*_axis_range(rhs.shape, rhs_begin, rhs_end))]
    return reshaped(lhs, lhs.shape[:first] + sizes + lhs.shape[last:])


def _sample_expand_dims(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape), draw.axis(len(shape) + 1))


@composite(dtypes=dtypes.ALL, sample=_sample_expand_dims, method=True)
def expand_dims(data: Array, axis: int) -> Array:
    """The array with a new axis of size 1, which is ``axis`` of the result."""
    axis = as_axis(axis, data.ndim + 1)
    return reshaped(data, (*data.shape[:axis], 1, *data.shape[axis:]))


def _sample_squeeze(draw: Draw) -> Call:
    return Call(draw.array((1, draw.size(), 1)), draw.choice(None, 0, -1, (0, 2)))


@composite(dtypes=dtypes.ALL, sample=_sample_squeeze, method=True)
def squeeze(data: Array, axis: Any = None) -> Array:
    """The array without the given axes of size 1, or without all of them. As in MXNet, one axis always remains."""
    axes = [i for i, size in enumerate(data.shape) if size == 1] if axis is None else as_axes(axis, data.ndim)
    if any(data.shape[i] != 1 for i in axes):
        raise ValueError(f"axis {axis} of shape {data.shape} does not have size 1")
    return reshaped(data, tuple(size for i, size in enumerate(data.shape) if i not in axes) or (1,))


@composite(dtypes=dtypes.ALL, sample=sample_any, method=True, aliases=["Flatten"])
def flatten(data: Array) -> Array:
    """A matrix that keeps the first axis and merges the others."""
    return reshaped(data, (math.prod(data.shape[:1]), math.prod(data.shape[1:])))


for _op in (expand_dims, squeeze, flatten):  # what the methods call with inplace=True
    composite(views=True, name=f"_{_op.name}")(_op.function)


def _sample_transpose(draw: Draw) -> Call:
    shape = draw.shape(1, 4)
    return Call(draw.array(shape), axes=draw.choice(None, draw.permutation(len(shape))))


@composite(dtypes=dtypes.ALL, sample=_sample_transpose, method=True)
def transpose(data: Array, axes: Any = None) -> Array:
    """The array with its axes in the order given, or reversed."""
    order = named_axes(axes, data.ndim)
    if order and len(order) != data.ndim:
        raise ValueError(f"axes {axes} must name each axis of shape {data.shape} once")
    return permuted(data, order or tuple(reversed(range(data.ndim))))


def _sample_two_axes(draw: Draw) -> Call:
    shape = draw.shape(1, 4)
    return Call(draw.array(shape), draw.axis(len(shape)), draw.axis(len(shape)))


@composite(dtypes=dtypes.ALL, sample=_sample_two_axes, method=True, aliases=["SwapAxis"])
def swapaxes(data: Array, dim1: int = 0, dim2: int = 0) -> Array:
    """The array with two axes exchanged."""
    first, second = as_axis(dim1, data.ndim), as_axis(dim2, data.ndim)
    return permuted(data, tuple({first: second, second: first}.get(axis, axis) for axis in range(data.ndim)))


def _sample_moveaxis(draw: Draw) -> Call:
    if draw.flag():
        return Call(draw.array(draw.shape(3, 3)), draw.permutation(3)[:2], draw.permutation(3)[:2])
    return _sample_two_axes(draw)


@composite(dtypes=dtypes.ALL, sample=_sample_moveaxis)
def moveaxis(tensor: Array, source: Any, destination: Any) -> Array:
    """The array with one axis or several at new places. The others keep their order."""
    sources, places = as_axes(source, tensor.ndim), as_axes(destination, tensor.ndim)
    if len(sources) != len(places):
        raise ValueError(f"source {source} and destination {destination} must name equally many axes")
    order = [axis for axis in range(tensor.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return permuted(tensor, tuple(order))


def _sample_flip(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape), draw.choice(draw.axis(len(shape)), draw.permutation(len(shape))[:2]))


@composite(dtypes=dtypes.ALL, sample=_sample_flip, method=True, aliases=["reverse"])
def flip(data: Array, axis: Any) -> Array:
    """The array in reverse order along one axis or several."""
    window = Window.whole(data.shape)
    for each in as_axes(axis, data.ndim):
        window = window.sliced(each, slice(None, None, -1))
    return extracted(data, window)


def _sample_blocks(draw: Draw, in_depth: bool) -> Call:
    block, (n, c, h, w) = draw.choice(2, 1, 3), (draw.size(2) for _ in range(4))
    return Call(draw.array((n, c * block**2, h, w) if in_depth else (n, c, h * block, w * block)), block)


def _image_sizes(data: Array, block_size: int) -> Shape:
    if data.ndim != 4 or as_int(block_size, "block_size") < 1:
        raise ValueError(f"it needs 4 axes and a positive block_size, not shape {data.shape} and {block_size}")
    return data.shape


@composite(dtypes=dtypes.ALL, sample=lambda draw: _sample_blocks(draw, True), method=True)
def depth_to_space(data: Array, block_size: int) -> Array:
    """Spreads the channels of NCHW images over square blocks of pixels. It undoes ``space_to_depth``."""
    (n, c, h, w), b = _image_sizes(data, block_size), block_size
    if c % b**2:
        raise ValueError(f"the {c} channels must be a multiple of the square of block_size {b}")
    blocks = permuted(reshaped(data, (n, b, b, c // b**2, h, w)), (0, 3, 4, 1, 5, 2))
    return reshaped(blocks, (n, c // b**2, h * b, w * b))


@composite(dtypes=dtypes.ALL, sample=lambda draw: _sample_blocks(draw, False), method=True)
def space_to_depth(data: Array, block_size: int) -> Array:
    """Moves square blocks of NCHW images into the channels, ordered by row in the block, column and old channel."""
    (n, c, h, w), b = _image_sizes(data, block_size), block_size
    if h % b or w % b:
        raise ValueError(f"the height {h} and the width {w} must be multiples of block_size {b}")
    blocks = permuted(reshaped(data, (n, c, h // b, b, w // b, b)), (0, 3, 5, 1, 2, 4))
    return reshaped(blocks, (n, c * b**2, h // b, w // b))


def _as_vector(data: Array, numbers: Shape) -> Array:
    one = data.spec.like((1,), dtypes.INT64)
    return ops._join(*(filled(one, number) for number in numbers), axis=0) if numbers else filled(one.like((0,)))


@composite(dtypes=dtypes.ALL, sample=sample_any, method=True)
def shape_array(data: Array) -> Array:
    """The array's shape, as an int64 vector."""
    return _as_vector(data, data.shape)


@composite(dtypes=dtypes.ALL, sample=sample_any, method=True)
def size_array(data: Array) -> Array:
    """The number of the array's elements, as an int64 vector of length 1."""
    return _as_vector(data, (data.size,))
