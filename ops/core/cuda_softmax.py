"""Softmax on a GPU. A team takes a row, and reads it only once if it fits in shared memory."""

import math
from typing import Any

from gradloom.engine.cuda.teams import FOLD_CELLS, SHARED_BYTES, Team, folding, lanes_for, quotient
from gradloom.engine.launch import Launch, Slot, Write
from gradloom.engine.scalar import accumulate, exp, log, maximum, real

_largest, _sum = folding(maximum), folding(accumulate)


def _rows(start: int, stop: int, data: Any, out: Any, lanes: int, cells: Any, is_kept: bool, logarithm: bool) -> None:
    """Each lane keeps its own elements, so it waits for the others only in the folds."""
    row, lane = quotient(start, lanes), start & lanes - 1
    x, y, kept, length = data[row], out[row], cells[FOLD_CELLS:], data.shape[1]
    peak, i = real(-math.inf), lane
    while i + 3 * lanes < length:
        a, b, c, d = x[i], x[i + lanes], x[i + 2 * lanes], x[i + 3 * lanes]
        peak = maximum(peak, maximum(maximum(a, b), maximum(c, d)))
        if is_kept:
            kept[i], kept[i + lanes], kept[i + 2 * lanes], kept[i + 3 * lanes] = a, b, c, d
        i += 4 * lanes
    while i < length:
        peak = maximum(peak, x[i])
        if is_kept:
            kept[i] = x[i]
        i += lanes
    peak, total, lost, i = _largest(peak, lane, lanes, cells), 0.0, 0.0, lane
    while i < length:
        term = exp((kept[i] if is_kept else x[i]) - peak)
        if is_kept and not logarithm:
            kept[i] = term
        total, lost = (total + term, lost) if is_kept else _compensated(total, lost, term)
        i += lanes
    total, i = _sum(total, lane, lanes, cells), lane
    factor = log(total) if logarithm else 1.0 / total
    while i < length:
        value = kept[i] if is_kept else x[i]
        y[i] = value - peak - factor if logarithm else (value if is_kept else exp(value - peak)) * factor
        i += lanes


def _compensated(total: float, lost: float, term: float) -> tuple[float, float]:
    """Kahan's sum, which keeps a very long row accurate."""
    grown = total + (term - lost)
    return grown, grown - total - (term - lost)


def lower_softmax(data: Slot, out: Slot, *, logarithm: bool) -> Launch:
    """Along the last axis."""
    rows, length = out.size // out.shape[-1], out.shape[-1]
    lanes = lanes_for(length)
    # An odd count for each lane spreads the teams of a warp over the banks.
    team = Team(lanes, (-(-(FOLD_CELLS + length) // lanes) | 1) * lanes, out.dtype)
    is_kept = team.shared_bytes <= SHARED_BYTES
    arrays = data.reshape(rows, length), Write(out.reshape(rows, length))
    team = team if is_kept else Team(lanes, FOLD_CELLS, out.dtype)
    return Launch(_rows, *arrays, lanes, team, is_kept, logarithm, over=rows * lanes, cost=1)


def _gradient_rows(start: int, stop: int, g: Any, y: Any, out: Any, lanes: int, cells: Any, logarithm: bool) -> None:
    row, lane = quotient(start, lanes), start & lanes - 1
    total = 0.0
    for i in range(lane, g.shape[1], lanes):
        total += g[row, i] if logarithm else g[row, i] * y[row, i]
    total = _sum(total, lane, lanes, cells)
    for i in range(lane, g.shape[1], lanes):
        out[row, i] = g[row, i] - exp(y[row, i]) * total if logarithm else (g[row, i] - total) * y[row, i]


def lower_gradient(g: Slot, y: Slot, out: Slot, *, logarithm: bool) -> Launch:
    """From the gradient of softmax's output, and that output."""
    shape, lanes = (out.size // out.shape[-1], out.shape[-1]), lanes_for(out.shape[-1])
    arrays, team = (
        (g.reshape(*shape), y.reshape(*shape), Write(out.reshape(*shape))),
        Team(lanes, FOLD_CELLS, out.dtype),
    )
    return Launch(_gradient_rows, *arrays, lanes, team, logarithm, over=shape[0] * lanes, cost=1)
