"""The three forms of convolution on a GPU: each image's windows are laid out as columns, which cuBLAS multiplies."""

import math
from collections.abc import Iterator

from gradloom.engine.launch import Launch, Slot
from gradloom.engine.scalar import maximum
from gradloom.ops.codegen.cuda_product import blas_launch
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.codegen.loops import copy_launch, formula_launch
from gradloom.ops.core import ops
from gradloom.ops.core.window import Window
from gradloom.ops.families.parts import in_parts

from . import portable
from .columns import fold_on_gpu, unfold_on_gpu
from .portable import by_group
from .sliding import Axes, Axis, kernel_shape, windows_shape

_MOST_ELEMENTS = 1 << 27  # of a temporary. Larger batches are taken some images at a time
_THIN_GROUP, _FEW_PRODUCTS = 4, 64


def _is_direct(data: Slot, weight: Slot, windows: Slot, groups: int) -> bool:
    """Whether the matrices would be empty, or too thin to pay for their columns, as in a depthwise convolution."""
    widest = max(weight.shape[0] // groups, weight.shape[1])
    is_thin = widest <= _THIN_GROUP and widest * math.prod(weight.shape[2:]) <= _FEW_PRODUCTS
    return is_thin or not (data.size and weight.size and windows.size)


def _is_pointwise(axes: Axes) -> bool:
    """Whether an image is its own columns."""
    return all(axis == Axis(axis.size, axis.size, dilate=axis.dilate) for axis in axes)


def _batches(images: Slot, windows: Slot, weight: Slot, axes: Axes) -> Iterator[tuple[Slot, Slot, Slot]]:
    """Some images at a time, their arrays of windows, and the array for their columns."""
    batch, taps = images.shape[0], math.prod(kernel_shape(axes))
    shape = images.shape[1] * taps, math.prod(windows_shape(axes))
    step = max(_MOST_ELEMENTS // max(math.prod(shape), weight.size), 1)
    for first in range(0, batch, step):
        count = min(step, batch - first)
        some, theirs = (x.part(first * x.size // batch, count, *x.shape[1:]) for x in (images, windows))
        yield some, theirs, some.reshape(count, *shape) if _is_pointwise(axes) else some.temporary(count, *shape)


def _times_filters(weight: Slot, factor: Slot, out: Slot, groups: int, transposes: bool) -> Iterator[Launch]:
    filters = weight.reshape(groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))
    if groups > 1 and (count := out.shape[0]) > 1:  # cuBLAS steps evenly through a batch, or not at all
        copies, shape = weight.temporary(count * groups, *filters.shape[1:]), (count, weight.size)
        yield copy_launch(shape, Window.over(weight.flat, shape), Window.over(copies.reshape(*shape), shape))
        filters = copies
    yield blas_launch(filters, by_group(factor, groups), by_group(out, groups), transposes, False)


def _rectified(x: float, bias: float) -> float:
    return maximum(x + bias, 0.0)


def _finish(out: Slot, bias: Slot | None, rectify: bool) -> Iterator[Launch]:
    if bias or rectify:
        images = out.reshape(*out.shape[:2], math.prod(out.shape[2:]))
        formula = Formula.of(_rectified if rectify else ops.broadcast_add.function, out.dtype)
        yield formula_launch(formula, [images, bias.reshape(bias.size, 1) if bias else 0.0], [images])


def forward(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, *, axes: Axes, groups: int, rectify: bool
) -> Iterator[Launch]:
    if _is_direct(data, weight, out, groups):
        yield portable.forward(data, weight, bias, out, axes=axes, groups=groups, rectify=rectify)
        return
    for images, results, columns in _batches(data, out, weight, axes):
        if not _is_pointwise(axes):
            yield unfold_on_gpu(images, columns, axes=axes)
        yield from _times_filters(weight, columns, results, groups, False)
    yield from _finish(out, bias, rectify)


def transposed(data: Slot, weight: Slot, bias: Slot | None, out: Slot, *, axes: Axes, groups: int) -> Iterator[Launch]:
    if _is_direct(out, weight, data, groups):
        yield portable.transposed(data, weight, bias, out, axes=axes, groups=groups)
        return
    for images, heads, columns in _batches(out, data, weight, axes):
        yield from _times_filters(weight, heads, columns, groups, True)
        if not _is_pointwise(axes):
            yield from fold_on_gpu(columns, images, axes=axes)
    yield from _finish(out, bias, False)


def weights(data: Slot, g: Slot, out: Slot, *, axes: Axes, groups: int) -> Iterator[Launch]:
    """Each image's product is kept apart, and they are summed at the end."""
    if _is_direct(data, out, g, groups):
        yield from portable.weights(data, g, out, axes=axes, groups=groups)
        return
    batches = list(_batches(data, g, out, axes))
    sums, finish = in_parts(out, batches[0][0].shape[0])
    for number, (images, heads, columns) in enumerate(batches):
        if not _is_pointwise(axes):
            yield unfold_on_gpu(images, columns, axes=axes)
        products = sums.part(0, images.shape[0] * groups, out.shape[0] // groups, math.prod(out.shape[1:]))
        yield blas_launch(by_group(heads, groups), by_group(columns, groups), products, False, True, number > 0)
    yield from finish
