"""Softmax on a GPU. A team takes a row and reads it once, if it fits in shared memory."""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine.cuda.teams import FOLD_CELLS, SHARED_BYTES, Team, folding, lanes_for, parts_for, quotient
from gradloom.engine.launch import Launch, Slot, Write, compute_type
from gradloom.engine.scalar import accumulate, exp, log, maximum, real
from gradloom.ops.core.operators import ops
from gradloom.ops.core.window import Window

from .formula import Formula
from .loops import formula_launch

_largest, _sum = folding(maximum), folding(accumulate)


def _rows(start: int, stop: int, data: Any, out: Any, lanes: int, cells: Any, logarithm: bool) -> None:
    """Each lane keeps its own elements, so it waits for the others only in the folds."""
    row, lane = quotient(start, lanes), start & lanes - 1
    x, y, kept, length = data[row], out[row], cells[FOLD_CELLS:], data.shape[1]
    peak, i = real(-math.inf), lane
    while i + 3 * lanes < length:
        a, b, c, d = x[i], x[i + lanes], x[i + 2 * lanes], x[i + 3 * lanes]
        kept[i], kept[i + lanes], kept[i + 2 * lanes], kept[i + 3 * lanes] = a, b, c, d
        peak, i = maximum(peak, maximum(maximum(a, b), maximum(c, d))), i + 4 * lanes
    while i < length:
        kept[i] = a = x[i]
        peak, i = maximum(peak, a), i + lanes
    peak, total, i = _largest(peak, lane, lanes, cells), 0.0, lane
    while i < length:
        term = exp(kept[i] - peak)
        if not logarithm:
            kept[i] = term
        total, i = total + term, i + lanes
    total, i = _sum(total, lane, lanes, cells), lane
    factor = log(total) if logarithm else 1.0 / total
    while i < length:
        y[i] = kept[i] - peak - factor if logarithm else kept[i] * factor
        i += lanes


def _term(x: float, peak: float) -> float:
    return exp(x - peak)


def _share(x: float, peak: float, total: float) -> float:
    return exp(x - peak) / total


def _log_share(x: float, peak: float, total: float) -> float:
    return x - peak - log(total)


def _long_rows(x: Slot, y: Slot, logarithm: bool) -> Iterator[Launch]:
    """Two reductions and a loop, which share even one row among all the blocks."""
    peaks, totals = x.temporary(x.shape[0], 1), x.temporary(x.shape[0], 1)
    values = [Window.over(each, x.shape) for each in (x, peaks)]
    yield from ops._max.reduce(Formula.identity(x.dtype), x.shape, values[:1], (1,), peaks)
    yield from ops._sum.reduce(Formula.of(_term, compute_type(x.dtype)), x.shape, values, (1,), totals)
    yield formula_launch(Formula.of(_log_share if logarithm else _share, x.dtype), [x, peaks, totals], [y])


def lower_softmax(data: Slot, out: Slot, *, logarithm: bool) -> Launch | Iterator[Launch]:
    """Along the last axis."""
    rows, length = out.size // out.shape[-1], out.shape[-1]
    x, y, lanes = data.reshape(rows, length), out.reshape(rows, length), lanes_for(length)
    # An odd count for each lane spreads the teams of a warp over the banks.
    team = Team(lanes, (-(-(FOLD_CELLS + length) // lanes) | 1) * lanes, out.dtype)
    if team.shared_bytes > SHARED_BYTES:
        return _long_rows(x, y, logarithm)
    return Launch(_rows, x, Write(y), lanes, team, logarithm, over=rows * lanes, cost=1)


def _slope(g: float, y: float, total: float) -> float:
    return (g - total) * y


def _log_slope(g: float, y: float, total: float) -> float:
    return g - exp(y) * total


def _gradient_rows(start: int, stop: int, g: Any, y: Any, out: Any, lanes: int, cells: Any, logarithm: bool) -> None:
    row, lane = quotient(start, lanes), start & lanes - 1
    total = 0.0
    for i in range(lane, g.shape[1], lanes):
        total += g[row, i] if logarithm else g[row, i] * y[row, i]
    total = _sum(total, lane, lanes, cells)
    for i in range(lane, g.shape[1], lanes):
        out[row, i] = _log_slope(g[row, i], y[row, i], total) if logarithm else _slope(g[row, i], y[row, i], total)


def _long_gradient_rows(g: Slot, y: Slot, out: Slot, logarithm: bool) -> Iterator[Launch]:
    totals = g.temporary(g.shape[0], 1)
    term = Formula.identity(g.dtype) if logarithm else Formula.of(ops.broadcast_mul.function, g.dtype)
    yield from ops._sum.reduce(term, g.shape, [Window.over(x, g.shape) for x in (g, y)[: term.arity]], (1,), totals)
    yield formula_launch(Formula.of(_log_slope if logarithm else _slope, g.dtype), [g, y, totals], [out])


def lower_gradient(g: Slot, y: Slot, out: Slot, *, logarithm: bool) -> Launch | Iterator[Launch]:
    """From the gradient of softmax's output, and that output."""
    rows, length = out.size // out.shape[-1], out.shape[-1]
    g, y, out = (x.reshape(rows, length) for x in (g, y, out))
    lanes = lanes_for(length)
    if parts_for(rows * lanes, length // lanes) > 1:
        return _long_gradient_rows(g, y, out, logarithm)
    team = Team(lanes, FOLD_CELLS, out.dtype)
    return Launch(_gradient_rows, g, y, Write(out), lanes, team, logarithm, over=rows * lanes, cost=1)
