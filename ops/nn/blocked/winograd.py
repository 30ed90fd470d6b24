"""Winograd's method on blocks of channels, with filters that have been transformed beforehand."""

import math

from gradloom.engine import settings
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Scratch, Shape, Slot, Table
from gradloom.engine.simd import gemm
from gradloom.engine.simd.gemm import ROWS, vector_sizes
from gradloom.ops.core import NO_GRADIENT, Spec
from gradloom.ops.families import kernel
from gradloom.ops.families.parts import even_step
from gradloom.ops.nn.conv import winograd
from gradloom.ops.nn.conv.sliding import Axes, in_three, windows_shape
from gradloom.ops.nn.conv.staging import block_at
from gradloom.ops.nn.conv.winograd import DEPTH, PRODUCTS, TAPS, pixels_of, to_pixels, transform_data

from .finishing import Finish, finish_run
from .layout import blocked_shape
from .products import multiply_panels, places_for

_CACHED_FILTERS = 800 << 10  # bytes
_SMALL_BLOCK, _LARGE_BLOCK = 3 * ROWS, 64  # tiles


def _lower_filters(weight: Slot, out: Slot) -> Launch:
    return winograd.transforming(weight, out, weight.shape[0], weight.shape[1], flips=False)


@kernel(_lower_filters, grad=NO_GRADIENT, register=False)
def transformed_filters(weight: Spec) -> Spec:
    return weight.like((winograd.transformed_size(weight.shape[0], weight.shape[1], weight.dtype),))


def _convolve_tiles(
    start: int, stop: int, data: Span, filters: Span, band: Span, points: Span, places: Span, offsets: Span,
    grid: Shape, source: Shape, target: Shape, sizes: Shape,
    flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
) -> None:  # fmt: skip
    """An item is a block of tiles for some filters. A point's product overwrites the data of the point before."""
    (total, filter_step, tile_step), (lanes, width), channels = sizes, vector_sizes(), len(offsets)
    point_step, matrix = len(points) // (PRODUCTS + 1), len(filters) // (PRODUCTS + TAPS)
    across = (total + filter_step - 1) // filter_step
    for i in range(len(places)):
        places[i] = i // 2 * tile_step
    for item in range(start, stop):
        block, first = block_at(item // across, grid), item % across * filter_step
        count, tiles = min(filter_step, total - first), block[4] * block[5] * block[6]
        transform_data(data, channels, source, block, band, points[point_step:], point_step, tile_step)
        share = 0, tiles, 0, (count + width - 1) // width
        for p in range(PRODUCTS):
            multiply_panels(
                share, points[(p + 1) * point_step :], places, offsets,
                filters[p * matrix + first * channels :], (width, channels * width, count), (DEPTH, lanes, matrix),
                0, points[p * point_step :], bias, bias, bias, bias, bounds,
            )  # fmt: skip
        top, left, lines, length = pixels_of(block, target)
        together = lines if length == target[2] else 1
        for n in range(block[4]):
            for c in range(first, first + count, lanes):
                taps = filters[PRODUCTS * matrix + c // width * width * channels + c % width :]
                to_pixels(
                    points[c - first :], (point_step, tile_step), block, n, (lines, length, min(lanes, total - c)),
                    band, data, source, channels, taps, matrix,
                )  # fmt: skip
                for y in range(0, lines, together):
                    at = (block[0] + n) * target[0] + c * target[1] * target[2] + ((top + y) * target[2] + left) * lanes
                    finish_run(
                        together * length, band[y * length * lanes :], at, c,
                        flags, out, bias, scale, shift, other, bounds,
                    )  # fmt: skip


def _lower(
    data: Slot, filters: Slot, bias: Slot, scale: Slot, shift: Slot, other: Slot, out: Slot,
    *, axes: Axes, shape: Shape, finish: Finish,
) -> Launch:  # fmt: skip
    (total, channels), axes, dtype, batch = shape, in_three(axes), out.dtype, out.shape[0]
    width, tiles = gemm.panel_width(dtype), winograd.tile_count(batch, axes)
    # Every block reads all its filters. Where those outgrow the cache, blocks are large and the filters are split.
    is_large = PRODUCTS * total * channels * dtype.itemsize > _CACHED_FILTERS
    grid = winograd.grid_of(batch, axes, _LARGE_BLOCK if is_large else _SMALL_BLOCK)
    filter_step = even_step(total, max(total * grid.blocks // settings.num_threads(), width), width)
    tile_step, items = winograd.whole_vectors(max(filter_step, channels), dtype), grid.blocks * -(-total // filter_step)
    points = Scratch(((PRODUCTS + 1) * winograd.odd_vectors(grid.pixels * tile_step, dtype),), dtype)
    _, down, across = axes
    source = math.prod(data.shape[1:]), down.size, across.size, down.pad, across.pad, 1
    return Launch(
        _convolve_tiles,
        *(data.flat, filters, winograd.band_for(grid, dtype), points, places_for(grid.pixels)),
        *(Table(range(channels)), grid, source, (math.prod(out.shape[1:]), down.windows, across.windows)),
        *((total, filter_step, tile_step), *finish.arguments(out, bias, scale, shift, other)),
        over=items,
        cost=tiles * winograd.tile_cost(total, channels, dtype) / items,
    )


@kernel(_lower, grad=NO_GRADIENT, register=False)
def convolve_tiles(
    data: Spec, filters: Spec, bias: Spec, scale: Spec, shift: Spec, other: Spec,
    *, axes: Axes, shape: Shape, finish: Finish,
) -> Spec:  # fmt: skip
    """``shape`` is the count of filters and that of channels."""
    return data.like(blocked_shape((data.shape[0], shape[0], *windows_shape(axes)), data.shape[-1]))


convolve_tiles.takes_epilogue = True
