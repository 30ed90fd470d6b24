"""The ufuncs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import dtypes, ops, state
from gradloom.ops.indexing.selection import checked_exponents

from . import _complex
from ._array import copied, ndarray, stored, wrap
from ._complex import by_parts, holomorphic, in_either, on_host
from ._conversion import converted, from_parts
from ._ufunc import ufunc

_LN2, _LN10 = math.log(2), math.log(10)
_POSITIVE, _INSIDE_ONE, _SMALL_WHOLE = (1, 3), (-0.9, 0.9), (0, 5)


def _whole_power(base: ndarray, exponent: ndarray) -> ndarray:
    if exponent.dtype.kind == "i" and state.tracer is not None:
        exponent = wrap(checked_exponents(stored(exponent)))
    elif exponent.dtype.kind == "i" and (exponent < 0).any():
        raise ValueError("integers to negative integer powers are not allowed")
    return wrap(ops.broadcast_power.apply((stored(base), stored(exponent))))


_complex_power = holomorphic(np.power, *_complex.power_slopes())
_complex_quotient = holomorphic(np.divide, lambda a, b, out: 1 / b, lambda a, b, out: -out / b)
_numpys_expm1 = holomorphic(np.expm1, lambda z, out: exp(z))


def _complex_expm1(z: ndarray) -> ndarray | list[ndarray]:
    # The standard asks for +0 as the real part at either zero. The sum turns a real -0 into +0, and changes no more.
    return _numpys_expm1(z + complex(0.0, -0.0))


add = ufunc(np.add, "``x1 + x2``.", ops.broadcast_add, by_parts(ops.broadcast_add))
subtract = ufunc(np.subtract, "``x1 - x2``.", ops.broadcast_sub, by_parts(ops.broadcast_sub))
multiply = ufunc(np.multiply, "``x1 * x2``.", ops.broadcast_mul, _complex.multiply)
divide = true_divide = ufunc(np.divide, "``x1 / x2``.", ops.broadcast_div, _complex_quotient, domain=_POSITIVE)
floor_divide = ufunc(np.floor_divide, "``x1 // x2``.", ops._floor_quotient)
remainder = mod = ufunc(np.remainder, "``x1 % x2``, which has the sign of ``x2``.", ops._floor_remainder)
fmod = ufunc(np.fmod, "The remainder that has the sign of ``x1``.", ops._truncated_remainder)
divmod: Any = ufunc(np.divmod, "``x1 // x2`` and ``x1 % x2``.", lambda a, b: (a // b, a % b))
power = pow = ufunc(
    np.power, "``x1 ** x2``.", ops.broadcast_power, _complex_power, whole=_whole_power, domain=_POSITIVE
)
float_power = ufunc(np.float_power, "``x1 ** x2`` in 64 bits.", ops.broadcast_power, _complex_power, domain=_POSITIVE)
negative = ufunc(np.negative, "``-x``.", ops.negative, by_parts(ops.negative))
positive = ufunc(np.positive, "A copy.", ops.identity, copied)
conjugate = conj = ufunc(np.conjugate, "The complex conjugate.", ops.identity, _complex.conjugate)
absolute = abs = ufunc(
    np.absolute, "The absolute value. Its gradient at 0 is 0.", ops.abs, lambda z: hypot(z.real, z.imag), boolean=copied
)
fabs = ufunc(np.fabs, "The absolute value, as a float.", ops.abs)
sign = ufunc(np.sign, "``x / abs(x)``, or 0.", ops.sign, on_host(np.sign, _complex.sign_rule))
square = ufunc(np.square, "``x * x``.", ops.square, lambda z: z * z)
reciprocal = ufunc(
    np.reciprocal,
    "``1 / x``, in the dtype of ``x``.",
    ops.reciprocal,
    holomorphic(np.reciprocal, lambda z, out: -out * out),
    whole=lambda x: wrap(ops.broadcast_div.apply((1, stored(x)))),
    domain=_POSITIVE,
)


def _smooth(numpys: np.ufunc, summary: str, real: Any, slope: _complex.Function, **domain: Any) -> ufunc:
    """``slope`` is the complex derivative, from the operand and the result."""
    return ufunc(numpys, summary, real, holomorphic(numpys, slope), **domain)


sqrt = _smooth(np.sqrt, "The square root.", ops.sqrt, lambda z, out: 0.5 / out, domain=_POSITIVE)
cbrt = ufunc(np.cbrt, "The real cube root.", ops.cbrt, domain=_POSITIVE)
exp = _smooth(np.exp, "The exponential function.", ops.exp, lambda z, out: out)
exp2 = _smooth(np.exp2, "``2 ** x``.", ops._exp2, lambda z, out: out * _LN2)
expm1 = ufunc(np.expm1, "``exp(x) - 1``, accurate near 0.", ops.expm1, _complex_expm1)
log = _smooth(np.log, "The natural logarithm.", ops.log, lambda z, out: 1 / z, domain=_POSITIVE)
log2 = _smooth(np.log2, "The logarithm to base 2.", ops.log2, lambda z, out: 1 / (z * _LN2), domain=_POSITIVE)
log10 = _smooth(np.log10, "The logarithm to base 10.", ops.log10, lambda z, out: 1 / (z * _LN10), domain=_POSITIVE)
log1p = _smooth(np.log1p, "``log(1 + x)``, accurate near 0.", ops.log1p, lambda z, out: 1 / (1 + z), domain=_POSITIVE)
logaddexp = ufunc(np.logaddexp, "``log(exp(x1) + exp(x2))``, without overflow.", ops._log_add_exp)
logaddexp2 = ufunc(np.logaddexp2, "``log2(2**x1 + 2**x2)``.", lambda a, b: logaddexp(a * _LN2, b * _LN2) / _LN2)

sin = _smooth(np.sin, "The sine.", ops.sin, lambda z, out: cos(z))
cos = _smooth(np.cos, "The cosine.", ops.cos, lambda z, out: -sin(z))
tan = _smooth(np.tan, "The tangent.", ops.tan, lambda z, out: 1 + out * out, domain=_INSIDE_ONE)
sinh = _smooth(np.sinh, "The hyperbolic sine.", ops.sinh, lambda z, out: cosh(z))
cosh = _smooth(np.cosh, "The hyperbolic cosine.", ops.cosh, lambda z, out: sinh(z))
tanh = _smooth(np.tanh, "The hyperbolic tangent.", ops.tanh, lambda z, out: 1 - out * out, domain=_INSIDE_ONE)
arcsin = asin = _smooth(np.arcsin, "The inverse sine.", ops.arcsin, lambda z, out: 1 / cos(out), domain=_INSIDE_ONE)
arccos = acos = _smooth(np.arccos, "The inverse cosine.", ops.arccos, lambda z, out: -1 / sin(out), domain=_INSIDE_ONE)
arctan = atan = _smooth(np.arctan, "The inverse tangent.", ops.arctan, lambda z, out: 1 / (1 + z * z))
arcsinh = asinh = _smooth(np.arcsinh, "The inverse of ``sinh``.", ops.arcsinh, lambda z, out: 1 / cosh(out))
arccosh = acosh = _smooth(
    np.arccosh, "The inverse of ``cosh``.", ops.arccosh, lambda z, out: 1 / sinh(out), domain=(1.2, 4)
)
arctanh = atanh = _smooth(
    np.arctanh, "The inverse of ``tanh``.", ops.arctanh, lambda z, out: 1 / ((1 - z) * (1 + z)), domain=_INSIDE_ONE
)
arctan2 = atan2 = ufunc(np.arctan2, "The angle of the point ``(x2, x1)``, from -pi to pi.", ops._angle)
hypot = ufunc(np.hypot, "``sqrt(x1**2 + x2**2)``, without overflow.", ops.broadcast_hypot)
degrees = ufunc(np.degrees, "An angle in radians, converted to degrees.", ops.degrees)
rad2deg = ufunc(np.rad2deg, "``degrees``.", ops.degrees)
radians = ufunc(np.radians, "An angle in degrees, converted to radians.", ops.radians)
deg2rad = ufunc(np.deg2rad, "``radians``.", ops.radians)

floor = ufunc(np.floor, "The nearest whole number at or below.", ops.floor, whole=copied)
ceil = ufunc(np.ceil, "The nearest whole number at or above.", ops.ceil, whole=copied)
trunc = ufunc(np.trunc, "The number without its fraction.", ops.trunc, whole=copied)
rint = ufunc(
    np.rint,
    "The nearest whole number. Halves go to the even one.",
    ops._round_to_even,
    lambda z: from_parts(rint(z.real), rint(z.imag)),
)
modf: Any = ufunc(
    np.modf, "The fraction and the whole part.", lambda x: (copysign(xp.where(isinf(x), 0, x - trunc(x)), x), trunc(x))
)
copysign = ufunc(np.copysign, "The size of ``x1`` with the sign of ``x2``.", ops._with_sign)
signbit = ufunc(np.signbit, "Whether the sign is negative, as that of -0.0 is.", ops._has_sign_bit)
heaviside = ufunc(
    np.heaviside, "0 below 0, ``x2`` at it and 1 above.", lambda x, half: xp.where(x == 0, half, (sign(x) + 1) / 2)
)
nextafter = ufunc(
    np.nextafter, "The next float after ``x1`` toward ``x2``.", on_host(np.nextafter, lambda g, *values: [g, None])
)
spacing = ufunc(np.spacing, "The distance to the next float.", on_host(np.spacing))
ldexp = ufunc(np.ldexp, "``x1 * 2**x2``.", on_host(np.ldexp, lambda g, x, n, out: [ldexp(g, n), None]))
frexp: Any = ufunc(
    np.frexp,
    "A mantissa and an exponent of 2.",
    on_host(np.frexp, lambda g, unused, x, mantissa, n: [None if g is None else ldexp(g, -n)]),
)

maximum = ufunc(np.maximum, "The larger, or NaN. Ties share the gradient.", ops._larger, _complex.extreme(True, False))
minimum = ufunc(
    np.minimum, "The smaller, or NaN. Ties share the gradient.", ops._smaller, _complex.extreme(False, False)
)


def _skipping_nan(op: ufunc) -> _complex.Function:
    return lambda a, b: op(xp.where(isnan(a), b, a), xp.where(isnan(b), a, b))


fmax = ufunc(np.fmax, "The larger, or the one that is not NaN.", _skipping_nan(maximum), _complex.extreme(True, True))
fmin = ufunc(np.fmin, "The smaller, or the one that is not NaN.", _skipping_nan(minimum), _complex.extreme(False, True))

equal = ufunc(np.equal, "``x1 == x2``.", ops._boolean_equal, lambda a, b: ~(a != b))
not_equal = ufunc(np.not_equal, "``x1 != x2``.", ops._boolean_not_equal, in_either(lambda: not_equal))
less = ufunc(np.less, "``x1 < x2``.", ops._boolean_lesser, on_host(np.less))
less_equal = ufunc(np.less_equal, "``x1 <= x2``.", ops._boolean_lesser_equal, on_host(np.less_equal))
greater = ufunc(np.greater, "``x1 > x2``.", ops._boolean_greater, on_host(np.greater))
greater_equal = ufunc(np.greater_equal, "``x1 >= x2``.", ops._boolean_greater_equal, on_host(np.greater_equal))
isnan = ufunc(np.isnan, "Whether it is NaN.", ops._is_nan, in_either(lambda: isnan))
isinf = ufunc(np.isinf, "Whether it is infinite.", ops._is_infinite, in_either(lambda: isinf))
isfinite = ufunc(
    np.isfinite,
    "Whether it is neither infinite nor NaN.",
    ops._is_finite,
    lambda z: isfinite(z.real) & isfinite(z.imag),
)


def _logical(numpys: np.ufunc, summary: str, primitive: Any) -> ufunc:
    def of_complex(*operands: ndarray) -> ndarray:
        return wrap(primitive.apply([stored(converted(z, dtypes.BOOL)) for z in operands]))

    return ufunc(numpys, summary, primitive, of_complex)


logical_and = _logical(np.logical_and, "Whether both are nonzero.", ops._boolean_logical_and)
logical_or = _logical(np.logical_or, "Whether either is nonzero.", ops._boolean_logical_or)
logical_xor = _logical(np.logical_xor, "Whether just one is nonzero.", ops._boolean_logical_xor)
logical_not = _logical(np.logical_not, "Whether it is zero.", ops._is_zero)

bitwise_and = ufunc(np.bitwise_and, "``x1 & x2``.", ops._bitwise_and)
bitwise_or = ufunc(np.bitwise_or, "``x1 | x2``.", ops._bitwise_or)
bitwise_xor = ufunc(np.bitwise_xor, "``x1 ^ x2``.", ops._bitwise_xor)
invert = bitwise_not = bitwise_invert = ufunc(np.invert, "``~x``.", ops._bitwise_not, boolean=ops._is_zero)
left_shift = bitwise_left_shift = ufunc(np.left_shift, "``x1 << x2``.", ops._left_shift, domain=_SMALL_WHOLE)
right_shift = bitwise_right_shift = ufunc(np.right_shift, "``x1 >> x2``.", ops._right_shift, domain=_SMALL_WHOLE)
bitwise_count = ufunc(np.bitwise_count, "How many bits of the absolute value are set.", on_host(np.bitwise_count))
gcd = ufunc(np.gcd, "The greatest common divisor.", on_host(np.gcd), domain=(-20, 20))
lcm = ufunc(np.lcm, "The least common multiple.", on_host(np.lcm), domain=(-9, 9))
