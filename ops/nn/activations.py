"""Activation functions, and dropout."""

import math
from typing import Any

import numpy as np

from gradloom.engine import scalar
from gradloom.engine.compiler.builtin import Builtin, Target
from gradloom.engine.compiler.random_bits import bits_at
from gradloom.engine.launch import Launch, Number, Shape, Slot, Write
from gradloom.ops.core import Array, Call, Draw, Real, Spec, dtypes, ops, state
from gradloom.ops.core.batching import over_leading_axes
from gradloom.ops.core.spec import as_axes, one_of
from gradloom.ops.families import composite, elementwise, kernel
from gradloom.ops.random.keys import random_key
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import check_broadcast, reshaped

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_SQRT_HALF, _NORMAL_PEAK = math.sqrt(0.5), 1 / math.sqrt(2 * math.pi)


@elementwise(grad=lambda g, data: g * ops.sigmoid(data))
def _softrelu(data: float) -> float:
    return scalar.maximum(data, 0) + scalar.log1p(scalar.exp(-abs(data)))


@elementwise(grad=lambda g, data: g / ops.square(1 + abs(data)), method=True)
def softsign(data: float) -> float:
    """``data / (1 + abs(data))``."""
    return math.copysign(1, data) if abs(data) == math.inf else data / (1 + abs(data))


@elementwise(
    grad=(
        lambda g, data, slope: ops._select(data > 0, g, g * slope),
        lambda g, data: ops._select(data > 0, 0, g * data),
    )
)
def _leaky(data: float, slope: float) -> float:
    return data if data > 0 else slope * data


@elementwise(grad=(lambda g, out, data, slope, scale: g * ops._select(data > 0, scale, out + slope), None, None))
def _elu(data: float, slope: float, scale: float) -> float:
    return scale * data if data > 0 else slope * scalar.expm1(data)


def _bell(x: float) -> float:
    return scalar.exp(-0.5 * x * x)


def _float32_probability_below(x: float) -> float:
    """The tail is the bell curve, which the gradient needs anyway, times a least-squares fit good to 2e-7."""
    t = 1.0 / (1.0 + 0.3 * abs(x))
    fit = scalar.fma(t, scalar.fma(t, scalar.fma(t, 0.0360076182, -0.158439514), 0.208213647), -0.0551388399)
    fit = scalar.fma(t, scalar.fma(t, scalar.fma(t, fit, 0.129193172), 0.0997639494), 0.120771394)
    tail = _bell(x) * t * scalar.fma(t, fit, 0.119628563)
    return tail if x < 0.0 else 1.0 - tail


@Builtin
def _probability_below(target: Target) -> Any:
    return _float32_probability_below if target.real == np.float32 else lambda x: 0.5 * math.erfc(-_SQRT_HALF * x)


@elementwise(grad=lambda g, data, out: -g * data * out)
def _normal_density(data: float) -> float:
    return _NORMAL_PEAK * _bell(data)


@elementwise(grad=lambda g, data: g * _normal_density(data))
def _normal_cdf(data: float) -> float:
    return _probability_below(data)


def _gelu_gradient(g: Array, data: Array) -> Array:
    density = _normal_density(data)
    return g * (_normal_cdf(data) + ops._keep(data * density, density))


@elementwise(grad=_gelu_gradient)
def _gelu(data: float) -> float:
    return 0 if data == -math.inf else data * _probability_below(data)


@elementwise(grad=(lambda g, out, alpha: ops._keep(g * alpha, (out > 0) * (out < 1)), None, None))
def _hard_sigmoid(data: float, alpha: float, beta: float) -> float:
    return scalar.minimum(scalar.maximum(alpha * data + beta, 0), 1)


@elementwise(grad=(lambda g, data, steepness: g * ops.maximum(ops.minimum(data * steepness, 1), -1), None))
def _smooth_l1(data: float, steepness: float) -> float:
    return abs(data) - 0.5 / steepness if abs(data) * steepness > 1 else 0.5 * steepness * data * data


_ACTIVATIONS = {"relu": "relu", "sigmoid": "sigmoid", "tanh": "tanh", "softrelu": "_softrelu", "softsign": "softsign"}
_LEAKY_TYPES = "leaky", "prelu", "elu", "selu", "gelu", "rrelu"


def _sample_values(draw: Draw) -> Any:
    return draw.operand(draw.shape(), Real())


@composite(sample=lambda draw: Call(_sample_values(draw), draw.choice(*_ACTIVATIONS)), keeps_digits=True)
def Activation(data: Array, act_type: str) -> Array:
    """Applies "relu", "sigmoid", "tanh", "softsign" or "softrelu", which is ``log(1 + exp(data))``."""
    return getattr(ops, _ACTIVATIONS[one_of(act_type, "act_type", *_ACTIVATIONS)])(data)


def _channel_slopes(data: Shape) -> dict[str, Shape]:
    return {"gamma": data[:2][-1:]}


def _sample_leaky(draw: Draw) -> Call:
    data, act_type = _sample_values(draw), draw.choice(*_LEAKY_TYPES)
    gamma = [draw.array(draw.choice(data.shape[:2][-1:], (1,), data.shape[:2]))] if act_type == "prelu" else []
    return Call(data, *gamma, act_type=act_type, slope=draw.number(), lower_bound=draw.choice(0.125, 0.25))


