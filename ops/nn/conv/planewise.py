"""Windows within single channels: pooling and depthwise convolution.

A box of several planes is transposed so that each pixel is a vector with a lane for each plane. Then no image is too
narrow and no stride too awkward. Each result is a fold over some taps. In a transposed form, which taps reach a pixel
depends on its phase, its place modulo the stride; so a form is a table of phases and their taps.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gradloom.engine.compiler.builtin import Shared
from gradloom.engine.launch import DType, Launch, Scratch, Shape, Slot, Table, Write
from gradloom.engine.scalar import real
from gradloom.engine.simd import gemm, vectors
from gradloom.engine.simd.gemm import vector_sizes
from gradloom.engine.simd.vectors import filled, load, store, where_beats
from gradloom.ops.families.parts import even_step, in_parts, unit_of, wanted_items

from .sliding import Axes, Axis, image_shape, in_three, kernel_shape, windows_shape
from .staging import Grid, block_at

_SUM, _WEIGH, _ROUTE, _MAX, _ARGMAX = range(5)
_BOX_PIXELS = 2048
_NARROW = 48  # rows shorter than this are transposed together


@Shared
def _read_box(array: Any, planes: int, image: Shape, corner: Shape, box: Shape, fill: float, out: Any) -> None:
    """Transpose a box of some planes into ``out``, which has as much room again."""
    (depth, height, width), (front, top, left), (layers, lines, span) = image, corner, box
    lanes, _ = vector_sizes()
    z0, y0, x0 = max(front, 0), max(top, 0), max(left, 0)
    z1, rows, length = min(front + layers, depth), min(top + lines, height) - y0, min(left + span, width) - x0
    plane, size = depth * height * width, layers * lines * span * lanes
    for at in range(0, size if (z1 - z0, rows, length, planes) != (layers, lines, span, lanes) else 0, lanes):
        store(out, at, fill)
    for z in range(z0, z1 if min(rows, length) > 0 else z0):
        source, first = (
            array[(z * height + y0) * width + x0 :],
            (((z - front) * lines + y0 - top) * span + x0 - left) * lanes,
        )
        if length == width == span:
            gemm.transpose(planes, rows * width, source, plane, out[first:], lanes)
        elif length == width < _NARROW and planes == lanes:
            gemm.transpose(planes, rows * width, source, plane, out[size:], lanes)
            for y in range(rows):
                for at in range(0, width * lanes, lanes):
                    store(out, first + y * span * lanes + at, load(out, size + y * width * lanes + at))
        else:
            for y in range(rows):
                gemm.transpose(planes, length, source[y * width :], plane, out[first + y * span * lanes :], lanes)


def _fold_row(fold: int) -> Callable[..., None]:
    def fold_row(
        box: Any, other: Any, at: int, stride: int, taps: Any, out: Any, end: int, step: int, initial: Any,
        unit: float, last: float,
    ) -> None:  # fmt: skip
        """One phase of a row, four results at a time. ``last`` is a sum's scale or a convolution's floor."""
        lanes, _ = vector_sizes()
        for to in range(0, end, 4 * step):
            four = at, at + stride, at + 2 * stride, at + 3 * stride
            total, winner, t = filled(four, initial), filled(four, -1.0), 0
            while t < len(taps):
                values, tap = load(box[taps[t] :], four), taps[t + 1]
                if fold == _WEIGH:
                    total = vectors.multiply_add(values, load(other, tap * lanes), total)
                elif fold == _SUM:
                    total = vectors.multiply_add(values, unit, total)
                elif fold == _ROUTE:
                    total = vectors.where_equal(
                        load(other[taps[t] :], four), real(tap), vectors.add(total, values), total
                    )
                else:
                    winner = where_beats(values, total, real(tap), winner)
                    total = where_beats(values, total, values, total)
                t += 2
            if fold == _SUM:
                total = vectors.multiply(total, last / unit)
            elif fold == _WEIGH:
                total = where_beats(total, last, total, last)
            store(out, (to, to + step, to + 2 * step, to + 3 * step), winner if fold == _ARGMAX else total)
            at += 4 * stride

    return fold_row


@functools.cache
def _body(fold: int) -> Callable[..., None]:
    fold_row = _fold_row(fold)

    def fold_boxes(
        start: int, stop: int, data: Any, other: Any, bias: Any, out: Any, box: Any, other_box: Any, results: Any,
        phases: Any, taps: Any, grid: Shape, source: Shape, target: Shape, extent: Shape, sizes: Shape,
        unit: float, last: float,
    ) -> None:  # fmt: skip
        """An item is a block of a vector of planes. ``other`` holds the weights, or the windows' winning taps."""
        (z_stride, y_stride, stride), (depth, height, width, z_step, y_step, step) = source[3:], target
        (planes, channels, count, has_bias), (lanes, _) = sizes, vector_sizes()
        fill, span = real(-math.inf) if fold >= _MAX else 0.0, extent[5]
        for item in range(start, stop):
            group, layer, row, column, _, rows, columns, _ = block_at(item, grid)
            first, some = group * lanes, min(lanes, planes - group * lanes)
            corner = layer * z_stride + extent[0], row * y_stride + extent[1], column * stride + extent[2]
            origin, initial = first * source[0] * source[1] * source[2], filled(0, fill)
            _read_box(data[origin:], some, source[:3], corner, extent[3:], fill, box)
            if fold == _ROUTE:
                _read_box(other[origin:], some, source[:3], corner, extent[3:], fill, other_box)
            elif fold == _WEIGH:
                for lane in range(lanes):
                    channel = (first + lane) % channels
                    results[lane] = bias[channel] if has_bias else 0.0
                    for tap in range(count):
                        other_box[tap * lanes + lane] = other[channel * count + tap]
                initial = load(results, 0)
            lines, length = min(rows * y_step, height - row * y_step), min(columns * step, width - column * step)
            for z in range(layer * z_step, min((layer + 1) * z_step, depth)):
                at, y_phase = 0, 0
                for y in range(lines):  # what overruns a row is overwritten by the next
                    for x in range(min(step, length)):
                        phase = ((z - layer * z_step) * y_step + y_phase) * step + x
                        own, line = taps[phases[phase] : phases[phase + 1]], results[(y * length + x) * lanes :]
                        fold_row(
                            box,
                            other_box,
                            at,
                            stride * lanes,
                            own,
                            line,
                            (length - x) * lanes,
                            step * lanes,
                            initial,
                            real(unit),
                            real(last),
                        )
                    at, y_phase = (at + y_stride * span * lanes, 0) if y_phase + 1 == y_step else (at, y_phase + 1)
                together = lines if length == width else 1
                for y in range(0, lines, together):
                    place = out[((first * depth + z) * height + row * y_step + y) * width + column * step :]
                    gemm.transpose(
                        together * length, some, results[y * length * lanes :], lanes, place, depth * height * width
                    )

    return fold_boxes


