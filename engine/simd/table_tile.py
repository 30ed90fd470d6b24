"""Tiles of matrix products whose operands' rows are wherever a table says, as the taps of a convolution are."""

from collections.abc import Callable, Sequence
from typing import Any

from ..compiler import host
from ..compiler.builtin import Builtin, Target
from .tile import ROWS, Emitter, vector_intrinsic
from .vectors import multiply_add_on, shuffle, where_beats_on

ADDS_BIAS, ADDS_TO_C, RECTIFIES = 1, 2, 4
DOT_COLUMNS = 6


def _most_vectors() -> int:
    return host.registers().number // 8


def by_size(e: Emitter, count: Any, sizes: Sequence[int], emit: Callable[[int], None]) -> None:
    """Emits a version for each size, and runs the smallest that is at least ``count``."""
    if len(sizes) == 1:
        return emit(sizes[0])
    with e.builder.if_else(e.builder.icmp_signed(">", count, e.word(sizes[-2]))) as (largest, smaller):
        with largest:
            emit(sizes[-1])
        with smaller:
            by_size(e, count, sizes[:-1], emit)


def clamped(e: Emitter, size: int, count: Any) -> list[Any]:
    """The indices below ``size``, which is ``count`` or one more. A missing last one is simply done twice."""
    return [*map(e.word, range(size - 1)), e.builder.sub(count, e.word(1))]


def zeros(e: Emitter, height: int, width: int) -> list[list[Any]]:
    """Rows of variables that hold vectors."""
    from ..compiler.internals import cgutils

    return [[cgutils.alloca_once_value(e.builder, e.vector(None)) for _ in range(width)] for _ in range(height)]


