"""Depthwise convolution and pooling, which fold the taps of each channel by itself."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from gradloom.engine.compiler.builtin import Shared
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Scratch, Shape, Slot, Table
from gradloom.engine.scalar import real
from gradloom.engine.simd.block_tile import fold_pixels
from gradloom.engine.simd.gemm import vector_sizes
from gradloom.engine.simd.vectors import load, store
from gradloom.ops.core import NO_GRADIENT, Spec
from gradloom.ops.families import kernel
from gradloom.ops.families.parts import even_step, unit_of
from gradloom.ops.nn.conv.sliding import Axes, image_shape, in_three, windows_shape
from gradloom.ops.nn.conv.staging import Grid, block_at

from .finishing import Finish
from .layout import tap_offsets

_BOX_PIXELS = 448  # so that a box stays in the first-level cache
_FEW_PIXELS = 100


class Boxes(NamedTuple):
    """A box is the pixels under some windows of one block, with their padding."""

    grid: Grid
    image: Shape
    strides: Shape
    pads: Shape
    shape: Shape

    @staticmethod
    def of(batch: int, axes: Axes, pixels: int, least_bands: int) -> "Boxes":
        """Of about so many pixels, in a multiple of so many bands of rows."""
        deep, down, across = axes
        windows = max(pixels // (down.stride * across.stride), 1)
        columns = even_step(across.windows, windows // min(down.windows, 2))
        bands = -(-down.windows // (least_bands * max(windows // columns, 1))) * least_bands
        grid = Grid(batch, deep.windows, down.windows, across.windows, 1, -(-down.windows // bands), columns)
        shape = deep.reach, (grid.rows - 1) * down.stride + down.reach, (columns - 1) * across.stride + across.reach
        return Boxes(grid, image_shape(axes), tuple(a.stride for a in axes), tuple(a.pad for a in axes), shape)


def padding_of(fold: str) -> float:
    return -math.inf if fold == "max" else 0.0


def corner_of(windows: Shape, strides: Shape, pads: Shape) -> Shape:
    """In a kernel: where the box of a grid's block begins in the image."""
    return windows[1] * strides[0] - pads[0], windows[2] * strides[1] - pads[1], windows[3] * strides[2] - pads[2]


def padded_row(box: Span, layer: int, line: int, image: Shape, corner: Shape, shape: Shape, fill: float) -> Shape:
    """In a kernel: fill a row's padding. Gives the count of the rest, their start in the box, and their z, y and x."""
    (depth, height, width), (front, top, left), (_, lines, span), (lanes, _) = image, corner, shape, vector_sizes()
    z, y, row, first = front + layer, top + line, layer * lines + line, min(max(-left, 0), span)
    end = max(min(span, width - left), first) if 0 <= z < depth and 0 <= y < height else first
    for x in range(first):
        store(box, (row * span + x) * lanes, fill)
    for x in range(end, span):
        store(box, (row * span + x) * lanes, fill)
    return end - first, (row * span + first) * lanes, z, y, left + first


@functools.cache
def box_folder(fold: str) -> Shared:
    fold_row = fold_pixels(fold)

    def fold_box(
        box: Span, span: int, strides: Shape, taps: Span, filters: Span, unit: float, rest: float,
        grid: Shape, windows: Shape, plane: int, channel: int,
        flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
    ) -> None:  # fmt: skip
        (depth, height, width), (_, layer, row, column, _, rows, columns, _) = grid[1:4], windows
        (lanes, _), weights = vector_sizes(), filters[channel * len(taps) :] if fold == "weigh" else filters
        for y in range(rows):
            at = (((plane * depth + layer) * height + row + y) * width + column) * lanes
            fold_row(
                columns, box[y * strides[1] * span * lanes :], strides[2] * lanes, taps, weights,
                real(unit), real(rest), at, channel, flags, out, bias, scale, shift, other, bounds,
            )  # fmt: skip

    return Shared(fold_box)


@functools.cache
def _body(fold: str) -> Callable[..., None]:
    fold_box, fill = box_folder(fold), padding_of(fold)

    def fold_boxes(
        start: int, stop: int, data: Span, filters: Span, box: Span, taps: Span, unit: float, rest: float, blocks: int,
        grid: Shape, image: Shape, strides: Shape, pads: Shape, shape: Shape,
        flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
    ) -> None:  # fmt: skip
        """An item is a box. Its block changes fastest, so that a thread keeps to its part of the image."""
        (depth, height, width), (lanes, _) = image, vector_sizes()
        for item in range(start, stop):
            windows, block = block_at(item // blocks, grid), item % blocks
            plane, corner = windows[0] * blocks + block, corner_of(windows, strides, pads)
            for layer in range(shape[0]):
                for line in range(shape[1]):
                    count, at, z, y, x = padded_row(box, layer, line, image, corner, shape, fill)
                    source = (((plane * depth + z) * height + y) * width + x) * lanes
                    for i in range(0, count * lanes, lanes):
                        store(box, at + i, load(data, source + i))
            fold_box(
                box, shape[2], strides, taps, filters, unit, rest, grid, windows, plane, block * lanes,
                flags, out, bias, scale, shift, other, bounds,
            )  # fmt: skip

    return fold_boxes


def folding(axes: Axes, boxes: Boxes, factor: float, out: Slot) -> tuple[object, ...]:
    """A body's ``taps, unit, rest, blocks`` and its boxes. The two floats make a sum's factor between them."""
    taps, unit = Table(tap_offsets(axes, boxes.shape, out.shape[-1])), unit_of(factor)
    return taps, unit, factor / unit, out.shape[1], *boxes


def _lower(
    data: Slot, filters: Slot, bias: Slot, scale: Slot, shift: Slot, other: Slot, out: Slot,
    *, axes: Axes, fold: str, factor: float, finish: Finish,
) -> Launch:  # fmt: skip
    axes, (batch, blocks) = in_three(axes), out.shape[:2]
    boxes = Boxes.of(batch, axes, _BOX_PIXELS, 2 if math.prod(out.shape[2:-1]) > _FEW_PIXELS else 1)
    pixels, taps = math.prod(boxes.shape), math.prod(axis.taps for axis in axes)
    return Launch(
        _body(fold),
        *(data.flat, filters.flat, Scratch((pixels * out.shape[-1],), out.dtype), *folding(axes, boxes, factor, out)),
        *finish.arguments(out, bias, scale, shift, other),
        over=boxes.grid.blocks * blocks,
        cost=40 + 2 * pixels + boxes.grid.pixels * (2 + taps / 3),
    )


@kernel(_lower, grad=NO_GRADIENT, register=False)
def fold_planes(
    data: Spec, filters: Spec, bias: Spec, scale: Spec, shift: Spec, other: Spec,
    *, axes: Axes, fold: str, factor: float = 1.0, finish: Finish,
) -> Spec:  # fmt: skip
    """``fold`` is one of ``fold_pixels``. ``filters``, in blocks, is for "weigh", and ``factor`` for "sum"."""
    return data.like((*data.shape[:2], *windows_shape(axes), data.shape[-1]))


fold_planes.takes_epilogue = True
