"""Windows within single channels: pooling and depthwise convolution, straight from the image.

Each result is a fold over some taps. In a transposed form, which taps reach a pixel depends on its phase, its place
modulo the stride. So a form is a table of phases and their taps, and one loop serves them all. It works on four
planes at once, which share its masks and keep the arithmetic units busy.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from gradloom.engine.gemm import lanes_of, vector_sizes
from gradloom.engine.kernels import vectors
from gradloom.engine.kernels.vectors import load_row, where_beats
from gradloom.engine.launch import Launch, Shape, Slot, Table, Write
from gradloom.engine.scalar import real

from ..sliding import Axes, Axis, image_shape, in_three, kernel_shape, windows_shape

_TAP_WORDS = 4
_SUM, _WEIGH, _ROUTE, _MAX, _ARGMAX = range(5)


def _four(first: int, last: int, step: int) -> Shape:
    return first * step, min(first + 1, last) * step, min(first + 2, last) * step, min(first + 3, last) * step


@functools.cache
def _body(fold: int) -> Callable[..., None]:
    def fold_rows(
        start: int, stop: int, data: Any, other: Any, bias: Any, out: Any, phases: Any, taps: Any,
        source: Shape, target: Shape, sizes: Shape, scale: float, floor: float,
    ) -> None:  # fmt: skip
        """An item is a row of the results in four planes. ``other`` holds the weights, or the windows' winning taps."""
        depth, height, width, z_stride, y_stride, stride = source
        out_depth, out_height, out_width, z_step, y_step, step = target
        planes, channels, weight_step, has_bias = sizes
        (lanes, _), rows = vector_sizes(), out_depth * out_height
        fill = real(-math.inf) if fold >= _MAX else 0.0
        while start < stop:
            first, row = start // rows * 4, start % rows
            sources, targets = (
                _four(first, planes - 1, depth * height * width),
                _four(first, planes - 1, rows * out_width),
            )
            p = _four(first, planes - 1, 1)
            own = p[0] % channels, p[1] % channels, p[2] % channels, p[3] % channels
            filters = own[0] * weight_step, own[1] * weight_step, own[2] * weight_step, own[3] * weight_step
            initial = vectors.repeat(bias, own) if has_bias else vectors.filled(own, fill)
            layer, line = row // out_height, row % out_height
            count = min(stop - start, out_height - line)
            z, y, y_phase = layer // z_step * z_stride, line // y_step * y_stride, line % y_step
            layer_phases = layer % z_step * y_step
            for here in range(row, row + count):
                x, left = 0, 0
                while x < out_width:
                    for phase in range(step):
                        total, winner = initial, vectors.filled(own, -1.0)
                        which = (layer_phases + y_phase) * step + phase
                        for t in range(phases[which], phases[which + 1], _TAP_WORDS):
                            tap_z, tap_y, tap_x, tap = z + taps[t], y + taps[t + 1], left + taps[t + 2], taps[t + 3]
                            if not (0 <= tap_z < depth and 0 <= tap_y < height):
                                continue
                            at = (tap_z * height + tap_y) * width
                            values = load_row(data[at:], sources, width, tap_x, 1 if fold == _ROUTE else stride, fill)
                            if fold == _WEIGH:
                                total = vectors.multiply_add(values, vectors.repeat(other[tap:], filters), total)
                            elif fold == _SUM:
                                total = vectors.add(total, values)
                            elif fold == _ROUTE:
                                won = load_row(other[at:], sources, width, tap_x, 1, 0.0)
                                total = vectors.where_equal(won, real(tap), vectors.add(total, values), total)
                            else:
                                winner = where_beats(values, total, real(tap), winner)
                                total = where_beats(values, total, values, total)
                        if fold == _SUM:
                            total = vectors.multiply(total, scale)
                        elif fold == _WEIGH:
                            total = where_beats(total, floor, total, floor)
                        result = winner if fold == _ARGMAX else total
                        vectors.store_row(out[here * out_width :], targets, out_width, x + phase, step, result)
                    x, left = x + lanes * step, left + lanes * stride
                y, y_phase = (y + y_stride, 0) if y_phase + 1 == y_step else (y, y_phase + 1)
            start += count

    return fold_rows


def _phases(axis: Axis, is_transposed: bool) -> list[list[tuple[int, int]]]:
    """For each phase, its taps and how far from its own place each reads."""
    offsets = [(tap, tap * axis.dilate - axis.pad) for tap in range(axis.taps)]
    if not is_transposed:
        return [offsets]
    phases: list[list[tuple[int, int]]] = [[] for _ in range(axis.stride)]
    for tap, offset in offsets:
        phases[offset % axis.stride].append((tap, -(offset // axis.stride)))
    return phases


def _launch(
    fold: int, data: Slot, out: Slot, axes: Axes, is_transposed: bool,
    other: Slot | None = None, bias: Slot | None = None, scale: float = 1.0, floor: float = -math.inf,
) -> Launch:  # fmt: skip
    _, down, across = axes = in_three(axes)
    phases, taps = [0], list[int]()
    for phase in itertools.product(*(_phases(axis, is_transposed) for axis in axes)):
        for (i, z), (j, y), (k, x) in itertools.product(*phase):
            taps += [z, y, x, (i * down.taps + j) * across.taps + k]
        phases.append(len(taps))
    image, windows = (*image_shape(axes), *(axis.stride for axis in axes)), (*windows_shape(axes), 1, 1, 1)
    source, target = (windows, image) if is_transposed else (image, windows)
    planes, count = out.shape[0] * out.shape[1], math.prod(kernel_shape(axes))
    row_cost = -(-across.windows // lanes_of(out.dtype)) * (count / target[3] / target[4] + target[5]) * 3
    return Launch(
        _body(fold),
        *(data.flat, (other or data).flat, (bias or data).flat, Write(out.flat), Table(phases), Table(taps)),
        *(source, target, (planes, out.shape[1], count, int(bias is not None)), scale, floor),
        over=-(-planes // 4) * target[0] * target[1],
        cost=5 + row_cost,
    )


def depthwise(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, axes: Axes, is_transposed: bool, rectify: bool = False
) -> Launch:
    return _launch(_WEIGH, data, out, axes, is_transposed, weight, bias, floor=0.0 if rectify else -math.inf)


def sums(data: Slot, out: Slot, *, axes: Axes, scale: float) -> Launch:
    return _launch(_SUM, data, out, axes, False, scale=scale)


def spread(heads: Slot, out: Slot, *, axes: Axes, scale: float) -> Launch:
    return _launch(_SUM, heads, out, axes, True, scale=scale)


def maxima(data: Slot, out: Slot, *, axes: Axes) -> Launch:
    return _launch(_MAX, data, out, axes, False)


def to_maxima(heads: Slot, data: Slot, out: Slot, *, axes: Axes) -> Iterator[Launch]:
    winners = heads.temporary(*heads.shape)
    if winners.size:
        yield _launch(_ARGMAX, data, winners, axes, False)
    yield _launch(_ROUTE, heads, out, axes, True, winners)
