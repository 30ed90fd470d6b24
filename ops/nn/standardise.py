"""The primitives under the normalisations.

Sums are taken in one pass, in float64 and about one of their own elements, so a large mean costs no accuracy.
"""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Number, Scratch, Shape, Slot, Write
from gradloom.engine.scalar import accumulate, real, sqrt
from gradloom.ops.codegen.formula import Formula, Operation
from gradloom.ops.core import NO_GRADIENT, Array, Spec, ops
from gradloom.ops.core.batching import Batched, over_rows
from gradloom.ops.core.dtypes import FLOAT64
from gradloom.ops.core.spec import around
from gradloom.ops.core.window import Window
from gradloom.ops.families import Fused, elementwise, kernel
from gradloom.ops.shape.movement import axis_moved

_HALF = cast(float, np.float32(0.5))  # it widens nothing that it multiplies
_ITEMS = 32  # that a sum is cut into, if it is large enough
_COLUMN_BLOCK = 512
_SMALL_UNIT = 2.0**-600  # times this, the square of any float64 fits


def run_sums(weights: Any, data: Any, first: int, last: int, centre: float) -> tuple[float, float]:
    """The sums of ``w`` and of ``w * (data - centre)`` over a range. Without weights, ``w`` is ``data - centre``."""
    plain = crossed = 0.0
    for i in range(first, last):
        offset = real(data[i]) - centre
        weight = offset if weights is None else real(weights[i])
        plain, crossed = accumulate(plain, weight), accumulate(crossed, weight * offset)
    return plain, crossed


def _plane_sums(
    start: int, stop: int, weights: Any, data: Any, centres: Any, step: int, sums: Any, sizes: Shape
) -> None:
    """An item is one part of one channel's elements."""
    outer, channels, inner = sizes
    share = (outer * inner + sums.shape[1] - 1) // sums.shape[1]
    for item in range(start, stop):
        part, channel = item // channels, item % channels
        done, end = part * share, min((part + 1) * share, outer * inner)
        row, column = done // max(inner, 1), done % max(inner, 1)
        plain = crossed = 0.0
        while done < end:
            first, count = (row * channels + channel) * inner + column, min(inner - column, end - done)
            more = run_sums(weights, data, first, first + count, real(centres[channel * step]))
            plain, crossed = plain + more[0], crossed + more[1]
            done, row, column = done + count, row + 1, 0
        sums[0, part, channel], sums[1, part, channel] = plain, crossed


