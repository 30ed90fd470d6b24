"""Circular and hyperbolic functions, and their inverses."""

import math

import numpy as np

from gradloom.engine import scalar

from .core import Real, elementwise, ops

_INSIDE_ONE = Real(-0.9, 0.9, (*Real().special, -1, 1))
_DEGREE = math.pi / 180

_tan = scalar.library_function(np.tan, math.tan)
_arcsin = scalar.library_function(np.arcsin, math.asin)
_arccos = scalar.library_function(np.arccos, math.acos)
_arctan = scalar.library_function(np.arctan, math.atan)
_sinh = scalar.library_function(np.sinh, math.sinh)
_cosh = scalar.library_function(np.cosh, math.cosh)
_arcsinh = scalar.library_function(np.arcsinh, math.asinh)
_arccosh = scalar.library_function(np.arccosh, math.acosh)
_arctanh = scalar.library_function(np.arctanh, math.atanh)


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
    return _arctan(data)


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
