"""How one element of each distribution is made from random bits, and which parameters it allows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.compiler.random_bits import bits_at
from gradloom.engine.scalar import exp, floor, log, real, sqrt

from .keys import normal_at, uniform_at


class Law(NamedTuple):
    """A distribution. Those with one parameter ignore the second."""

    draw: Callable[[int, int, float, float], float]  # in a kernel, from a key, a position and the parameters
    allows: Callable[[float, float], bool]  # in Python and in a kernel
    complaint: str
    cost: float  # in nanoseconds
    rejects: bool = False  # whether it tries until it succeeds, which is done in float64


def _gamma(key: int, i: int, alpha: float, beta: float) -> float:
    """Marsaglia and Tsang's method. A shape below 1 is drawn as one above it, and scaled down."""
    own, attempt = bits_at(key, i), 0
    d = (alpha + 1.0 if alpha < 1.0 else alpha) - 1.0 / 3.0
    c = 1.0 / sqrt(9.0 * d)
    while True:
        attempt += 1
        x, u = normal_at(own, 2 * attempt), 1.0 - uniform_at(own, 4 * attempt + 2)
        v = (1.0 + c * x) ** 3
        if v > 0.0 and (u < 1.0 - 0.0331 * x**4 or log(u) < 0.5 * x * x + d * (1.0 - v + log(v))):
            return d * v * beta * (exp(log(1.0 - uniform_at(own, 0)) / alpha) if alpha < 1.0 else 1.0)


def _poisson(key: int, i: int, lam: float, unused: float) -> float:
    """By inversion for a small mean, and else by Hörmann's transformed rejection."""
    if lam < 10.0:
        rest, chance, k = uniform_at(key, i), exp(-lam), 0.0
        while rest >= chance > 0.0:
            k += 1.0
            rest, chance = rest - chance, chance * lam / k
        return k
    own, attempt = bits_at(key, i), 0
    if not lam < 1e10:  # the test below would drown in rounding, and the distribution is normal to 1 part in 10**5
        return floor(lam * (1.0 + normal_at(own, 0) / sqrt(lam)) + 0.5)
    b = 0.931 + 2.53 * sqrt(lam)
    a = 0.02483 * b - 0.059
    while True:
        attempt += 2
        u, v = uniform_at(own, attempt) - 0.5, 1.0 - uniform_at(own, attempt + 1)
        margin = 0.5 - abs(u)
        k = floor((2.0 * a / margin + b) * u + lam + 0.43)
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2.0):
            return k
        if k >= 0.0 and (margin >= 0.013 or v <= margin):
            height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
            if log(height) <= k * log(lam) - lam - math.lgamma(k + 1.0):
                return k


def _negative_binomial(key: int, i: int, k: float, p: float) -> float:
    return _poisson(key ^ 1, i, _gamma(key, i, k, (1.0 - p) / p), 0.0)


def _dispersed_poisson(key: int, i: int, mu: float, alpha: float) -> float:
    return _poisson(key ^ 1, i, mu if alpha < 1e-30 else _gamma(key, i, 1.0 / alpha, alpha * mu), 0.0)


def _binomial(key: int, i: int, trials: float, p: float) -> float:
    """Of many trials' uniform numbers, the middle one has a beta distribution, and settles half of them."""
    own, step, successes = np.int64(bits_at(key, i)), 0, 0.0
    while trials > 8.0:
        below = floor(0.5 * trials) + 1.0
        first, second = _gamma(own, step, below, 1.0), _gamma(own, step + 1, trials + 1.0 - below, 1.0)  # type: ignore[arg-type]
        middle, step = first / (first + second), step + 2
        if middle < p:
            successes, trials, p = successes + below, trials - below, (p - middle) / (1.0 - middle)
        else:
            trials, p = below - 1.0, p / middle
    for trial in range(int(trials)):
        successes += 1.0 if uniform_at(own, step + trial) < p else 0.0
    return successes


def _along(half_origin: float, half_width: float, position: float) -> float:
    """``origin + width * position``, by halves, which fit wherever the result does."""
    return 2.0 * (real(half_origin) + real(half_width) * position)


LAWS = {
    "uniform": Law(
        lambda key, i, low, high: _along(0.5 * low, 0.5 * high - 0.5 * low, uniform_at(key, i)),
        lambda low, high: -math.inf < low <= high < math.inf,
        "low {} and high {} must be in order and finite in the result's dtype",
        cost=0.4,
    ),
    "normal": Law(
        lambda key, i, loc, scale: _along(0.5 * loc, 0.5 * scale, normal_at(key, i)),
        lambda loc, scale: abs(loc) < math.inf and 0 <= scale < math.inf,
        "the mean {} and the standard deviation {} must be finite, and the latter must not be negative",
        cost=2,
    ),
    "exponential": Law(
        lambda key, i, lam, unused: abs(log(1.0 - uniform_at(key, i))) / real(lam),
        lambda lam, unused: lam > 0,
        "lam must be positive, but is {}",
        cost=1,
    ),
    "gamma": Law(
        _gamma,
        lambda alpha, beta: 0 < alpha < math.inf and 0 < beta < math.inf,
        "alpha {} and beta {} must be positive and finite",
        cost=50,
        rejects=True,
    ),
    "poisson": Law(
        _poisson,
        lambda lam, unused: 0 <= lam < math.inf,
        "lam must be finite and not negative, but is {}",
        cost=40,
        rejects=True,
    ),
    "binomial": Law(
        _binomial,
        lambda trials, p: 0 <= trials < math.inf and 0 <= p <= 1,
        "n {} must be finite and not negative, and p {} must be in [0, 1]",
        cost=300,
        rejects=True,
    ),
    "negative_binomial": Law(
        _negative_binomial,
        lambda k, p: 0 < k < math.inf and 0 < p <= 1,
        "k {} must be positive and finite, and p {} must be in (0, 1]",
        cost=90,
        rejects=True,
    ),
    "generalized_negative_binomial": Law(
        _dispersed_poisson,
        lambda mu, alpha: 0 <= mu < math.inf and 0 <= alpha < math.inf,
        "mu {} and alpha {} must be finite and not negative",
        cost=90,
        rejects=True,
    ),
}


def integer_at(key: int, i: int, most: Any) -> Any:
    """In a kernel: a uint64 in ``[0, most]``. Bits that exceed it are drawn again, so no value is favoured."""
    mask = most
    for power in range(6):
        mask |= mask >> np.uint64(1 << power)
    own, attempt = bits_at(key, i), 0
    value = own & mask
    while value > most:
        attempt += 1
        value = bits_at(own, attempt) & mask
    return value