@Builtin
def table_tile(target: Target) -> Any:
    """``table_tile(rows, columns, depth, a, a_row, b, offsets, bias, flags, c, c_row)`` on 1-D arrays.

    Sets ``c[i * c_row + j]`` to the sum over ``k`` of ``a[i * a_row + offsets[2 * k]] * b[offsets[2 * k + 1] + j]``.
    The flags add ``bias[i]``, add what was there, and apply relu. It takes up to ``ROWS`` rows and ``panel_width``
    columns, and reads ``b`` in whole vectors.
    """

    def emit(e: Emitter, rows: Any, columns: Any, *operands: Any) -> None:
        widths = [e.lanes * (count + 1) for count in range(_most_vectors())]

        def of_height(height: int) -> None:
            row_at = clamped(e, height, rows)
            by_size(e, columns, widths, lambda width: _emit_tile(e, row_at, width // e.lanes, columns, *operands))

        by_size(e, rows, range(2, ROWS + 1, 2), of_height)

    return vector_intrinsic(target, emit)


def _emit_tile(e: Emitter, row_at: list[Any], width: int, columns: Any, depth: Any, *operands: Any) -> None:
    a, a_row, panel, offsets, bias, flags, c, c_row = operands
    b, word, sums = e.builder, e.word, zeros(e, len(row_at), width)
    targets = [e.at(c, b.mul(row, c_row), columns) for row in row_at]
    for target in targets:
        for line in range(0, width * e.lanes, 64 // e.align):
            e.prefetch(b.gep(target, [word(line)]))
    with e.rolled_loop(depth) as k:
        a_at, b_at = (b.load(e.at(offsets, b.add(b.add(k, k), word(i)))) for i in (0, 1))
        source = e.at(panel, b_at, word(width * e.lanes))
        right = [e.load(source, j) for j in range(width)]
        for row, totals in zip(row_at, sums, strict=True):
            e.at(a, b.add(b.mul(row, a_row), a_at))  # only the check: an address made so would cost an addition
            left = e.splat(b.load(b.gep(b.gep(b.extract_value(a, 0), [b.mul(row, a_row)]), [a_at])))
            for vector, total in zip(right, totals, strict=True):
                b.store(multiply_add_on(e, left, vector, b.load(total)), total)
    masks = [*[None] * (width - 1), e.mask(b.sub(columns, word((width - 1) * e.lanes)))]
    zero = e.vector(None)
    steps: dict[int, Callable[[int, int, Any], Any]] = {
        ADDS_BIAS: lambda i, j, total: b.fadd(total, e.splat(b.load(e.at(bias, row_at[i])))),
        ADDS_TO_C: lambda i, j, total: b.fadd(total, e.load(targets[i], j, masks[j])),
        RECTIFIES: lambda i, j, total: where_beats_on(e, total, zero, total, zero),
    }
    cells = [(i, j, total) for i, totals in enumerate(sums) for j, total in enumerate(totals)]
    for flag, step in steps.items():
        with b.if_then(b.icmp_signed("!=", b.and_(flags, word(flag)), word(0))):
            for i, j, total in cells:
                b.store(step(i, j, b.load(total)), total)
    for i, j, total in cells:
        e.store(b.load(total), targets[i], j, masks[j])


@Builtin
def dot_tile(target: Target) -> Any:
    """``dot_tile(rows, columns, depth, a, a_row, b, offsets, adds, c, c_row)`` on 1-D arrays.

    Sets ``c[i * c_row + j]`` to the sum over ``k`` of ``a[i * a_row + k] * b[offsets[j] + k]``, plus what was there if
    ``adds``. It takes as many rows as a panel has vectors, and up to ``DOT_COLUMNS`` columns.
    """

    def emit(e: Emitter, rows: Any, columns: Any, *operands: Any) -> None:
        def of_height(height: int) -> None:
            row_at, widths = clamped(e, height, rows), range(2, DOT_COLUMNS + 1, 2)
            by_size(e, columns, widths, lambda n: _emit_dots(e, row_at, clamped(e, n, columns), columns, *operands))

        by_size(e, rows, [1, *range(2, _most_vectors() + 1, 2)], of_height)

    return vector_intrinsic(target, emit)


def _emit_dots(e: Emitter, row_at: list[Any], column_at: list[Any], columns: Any, depth: Any, *operands: Any) -> None:
    a, a_row, panel, offsets, adds, c, c_row = operands
    b, word, sums = e.builder, e.word, zeros(e, len(column_at), len(row_at))
    lefts = [e.at(a, b.mul(row, a_row), depth) for row in row_at]
    rights = [e.at(panel, b.load(e.at(offsets, column)), depth) for column in column_at]
    targets = [e.at(c, b.mul(row, c_row), columns) for row in row_at]
    for target in targets:
        e.prefetch(b.gep(target, [word(DOT_COLUMNS - 1)]))

    def step(k: Any, mask: Any) -> None:
        vectors = [e.load(b.gep(left, [k]), 0, mask) for left in lefts]
        for right, totals in zip(rights, sums, strict=True):
            other = e.load(b.gep(right, [k]), 0, mask)
            for vector, total in zip(vectors, totals, strict=True):
                b.store(multiply_add_on(e, vector, other, b.load(total)), total)

    whole = b.and_(depth, word(-e.lanes))
    with e.rolled_loop(b.udiv(whole, word(e.lanes))) as k:
        step(b.mul(k, word(e.lanes)), None)
    with b.if_then(b.icmp_signed("<", whole, depth)):
        step(whole, e.mask(b.sub(depth, whole)))
    results = _horizontal_sums(e, [b.load(totals[i]) for i in range(len(row_at)) for totals in sums])
    writes = []  # all are read before any is written, since a row may be there twice
    for i, target in enumerate(targets):
        for j in range(0, len(column_at), e.lanes):
            which, lane = divmod(i * len(column_at) + j, e.lanes)
            vector = shuffle(e, results[which], results[min(which + 1, len(results) - 1)], range(lane, lane + e.lanes))
            count = b.sub(columns, word(j))
            old = e.load(target, j // e.lanes, e.mask(b.select(adds, count, word(0))))
            writes.append((b.fadd(vector, old), target, j // e.lanes, e.mask(count)))
    for write in writes:
        e.store(*write)


def _horizontal_sums(e: Emitter, vectors: list[Any]) -> list[Any]:
    """Vectors whose lanes, laid end to end, are the sums of the given ones."""
    for _ in range(e.lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [e.builder.fadd(*(shuffle(e, *two, range(i, 2 * e.lanes, 2)) for i in (0, 1))) for two in pairs]
    return vectors
