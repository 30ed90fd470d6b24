"""Writing and adding at indices on a GPU.

Atomic additions would round differently from run to run. So the indices are sorted, which brings the terms of each
place together in their own order.
"""

from collections.abc import Iterator

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import divided_by
from gradloom.engine.launch import Launch, Slot, Update, Write, compute_type
from gradloom.engine.scalar import real

from .cuda_sorting import sort_launches

_STRETCH = 16  # sorted terms that a thread adds


def _sorted(indices: Slot) -> tuple[Slot, Slot, Iterator[Launch]]:
    keys, order = indices.temporary(*indices.shape), indices.temporary(*indices.shape)
    return keys, order, sort_launches(indices, keys, order, True)


def _add_to(out: Span, i: int, place: int, k: int, total: float) -> None:
    if place >= 0:
        out[i, place, k] = real(out[i, place, k]) + total


def _add_stretches(
    start: int, stop: int, values: Span, keys: Span, order: Span | None, weights: Span | None, sources: Span | None,
    out: Span, ends: Span | None, end_keys: Span | None,
) -> None:  # fmt: skip
    """The first and last places of a stretch may go on in its neighbours, so their sums are left in ``ends``."""
    line, k = divided_by(start, out.shape[2])
    i, stretch = divided_by(line, (keys.shape[1] + _STRETCH - 1) // _STRETCH)
    row, first = i if len(keys) > 1 else 0, stretch * _STRETCH
    place, total, first_total = keys[row, first], real(0), real(0)
    for j in range(first, min(first + _STRETCH, keys.shape[1])):
        term = j if order is None else order[row, j]
        value = real(values[i, term if sources is None else sources[term], k])
        if keys[row, j] != place:
            if ends is not None and place == keys[row, first]:
                first_total = total
            else:
                _add_to(out, i, place, k, total)
            place, total = keys[row, j], real(0)
        total = real(total + (value if weights is None else value * weights[row, term]))
    if ends is None:
        _add_to(out, i, place, k, total)
    else:
        ends[i, 2 * stretch, k], ends[i, 2 * stretch + 1, k] = first_total, total
    if end_keys is not None and k == 0 and i == row:
        end_keys[row, 2 * stretch], end_keys[row, 2 * stretch + 1] = keys[row, first], place


def add_launches(
    values: Slot, indices: Slot, out: Slot, weights: Slot | None = None, sources: Slot | None = None
) -> Iterator[Launch]:
    """``out[i, indices[i, j]] += weights[i, j] * values[i, sources[j]]``, where the index is not negative.

    One row of indices and weights may serve all. Without ``sources``, the values are taken in turn.
    """
    if not indices.size:
        return
    (rows, _, columns), wide = out.shape, compute_type(out.dtype)
    keys, order, sorting = _sorted(indices)
    yield from sorting
    terms: tuple[Slot | None, ...] = order, weights, sources
    while (stretches := -(-keys.shape[1] // _STRETCH)) > 1:
        ends = out.temporary(rows, 2 * stretches, columns, dtype=wide)
        end_keys = keys.temporary(keys.shape[0], 2 * stretches)
        arguments = values, keys, *terms, Update(out), Write(ends), Write(end_keys)
        yield Launch(_add_stretches, *arguments, over=rows * stretches * columns, cost=1, real=wide)
        values, keys, terms = ends, end_keys, (None, None, None)
    yield Launch(_add_stretches, values, keys, *terms, Update(out), None, None, over=rows * columns, cost=1, real=wide)


def _write_last(start: int, stop: int, values: Span, keys: Span, order: Span, out: Span) -> None:
    line, k = divided_by(start, out.shape[2])
    i, j = divided_by(line, len(keys))
    if j + 1 == len(keys) or keys[j + 1] != keys[j]:
        out[i, keys[j], k] = values[i, order[j], k]


def put_launches(values: Slot, indices: Slot, out: Slot) -> Iterator[Launch]:
    """``out[:, indices] = values``. The last write to a place wins."""
    keys, order, sorting = _sorted(indices.reshape(1, indices.size))
    yield from sorting
    yield Launch(_write_last, values, keys.flat, order.flat, Update(out), over=values.size, cost=1)
