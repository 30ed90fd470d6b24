"""Running sums and linear recurrences on a GPU.

A long line is cut into segments. What each does as a whole is found first, and that short line is scanned in turn.
Each segment then starts from the value that the one before it ends on.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gradloom.engine.compiler.builtin import Builtin, Target
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import MANY_THREADS, WARP, Team, divided_by, exchange, folding, lanes_for, quotient
from gradloom.engine.launch import DType, Launch, Slot, Write, compute_type
from gradloom.engine.scalar import accumulate, real
from gradloom.ops.core.dtypes import FLOAT64, INT64

_TURNS = 16  # elements of a segment for each thread
_OUT_OF_RANGE = 4096  # a power of two that takes any float64 to zero or infinity

_sum = folding(accumulate)


def _wide(dtype: DType) -> DType:
    return FLOAT64 if dtype.kind == "f" else compute_type(dtype)


def _segment_length(lines: Slot, lanes: int) -> int:
    rows, length, columns = lines.shape
    return length if rows * columns * lanes >= MANY_THREADS else _TURNS * lanes


def _locate(item: int, lines: Span, segment: int) -> tuple[int, int, int]:
    """An item's row, segment and column."""
    rest, k = divided_by(item, lines.shape[2])
    i, part = divided_by(rest, quotient(lines.shape[1] + segment - 1, segment))
    return i, part, k


def _sum_segments(
    start: int, stop: int, data: Span, totals: Span, segment: int, backward: bool, lanes: int, cells: Span
) -> None:
    item, lane = divided_by(start, lanes)
    (i, part, k), length, total = _locate(item, data, segment), data.shape[1], real(0)
    step = part * segment + lane
    while step < min((part + 1) * segment, length):
        total, step = real(total + real(data[i, length - 1 - step if backward else step, k])), step + lanes
    total = _sum(total, lane, lanes, cells)
    if lane == 0:
        totals[i, part, k] = total


def _run_segments(
    start: int, stop: int, data: Span, ends: Span | None, out: Span, segment: int, backward: bool,
    lanes: int, cells: Span,
) -> None:  # fmt: skip
    """The lanes take neighbouring elements. Each keeps its group's sum and that up to its own, as groups double."""
    item, lane = divided_by(start, lanes)
    (i, part, k), length, total = _locate(item, data, segment), data.shape[1], real(0)
    if ends is not None:
        total = real(ends[i, part - 1, k]) if part else total
    step = part * segment + lane
    while step - lane < min((part + 1) * segment, length):
        j, distance = length - 1 - step if backward else step, 1
        own = whole = real(data[i, j, k]) if step < length else real(0)
        while distance < lanes:
            other = exchange(whole, distance, lanes)
            own, whole = real(own + other) if lane & distance else own, real(whole + other)
            distance <<= 1
        if step < length:
            out[i, j, k] = total + own
        total, step = real(total + whole), step + lanes


def running_sum_launches(data: Slot, out: Slot, backward: bool = False) -> Iterator[Launch]:
    """Along the second of three axes. Floats are summed in float64."""
    (rows, length, columns), wide = data.shape, _wide(out.dtype)
    lanes = lanes_for(length, WARP) if columns == 1 else 1
    segment, team = _segment_length(data, lanes), Team(lanes, 0, wide)
    parts, ends = -(-length // segment), None
    threads, geometry = rows * parts * columns * lanes, (segment, backward, lanes, team)
    if parts > 1:
        totals, ends = (out.temporary(rows, parts, columns, dtype=wide) for _ in range(2))
        yield Launch(_sum_segments, data, Write(totals), *geometry, over=threads, cost=1, real=wide)
        yield from running_sum_launches(totals, ends)
    yield Launch(_run_segments, data, ends, Write(out), *geometry, over=threads, cost=1, real=wide)


@Builtin
def _split_power(target: Target) -> Callable[[float], tuple[float, int]]:
    """A product of many factors may leave the floats' range where the series does not, so its power of two is apart."""
    return math.frexp if target.real.kind == "f" else lambda x: (x, 0)


@Builtin
def _times_power(target: Target) -> Callable[[float, int], float]:
    if target.real.kind != "f":
        return lambda x, power: x
    ldexp: Callable[..., float] = math.ldexp if target.device == "cuda" else np.ldexp
    return lambda x, power: ldexp(x, np.int32(max(min(power, _OUT_OF_RANGE), -_OUT_OF_RANGE)))


def _advanced(value: float, factors: Span, powers: Span | None, terms: Span, at: tuple[int, int, int]) -> float:
    product = real(real(factors[at]) * value)
    return real((product if powers is None else _times_power(product, powers[at])) + real(terms[at]))


def _compose_segments(
    start: int, stop: int, factors: Span, powers: Span | None, terms: Span,
    new_factors: Span, new_powers: Span, new_terms: Span, segment: int, backward: bool,
) -> None:  # fmt: skip
    """The one step that a segment's steps come to."""
    (i, part, k), length = _locate(start, factors, segment), factors.shape[1]
    factor, power, term = real(1), 0, real(0)
    for step in range(part * segment, min((part + 1) * segment, length)):
        at = i, length - 1 - step if backward else step, k
        fraction, more = _split_power(real(factor * real(factors[at])))
        factor, power = real(fraction), power + more + (0 if powers is None else powers[at])
        term = _advanced(term, factors, powers, terms, at) if term else real(terms[at])  # nothing stays 0 at infinity
    new_factors[i, part, k], new_powers[i, part, k], new_terms[i, part, k] = factor, power, term


def _recur_segments(
    start: int, stop: int, factors: Span, powers: Span | None, terms: Span, ends: Span | None, out: Span,
    first: int, segment: int, backward: bool,
) -> None:  # fmt: skip
    (i, part, k), length, value = _locate(start, factors, segment), factors.shape[1], real(first)
    if ends is not None:
        value = real(ends[i, part - 1, k]) if part else value
    for step in range(part * segment, min((part + 1) * segment, length)):
        at = i, length - 1 - step if backward else step, k
        out[at] = value = _advanced(value, factors, powers, terms, at)


def recurrence_launches(
    factors: Slot, terms: Slot, out: Slot, *, first: int, backward: bool, powers: Slot | None = None
) -> Iterator[Launch]:
    """``out[:, j] = factors[:, j] * 2 ** powers[:, j] * out[:, j - 1] + terms[:, j]``. Floats run in float64."""
    (rows, length, columns), wide, segment = out.shape, _wide(out.dtype), _segment_length(out, 1)
    parts, ends = -(-length // segment), None
    steps, threads = (factors, powers, terms), rows * parts * columns
    if parts > 1:
        whole = [out.temporary(rows, parts, columns, dtype=dtype) for dtype in (wide, INT64, wide)]
        ends = out.temporary(rows, parts, columns, dtype=wide)
        yield Launch(_compose_segments, *steps, *map(Write, whole), segment, backward, over=threads, cost=1, real=wide)
        yield from recurrence_launches(whole[0], whole[2], ends, first=first, backward=False, powers=whole[1])
    yield Launch(_recur_segments, *steps, ends, Write(out), first, segment, backward, over=threads, cost=1, real=wide)
