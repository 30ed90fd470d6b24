"""Convolution and dense layers as products with panels of packed filters."""

import itertools
import math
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
from gradloom.ops.nn.conv.parts import even_step, in_parts
from gradloom.ops.nn.conv.sliding import Axes, in_three, windows_shape

from .finishing import Finish
from .layout import tap_offsets, with_padding

_CACHED_BYTES = 600 << 10  # what an item may read again and again
_ITEM_COST = 1000  # nanoseconds
_FETCHING_A_BYTE = 0.02  # nanoseconds that are not hidden behind the arithmetic
_IDLE_SHARE = 0.25  # of an item, for which a thread waits at the end even if the items divide evenly
_MOST_TILES = 50  # of an item, so that its sums stay in the cache between passes


def filters_per_panel(filters: int, dtype: DType) -> int:
    """Whole vectors, and about as many in each panel."""
    lanes = gemm.lanes_of(dtype)
    return even_step(-(-filters // lanes), gemm.panel_width(dtype) // lanes) * lanes


class _Split(NamedTuple):
    """So many rows and panels, each cut into nearly equal parts. An item is a part of both."""

    rows: int
    down: int
    panels: int
    across: int

    @staticmethod
    def of(rows: int, depth: int, filters: Slot) -> "_Split":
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
        downs = {min(-(-n // threads) * threads, tiles) for n in (least, 2 * least, 3 * least, 4 * least, 8 * least)}
        acrosses = {min(n, panels) for n in (1, 2, 3, 4, 6, 8, 16, threads, 2 * threads)}
        down, across = min(itertools.product(sorted({least, *downs}), sorted(acrosses)), key=time)
        return _Split(rows, down, panels, across)

    @property
    def items(self) -> int:
        return self.down * self.across

    def cost(self, products: int, dtype: DType) -> float:
        """Of an item. Each of several is to be a chunk of its own."""
        return max(100 + products * gemm.flop_cost(dtype) / self.items, 2 * CHUNK_COST * (self.items > 1))

    @property
    def places(self) -> Scratch:
        return Scratch((2 * (self.rows // self.down + 2 * ROWS),), np.dtype(np.int64))


def _share_of(item: int, split: Shape) -> Shape:
    """In a kernel: an item's first row, its count of them, its first panel and its last."""
    (rows, down, panels, across), tiles = split, (split[0] + ROWS - 1) // ROWS
    i, j = item // across, item % across
    row, end = i * tiles // down * ROWS, min((i + 1) * tiles // down * ROWS, rows)
    return row, end - row, j * panels // across, (j + 1) * panels // across


@Shared
def multiply_panels(
    share: Shape, a: Span, places: Span, offsets: Span, filters: Span, sizes: Shape,
    flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
) -> None:  # fmt: skip
    """Sums the terms that ``offsets`` lists, in passes of ``depth_step``. Each pass fetches the next one's weights."""
    (_, rows, first, last), (width, panel_size, columns, depth_step, c_step, then) = share, sizes
    (lanes, _), depth, tiles = vector_sizes(), len(offsets), (rows + ROWS - 1) // ROWS
    ahead_step = (width + tiles - 1) // tiles
    for panel in range(first, last):
        channel = panel * width
        vectors, at = min(width, columns - channel) // lanes, channel // lanes * c_step
        for k in range(0, depth, depth_step):
            span = min(depth_step, depth - k)
            steps = (ADDS_TO_C if k else flags & ADDS_BIAS) | (flags & ~ADDS_BIAS if k + span == depth else 0)
            at_hand = panel * panel_size + k * width
            weights, ahead = (
                filters[at_hand:],
                then - at_hand if (panel + 1, k + span) == (last, depth) else span * width,
            )
            for i in range(0, rows, ROWS):
                block_tile(
                    min(ROWS, rows - i), vectors, span, a, places[2 * i :], offsets[k:],
                    weights, width, ahead, ahead_step, at, c_step, channel,
                    steps, out, bias, scale, shift, other, bounds,
                )  # fmt: skip
                ahead += span * ahead_step


def _convolve_windows(
    start: int, stop: int, data: Span, filters: Span, places: Span, offsets: Span,
    split: Shape, windows: Shape, strides: Shape, sizes: Shape,
    flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
) -> None:  # fmt: skip
    """A row of the product is a window. ``strides`` are those of the data from image to image and window to window."""
    (depth, height, width), (lanes, _) = windows, vector_sizes()
    pixels = depth * height * width
    for item in range(start, stop):
        share, i = _share_of(item, split), 0
        while i < share[1]:
            line, x = (share[0] + i) // width, (share[0] + i) % width
            n, z, y = line // height // depth, line // height % depth, line % height
            source = n * strides[0] + z * strides[1] + y * strides[2] + x * strides[3]
            target = n * sizes[2] * pixels + ((z * height + y) * width + x) * lanes
            for step in range(min(width - x, share[1] - i)):
                places[2 * i], places[2 * i + 1] = source + step * strides[3], target + step * lanes
                i += 1
        multiply_panels(share, data, places, offsets, filters, sizes, flags, out, bias, scale, shift, other, bounds)


def _lower_convolution(
    data: Slot, filters: Slot, bias: Slot, scale: Slot, shift: Slot, other: Slot, out: Slot,
    *, axes: Axes, blocks: int, channel_step: int, finish: Finish,
) -> Iterator[Launch]:  # fmt: skip
    axes, group, lanes = in_three(axes), data.shape[-1], out.shape[-1]
    padded, (layers, lines, span), padding = with_padding(data, axes, group)
    yield from padding
    channels, width, pixels = filters.shape[2], filters.shape[-1], math.prod(windows_shape(axes))
    plane, pixel_steps = layers * lines * span * group, (lines * span * group, span * group, group)
    taps = tap_offsets(axes, (layers, lines, span), group)
    offsets = [c // group * plane + c % group + tap for c in range(channels) for tap in taps]
    strides = data.shape[1] * plane, *(axis.stride * step for axis, step in zip(axes, pixel_steps, strict=True))
    split = _Split.of(out.shape[0] * pixels, len(offsets), filters)
    sizes = width, len(offsets) * width, blocks * lanes, channel_step * len(taps), pixels * lanes, 0
    yield Launch(
        _convolve_windows,
        *(padded.flat, filters.flat, split.places, Table(offsets), split, windows_shape(axes), strides, sizes),
        *finish.arguments(out, bias, scale, shift, other),
        over=split.items,
        cost=split.cost(out.size * (len(offsets) + 16), out.dtype),
    )


@kernel(_lower_convolution, grad=NO_GRADIENT, register=False)
def convolve_blocks(
    data: Spec, filters: Spec, bias: Spec, scale: Spec, shift: Spec, other: Spec,
    *, axes: Axes, blocks: int, channel_step: int, finish: Finish,
) -> Spec:  # fmt: skip
    """``filters`` is (1, panels, channels, *kernel, filters). The data's blocks may be of any size, such as 1.

    ``channel_step`` channels are summed in one run.
    """
    return data.like((data.shape[0], blocks, *windows_shape(axes), gemm.lanes_of(data.dtype)))


def _multiply_rows(
    start: int, stop: int, data: Span, filters: Span, places: Span, offsets: Span,
    split: Shape, sizes: Shape, span: int,
    flags: int, out: Span, bias: Span, bounds: Span,
) -> None:  # fmt: skip
    """Each part of the depth, of ``span`` terms, has items and results of its own."""
    rows, items, columns, depth = split[0], split[1] * split[3], sizes[2], sizes[1] // sizes[0]
    for item in range(start, stop):
        part, share = item // items, _share_of(item % items, split)
        for i in range(share[1]):
            places[2 * i], places[2 * i + 1] = (share[0] + i) * depth, (part * rows + share[0] + i) * columns
        terms = min(span, depth - part * span)
        multiply_panels(
            share, data[part * span :], places, offsets[:terms], filters[part * span * sizes[0] :],
            (sizes[0], sizes[1], columns, gemm.pass_depth(terms), sizes[4], 0),
            0 if part else flags, out, bias, bias, bias, bias, bounds,
        )  # fmt: skip


def _rows_covered(item: int, piece: int, split: Shape, sizes: Shape) -> Shape:
    (row, count, first, last), width, columns = _share_of(item, split), sizes[0], sizes[2]
    return row * columns + first * width, count, columns, min(last * width, columns) - first * width


def _lower_dense(
    data: Slot, filters: Slot, bias: Slot, out: Slot, *, columns: int, span: int, finish: Finish
) -> Iterator[Launch]:
    (rows, depth), width = data.shape, filters.shape[-1]
    parts, split = -(-depth // span), _Split.of(rows, span, filters)
    (sums, summing), sizes = in_parts(out, parts), (width, depth * width, columns, 0, gemm.lanes_of(out.dtype))
    launch = Launch(
        _multiply_rows,
        *(data.flat, filters.flat, split.places, Table(range(span)), split, sizes, span, *finish.arguments(sums, bias)),
        over=parts * split.items,
        cost=split.cost(max(rows, 4 * ROWS) * columns * span, out.dtype),
    )
    launch.covers = _rows_covered, 1, split, sizes
    yield launch
    yield from summing


@kernel(_lower_dense, grad=NO_GRADIENT, register=False)
def packed_product(data: Spec, filters: Spec, bias: Spec, *, columns: int, span: int, finish: Finish) -> Spec:
    """A dense layer whose columns fill whole vectors. Parts of ``span`` terms are summed apart, and then together."""
    return data.like((data.shape[0], columns))


convolve_blocks.takes_epilogue = packed_product.takes_epilogue = True
