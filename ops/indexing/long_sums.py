"""Adding many terms into an array one by one. In float32 alone, a million equal ones would drift by 1%."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import DType, Launch, Slot, Update, Write
from gradloom.ops.codegen.loops import convert_launch, fill_launch
from gradloom.ops.core.dtypes import FLOAT64

_MOST_NARROW_TERMS = 1 << 14
RUN = 128  # terms that ``add_at`` adds plainly. A tally of two runs fills a byte


def dtype_for_sums(dtype: DType, terms: int) -> DType:
    """The dtype in which to add so many terms one by one."""
    return FLOAT64 if dtype.kind == "f" and terms > _MOST_NARROW_TERMS else dtype


def summed_into(out: Slot, terms: int, lower: Callable[[Slot], Iterable[Launch]]) -> Iterator[Launch]:
    """The launches that ``lower`` gives for an output, one element of which may receive so many terms."""
    dtype = dtype_for_sums(out.dtype, terms)
    if dtype == out.dtype:
        yield from lower(out)
        return
    totals = out.temporary(*out.shape, dtype=dtype)
    yield from lower(totals)
    yield convert_launch(totals, out)


def _set_aside(run: Span, earlier: Span, first: int, last: int, is_first: bool) -> None:
    """Move a run's sums to those of the earlier runs. What that rounds away begins the next run."""
    for k in range(first, last):
        before = 0.0 if is_first else earlier[k]
        earlier[k] = total = before + run[k]
        taken = total - before
        run[k] = (before - (total - taken)) + (run[k] - taken) if abs(total) < np.inf else 0.0


def _add_in_runs(
    start: int,
    stop: int,
    values: Span,
    indices: Span,
    out: Span,
    earlier: Span,
    tallies: Span,
    block: int,
    is_single: bool,
) -> None:
    """An item is a block of columns of one row. A place's tally is below ``RUN`` until it has had a whole run."""
    blocks = (out.shape[2] + block - 1) // block
    for item in range(start, stop):
        i, first = item // blocks, item % blocks * block
        last = first + 1 if is_single else min(first + block, out.shape[2])
        places, tally, has_runs = indices[i if len(indices) > 1 else 0], tallies[item], False
        for j in range(values.shape[1]):
            at = places[j]
            for k in range(first, last):
                out[i, at, k] += values[i, j, k]
            count = int(np.int64(tally[at])) + 1
            if count % RUN == 0:
                _set_aside(out[i, at], earlier[i, at], first, last, count == RUN)
                count, has_runs = RUN, True
            tally[at] = count
        for at in range(out.shape[1] if has_runs else 0):
            for k in range(first, last if tally[at] >= RUN else first):
                out[i, at, k] += earlier[i, at, k]


def sharing(values: Slot) -> tuple[int, int, float]:
    """For writing at indices: the columns of an item, the number of items and the cost of each."""
    rows, count, columns = values.shape
    block = 1 if values.on_gpu else min(columns, max(64, columns // 64 * 16))
    return block, rows * -(-columns // block), count * (1 if columns == 1 else 3 + 0.2 * block)


def add_at(values: Slot, indices: Slot, out: Slot) -> Iterator[Launch]:
    """``out[i, indices[i, j]] += values[i, j]``. Only the places that are often chosen touch the spare array."""
    (_, size, columns), (block, items, cost) = out.shape, sharing(values)
    tallies, earlier = out.temporary(items, size, dtype=np.uint8), out.temporary(*out.shape)
    yield fill_launch(tallies)
    arguments = values, indices, Update(out), Write(earlier), Update(tallies), block, columns == 1
    yield Launch(_add_in_runs, *arguments, over=items, cost=cost)
