"""A convolution and the fold after it as one kernel, so that the image between them never leaves the cache.

That image is the widest of a mobile network's block, and the largest at the start of most others.
"""

import functools
import math
from collections.abc import Callable, Iterator

from gradloom.engine import settings
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Scratch, Shape, Slot, Table
from gradloom.engine.simd import gemm
from gradloom.engine.simd.gemm import vector_sizes
from gradloom.ops.core import NO_GRADIENT, Spec
from gradloom.ops.families import kernel
from gradloom.ops.nn.conv.sliding import Axes, image_shape, in_three, windows_shape
from gradloom.ops.nn.conv.staging import block_at

from .convolution import Windows, place_row
from .finishing import Finish
from .layout import blocked_shape
from .planes import Boxes, box_folder, corner_of, folding, padded_row, padding_of
from .products import item_cost, multiply_panels, places_for

_BOX_BYTES = 256 << 10  # of a panel's boxes
_SPARED_TERMS = 24  # what storing a result and reading it again costs, as terms of a sum


def _boxes(batch: int, filters: Slot, axes: Axes) -> Boxes:
    """The image is cut into bands if the panels alone would not be shared evenly."""
    panels, width, threads = filters.shape[1], filters.shape[-1], settings.num_threads()
    is_even = batch * panels >= 6 * threads or not batch * panels % threads
    return Boxes.of(batch, axes, _BOX_BYTES // (width * filters.dtype.itemsize), 1 if is_even else threads)


def is_worth_chaining(batch: int, filters: Slot, axes: Axes) -> bool:
    """Where the boxes of a fold overlap, their pixels are convolved twice."""
    boxes = _boxes(batch, filters, in_three(axes))
    pixels = boxes.grid.blocks * math.prod(map(min, boxes.shape, boxes.image))
    return (pixels / (batch * math.prod(image_shape(axes))) - 1) * math.prod(filters.shape[2:-1]) < _SPARED_TERMS


@functools.cache
def _body(fold: str) -> Callable[..., None]:
    fold_box, fill = box_folder(fold), padding_of(fold)

    def convolve_and_fold(
        start: int, stop: int, data: Span, packed: Span, places: Span, offsets: Span, steps: Shape, packing: Shape,
        pass_depth: int, first_flags: int, first_bias: Span, first_scale: Span, first_shift: Span, first_bounds: Span,
        filters: Span, boxes: Span, taps: Span, unit: float, rest: float, blocks: int,
        grid: Shape, image: Shape, strides: Shape, pads: Shape, shape: Shape,
        flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
    ) -> None:  # fmt: skip
        """An item is the boxes of one panel's blocks."""
        (lanes, _), each = vector_sizes(), packing[0] // vector_sizes()[0]
        panels, box_size = (blocks + each - 1) // each, shape[0] * shape[1] * shape[2] * lanes
        for item in range(start, stop):
            windows, panel, rows = block_at(item // panels, grid), item % panels, 0
            corner, first = corner_of(windows, strides, pads), panel * each
            for layer in range(shape[0]):
                for line in range(shape[1]):
                    for i in range(1, each):
                        padded_row(boxes[i * box_size :], layer, line, image, corner, shape, fill)
                    count, at, z, y, x = padded_row(boxes, layer, line, image, corner, shape, fill)
                    source = windows[0] * steps[0] + z * steps[1] + y * steps[2] + x * steps[3]
                    place_row(places[2 * rows :], count, source, steps[3], at - first * box_size)
                    rows += count
            if rows:
                multiply_panels(
                    (0, rows, panel, panel + 1), data, places, offsets, packed, packing,
                    (pass_depth, box_size, (panel + 1) * packing[1]),
                    first_flags, boxes, first_bias, first_scale, first_shift, boxes, first_bounds,
                )  # fmt: skip
            for block in range(first, min(first + each, blocks)):
                fold_box(
                    boxes[(block - first) * box_size :], shape[2], strides, taps, filters, unit, rest, grid, windows,
                    windows[0] * blocks + block, block * lanes, flags, out, bias, scale, shift, other, bounds,
                )  # fmt: skip

    return convolve_and_fold


def _lower(
    data: Slot, packed: Slot, first_bias: Slot, first_scale: Slot, first_shift: Slot,
    filters: Slot, bias: Slot, scale: Slot, shift: Slot, other: Slot, out: Slot,
    *, first_axes: Axes, count: int, channel_step: int, first_finish: Finish,
    axes: Axes, fold: str, factor: float, finish: Finish,
) -> Iterator[Launch]:  # fmt: skip
    windows, axes = Windows.of(data, packed, in_three(first_axes), count, channel_step), in_three(axes)
    boxes, width = _boxes(out.shape[0], packed, axes), packed.shape[-1]
    pixels, items = math.prod(boxes.shape), boxes.grid.blocks * packed.shape[1]
    yield from windows.padding
    yield Launch(
        _body(fold),
        *(windows.data, packed.flat, places_for(pixels), Table(windows.offsets), *windows[3:], first_finish.flags),
        *(first_bias.flat, first_scale.flat, first_shift.flat, first_finish.bounds),
        *(filters.flat, Scratch((pixels * width,), out.dtype), *folding(axes, boxes, factor, out)),
        *finish.arguments(out, bias, scale, shift, other),
        over=items,
        cost=item_cost(items * pixels * width * (len(windows.offsets) + 40) * gemm.flop_cost(out.dtype), items),
    )


@kernel(_lower, grad=NO_GRADIENT, register=False)
def convolve_and_fold(
    data: Spec, packed: Spec, first_bias: Spec, first_scale: Spec, first_shift: Spec,
    filters: Spec, bias: Spec, scale: Spec, shift: Spec, other: Spec,
    *, first_axes: Axes, count: int, channel_step: int, first_finish: Finish,
    axes: Axes, fold: str, factor: float, finish: Finish,
) -> Spec:  # fmt: skip
    """``convolve_blocks``, whose finish adds no other image, and then ``fold_planes``."""
    return data.like(blocked_shape((data.shape[0], count, *windows_shape(axes)), gemm.lanes_of(data.dtype)))


convolve_and_fold.takes_epilogue = True
