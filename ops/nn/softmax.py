"""Softmax and its logarithm."""

import math
from typing import Any

import numpy as np

from gradloom.engine.launch import Launch, Scratch, Slot, Write
from gradloom.engine.scalar import accumulate, exp, log, maximum, real
from gradloom.ops.codegen.cuda_softmax import lower_gradient, lower_softmax
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Spec, ops
from gradloom.ops.core.batching import over_leading_axes
from gradloom.ops.core.spec import as_axis, with_size
from gradloom.ops.families import composite, kernel
from gradloom.ops.indexing.selection import checked_indices
from gradloom.ops.shape.creation import positions
from gradloom.ops.shape.movement import axis_moved, reshaped

_BLOCK = 2048  # elements of short rows whose exponentials are taken in one vector loop


def _softmax_rows(start: int, stop: int, data: Any, out: Any, peaks: Any, length: int, logarithm: bool) -> None:
    for first in range(start, stop, len(peaks)):
        count = min(len(peaks), stop - first)
        x, y = data[first * length :], out[first * length :]
        for row in range(count):
            peak = real(-math.inf)
            for i in range(row * length, (row + 1) * length):
                peak = maximum(peak, x[i])
            for i in range(row * length, (row + 1) * length):
                y[i] = x[i] - peak
            peaks[row] = peak
        for i in range(count * length):
            y[i] = exp(y[i])
        for row in range(count):
            total = row_sum(y[row * length :], length)
            peak, factor = peaks[row], log(total) if logarithm else 1.0 / total
            for i in range(row * length, (row + 1) * length):
                y[i] = x[i] - peak - factor if logarithm else y[i] * factor


def row_sum(values: Any, length: int) -> Any:
    """In a kernel: the sum of an array's first elements, in blocks so that a long one stays accurate."""
    total = np.float64(0)
    for first in range(0, length, 4096):
        part = 0.0
        for i in range(first, min(first + 4096, length)):
            part = accumulate(part, values[i])
        total += part
    return real(total)


def _lower_softmax(data: Slot, out: Slot, *, logarithm: bool) -> Launch:
    length = out.shape[-1]
    peaks = Scratch((max(_BLOCK // length, 1),), out.dtype)
    arguments = data.flat, Write(out.flat), peaks, length, logarithm
    return Launch(_softmax_rows, *arguments, over=out.size // length, cost=15 + 0.4 * length)


def _gradient_rows(start: int, stop: int, g: Any, y: Any, out: Any, logarithm: bool) -> None:
    length = g.shape[1]
    for row in range(start, stop):
        if not logarithm:
            for i in range(length):
                out[row, i] = g[row, i] * y[row, i]
        total = row_sum(g[row] if logarithm else out[row], length)
        for i in range(length):
            out[row, i] = g[row, i] - exp(y[row, i]) * total if logarithm else (g[row, i] - total) * y[row, i]


def _lower_gradient(g: Slot, y: Slot, out: Slot, *, logarithm: bool) -> Launch:
    rows = out.size // out.shape[-1], out.shape[-1]
    arguments = g.reshape(*rows), y.reshape(*rows), Write(out.reshape(*rows)), logarithm
    return Launch(_gradient_rows, *arguments, over=rows[0], cost=10 + 0.3 * rows[1])


@kernel(_lower_gradient, cuda=lower_gradient, grad=NO_GRADIENT, batch=over_leading_axes)
def _softmax_backward(g: Spec, y: Spec, *, logarithm: bool) -> Spec:
    return y


def _gradient(g: Array, out: Array, logarithm: bool) -> Array:
    if logarithm:
        return g - ops.exp(out) * ops.sum(g, -1, True)
    return (g - ops.sum(g * out, -1, True)) * out


@kernel(
    _lower_softmax,
    cuda=lower_softmax,
    grad=_gradient,
    fused_grad=lambda g, out, logarithm: _softmax_backward(g, out, logarithm=logarithm),
    batch=over_leading_axes,
)
def _softmax(data: Spec, *, logarithm: bool) -> Spec:
    """Along the last axis."""
    return data


def _along(data: Array, axis: int, temperature: float | None, dtype: Any, logarithm: bool, length: Any = None) -> Array:
    axis, last = as_axis(axis, data.ndim), data.ndim - 1
    scores = data if dtype is None else ops.cast(data, dtype)
    if temperature and abs(temperature) < 1 and length is None and data.size:  # or the quotient could overflow
        scores = scores - (ops.max if temperature > 0 else ops.min)(ops._constant(scores), axis, True)
    rows = axis_moved(scores if temperature in (None, 1) else scores / temperature, axis, last)
    return axis_moved(_softmax(rows, logarithm=logarithm) if length is None else _masked(rows, length), last, axis)


def _masked(rows: Array, length: Array) -> Array:
    """The softmax of each row's first elements, then zeros."""
    outer, size = rows.shape[:-1], rows.shape[-1]
    if length.shape not in (outer, outer or (1,)):
        raise ValueError(f"length must have the data's shape without the axis, {outer or (1,)}, not {length.shape}")
    counts = reshaped(checked_indices(length, size + 1, "clip"), (*outer, 1))
    is_used = ops.cast(positions((size,), rows.context) < counts, rows.dtype)
    # A row of length 0 is given zeros as scores, which keeps NaN out of its gradient.
    padding = ops._keep(-math.inf, ops.cast(counts > 0, rows.dtype))
    return ops._keep(_softmax(ops._select(is_used, rows, padding), logarithm=False), is_used)


def _check_lengths(length: Array | None, use_length: bool) -> None:
    if bool(use_length) != (length is not None):
        raise ValueError("length and use_length=True go together, and only softmax takes them")


def _sample(draw: Draw, worst: float = -math.inf) -> Call:
    shape = draw.shape()
    scores = draw.array(shape, special=(-1e4, 1e4, worst))
    return Call(scores, axis=draw.axis(len(shape)), temperature=draw.choice(None, 0.5, 2.0))


def _sample_lengths(draw: Draw) -> Call:
    call = _sample(draw)
    if draw.flag():
        shape, axis = call.args[0].shape, call.kwargs["axis"]
        length = draw.indices(with_size(shape, axis % len(shape)) or (1,), shape[axis] + 2)
        return Call(*call.args, length, use_length=True, **call.kwargs)
    return call


@composite(sample=_sample_lengths, method=True, uses={"length": lambda use_length: use_length})
def softmax(
    data: Array,
    length: Array | None = None,
    axis: int = -1,
    temperature: float | None = None,
    dtype: Any = None,
    use_length: bool = False,
) -> Array:
    """``exp(data / temperature)``, scaled to sum to 1 along an axis.

    With ``use_length``, only the first ``length`` elements of each line take part, and the rest are 0. ``length`` has
    the data's shape without the axis.
    """
    _check_lengths(length, use_length)
    return _along(data, axis, temperature, dtype, False, length)


@composite(sample=_sample, method=True)
def log_softmax(
    data: Array, axis: int = -1, temperature: float | None = None, dtype: Any = None, use_length: bool = False
) -> Array:
    """The logarithm of ``softmax``, accurate where that would round to 0."""
    _check_lengths(None, use_length)
    return _along(data, axis, temperature, dtype, True)


@composite(sample=lambda draw: _sample(draw, math.inf), method=True)
def softmin(
    data: Array, axis: int = -1, temperature: float | None = None, dtype: Any = None, use_length: bool = False
) -> Array:
    """The ``softmax`` of ``-data``."""
    _check_lengths(None, use_length)
    return _along(data, axis, -(1 if temperature is None else temperature), dtype, False)
