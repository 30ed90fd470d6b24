"""Tiles of products with packed weights, whose vectors run along the filters, and the steps that finish them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from gradloom.engine.compiler import host
from gradloom.engine.compiler.builtin import Builtin, Target
from gradloom.engine.simd.table_tile import _by_size as by_size, _clamped as clamped, _zeros as zeros
from gradloom.engine.simd.tile import ROWS, Emitter, vector_intrinsic
from gradloom.engine.simd.vectors import multiply_add_on, where_beats_on

# The steps that may follow a sum, in their order. Each is rounded as an operator of its own would be.
ADDS_BIAS, ADDS_TO_C, SCALES, ADDS_OTHER, RECTIFIES, CLIPS = 1, 2, 4, 8, 16, 32

_CACHE_LINE = 64
_FOLDED = 7  # pixels at once, which hides the latency of their sums

Cell = tuple[Any, Any, Any]  # a variable that holds a vector, its place in the output, and that of its channels


def _finish(e: Emitter, cells: Sequence[Cell], flags: Any, c: Any, *operands: Any) -> None:
    """Emits the steps that the flags choose, and stores the results."""
    bias, scale, shift, other, bounds = operands
    b, zero = e.builder, e.vector(None)

    def load(span: Any, at: Any) -> Any:
        return e.load(e.at(span, at, e.word(e.lanes)))

    def bound(index: int) -> Any:
        wide = b.bitcast(b.load(e.at(bounds, e.word(index))), e.ir.DoubleType())
        return e.splat(wide if e.align == 8 else b.fptrunc(wide, e.vector.element))

    def clipped(total: Any) -> Any:
        below = b.select(b.fcmp_ordered("<", bound(1), total), bound(1), total)
        return b.select(b.fcmp_ordered(">", bound(0), below), bound(0), below)

    steps: dict[int, Callable[[Any, Any, Any], Any]] = {
        ADDS_BIAS: lambda total, at, channel: b.fadd(total, load(bias, channel)),
        ADDS_TO_C: lambda total, at, channel: b.fadd(total, load(c, at)),
        SCALES: lambda total, at, channel: b.fadd(b.fmul(total, load(scale, channel)), load(shift, channel)),
        ADDS_OTHER: lambda total, at, channel: b.fadd(total, load(other, at)),
        RECTIFIES: lambda total, at, channel: b.select(b.fcmp_ordered("<=", total, zero), zero, total),
        CLIPS: lambda total, at, channel: clipped(total),
    }
    for flag, step in steps.items():
        with b.if_then(b.icmp_signed("!=", b.and_(flags, e.word(flag)), e.word(0))):
            for total, at, channel in cells:
                b.store(step(b.load(total), at, channel), total)
    for total, at, _ in cells:
        e.store(b.load(total), e.at(c, at, e.word(e.lanes)))


@Builtin
def finish_pixels(target: Target) -> Any:
    """``finish_pixels(count, source, at, channel, flags, c, bias, scale, shift, other, bounds)`` on 1-D arrays.

    Takes ``count`` vectors of the same channels through the steps, into ``c`` from ``at`` on.
    """

    def emit(e: Emitter, count: Any, source: Any, at: Any, channel: Any, *operands: Any) -> None:
        b, word = e.builder, e.word

        def run(first: Any, turns: Any, size: int) -> None:
            (totals,) = zeros(e, 1, size)
            with e.rolled_loop(turns) as turn:
                places = [b.mul(b.add(b.add(first, word(i)), b.mul(turn, word(size))), word(e.lanes)) for i in range(size)]
                for total, place in zip(totals, places, strict=True):
                    b.store(e.load(e.at(source, place, word(e.lanes))), total)
                _finish(e, [(x, b.add(at, place), channel) for x, place in zip(totals, places, strict=True)], *operands)

        run(word(0), b.udiv(count, word(ROWS + 1)), ROWS + 1)
        rest = b.urem(count, word(ROWS + 1))
        run(b.sub(count, rest), rest, 1)

    return vector_intrinsic(target, emit)


@Builtin
def block_tile(target: Target) -> Any:
    """``block_tile(rows, vectors, depth, a, places, offsets, b, b_step, ahead, ahead_step, at, c_step, channel,
    flags, c, bias, scale, shift, other, bounds)`` on 1-D arrays.

    Vector ``j`` of row ``i`` is the sum over ``k`` of ``a[places[2 * i] + offsets[k]]`` times vector ``j`` from
    ``b[k * b_step]`` on. It is finished into ``c[at + places[2 * i + 1] + j * c_step]``.

    Meanwhile it fetches ``b[ahead + k * ahead_step]``.
    """

    def emit(e: Emitter, rows: Any, vectors: Any, *operands: Any) -> None:
        def of_height(height: int) -> None:
            row_at, widths = clamped(e, height, rows), range(1, host.registers().number // 8 + 1)
            by_size(e, vectors, widths, lambda width: _emit_tile(e, row_at, width, *operands))

        by_size(e, rows, range(2, ROWS + 1, 2), of_height)

    return vector_intrinsic(target, emit)


def _fetch(e: Emitter, pointer: Any, locality: int) -> None:
    byte = e.builder.bitcast(pointer, e.ir.IntType(8).as_pointer())
    e.call("llvm.prefetch.p0", e.ir.VoidType(), byte, *map(e.int32, (0, locality, 1)))


def _in_order(e: Emitter, vector: Any) -> Any:
    """The vector, which is computed before any later load. LLVM would load all rows first, and run out of registers."""
    feature = {64: "avx512f", 32: "avx"}.get(host.registers().nbytes)
    if not (feature and host.has_feature(feature)):
        return vector
    return e.builder.asm(e.ir.FunctionType(e.vector, [e.vector]), "", "=v,0,~{memory}", [vector], True)


def _emit_tile(e: Emitter, row_at: list[Any], width: int, depth: Any, *operands: Any) -> None:
    a, places, offsets, panel, panel_step, ahead, ahead_step, at, c_step, channel, flags, c, *rest = operands
    b, word, sums = e.builder, e.word, zeros(e, len(row_at), width)

    def place(row: Any, column: int) -> Any:
        return b.load(e.at(places, b.add(b.add(row, row), word(column))))

    def element(span: Any, index: Any) -> Any:
        return b.gep(b.extract_value(span, 0), [index])

    def targets() -> list[list[Any]]:
        return [[b.add(b.add(at, place(row, 1)), b.mul(c_step, word(j))) for j in range(width)] for row in row_at]

    starts = [place(row, 0) for row in row_at]
    with e.rolled_loop(depth) as k:
        offset = b.load(e.at(offsets, k))
        source = e.at(panel, b.mul(k, panel_step), word(width * e.lanes))
        coming = element(panel, b.add(ahead, b.mul(k, ahead_step)))
        for line in range(0, width * e.lanes * e.align, 2 * _CACHE_LINE):
            _fetch(e, b.gep(coming, [word(line // 2 // e.align)]), 2)
        right = [e.load(source, j) for j in range(width)]
        for start, totals in zip(starts, sums, strict=True):
            e.at(a, b.add(start, offset))  # only the check: an address made so would cost an addition
            left = e.splat(b.load(b.gep(element(a, start), [offset])))
            for vector, total in zip(right, totals, strict=True):
                b.store(_in_order(e, multiply_add_on(e, left, vector, b.load(total))), total)
    cells = [
        (total, target, b.add(channel, word(j * e.lanes)))
        for totals, line in zip(sums, targets(), strict=True)
        for j, (total, target) in enumerate(zip(totals, line, strict=True))
    ]
    _finish(e, cells, flags, c, *rest)


@functools.cache
def fold_pixels(fold: str) -> Builtin:
    """``f(count, a, a_step, offsets, weights, unit, last, at, channel, flags, c, bias, scale, shift, other, bounds)``.

    Pixel ``i`` is a fold over the vectors ``a[i * a_step + offsets[k]]``, and is finished into ``c`` from ``at`` on.
    "weigh" multiplies by vector ``k`` of the weights and starts from the bias. "sum" multiplies each by ``unit`` and the
    whole by ``last``. "max" keeps the first of the greatest.
    """

    def emit(e: Emitter, count: Any, a: Any, a_step: Any, offsets: Any, weights: Any, *operands: Any) -> None:
        unit, last, at, channel, flags, c, bias, *rest = operands
        b, word, (totals,) = e.builder, e.word, zeros(e, 1, _FOLDED)
        initial = cgutils_alloca(e, e.splat(e.vector.element(-math.inf if fold == "max" else 0)))
        with b.if_then(b.icmp_signed("!=", b.and_(flags, word(ADDS_BIAS)), word(0))):
            b.store(e.load(e.at(bias, channel, word(e.lanes))), initial)

        def run(pixels: list[Any]) -> None:
            for total in totals:
                b.store(b.load(initial), total)
            with e.rolled_loop(b.extract_value(offsets, [1, 0])) as k:
                offset = b.load(e.at(offsets, k))
                factor = e.load(e.at(weights, b.mul(k, word(e.lanes)), word(e.lanes))) if fold == "weigh" else e.splat(unit)
                for pixel, total in zip(pixels, totals, strict=True):
                    values, old = e.load(e.at(a, b.add(b.mul(pixel, a_step), offset), word(e.lanes))), b.load(total)
                    is_max = fold == "max"
                    b.store(where_beats_on(e, values, old, values, old) if is_max else multiply_add_on(e, values, factor, old), total)
            for total in totals if fold == "sum" else ():
                b.store(b.fmul(b.load(total), e.splat(last)), total)
            cells = [(total, b.add(at, b.mul(pixel, word(e.lanes))), channel) for pixel, total in zip(pixels, totals, strict=True)]
            _finish(e, cells, b.and_(flags, word(~(ADDS_BIAS | ADDS_TO_C))), c, bias, *rest)

        def least(x: Any, y: Any) -> Any:
            return b.select(b.icmp_signed("<", x, y), x, y)

        # The last run overlaps the one before, and in a short row the last pixel is repeated.
        steps = [least(word(i), b.sub(count, word(1))) for i in range(_FOLDED)]
        with e.rolled_loop(b.udiv(b.add(count, word(_FOLDED - 1)), word(_FOLDED))) as turn:
            first = least(b.mul(turn, word(_FOLDED)), b.sub(b.sub(count, word(1)), steps[-1]))
            run([b.add(first, step) for step in steps])

    return Builtin(lambda target: vector_intrinsic(target, emit))


def cgutils_alloca(e: Emitter, value: Any) -> Any:
    ((variable,),) = zeros(e, 1, 1)
    e.builder.store(value, variable)
    return variable
