"""Connectionist temporal classification.

An alignment walks through a label's places: a blank, the first symbol, a blank, and so on to a last blank. At each
step it stays, moves on by one, or skips a blank between two different symbols.
"""

import math
from typing import Any

import numpy as np

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import folding, meet, place_in_team, team_for
from gradloom.engine.launch import Launch, Slot, Write
from gradloom.engine.scalar import exp, log, maximum
from gradloom.ops.core import Array, Call, Draw, Fixed, Spec, dtypes, ops
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.spec import one_of
from gradloom.ops.families import composite, kernel
from gradloom.ops.indexing.selection import checked_indices, gathered, scattered
from gradloom.ops.shape.creation import filled, positions
from gradloom.ops.shape.movement import broadcast, permuted, reshaped, sliced

from .normalisation import widened
from .rnn.cells import stacked, unstacked

_NEVER = -1e30  # stands for the logarithm of 0, but can be subtracted from itself


_largest = folding(maximum)


def _likelihood(
    scores: Any, skips: Any, steps: int, places: int, shares: Any, rows: Any, lane: int, lanes: int, cells: Span
) -> Any:
    """Walk forward. ``shares`` gets the part of each place's probability that came by each move."""
    old, new, total = rows[0], rows[1], np.float64(0)
    for s in range(lane, places + 2, lanes):  # the rows begin with two places that are never reached
        old[s] = 0.0 if s == 2 else _NEVER
    meet(lanes)
    for t in range(steps):
        for s in range(lane, places, lanes):
            stay, move, skip = old[s + 2], old[s + 1], old[s] + skips[s]
            peak = maximum(stay, maximum(move, skip))
            stay, move, skip = exp(stay - peak), exp(move - peak), exp(skip - peak)
            mass = stay + move + skip
            shares[t, 0, s], shares[t, 1, s], shares[t, 2, s] = stay / mass, move / mass, skip / mass
            new[s] = maximum(peak + log(mass) + scores[t, s], _NEVER)
        best = _NEVER
        for s in range(lane, places, lanes):
            best = maximum(best, new[s])
        best = _largest(best, lane, lanes, cells)
        for s in range(lane, places, lanes):  # logarithms near 0 keep their precision
            old[s + 2] = new[s] - best
        total += best
        meet(lanes)
    return total


def _align(
    start: int, stop: int, scores: Any, skips: Any, steps: Any, symbols: Any, loss: Any, visits: Any,
    shares: Any, rows: Any, team_size: int, cells: Span,
) -> None:  # fmt: skip
    """A team takes one sequence, and shares the places of each step."""
    for item in range(start, stop):
        n, lane, lanes = place_in_team(item, team_size)
        places = 2 * symbols[n] + 1
        total = _likelihood(scores[n], skips[n], steps[n], places, shares[n], rows[n], lane, lanes, cells)
        on_symbol, on_blank = rows[n, 0, places], rows[n, 0, places + 1]
        peak = maximum(on_symbol, on_blank)
        on_symbol, on_blank = exp(on_symbol - peak), exp(on_blank - peak)
        total += peak + log(on_symbol + on_blank)
        is_possible = not total < 0.1 * _NEVER
        seen, moves, last = visits[n], shares[n], steps[n] - 1
        for t in range(seen.shape[0]):
            for s in range(lane, seen.shape[1], lanes):
                seen[t, s] = 0.0
        meet(lanes)
        if lane == 0:
            loss[n] = -total if is_possible else math.inf
        if lane == 0 and is_possible and last >= 0:
            seen[last, places - 1] = on_blank / (on_symbol + on_blank)
            if places > 1:
                seen[last, places - 2] = on_symbol / (on_symbol + on_blank)
        for t in range(last if is_possible else 0, 0, -1):
            meet(lanes)
            for move in range(3):
                for s in range(lane, places - move, lanes):
                    seen[t - 1, s] += seen[t, s + move] * moves[t, move, s + move]


