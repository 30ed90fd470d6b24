"""Pooling with one item for each result, as a GPU runs it."""

import math
from typing import Any

from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.engine.scalar import real

from .parts import unit_of
from .sliding import Axes, in_three, kernel_shape, pixel_under, planes, window_over


def _add_up(
    start: int, stop: int, data: Any, out: Any, deep: Shape, down: Shape, across: Shape, unit: float, rest: float
) -> None:
    for item in range(start, stop):
        plane, window, total = item // out.shape[1], item % out.shape[1], 0.0
        for tap in range(deep[2] * down[2] * across[2]):
            pixel = pixel_under(window, tap, deep, down, across)
            if pixel >= 0:
                total += data[plane, pixel] * real(unit)
        out[plane, window] = total * real(rest)


def _spread(
    start: int, stop: int, g: Any, out: Any, deep: Shape, down: Shape, across: Shape, unit: float, rest: float
) -> None:
    for item in range(start, stop):
        plane, pixel, total = item // out.shape[1], item % out.shape[1], 0.0
        for tap in range(deep[2] * down[2] * across[2]):
            window = window_over(pixel, tap, deep, down, across)
            if window >= 0:
                total += g[plane, window] * real(unit)
        out[plane, pixel] = total * real(rest)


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


def sums(data: Slot, out: Slot, *, axes: Axes, scale: float) -> Launch:
    return _launch(_add_up, [data], out, axes, unit_of(scale), scale / unit_of(scale))


def spread(g: Slot, out: Slot, *, axes: Axes, scale: float) -> Launch:
    return _launch(_spread, [g], out, axes, unit_of(scale), scale / unit_of(scale))


def maxima(data: Slot, out: Slot, *, axes: Axes) -> Launch:
    return _launch(_pick, [data, data], out, axes, -math.inf)


def at_maxima(values: Slot, data: Slot, out: Slot, *, axes: Axes) -> Launch:
    return _launch(_pick, [values, data], out, axes, 0.0)


def to_maxima(g: Slot, data: Slot, out: Slot, *, axes: Axes) -> Launch:
    return _launch(_route, [g, data], out, axes)
