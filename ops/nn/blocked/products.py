"""Products with panels of packed filters, and dense layers as such. A row of a product is a sample or a window."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradloom.engine import settings
from gradloom.engine.compiler.builtin import Shared
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import CHUNK_COST, DType, Launch, Scratch, Shape, Slot, Table
from gradloom.engine.simd import gemm
from gradloom.engine.simd.block_tile import ADDS_BIAS, ADDS_TO_C, block_tile
from gradloom.engine.simd.gemm import ROWS, vector_sizes
from gradloom.ops.core import NO_GRADIENT, Spec
from gradloom.ops.families import kernel
from gradloom.ops.families.parts import even_step, in_parts

from .finishing import Finish

_CACHED_BYTES = 600 << 10  # what an item may read again and again
_ITEM_COST = 1000  # nanoseconds
_FETCHING_A_BYTE = 0.02  # nanoseconds that are not hidden behind the arithmetic
_IDLE_SHARE = 0.25  # of an item, for which a thread waits at the end even if the items divide evenly
_MOST_TILES = 50  # of an item, so that its sums stay in the cache between passes


def filters_per_panel(filters: int, dtype: DType) -> int:
    """Whole vectors, and about as many in each panel."""
    lanes = gemm.lanes_of(dtype)
    return even_step(-(-filters // lanes), gemm.panel_width(dtype) // lanes) * lanes


def item_cost(whole: float, items: int) -> float:
    """For a launch whose items have been sized with care, so that each is a chunk of its own."""
    return max(100 + whole / items, 2 * CHUNK_COST * (items > 1))


def places_for(rows: int) -> Scratch:
    """Room to say where each row begins in the data and in the result."""
    return Scratch((2 * rows,), np.dtype(np.int64))


class Split(NamedTuple):
    """So many rows and panels, each cut into nearly equal parts. An item is a part of both."""

    rows: int
    down: int
    panels: int
    across: int

    @staticmethod
    def of(rows: int, depth: int, filters: Slot) -> "Split":
        """The fastest for the threads that there are. No result depends on it."""
        tiles, panels, width, threads = -(-rows // ROWS), filters.shape[1], filters.shape[-1], settings.num_threads()
        term_bytes = depth * filters.dtype.itemsize

        def time(parts: tuple[int, int]) -> float:
            height, breadth = -(-tiles // parts[0]) * ROWS, -(-panels // parts[1]) * width
            turns, work = -(-parts[0] * parts[1] // threads), height * breadth * depth * gemm.flop_cost(filters.dtype)
            weights = breadth / turns if parts[1] == 1 and breadth * term_bytes < _CACHED_BYTES else breadth
            data = height if height * term_bytes < _CACHED_BYTES else height * breadth / width
            return (turns + _IDLE_SHARE) * (work + _ITEM_COST + (weights + 2 * data) * term_bytes * _FETCHING_A_BYTE)

        least = -(-tiles // _MOST_TILES)
        downs = {min(-(-n * least // threads) * threads, tiles) for n in (1, 2, 3, 4, 8)}
        acrosses = {min(n, panels) for n in (1, 2, 3, 4, 6, 8, 16, threads, 2 * threads)}
        down, across = min(itertools.product(sorted({least, *downs}), sorted(acrosses)), key=time)
        return Split(rows, down, panels, across)

    @property
    def items(self) -> int:
        return self.down * self.across

    @property
    def places(self) -> Scratch:
        return places_for(self.rows // self.down + 2 * ROWS)


def share_of(item: int, split: Shape) -> Shape:
    """In a kernel: an item's first row, its count of them, its first panel and the one after its last."""
    (rows, down, panels, across), tiles = split, (split[0] + ROWS - 1) // ROWS
    i, j = item // across, item % across
    row, end = i * tiles // down * ROWS, min((i + 1) * tiles // down * ROWS, rows)
    return row, end - row, j * panels // across, (j + 1) * panels // across


