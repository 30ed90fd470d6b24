"""The three forms of convolution with one item for each result, for what suits neither vectors nor cuBLAS."""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import MANY_THREADS, WARP, divided_by, parts_for
from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.engine.scalar import maximum, real
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.core import ops
from gradloom.ops.core.window import Window

from .sliding import Axes, in_three
from .taps import UNSHARED, pixel_under, walking


def by_group(slot: Slot, groups: int) -> Slot:
    """Images as (batch and group, channel, pixel)."""
    return slot.reshape(slot.shape[0] * groups, slot.shape[1] // groups, math.prod(slot.shape[2:]))


def _add_channels(total: float, given: tuple[Span, Span, int, int], there: int, tap: int) -> float:
    image, weight, first, step = given
    part = 0.0
    for c in range(len(image)):
        part += weight[first + c * step + tap] * image[c, there]
    return total + part


_sum_under, _sum_over = walking(_add_channels), walking(_add_channels, from_pixel=True)


def _correlate(
    start: int, stop: int, data: Any, weight: Any, bias: Any, out: Any,
    deep: Shape, down: Shape, across: Shape, has_bias: bool, is_transposed: bool, rectify: bool,
) -> None:  # fmt: skip
    (_, filters, count), channels, taps = out.shape, data.shape[1], deep[2] * down[2] * across[2]
    for item in range(start, stop):
        line, here = divided_by(item, count)
        image, k = divided_by(line, filters) if filters > 1 else (line, 0)
        group = divided_by(image, len(weight))[1]
        total = real(bias[group * filters + k]) if has_bias else 0.0
        if is_transposed:
            given = data[image], weight[group], k * taps, filters * taps
            total = _sum_over(total, given, here, 0, UNSHARED, deep, down, across)
        else:
            given = data[image], weight[group], k * channels * taps, taps
            total = _sum_under(total, given, here, 0, UNSHARED, deep, down, across)
        out[image, k, here] = maximum(total, 0.0) if rectify else total


def _correlation(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, axes: Axes, groups: int, *flags: bool
) -> Launch:
    arrays = (
        by_group(data, groups),
        weight.reshape(groups, weight.size // groups),
        (bias or weight).flat,
        Write(by_group(out, groups)),
    )
    cost = math.prod(weight.shape[2:]) * (20 + data.shape[1] // groups)
    return Launch(_correlate, *arrays, *in_three(axes), bias is not None, *flags, over=out.size, cost=cost)


def forward(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, *, axes: Axes, groups: int, rectify: bool
) -> Launch:
    return _correlation(data, weight, bias, out, axes, groups, False, rectify)


def transposed(data: Slot, weight: Slot, bias: Slot | None, out: Slot, *, axes: Axes, groups: int) -> Launch:
    return _correlation(data, weight, bias, out, axes, groups, True, False)


def _sum_products(
    start: int, stop: int, data: Any, g: Any, out: Any, groups: int, deep: Shape, down: Shape, across: Shape
) -> None:
    """An item is one weight's sum over one part of the images and one of the windows."""
    image_parts, _, window_parts = out.shape
    channels, filters, taps = data.shape[1], g.shape[1], deep[2] * down[2] * across[2]
    for item in range(start, stop):
        line, window_part = divided_by(item, window_parts)
        image_part, at = divided_by(line, out.shape[1])
        group, k, c = at // taps // channels // filters, at // taps // channels % filters, at // taps % channels
        total = 0.0
        for window in range(window_part, g.shape[2], window_parts):
            pixel = pixel_under(window, at % taps, deep, down, across)
            if pixel >= 0:
                partial = 0.0
                for image in range(image_part * groups + group, g.shape[0], image_parts * groups):
                    partial += g[image, k, window] * data[image, c, pixel]
                total += partial
        out[image_part, at, window_part] = total


def weights(data: Slot, g: Slot, out: Slot, *, axes: Axes, groups: int) -> Iterator[Launch]:
    batch, windows = g.shape[0], math.prod(g.shape[2:])
    window_parts = max(min(max(4 * MANY_THREADS // out.size, WARP), windows), 1)
    image_parts = parts_for(out.size * window_parts, batch)
    sums = out.temporary(image_parts, out.size, window_parts)
    arguments = by_group(data, groups), by_group(g, groups), Write(sums), groups, *in_three(axes)
    yield Launch(
        _sum_products, *arguments, over=sums.size, cost=(20 + batch / image_parts) * windows / window_parts + 1
    )
    yield from ops._sum.reduce(Formula.identity(out.dtype), sums.shape, [Window.over(sums, sums.shape)], (0, 2), out)
