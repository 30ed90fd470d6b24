"""The three forms of convolution as matrix products on staged blocks. Vectors run along the windows."""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine.compiler.builtin import Shared
from gradloom.engine.launch import Launch, Shape, Slot, Table, Write
from gradloom.engine.simd import gemm
from gradloom.engine.simd.gemm import ROWS, vector_sizes
from gradloom.engine.simd.table_tile import ADDS_BIAS, ADDS_TO_C, DOT_COLUMNS, RECTIFIES, dot_tile, table_tile
from gradloom.ops.codegen.loops import copy_launch
from gradloom.ops.core.window import Window
from gradloom.ops.families.parts import even_step, in_parts, wanted_items

from .sliding import Axes, kernel_shape
from .staging import Grid, Staging, add_back, block_at, corner_of, covering, fetch, stage, unstage

_DEPTH = 160  # of one pass, so that the runs under a panel stay in the first-level cache
_BLOCK_BYTES = 320 << 10  # of the operand that stays in the second


def _cost(weight: Slot, windows: Slot) -> float:
    """Roughly the nanoseconds of a form. With few channels, moving them takes most of it."""
    return windows.size * (math.prod(weight.shape[1:]) + 20) * gemm.flop_cost(weight.dtype)


@Shared
def _multiply(
    rows: int, columns: int, depth: int, a: Any, a_row: int, b: Any, offsets: Any,
    bias: Any, flags: int, c: Any, c_row: int, array: Any, lines: Any, ahead: Shape,
) -> None:  # fmt: skip
    """``table_tile`` for any size, while a block is fetched."""
    lanes, width = vector_sizes()
    j, turn, turns = 0, 0, (rows + ROWS - 1) // ROWS * ((columns + width - 1) // width)
    while j < columns:
        rest = columns - j
        breadth = width - lanes if width < rest <= 2 * (width - lanes) else min(width, rest)  # a thin tile is slow
        for i in range(0, rows, ROWS):
            fetch(array, lines, ahead, turn, turns)
            height, extra, turn = min(ROWS, rows - i), bias[i if flags & ADDS_BIAS else 0 :], turn + 1
            table_tile(
                height, breadth, depth, a[i * a_row :], a_row, b[j:], offsets, extra, flags, c[i * c_row + j :], c_row
            )
        j += breadth


def _next_channels(c: int, first: int, last: int, step: int, index: int, end: int, grid: Shape, layout: Shape) -> Shape:
    """What is staged after the channels before ``c`` of a block, for ``fetch``."""
    if c >= last:
        c, index = first, index + 1
    return (
        corner_of(block_at(index, grid), layout) + c * layout[0],
        layout[0],
        min(step, last - c) if index < end else 0,
    )