def _column_sums(
    start: int, stop: int, weights: Any, data: Any, centres: Any, step: int, sums: Any, sizes: Shape, centre: Any
) -> None:
    """An item is a block of the columns of ``(outer, channels * inner)``, over one part of the rows."""
    outer, channels, inner = sizes
    columns, share = channels * inner, (outer + sums.shape[1] - 1) // sums.shape[1]
    blocks = (columns + len(centre) - 1) // len(centre)
    for item in range(start, stop):
        part, left = item // blocks, item % blocks * len(centre)
        width, plain, crossed = min(len(centre), columns - left), sums[0, part][left:], sums[1, part][left:]
        for i in range(width):
            plain[i], crossed[i] = 0.0, 0.0
            centre[i] = centres[(left + i if inner == 1 else (left + i) // inner) * step]
        for row in range(part * share, min((part + 1) * share, outer)):
            at = row * columns + left
            for i in range(width):
                offset = real(data[at + i]) - centre[i]
                weight = offset if weights is None else real(weights[at + i])
                plain[i] += weight
                crossed[i] += weight * offset


def _reduced_sums(
    weights: Slot | None, data: Slot, centres: Slot, step: int, sizes: Shape, out: Slot
) -> Iterator[Launch]:
    """``_channel_sums`` as two ordinary reductions, which suit a GPU."""
    values = [Window.over(x.reshape(*sizes), sizes) for x in (weights or data, data)]
    values.append(Window(sizes, (0, step, 0)).on(centres))
    offset = Operation(ops.subtract.function, (1, 2), FLOAT64, FLOAT64)
    weight = Operation.conversion(0 if weights else 3, FLOAT64)
    operations = offset, weight, Operation(ops.multiply.function, (4, 3), FLOAT64, FLOAT64)
    for i, result in enumerate((4, 5)):
        total = out.part(i * sizes[1], sizes[1])
        yield from ops._sum.reduce(Formula(3, operations, (result,)), sizes, values, (0, 2), total)


def _channel_sums(
    weights: Slot | None, data: Slot, centres: Slot, step: int, sizes: Shape, out: Slot
) -> Iterator[Launch]:
    """``run_sums`` over each channel of ``(outer, channels, inner)``, about ``centres[channel * step]``."""
    if data.on_gpu:
        yield from _reduced_sums(weights, data, centres, step, sizes, out)
        return
    outer, channels, inner = sizes
    by_columns = 0 < inner < min(outer, 64)
    spread, block, most = (inner, _COLUMN_BLOCK, outer // 64) if by_columns else (1, 1, outer * inner // 2048)
    blocks = -(-channels * spread // block)
    parts = max(min(most, -(-_ITEMS // blocks)), 1)
    shape = (2, parts, channels, spread)
    sums = out if parts * spread == 1 else out.temporary(*shape)
    yield Launch(
        _column_sums if by_columns else _plane_sums,
        *(weights and weights.flat, data.flat, centres.flat, step, Write(sums.reshape(2, parts, channels * spread))),
        *(sizes, *[Scratch((block,), FLOAT64)] * by_columns),
        over=parts * blocks,
        cost=20 + 0.1 * data.size / (parts * blocks),
        real=FLOAT64,
    )
    if sums is not out:
        yield from summed(sums, (1, 3), out)


def summed(parts: Slot, axes: Shape, out: Slot) -> Iterator[Launch]:
    values = [Window.over(parts, parts.shape)]
    return ops._sum.reduce(Formula.identity(parts.dtype), parts.shape, values, axes, out)


def _sizes(shape: Shape, kept: Shape) -> Shape:
    """``(outer, channels, inner)`` for statistics of neighbouring axes, in a shape that broadcasts."""
    own = [axis for axis, size in enumerate(kept, len(shape) - len(kept)) if size != 1]
    if not own:
        return 1, 1, math.prod(shape)
    return around(shape, own[0])[0], math.prod(kept), around(shape, own[-1])[2]


def _moments(plain: float, crossed: float, count: int) -> tuple[float, float]:
    """The mean's distance from the centre of the sums, and the variance."""
    share = 1.0 / max(count, 1)
    variance = (crossed - plain * share * plain) * share
    return plain * share, 0.0 if variance < 0.0 else variance


def _huge_statistics(data: Span, channel: int, sizes: Shape) -> tuple[float, float, float]:
    """The three statistics of a channel whose squares overflow even in float64. Beside them, eps is nothing."""
    outer, channels, inner = sizes
    centre, plain, crossed = real(data[channel * inner]) * _SMALL_UNIT, 0.0, 0.0
    for row in range(outer):
        for i in range(inner):
            offset = real(data[(row * channels + channel) * inner + i]) * _SMALL_UNIT - centre
            plain, crossed = plain + offset, crossed + offset * offset
    shift, variance = _moments(plain, crossed, outer * inner)
    return (centre + shift) / _SMALL_UNIT, variance / _SMALL_UNIT / _SMALL_UNIT, _SMALL_UNIT / sqrt(variance)


def score(data: float, mean: float, inverse_std: float) -> float:
    """``(data - mean) * inverse_std``, by halves, since the distance between two floats need not be one."""
    return (data * _HALF - mean * _HALF) * (inverse_std + inverse_std)


def _finish_statistics(
    start: int, stop: int, data: Any, sums: Any, eps: float, mean: Any, variance: Any, inverse_std: Any, sizes: Shape
) -> None:
    outer, _, inner = sizes
    for channel in range(start, stop):
        shift, spread = _moments(sums[0, channel], sums[1, channel], outer * inner)
        mean[channel] = real(data[channel * inner]) + shift if outer * inner else 0.0
        variance[channel], inverse_std[channel] = spread, 1.0 / sqrt(spread + eps)
        if not spread < math.inf:
            mean[channel], variance[channel], inverse_std[channel] = _huge_statistics(data, channel, sizes)


def _lower_statistics(data: Slot, eps: Number, *outputs: Slot, shape: Shape) -> Iterator[Launch]:
    _, channels, inner = sizes = _sizes(data.shape, shape)
    sums = data.temporary(2, channels, dtype=FLOAT64)
    yield from _channel_sums(None, data, data, inner, sizes, sums)
    written = [Write(out.flat) for out in outputs]
    yield Launch(_finish_statistics, data.flat, sums, eps, *written, sizes, over=channels, cost=5, real=FLOAT64)


def _share(data: Array, mean: Array) -> float:
    """The weight of one element in its mean."""
    return mean.size / max(data.size, 1)


def half_offsets(data: Array, mean: Array) -> Array:
    return data * 0.5 - mean * 0.5


def _statistics_gradient(g: list[Array], data: Array, out0: Array, out2: Array) -> Array:
    offsets = half_offsets(data, out0)
    return (g[0] + offsets * (4 * g[1]) - offsets * out2 * (2 * g[2] * out2 * out2)) * _share(data, out0)


def _as_channels(call: Batched, position: int, statistics: Shape) -> Array:
    """An input with the items along an axis just before its channels, of which they are then a part."""
    return axis_moved(call.whole(position), 0, len(call.shape(position)) - len(statistics))


def _batch_statistics(call: Batched) -> list[Array]:
    shape = call.attributes["shape"]
    return call.again(_as_channels(call, 0, shape), call.inputs[1], shape=(call.size, *shape))


@kernel(_lower_statistics, grad=(_statistics_gradient, None), batch=_batch_statistics)
def _statistics(data: Spec, eps: float, *, shape: Shape) -> list[Spec]:
    return [data.like(shape)] * 3


def statistics(data: Array, first: int, last: int, eps: float) -> list[Array]:
    """The mean, the variance and ``1 / sqrt(variance + eps)`` over all axes outside ``first:last``. They broadcast."""
    return _statistics(data, float(eps), shape=data.shape[first:last] + (1,) * (data.ndim - last))


def _finish_projections(start: int, stop: int, sums: Any, inverse_std: Any, on_ones: Any, on_scores: Any) -> None:
    for channel in range(start, stop):
        on_ones[channel], on_scores[channel] = sums[0, channel], sums[1, channel] * inverse_std[channel]


def _lower_projections(head: Slot, data: Slot, mean: Slot, inverse_std: Slot, *outputs: Slot) -> Iterator[Launch]:
    sums = data.temporary(2, mean.size, dtype=FLOAT64)
    yield from _channel_sums(head, data, mean, 1, _sizes(data.shape, mean.shape), sums)
    yield Launch(_finish_projections, sums, inverse_std.flat, *(Write(x.flat) for x in outputs), over=mean.size, cost=1)


@kernel(
    _lower_projections,
    grad=(
        lambda g, data, mean, inverse_std: g[0] + g[1] * inverse_std * (data - mean),
        lambda g, head, inverse_std: g[1] * inverse_std * head,
        lambda g, out0, inverse_std: -g[1] * inverse_std * out0,
        lambda g, head, data, mean: g[1] * head * (data - mean),
    ),
    batch=lambda call: call.again(*[_as_channels(call, i, call.shape(2)) for i in range(4)]),
)
def _projections(head: Spec, data: Spec, mean: Spec, inverse_std: Spec) -> list[Spec]:
    """Each channel's sums of ``head`` and of ``head * (data - mean) * inverse_std``."""
    return [mean, mean]


@Fused
def _data_gradient(
    g: Any, data: Any, gamma: Any, mean: Any, inverse_std: Any, d_gamma: Any, d_beta: Any, share: Any
) -> Any:
    return (g - d_beta * share - half_offsets(data, mean) * (inverse_std * d_gamma * (share + share))) * (
        inverse_std * gamma
    )


def standardised_gradients(
    g: Array, data: Array, gamma: Any, mean: Array, inverse_std: Array, wanted: tuple[bool, ...]
) -> Any:
    d_beta, d_gamma = _projections(g, data, mean, inverse_std)
    arguments = g, data, gamma, mean, inverse_std, d_gamma, d_beta, _share(data, mean)
    return _data_gradient(*arguments) if wanted[0] else None, d_gamma, d_beta, None, None


def _batch_standardised(call: Batched) -> Array:
    """The gradient rule is not that of each element alone, so the statistics must stay the data's own."""
    shape = call.shape(3)
    others = [call.aligned(i, len(shape)) if isinstance(x, Array) else x for i, x in enumerate(call.inputs) if i]
    return axis_moved(call.again(_as_channels(call, 0, shape), *others), len(call.shape(0)) - len(shape), 0)


@elementwise(grad=standardised_gradients, batch=_batch_standardised)
def _standardised(data: float, gamma: float, beta: float, mean: float, inverse_std: float) -> float:
    """The statistics must be the data's own: their share of the gradient is in the data's, which saves two passes."""
    return score(data, mean, inverse_std) * gamma + beta


def keep_statistics(row: Span, eps: float, kept: Span) -> None:
    """In a kernel: store the mean of a row and its inverse deviation."""
    centre = real(row[0])
    plain, crossed = run_sums(None, row, 0, len(row), centre)
    shift, variance = _moments(plain, crossed, len(row))
    kept[0], kept[1] = centre + shift, 1.0 / sqrt(variance + eps)
    if not variance < math.inf:
        kept[0], _, kept[1] = _huge_statistics(row, 0, (1, 1, len(row)))


def _normalise_rows(start: int, stop: int, data: Any, gamma: Any, beta: Any, eps: float, out: Any, kept: Any) -> None:
    length = data.shape[1]
    for row in range(start, stop):
        keep_statistics(data[row], eps, kept[row])
        mean, inverse_std = kept[row, 0], kept[row, 1]  # read back in the data's dtype
        for i in range(length):
            out[row, i] = score(data[row, i], mean, inverse_std) * gamma[i] + beta[i]


def _lower_rows(data: Slot, gamma: Slot, beta: Slot, eps: Number, out: Slot, kept: Slot) -> Launch:
    rows = kept.shape[0], gamma.size
    arguments = data.reshape(*rows), gamma, beta, eps, Write(out.reshape(*rows)), Write(kept)
    return Launch(_normalise_rows, *arguments, over=rows[0], cost=15 + 0.2 * rows[1], real=FLOAT64)


def _rows_backward(
    start: int, stop: int, g: Any, data: Any, gamma: Any, kept: Any, out: Any, parts: Any, pull: Any
) -> None:
    """An item is a block of rows, with sums of its own for gamma and beta."""
    rows, length = data.shape
    share = (rows + parts.shape[1] - 1) // parts.shape[1]
    for part in range(start, stop):
        d_gamma, d_beta = parts[0, part], parts[1, part]
        for i in range(length):
            d_gamma[i], d_beta[i] = 0, 0
        for row in range(part * share, min((part + 1) * share, rows)):
            mean, inverse_std = kept[row, 0], kept[row, 1]
            for i in range(length):
                head = g[row, i]
                d_gamma[i] += head * score(data[row, i], mean, inverse_std)
                d_beta[i] += head
                out[row, i] = head * gamma[i]
            plain, crossed = run_sums(out[row], data[row], 0, length, real(mean))
            pull[0], pull[1] = plain / length, crossed / length * inverse_std
            shift, slope = pull[0], pull[1]
            for i in range(length):
                out[row, i] = (out[row, i] - shift - score(data[row, i], mean, inverse_std) * slope) * inverse_std


def _lower_rows_backward(g: Slot, data: Slot, gamma: Slot, kept: Slot, out: Slot, *affine: Slot) -> Iterator[Launch]:
    rows = kept.shape[0], gamma.size
    count = max(min(rows[0] // 8, _ITEMS), rows[0] // 256, 1)
    parts = out.temporary(2, count, rows[1])
    arguments = g.reshape(*rows), data.reshape(*rows), gamma, kept, Write(out.reshape(*rows)), Write(parts)
    cost = (20 + 0.3 * rows[1]) * rows[0] / count
    yield Launch(_rows_backward, *arguments, Scratch((2,), out.dtype), over=count, cost=cost, real=FLOAT64)
    for i, total in enumerate(affine):
        yield from summed(parts.part(i * count * rows[1], count, rows[1]), (0,), total)


@kernel(_lower_rows_backward, grad=NO_GRADIENT)
def _row_norm_backward(g: Spec, data: Spec, gamma: Spec, kept: Spec) -> list[Spec]:
    return [data, gamma, gamma]


def _row_gradients(g0: Array, data: Array, gamma: Array, eps: float) -> Any:
    mean, _, inverse_std = statistics(data, 0, data.ndim - 1, eps)
    d_data = standardised_gradients(g0 * gamma, data, 1.0, mean, inverse_std, (True,))[0]
    return d_data, half_offsets(data, mean) * (2 * inverse_std) * g0, g0, None


@kernel(
    _lower_rows,
    grad=_row_gradients,
    fused_grad=lambda g0, data, gamma, out1: (*_row_norm_backward(g0, data, gamma, out1), None),
    batch=over_rows("data"),
)
def _row_norm(data: Spec, gamma: Spec, beta: Spec, eps: float) -> list[Spec]:
    """Along the last axis. The second output is each row's mean and inverse deviation, for the fused gradient alone."""
    return [data, data.like((data.size // max(gamma.size, 1), 2))]


def row_norm(data: Array, gamma: Array, beta: Array, eps: float) -> Array:
    """Each line along the last axis standardised, then scaled and shifted."""
    if not data.context.is_gpu:
        return _row_norm(data, gamma, beta, float(eps))[0]
    mean, _, inverse_std = statistics(data, 0, data.ndim - 1, eps)
    return scaled_and_shifted(_standardised(data, 1.0, 0.0, mean, inverse_std), gamma, beta)


@Fused
def scaled_and_shifted(data: Array, scale: Array, shift: Array) -> Any:
    return data * scale + shift
