"""Group normalisation on the CPU. A group stays in the cache from its statistics to its results, on the way back too.

Its data is (samples, groups, channels, pixels), and its scale and shift are (groups, channels).
"""

import math
from collections.abc import Iterator

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Number, Scratch, Slot, Write
from gradloom.engine.scalar import real
from gradloom.ops.core import NO_GRADIENT, Array, Spec, ops
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.dtypes import FLOAT64
from gradloom.ops.families import kernel
from gradloom.ops.shape.movement import reshaped

from .standardise import (
    half_offsets,
    keep_statistics,
    run_sums,
    scaled_and_shifted,
    score,
    standardised_gradients,
    statistics,
    summed,
)


def _normalise(start: int, stop: int, data: Span, gamma: Span, beta: Span, eps: float, out: Span, kept: Span) -> None:
    groups, channels = gamma.shape
    pixels = data.shape[1] // channels
    for row in range(start, stop):
        keep_statistics(data[row], eps, kept[row])
        mean, inverse_std = kept[row, 0], kept[row, 1]  # read back in the data's dtype
        for channel in range(channels):
            scale, shift = gamma[row % groups, channel], beta[row % groups, channel]
            for i in range(channel * pixels, (channel + 1) * pixels):
                out[row, i] = score(data[row, i], mean, inverse_std) * scale + shift


def _rows(array: Slot) -> Slot:
    return array.reshape(math.prod(array.shape[:2]), math.prod(array.shape[2:]))


def _lower(data: Slot, gamma: Slot, beta: Slot, eps: Number, out: Slot, kept: Slot) -> Launch:
    (rows, length), arguments = _rows(data).shape, (_rows(data), gamma, beta, eps, Write(_rows(out)), Write(kept))
    return Launch(_normalise, *arguments, over=rows, cost=20 + 0.3 * length, real=FLOAT64)


def _normalise_back(
    start: int, stop: int, g: Span, data: Span, gamma: Span, kept: Span, out: Span, parts: Span, pull: Span
) -> None:
    """``parts`` gets each sample's share of the gradients of the scale and of the shift."""
    (groups, channels), length = gamma.shape, data.shape[1]
    pixels = length // channels
    for row in range(start, stop):
        mean, inverse_std, scales = kept[row, 0], kept[row, 1], gamma[row % groups]
        plain = crossed = 0.0
        for channel in range(channels):
            sums = run_sums(g[row], data[row], channel * pixels, (channel + 1) * pixels, real(mean))
            parts[0, row, channel], parts[1, row, channel] = sums[1] * inverse_std, sums[0]
            plain, crossed = plain + sums[0] * scales[channel], crossed + sums[1] * scales[channel]
        pull[0], pull[1] = plain / length, crossed / length * inverse_std
        shift, slope = pull[0], pull[1]
        for channel in range(channels):
            scale = scales[channel]
            for i in range(channel * pixels, (channel + 1) * pixels):
                out[row, i] = (g[row, i] * scale - shift - score(data[row, i], mean, inverse_std) * slope) * inverse_std


def _lower_backward(g: Slot, data: Slot, gamma: Slot, kept: Slot, out: Slot, *affine: Slot) -> Iterator[Launch]:
    (rows, length), samples = _rows(data).shape, data.shape[0]
    parts = out.temporary(2, rows, gamma.shape[1])
    arguments = _rows(g), _rows(data), gamma, kept, Write(_rows(out)), Write(parts), Scratch((2,), out.dtype)
    yield Launch(_normalise_back, *arguments, over=rows, cost=20 + 0.3 * length, real=FLOAT64)
    for i, total in enumerate(affine):
        yield from summed(parts.part(i * samples * gamma.size, samples, gamma.size), (0,), total)


@kernel(_lower_backward, grad=NO_GRADIENT)
def _group_norm_backward(g: Spec, data: Spec, gamma: Spec, kept: Spec) -> list[Spec]:
    return [data, gamma, gamma]


def _gradients(g0: Array, data: Array, gamma: Array, eps: float) -> tuple[Array | None, ...]:
    mean, _, inverse_std = statistics(data, 0, 2, eps)
    d_data = standardised_gradients(g0 * reshaped(gamma, (*gamma.shape, 1)), data, 1.0, mean, inverse_std, (True,))[0]
    scores = half_offsets(data, mean) * (2 * inverse_std)
    return d_data, ops.sum(scores * g0, (0, 3)), ops.sum(g0, (0, 3)), None


@kernel(
    _lower,
    grad=_gradients,
    fused_grad=lambda g0, data, gamma, out1: (*_group_norm_backward(g0, data, gamma, out1), None),
    batch=over_rows("data"),
)
def _group_norm(data: Spec, gamma: Spec, beta: Spec, eps: float) -> list[Spec]:
    """The second output is each group's mean and inverse deviation, for the fused gradient alone."""
    return [data, data.like((math.prod(data.shape[:2]), 2))]


def group_norm(data: Array, gamma: Array, beta: Array, eps: float) -> Array:
    """On any device."""
    if data.size and not data.context.is_gpu:
        return _group_norm(data, gamma, beta, float(eps))[0]
    mean, _, inverse_std = statistics(data, 0, 2, eps)
    scale, shift = (reshaped(x, (*x.shape, 1)) for x in (gamma, beta))
    return scaled_and_shifted(ops._standardised(data, 1.0, 0.0, mean, inverse_std), scale, shift)