def _lower_align(scores: Slot, skips: Slot, steps: Slot, symbols: Slot, loss: Slot, visits: Slot) -> Launch:
    batch, time, places = scores.shape
    lanes, team = team_for(loss.on_gpu, places, loss.dtype)
    working = Write(loss.temporary(batch, time, 3, places)), Write(loss.temporary(batch, 2, places + 2))
    arguments = scores, skips, steps, symbols, Write(loss), Write(visits), *working, lanes, team
    return Launch(_align, *arguments, over=batch * lanes, cost=20 + time * (40 + 3 * places))


def _barrier(is_open: Array, like: Array) -> Array:
    return (1 - is_open).astype(like.dtype) * _NEVER


def _visits(scores: Array, skips: Array, steps: Array, symbols: Array) -> Array:
    """The kernel's second result, in operators."""
    (batch, _, places), context = scores.shape, scores.context
    place = positions((1, places), context)
    origins = place - positions((3, 1), context)
    barriers = ops._join(filled(skips.spec), filled(skips.spec), skips, axis=1)
    barriers = reshaped(barriers, (batch, 3, places)) + _barrier(origins >= 0, scores)
    origins = reshaped(ops.maximum(origins, 0), (1, 3 * places, 1))
    row, rows, shares = broadcast(_barrier(place == 0, scores), (batch, places)), [], []
    for step in unstacked(permuted(ops.maximum(scores, _NEVER), (1, 0, 2))):
        moves = reshaped(gathered(reshaped(row, (batch, places, 1)), origins), barriers.shape) + barriers
        peak = ops.max(moves, 1, True).detach()
        moves = ops.exp(moves - peak)
        mass = ops.sum(moves, 1, True)
        row = reshaped(peak + ops.log(mass), step.shape) + step
        rows.append(row)
        shares.append(moves / mass)
    last = 2 * reshaped(symbols, (batch, 1))
    ends, seen, found = _barrier((place == last) + (place == last - 1), scores), filled(skips.spec), []
    for t in reversed(range(len(rows))):
        seen = seen + ops._keep(ops.softmax(rows[t] + ends), reshaped(steps == t + 1, (batch, 1)).astype(scores.dtype))
        found.append(seen)
        flow = reshaped(shares[t] * reshaped(seen, (batch, 1, places)), (batch, 3 * places, 1))
        seen = reshaped(scattered(flow, origins, places), seen.shape)
    return permuted(stacked(found[::-1]), (1, 0, 2))


def _per_sequence(values: Array) -> Array:
    return reshaped(values, (*values.shape, 1, 1))


def _gradient(g0: Array, out0: Array, scores: Array, skips: Array, steps: Array, symbols: Array) -> Array | None:
    if not scores.size:
        return None
    return ops._keep(_visits(scores, skips, steps, symbols) * _per_sequence(-g0), _per_sequence(out0 != math.inf))


@kernel(
    _lower_align,
    grad=(_gradient, None, None, None),
    fused_grad=(lambda g0, out1: out1 * _per_sequence(-g0), None, None, None),
    any_dtype=["steps", "symbols"],
    batch=over_rows(),
)
def _alignments(scores: Spec, skips: Spec, steps: Spec, symbols: Spec) -> list[Spec]:
    """The loss, and for the fused gradient alone the probability that an alignment is at each place at each step.

    ``scores`` is ``(batch, time, places)``, and ``skips`` is 0 for the places that a skip may land on.
    """
    return [scores.like(scores.shape[:1]), scores]


def _lengths(given: Array | None, name: str, batch: int, most: int) -> Array:
    if given is None or given.shape != (batch,):
        raise ValueError(f"use_{name} needs {name} of shape {(batch,)}, not {None if given is None else given.shape}")
    return checked_indices(given, most + 1)


