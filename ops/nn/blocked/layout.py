"""Arrays of shape (batch, blocks, *image, lanes), in which a pixel of a block is one vector of channels."""

import itertools
import math

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.engine.simd import gemm
from gradloom.engine.simd.gemm import vector_sizes
from gradloom.engine.simd.vectors import load, store
from gradloom.ops.core import NO_GRADIENT, Spec
from gradloom.ops.families import kernel
from gradloom.ops.nn.conv.sliding import Axes, image_shape

_PIXELS = 256  # of an item


def blocked_shape(shape: Shape, lanes: int) -> Shape:
    batch, channels, *image = shape
    return batch, -(-channels // lanes), *image, lanes


def _move(start: int, stop: int, source: Span, out: Span, sizes: Shape, into_blocks: int) -> None:
    """An item is some pixels of one block."""
    channels, pixels, lanes = sizes
    blocks, runs = (channels + lanes - 1) // lanes, (pixels + _PIXELS - 1) // _PIXELS
    for item in range(start, stop):
        block, first = item // runs, item % runs * _PIXELS
        channel, count = block % blocks * lanes, min(_PIXELS, pixels - first)
        some = min(lanes, channels - channel)
        plain, blocked = (block // blocks * channels + channel) * pixels + first, (block * pixels + first) * lanes
        if into_blocks:
            for i in range(count * lanes if some < lanes else 0):
                out[blocked + i] = 0.0
            gemm.transpose(some, count, source[plain:], pixels, out[blocked:], lanes)
        else:
            gemm.transpose(count, some, source[blocked:], lanes, out[plain:], pixels)


def _moving(source: Slot, out: Slot, into_blocks: bool) -> Launch:
    plain, blocked = (source, out) if into_blocks else (out, source)
    pixels, lanes = math.prod(plain.shape[2:]), blocked.shape[-1]
    return Launch(
        _move,
        *(source.flat, Write(out.flat), (plain.shape[1], pixels, lanes), int(into_blocks)),
        over=math.prod(blocked.shape[:2]) * -(-pixels // _PIXELS),
        cost=20 + 0.2 * min(pixels, _PIXELS) * lanes,
    )


@kernel(lambda data, out, lanes: _moving(data, out, True), grad=NO_GRADIENT, register=False)
def to_blocks(data: Spec, *, lanes: int) -> Spec:
    """Zeros fill up the last block. With filters for channels, this also packs weights."""
    return data.like(blocked_shape(data.shape, lanes))


@kernel(lambda data, out, channels: _moving(data, out, False), grad=NO_GRADIENT, register=False)
def from_blocks(data: Spec, *, channels: int) -> Spec:
    return data.like((data.shape[0], channels, *data.shape[2:-1]))


def tap_offsets(axes: Axes, image: Shape, lanes: int) -> list[int]:
    """How far each tap of three axes is from its window's first, in a padded image."""
    steps = image[1] * image[2] * lanes, image[2] * lanes, lanes
    along = [[tap * axis.dilate * step for tap in range(axis.taps)] for axis, step in zip(axes, steps, strict=True)]
    return list(map(sum, itertools.product(*along)))


def _pad_rows(start: int, stop: int, data: Span, out: Span, image: Shape, padded: Shape, before: Shape) -> None:
    """An item is a row of the result. Widths are in elements."""
    (depth, height, width), (layers, lines, span), (lanes, _) = image, padded, vector_sizes()
    plane, layer, line = start // lines // layers, start // lines % layers, start % lines
    for item in range(start, stop):
        z, y, row = layer - before[0], line - before[1], out[item * span :]
        length = max(min(width, span - before[2]), 0) if 0 <= z < depth and 0 <= y < height else 0
        left = before[2] if length else span
        for x in range(left):
            row[x] = 0.0
        source, whole = ((plane * depth + z) * height + y) * width, length // lanes * lanes
        for x in range(0, whole, lanes):
            store(row, left + x, load(data, source + x))
        for x in range(whole, length):
            row[left + x] = data[source + x]
        for x in range(left + length, span):
            row[x] = 0.0
        line += 1
        if line == lines:
            line, layer = 0, layer + 1
            if layer == layers:
                layer, plane = 0, plane + 1


def with_padding(data: Slot, axes: Axes, lanes: int) -> tuple[Slot, Shape, list[Launch]]:
    """Images in which every tap of three axes has a pixel, their shape, and what makes them."""
    if not any(axis.pad for axis in axes):
        return data, image_shape(axes), []
    image, shape = image_shape(axes), tuple((axis.windows - 1) * axis.stride + axis.reach for axis in axes)
    planes = data.size // (math.prod(image) * lanes)
    out = data.temporary(planes * math.prod(shape) * lanes)
    in_elements = [(*sizes[:2], sizes[2] * lanes) for sizes in (image, shape, tuple(axis.pad for axis in axes))]
    rows, cost = planes * shape[0] * shape[1], 10 + 0.1 * shape[2] * lanes
    return out, shape, [Launch(_pad_rows, data.flat, Write(out), *in_elements, over=rows, cost=cost)]