@composite(
    sample=_sample_leaky,
    uses={"gamma": lambda act_type: act_type == "prelu"},
    parameters=_channel_slopes,
    draws=lambda training, act_type: training and act_type == "rrelu",
)
def LeakyReLU(
    data: Array,
    gamma: Array | None = None,
    act_type: str = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Array:
    """Rectifiers that let negative elements through. By ``act_type``, such an element ``x`` becomes:

    - "leaky": ``slope * x``.
    - "prelu": ``gamma * x``, where ``gamma`` has one element, or one for each channel (axis 1).
    - "rrelu": ``x`` times a slope drawn between the two bounds in training, and times their mean otherwise.
    - "elu": ``slope * (exp(x) - 1)``. "selu" is that with slope 1.6733, and every result multiplied by 1.0507.

    "gelu" multiplies each element by the standard normal distribution function at it.
    """
    match one_of(act_type, "act_type", *_LEAKY_TYPES):
        case "leaky":
            return _leaky(data, float(slope))
        case "elu":
            return _elu(data, float(slope), 1.0)
        case "selu":
            return _elu(data, _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE)
        case "gelu":
            return _gelu(data)
        case "rrelu":
            if lower_bound > upper_bound:
                raise ValueError(f"lower_bound {lower_bound} is above upper_bound {upper_bound}")
            if not state.training:
                return _leaky(data, (lower_bound + upper_bound) / 2)
            slopes = ops.random_uniform(lower_bound, upper_bound, data.shape, ctx=data.context, dtype=data.dtype)
            return _leaky(data, slopes)
    if gamma is None:
        raise ValueError("gamma is missing; act_type 'prelu' needs it")
    check_broadcast(gamma.shape, data.shape[: max(gamma.ndim, 2)])
    return _leaky(data, reshaped(gamma, gamma.shape + (1,) * (data.ndim - max(gamma.ndim, 2))))


@composite(sample=lambda draw: Call(_sample_values(draw), draw.number(0.1, 1), draw.number(0, 1)))
def hard_sigmoid(data: Array, alpha: float = 0.2, beta: float = 0.5) -> Array:
    """``alpha * data + beta``, clipped to [0, 1]. The gradient at the two corners is 0."""
    return _hard_sigmoid(data, float(alpha), float(beta))


@composite(sample=lambda draw: Call(_sample_values(draw), draw.number(0.5, 2)))
def smooth_l1(data: Array, scalar: float = 1.0) -> Array:
    """``(scalar * data) ** 2 / 2`` within ``1 / scalar ** 2`` of zero, and lines of slope -1 and 1 beyond."""
    return _smooth_l1(data, float(scalar) ** 2)


@composite(sample=lambda draw: Call(draw.array(draw.shape(2, 4)), draw.choice("instance", "channel")))
def SoftmaxActivation(data: Array, mode: str = "instance") -> Array:
    """Softmax along the last axis, or with ``mode="channel"`` along axis 1."""
    return ops.softmax(data, axis=1 if one_of(mode, "mode", "instance", "channel") == "channel" else -1)


def _drop(start: int, stop: int, data: Any, out: Any, key: int, threshold: int, scale: float) -> None:
    for i in range(start, stop):
        out[i] = data[i] * (scalar.real(scale) if np.int64(bits_at(key, i) >> np.uint64(32)) >= threshold else 0.0)


def _lower_dropout(data: Slot, key: Number, threshold: Number, scale: Number, out: Slot) -> Launch:
    return Launch(_drop, data.flat, Write(out.flat), key, threshold, scale, over=out.size, cost=0.25)


@kernel(
    _lower_dropout,
    grad=(lambda g, key, threshold, scale: _dropout(g, key, threshold, scale), None, None, None),
    takes_half=True,
    batch=lambda call: over_leading_axes(call) if call.mapped[1] else None,
)
def _dropout(data: Spec, key: int, threshold: int, scale: float) -> Spec:
    """Its own adjoint: the key gives the mask again, so none is stored."""
    return data


def _sample_dropout(draw: Draw) -> Call:
    data = draw.array(draw.shape(), 1, 3)
    axes = draw.axes(data.ndim) if draw.flag() else ()
    return Call(data, draw.choice(0.5, 0.2, 0, 1), draw.choice("training", "always"), axes)


@composite(sample=_sample_dropout, draws=lambda training, mode: training or mode == "always")
def Dropout(data: Array, p: float = 0.5, mode: str = "training", axes: Any = (), cudnn_off: bool = False) -> Array:
    """Zeroes each element with probability ``p``, and divides the rest by ``1 - p``.

    Outside training it changes nothing, unless ``mode`` is "always". Elements along ``axes`` are dropped together.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    if data.spec.dtype not in dtypes.FLOATS:
        raise TypeError(f"dtype {data.spec.dtype} is not supported; it takes {dtypes.names(dtypes.FLOATS)}")
    shared = () if axes is None else as_axes(axes, data.ndim)
    if not (one_of(mode, "mode", "training", "always") == "always" or state.training) or p == 0:
        return data
    numbers = random_key(), int(float(p) * 2**32), 1 / (1 - float(p)) if p < 1 else 0.0
    if not shared:
        return _dropout(data, *numbers)
    mask = data.spec.like(1 if axis in shared else size for axis, size in enumerate(data.shape))
    return data * _dropout(filled(mask, 1), *numbers)
