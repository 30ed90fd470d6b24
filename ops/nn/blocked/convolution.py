"""Convolution as a product whose rows are windows, which are read where they lie."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Shape, Slot, Table
from gradloom.engine.simd import gemm
from gradloom.engine.simd.gemm import vector_sizes
from gradloom.ops.core import NO_GRADIENT, Spec
from gradloom.ops.families import kernel
from gradloom.ops.nn.conv.sliding import Axes, in_three, windows_shape

from .finishing import Finish
from .layout import blocked_shape, tap_offsets, with_padding
from .products import Split, item_cost, multiply_panels, share_of


class Windows(NamedTuple):
    """A convolution's operands, as a product takes them."""

    padding: list[Launch]  # which come first
    data: Slot
    offsets: list[int]  # of a window's terms
    strides: Shape  # from image to image, and from window to window on each axis
    packing: Shape
    pass_depth: int

    @staticmethod
    def of(data: Slot, filters: Slot, axes: Axes, count: int, channel_step: int) -> "Windows":
        group, channels, width = data.shape[-1], filters.shape[2], filters.shape[-1]
        padded, image, padding = with_padding(data, axes, group)
        plane, taps = math.prod(image) * group, tap_offsets(axes, image, group)
        offsets = [c // group * plane + c % group + tap for c in range(channels) for tap in taps]
        strides = (
            data.shape[1] * plane,
            *(axis.stride * math.prod(image[i + 1 :]) * group for i, axis in enumerate(axes)),
        )
        packing = width, len(offsets) * width, count
        return Windows(padding, padded.flat, offsets, strides, packing, channel_step * len(taps))


def place_row(places: Span, count: int, source: int, stride: int, target: int) -> None:
    """In a kernel: note where some neighbouring windows are, and where their results go."""
    lanes, _ = vector_sizes()
    for i in range(count):
        places[2 * i], places[2 * i + 1] = source + i * stride, target + i * lanes


def _convolve_windows(
    start: int, stop: int, data: Span, filters: Span, places: Span, offsets: Span, strides: Shape, packing: Shape,
    pass_depth: int, split: Shape, windows: Shape, image_size: int,
    flags: int, out: Span, bias: Span, scale: Span, shift: Span, other: Span, bounds: Span,
) -> None:  # fmt: skip
    (depth, height, width), (lanes, _) = windows, vector_sizes()
    steps = pass_depth, depth * height * width * lanes, 0
    for item in range(start, stop):
        share, i = share_of(item, split), 0
        while i < share[1]:
            line, x = (share[0] + i) // width, (share[0] + i) % width
            n, z, y, count = (
                line // height // depth,
                line // height % depth,
                line % height,
                min(width - x, share[1] - i),
            )
            source = n * strides[0] + z * strides[1] + y * strides[2] + x * strides[3]
            target = n * image_size + ((z * height + y) * width + x) * lanes
            place_row(places[2 * i :], count, source, strides[3], target)
            i += count
        multiply_panels(
            share, data, places, offsets, filters, packing, steps, flags, out, bias, scale, shift, other, bounds
        )  # fmt: skip


def _lower(
    data: Slot, filters: Slot, bias: Slot, scale: Slot, shift: Slot, other: Slot, out: Slot,
    *, axes: Axes, count: int, channel_step: int, finish: Finish,
) -> Iterator[Launch]:  # fmt: skip
    windows, shape = Windows.of(data, filters, in_three(axes), count, channel_step), windows_shape(in_three(axes))
    depth = len(windows.offsets)
    split = Split.of(out.shape[0] * math.prod(shape), depth, filters)
    yield from windows.padding
    yield Launch(
        _convolve_windows,
        *(windows.data, filters.flat, split.places, Table(windows.offsets), *windows[3:]),
        *(split, shape, math.prod(out.shape[1:]), *finish.arguments(out, bias, scale, shift, other)),
        over=split.items,
        cost=item_cost(out.size * (depth + 16) * gemm.flop_cost(out.dtype), split.items),
    )


@kernel(_lower, grad=NO_GRADIENT, register=False)
def convolve_blocks(
    data: Spec, filters: Spec, bias: Spec, scale: Spec, shift: Spec, other: Spec,
    *, axes: Axes, count: int, channel_step: int, finish: Finish,
) -> Spec:  # fmt: skip
    """``filters`` is (1, panels, channels, *kernel, width), and has ``count`` of them.

    The data's blocks may be of any size, such as 1. ``channel_step`` channels are summed in one run.
    """
    return data.like(blocked_shape((data.shape[0], count, *windows_shape(axes)), gemm.lanes_of(data.dtype)))


convolve_blocks.takes_epilogue = True
