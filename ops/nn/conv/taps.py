"""In a kernel: which pixel is under a tap of a window, and walks over the taps of one window or one pixel."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from gradloom.engine.cuda.teams import divided_by, parts_for, quotient
from gradloom.engine.launch import Shape, Slot

from .sliding import Axes, in_three

State = TypeVar("State")
UNSHARED = 1, 1, 1


def _pixel_along(window: int, tap: int, axis: Shape) -> int:
    size, _, _, stride, dilate, pad = axis
    at = window * stride + tap * dilate - pad
    return at if at < size else -1


def pixel_under(window: int, tap: int, deep: Shape, down: Shape, across: Shape) -> int:
    """The pixel under a tap of a window, or -1 for padding. All three are flat indices."""
    (i, j, k), (p, q, r) = _coordinates(window, down[1], across[1]), _coordinates(tap, down[2], across[2])
    z, y, x = _pixel_along(i, p, deep), _pixel_along(j, q, down), _pixel_along(k, r, across)
    return (z * down[0] + y) * across[0] + x if min(z, y, x) >= 0 else -1


def _window_along(pixel: int, tap: int, axis: Shape) -> int:
    _, windows, _, stride, dilate, pad = axis
    at = pixel + pad - tap * dilate
    if not 0 <= at < windows * stride:
        return -1
    window, rest = divided_by(at, stride) if stride > 1 else (at, 0)
    return -1 if rest else window


def window_over(pixel: int, tap: int, deep: Shape, down: Shape, across: Shape) -> int:
    """The window that has a tap on a pixel, or -1."""
    (i, j, k), (p, q, r) = _coordinates(pixel, down[0], across[0]), _coordinates(tap, down[2], across[2])
    z, y, x = _window_along(i, p, deep), _window_along(j, q, down), _window_along(k, r, across)
    return (z * down[1] + y) * across[1] + x if min(z, y, x) >= 0 else -1


def _coordinates(flat: int, height: int, width: int) -> tuple[int, int, int]:
    row, x = divided_by(flat, width)
    z, y = (0, row) if row < height else divided_by(row, height)
    return z, y, x


def _taps_of_window(window: int, part: int, parts: int, axis: Shape) -> tuple[int, int, int]:
    """The first tap of a part, the end and the step."""
    return part, axis[2], parts


def _taps_on_pixel(pixel: int, part: int, parts: int, axis: Shape) -> tuple[int, int, int]:
    _, windows, taps, stride, dilate, pad = axis
    if dilate > 1:
        return part, taps, parts
    last_window = min(quotient(pixel + pad, stride) if stride > 1 else pixel + pad, windows - 1)
    return pixel + pad + (part - last_window) * stride, min(taps, pixel + pad + 1), parts * stride


def walking(visit: Callable[[State, Any, int, int], State], from_pixel: bool = False) -> Callable[..., State]:
    """A function for kernels that visits the pixels under a window, or ``from_pixel`` the windows over a pixel.

    Each visit is ``state = visit(state, given, pixel or window, tap)``. ``shares`` cuts each axis's taps into so many
    parts, and the walk takes one part of them all.
    """
    along, taps_of = (_window_along, _taps_on_pixel) if from_pixel else (_pixel_along, _taps_of_window)
    own, other = (0, 1) if from_pixel else (1, 0)  # where an axis has the counts of the two

    def walk(
        state: State, given: Any, here: int, part: int, shares: Shape, deep: Shape, down: Shape, across: Shape
    ) -> State:
        i, j, k = _coordinates(here, down[own], across[own])
        parts = _coordinates(part, shares[1], shares[2]) if part else (0, 0, 0)
        p, p_end, p_step = taps_of(i, parts[0], shares[0], deep)
        q_first, q_end, q_step = taps_of(j, parts[1], shares[1], down)
        r_first, r_end, r_step = taps_of(k, parts[2], shares[2], across)
        while p < p_end:  # a range with a step would cost a division
            z, q = along(i, p, deep), q_first
            while z >= 0 and q < q_end:
                y, r = along(j, q, down), r_first
                while y >= 0 and r < r_end:
                    x = along(k, r, across)
                    if x >= 0:
                        there = (z * down[other] + y) * across[other] + x
                        state = visit(state, given, there, (p * down[2] + q) * across[2] + r)
                    r += r_step
                q += q_step
            p += p_step
        return state

    return walk


def shares_of(out: Slot, axes: Axes) -> Shape:
    """Into how many parts to cut each of three axes' taps, so that a GPU has threads enough for few results."""
    taps = [axis.taps for axis in in_three(axes)]
    shares, parts = [1, 1, 1], parts_for(out.size, math.prod(taps)) if out.on_gpu else 1
    for axis in (2, 1, 0):
        shares[axis] = min(taps[axis], parts)
        parts = -(-parts // shares[axis])
    return tuple(shares)
