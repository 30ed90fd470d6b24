"""The three forms of convolution as matrix products on staged blocks. Vectors run along the windows."""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine import gemm
from gradloom.engine.gemm import ROWS, vector_sizes
from gradloom.engine.kernels.builtin import Shared
from gradloom.engine.kernels.table_tile import ADDS_BIAS, ADDS_TO_C, DOT_COLUMNS, RECTIFIES, dot_tile, table_tile
from gradloom.engine.launch import Launch, Shape, Slot, Table, Write

from ..sliding import Axes, kernel_shape
from .parts import even_step, in_parts, wanted_items
from .staging import Grid, Staging, add_back, block_at, stage, unstage

_DEPTH = 160  # of one pass, so that the runs under a panel stay in the first-level cache
_BLOCK_BYTES = 320 << 10  # of the operand that stays in the second


def _cost(weight: Slot, windows: Slot) -> float:
    """Roughly the nanoseconds of a form. With few channels, moving them takes most of it."""
    return windows.size * (math.prod(weight.shape[1:]) + 20) * gemm.flop_cost(weight.dtype)


@Shared
def _multiply(
    rows: int, columns: int, depth: int, a: Any, a_row: int, b: Any, offsets: Any,
    bias: Any, flags: int, c: Any, c_row: int,
) -> None:  # fmt: skip
    """``table_tile`` for any size."""
    lanes, width = vector_sizes()
    j = 0
    while j < columns:
        rest = columns - j
        breadth = width - lanes if width < rest <= 2 * (width - lanes) else min(width, rest)  # a thin tile is slow
        for i in range(0, rows, ROWS):
            height, extra = min(ROWS, rows - i), bias[i if flags & ADDS_BIAS else 0 :]
            table_tile(
                height, breadth, depth, a[i * a_row :], a_row, b[j:], offsets, extra, flags, c[i * c_row + j :], c_row
            )
        j += breadth


def _gather_blocks(
    start: int, stop: int, data: Any, weight: Any, bias: Any, out: Any,
    staged: Any, layout: Shape, strips: Any, results: Any, out_layout: Shape, out_strips: Any,
    offsets: Any, grid: Shape, sizes: Shape, steps: Shape, flags: int,
) -> None:  # fmt: skip
    """An item is a block of windows for some of a group's filters."""
    groups, filters, channels, taps = sizes
    filter_step, channel_step, weight_filter, weight_channel = steps
    _, _, height, width, images, rows, columns = grid
    parts, is_contiguous = (filters + filter_step - 1) // filter_step, images == 1 and (rows == 1 or columns == width)
    for item in range(start, stop):
        group, k, block = item // parts % groups, item % parts * filter_step, block_at(item // parts // groups, grid)
        image, layer, row, column, _, _, _, run = block
        count, planes = min(filter_step, filters - k), out[(group * filters + k) * out_layout[0] :]
        target, target_row = results, out_layout[1]
        if is_contiguous:
            target, target_row = (
                planes[image * out_layout[2] + (layer * height + row) * width + column :],
                out_layout[0],
            )
        extra = bias[group * filters + k if flags & ADDS_BIAS else 0 :]
        for c in range(0, channels, channel_step):
            some = min(channel_step, channels - c)
            stage(data[(group * channels + c) * layout[0] :], some, block, staged, layout, strips)
            now = (ADDS_TO_C if c else flags & ADDS_BIAS) | (flags & RECTIFIES if c + some == channels else 0)
            left = weight[group * filters * channels * taps + k * weight_filter + c * weight_channel :]
            _multiply(count, run, some * taps, left, weight_filter, staged, offsets, extra, now, target, target_row)
        if not is_contiguous:
            unstage(planes, count, block, results, out_layout, out_strips)


