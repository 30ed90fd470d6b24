"""The averages of interpolated samples in the bins of regions."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import divided_by, parts_for
from gradloom.engine.launch import Launch, Shape, Slot, Update, Write
from gradloom.engine.scalar import ceil, floor, real
from gradloom.ops.codegen.loops import fill_launch
from gradloom.ops.core import Array, Call, Draw, Spec
from gradloom.ops.core.spec import as_int
from gradloom.ops.families import composite, kernel
from gradloom.ops.families.parts import in_parts
from gradloom.ops.indexing.long_sums import summed_into
from gradloom.ops.nn.conv.sliding import per_axis
from gradloom.ops.shape.movement import permuted, reshaped

from .rois import boxes_on, sample_regions, shares_of_bins

_MOST_SAMPLES = 1 << 10


class Alignment(NamedTuple):
    """The options of ROIAlign, as integers for its kernels."""

    rows: int
    columns: int
    samples: int  # along each side of a bin, or 0 for one a pixel
    is_aligned: int
    is_position_sensitive: int


def _samples(i: int, bins: int, low: float, high: float, size: int, options: Shape) -> tuple[Any, Any, int, int, int]:
    """A bin's first sample, their spacing and number, and a range that holds all those near the image."""
    _, _, samples, is_aligned, _ = options
    length = (high - low if is_aligned else max(high - low, 1.0)) / real(bins)
    count = samples if samples > 0 else max(int(ceil(length)), 1)
    spacing = length / real(count)
    first = low - (0.5 if is_aligned else 0.0) + real(i) * length + 0.5 * spacing
    if samples > 0 or count == 1:
        return first, spacing, count, 0, count
    return (
        first,
        spacing,
        count,
        max(int((-2.0 - first) / spacing), 0),
        min(int((real(size + 2) - first) / spacing), count),
    )


def _neighbour(place: float, side: int, size: int) -> tuple[int, Any]:
    """The pixel on one side of a sample, and its weight."""
    inside = min(max(place, 0.0), real(size - 1))
    before = floor(inside)
    weight = (inside - before if side else 1.0 - (inside - before)) if -1 <= place <= size else 0.0
    return min(int(before) + side, size - 1), weight


