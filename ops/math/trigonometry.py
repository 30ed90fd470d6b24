"""Circular and hyperbolic functions, and their inverses."""

import math

import numpy as np

from gradloom.engine import scalar
from gradloom.engine.compiler.builtin import Builtin
from gradloom.engine.simd import double_math
from gradloom.ops.core import Real, ops
from gradloom.ops.families import elementwise

_INSIDE_ONE = Real(-0.9, 0.9, (*Real().special, -1, 1))
_DEGREE = math.pi / 180
_LN2 = math.log(2)
_HUGE = 1e9  # 1 is nothing beside its square


def _vector_arctan(x: float) -> float:
    """Measured from the nearest multiple of 45 degrees, where Taylor's series is short."""
    size = abs(x)
    is_steep, is_flat = size > 2.41421356, size < 0.41421356
    t = (-1.0 if is_steep else size if is_flat else size - 1.0) / (size if is_steep else 1.0 if is_flat else size + 1.0)
    z = t * t
    tail = -1 / 3 + z * (1 / 5 + z * (-1 / 7 + z * (1 / 9 + z * (-1 / 11 + z * (1 / 13 + z * (-1 / 15 + z / 17.0))))))
    eighths = 2.0 if is_steep else 0.0 if is_flat else 1.0
    return math.copysign(eighths * 0.785398163397 + scalar.fma(t * z, tail, t), x)


def _vector_cosh(x: float) -> float:
    root = scalar.exp(0.5 * abs(x))  # exp(x) would overflow before the result does
    return 0.5 * root * root + 0.5 / (root * root)


def _vector_sinh(x: float) -> float:
    grown = scalar.expm1(abs(x))
    return math.copysign(0.5 * (grown + grown / (grown + 1.0)) if grown < _HUGE * _HUGE else _vector_cosh(x), x)


def _vector_arcsinh(x: float) -> float:
    size = abs(x)
    excess = size * size / (1.0 + scalar.sqrt(1.0 + size * size))
    return math.copysign(
        scalar.log1p(size + excess if size < _HUGE else size - 1.0) + (0.0 if size < _HUGE else _LN2), x
    )


def _vector_arccosh(x: float) -> float:
    excess = x - 1.0 + scalar.sqrt(x - 1.0) * scalar.sqrt(x + 1.0)
    return scalar.log1p(excess if x < _HUGE else x - 1.0) + (0.0 if x < _HUGE else _LN2)


def _composed(numpy: scalar.Function, cuda: scalar.Function, ours: scalar.Function) -> Builtin:
    """On the CPU, a call to the library would keep a loop from vectorising."""
    return scalar.library_function(numpy, cuda, ours, ours)


arctangent = scalar.library_function(np.arctan, math.atan, _vector_arctan, double_math.arctan)
_tan = _composed(np.tan, math.tan, lambda x: scalar.sin(x) / scalar.cos(x))
_arcsin = _composed(np.arcsin, math.asin, lambda x: arctangent(x / scalar.sqrt((1.0 - x) * (1.0 + x))))
_arccos = _composed(np.arccos, math.acos, lambda x: 2.0 * arctangent(scalar.sqrt((1.0 - x) / (1.0 + x))))
_sinh = _composed(np.sinh, math.sinh, _vector_sinh)
_cosh = _composed(np.cosh, math.cosh, _vector_cosh)
_arcsinh = _composed(np.arcsinh, math.asinh, _vector_arcsinh)
_arccosh = _composed(np.arccosh, math.acosh, _vector_arccosh)
_arctanh = _composed(
    np.arctanh, math.atanh, lambda x: math.copysign(0.5 * scalar.log1p(2.0 * abs(x) / (1.0 - abs(x))), x)
)


@elementwise(grad=lambda g, data: g * cos(data), method=True)
def sin(data: float) -> float:
    """The sine of an angle in radians."""
    return scalar.sin(data)


@elementwise(grad=lambda g, data: -g * sin(data), method=True)
def cos(data: float) -> float:
    """The cosine of an angle in radians."""
    return scalar.cos(data)


@elementwise(grad=lambda g, out: g * (1 + out * out), domain=Real(-1.3, 1.3), method=True)
def tan(data: float) -> float:
    """The tangent of an angle in radians."""
    return _tan(data)


@elementwise(grad=lambda g, data: g * ops.rsqrt((1 - data) * (1 + data)), domain=_INSIDE_ONE, method=True)
def arcsin(data: float) -> float:
    """The inverse sine, from -pi/2 to pi/2."""
    return _arcsin(data)


@elementwise(grad=lambda g, data: -g * ops.rsqrt((1 - data) * (1 + data)), domain=_INSIDE_ONE, method=True)
def arccos(data: float) -> float:
    """The inverse cosine, from 0 to pi."""
    return _arccos(data)


@elementwise(grad=lambda g, data: g / (1 + data * data), method=True)
def arctan(data: float) -> float:
    """The inverse tangent, from -pi/2 to pi/2."""
    return arctangent(data)


@elementwise(grad=lambda g: g / _DEGREE, method=True)
def degrees(data: float) -> float:
    """An angle in radians, converted to degrees."""
    return data / _DEGREE


@elementwise(grad=lambda g: g * _DEGREE, method=True)
def radians(data: float) -> float:
    """An angle in degrees, converted to radians."""
    return data * _DEGREE


@elementwise(grad=lambda g, data: g * cosh(data), method=True)
def sinh(data: float) -> float:
    """The hyperbolic sine."""
    return _sinh(data)


@elementwise(grad=lambda g, data: g * sinh(data), method=True)
def cosh(data: float) -> float:
    """The hyperbolic cosine."""
    return _cosh(data)


@elementwise(grad=lambda g, out: g * (1 - out * out), method=True)
def tanh(data: float) -> float:
    """The hyperbolic tangent."""
    return scalar.tanh(data)


@elementwise(grad=lambda g, data: g / ops.broadcast_hypot(data, 1), method=True)
def arcsinh(data: float) -> float:
    """The inverse hyperbolic sine."""
    return _arcsinh(data)


@elementwise(grad=lambda g, data: g * ops.rsqrt(data - 1) * ops.rsqrt(data + 1), domain=Real(1.2, 4), method=True)
def arccosh(data: float) -> float:
    """The inverse hyperbolic cosine, of elements from 1 on."""
    return _arccosh(data)


@elementwise(grad=lambda g, data: g / ((1 - data) * (1 + data)), domain=_INSIDE_ONE, method=True)
def arctanh(data: float) -> float:
    """The inverse hyperbolic tangent, of elements from -1 to 1."""
    return _arctanh(data)