def _gather_blocks(
    start: int, stop: int, data: Any, weight: Any, bias: Any, out: Any,
    staged: Any, layout: Shape, strips: Any, lines: Any, results: Any, out_layout: Shape, out_strips: Any, _: Any,
    offsets: Any, grid: Shape, sizes: Shape, steps: Shape, flags: int,
) -> None:  # fmt: skip
    """An item is one part of the blocks for some of a group's filters."""
    groups, filters, channels, taps, blocks, parts = sizes
    filter_step, channel_step, weight_filter, weight_channel = steps
    width, images, rows, columns = grid[3:]
    down, is_contiguous = (filters + filter_step - 1) // filter_step, images == 1 and (rows == 1 or columns == width)
    for item in range(start, stop):
        part, group, k = item // down // groups, item // down % groups, item % down * filter_step
        count, planes = min(filter_step, filters - k), out[(group * filters + k) * out_layout[0] :]
        own, extra = data[group * channels * layout[0] :], bias[group * filters + k if flags & ADDS_BIAS else 0 :]
        end = (part + 1) * blocks // parts
        for index in range(part * blocks // parts, end):
            block, target, target_row = block_at(index, grid), results, out_layout[1]
            if is_contiguous:
                target, target_row = planes[corner_of(block, out_layout) :], out_layout[0]
            for c in range(0, channels, channel_step):
                some = min(channel_step, channels - c)
                stage(own[c * layout[0] :], some, block, staged, layout, strips)
                _multiply(
                    count, block[7], some * taps,
                    weight[group * filters * channels * taps + k * weight_filter + c * weight_channel :], weight_filter,
                    staged, offsets, extra,
                    (ADDS_TO_C if c else flags & ADDS_BIAS) | (flags & RECTIFIES if c + some == channels else 0),
                    target, target_row,
                    own, lines, _next_channels(c + some, 0, channels, channel_step, index, end, grid, layout),
                )  # fmt: skip
            if not is_contiguous:
                unstage(planes, count, block, results, out_layout, out_strips)


def _gathering(data: Slot, out: Slot, axes: Axes, groups: int, cost: float) -> tuple[Grid, Staging, int]:
    """The blocks, where the data's are staged, and how many channels are summed in one run."""
    filters, channels, taps = out.shape[1] // groups, data.shape[1] // groups, math.prod(kernel_shape(axes))
    panel = gemm.panel_width(out.dtype)
    pixels = min(max(out.size // filters // wanted_items(cost), 3 * panel), 8 * panel if filters > 32 else 16 * panel)
    grid = Grid.of(out.shape[0], axes, pixels, out.dtype)
    source = Staging.of(data, axes, grid)
    return grid, source, even_step(channels, min(_DEPTH // taps, _BLOCK_BYTES // out.dtype.itemsize // source.pitch))


def channels_per_run(data: Slot, weight: Slot, out: Slot, axes: Axes) -> int:
    """For a kernel that is to round as ``gather`` does with one group."""
    return _gathering(data, out, axes, 1, _cost(weight, out))[2]


def gather(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, axes: Axes, groups: int, rectify: bool, flips: bool
) -> Launch:
    """Convolve. With ``flips``, the weight's first two axes swap their roles and its taps are reversed."""
    filters, channels, taps = out.shape[1] // groups, data.shape[1] // groups, math.prod(kernel_shape(axes))
    cost = _cost(weight, data if flips else out)
    grid, source, channel_step = _gathering(data, out, axes, groups, cost)
    wanted, target = wanted_items(cost), Staging.of_windows(out, axes, grid)
    down = max(min(wanted, 4) // (groups * grid.blocks), 1)
    filter_step = even_step(filters, min(-(-filters // down), _BLOCK_BYTES // out.dtype.itemsize // target.pitch), ROWS)
    weight_filter, weight_channel = (taps, filters * taps) if flips else (channels * taps, taps)
    runs = list(enumerate(source.taps[::-1] if flips else source.taps))
    offsets = [
        x for c in range(channel_step) for t, at in runs for x in (c * weight_channel + t, c * source.pitch + at)
    ]
    pieces = groups * -(-filters // filter_step)
    parts = min(-(-wanted // pieces), grid.blocks)
    items = parts * pieces
    launch = Launch(
        _gather_blocks,
        *(data.flat, weight.flat, (bias or weight).flat, Write(out.flat)),
        *(*source.arguments(channel_step), *target.arguments(filter_step), Table(offsets), grid),
        (groups, filters, channels, taps, grid.blocks, parts),
        (filter_step, channel_step, weight_filter, weight_channel),
        ADDS_BIAS * (bias is not None) | RECTIFIES * rectify,
        over=items,
        cost=cost / items + 100,
    )
    launch.covers = covering(axes, grid, 1, (parts, pieces, 1), (groups, filters, filter_step))
    return launch


def _scatter_blocks(
    start: int, stop: int, data: Any, weight: Any, bias: Any, out: Any,
    staged: Any, layout: Shape, strips: Any, lines: Any, sums: Any, out_layout: Shape, out_strips: Any, out_lines: Any,
    offsets: Any, products: Any, grid: Shape, sizes: Shape, steps: Shape, has_bias: int,
) -> None:  # fmt: skip
    """An item is some channels of some whole images, since the blocks of one image overlap."""
    groups, filters, channels, taps, blocks = sizes
    part_size, channel_step, rows, weight_row, sum_row = steps
    parts, (plane, pitch, image_step) = (channels + part_size - 1) // part_size, out_layout[:3]
    for item in range(start, stop):
        which, group = item // parts // groups, item // parts % groups
        first, end = group * channels + item % parts * part_size, (which + 1) * blocks
        last, own = min(first + part_size, (group + 1) * channels), data[group * filters * layout[0] :]
        for index in range(which * blocks, end):
            block = block_at(index, grid)
            stage(own, filters, block, staged, layout, strips)
            for c in range(first, last, channel_step):
                some = min(channel_step, last - c)
                for i in range(some * pitch):
                    sums[i] = 0.0
                for p in range(0, len(products), 2):
                    array, near, ahead = (
                        out,
                        out_lines,
                        (corner_of(block, out_layout) + c * plane, plane, 0 if p else some),
                    )
                    if p + 2 == len(products) and c + some == last and index + 1 < end:
                        array, near, ahead = (
                            own,
                            lines,
                            (corner_of(block_at(index + 1, grid), layout), layout[0], filters),
                        )
                    _multiply(
                        some * rows, block[7], filters, weight[c * taps * filters + products[p] :], weight_row,
                        staged, offsets, bias, ADDS_TO_C, sums[products[p + 1] :], sum_row, array, near, ahead,
                    )  # fmt: skip
                for n in range(block[4] * some if index == which * blocks else 0):
                    value = bias[c + n % some] if has_bias else 0.0
                    pixels = out[(block[0] + n // some) * image_step + (c + n % some) * plane :]
                    for i in range(plane):
                        pixels[i] = value
                add_back(out[c * plane :], some, block, sums, out_layout, out_strips)


def scatter(data: Slot, weight: Slot, bias: Slot | None, out: Slot, axes: Axes, groups: int) -> Iterator[Launch]:
    """The transposed convolution as the adjoint of ``gather``'s steps, which multiplies no padding and no gaps."""
    filters, channels, taps = data.shape[1] // groups, out.shape[1] // groups, math.prod(kernel_shape(axes))
    by_tap = weight.temporary(groups, channels * taps, filters)
    swapped = Window(by_tap.shape, (filters * channels * taps, 1, channels * taps)).on(weight)
    yield copy_launch(by_tap.shape, swapped, Window.over(by_tap, by_tap.shape))
    cost, panel = _cost(weight, data) + 0.1 * out.size, gemm.panel_width(out.dtype)
    wanted, room = wanted_items(cost), _BLOCK_BYTES // out.dtype.itemsize
    pixels = min(data.size // data.shape[1] // wanted, room // filters, 8 * panel)
    grid = Grid.of(out.shape[0], axes, max(pixels, 3 * panel), out.dtype)
    source, target = Staging.of_windows(data, axes, grid), Staging.of(out, axes, grid)
    batches = -(-grid.batch // grid.images)
    part_size = even_step(channels, -(-channels // max(min(wanted, 8) // (batches * groups), 1)), ROWS)
    if channels < min(axes[2].taps, ROWS):  # a tile's rows are the taps of one kernel row, and else channels
        rows = 1, axes[2].taps, filters, target.strip
    else:
        rows = even_step(part_size, min(room // 2 // target.pitch, 8 * ROWS), ROWS), 1, taps * filters, target.pitch
    products = [x for tap in range(0, taps, rows[1]) for x in (tap * filters, target.taps[tap])]
    offsets, items = (
        [x for k in range(filters) for x in (k, k * source.pitch)],
        batches * groups * -(-channels // part_size),
    )
    yield Launch(
        _scatter_blocks,
        *(data.flat, by_tap.flat, (bias or by_tap).flat, Write(out.flat)),
        *(*source.arguments(filters), *target.arguments(rows[0]), Table(offsets), Table(products), grid),
        *((groups, filters, channels, taps, grid.blocks // batches), (part_size, *rows), int(bias is not None)),
        over=items,
        cost=cost / items + 100,
    )


@Shared
def _dots(
    rows: int, columns: int, depth: int, a: Any, a_row: int, b: Any, offsets: Any, adds: bool, c: Any, c_row: int,
    array: Any, lines: Any, ahead: Shape,
) -> None:  # fmt: skip
    """``dot_tile`` for any size, while a block is fetched."""
    lanes, width = vector_sizes()
    most = width // lanes
    turn, turns = 0, (rows + most - 1) // most * ((columns + DOT_COLUMNS - 1) // DOT_COLUMNS)
    for j in range(0, columns, DOT_COLUMNS):
        for i in range(0, rows, most):
            fetch(array, lines, ahead, turn, turns)
            height, breadth, turn = min(most, rows - i), min(DOT_COLUMNS, columns - j), turn + 1
            dot_tile(height, breadth, depth, a[i * a_row :], a_row, b, offsets[j:], adds, c[i * c_row + j :], c_row)


def _weight_blocks(
    start: int, stop: int, data: Any, heads: Any, sums: Any, staged: Any, layout: Shape, strips: Any, lines: Any,
    staged_heads: Any, head_layout: Shape, head_strips: Any, head_lines: Any,
    offsets: Any, grid: Shape, sizes: Shape, steps: Shape,
) -> None:  # fmt: skip
    """An item is some filters and channels of a group, summed over one part of the blocks."""
    groups, filters, channels, taps, blocks = sizes
    filter_step, part_size, channel_step = steps
    down, across, parts = (filters + filter_step - 1) // filter_step, (channels + part_size - 1) // part_size, len(sums)
    for item in range(start, stop):
        part, group = item // across // down // groups, item // across // down % groups
        k, first = item // across % down * filter_step, item % across * part_size
        count, last = min(filter_step, filters - k), min(first + part_size, channels)
        own, own_heads = data[group * channels * layout[0] :], heads[(group * filters + k) * head_layout[0] :]
        begin, end = part * blocks // parts, (part + 1) * blocks // parts
        for index in range(begin, end):
            block = block_at(index, grid)
            stage(own_heads, count, block, staged_heads, head_layout, head_strips)
            for c in range(first, last, channel_step):
                some = min(channel_step, last - c)
                stage(own[c * layout[0] :], some, block, staged, layout, strips)
                array, near, ahead = (
                    own,
                    lines,
                    _next_channels(c + some, first, last, channel_step, index, end, grid, layout),
                )
                if c + some == last and index + 1 < end:
                    array, near, ahead = (
                        own_heads,
                        head_lines,
                        _next_channels(count, 0, count, count, index, end, grid, head_layout),
                    )
                _dots(
                    count, some * taps, block[7], staged_heads, head_layout[1], staged, offsets, index > begin,
                    sums[part][((group * filters + k) * channels + c) * taps :], channels * taps, array, near, ahead,
                )  # fmt: skip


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
    (sums, finish), items = in_parts(out.flat, parts), parts * pieces * -(-channels // part_size)
    yield Launch(
        _weight_blocks,
        *(data.flat, heads.flat, Write(sums), *source.arguments(channel_step), *left.arguments(filter_step)),
        *(Table(offsets), grid, (groups, filters, channels, taps, grid.blocks), (filter_step, part_size, channel_step)),
        over=items,
        cost=cost / items + 100,
    )
    yield from finish
