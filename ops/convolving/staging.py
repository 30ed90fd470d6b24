"""Copies a block of an image so that each tap of its windows reads one contiguous run.

A block is some rows and columns of windows in one slice of several images. A line is one row of them in all its
images, and a strip is the lines under one tap. Taps that differ only by whole lines share a strip, so a 3x3 kernel
copies the image three times, not nine, and no vector lane is spent on padding however narrow the image is.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gradloom.engine.gemm import lanes_of, vector_sizes
from gradloom.engine.kernels.builtin import Shared
from gradloom.engine.kernels.vectors import add, load_row, store_row
from gradloom.engine.launch import DType, Scratch, Shape, Slot, Table

from ..sliding import Axes, Axis, image_shape, windows_shape
from .parts import even_step

_STRIP_WORDS = 5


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


class Staging(NamedTuple):
    """Where the blocks of an array go."""

    layout: Shape  # for the functions that move them; it starts with an array's plane and the staged pitch
    strips: Table
    taps: list[int]  # where each tap's run starts
    pitch: int  # from one channel to the next
    dtype: DType

    @staticmethod
    def of(array: Slot, axes: Axes, grid: Grid) -> "Staging":
        deep, down, across = ([tap * a.dilate - a.pad for tap in range(a.taps)] for a in axes)
        stride, line, lanes = axes[1].stride, grid.images * grid.columns, lanes_of(array.dtype)
        sharing: list[list[int]] = []
        for y in down:
            joined = [ys for ys in sharing if (y - ys[0]) % stride == 0 and y - ys[-1] < grid.rows * stride]
            joined[0].append(y) if joined else sharing.append([y])
        strips, starts, size = [], {}, 0
        for z, ys, x in itertools.product(deep, sharing, across):
            extra = (ys[-1] - ys[0]) // stride
            strips += [z, ys[0], x, extra, size]
            starts |= {(z, y, x): size + (y - ys[0]) // stride * line for y in ys}
            size += -(-(grid.rows + extra) * line // lanes) * lanes
        pitch = (size // lanes + 1 | 1) * lanes  # room to read whole vectors; odd, or channels would evict one another
        plane, strides = math.prod(image_shape(axes)), (axis.stride for axis in axes)
        layout = plane, pitch, plane * array.shape[1], *image_shape(axes), *strides, grid.images, grid.columns
        taps = [starts[tap] for tap in itertools.product(deep, down, across)]
        return Staging(layout, Table(strips), taps, pitch, array.dtype)

    @staticmethod
    def of_windows(array: Slot, axes: Axes, grid: Grid) -> "Staging":
        """For an array with an element for each window."""
        return Staging.of(array, tuple(Axis(axis.windows, axis.windows) for axis in axes), grid)

    def arguments(self, channels: int) -> tuple[Any, ...]:
        """Room for some channels, and what the functions that move them need."""
        return Scratch((channels * self.pitch,), self.dtype), self.layout, self.strips


def _mover(move: Callable[..., None]) -> Shared:
    def move_block(array: Any, channels: int, block: Shape, staged: Any, layout: Shape, strips: Any) -> None:
        plane, pitch, image_step, depth, height, width, z_stride, y_stride, stride, images, columns = layout
        first_image, layer, row, column, count, lines, length, _ = block
        lanes, _ = vector_sizes()
        for channel in range(channels):
            for s in range(0, len(strips), _STRIP_WORDS):
                z, top, left = (
                    layer * z_stride + strips[s],
                    row * y_stride + strips[s + 1],
                    column * stride + strips[s + 2],
                )
                end, total = max(min(width, left + (length - 1) * stride + 1), 0), lines + strips[s + 3]
                for image in range(images):
                    origin = (first_image + image) * image_step + channel * plane + (z * height + top) * width
                    place, y = channel * pitch + strips[s + 4] + image * columns, top
                    size = end if image < count and 0 <= z < depth else 0
                    for _ in range(total):
                        i, inside = 0, size if 0 <= y < height else 0
                        while True:
                            move(array, origin, inside, left + i * stride, stride, staged, place, columns, i)
                            i += lanes
                            if i >= columns:
                                break
                        origin, place, y = origin + y_stride * width, place + images * columns, y + y_stride

    return Shared(move_block)


@_mover
def stage(array: Any, origin: int, size: int, x: int, stride: int, staged: Any, place: int, count: int, i: int) -> None:
    """``stage(array, channels, block, staged, layout, strips)`` copies a block of some channels, padded with zeros."""
    store_row(staged, place, count, i, 1, load_row(array, origin, size, x, stride, 0.0))


@_mover
def unstage(array: Any, origin: int, size: int, x: int, _: int, staged: Any, place: int, count: int, i: int) -> None:
    """Copies a block of an array with an element for each window back."""
    store_row(array, origin, size, x, 1, load_row(staged, place, count, i, 1, 0.0))


@_mover
def add_back(
    array: Any, origin: int, size: int, x: int, stride: int, staged: Any, place: int, count: int, i: int
) -> None:
    """The adjoint of ``stage``."""
    total = add(load_row(array, origin, size, x, stride, 0.0), load_row(staged, place, count, i, 1, 0.0))
    store_row(array, origin, size, x, stride, total)