def gather(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, axes: Axes, groups: int, rectify: bool, flips: bool
) -> Launch:
    """Convolve. With ``flips``, the weight's first two axes swap their roles and its taps are reversed."""
    filters, channels, taps = out.shape[1] // groups, data.shape[1] // groups, math.prod(kernel_shape(axes))
    cost, panel = _cost(weight, data if flips else out), gemm.panel_width(out.dtype)
    wanted = wanted_items(cost)
    pixels = min(max(out.size // filters // wanted, 3 * panel), 8 * panel if filters > 32 else 16 * panel)
    grid = Grid.of(out.shape[0], axes, pixels, out.dtype)
    source, target = Staging.of(data, axes, grid), Staging.of_windows(out, axes, grid)
    parts = max(min(wanted, 4) // (groups * grid.blocks), 1)
    filter_step = even_step(
        filters, min(-(-filters // parts), _BLOCK_BYTES // out.dtype.itemsize // target.pitch), ROWS
    )
    channel_step = even_step(channels, min(_DEPTH // taps, _BLOCK_BYTES // out.dtype.itemsize // source.pitch))
    weight_filter, weight_channel = (taps, filters * taps) if flips else (channels * taps, taps)
    runs = list(enumerate(source.taps[::-1] if flips else source.taps))
    offsets = [
        x for c in range(channel_step) for t, at in runs for x in (c * weight_channel + t, c * source.pitch + at)
    ]
    items = grid.blocks * groups * -(-filters // filter_step)
    return Launch(
        _gather_blocks,
        *(data.flat, weight.flat, (bias or weight).flat, Write(out.flat)),
        *(*source.arguments(channel_step), *target.arguments(filter_step), Table(offsets), grid),
        (groups, filters, channels, taps),
        (filter_step, channel_step, weight_filter, weight_channel),
        ADDS_BIAS * (bias is not None) | RECTIFIES * rectify,
        over=items,
        cost=cost / items + 100,
    )


def _scatter_blocks(
    start: int, stop: int, data: Any, weight: Any, bias: Any, out: Any,
    staged: Any, layout: Shape, strips: Any, sums: Any, out_layout: Shape, out_strips: Any,
    offsets: Any, runs: Any, grid: Shape, sizes: Shape, steps: Shape, has_bias: int,
) -> None:  # fmt: skip
    """An item is some channels of some whole images, since the blocks of one image overlap."""
    groups, filters, channels, blocks = sizes
    part_size, channel_step = steps
    parts, taps, (plane, pitch, image_step) = (channels + part_size - 1) // part_size, len(runs), out_layout[:3]
    for item in range(start, stop):
        which, group, first = item // parts // groups, item // parts % groups, item % parts * part_size
        last = min(first + part_size, channels)
        for image in range(which * grid[4], min((which + 1) * grid[4], grid[0])):
            for c in range(group * channels + first, group * channels + last):
                value, pixels = bias[c] if has_bias else 0.0, out[image * image_step + c * plane :]
                for i in range(plane):
                    pixels[i] = value
        for index in range(which * blocks, (which + 1) * blocks):
            block = block_at(index, grid)
            stage(data[group * filters * layout[0] :], filters, block, staged, layout, strips)
            for c in range(first, last, channel_step):
                some = min(channel_step, last - c)
                for i in range(some * pitch):
                    sums[i] = 0.0
                for tap in range(taps):
                    left, target = weight[(group * filters * channels + c) * taps + tap :], sums[runs[tap] :]
                    _multiply(some, block[7], filters, left, taps, staged, offsets, bias, ADDS_TO_C, target, pitch)
                add_back(out[(group * channels + c) * plane :], some, block, sums, out_layout, out_strips)


def scatter(data: Slot, weight: Slot, bias: Slot | None, out: Slot, axes: Axes, groups: int) -> Launch:
    """The transposed convolution as the adjoint of ``gather``'s steps, which multiplies no padding and no gaps."""
    filters, channels, taps = data.shape[1] // groups, out.shape[1] // groups, math.prod(kernel_shape(axes))
    cost, panel = _cost(weight, data) + 0.1 * out.size, gemm.panel_width(out.dtype)
    wanted = wanted_items(cost)
    pixels = min(data.size // filters // wanted, _BLOCK_BYTES // out.dtype.itemsize // filters, 8 * panel)
    grid = Grid.of(out.shape[0], axes, max(pixels, 3 * panel), out.dtype)
    source, target = Staging.of_windows(data, axes, grid), Staging.of(out, axes, grid)
    batches = -(-grid.batch // grid.images)
    part_size = even_step(channels, -(-channels // max(min(wanted, 8) // (batches * groups), 1)), ROWS)
    channel_step, items = min(2 * ROWS, part_size), batches * groups * -(-channels // part_size)
    offsets = [x for k in range(filters) for x in (k * channels * taps, k * source.pitch)]
    return Launch(
        _scatter_blocks,
        *(data.flat, weight.flat, (bias or weight).flat, Write(out.flat)),
        *(*source.arguments(filters), *target.arguments(channel_step), Table(offsets), Table(target.taps), grid),
        *((groups, filters, channels, grid.blocks // batches), (part_size, channel_step), int(bias is not None)),
        over=items,
        cost=cost / items + 100,
    )


@Shared
def _dots(
    rows: int, columns: int, depth: int, a: Any, a_row: int, b: Any, offsets: Any, adds: bool, c: Any, c_row: int
) -> None:
    """``dot_tile`` for any size."""
    lanes, width = vector_sizes()
    for j in range(0, columns, DOT_COLUMNS):
        for i in range(0, rows, width // lanes):
            height, breadth = min(width // lanes, rows - i), min(DOT_COLUMNS, columns - j)
            dot_tile(height, breadth, depth, a[i * a_row :], a_row, b, offsets[j:], adds, c[i * c_row + j :], c_row)


def _weight_blocks(
    start: int, stop: int, data: Any, heads: Any, sums: Any,
    staged: Any, layout: Shape, strips: Any, staged_heads: Any, head_layout: Shape, head_strips: Any,
    offsets: Any, grid: Shape, sizes: Shape, steps: Shape,
) -> None:  # fmt: skip
    """An item is some filters and channels of a group, summed over one part of the blocks."""
    groups, filters, channels, taps, blocks = sizes
    filter_step, part_size, channel_step = steps
    down, across, parts = (filters + filter_step - 1) // filter_step, (channels + part_size - 1) // part_size, len(sums)
    for item in range(start, stop):
        part, group = item // across // down // groups, item // across // down % groups
        k, first = item // across % down * filter_step, item % across * part_size
        count, last, begin = min(filter_step, filters - k), min(first + part_size, channels), part * blocks // parts
        for index in range(begin, (part + 1) * blocks // parts):
            block = block_at(index, grid)
            stage(heads[(group * filters + k) * head_layout[0] :], count, block, staged_heads, head_layout, head_strips)
            for c in range(first, last, channel_step):
                some, target = min(channel_step, last - c), sums[part][((group * filters + k) * channels + c) * taps :]
                stage(data[(group * channels + c) * layout[0] :], some, block, staged, layout, strips)
                adds, row = index > begin, channels * taps
                _dots(count, some * taps, block[7], staged_heads, head_layout[1], staged, offsets, adds, target, row)


def weights(data: Slot, heads: Slot, out: Slot, axes: Axes, groups: int) -> Iterator[Launch]:
    """The weight's gradient, as dot products of the heads with each tap's run."""
    filters, channels, taps = heads.shape[1] // groups, data.shape[1] // groups, math.prod(kernel_shape(axes))
    cost, panel = _cost(out, heads), gemm.panel_width(out.dtype)
    wanted = wanted_items(cost)
    pixels = min(max(heads.size // filters // wanted, 12 * panel), 16 * panel)
    grid = Grid.of(data.shape[0], axes, pixels, out.dtype)
    source, left = Staging.of(data, axes, grid), Staging.of_windows(heads, axes, grid)
    filter_step = even_step(filters, 3 * _BLOCK_BYTES // 2 // out.dtype.itemsize // left.pitch, 4)
    pieces = groups * -(-filters // filter_step)
    parts = max(min(wanted // pieces, grid.blocks, heads.size // heads.shape[1] // 256, (1 << 20) // out.size), 1)
    channel_step = min(DOT_COLUMNS // math.gcd(taps, DOT_COLUMNS), channels)
    part_size = even_step(channels, max(channels * pieces * parts // min(wanted, 16), 8), channel_step)
    offsets = [c * source.pitch + at for c in range(channel_step) for at in source.taps]
    (sums, finish), items = in_parts(out, parts), parts * pieces * -(-channels // part_size)
    yield Launch(
        _weight_blocks,
        *(data.flat, heads.flat, Write(sums), *source.arguments(channel_step), *left.arguments(filter_step)),
        *(Table(offsets), grid, (groups, filters, channels, taps, grid.blocks), (filter_step, part_size, channel_step)),
        over=items,
        cost=cost / items + 100,
    )
    yield from finish
