"""The error function, the gamma function, and their kin."""

import math

import numpy as np

from gradloom.engine import scalar
from gradloom.ops.core import Real, ops
from gradloom.ops.families import elementwise

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_BETWEEN_POLES = Real(0.2, 4, (np.nan, np.inf, 0.0, -0.5, -2.5, 30))

# The Bernoulli numbers B(2k), each over the factorial of 2k.
_BERNOULLI = tuple(map(np.float64, (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000)))


@elementwise(grad=lambda g, data: g * _ERF_SLOPE * ops.exp(-data * data))
def erf(data: float) -> float:
    """The error function."""
    return scalar.erf(data)


def _inverse_erf(x: float) -> float:
    """For ``0 <= x < 1`` in float64: a guess that is good to three digits, then Halley's method."""
    logarithm = math.log1p(-x * x)
    shift, scaled = 4.33 + 0.5 * logarithm, -logarithm / 0.147
    y = math.sqrt(scaled / (math.sqrt(shift * shift + scaled) + shift))
    for _ in range(3):
        excess = math.erf(y) - x if x < 0.5 else 1.0 - x - math.erfc(y)
        y -= excess / (_ERF_SLOPE * math.exp(-y * y) + y * excess)
    return y


@elementwise(grad=lambda g, out: g / _ERF_SLOPE * ops.exp(out * out), domain=Real(-0.9, 0.9, (*Real().special, -1, 1)))
def erfinv(data: float) -> float:
    """The inverse of the error function, of elements from -1 to 1."""
    size = np.float64(abs(data))
    return math.copysign(_inverse_erf(size) if size < 1 else math.inf if size == 1 else math.nan, np.float64(data))


@elementwise(grad=lambda g, data, out: g * out * _polygamma(data, 0), domain=_BETWEEN_POLES)
def gamma(data: float) -> float:
    """The gamma function."""
    return math.gamma(np.float64(data))


@elementwise(grad=lambda g, data: g * _polygamma(data, 0), domain=_BETWEEN_POLES)
def gammaln(data: float) -> float:
    """The logarithm of the absolute value of the gamma function."""
    return math.lgamma(np.float64(data))


def _zeta(n: int, x: float) -> float:
    """The sum of ``(x + k) ** -(n + 1)`` over all ``k >= 0``, for ``x >= 0``. For ``n == 0``, minus the digamma."""
    total = np.float64(0)
    while x < 15 + n:
        total += (1.0 / x) ** (n + 1)
        x += 1.0
    power = (1.0 / x) ** n
    total += (power / n if n else -math.log(x)) + 0.5 * power / x
    term, factor = (n + 1) * power / (x * x), n + 2
    for coefficient in _BERNOULLI:
        total += coefficient * term
        term *= factor * (factor + 1) / (x * x)
        factor += 2
    return total


def _derivative_of_digamma(n: int, x: float) -> float:
    sign = 1.0 if n % 2 else -1.0
    if x < 0.0:  # the terms below zero are the difference of two sums
        whole = -scalar.floor(x)
        total = _zeta(n, x + whole) + sign * (_zeta(n, (1.0 - whole) - x) - _zeta(n, 1.0 - x))
    else:
        total = _zeta(n, x)
    return sign * math.gamma(np.float64(n + 1)) * total


@elementwise(grad=(lambda g, data, order: g * _polygamma(data, order + 1), None))
def _polygamma(data: float, order: float) -> float:
    """Derivative number ``order + 1`` of ``gammaln``."""
    return _derivative_of_digamma(np.int64(order), np.float64(data))  # type: ignore[arg-type]