@Shared
def multiply_panels(
    share: Shape, a: Span, places: Span, offsets: Span, filters: Span, packing: Shape, steps: Shape,
    flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
) -> None:  # fmt: skip
    """``block_tile`` for an item's share. It sums in passes, each of which fetches the next one's weights.

    ``packing`` is a panel's width and its size, and the count of all filters. ``steps`` are the terms of a pass,
    how far apart the vectors of a row are in ``out``, and where in ``filters`` the next call will begin.
    """
    (_, rows, first, last), (width, panel_size, columns), (pass_depth, out_step, next_call) = share, packing, steps
    (lanes, _), depth, tiles = vector_sizes(), len(offsets), (rows + ROWS - 1) // ROWS
    ahead_step = (width + tiles - 1) // tiles
    for panel in range(first, last):
        channel = panel * width
        vectors, at = (min(width, columns - channel) + lanes - 1) // lanes, channel // lanes * out_step
        for k in range(0, depth, pass_depth):
            span, start = min(pass_depth, depth - k), panel * panel_size + k * width
            ahead = next_call - start if panel + 1 == last and k + span == depth else span * width
            chosen = (ADDS_TO_C if k else flags & ADDS_BIAS) | (flags & ~ADDS_BIAS if k + span == depth else 0)
            for i in range(0, rows, ROWS):
                block_tile(
                    min(ROWS, rows - i), vectors, span, a, places[2 * i :], offsets[k:],
                    filters[start:], width, ahead, ahead_step, at, out_step, channel,
                    chosen, out, bias, scale, shift, other, bounds,
                )  # fmt: skip
                ahead += span * ahead_step


def _multiply_rows(
    start: int, stop: int, data: Span, filters: Span, places: Span, offsets: Span, split: Shape, packing: Shape,
    flags: int, out: Span, bias: Span, bounds: Span,
) -> None:  # fmt: skip
    """Each part of the depth, which is as long as ``offsets``, has items and results of its own."""
    (width, panel_size, columns), (lanes, _), span = packing, vector_sizes(), len(offsets)
    rows, items, depth = split[0], split[1] * split[3], panel_size // width
    for item in range(start, stop):
        part, share = item // items, share_of(item % items, split)
        for i in range(share[1]):
            places[2 * i], places[2 * i + 1] = (share[0] + i) * depth, (part * rows + share[0] + i) * columns
        terms = min(span, depth - part * span)
        multiply_panels(
            share, data[part * span :], places, offsets[:terms], filters[part * span * width :],
            packing, (gemm.pass_depth(terms), lanes, 0), 0 if part else flags, out, bias, bias, bias, bias, bounds,
        )  # fmt: skip


def _rows_covered(item: int, piece: int, split: Shape, packing: Shape) -> Shape:
    (row, count, first, last), (width, _, columns) = share_of(item, split), packing
    return row * columns + first * width, count, columns, min(last * width, columns) - first * width


def _lower_dense(
    data: Slot, filters: Slot, bias: Slot | None, out: Slot, *, columns: int, span: int
) -> Iterator[Launch]:
    (rows, depth), width = data.shape, filters.shape[-1]
    parts, split, packing = -(-depth // span), Split.of(rows, span, filters), (width, depth * width, columns)
    sums, summing = in_parts(out.flat, parts)
    launch = Launch(
        _multiply_rows,
        *(data.flat, filters.flat, split.places, Table(range(span)), split, packing),
        *Finish(ADDS_BIAS if bias else 0).arguments(sums, bias or filters),
        over=parts * split.items,
        cost=item_cost(max(rows, 4 * ROWS) * columns * span * gemm.flop_cost(out.dtype), split.items),
    )
    launch.covers = _rows_covered, 1, split, packing
    yield launch
    yield from summing


@kernel(_lower_dense, grad=NO_GRADIENT, register=False)
def packed_product(data: Spec, filters: Spec, bias: Spec | None = None, *, columns: int, span: int) -> Spec:
    """A dense layer whose columns fill whole vectors. Parts of ``span`` terms are summed apart, and then together."""
    return data.like((data.shape[0], columns))


packed_product.takes_epilogue = True