def _phases(axis: Axis, is_transposed: bool) -> list[list[tuple[int, int]]]:
    """For each phase, its taps and how far from its own place each reads."""
    offsets = [(tap, tap * axis.dilate - axis.pad) for tap in range(axis.taps)]
    if not is_transposed:
        return [offsets]
    phases: list[list[tuple[int, int]]] = [[] for _ in range(axis.stride)]
    for tap, offset in offsets:
        phases[offset % axis.stride].append((tap, -(offset // axis.stride)))
    return phases


class _Form(NamedTuple):
    """The grid counts cells, which have one result of each phase."""

    grid: Grid
    source: Shape  # an image's shape, and the strides from cell to cell
    target: Shape
    extent: Shape  # a box's corner from its first cell, and its shape
    phases: list[int]  # where each starts in ``taps``
    taps: list[int]  # pairs of a place in the box and a tap
    box: Scratch
    results: Scratch

    @staticmethod
    def of(batch: int, axes: Axes, is_transposed: bool, dtype: DType) -> "_Form":
        image, windows = (*image_shape(axes), *(axis.stride for axis in axes)), (*windows_shape(axes), 1, 1, 1)
        (source, target), lanes = (windows, image) if is_transposed else (image, windows), gemm.lanes_of(dtype)
        depth, height, width = (-(-size // step) for size, step in zip(target[:3], target[3:], strict=True))
        cells = max(_BOX_PIXELS // (axes[1].stride * axes[2].stride), 1)
        columns = even_step(width, cells // min(height, 4), 4)
        grid = Grid(batch, depth, height, width, 1, even_step(height, cells // columns), columns)
        by_axis = [_phases(axis, is_transposed) for axis in axes]
        offsets = [[offset for phase in phases for _, offset in phase] for phases in by_axis]
        front, top, left = corner = tuple(map(min, offsets))
        counts = zip((1, grid.rows, grid.columns), source[3:], offsets, strict=True)
        _, lines, span = box = tuple((count - 1) * stride + max(at) - min(at) + 1 for count, stride, at in counts)
        phases, taps = [0], list[int]()
        for phase in itertools.product(*by_axis):
            for (i, z), (j, y), (k, x) in itertools.product(*phase):
                taps += [
                    (((z - front) * lines + y - top) * span + x - left) * lanes,
                    (i * axes[1].taps + j) * axes[2].taps + k,
                ]
            phases.append(len(taps))
        room = 2 * math.prod(box) + 4 * source[5], (grid.rows * target[4] * columns + 4) * target[5]
        return _Form(grid, source, target, corner + box, phases, taps, *(Scratch((n * lanes,), dtype) for n in room))

    @property
    def cost(self) -> float:
        """Of a block."""
        return (
            60
            + 2 * math.prod(self.extent[3:])
            + self.grid.pixels * (2 * math.prod(self.target[3:]) + len(self.taps) / 5)
        )


def _launch(
    fold: int, data: Slot, out: Slot, axes: Axes, is_transposed: bool,
    other: Slot | None = None, bias: Slot | None = None, last: float = 0.0,
) -> Launch:  # fmt: skip
    planes, taps, lanes = out.shape[0] * out.shape[1], math.prod(kernel_shape(axes)), gemm.lanes_of(out.dtype)
    form = _Form.of(-(-planes // lanes), in_three(axes), is_transposed, out.dtype)
    other_box = form.box if fold == _ROUTE else Scratch((taps * lanes,), out.dtype)
    return Launch(
        _body(fold),
        *(data.flat, (other or data).flat, (bias or data).flat, Write(out.flat), form.box, other_box, form.results),
        *(Table(form.phases), Table(form.taps), form.grid, form.source, form.target, form.extent),
        *((planes, out.shape[1], taps, int(bias is not None)), unit_of(last) if fold == _SUM else 1.0, last),
        over=form.grid.blocks,
        cost=form.cost,
    )


def depthwise(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, axes: Axes, is_transposed: bool, rectify: bool = False
) -> Launch:
    return _launch(_WEIGH, data, out, axes, is_transposed, weight, bias, 0.0 if rectify else -math.inf)


def _weight_boxes(
    start: int, stop: int, data: Any, heads: Any, sums: Any, box: Any, head_box: Any, totals: Any,
    taps: Any, grid: Shape, source: Shape, extent: Shape, sizes: Shape,
) -> None:  # fmt: skip
    """An item is a vector of channels, summed over one part of the blocks, four taps at a time."""
    (z_stride, y_stride, stride), windows, (channels, blocks) = source[3:], grid[1:4], sizes
    (lanes, _), parts, count = vector_sizes(), len(sums), len(taps) // 2
    for item in range(start, stop):
        part, first = item % parts, item // parts * lanes
        some = min(lanes, channels - first)
        for at in range(0, len(totals), lanes):
            store(totals, at, 0.0)
        for index in range(part * blocks // parts, (part + 1) * blocks // parts):
            image, layer, row, column, _, rows, columns, _ = block_at(index, grid)
            corner = layer * z_stride + extent[0], row * y_stride + extent[1], column * stride + extent[2]
            plane = image * channels + first
            _read_box(data[plane * source[0] * source[1] * source[2] :], some, source[:3], corner, extent[3:], 0.0, box)
            own = heads[plane * windows[0] * windows[1] * windows[2] :]
            _read_box(own, some, windows, (layer, row, column), (min(rows, 1), rows, columns), 0.0, head_box)
            for t in range(0, count, 4):
                last, to = 2 * count - 2, (t * lanes, (t + 1) * lanes, (t + 2) * lanes, (t + 3) * lanes)
                four = taps[2 * t], taps[min(2 * t + 2, last)], taps[min(2 * t + 4, last)], taps[min(2 * t + 6, last)]
                whole = filled(four, 0.0)
                for y in range(rows):
                    total, line = filled(four, 0.0), box[y * y_stride * extent[5] * lanes :]
                    for x in range(columns):
                        head = load(head_box, (y * columns + x) * lanes)
                        total = vectors.multiply_add(load(line[x * stride * lanes :], four), head, total)
                    whole = vectors.add(whole, total)
                store(totals, to, vectors.add(load(totals, to), whole))
        gemm.transpose(count, some, totals, lanes, sums[part][first * count :], count)


def depthwise_weights(data: Slot, heads: Slot, out: Slot, axes: Axes) -> Iterator[Launch]:
    (batch, channels), lanes = data.shape[:2], gemm.lanes_of(out.dtype)
    form, groups = _Form.of(batch, axes, False, out.dtype), -(-channels // lanes)
    blocks, totals = form.grid.blocks, Scratch(((len(form.taps) // 2 + 3) * lanes,), out.dtype)
    parts = min(-(-wanted_items(form.cost * blocks * groups) // groups), blocks)
    (sums, finish), head_box = in_parts(out.flat, parts), Scratch((2 * form.grid.pixels * lanes,), out.dtype)
    arrays = data.flat, heads.flat, Write(sums), form.box, head_box, totals, Table(form.taps)
    geometry = form.grid, form.source, form.extent, (channels, blocks)
    yield Launch(_weight_boxes, *arrays, *geometry, over=groups * parts, cost=form.cost * blocks / parts)
    yield from finish


def sums(data: Slot, out: Slot, *, axes: Axes, scale: float) -> Launch:
    return _launch(_SUM, data, out, axes, False, last=scale)


def spread(heads: Slot, out: Slot, *, axes: Axes, scale: float) -> Launch:
    return _launch(_SUM, heads, out, axes, True, last=scale)


def maxima(data: Slot, out: Slot, *, axes: Axes) -> Launch:
    return _launch(_MAX, data, out, axes, False)


def to_maxima(heads: Slot, data: Slot, out: Slot, *, axes: Axes) -> Iterator[Launch]:
    winners = heads.temporary(*heads.shape)
    yield _launch(_ARGMAX, data, winners, axes, False)
    yield _launch(_ROUTE, heads, out, axes, True, winners)