def _sample(draw: Draw) -> Call:
    batch, width, classes, blank = draw.size(), draw.size(3), draw.integer(2, 5), draw.choice("first", "last")
    time, first = draw.size(6) + (2 * width if draw.purpose == "gradients" else 0), int(blank == "first")
    options: dict[str, Any] = {}
    if draw.flag():
        shortest = time - 1 if draw.purpose == "gradients" else 0
        options |= {"data_lengths": draw.indices((batch,), time + 1, shortest), "use_data_lengths": True}
    if has_lengths := draw.flag():
        options |= {"label_lengths": draw.indices((batch,), width + 1), "use_label_lengths": True}
    label: Fixed = draw.indices((batch, width), classes - 1 + first, first - 1 + has_lengths)
    return Call(draw.array((time, batch, classes)), label, **options, blank_label=blank)


@composite(
    sample=_sample,
    aliases=["ctc_loss", "contrib_CTCLoss", "contrib_ctc_loss"],
    uses={
        "data_lengths": lambda use_data_lengths: use_data_lengths,
        "label_lengths": lambda use_label_lengths: use_label_lengths,
    },
    parameters=lambda data: dict.fromkeys(("data_lengths", "label_lengths"), data[1:2]),
)
def CTCLoss(
    data: Array,
    label: Array,
    data_lengths: Array | None = None,
    label_lengths: Array | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: str = "first",
) -> Array:
    """For each sequence, minus the logarithm of its label's probability, summed over all alignments.

    ``data`` is ``(time, batch, classes)``, before softmax, and ``label`` is ``(batch, symbols)``. The blank is the
    "first" class or the "last". Unless its length is given, a label ends at its first 0 or -1 respectively.
    A label that cannot fit in its sequence has an infinite loss and no gradient.
    """
    if data.ndim != 3 or label.ndim != 2 or len(label) != data.shape[1] or not data.shape[2]:
        raise ValueError(
            f"data {data.shape} and label {label.shape} must be (time, batch, classes) and (batch, symbols)"
        )
    (time, batch, classes), width, context = data.shape, label.shape[1], data.context
    blank, padding = (0, 0) if one_of(blank_label, "blank_label", "first", "last") == "first" else (classes - 1, -1)
    if not use_data_lengths and label_lengths is None:  # by position, they follow the label
        label_lengths = data_lengths
    whole, wide = Spec((batch,), dtypes.INT64, context), widened(data)
    label, column = label.astype("float64", copy=False), positions((1, width), context)
    steps = _lengths(data_lengths, "data_lengths", batch, time) if use_data_lengths else filled(whole, time)
    if use_label_lengths:
        symbols = _lengths(label_lengths, "label_lengths", batch, width)
    else:
        symbols = ops.min(ops._select((label == padding).astype("int64"), column, width), 1) if width else filled(whole)
    label = checked_indices(ops._keep(label, (column < reshaped(symbols, (batch, 1))).astype("float64")), classes)

    # Two more blanks in front let each place be compared with the one that a skip would come from.
    blanks = filled(whole.like((batch, width + 1, 1)), blank)
    pairs = ops._join(ops._join(sliced(blanks, 1, 0, 1), reshaped(label, (batch, width, 1)), axis=1), blanks, axis=2)
    padded = ops._join(filled(whole.like((batch, 1)), blank), reshaped(pairs, (batch, 2 * width + 2)), axis=1)
    path = sliced(padded, 1, 2, None)
    skips = _barrier((path != sliced(padded, 1, 0, -2)) * (path != blank), wide)

    if use_data_lengths:  # so that NaN in the padding stays out of the gradient
        wide = ops._keep(wide, (positions((time, 1, 1), context) < reshaped(steps, (batch, 1))).astype(wide.dtype))
    wanted = reshaped(path + positions((batch, 1), context, step=classes), (1, path.size, 1))
    scores = gathered(reshaped(ops.log_softmax(wide), (time, batch * classes, 1)), wanted)
    scores = permuted(reshaped(scores, (time, *path.shape)), (1, 0, 2))
    return _alignments(scores, skips, steps, symbols)[0].astype(data.dtype, copy=False)
