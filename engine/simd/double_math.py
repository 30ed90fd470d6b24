"""float64 functions for the CPU that have no branches or calls, so that loops over them vectorise.

They are right at NaN, the infinities and the subnormals. ``exp`` and the logarithms are within 1 ulp, ``power``
within 1.5 and the others within 3. Whole powers and their logarithms are exact. The polynomials are Taylor series.
A *pair* is a float and what rounding took from it, which together hold about 106 bits.
"""

import math
from fractions import Fraction

import numpy as np

from .instructions import bits_of, fma, from_bits
from .vector_math import cubic

Pair = tuple[float, float]

_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_SMALLEST, _LARGEST = 2.0**-1022, (2 - 2.0**-52) * 2.0**1023
_PRECISION = 1300  # bits of the constants below, before they are rounded


def _series(n: int, sign: int) -> Fraction:
    """``arctan(1 / n)``, or with a sign of 1 ``arctanh(1 / n)``."""
    total, power, k = 0, (1 << _PRECISION) // n, 0
    while power:
        total, power, k = total + sign**k * (power // (2 * k + 1)), power // (n * n), k + 1
    return Fraction(total, 1 << _PRECISION)


def _pieces(value: Fraction, count: int) -> list[float]:
    """Floats of falling size that add up to nearly a number."""
    first = float(value)
    return [first, *_pieces(value - Fraction(first), count - 1)] if count > 1 else [first]


_PI, _LN2 = 16 * _series(5, -1) - 4 * _series(239, -1), 2 * _series(3, 1)
_LN2_HIGH = float(int(_LN2 * 2**40) / 2**40)  # short, so that its product with an exponent is exact
_LN2_LOW = float(_LN2 - Fraction(_LN2_HIGH))
_OVER_LN2, _OVER_LN2_LOW = _pieces(1 / _LN2, 2)
_OVER_LN10, _OVER_LN10_LOW = _pieces(1 / (3 * _LN2 + 2 * _series(9, 1)), 2)
_HALF_PI, _HALF_PI_LOW = _pieces(_PI / 2, 2)
_TWO_THIRDS, _TWO_THIRDS_LOW = _pieces(Fraction(2, 3), 2)


def _sum(a: float, b: float) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _product(a: float, a_low: float, b: float, b_low: float) -> Pair:
    high = a * b
    return high, fma(a, b_low, fma(a_low, b, fma(a, b, -high)))


def _nearest(x: float) -> float:
    return x + _ROUNDER - _ROUNDER


def _power_of_two(n: float) -> float:
    return from_bits(bits_of(n + (_ROUNDER + 1023.0)) << 52)


def _reduce(x: float, low: float) -> tuple[float, float, float]:
    """``n``, ``r`` and ``rest``, where ``exp(x + low) = 2**n * (1 + r + rest)``."""
    n = fma(x, _OVER_LN2, _ROUNDER) - _ROUNDER
    near, correction = fma(n, -_LN2_HIGH, x), fma(n, -_LN2_LOW, low)
    r = near + correction
    tail = cubic(r, 1 / 39916800, 1 / 479001600, 1 / 6227020800, 1 / 87178291200)
    tail = cubic(
        r,
        1 / 2,
        1 / 6,
        1 / 24,
        cubic(r, 1 / 120, 1 / 720, 1 / 5040, cubic(r, 1 / 40320, 1 / 362880, 1 / 3628800, tail)),
    )
    return n, r, fma(r * r, tail, near - r + correction)


def _exp_of_pair(x: float, low: float) -> float:
    vanishes = x < -746.0  # computing an underflow would be slow
    n, r, rest = _reduce(0.0 if vanishes else 710.0 if x > 710.0 else x, low)
    rounded = 1.0 + r
    value = rounded + (1.0 - rounded + r + rest)
    scale = _power_of_two(n - math.copysign(512.0, x))  # 2**n itself may be out of range
    return 0.0 if vanishes else value * scale * (2.0**-512 if bits_of(x) < 0 else 2.0**512)


def exp(x: float) -> float:
    return _exp_of_pair(x, 0.0)


def expm1(x: float) -> float:
    n, r, rest = _reduce(-40.0 if x < -40.0 else 710.0 if x > 710.0 else x, 0.0)
    half = _power_of_two(n - 1.0)
    return x if abs(x) < 1e-17 else 2.0 * fma(rest, half, fma(r, half, half - 0.5))


def tanh(x: float) -> float:
    grown = expm1(40.0 if abs(x) > 20.0 else 2.0 * abs(x))
    return math.copysign(grown / (grown + 2.0), x)


def _split(x: float) -> Pair:
    """``n`` and ``f``, where ``x = 2**n * (1 + f)`` and ``1 + f`` is within a factor of ``sqrt(2)`` of 1."""
    is_subnormal = x < _SMALLEST
    shifted = bits_of(x * 2.0**54 if is_subnormal else x) + 0x95F619980C433  # from the bits of sqrt(1/2) to those of 1
    exponent = from_bits((shifted >> 52 & 0x7FF) | 0x4330000000000000) - (2.0**52 + 1023.0)
    return exponent - (54.0 if is_subnormal else 0.0), from_bits((shifted & 0xFFFFFFFFFFFFF) + 0x3FE6A09E667F3BCD) - 1.0


def _log_tail(z: float) -> float:
    """With ``z = s * s``, ``2 * arctanh(s)`` is ``2 s + 2/3 s**3`` and ``s**5`` times this."""
    tail = cubic(z, 2 / 17, 2 / 19, 2 / 21, fma(z, 2 / 25, 2 / 23))
    return cubic(z, 2 / 5, 2 / 7, 2 / 9, cubic(z, 2 / 11, 2 / 13, 2 / 15, tail))


def _or_special(x: float, logarithm: float) -> float:
    special = -math.inf if x == 0.0 else math.nan if x < 0.0 else x
    return logarithm if (x > 0.0) & (x <= _LARGEST) else special


def _log_plus(x: float, addend: float) -> float:
    n, f = _split(x)
    s, half_square = f / (2.0 + f), 0.5 * f * f
    z = s * s
    small = fma(s, fma(z, fma(z, _log_tail(z), 2 / 3), half_square), fma(n, _LN2_LOW, addend))
    return _or_special(x, fma(n, _LN2_HIGH, f - (half_square - small)))


def log(x: float) -> float:
    return _log_plus(x, 0.0)


def log1p(x: float) -> float:
    rounded = 1.0 + x
    return x if rounded == 1.0 else _log_plus(rounded, (x - (rounded - 1.0)) / rounded)


def _log_as_pair(x: float) -> Pair:
    """For a finite, positive number."""
    n, f = _split(x)
    below = 2.0 + f
    reciprocal = 1.0 / below
    s = f * reciprocal
    s_low = fma(-s, 2.0 - below + f, fma(-s, below, f)) * reciprocal
    z, z_low = _product(s, s_low, s, s_low)
    cube, cube_low = _product(z, z_low, s, s_low)
    second, second_low = _product(cube, cube_low, _TWO_THIRDS, _TWO_THIRDS_LOW)
    leading, first_loss = _sum(n * _LN2_HIGH, 2.0 * s)
    total, second_loss = _sum(leading, second)
    rest = fma(cube * z, _log_tail(z), fma(n, _LN2_LOW, fma(2.0, s_low, second_low)) + (first_loss + second_loss))
    return total + rest, total - (total + rest) + rest


def _log_times(x: float, factor: float, factor_low: float) -> float:
    high, low = _log_as_pair(x)
    high, low = _product(high, low, factor, factor_low)
    return _or_special(x, high + low)


def log2(x: float) -> float:
    return _log_times(x, _OVER_LN2, _OVER_LN2_LOW)


def log10(x: float) -> float:
    return _log_times(x, _OVER_LN10, _OVER_LN10_LOW)


def _signed_power(base: float, exponent: float, size: float) -> float:
    """The power, from that of the base's absolute value."""
    is_whole = np.floor(exponent) == exponent
    is_odd = is_whole & (np.floor(0.5 * exponent) != 0.5 * exponent)
    size = 1.0 if (exponent == 0.0) | (base == 1.0) | ((base == -1.0) & is_whole) else size
    size = math.nan if (base < 0.0) & (base >= -_LARGEST) & (not is_whole) else size
    return math.copysign(size, base) if is_odd else size


def power(base: float, exponent: float) -> float:
    high, low = _log_as_pair(abs(base))
    high, low = _product(_or_special(abs(base), high), low, exponent, 0.0)
    return _signed_power(base, exponent, _exp_of_pair(high, low if abs(high) < 1000.0 else 0.0))


def rough_power(base: float, exponent: float) -> float:
    """With enough digits for float32."""
    n, f = _split(abs(base))
    s = f / (2.0 + f)
    z = s * s
    logarithm = fma(s * _OVER_LN2, cubic(z, 2.0, 2 / 3, 2 / 5, cubic(z, 2 / 7, 2 / 9, 2 / 11, 2 / 13)), n)
    doublings = exponent * _or_special(abs(base), logarithm)
    doublings = -200.0 if doublings < -200.0 else 200.0 if doublings > 200.0 else doublings
    whole = _nearest(doublings)
    r = (doublings - whole) * (_LN2_HIGH + _LN2_LOW)
    size = cubic(r, 1.0, 1.0, 1 / 2, cubic(r, 1 / 6, 1 / 24, 1 / 120, cubic(r, 1 / 720, 1 / 5040, 1 / 40320, 0.0)))
    return _signed_power(base, exponent, size * _power_of_two(whole))


_TWO_OVER_PI = int(2 / _PI * 2**1200)


def _quarter_turns(shift: int) -> list[float]:
    """``2**shift * 2 / pi`` in three pieces, less the multiples of 4, which stay whole turns in a whole multiple."""
    rest, pieces = ((_TWO_OVER_PI >> 1000 - shift) + (2 << 200)) % (4 << 200) - (2 << 200), []
    for _ in range(3):
        pieces.append(float(rest) * 2.0**-200)
        rest -= int(float(rest))
    return pieces


_TURNS_FIRST, _TURNS_SECOND, _TURNS_THIRD = np.array([_quarter_turns(shift) for shift in range(972)]).T.copy()


def _in_quadrant(x: float) -> tuple[int, float, float]:
    """The quarter turns in an angle, and as a pair the radians that are left. This holds for any size."""
    shift = np.uint64(min(max((bits_of(x) >> 52 & 0x7FF) - 1075, 0), 971))
    scaled = x * from_bits(1023 - np.int64(shift) << 52)  # below 2**53, and whole if it was shifted
    first, first_low = _product(scaled, 0.0, _TURNS_FIRST[shift], 0.0)
    second, second_low = _product(scaled, 0.0, _TURNS_SECOND[shift], 0.0)
    first -= 4.0 * np.rint(0.25 * first)
    middle, middle_low = _sum(first_low, second)
    quarters = _nearest(first + middle)
    high, low = _sum(first - quarters, middle)
    high, low = _sum(high, low + fma(scaled, _TURNS_THIRD[shift], middle_low + second_low))
    high, low = _product(high, low, _HALF_PI, _HALF_PI_LOW)
    is_near = abs(x) < 0.78
    return bits_of(quarters + _ROUNDER), x if is_near else high, 0.0 if is_near else low


def _sine(quadrant: int, r: float, low: float) -> float:
    z = r * r
    odd = cubic(z, -1 / 39916800, 1 / 6227020800, -1 / 1307674368000, 1 / 355687428096000)
    odd = fma(z, cubic(z, 1 / 120, -1 / 5040, 1 / 362880, odd), -1 / 6)
    even = cubic(z, -1 / 3628800, 1 / 479001600, -1 / 87178291200, 1 / 20922789888000)
    even = fma(z, cubic(z, 1 / 24, -1 / 720, 1 / 40320, even), -0.5)
    value = 1.0 + fma(z, even, -r * low) if quadrant & 1 else r + fma(r * z, odd, fma(-0.5 * z, low, low))
    return -value if quadrant & 2 else value


def sin(x: float) -> float:
    quadrant, r, low = _in_quadrant(x)
    return x if x == 0.0 else _sine(quadrant, r, low)


def cos(x: float) -> float:
    quadrant, r, low = _in_quadrant(x)
    return _sine(quadrant + 1, r, low)


def arctan(x: float) -> float:
    """Measured from the nearest multiple of 45 degrees, where the series is short."""
    size = abs(x)
    is_steep, is_flat = size > 2.41421356, size < 0.41421356
    t = (-1.0 if is_steep else size if is_flat else size - 1.0) / (size if is_steep else 1.0 if is_flat else size + 1.0)
    z = t * t
    tail = cubic(z, -1 / 27, 1 / 29, -1 / 31, cubic(z, 1 / 33, -1 / 35, 1 / 37, fma(z, 1 / 41, -1 / 39)))
    tail = cubic(z, -1 / 15, 1 / 17, -1 / 19, cubic(z, 1 / 21, -1 / 23, 1 / 25, tail))
    tail = cubic(z, -1 / 3, 1 / 5, -1 / 7, cubic(z, 1 / 9, -1 / 11, 1 / 13, tail))
    quarters = 1.0 if is_steep else 0.0 if is_flat else 0.5
    return math.copysign(fma(quarters, _HALF_PI, t + fma(t * z, tail, quarters * _HALF_PI_LOW)), x)
