"""Which kernel does a convolution on the CPU. It depends on the sizes alone."""

import math
from typing import Any

from gradloom.engine.launch import Slot
from gradloom.engine.simd.vectors import LONGEST_ROW

from . import direct, planewise, portable, winograd
from .sliding import Axes, Axis, image_shape, in_three, windows_shape

_LARGEST_TABLE = 1 << 16


def suits_vectors(axes: Axes, *arrays: Slot) -> bool:
    """Whether the tuned kernels can do it: nothing is empty, and neither positions nor tables grow absurd."""
    across = axes[-1]
    length = across.size + across.windows * across.stride + across.reach + across.pad
    tables = math.prod(axis.reach for axis in axes), math.prod(axis.stride for axis in axes)
    return all(x.size for x in arrays) and length < LONGEST_ROW and max(tables) <= _LARGEST_TABLE


def merged(axes: Axes) -> Axes:
    """Three axes, in which trailing ones that the window does not extend over make one long row."""
    while len(axes) > 1 and all(a == Axis(a.size, a.size, dilate=a.dilate) for a in axes[-2:]):
        size = axes[-2].size * axes[-1].size
        axes = (*axes[:-2], Axis(size, size))
    return in_three(axes)


def _flipped(axes: Axes) -> Axes:
    """At stride 1, the transposed convolution is a plain one over these axes."""
    return tuple(a._replace(size=a.windows, windows=a.size, pad=a.reach - 1 - a.pad) for a in axes)


def suits_winograd(batch: int, weight: Slot, axes: Axes, groups: int) -> bool:
    if groups > 1 or axes[0] != Axis() or any((a.taps, a.stride, a.dilate) != (3, 1, 1) for a in axes[1:]):
        return False
    filters, channels = weight.shape[:2]
    padded = math.prod(-(-size // 16) * 16 for size in (filters, channels))
    tiles = winograd.tile_count(batch, axes)
    transformed = 36 * ((tiles + 20) * padded + tiles * 16 * (filters + channels))  # the transforms, as products
    return (
        min(filters, channels) >= 16 and transformed < 9 * batch * math.prod(windows_shape(axes)) * filters * channels
    )


def is_depthwise(weight: Slot, groups: int) -> bool:
    return weight.shape[:2] == (groups, 1) and groups >= 4


def forward(data: Slot, weight: Slot, bias: Slot | None, out: Slot, *, axes: Axes, groups: int, rectify: bool) -> Any:
    axes = merged(axes)
    if not suits_vectors(axes, data, weight):
        return portable.forward(data, weight, bias, out, axes=axes, groups=groups, rectify=rectify)
    if is_depthwise(weight, groups):
        return planewise.depthwise(data, weight, bias, out, axes, False, rectify)
    if suits_winograd(data.shape[0], weight, axes, groups):
        return winograd.convolve(data, weight, bias, out, axes, rectify, False)
    return direct.gather(data, weight, bias, out, axes, groups, rectify, False)


def transposed(data: Slot, weight: Slot, bias: Slot | None, out: Slot, *, axes: Axes, groups: int) -> Any:
    axes = merged(axes)
    if not suits_vectors(axes, data, weight):
        return portable.transposed(data, weight, bias, out, axes=axes, groups=groups)
    if is_depthwise(weight, groups):
        return planewise.depthwise(data, weight, bias, out, axes, True)
    if suits_winograd(data.shape[0], weight, axes, groups):
        return winograd.convolve(data, weight, bias, out, _flipped(axes), False, True)
    growth = math.prod(image_shape(axes)) / math.prod(windows_shape(axes))  # the work that padding would add
    if all(axis.stride == 1 for axis in axes) and growth < 1.1 + 8 * groups / weight.shape[0]:
        return direct.gather(data, weight, bias, out, _flipped(axes), groups, False, True)
    return direct.scatter(data, weight, bias, out, axes, groups)


def weights(data: Slot, heads: Slot, out: Slot, *, axes: Axes, groups: int) -> Any:
    axes = merged(axes)
    if not suits_vectors(axes, data, heads):
        return portable.weights(data, heads, out, axes=axes, groups=groups)
    if is_depthwise(out, groups):
        return planewise.depthwise_weights(data, heads, out, axes)
    if suits_winograd(data.shape[0], out, axes, groups):
        return winograd.weights(data, heads, out, axes)
    return direct.weights(data, heads, out, axes, groups)
