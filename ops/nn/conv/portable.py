"""The three forms of convolution with one item for each result, as a GPU runs them."""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.engine.scalar import maximum

from .parts import in_parts
from .sliding import Axes, in_three, pixel_under, window_over

_THREADS = 1 << 16  # enough to keep a GPU busy


def _grouped(slot: Slot, groups: int) -> Slot:
    """Images as (batch and group, channel, pixel)."""
    return slot.reshape(slot.shape[0] * groups, slot.shape[1] // groups, math.prod(slot.shape[2:]))


def _filters(weight: Slot, groups: int) -> Slot:
    return weight.reshape(groups, weight.shape[0] // groups, weight.shape[1], math.prod(weight.shape[2:]))


def _correlate(
    start: int, stop: int, data: Any, weight: Any, bias: Any, out: Any,
    deep: Shape, down: Shape, across: Shape, has_bias: bool, is_transposed: bool, rectify: bool,
) -> None:  # fmt: skip
    _, channels, count = out.shape
    for item in range(start, stop):
        image, k, here = item // count // channels, item // count % channels, item % count
        group = image % weight.shape[0]
        total = bias[group * channels + k] if has_bias else 0.0
        for tap in range(weight.shape[3]):
            if is_transposed:
                there = window_over(here, tap, deep, down, across)
            else:
                there = pixel_under(here, tap, deep, down, across)
            if there >= 0:
                part = 0.0
                for c in range(data.shape[1]):
                    factor = weight[group, c, k, tap] if is_transposed else weight[group, k, c, tap]
                    part += factor * data[image, c, there]
                total += part
        out[image, k, here] = maximum(total, 0.0) if rectify else total


def _correlation(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, axes: Axes, groups: int, *flags: bool
) -> Launch:
    arrays = _grouped(data, groups), _filters(weight, groups), (bias or weight).flat, Write(_grouped(out, groups))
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
    """An item is one weight's sum over one part of the windows."""
    parts = len(out)
    channels, filters, taps = data.shape[1], g.shape[1], deep[2] * down[2] * across[2]
    for item in range(start, stop):
        part, at = item % parts, item // parts
        group, k, c = at // taps // channels // filters, at // taps // channels % filters, at // taps % channels
        total = 0.0
        for window in range(part, g.shape[2], parts):
            pixel = pixel_under(window, at % taps, deep, down, across)
            if pixel >= 0:
                partial = 0.0
                for image in range(group, g.shape[0], groups):
                    partial += g[image, k, window] * data[image, c, pixel]
                total += partial
        out[part, at] = total


def weights(data: Slot, g: Slot, out: Slot, *, axes: Axes, groups: int) -> Iterator[Launch]:
    windows = math.prod(g.shape[2:])
    parts = max(min(max(_THREADS // out.size, 32), windows // 8), 1)
    sums, finish = in_parts(out, parts)
    arguments = _grouped(data, groups), _grouped(g, groups), Write(sums), groups, *in_three(axes)
    yield Launch(_sum_products, *arguments, over=sums.size, cost=(20 + g.shape[0]) * windows / parts + 1)
    yield from finish
