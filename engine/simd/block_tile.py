"""Tiles whose vectors run along a block of channels, and the steps that finish them while they are in registers.

Each ends with the same operands, its **finish**: ``flags, c, bias, scale, shift, other, bounds``. ``c`` and ``other``
are images, the three between have a number for each channel, and ``bounds`` has the bits of two float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..compiler import host
from ..compiler.builtin import Builtin, Target
from .table_tile import by_size, clamped, zeros
from .tile import ROWS, Emitter, vector_intrinsic
from .vectors import multiply_add_on, where_beats_on

if TYPE_CHECKING:
    from llvmlite.ir import Value

# The steps of a finish, in their order. Each is rounded as an operator of its own would be.
ADDS_BIAS, ADDS_TO_C, SCALES, ADDS_OTHER, RECTIFIES, CLIPS = 1, 2, 4, 8, 16, 32

_CACHE_LINE = 64
_RUN = 7  # pixels at once, which hides the latency of their sums


class _Cell(NamedTuple):
    total: Value  # a variable that holds a vector
    at: Value  # its place in an image
    channel: Value  # its first


def _load(e: Emitter, span: Value, at: Value) -> Value:
    return e.load(e.at(span, at, e.word(e.lanes)))


def _has(e: Emitter, flags: Value, flag: int) -> Value:
    return e.builder.icmp_signed("!=", e.builder.and_(flags, e.word(flag)), e.word(0))


def _finish(e: Emitter, cells: Sequence[_Cell], *finish: Value) -> None:
    flags, c, bias, scale, shift, other, bounds = finish
    b, zero = e.builder, e.vector(None)

    def add(x: Value, y: Value) -> Value:
        return b.fadd(x, y, flags=["arcp"])  # an idle flag. With none, Numba would let it be fused with a product

    def bound(index: int) -> Value:
        wide = b.bitcast(b.load(e.at(bounds, e.word(index))), e.ir.DoubleType())
        return e.splat(wide if e.align == 8 else b.fptrunc(wide, e.vector.element))

    def clipped(x: Value) -> Value:
        low, high = bound(0), bound(1)
        below = b.select(b.fcmp_ordered("<", high, x), high, x)
        return b.select(b.fcmp_ordered(">", low, below), low, below)

    steps: dict[int, Callable[[Value, _Cell], Value]] = {
        ADDS_BIAS: lambda x, cell: add(x, _load(e, bias, cell.channel)),
        ADDS_TO_C: lambda x, cell: add(x, _load(e, c, cell.at)),
        SCALES: lambda x, cell: add(b.fmul(x, _load(e, scale, cell.channel)), _load(e, shift, cell.channel)),
        ADDS_OTHER: lambda x, cell: add(x, _load(e, other, cell.at)),
        RECTIFIES: lambda x, cell: b.select(b.fcmp_ordered("<=", x, zero), zero, x),
        CLIPS: lambda x, cell: clipped(x),
    }
    for flag, step in steps.items():
        with b.if_then(_has(e, flags, flag)):
            for cell in cells:
                b.store(step(b.load(cell.total), cell), cell.total)
    for cell in cells:
        e.store(b.load(cell.total), e.at(c, cell.at, e.word(e.lanes)))


def _in_runs(
    e: Emitter, count: Value, at: Value, channel: Value, run: Callable[[list[Value], list[_Cell]], None]
) -> None:
    """Emits a loop over a row of pixels. The last run overlaps the one before, and a short one repeats a pixel."""
    b, word, (totals,) = e.builder, e.word, zeros(e, 1, _RUN)

    def least(x: Value, y: Value) -> Value:
        return b.select(b.icmp_signed("<", x, y), x, y)

    last = b.sub(count, word(1))
    steps = [least(word(i), last) for i in range(_RUN)]
    with e.rolled_loop(b.udiv(b.add(last, word(_RUN)), word(_RUN))) as turn:
        first = least(b.mul(turn, word(_RUN)), b.sub(last, steps[-1]))
        pixels = [b.add(first, step) for step in steps]
        places = [b.add(at, b.mul(pixel, word(e.lanes))) for pixel in pixels]
        run(pixels, [_Cell(total, place, channel) for total, place in zip(totals, places, strict=True)])


@Builtin
def finish_pixels(target: Target) -> object:
    """``finish_pixels(count, source, at, channel, *finish)`` takes a row of vectors into ``c`` from ``at`` on."""

    def emit(e: Emitter, count: Value, source: Value, at: Value, channel: Value, *finish: Value) -> None:
        def run(pixels: list[Value], cells: list[_Cell]) -> None:
            for pixel, cell in zip(pixels, cells, strict=True):
                e.builder.store(_load(e, source, e.builder.mul(pixel, e.word(e.lanes))), cell.total)
            _finish(e, cells, *finish)

        _in_runs(e, count, at, channel, run)

    return vector_intrinsic(target, emit)


@functools.cache
def fold_pixels(fold: str) -> Builtin:
    """``f(count, a, a_step, offsets, weights, unit, last, at, channel, *finish)`` makes a row of ``c`` from ``at`` on.

    Pixel ``i`` is a fold over the vectors ``a[i * a_step + offsets[k]]``. "weigh" starts from the bias and multiplies
    by vector ``k`` of the weights. "sum" multiplies each by ``unit``, and the whole by ``last``. "max" takes no factor.
    """

    def emit(e: Emitter, count: Value, a: Value, a_step: Value, offsets: Value, *operands: Value) -> None:
        weights, unit, last, at, channel, flags, c, bias, *rest = operands
        b, word, ((initial,),) = e.builder, e.word, zeros(e, 1, 1)
        b.store(e.splat(e.vector.element(-math.inf if fold == "max" else 0)), initial)
        with b.if_then(_has(e, flags, ADDS_BIAS)):
            b.store(_load(e, bias, channel), initial)

        def run(pixels: list[Value], cells: list[_Cell]) -> None:
            for cell in cells:
                b.store(b.load(initial), cell.total)
            with e.rolled_loop(b.extract_value(offsets, [1, 0])) as k:
                offset = b.load(e.at(offsets, k))
                factor = _load(e, weights, b.mul(k, word(e.lanes))) if fold == "weigh" else e.splat(unit)
                for pixel, cell in zip(pixels, cells, strict=True):
                    x, old = _load(e, a, b.add(b.mul(pixel, a_step), offset)), b.load(cell.total)
                    new = where_beats_on(e, x, old, x, old) if fold == "max" else multiply_add_on(e, x, factor, old)
                    b.store(new, cell.total)
            for cell in cells if fold == "sum" else ():
                b.store(b.fmul(b.load(cell.total), e.splat(last)), cell.total)
            _finish(e, cells, b.and_(flags, word(~(ADDS_BIAS | ADDS_TO_C))), c, bias, *rest)

        _in_runs(e, count, at, channel, run)

    return Builtin(lambda target: vector_intrinsic(target, emit))


@Builtin
def block_tile(target: Target) -> object:
    """``f(rows, vectors, depth, a, places, offsets, b, b_step, ahead, ahead_step, at, c_step, channel, *finish)``.

    Vector ``j`` of row ``i`` is the sum over ``k`` of ``a[places[2 * i] + offsets[k]]`` times vector ``j`` from
    ``b[k * b_step]`` on. It goes to ``c[at + places[2 * i + 1] + j * c_step]``. Meanwhile ``b[ahead + k * ahead_step]``
    is fetched. It takes up to ``ROWS`` rows, and the vectors of a panel.
    """

    def emit(e: Emitter, rows: Value, vectors: Value, *operands: Value) -> None:
        def of_height(height: int) -> None:
            row_at, widths = clamped(e, height, rows), range(1, host.registers().number // 8 + 1)
            by_size(e, vectors, widths, lambda width: _emit_tile(e, row_at, width, *operands))

        by_size(e, rows, range(2, ROWS + 1, 2), of_height)

    return vector_intrinsic(target, emit)


def _in_order(e: Emitter, vector: Value) -> Value:
    """The vector, which is computed before any later load. LLVM would load all rows first, and run out of registers."""
    feature = {64: "avx512f", 32: "avx"}.get(host.registers().nbytes)
    if not (feature and host.has_feature(feature)):
        return vector
    return e.builder.asm(e.ir.FunctionType(e.vector, [e.vector]), "", "=v,0,~{memory}", [vector], True)


def _emit_tile(e: Emitter, row_at: list[Value], width: int, depth: Value, *operands: Value) -> None:
    a, places, offsets, panel, panel_step, ahead, ahead_step, at, c_step, channel, *finish = operands
    b, word, sums = e.builder, e.word, zeros(e, len(row_at), width)

    def place(row: Value, column: int) -> Value:
        return b.load(e.at(places, b.add(b.add(row, row), word(column))))

    def element(span: Value, index: Value) -> Value:
        return b.gep(b.extract_value(span, 0), [index])

    starts = [place(row, 0) for row in row_at]
    with e.rolled_loop(depth) as k:
        offset = b.load(e.at(offsets, k))
        source = e.at(panel, b.mul(k, panel_step), word(width * e.lanes))
        coming = element(panel, b.add(ahead, b.mul(k, ahead_step)))
        for line in range(-(-width * e.lanes * e.align // (2 * _CACHE_LINE))):  # so two tiles fetch a whole panel
            e.prefetch(b.gep(coming, [word(line * _CACHE_LINE // e.align)]), level=2)
        right = [e.load(source, j) for j in range(width)]
        for start, totals in zip(starts, sums, strict=True):
            e.at(a, b.add(start, offset))  # only the check: an address made so would cost an addition
            left = e.splat(b.load(b.gep(element(a, start), [offset])))
            for vector, total in zip(right, totals, strict=True):
                b.store(_in_order(e, multiply_add_on(e, left, vector, b.load(total))), total)
    cells = [
        _Cell(total, b.add(b.add(at, place(row, 1)), b.mul(c_step, word(j))), b.add(channel, word(j * e.lanes)))
        for row, totals in zip(row_at, sums, strict=True)
        for j, total in enumerate(totals)
    ]
    _finish(e, cells, *finish)
