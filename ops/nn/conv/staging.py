"""Copies a block of an image so that each tap of its windows reads one contiguous run.

A block is some rows and columns of windows in one slice of several images. A line is one row of them in all its
images, and a strip is the lines under one tap. Taps that differ only by whole lines share a strip, so a 3x3 kernel
copies the image three times, not nine, and no vector lane is spent on padding however narrow the image is.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gradloom.engine.compiler.builtin import Shared
from gradloom.engine.launch import DType, Scratch, Shape, Slot, Table
from gradloom.engine.simd.gemm import lanes_of, vector_sizes
from gradloom.engine.simd.tile import prefetch
from gradloom.engine.simd.vectors import add_to_row, load_row, store, store_row
from gradloom.ops.families.parts import even_step

from .sliding import Axes, Axis, image_shape, windows_shape

_STRIP_WORDS = 5
_CHANNELS_AT_ONCE = 3  # they share a strip's arithmetic, and stay in cache for the next
_MOST_LINES = 1024


class Grid(NamedTuple):
    """All the windows, and how many of them make a block."""

    batch: int
    depth: int
    height: int
    width: int
    images: int
    rows: int
    columns: int

    @staticmethod
    def of(batch: int, axes: Axes, pixels: int, dtype: DType) -> "Grid":
        """Blocks of about so many windows."""
        (depth, height, width), lanes = windows_shape(axes), lanes_of(dtype)
        least_rows = min(height, 4 if axes[1].taps > 1 else 1)  # so that strips are worth sharing
        columns = width if width * least_rows <= 2 * pixels else even_step(width, pixels // least_rows, lanes)
        most = max(pixels // columns, least_rows)

        def vectors(rows: int) -> float:
            return (
                height // rows * (-(-rows * columns // lanes) + 1)
                + -(-(height % rows) * columns // lanes)
                + (height % rows > 0)
            )

        rows = min(range(min(most, height), min(most, height) * 2 // 3, -1), key=vectors)
        most = max(min(pixels // (rows * columns), batch), 1) if (rows, columns) == (height, width) else 1
        images = min(range(most, most // 2, -1), key=lambda n: -(-batch // n) * (-(-n * rows * columns // lanes) + 1))
        return Grid(batch, depth, height, width, images, rows, columns)

    @property
    def pixels(self) -> int:
        return self.images * self.rows * self.columns

    @property
    def blocks(self) -> int:
        return (
            -(-self.batch // self.images) * self.depth * -(-self.height // self.rows) * -(-self.width // self.columns)
        )


def block_at(index: int, grid: Shape) -> Shape:
    """In a kernel: a block's first image, slice, row and column, its numbers of images, rows and columns, and the
    length of the run that they make."""
    batch, depth, height, width, images, rows, columns = grid
    down, across = (height + rows - 1) // rows, (width + columns - 1) // columns
    layer, row, column = index // across // down, index // across % down * rows, index % across * columns
    image = layer // depth * images
    count, lines, length = min(images, batch - image), min(rows, height - row), min(columns, width - column)
    run = ((lines - 1) * images + count - 1) * columns + length
    return image, layer % depth, row, column, count, lines, length, run


def covering(axes: Axes, grid: Grid, scale: int, order: Shape, filters: Shape) -> tuple[Any, ...]:
    """``Launch.covers`` where an item is one part of the blocks for some filters, and a tile is ``scale`` pixels wide.

    ``order`` is the count of parts, and the items from one part and from one range of filters to the next.
    ``filters`` is the number of groups, the filters of each, and those of an item.
    """
    runs = 1 if grid.columns == grid.width else grid.rows * scale
    pieces = -(-grid.blocks // order[0]) * grid.images * runs
    return _covered, pieces, grid, (grid.blocks, scale, runs, *windows_shape(axes)), order, filters


def _covered(item: int, piece: int, grid: Shape, sizes: Shape, order: Shape, filters: Shape) -> Shape:
    """A piece is a run of pixels in one image, for all of the item's filters."""
    (blocks, scale, runs, depth, height, width), (groups, each, step) = sizes, filters
    down, part = (each + step - 1) // step, item // order[1] % order[0]
    which, index = item // order[2] % (groups * down), part * blocks // order[0] + piece // runs // grid[4]
    image, layer, row, column, images, rows, columns, _ = block_at(index, grid)
    n, y, x, k = piece // runs % grid[4], row * scale + piece % runs, column * scale, which % down * step
    bottom, plane = min((row + rows) * scale, height), depth * height * width
    at = ((image + n) * groups * each + which // down * each + k) * plane + (layer * height + y) * width + x
    exists = index < (part + 1) * blocks // order[0] and n < images and y < bottom
    length = (bottom - y) * width if grid[6] == grid[3] else min(columns * scale, width - x)
    return at, min(step, each - k) if exists else 0, plane, length


class Staging(NamedTuple):
    """Where the blocks of an array go."""

    layout: Shape  # the plane, the pitch, the step between images, the image's shape, the strides, a line's shape
    strips: Table  # for each: its first tap's z, y and x, its lines beyond the block's, and where it starts
    lines: Table  # for prefetching
    taps: list[int]  # where each tap's run starts
    strip: int  # from one strip to the next
    pitch: int  # from one channel to the next
    dtype: DType

    @staticmethod
    def of(array: Slot, axes: Axes, grid: Grid) -> "Staging":
        deep, down, across = ([tap * a.dilate - a.pad for tap in range(a.taps)] for a in axes)
        stride, line, lanes = axes[1].stride, grid.images * grid.columns, lanes_of(array.dtype)
        sharing: list[list[int]] = []
        for y in down:
            joined = [ys for ys in sharing if (y - ys[0]) % stride == 0 and y - ys[-1] < grid.rows * stride]
            if joined:
                joined[0].append(y)
            else:
                sharing.append([y])
        strips, starts, size = list[int](), dict[Shape, int](), 0
        strip = -(-(grid.rows + max(ys[-1] - ys[0] for ys in sharing) // stride) * line // lanes) * lanes
        for z, ys, x in itertools.product(deep, sharing, across):
            strips += [z, ys[0], x, (ys[-1] - ys[0]) // stride, size]
            starts |= {(z, y, x): size + (y - ys[0]) // stride * line for y in ys}
            size += strip
        pitch = (size // lanes + 1 | 1) * lanes  # room to read whole vectors; odd, or channels would evict one another
        plane, strides = math.prod(image_shape(axes)), (axis.stride for axis in axes)
        layout = plane, pitch, plane * array.shape[1], *image_shape(axes), *strides, grid.images, grid.columns
        taps = [starts[tap] for tap in itertools.product(deep, down, across)]
        return Staging(layout, Table(strips), cache_lines(array, axes, grid), taps, strip, pitch, array.dtype)

    @staticmethod
    def of_windows(array: Slot, axes: Axes, grid: Grid) -> "Staging":
        """For an array with an element for each window."""
        return Staging.of(array, tuple(Axis(axis.windows, axis.windows) for axis in axes), grid)

    def arguments(self, channels: int) -> tuple[Any, ...]:
        """Room for some channels, and what the functions that move them need."""
        return Scratch((channels * self.pitch,), self.dtype), self.layout, self.strips, self.lines


def _mover(move: Callable[..., None], pads: bool = False) -> Shared:
    def move_block(array: Any, channels: int, block: Shape, staged: Any, layout: Shape, strips: Any) -> None:
        plane, pitch, image_step, depth, height, width, z_stride, y_stride, stride, images, columns = layout
        first_image, layer, row, column, count, lines, length, _ = block
        (lanes, _), line = vector_sizes(), images * columns
        for group in range(0, channels, _CHANNELS_AT_ONCE):
            for s in range(0, len(strips), _STRIP_WORDS):
                z, top, left = (
                    layer * z_stride + strips[s],
                    row * y_stride + strips[s + 1],
                    column * stride + strips[s + 2],
                )
                size, total = min(width, left + (length - 1) * stride + 1), lines + strips[s + 3]
                low, high = max(-(top // y_stride), 0), min(-((top - height) // y_stride), total)
                if high <= low or size <= 0 or not 0 <= z < depth:
                    low = high = total
                origin = first_image * image_step + (z * height + top + low * y_stride) * width
                outer, inner = (count, image_step, columns), (high - low, y_stride * width, line)
                if count >= 4:  # neighbouring lines share cache lines, and would wait for one another's stores
                    outer, inner = inner, outer
                for channel in range(group, min(group + _CHANNELS_AT_ONCE, channels)):
                    place = channel * pitch + strips[s + 4]
                    if pads:
                        _clear(staged, place, 0, (total if count < images else low) * line)
                        _clear(staged, place, high * line, total * line)
                    at, to, i = origin + channel * plane, place + low * line, 0
                    if outer[0] * inner[0] == 1:
                        while i < columns:
                            move(array, at, size, left + i * stride, stride, staged, to, columns, i)
                            i += lanes
                    while i < columns:  # the masks stay the same down a column
                        j = 0
                        while j < outer[0]:
                            source, target = at + j * outer[1], to + j * outer[2]
                            end = target + inner[0] * inner[2]
                            while target < end:
                                move(array, source, size, left + i * stride, stride, staged, target, columns, i)
                                source, target = source + inner[1], target + inner[2]
                            j += 1
                        i += lanes

    return Shared(move_block)


def _clear(staged: Any, strip: int, start: int, stop: int) -> None:
    """Zero the whole vectors that cover part of a strip."""
    lanes, _ = vector_sizes()
    at = start & -lanes if start < stop else stop
    while at < stop:
        store(staged, strip + at, 0.0)
        at += lanes


def _copy_in(
    array: Any, origin: int, size: int, x: int, stride: int, staged: Any, place: int, count: int, i: int
) -> None:
    store_row(staged, place, count, i, load_row(array, origin, size, x, stride))


def _copy_out(array: Any, origin: int, size: int, x: int, _: int, staged: Any, place: int, count: int, i: int) -> None:
    store_row(array, origin, size, x, load_row(staged, place, count, i, 1))


def _add_out(
    array: Any, origin: int, size: int, x: int, stride: int, staged: Any, place: int, count: int, i: int
) -> None:
    add_to_row(array, origin, size, x, stride, load_row(staged, place, count, i, 1))


stage = _mover(_copy_in, pads=True)
"""``stage(array, channels, block, staged, layout, strips)`` copies a block of some channels, padded with zeros."""

unstage = _mover(_copy_out)
"""Copies a block of an array with an element for each window back."""

add_back = _mover(_add_out)
"""The adjoint of ``stage``."""


def cache_lines(array: Slot, axes: Axes, grid: Grid) -> Table:
    """The cache lines under a block in one channel, from ``corner_of`` it. A very large block lists none."""
    (deep, down, across), step = axes, 64 // array.dtype.itemsize
    length = min((grid.columns - 1) * across.stride + across.reach, across.size)
    ys = sorted({y * down.stride + tap * down.dilate - down.pad for y in range(grid.rows) for tap in range(down.taps)})
    if grid.images * deep.taps * len(ys) * length > _MOST_LINES * step:
        return Table([])
    ys = [y for y in ys if 0 <= y < down.size or grid.rows < grid.height]
    layers = [(tap * deep.dilate - deep.pad) * down.size for tap in range(deep.taps)]
    rows = [
        n * math.prod(array.shape[1:]) + (z + y) * across.size for n in range(grid.images) for z in layers for y in ys
    ]
    return Table(
        list(dict.fromkeys(line * step for row in rows for line in range(row // step, (row + length - 1) // step + 1)))
    )


def corner_of(block: Shape, layout: Shape) -> int:
    """In a kernel: where a block's first window is in the first channel."""
    _, _, image_step, _, height, width, z_stride, y_stride, stride, _, _ = layout
    return block[0] * image_step + (block[1] * z_stride * height + block[2] * y_stride) * width + block[3] * stride


def fetch(array: Any, lines: Any, ahead: Shape, turn: int, turns: int) -> None:
    """In a kernel: prefetch one turn's share of a block. Between tiles, waiting for memory then costs nothing.

    ``ahead`` is the block's corner, the size of a plane and the number of channels.
    """
    corner, plane, channels = ahead
    share = (channels * len(lines) + turns - 1) // turns
    count = min(share, channels * len(lines) - turn * share)
    if count > 0:
        corner, i = corner + turn * share // len(lines) * plane, turn * share % len(lines)
        while count:
            prefetch(array, corner + lines[i])
            corner, i, count = (corner + plane, 0, count - 1) if i + 1 == len(lines) else (corner, i + 1, count - 1)
