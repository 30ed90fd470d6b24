"""Depthwise convolution and pooling. They are the folds of ``planewise``, with nothing to transpose."""

import functools
import math
from collections.abc import Callable

from gradloom.engine.compiler.builtin import Shared
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Scratch, Shape, Slot, Table
from gradloom.engine.scalar import real
from gradloom.engine.simd.block_tile import fold_pixels
from gradloom.engine.simd.gemm import vector_sizes
from gradloom.engine.simd.vectors import load, store
from gradloom.ops.core import NO_GRADIENT, Spec
from gradloom.ops.families import kernel
from gradloom.ops.nn.conv.parts import even_step, unit_of
from gradloom.ops.nn.conv.sliding import Axes, image_shape, in_three, windows_shape
from gradloom.ops.nn.conv.staging import Grid, block_at

from .finishing import Finish
from .layout import tap_offsets

_BOX_PIXELS = 448  # so that a box stays in the first-level cache
_FEW_PIXELS = 100


@Shared
def _read_box(plane: Span, image: Shape, corner: Shape, box: Shape, fill: float, out: Span) -> None:
    (depth, height, width), (front, top, left), (layers, lines, span) = image, corner, box
    (lanes, _), first, last = vector_sizes(), min(max(-left, 0), span), max(min(span, width - left), 0)
    for layer in range(layers):
        for line in range(lines):
            z, y, row = front + layer, top + line, out[(layer * lines + line) * span * lanes :]
            end = max(last, first) if 0 <= z < depth and 0 <= y < height else first
            source = ((z * height + y) * width + left) * lanes
            for at in range(0, first * lanes, lanes):
                store(row, at, fill)
            for at in range(first * lanes, end * lanes, lanes):
                store(row, at, load(plane, source + at))
            for at in range(end * lanes, span * lanes, lanes):
                store(row, at, fill)


@functools.cache
def _body(fold: str) -> Callable[..., None]:
    fold_row, fill = fold_pixels(fold), -math.inf if fold == "max" else 0.0

    def fold_boxes(
        start: int, stop: int, data: Span, filters: Span, box: Span, taps: Span,
        grid: Shape, source: Shape, extent: Shape, blocks: int, unit: float, last: float,
        flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
    ) -> None:  # fmt: skip
        """An item is some windows of one block. The block changes fastest, so a thread keeps its part of the image."""
        (z_stride, y_stride, stride), (depth, height, width), (lanes, _) = source[3:], grid[1:4], vector_sizes()
        plane_size, block, windows = (
            source[0] * source[1] * source[2] * lanes,
            start % blocks,
            block_at(start // blocks, grid),
        )
        for item in range(start, stop):
            image, layer, row, column, _, rows, columns, _ = windows
            plane, channel = image * blocks + block, block * lanes
            corner = layer * z_stride + extent[0], row * y_stride + extent[1], column * stride + extent[2]
            _read_box(data[plane * plane_size :], source[:3], corner, extent[3:], fill, box)
            weights = filters[channel * len(taps) :] if fold == "weigh" else filters
            for y in range(rows):
                at = (((plane * depth + layer) * height + row + y) * width + column) * lanes
                fold_row(
                    columns, box[y * y_stride * extent[5] * lanes :], stride * lanes, taps, weights, real(unit), real(last) / real(unit),
                    at, channel, flags, out, bias, scale, shift, other, bounds,
                )  # fmt: skip
            block += 1
            if block == blocks:
                block, windows = 0, block_at((item + 1) // blocks, grid)

    return fold_boxes


def _lower(
    data: Slot, filters: Slot, bias: Slot, scale: Slot, shift: Slot, other: Slot, out: Slot,
    *, axes: Axes, fold: str, factor: float, finish: Finish,
) -> Launch:  # fmt: skip
    (batch, blocks), (deep, down, across), lanes = out.shape[:2], in_three(axes), out.shape[-1]
    cells = max(_BOX_PIXELS // (down.stride * across.stride), 1)
    columns = even_step(across.windows, cells // min(down.windows, 2))
    halves = 2 if down.windows * across.windows > _FEW_PIXELS else 1
    bands = -(-down.windows // (halves * max(cells // columns, 1))) * halves
    grid = Grid(batch, deep.windows, down.windows, across.windows, 1, -(-down.windows // bands), columns)
    box = deep.reach, (grid.rows - 1) * down.stride + down.reach, (columns - 1) * across.stride + across.reach
    taps = tap_offsets((deep, down, across), box, lanes)
    source = *image_shape((deep, down, across)), deep.stride, down.stride, across.stride
    return Launch(
        _body(fold),
        *(data.flat, filters.flat, Scratch((math.prod(box) * lanes,), out.dtype), Table(taps)),
        *(grid, source, (-deep.pad, -down.pad, -across.pad, *box), blocks, unit_of(factor), factor),
        *finish.arguments(out, bias, scale, shift, other),
        over=grid.blocks * blocks,
        cost=40 + 2 * math.prod(box) + grid.pixels * (2 + len(taps) / 3),
    )


@kernel(_lower, grad=NO_GRADIENT, register=False)
def fold_planes(
    data: Spec, filters: Spec, bias: Spec, scale: Spec, shift: Spec, other: Spec,
    *, axes: Axes, fold: str, factor: float = 1.0, finish: Finish,
) -> Spec:  # fmt: skip
    """``filters`` is for a convolution, in blocks, and ``factor`` for a sum."""
    return data.like((*data.shape[:2], *windows_shape(axes), data.shape[-1]))


fold_planes.takes_epilogue = True
