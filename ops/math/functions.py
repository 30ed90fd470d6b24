"""Powers, logarithms and rounding of one array."""

import math
from collections.abc import Callable
from typing import Any

from gradloom.engine import scalar
from gradloom.ops.core import NO_GRADIENT, Array, Call, Real, dtypes, ops
from gradloom.ops.families import composite, elementwise
from gradloom.ops.shape.creation import sample_any

POSITIVE = Real(0.2, 4)


def _signed_gradients(g: Array, factor: Array, data: Array, wanted: tuple[bool, ...]) -> tuple[Array, None]:
    """Where a smooth function such as the square hides the kink, the signs of 0 would make its curvature a false 0.

    That is so only if the data is being differentiated again, which a forward derivative does not do.
    """
    slope = _signed(g, data)
    if wanted[1] and data.spec.dtype.kind == "f":
        slope = slope * ops._select((factor == 0) * (data == 0), math.nan, 1)
    return slope, None


@elementwise(grad=_signed_gradients, dtypes=dtypes.NUMBERS)
def _signed(factor: float, data: float) -> float:
    return factor * (1 if data > 0 else -1 if data < 0 else data)


@elementwise(grad=lambda g, data: _signed(g, data), dtypes=dtypes.NUMBERS, method=True)
def abs_(data: float) -> float:
    """The absolute value. Its gradient at 0 is 0."""
    return abs(data)


@elementwise(grad=NO_GRADIENT, dtypes=dtypes.NUMBERS, method=True)
def sign(data: float) -> float:
    """-1, 0 or 1, by the sign of the element."""
    return 1 if data > 0 else -1 if data < 0 else abs(data)  # 0 for -0, and NaN for NaN


@elementwise(grad=lambda g, data: 2 * g * data, dtypes=dtypes.NUMBERS, method=True)
def square(data: float) -> float:
    """``data * data``."""
    return data * data


@elementwise(grad=lambda g, out: 0.5 * g / out, domain=POSITIVE, method=True)
def sqrt(data: float) -> float:
    """The square root."""
    return scalar.sqrt(data)


@elementwise(grad=lambda g, out: -0.5 * g * out * out * out, domain=POSITIVE, method=True)
def rsqrt(data: float) -> float:
    """``1 / sqrt(data)``."""
    return 1 / scalar.sqrt(data)


def _cube_root(x: float) -> float:
    root = math.copysign(scalar.exp(scalar.log(abs(x)) * (1 / 3)), x)
    # The logarithm is rounded, which one step of Newton's method makes up for.
    return root - (root - x / (root * root)) / 3.0 if 0.0 < abs(x) < math.inf else root


@elementwise(grad=lambda g, out: g / (3 * out * out), domain=POSITIVE, method=True)
def cbrt(data: float) -> float:
    """The real cube root."""
    return _cube_root(data)


@elementwise(grad=lambda g, out: g * square(out * out) / -3, domain=POSITIVE, method=True)
def rcbrt(data: float) -> float:
    """``1 / cbrt(data)``."""
    return 1 / _cube_root(data)


@elementwise(grad=lambda g, out: -g * out * out, domain=POSITIVE, method=True)
def reciprocal(data: float) -> float:
    """``1 / data``."""
    return 1 / data


@composite(sample=sample_any)
def contrib_div_sqrt_dim(data: Array) -> Array:
    """The array divided by the square root of the size of its last axis."""
    return data / math.sqrt(data.shape[-1])


@composite(sample=lambda draw: Call(draw.array(draw.shape()), draw.number(), draw.number(), draw.number()))
def contrib_quadratic(data: Array, a: float = 0, b: float = 0, c: float = 0) -> Array:
    """``a * data**2 + b * data + c``."""
    return (a * data + b) * data + c


@elementwise(grad=lambda g, out: g * out, method=True)
def exp(data: float) -> float:
    """The exponential function."""
    return scalar.exp(data)


@elementwise(grad=lambda g, data: g * exp(data), method=True)
def expm1(data: float) -> float:
    """``exp(data) - 1``, accurate near 0."""
    return scalar.expm1(data)


@elementwise(grad=lambda g, data: g / data, domain=POSITIVE, method=True)
def log(data: float) -> float:
    """The natural logarithm."""
    return scalar.log(data)


@elementwise(grad=lambda g, data: g / (1 + data), domain=Real(-0.8, 3), method=True)
def log1p(data: float) -> float:
    """``log(1 + data)``, accurate near 0."""
    return scalar.log1p(data)


@elementwise(grad=lambda g, data: g / (data * math.log(2)), domain=POSITIVE, method=True)
def log2(data: float) -> float:
    """The logarithm to base 2."""
    return scalar.log2(data)


@elementwise(grad=lambda g, data: g / (data * math.log(10)), domain=POSITIVE, method=True)
def log10(data: float) -> float:
    """The logarithm to base 10."""
    return scalar.log10(data)


@elementwise(grad=lambda g, out: g * out * (1 - out), method=True)
def sigmoid(data: float) -> float:
    """The logistic function, ``1 / (1 + exp(-data))``."""
    return scalar.sigmoid(data)


@elementwise(grad=lambda g, out: ops._keep(g, out), dtypes=dtypes.NUMBERS, method=True)
def relu(data: float) -> float:
    """``max(data, 0)``. NaN passes through, and the gradient at 0 is 0."""
    return 0 if data <= 0 else data


def _rounding(function: Callable[[float], float]) -> Any:
    return elementwise(grad=NO_GRADIENT, integer=lambda data: data, dtypes=dtypes.NUMBERS, method=True)(function)


def _toward_zero(x: float) -> float:
    return scalar.ceil(x) if x < 0.0 else scalar.floor(x)


@_rounding
def floor(data: float) -> float:
    """The nearest whole number at or below the element."""
    return scalar.floor(data)


@_rounding
def ceil(data: float) -> float:
    """The nearest whole number at or above the element."""
    return scalar.ceil(data)


@_rounding
def trunc(data: float) -> float:
    """The element without its fraction."""
    return _toward_zero(data)


@_rounding
def fix(data: float) -> float:
    """The nearest whole number toward zero, as ``trunc`` gives it."""
    return _toward_zero(data)


@_rounding
def round_(data: float) -> float:
    """The nearest whole number. Halves go away from zero."""
    whole = _toward_zero(data)
    return whole + math.copysign(1, data) if abs(data - whole) >= 0.5 else whole


@_rounding
def rint(data: float) -> float:
    """The nearest whole number. As in MXNet, halves go down."""
    above = scalar.ceil(data)
    return above - 1 if above - data >= 0.5 else above
