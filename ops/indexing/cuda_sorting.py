"""A stable merge sort for a GPU. In each pass a thread takes one element, and counts those that come before it."""

from collections.abc import Iterator

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import divided_by, quotient
from gradloom.engine.launch import Launch, Slot, Write

from .precedence import precedes

_FIRST_WAYS, _WAYS = 16, 4  # runs that a pass merges. The first has runs of one element, which need no search


def _merge_runs(
    start: int, stop: int, values: Span, places: Span | None, new_values: Span, new_places: Span,
    run: int, ways: int, merged: int, ascending: bool,
) -> None:  # fmt: skip
    """Each ``ways`` sorted runs become one of their ``merged`` first elements. A row's last run may be shorter."""
    row, at = divided_by(start, values.shape[1])
    line, group = values[row], quotient(at, run * ways)
    x, rank = line[at], 0
    first, end = group * run * ways, min((group + 1) * run * ways, len(line))
    while first < end and rank < merged:
        low, high = first, min(first + run, end)
        if first <= at < high:
            low = high = at
        while low < high:
            middle = (low + high) >> 1
            is_before = not precedes(x, line[middle], ascending) if first < at else precedes(line[middle], x, ascending)
            low, high = (middle + 1, high) if is_before else (low, middle)
        first, rank = first + run, rank + low - first
    if rank < merged:
        new_values[row, group * merged + rank] = x
        new_places[row, group * merged + rank] = at if places is None else places[row, at]


def sort_launches(data: Slot, ordered: Slot, order: Slot, ascending: bool) -> Iterator[Launch]:
    """The first elements of each row of a matrix, were it sorted, and their positions. Ties keep their order."""
    (rows, length), keep = data.shape, order.shape[1]
    values, places, run, ways = data, None, 1, _FIRST_WAYS
    while places is not order:
        merged, groups = min(run * ways, keep), -(-length // (run * ways))
        length = (groups - 1) * merged + min(length - (groups - 1) * run * ways, merged)
        results = (ordered, order) if groups == 1 else (data.temporary(rows, length), order.temporary(rows, length))
        arguments = values, places, *map(Write, results), run, ways, merged, ascending
        yield Launch(_merge_runs, *arguments, over=values.size, cost=1)
        (values, places), run, ways = results, merged, _WAYS
