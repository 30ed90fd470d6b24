"""3x3 convolution by Winograd's F(4x4, 3x3), which multiplies a quarter as much. Vectors run along the channels.

Patches of 6x6 pixels and the filters are mapped to their values at 36 points, where convolving is a matrix product
over the channels. The points 0, ±3/4, ±3/2 and infinity round about a third as much as the usual whole numbers.

A point mixes a whole patch, so a result is rounded as coarsely as the largest in its tile. One more product, of sums of
squares, tells how coarsely, and ``doubts`` picks the results that must be summed directly instead.
"""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine.compiler.builtin import Builtin, Shared
from gradloom.engine.compiler.kernel_types import Span, Vector
from gradloom.engine.launch import DType, Launch, Scratch, Shape, Slot, Write
from gradloom.engine.simd import gemm
from gradloom.engine.simd.gemm import NO_ADDEND, ROWS, vector_sizes
from gradloom.engine.simd.tile import prefetch, tile
from gradloom.engine.simd.vectors import add, filled, linear_map, load, load_row, multiply_add, store, where_beats
from gradloom.ops.families.parts import even_step, wanted_items

from .doubts import convolve_row, doubtful_rows, mend_weights
from .sliding import Axes, Axis, image_shape, windows_shape
from .staging import Grid, block_at, cache_lines, covering, fetch

TILE, _PATCH, _POINTS, TAPS = 4, 6, 36, 9
_ENERGY, PRODUCTS = _POINTS, _POINTS + 1  # the sums of squares follow the points, and are multiplied as they are
DEPTH = 64  # channels that are summed in one run, which bounds the rounding error
_CACHED_WEIGHTS = 80 * 80

_DATA = (
    (81 / 64, 0, -45 / 16, 0, 1, 0),
    (0, -27 / 16, -9 / 4, 3 / 4, 1, 0),
    (0, 27 / 16, -9 / 4, -3 / 4, 1, 0),
    (0, -27 / 32, -9 / 16, 3 / 2, 1, 0),
    (0, 27 / 32, -9 / 16, -3 / 2, 1, 0),
    (0, 81 / 64, 0, -45 / 16, 0, 1),
)
_FINITE = (0, 3 / 4, -3 / 4, 3 / 2, -3 / 2)
_HEADS = (*(tuple(x**n for n in range(TILE)) for x in _FINITE), (0, 0, 0, 1))
_FILTER = (*(tuple(x**n / math.prod(x - y for y in _FINITE if y != x) for n in range(3)) for x in _FINITE), (0, 0, 1))

_filter_to_points, _points_to_filter = linear_map(_FILTER), linear_map(tuple(zip(*_FILTER, strict=True)))
_points_to_tile = linear_map(tuple(zip(*_HEADS, strict=True)))


def _energy(array: Span, at: int, step: int, count: int) -> Vector:
    """The sum of the squares of some vectors."""
    total = filled(0, 0.0)
    for i in range(count):
        values = load(array, at + i * step)
        total = multiply_add(values, values, total)
    return total


