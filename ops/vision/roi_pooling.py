"""The maxima of the bins of regions."""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import FEW_TERMS, divided_by
from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.engine.scalar import ceil, floor, real
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Spec, dtypes, ops
from gradloom.ops.families import composite, indexed
from gradloom.ops.indexing.selection import gathered
from gradloom.ops.nn.conv.sliding import per_axis
from gradloom.ops.shape.movement import permuted, reshaped

from .rois import boxes_on, sample_regions, shares_of_bins


def _rounded(x: float) -> int:
    return int(floor(x + 0.5) if x > 0 else ceil(x - 0.5))


def _bin(i: int, bins: int, low: float, high: float, size: int) -> tuple[int, int]:
    first = _rounded(low)
    length = real(max(_rounded(high) - first + 1, 1)) / real(bins)
    return max(first + int(floor(real(i) * length)), 0), min(first + int(ceil(real(i + 1) * length)), size)


def _largest_in_part(
    channel: int, region: int, i: int, j: int, data: Span, boxes: Span, bins: Shape, part: Shape, shares: Shape
) -> int:
    _, _, height, width = data.shape
    image, winner, best = int(boxes[region, 0]), -1, 0.0
    if image >= 0:
        top, bottom = _bin(i, bins[0], boxes[region, 2], boxes[region, 4], height)
        left, right = _bin(j, bins[1], boxes[region, 1], boxes[region, 3], width)
        for y in range(top + part[0], bottom, shares[0]):
            for x in range(left + part[1], right, shares[1]):
                value = data[channel, image, y, x]
                if winner < 0 or (best == best and not value <= best):
                    winner, best = (image * height + y) * width + x, value
    return winner


def _largest_in_bin(channel: int, region: int, i: int, j: int, data: Span, boxes: Span, bins: Shape) -> int:
    return _largest_in_part(channel, region, i, j, data, boxes, bins, (0, 0), (1, 1))


def _find_finalists(start: int, stop: int, data: Span, boxes: Span, out: Span, bins: Shape, shares: Shape) -> None:
    """An item is one part of a bin."""
    line, window = divided_by(start, out.shape[2])
    part, channel = divided_by(line, out.shape[1])
    row, j = divided_by(window, bins[1])
    region, i = divided_by(row, bins[0])
    own = divided_by(part, shares[1])
    out[part, channel, window] = _largest_in_part(channel, region, i, j, data, boxes, bins, own, shares)


def _play_off(start: int, stop: int, pixels: Span, finalists: Span, out: Span) -> None:
    """An item is some of a bin's finalists. Of equal ones, the first in the image wins."""
    line, window = divided_by(start, out.shape[2])
    part, channel = divided_by(line, out.shape[1])
    winner, best = -1, 0.0
    for each in range(part, len(finalists), len(out)):
        pixel = finalists[each, channel, window]
        if pixel >= 0:
            value = real(pixels[channel, pixel])
            is_tie = (value == best) | ((value != value) & (best != best))
            if winner < 0 or (pixel < winner if is_tie else best == best and not value <= best):
                winner, best = pixel, value
    out[part, channel, window] = winner


def _winners_on_gpu(data: Slot, boxes: Slot, out: Slot, *, bins: Shape) -> Iterator[Launch]:
    channels, batch, height, width = data.shape
    shares = shares_of_bins(out, -(-height // bins[0]), -(-width // bins[1]))
    pixels = data.reshape(channels, batch * height * width)

    def room_for(parts: int) -> Slot:
        shape = parts, channels, out.size // channels
        return out.temporary(*shape) if parts > 1 else out.reshape(*shape)

    finalists = room_for(math.prod(shares))
    yield Launch(_find_finalists, data, boxes, Write(finalists), bins, shares, over=finalists.size, cost=1)
    while finalists.shape[0] > 1:
        earlier, finalists = finalists, room_for(-(-finalists.shape[0] // FEW_TERMS))
        yield Launch(_play_off, pixels, earlier, Write(finalists), over=finalists.size, cost=1)


@indexed(_largest_in_bin, cost=30, cuda=_winners_on_gpu, grad=NO_GRADIENT, any_dtype=["boxes"])
def _roi_winners(data: Spec, boxes: Spec, *, bins: Shape) -> Spec:
    """For data with its channels before its batch: each bin's largest pixel in its channel, or -1 if it has none."""
    return data.like((data.shape[0], boxes.shape[0], *bins), dtypes.INT64)


def _sample_roi_pooling(draw: Draw) -> Call:
    return Call(*sample_regions(draw, draw.size(2)), (draw.integer(1, 3), draw.integer(1, 3)), draw.choice(1.0, 0.5))


@composite(sample=_sample_roi_pooling)
def ROIPooling(data: Array, rois: Array, pooled_size: Any, spatial_scale: float) -> Array:
    """The maximum of each of ``pooled_size`` bins of each region, whose corners are scaled and rounded to pixels.

    A row of ``rois`` is an image's index, x1, y1, x2 and y2. An empty bin, or a negative index, gives zero.
    """
    boxes, bins = boxes_on(data, rois, spatial_scale), per_axis(pooled_size, "pooled_size", 2, 1)
    by_channel, channels = permuted(data, (1, 0, 2, 3)), data.shape[1]
    winners = _roi_winners(by_channel, boxes, bins=bins)
    pixels = reshaped(by_channel, (channels, math.prod(by_channel.shape[1:]), 1))
    pixels = ops.concat(ops._full(0, spec=data.spec.like((channels, 1, 1))), pixels)  # what an empty bin chooses
    chosen = gathered(pixels, reshaped(winners + 1, (channels, math.prod(winners.shape[1:]), 1)))
    return permuted(reshaped(chosen, winners.shape), (1, 0, 2, 3))
