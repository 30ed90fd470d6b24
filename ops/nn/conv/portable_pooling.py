"""Pooling with one item for each result, as a GPU runs it. A large window's taps are shared among several items."""

import math
from collections.abc import Callable, Iterator

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import FEW_TERMS, divided_by
from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.engine.scalar import real
from gradloom.ops.core.dtypes import INT64
from gradloom.ops.families.parts import in_parts, unit_of

from .sliding import Axes, in_three, kernel_shape, planes
from .taps import UNSHARED, shares_of, walking

Leader = tuple[int, float]  # the first pixel so far that is NaN or else largest, and its value


def _add_scaled(total: float, given: tuple[Span, float], there: int, tap: int) -> float:
    plane, unit = given
    return total + plane[there] * unit


_sum_under, _sum_over = walking(_add_scaled), walking(_add_scaled, from_pixel=True)


def _add_up(
    start: int, stop: int, data: Span, out: Span, unit: float, rest: float, spreads: bool,
    shares: Shape, deep: Shape, down: Shape, across: Shape,
) -> None:  # fmt: skip
    for item in range(start, stop):
        line, here = divided_by(item, out.shape[2])
        part, plane = (0, line) if len(out) == 1 else divided_by(line, len(data))
        given = data[plane], real(unit)
        if spreads:
            total = _sum_over(real(0), given, here, part, shares, deep, down, across)
        else:
            total = _sum_under(real(0), given, here, part, shares, deep, down, across)
        out[part, plane, here] = total * real(rest)


def _challenge(leader: Leader, image: Span, pixel: int, tap: int) -> Leader:
    (winner, best), value = leader, real(image[pixel])
    is_tie = (value == best) | ((value != value) & (best != best))
    return (pixel, value) if (pixel < winner if is_tie else best == best and not value <= best) else leader


_best_under = walking(_challenge)


def _winner(
    data: Span, finalists: Span | None, plane: int, window: int, part: int,
    shares: Shape, deep: Shape, down: Shape, across: Shape,
) -> int:  # fmt: skip
    """Of a part of a window's taps, or of its finalists if it has any. It is -1 if nothing exceeds minus infinity."""
    leader = -1, real(-math.inf)
    if finalists is None:
        return _best_under(leader, data[plane], window, part, shares, deep, down, across)[0]
    for each in range(part, len(finalists), shares[2]):
        pixel = finalists[each, plane, window]
        if pixel >= 0:
            leader = _challenge(leader, data[plane], pixel, 0)
    return leader[0]


def _find_winners(
    start: int, stop: int, data: Span, finalists: Span | None, out: Span,
    shares: Shape, deep: Shape, down: Shape, across: Shape,
) -> None:  # fmt: skip
    for item in range(start, stop):
        line, window = divided_by(item, out.shape[2])
        part, plane = (0, line) if len(out) == 1 else divided_by(line, len(data))
        out[part, plane, window] = _winner(data, finalists, plane, window, part, shares, deep, down, across)


def _pick(
    start: int, stop: int, values: Span, data: Span, finalists: Span | None, out: Span, empty: float,
    shares: Shape, deep: Shape, down: Shape, across: Shape,
) -> None:  # fmt: skip
    for item in range(start, stop):
        plane, window = divided_by(item, out.shape[1])
        pixel = _winner(data, finalists, plane, window, 0, shares, deep, down, across)
        out[plane, window] = values[plane, pixel] if pixel >= 0 else real(empty)


def _add_if_won(total: float, given: tuple[Span, Span, int], window: int, tap: int) -> float:
    heads, winners, pixel = given
    return total + heads[window] if winners[window] == pixel else total


_sum_won = walking(_add_if_won, from_pixel=True)


def _route(
    start: int, stop: int, g: Span, winners: Span, out: Span, shares: Shape, deep: Shape, down: Shape, across: Shape
) -> None:
    for item in range(start, stop):
        plane, pixel = divided_by(item, out.shape[1])
        out[plane, pixel] = _sum_won(real(0), (g[plane], winners[plane], pixel), pixel, 0, shares, deep, down, across)


def _launch(
    body: Callable[..., None], inputs: list[Slot | None], out: Slot, axes: Axes, *options: float,
    shares: Shape = UNSHARED,
) -> Launch:  # fmt: skip
    arguments = *inputs, Write(out), *options, shares, *in_three(axes)
    return Launch(body, *arguments, over=out.size, cost=20 + 5 * math.prod(kernel_shape(axes)))


def _sums(data: Slot, out: Slot, axes: Axes, scale: float, spreads: bool) -> list[Launch]:
    shares = UNSHARED if spreads else shares_of(out, axes)
    totals, finish = in_parts(planes(out), math.prod(shares))
    options = unit_of(scale), scale / unit_of(scale)
    return [_launch(_add_up, [planes(data)], totals, axes, *options, spreads, shares=shares), *finish]


def sums(data: Slot, out: Slot, *, axes: Axes, scale: float) -> list[Launch]:
    return _sums(data, out, axes, scale, False)


def spread(g: Slot, out: Slot, *, axes: Axes, scale: float) -> list[Launch]:
    return _sums(g, out, axes, scale, True)


def _early_rounds(data: Slot, pooled: Slot, axes: Axes) -> tuple[Slot | None, list[Launch]]:
    """A few finalists for each window, if the windows are cut, and the launches that find them."""
    finalists, launches, shares = None, [], shares_of(pooled, axes)
    while shares != UNSHARED:
        winners = data.temporary(math.prod(shares), *planes(pooled).shape, dtype=INT64)
        launches.append(_launch(_find_winners, [planes(data), finalists], winners, axes, shares=shares))
        finalists, shares = winners, (1, 1, -(-math.prod(shares) // FEW_TERMS))
    return finalists, launches


def at_maxima(values: Slot, data: Slot, out: Slot, *, axes: Axes, empty: float = 0.0) -> list[Launch]:
    finalists, launches = _early_rounds(data, out, axes)
    return [*launches, _launch(_pick, [planes(values), planes(data), finalists], planes(out), axes, empty)]


def maxima(data: Slot, out: Slot, *, axes: Axes) -> list[Launch]:
    return at_maxima(data, data, out, axes=axes, empty=-math.inf)


def to_maxima(g: Slot, data: Slot, out: Slot, *, axes: Axes) -> Iterator[Launch]:
    (finalists, launches), winners = _early_rounds(data, g, axes), g.temporary(*planes(g).shape, dtype=INT64)
    yield from launches
    yield _launch(_find_winners, [planes(data), finalists], winners.reshape(1, *winners.shape), axes)
    yield _launch(_route, [planes(g), winners], planes(out), axes)