def _transform(to_points: Builtin, reach: int) -> Shared:
    def transform(
        array: Any, channels: int, image: Shape, block: Shape, band: Any, out: Any, point_step: int, tile_step: int
    ) -> None:
        """Map a block's patches to ``out[point * point_step + tile * tile_step + channel]``."""
        image_step, height, width, pad_y, pad_x, is_blocked = image
        first, _, row, column, images, rows, columns, _ = block
        lanes, _ = vector_sizes()
        top, left = row * TILE - pad_y, column * TILE - pad_x
        lines, span = (rows - 1) * TILE + reach, (columns - 1) * TILE + reach
        y0, y1, x0, x1 = max(top, 0), min(top + lines, height), max(left, 0), min(left + span, width)
        pitch, half = max(x1 - x0, 0) * lanes, band[lines * span * lanes :]
        energies = half[_PATCH * span * lanes :]  # of each column of a row of patches
        for i in range((lines + _PATCH + 1) * span * lanes):
            band[i] = 0.0  # the padding is never overwritten
        for n in range(images):
            for c in range(0, channels, lanes):
                count, origin = min(lanes, channels - c), (first + n) * image_step + c * height * width
                together = max(y1 - y0, 1) if x1 - x0 == width else 1
                for y in range(y0, y1 if pitch else y0, together):
                    pixel, target = y * width + x0, band[(y - top) * pitch :]
                    if is_blocked:
                        for at in range(0, together * pitch, lanes):
                            store(target, at, load(array, origin + pixel * lanes + at))
                    else:
                        gemm.transpose(
                            count, together * (x1 - x0), array[origin + pixel :], height * width, target, lanes
                        )
                for i in range(rows):
                    for x in range(x1 - x0):
                        at, to = i * TILE * pitch + x * lanes, (x + x0 - left) * lanes
                        energy = _energy(band, at, pitch, reach)
                        to_points(band, at, pitch, half, to, span * lanes)
                        store(energies, to, energy)
                    tiles = out[(n * rows + i) * columns * tile_step + c :]
                    for p in range(_PATCH):
                        for j in range(columns):
                            to = p * _PATCH * point_step + j * tile_step
                            to_points(half, (p * span + j * TILE) * lanes, lanes, tiles, to, point_step)
                    for j in range(columns):
                        energy = load(energies, j * TILE * lanes)
                        for x in range(1, reach):
                            energy = add(energy, load(energies, (j * TILE + x) * lanes))
                        store(tiles, _ENERGY * point_step + j * tile_step, energy)

    return Shared(transform)


transform_data, _transform_heads = _transform(linear_map(_DATA), _PATCH), _transform(linear_map(_HEADS), TILE)


@Shared
def to_pixels(
    points: Span, steps: Shape, block: Shape, n: int, shape: Shape, band: Span,
    data: Span, source: Shape, depth: int, taps: Span, tap_step: int,
) -> None:  # fmt: skip
    """Map a vector of filters back, for one image of a block. ``shape`` is the lines, their length and the filters.

    The last line of arguments is what the results are sums of: the data, and the filters' taps in panels.
    """
    (point_step, tile_step), (lines, length, filters), (lanes, _) = steps, shape, vector_sizes()
    first, _, row, column, _, rows, columns, _ = block
    top, left, span = row * TILE, column * TILE, columns * TILE
    pitch, half = length * lanes, band[rows * TILE * span * lanes :]
    for i in range(rows):
        tiles = points[(n * rows + i) * columns * tile_step :]
        for p in range(_PATCH):
            for j in range(columns):
                at, to = p * _PATCH * point_step + j * tile_step, (p * span + j * TILE) * lanes
                _points_to_tile(tiles, at, point_step, half, to, lanes)
        for x in range(0, pitch, lanes):
            _points_to_tile(half, x, span * lanes, band, i * TILE * pitch + x, pitch)
        for j in range(columns):
            y, x = i * TILE, j * TILE
            results, filled_part = band[y * pitch + x * lanes :], (min(TILE, lines - y), min(TILE, length - x), filters)
            doubted = doubtful_rows(
                results, pitch, filled_part, load(tiles, _ENERGY * point_step + j * tile_step), half
            )
            for line in range(TILE if doubted else 0):
                if doubted >> line & 1:
                    convolve_row(
                        results[line * pitch :], filled_part[1],
                        data[(first + n) * source[0] :], (depth, source[1], source[2], source[5]),
                        top + y + line - source[3], left + x - source[4], taps, tap_step,
                    )  # fmt: skip


def pixels_of(block: Shape, image: Shape) -> Shape:
    """In a kernel: the top, the left, the lines and the length of a block's results."""
    top, left = block[2] * TILE, block[3] * TILE
    return top, left, min(block[5] * TILE, image[1] - top), min(block[6] * TILE, image[2] - left)


