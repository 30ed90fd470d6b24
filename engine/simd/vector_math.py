"""float32 functions for the CPU that have no branches or calls, so that loops over them vectorise.

All are within 4 ulp, and right at NaN, the infinities and the subnormals. The polynomials are least-squares fits at
Chebyshev nodes, or Taylor series.
"""

import math

import numpy as np

from .instructions import bits_of, from_bits, multiply_add

_ROUNDER = 12582912.0  # adding 1.5 * 2**23 leaves the nearest integer in the low bits
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4


def cubic(x: float | np.float32, a: float, b: float, c: float, d: float) -> float:
    """``a + b x + c x**2 + d x**3``."""
    return multiply_add(x, multiply_add(x, multiply_add(x, d, c), b), a)


def _reduce(x: float) -> tuple[float, float]:
    """``n`` and ``e**r - 1``, where ``x = n ln 2 + r``."""
    n = multiply_add(x, 1.44269504, _ROUNDER) - _ROUNDER
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    tail = multiply_add(r, cubic(r, 0.166665411, 0.0416663528, 0.00836676592, 0.00139411189), 0.5)
    return n, multiply_add(r * r, tail, r)


def _power_of_two(n: float) -> float:
    """Numba widens integers to 64 bits, which halves a vector's lanes, so exponents are kept in floats."""
    return from_bits(bits_of(n + (_ROUNDER + 127.0)) << 23)


def exp(x: float) -> float:
    vanishes = x < -104.0  # computing an underflow would be slow
    n, rest = _reduce(0.0 if vanishes else 89.0 if x > 89.0 else x)
    scale = _power_of_two(n - math.copysign(64.0, x))  # 2**n itself may be out of range
    return 0.0 if vanishes else multiply_add(rest, scale, scale) * (2.0**-64 if bits_of(x) < 0 else 2.0**64)


def expm1(x: float) -> float:
    n, rest = _reduce(-20.0 if x < -20.0 else 89.0 if x > 89.0 else x)
    half = _power_of_two(n - 1.0)
    return x if abs(x) < 1e-8 else 2.0 * multiply_add(rest, half, half - 0.5)


def tanh(x: float) -> float:
    n, rest = _reduce(20.0 if abs(x) > 10.0 else 2.0 * abs(x))
    scale = _power_of_two(n)
    grown = multiply_add(rest, scale, scale - 1.0)
    return math.copysign(grown / (grown + 2.0), x)


def _split(x: float) -> tuple[float, float]:
    """``n`` and ``log(m)``, where ``x = 2**n * m`` and ``m`` is within a factor of ``sqrt(2)`` of 1."""
    is_subnormal = x < 1.17549435e-38
    shifted = np.int32(bits_of(x * 8388608.0 if is_subnormal else x) - 0x3F3504F3)  # the bits of sqrt(1/2)
    n = multiply_add(np.float32(np.int32(shifted & -0x800000)), 2.0**-23, -23.0 if is_subnormal else 0.0)
    f = from_bits((shifted & 0x7FFFFF) + 0x3F3504F3) - 1.0
    s = f / (2.0 + f)
    z = s * s
    return n, multiply_add(s, multiply_add(z, cubic(z, 2 / 3, 2 / 5, 2 / 7, 2 / 9), -f), f)


def _or_special(x: float, logarithm: float) -> float:
    special = np.float32(-math.inf) if x == 0.0 else np.float32(math.nan) if x < 0.0 else x
    return logarithm if (x > 0.0) & (x <= 3.4028235e38) else special  # type: ignore[return-value]


def log(x: float) -> float:
    n, rest = _split(x)
    return _or_special(x, multiply_add(n, _LN2_HIGH, multiply_add(n, _LN2_LOW, rest)))


def log2(x: float) -> float:
    n, rest = _split(x)
    return _or_special(x, multiply_add(rest, 1.44269504, n))


def log10(x: float) -> float:
    n, rest = _split(x)
    return _or_special(x, multiply_add(n, 0.30078125, multiply_add(n, 2.48745664e-4, rest * 0.434294482)))


def log1p(x: float) -> float:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return x if rounded == 1.0 else log(rounded) + (lost if (x > -1.0) & (x < 1e7) else 0.0)


def erf(x: float) -> float:
    z = x * x
    near = cubic(z, -0.0268543288, 0.00518931194, -0.000801885499, 7.88249711e-05)
    near = cubic(z, 0.128379166, -0.376126269, 0.112835975, near)
    t = 3.0 if abs(x) > 4.0 else abs(x) - 1.0
    far = cubic(t, -0.0415030535, 0.00989525301, -0.00182963569, 0.00018655171)
    far = cubic(t, -1.84960552, -2.63896686, -0.843117797, far)  # the logarithm of erfc
    return multiply_add(x, near, x) if z < 1.0 else math.copysign(1.0 - exp(far), x)


# 2/pi in pieces of 28 bits, whose products with a float32 are exact in float64; and the sums from each piece on.
_DIGITS = (0xA2F9836, 0xE4E4415, 0x29FC275, 0x7D1F534, 0xDDC0DB6, 0x295993C, 0x439041F)
_PIECES = tuple(np.float64(digits * 2.0 ** (-28 * (i + 1))) for i, digits in enumerate(_DIGITS))
_RESTS = tuple(np.float64(math.fsum(_PIECES[i:])) for i in range(len(_PIECES)))
_HALF_PI = np.float64(math.pi / 2)


def _by_size(x: float, small: float, large: float, larger: float, largest: float) -> float:
    """The larger a float32 is, the more pieces give whole turns with it, and can be left out."""
    chosen = large if abs(x) >= 2.0**53 else small
    chosen = larger if abs(x) >= 2.0**81 else chosen
    return largest if abs(x) >= 2.0**109 else chosen


def _sine(x: float, quarters: float) -> float:
    """The sine of ``x`` plus some quarter turns. The reduction is exact for every float32."""
    first = np.float64(x) * _by_size(x, _PIECES[0], _PIECES[1], _PIECES[2], _PIECES[3])
    second = np.float64(x) * _by_size(x, _PIECES[1], _PIECES[2], _PIECES[3], _PIECES[4])
    third = np.float64(x) * _by_size(x, _RESTS[2], _RESTS[3], _RESTS[4], _RESTS[5])
    first -= 4.0 * np.rint(0.25 * first)
    whole = np.rint(first + second + third)
    r = np.float32((first - whole + second + third) * _HALF_PI)
    quadrant, z = bits_of(np.float32(whole - 4.0 * np.rint(0.25 * whole)) + (quarters + _ROUNDER)), r * r
    odd = multiply_add(r * z, cubic(z, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880), r)
    even = multiply_add(z, multiply_add(z, cubic(z, 1 / 24, -1 / 720, 1 / 40320, -1 / 3628800), -0.5), 1.0)
    value = even if quadrant & 1 else odd
    return -value if quadrant & 2 else value


def sin(x: float) -> float:
    value = _sine(x, 0.0)
    return x if x == 0.0 else value


def cos(x: float) -> float:
    return _sine(x, 1.0)
