"""The primitives that move elements without changing them. Every reshape, slice and transposition is one of these."""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine.launch import Launch, Shape, Slot
from gradloom.ops.codegen.loops import copy_launch, fill_launch
from gradloom.ops.core import NO_GRADIENT, Array, Spec, dtypes, modes, ops
from gradloom.ops.core.batching import Batched, along_axes, over_leading_axes
from gradloom.ops.core.gradient import Uniform
from gradloom.ops.core.spec import around, with_size
from gradloom.ops.core.window import Window, broadcast_strides, contiguous_strides
from gradloom.ops.families import composite, kernel, view


def _view_gradient(g: Array, data_spec: Spec, shape: Shape, offset: int) -> Array:
    if g.size == data_spec.size:
        return reshaped(g, data_spec.shape)
    return _embed(g, window=Window(shape, contiguous_strides(shape), offset), shape=data_spec.shape)


def _in_each(call: Batched, window: Window) -> Window:
    """A window on one item of the first input, for all its items."""
    return window.for_each(call.size, math.prod(call.shape(0)))


def _batch_view(call: Batched) -> Array:
    window = Window.whole(call.attributes["shape"])._replace(offset=call.attributes["offset"])
    return extracted(call.inputs[0], _in_each(call, window))


@view(grad=_view_gradient, dtypes=dtypes.ALL, batch=_batch_view)
def _view(data: Spec, *, shape: Shape, offset: int = 0) -> Shape:
    assert 0 <= offset <= data.size - math.prod(shape), f"{shape} at {offset} is outside {data.shape}"
    return shape


@view(grad=NO_GRADIENT, dtypes=dtypes.ALL, batch=over_leading_axes)
def _constant(data: Spec) -> Shape:
    """A view whose gradient is zero. Unlike a detached one, it is still part of the graph."""
    return data.shape


@composite(views=True)
def _detach(data: Array) -> Array:
    with modes(recorder=None):
        return _constant(data)


def reshaped(data: Array, shape: Shape) -> Any:
    """An array in a plain shape of the same size: itself, or else a view."""
    if data.spec.shape == shape:
        return data
    if math.prod(shape) != data.size:
        raise ValueError(f"an array of shape {data.shape} cannot be given the shape {shape}")
    return _view(data, shape=shape)


def _extract_gradient(g: Array, data_spec: Spec, window: Window) -> Array:
    once = tuple(size if stride else 1 for size, stride in zip(window.shape, window.strides, strict=True))
    return embedded(sum_to(g, once), window._replace(shape=once), data_spec.shape)


@kernel(
    lambda data, out, window: copy_launch(window.shape, window.on(data), Window.whole(window.shape).on(out)),
    grad=_extract_gradient,
    dtypes=dtypes.ALL,
    moves=True,
    batch=lambda call: extracted(call.inputs[0], _in_each(call, call.attributes["window"])),
)
def _extract(data: Spec, *, window: Window) -> Spec:
    return data.like(window.shape)


def extracted(data: Array, window: Window) -> Any:
    """The elements in a window: a view if they are contiguous, and else a copy."""
    if window.is_contiguous:
        return _view(data, shape=window.shape, offset=0 if 0 in window.shape else window.offset)
    return _extract(data, window=window)


def _lower_embed(data: Slot, out: Slot, *, window: Window, shape: Shape) -> Iterator[Launch]:
    if data.size < out.size:
        yield fill_launch(out.as_bits())
    if data.size:
        yield copy_launch(window.shape, Window.whole(window.shape).on(data), window.on(out))


def _batch_embed(call: Batched) -> Array:
    window, shape = call.attributes["window"], call.attributes["shape"]
    return embedded(call.inputs[0], window.for_each(call.size, math.prod(shape)), (call.size, *shape))


@kernel(_lower_embed, grad=lambda g, window: extracted(g, window), dtypes=dtypes.ALL, moves=True, batch=_batch_embed)
def _embed(data: Spec, *, window: Window, shape: Shape) -> Spec:
    assert data.shape == window.shape
    return data.like(shape)


def embedded(data: Array, window: Window, shape: Shape) -> Any:
    """Zeros of a shape, with the data in a window: the adjoint of ``extracted``."""
    if window.is_contiguous and data.size == math.prod(shape):
        return reshaped(data, shape)
    return _embed(data, window=window, shape=shape)


def _lower_overwrite(data: Slot, value: Slot, out: Slot, *, window: Window) -> Iterator[Launch]:
    is_partial = math.prod(window.shape) < out.size
    if data != out and is_partial:
        yield copy_launch((out.size,), Window.flat(data), Window.flat(out))
    if value == out:  # the source is read first
        value = out.temporary(*out.shape)
        yield copy_launch((out.size,), Window.flat(out), Window.flat(value))
    if 0 not in window.shape:
        yield copy_launch(window.shape, Window.over(value, window.shape), window.on(out), is_partial)


def _batch_overwrite(call: Batched) -> Array:
    window, value = call.attributes["window"], call.inputs[1]
    value = call.aligned(1, len(window.shape)) if call.mapped[1] else value
    return _overwrite(call.whole(0), value, window=_in_each(call, window))