def _transform_back(
    points: Span, steps: Shape, bias: Span, has_bias: int, floor: float,
    band: Span, out: Span, channels: int, image: Shape, block: Shape,
    data: Span, source: Shape, depth: int, taps: Span, tap_step: int,
) -> None:  # fmt: skip
    (image_step, height, width), (lanes, panel) = image[:3], vector_sizes()
    top, left, lines, length = pixels_of(block, image)
    pitch, together = length * lanes, lines if length == width else 1
    for n in range(block[4]):
        for c in range(0, channels, lanes):
            count, own_taps = min(lanes, channels - c), taps[c // panel * panel * depth + c % panel :]
            to_pixels(
                points[c:], steps, block, n, (lines, length, count), band, data, source, depth, own_taps, tap_step
            )
            extra = load_row(bias, 0, channels if has_bias else 0, c, 1)
            for at in range(0, lines * pitch if has_bias or floor == 0 else 0, lanes):
                total = add(load(band, at), extra)
                store(band, at, where_beats(total, floor, total, floor))
            for y in range(0, lines, together):
                target = out[(block[0] + n) * image_step + (c * height + top + y) * width + left :]
                gemm.transpose(together * length, count, band[y * pitch :], lanes, target, height * width)


def _transform_filters(start: int, stop: int, weight: Any, out: Any, cells: Any, sizes: Shape, flips: int) -> None:
    """An item is one channel of a vector of filters. Each product's matrix, then each tap's, is laid out in panels."""
    (filters, channels), (lanes, width) = sizes, vector_sizes()
    filter_step, channel_step = (9, filters * 9) if flips else (channels * 9, 9)
    first, step, half, vectors = (
        8 * lanes if flips else 0,
        -lanes if flips else lanes,
        cells[9 * lanes :],
        width // lanes,
    )
    for i in range(9 * lanes):
        cells[i] = 0.0
    for item in range(start, stop):
        panel, c, lane = item // vectors // channels, item // vectors % channels, item % vectors * lanes
        k = panel * width + lane
        if k < filters:
            gemm.transpose(
                min(lanes, filters - k), 9, weight[k * filter_step + c * channel_step :], filter_step, cells, lanes
            )
            for j in range(3):
                _filter_to_points(cells, first + j * step, 3 * step, half, j * lanes, 3 * lanes)
            point_step = len(out) // (PRODUCTS + TAPS)
            for p in range(_PATCH):
                _filter_to_points(half, p * 3 * lanes, lanes, out, p * _PATCH * point_step + item * lanes, point_step)
            store(out, _ENERGY * point_step + item * lanes, _energy(cells, 0, lanes, TAPS))
            for tap in range(TAPS):
                store(out, (PRODUCTS + tap) * point_step + item * lanes, load(cells, first + tap * step))


def _ahead(block: Shape, image: Shape, channels: int) -> Shape:
    """A block of some channels, for ``fetch``."""
    image_step, height, width = image[:3]
    return block[0] * image_step + (block[2] * width + block[3]) * TILE, height * width, channels


@Shared
def _multiply(
    rows: int, columns: int, depth: int, a: Any, a_row: int, a_step: int, b: Any, b_step: int, adds: bool,
    c: Any, c_row: int, coming: Any, size: int,
) -> None:  # fmt: skip
    """The product with one panel, while the first elements of the coming operand are fetched."""
    lanes, _ = vector_sizes()
    at, share = 0, size * ROWS // (rows + ROWS - 1) + 1
    for i in range(0, rows, ROWS):
        until = min(at + share, size)
        while at < until:
            prefetch(coming, at)
            at += max(lanes, 8)
        target = c[i * c_row :]
        tile(
            min(ROWS, rows - i),
            columns,
            depth,
            a[i * a_row :],
            a_row,
            a_step,
            b,
            b_step,
            target,
            c_row if adds else NO_ADDEND,
            target,
            c_row,
        )


def _convolve_blocks(
    start: int, stop: int, data: Any, filters: Any, bias: Any, out: Any, band: Any, points: Any,
    grid: Shape, source: Shape, target: Shape, lines: Any, out_lines: Any, sizes: Shape, steps: Shape, floor: float,
) -> None:  # fmt: skip
    """An item is a run of blocks for some filters. A point's product overwrites the data of the point before."""
    (total, channels, has_bias, blocks, parts), (filter_step, tile_step) = sizes, steps
    (_, width), point_step, half = vector_sizes(), len(points) // (PRODUCTS + 1), PRODUCTS // 2
    matrix = len(filters) // (PRODUCTS + TAPS)
    for item in range(start, stop):
        part, first = item % parts, item // parts * filter_step
        count, end = min(filter_step, total - first), (part + 1) * blocks // parts
        own, extra = out[first * target[1] * target[2] :], bias[first * has_bias :]
        for index in range(part * blocks // parts, end):
            block = block_at(index, grid)
            coming = _ahead(block_at(index + 1, grid), source, channels * (index + 1 < end))
            transform_data(data, channels, source, block, band, points[point_step:], point_step, tile_step)
            for p in range(PRODUCTS):
                if p < half:
                    fetch(data, lines, coming, p, half)
                else:
                    fetch(own, out_lines, _ahead(block, target, count), p - half, PRODUCTS - half)
                for k in range(0, count, width):
                    for c in range(0, channels, DEPTH):
                        depth = min(DEPTH, channels - c)
                        panel = filters[p * matrix + (first + k) * channels + c * width :]
                        _multiply(
                            block[4] * block[5] * block[6], min(width, count - k), depth,
                            points[(p + 1) * point_step + c :], tile_step, 1, panel, width,
                            c > 0, points[p * point_step + k :], tile_step, panel[depth * width :], DEPTH * width,
                        )  # fmt: skip
            _transform_back(
                points, (point_step, tile_step), extra, has_bias, floor, band, own, count, target, block,
                data, source, channels, filters[PRODUCTS * matrix + first * channels :], matrix,
            )  # fmt: skip


def tile_count(batch: int, axes: Axes) -> int:
    return batch * math.prod(-(-axis.windows // TILE) for axis in axes)


def grid_of(batch: int, axes: Axes, tiles: int) -> Grid:
    height, width = (-(-axis.windows // TILE) for axis in axes[1:])
    columns = width if width <= tiles // 2 else even_step(width, tiles // min(height, 3), 4)
    rows = even_step(height, tiles // columns)
    images = even_step(batch, tiles // (rows * columns)) if (rows, columns) == (height, width) else 1
    return Grid(batch, 1, height, width, images, rows, columns)


def odd_vectors(size: int, dtype: DType) -> int:
    """An odd number of vectors that holds a size, so that rows so far apart do not evict one another."""
    lanes = gemm.lanes_of(dtype)
    return (-(-size // lanes) | 1) * lanes


def whole_vectors(size: int, dtype: DType) -> int:
    return -(-size // gemm.lanes_of(dtype)) * gemm.lanes_of(dtype)


def band_for(grid: Grid, dtype: DType) -> Scratch:
    return Scratch(((grid.rows * TILE + 2 + _PATCH + 1) * (grid.columns * TILE + 2) * gemm.lanes_of(dtype),), dtype)


def _geometry(data: Slot, windows: Slot, axes: Axes, grid: Grid) -> tuple[Any, ...]:
    """The grid, the layouts of the two arrays, and the cache lines of a block in each."""
    patches = Axis(), *(axis._replace(taps=_PATCH, stride=TILE) for axis in axes[1:])
    tiles = Axis(), *(Axis(axis.windows, taps=TILE, stride=TILE) for axis in axes[1:])
    pairs = (data, patches), (windows, tiles)
    layouts = [
        (math.prod(x.shape[1:]), down.size, across.size, down.pad, across.pad, 0) for x, (_, down, across) in pairs
    ]
    return grid, *layouts, *(cache_lines(x, each, grid) for x, each in pairs)


def tile_cost(filters: int, channels: int, dtype: DType) -> float:
    return PRODUCTS * (filters * channels + 12 * (filters + channels)) * gemm.flop_cost(dtype)


def _panel_elements(filters: int, channels: int, dtype: DType) -> int:
    return -(-filters // gemm.panel_width(dtype)) * gemm.panel_width(dtype) * channels


def transformed_size(filters: int, channels: int, dtype: DType) -> int:
    return (PRODUCTS + TAPS) * odd_vectors(_panel_elements(filters, channels, dtype), dtype)


def transforming(weight: Slot, out: Slot, filters: int, channels: int, flips: bool) -> Launch:
    lanes = gemm.lanes_of(out.dtype)
    arguments = weight.flat, Write(out), Scratch((27 * lanes,), out.dtype), (filters, channels), int(flips)
    return Launch(_transform_filters, *arguments, over=_panel_elements(filters, channels, out.dtype) // lanes, cost=60)


def convolve(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, axes: Axes, rectify: bool, flips: bool
) -> Iterator[Launch]:
    """With ``flips``, the weight's first two axes swap their roles and its taps are reversed."""
    (batch, channels), filters, dtype = data.shape[:2], out.shape[1], out.dtype
    width, transformed = gemm.panel_width(dtype), out.temporary(transformed_size(filters, channels, dtype))
    yield transforming(weight, transformed, filters, channels, flips)
    tiles, cost = tile_count(batch, axes), tile_cost(filters, channels, dtype)
    wanted, is_large = wanted_items(tiles * cost), filters * channels > _CACHED_WEIGHTS
    # Every block reads all its filters, so where those outgrow the cache, blocks are large and the filters are split.
    grid = grid_of(batch, axes, 96 if is_large else min(max(tiles // min(wanted, 4), 12), 32))
    filter_step = even_step(filters, max(filters * grid.blocks // min(wanted, 4), width), width)
    tile_step, down = whole_vectors(max(filter_step, channels), dtype), -(-filters // filter_step)
    points = Scratch(((PRODUCTS + 1) * odd_vectors(grid.pixels * tile_step, dtype),), dtype)
    parts = min(-(-wanted // down), grid.blocks)
    launch = Launch(
        _convolve_blocks,
        *(data.flat, transformed, (bias or weight).flat, Write(out.flat), band_for(grid, dtype), points),
        *_geometry(data, out, axes, grid),
        *((filters, channels, int(bias is not None), grid.blocks, parts), (filter_step, tile_step)),
        0.0 if rectify else -math.inf,
        over=parts * down,
        cost=cost * tiles / parts / down,
    )
    launch.covers = covering(axes, grid, TILE, (parts, 1, parts), (1, filters, filter_step))
    yield launch


def _weight_blocks(
    start: int, stop: int, data: Any, heads: Any, sums: Any, band: Any, points: Any, head_points: Any,
    grid: Shape, source: Shape, target: Shape, lines: Any, head_lines: Any, sizes: Shape, steps: Shape,
) -> None:  # fmt: skip
    """An item is some filters and channels, summed over one part of the blocks, in a matrix for each point."""
    filters, channels, blocks, parts = sizes
    filter_step, channel_step = steps
    down, across = (filters + filter_step - 1) // filter_step, (channels + channel_step - 1) // channel_step
    (_, width), step, head_step = vector_sizes(), len(points) // PRODUCTS, len(head_points) // PRODUCTS
    for item in range(start, stop):
        part, k, c = item // across // down, item // across % down * filter_step, item % across * channel_step
        count, some, begin = min(filter_step, filters - k), min(channel_step, channels - c), part * blocks // parts
        own, own_heads = data[c * source[1] * source[2] :], heads[k * target[1] * target[2] :]
        end = (part + 1) * blocks // parts
        for index in range(begin, end):
            block, coming, goes_on = block_at(index, grid), block_at(index + 1, grid), index + 1 < end
            transform_data(own, some, source, block, band, points, step, channel_step)
            _transform_heads(own_heads, count, target, block, band, head_points, head_step, filter_step)
            for p in range(PRODUCTS):
                fetch(own, lines, _ahead(coming, source, some * goes_on), p, PRODUCTS)
                fetch(own_heads, head_lines, _ahead(coming, target, count * goes_on), p, PRODUCTS)
                for j in range(0, some, width):
                    _multiply(
                        count, min(width, some - j), block[4] * block[5] * block[6],
                        head_points[p * head_step :], 1, filter_step, points[p * step + j :], channel_step,
                        index > begin, sums[item, p][j:], channel_step, points[(p + 1) * step :], 0 if j else step,
                    )  # fmt: skip


def _finish_weights(
    start: int, stop: int, sums: Span, data: Span, heads: Span, out: Span, cells: Span,
    sizes: Shape, steps: Shape, pads: Shape,
) -> None:  # fmt: skip
    """An item is a filter."""
    (filters, channels, _, parts), (filter_step, channel_step), (lanes, _) = sizes, steps, vector_sizes()
    down, across = (filters + filter_step - 1) // filter_step, (channels + channel_step - 1) // channel_step
    totals, half, taps = cells[27 * lanes :], cells[9 * lanes :], cells
    for k in range(start, stop):
        for piece in range(across):
            some = min(channel_step, channels - piece * channel_step)
            for i in range(PRODUCTS * channel_step):
                totals[i] = 0.0
            for part in range(parts):
                for p in range(PRODUCTS):
                    row = sums[(part * down + k // filter_step) * across + piece, p]
                    for c in range(0, some, lanes):
                        term = load_row(row, k % filter_step * channel_step, some, c, 1)
                        at = p * channel_step + c
                        store(totals, at, add(load(totals, at), term))
            for c in range(0, some, lanes):
                for p in range(_PATCH):
                    _points_to_filter(totals, p * _PATCH * channel_step + c, channel_step, half, p * 3 * lanes, lanes)
                for j in range(3):
                    _points_to_filter(half, j * lanes, 3 * lanes, taps, j * lanes, 3 * lanes)
                first, count = piece * channel_step + c, min(lanes, some - c)
                energy = load(totals, _ENERGY * channel_step + c)
                mend_weights(taps, count, energy, half, data, first, heads, k, pads)
                gemm.transpose(TAPS, count, taps, lanes, out[(k * channels + first) * TAPS :], TAPS)


def weights(data: Slot, heads: Slot, out: Slot, axes: Axes) -> Iterator[Launch]:
    (filters, channels), batch, dtype = out.shape[:2], data.shape[0], out.dtype
    steps = filter_step, channel_step = tuple(whole_vectors(even_step(n, 128), dtype) for n in (filters, channels))
    tiles, cost = tile_count(batch, axes), tile_cost(filters, channels, dtype)
    grid, pieces = grid_of(batch, axes, 64), -(-filters // filter_step) * -(-channels // channel_step)
    parts = min(max(wanted_items(tiles * cost) // 4, 2) // pieces, grid.blocks) or 1
    sums = out.temporary(parts * pieces, PRODUCTS, odd_vectors(filter_step * channel_step, dtype))
    points = [
        Scratch((PRODUCTS * odd_vectors(grid.pixels * step, dtype),), dtype) for step in (channel_step, filter_step)
    ]
    sizes = filters, channels, grid.blocks, parts
    arguments = data.flat, heads.flat, Write(sums), band_for(grid, dtype), *points, *_geometry(data, heads, axes, grid)
    yield Launch(_weight_blocks, *arguments, sizes, steps, over=parts * pieces, cost=tiles * cost / parts / pieces)
    cells = Scratch((27 * gemm.lanes_of(dtype) + PRODUCTS * channel_step,), dtype)
    images = [x.reshape(*x.shape[:2], *shape(axes)[1:]) for x, shape in ((data, image_shape), (heads, windows_shape))]
    arguments = sums, *images, Write(out.flat), cells, sizes, steps, (axes[1].pad, axes[2].pad)
    yield Launch(_finish_weights, *arguments, over=filters, cost=channels * (4 * (parts + 1) + tiles / 50))
