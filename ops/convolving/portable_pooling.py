"""Pooling with one item for each result, as a GPU runs it."""

import math
from typing import Any

from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.engine.scalar import real

from ..sliding import Axes, in_three, kernel_shape, pixel_under, planes, window_over


def _taps_inside(window: int, axis: Shape, counts_padding: bool) -> int:
    size, _, taps, stride, _, pad = axis
    first, margin = window * stride - pad, pad if counts_padding else 0
    return max(min(first + taps, size + margin) - max(first, -margin), 1)


def share_of(window: int, deep: Shape, down: Shape, across: Shape, divisor: str) -> float:
    """In a kernel: the factor on a window's sum."""
    if divisor == "one":
        return 1.0
    row, padded = window // across[1], divisor == "padded"
    count = _taps_inside(row // down[1], deep, padded) * _taps_inside(row % down[1], down, padded)
    return 1.0 / real(count * _taps_inside(window % across[1], across, padded))


def _add_up(start: int, stop: int, data: Any, out: Any, deep: Shape, down: Shape, across: Shape, divisor: str) -> None:
    for item in range(start, stop):
        plane, window, total = item // out.shape[1], item % out.shape[1], 0.0
        for tap in range(deep[2] * down[2] * across[2]):
            pixel = pixel_under(window, tap, deep, down, across)
            if pixel >= 0:
                total += data[plane, pixel]
        out[plane, window] = total * share_of(window, deep, down, across, divisor)


def _spread(start: int, stop: int, g: Any, out: Any, deep: Shape, down: Shape, across: Shape, divisor: str) -> None:
    for item in range(start, stop):
        plane, pixel, total = item // out.shape[1], item % out.shape[1], 0.0
        for tap in range(deep[2] * down[2] * across[2]):
            window = window_over(pixel, tap, deep, down, across)
            if window >= 0:
                total += g[plane, window] * share_of(window, deep, down, across, divisor)
        out[plane, pixel] = total


def _winner(image: Any, window: int, deep: Shape, down: Shape, across: Shape) -> int:
    """The first pixel of a window that is NaN or else largest, or -1 if nothing exceeds minus infinity."""
    winner, best = -1, real(-math.inf)
    for tap in range(deep[2] * down[2] * across[2]):
        pixel = pixel_under(window, tap, deep, down, across)
        if pixel >= 0 and best == best and not image[pixel] <= best:
            winner, best = pixel, image[pixel]
    return winner


def _pick(
    start: int, stop: int, values: Any, data: Any, out: Any, deep: Shape, down: Shape, across: Shape, empty: float
) -> None:
    for item in range(start, stop):
        plane, window = item // out.shape[1], item % out.shape[1]
        pixel = _winner(data[plane], window, deep, down, across)
        out[plane, window] = values[plane, pixel] if pixel >= 0 else real(empty)


def _route(start: int, stop: int, g: Any, data: Any, out: Any, deep: Shape, down: Shape, across: Shape) -> None:
    for item in range(start, stop):
        plane, pixel, total = item // out.shape[1], item % out.shape[1], 0.0
        for tap in range(deep[2] * down[2] * across[2]):
            window = window_over(pixel, tap, deep, down, across)
            if window >= 0 and _winner(data[plane], window, deep, down, across) == pixel:
                total += g[plane, window]
        out[plane, pixel] = total


def _launch(body: Any, inputs: list[Slot], out: Slot, axes: Axes, *options: Any) -> Launch:
    arguments = *map(planes, inputs), Write(planes(out)), *in_three(axes), *options
    return Launch(body, *arguments, over=out.size, cost=20 * math.prod(kernel_shape(axes)))


def sums(data: Slot, out: Slot, *, axes: Axes, divisor: str) -> Launch:
    return _launch(_add_up, [data], out, axes, divisor)


def spread(g: Slot, out: Slot, *, axes: Axes, divisor: str) -> Launch:
    return _launch(_spread, [g], out, axes, divisor)


def maxima(data: Slot, out: Slot, *, axes: Axes) -> Launch:
    return _launch(_pick, [data, data], out, axes, -math.inf)


def at_maxima(values: Slot, data: Slot, out: Slot, *, axes: Axes) -> Launch:
    return _launch(_pick, [values, data], out, axes, 0.0)


def to_maxima(g: Slot, data: Slot, out: Slot, *, axes: Axes) -> Launch:
    return _launch(_route, [g, data], out, axes)