@kernel(
    _lower_overwrite,
    grad=(
        lambda g, window: _overwrite(g, ops._full(0, spec=g.spec.like(())), window=window),
        lambda g, window: extracted(g, window),
    ),
    dtypes=dtypes.ALL,
    moves=True,
    writes_in_place=True,
    batch=_batch_overwrite,
)
def _overwrite(data: Spec, value: Spec, *, window: Window) -> Spec:
    """The data with a window replaced by a value that broadcasts to it."""
    check_broadcast(value.shape, window.shape)
    return data


def check_broadcast(shape: Shape, target: Shape) -> None:
    """Raise unless one shape can be repeated into another."""
    if len(shape) > len(target) or any(
        size not in (1, goal) for size, goal in zip(shape[::-1], target[::-1], strict=False)
    ):
        raise ValueError(f"shape {shape} cannot be broadcast to {target}")


def broadcast(data: Array, shape: Shape) -> Any:
    """An array repeated into a shape."""
    if data.shape == shape:
        return data
    check_broadcast(data.shape, shape)
    return _extract(data, window=Window(shape, broadcast_strides(data.shape, len(shape))))


def spread(g: Array | Uniform, shape: Shape) -> Array:
    """A gradient as an array, if it is a uniform one."""
    if not isinstance(g, Uniform):
        return g
    return reshaped(g.value, shape) if math.prod(shape) == 1 else broadcast(g.value, shape)


def sum_to(data: Array, shape: Shape) -> Any:
    """An array summed down to a shape that broadcasts to its own: the adjoint of ``broadcast``."""
    if data.size == math.prod(shape):
        return reshaped(data, shape)
    check_broadcast(shape, data.shape)
    padded = (1,) * (data.ndim - len(shape)) + shape
    return ops._sum(data, axes=tuple(axis for axis, size in enumerate(padded) if size != data.shape[axis]), shape=shape)


def permuted(data: Array, axes: tuple[int, ...]) -> Any:
    """An array with its axes in another order."""
    return extracted(data, Window.whole(data.shape).permuted(axes))


def sliced(data: Array, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Any:
    """A slice along one axis."""
    return extracted(data, Window.whole(data.shape).sliced(axis, slice(start, stop, step)))


def axis_moved(data: Array, source: int, destination: int) -> Any:
    """An array with one axis at another place. Both are counted from the front."""
    order = [axis for axis in range(data.ndim) if axis != source]
    return data if source == destination else permuted(data, (*order[:destination], source, *order[destination:]))


def _pieces(shape: Shape, axis: int, sizes: list[int]) -> Iterator[Window]:
    whole, start = Window.whole(around(shape, axis)), 0
    for size in sizes:
        yield whole.sliced(1, slice(start, start + size))
        start += size


def _lower_join(*slots: Slot, axis: int) -> Iterator[Launch]:
    *parts, out = slots
    for part, window in zip(parts, _pieces(out.shape, axis, [part.shape[axis] for part in parts]), strict=True):
        if part.size:
            yield copy_launch(window.shape, Window.whole(window.shape).on(part), window.on(out))


def _parts_of(g: Array, parts_spec: list[Spec], axis: int) -> list[Array]:
    """Contiguous parts of a gradient are views. In a recorded pass, each would be padded to the whole again."""
    sizes = [spec.shape[axis] for spec in parts_spec]
    if math.prod(g.shape[:axis]) != 1:
        return divided(g, axis, tuple(sizes))
    pieces = zip(_pieces(g.shape, axis, sizes), parts_spec, strict=True)
    return [_view(g, shape=spec.shape, offset=window.offset if spec.size else 0) for window, spec in pieces]


@kernel(
    _lower_join,
    grad=lambda g, parts_spec, axis: divided(g, axis, tuple(spec.shape[axis] for spec in parts_spec)),
    fused_grad=_parts_of,
    dtypes=dtypes.ALL,
    moves=True,
    batch=along_axes,
)
def _join(*parts: Spec, axis: int) -> Spec:
    if any(
        part.ndim != parts[0].ndim or with_size(part.shape, axis) != with_size(parts[0].shape, axis) for part in parts
    ):
        raise ValueError(f"shapes {', '.join(str(part.shape) for part in parts)} must agree on all axes but {axis}")
    return parts[0].like(with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts)))


def _lower_divide(data: Slot, *parts: Slot, axis: int, sizes: Shape) -> Iterator[Launch]:
    for part, window in zip(parts, _pieces(data.shape, axis, list(sizes)), strict=True):
        if part.size:
            yield copy_launch(window.shape, window.on(data), Window.whole(window.shape).on(part))


@kernel(_lower_divide, grad=lambda g, axis: _join(*g, axis=axis), dtypes=dtypes.ALL, moves=True, batch=along_axes)
def _divide(data: Spec, *, axis: int, sizes: Shape) -> list[Spec]:
    assert sum(sizes) == data.shape[axis]
    return [data.like(with_size(data.shape, axis, size)) for size in sizes]


def divided(data: Array, axis: int, sizes: Shape) -> list[Any]:
    """An array cut along an axis into parts of given sizes: the adjoint of joining them."""
    return [data] if len(sizes) == 1 else _divide(data, axis=axis, sizes=sizes)