def _visit_bin(
    images: Any, boxes: Any, pooled: Any, region: int, cell: int, first: int, last: int, options: Shape, spreads: bool,
    part: Shape, shares: Shape,
) -> None:  # fmt: skip
    """Add some channels of a bin's weighted pixels to its result, or its result to them. Channels come last."""
    (_, height, width, _), (rows, columns, _, _, is_sensitive) = images.shape, options
    image, result = int(boxes[region, 0]), pooled[region, cell]
    if image < 0:
        return
    top, down, high, i0, i1 = _samples(cell // columns, rows, boxes[region, 2], boxes[region, 4], height, options)
    left, across, wide, j0, j1 = _samples(cell % columns, columns, boxes[region, 1], boxes[region, 3], width, options)
    share, offset = 1.0 / (real(high) * real(wide)), cell * len(result) if is_sensitive else 0
    for i in range(2 * i0 + part[0], 2 * i1, shares[0]):
        y, y_weight = _neighbour(top + real(i >> 1) * down, i & 1, height)
        for j in range(2 * j0 + part[1], 2 * j1, shares[1]):
            x, x_weight = _neighbour(left + real(j >> 1) * across, j & 1, width)
            weight, pixel = y_weight * x_weight * share, images[image, y, x]
            for c in range(first, last if weight else first):
                if spreads:
                    pixel[offset + c] += weight * result[c]
                else:
                    result[c] += weight * pixel[offset + c]


def _align(start: int, stop: int, images: Any, boxes: Any, out: Any, options: Shape) -> None:
    _, cells, channels = out.shape
    for item in range(start, stop):
        _visit_bin(images, boxes, out, item // cells, item % cells, 0, channels, options, False, (0, 0), (1, 1))


def _align_parts(start: int, stop: int, images: Span, boxes: Span, out: Span, options: Shape, shares: Shape) -> None:
    """A GPU's item is one part of one channel of a bin."""
    _, regions, cells, channels = out.shape
    line, c = divided_by(start, channels)
    line, cell = divided_by(line, cells)
    part, region = divided_by(line, regions)
    _visit_bin(images, boxes, out[part], region, cell, c, c + 1, options, False, divided_by(part, shares[1]), shares)


def _spread(start: int, stop: int, heads: Any, boxes: Any, out: Any, block: int, options: Shape) -> None:
    """An item is a block of channels, so no two add to the same element and the order is fixed."""
    regions, cells, channels = heads.shape
    for first in range(start * block, stop * block, block):
        for i in range(regions * cells):
            last = min(first + block, channels)
            _visit_bin(out, boxes, heads, i // cells, i % cells, first, last, options, True, (0, 0), (1, 1))


def _lower_align(images: Slot, boxes: Slot, out: Slot, *, options: Alignment) -> Iterator[Launch]:
    regions, cells, channels = out.shape
    down, across = (2 * (options.samples or -(-images.shape[1 + i] // options[i])) for i in range(2))

    def lower(totals: Slot) -> Iterator[Launch]:
        shares = shares_of_bins(out, down, across)
        sums, finish = in_parts(totals, math.prod(shares))
        yield fill_launch(sums)
        if out.on_gpu:
            yield Launch(_align_parts, images, boxes, Update(sums), options, shares, over=sums.size, cost=1)
        else:
            yield Launch(_align, images, boxes, Update(totals), options, over=regions * cells, cost=100 + 2 * channels)
        yield from finish

    return summed_into(out, max(down * across, 4 * images.shape[1] * images.shape[2] // cells), lower)


def _lower_spread(heads: Slot, boxes: Slot, out: Slot, *, options: Alignment, shape: Shape) -> Iterator[Launch]:
    block, (regions, cells, channels) = 128, heads.shape

    def lower(totals: Slot) -> Iterator[Launch]:
        yield fill_launch(totals)
        arguments = heads, boxes, Update(totals), block, options
        yield Launch(_spread, *arguments, over=-(-channels // block), cost=regions * cells * (100 + 2 * block))

    return summed_into(out, 4 * regions, lower)


def _weigh_lines(start: int, stop: int, boxes: Span, out: Span, side: int, options: Shape) -> None:
    """The weight that a row of a region's bins gives a row of pixels, or with ``side`` 1 the same for columns."""
    _, bins, size = out.shape
    line, at = divided_by(start, size)
    region, i = divided_by(line, bins)
    first, spacing, count, near, far = _samples(
        i, bins, boxes[region, 2 - side], boxes[region, 4 - side], size, options
    )
    total = 0.0
    for j in range(2 * near, 2 * far):
        pixel, weight = _neighbour(first + real(j >> 1) * spacing, j & 1, size)
        total += weight if pixel == at else 0.0
    out[region, i, at] = total / real(count)


def _collect(start: int, stop: int, heads: Span, boxes: Span, down: Span, across: Span, out: Span) -> None:
    """An item is what one element of the images gets from one part of the regions."""
    parts, batch, height, width, depth = out.shape
    line, c = divided_by(start, depth)
    line, x = divided_by(line, width)
    line, y = divided_by(line, height)
    region, image = divided_by(line, batch)
    own_cell, channel = divided_by(c, heads.shape[2])
    part, columns, total = region, across.shape[1], 0.0
    while region < len(boxes):
        top, bottom = boxes[region, 2], boxes[region, 4]
        is_near = min(top, bottom) - 2.0 < real(y) < max(top, bottom) + 3.0  # which spares looking at most regions
        for i in range(down.shape[1] if is_near and int(boxes[region, 0]) == image else 0):
            for j in range(columns if down[region, i, y] else 0):
                weight, cell = down[region, i, y] * across[region, j, x], i * columns + j
                if weight and (depth == heads.shape[2] or cell == own_cell):
                    total += weight * heads[region, cell, channel]
        region += parts
    out[part, image, y, x, c] = total


def _spread_on_gpu(heads: Slot, boxes: Slot, out: Slot, *, options: Alignment, shape: Shape) -> Iterator[Launch]:
    regions = boxes.shape[0]
    tables = [boxes.temporary(regions, bins, size) for bins, size in zip(options[:2], shape[1:3], strict=True)]
    for side, table in enumerate(tables):
        yield Launch(_weigh_lines, boxes, Write(table), side, options, over=table.size, cost=1)
    sums, finish = in_parts(out, parts_for(out.size, regions))
    yield Launch(_collect, heads, boxes, *tables, Write(sums), over=sums.size, cost=1)
    yield from finish


@kernel(
    _lower_align,
    grad=(lambda g, boxes, images_spec, options: _roi_spread(g, boxes, options=options, shape=images_spec.shape), None),
    any_dtype=["boxes"],
)
def _roi_align(images: Spec, boxes: Spec, *, options: Alignment) -> Spec:
    cells = options.rows * options.columns
    return images.like((boxes.shape[0], cells, images.shape[3] // (cells if options.is_position_sensitive else 1)))


@kernel(
    _lower_spread,
    cuda=_spread_on_gpu,
    grad=(lambda g, boxes, options: _roi_align(g, boxes, options=options), None),
    any_dtype=["boxes"],
)
def _roi_spread(heads: Spec, boxes: Spec, *, options: Alignment, shape: Shape) -> Spec:
    return heads.like(shape)


def _sample_roi_align(draw: Draw) -> Call:
    bins, is_sensitive = (draw.integer(1, 2), draw.integer(1, 2)), draw.flag()
    arrays = sample_regions(draw, draw.size(2) * (math.prod(bins) if is_sensitive else 1))
    return Call(*arrays, bins, draw.choice(1.0, 0.5), draw.choice(-1, 1, 2), is_sensitive, draw.flag())


@composite(sample=_sample_roi_align)
def contrib_ROIAlign(
    data: Array,
    rois: Array,
    pooled_size: Any,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Array:
    """The average of interpolated samples in each of ``pooled_size`` bins of each region, with no rounding.

    ``rois`` are as in ``ROIPooling``. A bin has ``sample_ratio`` samples along each side, by default one for each
    pixel. ``aligned`` puts pixels' centres at half-integers. With ``position_sensitive``, each result channel has a
    run of data channels, one for each bin.
    """
    boxes, bins = boxes_on(data, rois, spatial_scale), per_axis(pooled_size, "pooled_size", 2, 1)
    (batch, channels, height, width), cells = data.shape, math.prod(bins) if position_sensitive else 1
    if channels % cells:
        raise ValueError(f"position_sensitive needs a multiple of {cells} channels, not {channels}")
    if as_int(sample_ratio, "sample_ratio") > _MOST_SAMPLES:
        raise ValueError(f"sample_ratio must be at most {_MOST_SAMPLES}, not {sample_ratio}")
    options = Alignment(bins[0], bins[1], max(int(sample_ratio), 0), int(bool(aligned)), int(bool(position_sensitive)))
    images = permuted(reshaped(data, (batch, channels // cells, cells, height * width)), (0, 3, 2, 1))
    pooled = _roi_align(reshaped(images, (batch, height, width, channels)), boxes, options=options)
    return reshaped(permuted(pooled, (0, 2, 1)), (rois.shape[0], channels // cells, *bins))
