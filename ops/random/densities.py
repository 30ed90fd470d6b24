"""The densities of the distributions, at given samples. ``is_log`` asks for their logarithms.

A parameter has the first axes of the samples' shape, or all of them.
"""

import math
from collections.abc import Callable

import numpy as np

from gradloom.ops.core import Array, Call, Draw, Fixed, ops
from gradloom.ops.families import composite
from gradloom.ops.families.composites import Composite
from gradloom.ops.nn.normalisation import widened
from gradloom.ops.shape.movement import reshaped

Range = tuple[float, float]


def _density(logarithm: Callable[..., Array], is_log: bool, sample: Array, *parameters: Array) -> Array:
    for x in parameters:
        if x.shape not in (sample.shape[: x.ndim], (1,)):
            raise ValueError(f"a parameter of shape {x.shape} does not fit samples of shape {sample.shape}")
    columns = [reshaped(x, (*x.shape, *[1] * (sample.ndim - x.ndim))) for x in parameters]
    return _given(logarithm(widened(sample), *map(widened, columns)), is_log, sample)


def _given(logarithm: Array, is_log: bool, sample: Array) -> Array:
    return ops.cast(logarithm if is_log else ops.exp(logarithm), sample.dtype)


def _times_log(factor: Array, x: Array) -> Array:
    """It is 0 for 0 times the logarithm of 0."""
    return factor * ops.log(x + (factor == 0) * (x == 0))


def _within(is_possible: Array, logarithm: Array) -> Array:
    return ops._select(is_possible, logarithm, -math.inf)


def _declared(samples: Range | None, *parameters: Range) -> Callable[[Callable[..., Array]], Composite]:
    """Declare a density by the ranges that its tests draw from. ``None`` stands for counts."""

    def sample(draw: Draw) -> Call:
        shape = draw.shape(2, 3)
        drawn = draw.array(shape, *samples) if samples else Fixed(draw.rng.integers(0, 6, shape).astype(draw.dtype))
        return Call(drawn, *[draw.array(shape[:-1], *limits) for limits in parameters], draw.flag())

    return composite(sample=sample)


@_declared((-0.9, 0.9), (-3, -1), (1, 3))
def random_pdf_uniform(sample: Array, low: Array, high: Array, is_log: bool = False) -> Array:
    """The density of numbers drawn evenly from ``low`` to ``high``."""
    return _density(lambda x, a, b: _within((a <= x) * (x <= b), -ops.log(b - a)), is_log, sample, low, high)


@_declared((-3, 3), (-1, 1), (0.75, 3))
def random_pdf_normal(sample: Array, mu: Array, sigma: Array, is_log: bool = False) -> Array:
    """The density of the normal distribution with mean ``mu`` and standard deviation ``sigma``."""

    def logarithm(x: Array, mean: Array, scale: Array) -> Array:
        return -0.5 * ops.square((x - mean) / scale) - ops.log(scale * math.sqrt(2 * math.pi))

    return _density(logarithm, is_log, sample, mu, sigma)


@_declared((0.25, 3), (0.25, 3))
def random_pdf_exponential(sample: Array, lam: Array, is_log: bool = False) -> Array:
    """The density of the exponential distribution with the rate ``lam``."""
    return _density(lambda x, rate: _within(x >= 0, ops.log(rate) - rate * x), is_log, sample, lam)


@_declared((0.25, 3), (0.5, 3), (0.5, 3))
def random_pdf_gamma(sample: Array, alpha: Array, beta: Array, is_log: bool = False) -> Array:
    """The density of the gamma distribution with the shape ``alpha`` and the rate ``beta``, which is not its scale."""

    def logarithm(x: Array, shape: Array, rate: Array) -> Array:
        kernel = _times_log(shape - 1, ops.abs(x)) - rate * x
        return _within(x >= 0, shape * ops.log(rate) - ops.gammaln(shape) + kernel)

    return _density(logarithm, is_log, sample, alpha, beta)


@_declared(None, (0.5, 3))
def random_pdf_poisson(sample: Array, lam: Array, is_log: bool = False) -> Array:
    """The probability of each count, for Poisson's distribution with mean ``lam``."""
    return _density(lambda n, mean: _times_log(n, mean) - mean - ops.gammaln(n + 1), is_log, sample, lam)


def _log_of_failures(n: Array, k: Array, p: Array) -> Array:
    return ops.gammaln(n + k) - ops.gammaln(n + 1) - ops.gammaln(k) + k * ops.log(p) + _times_log(n, 1 - p)


@_declared(None, (1, 3), (0.2, 0.8))
def random_pdf_negative_binomial(sample: Array, k: Array, p: Array, is_log: bool = False) -> Array:
    """The probability of each count of failures before the ``k``-th success, whose chance is ``p``."""
    return _density(_log_of_failures, is_log, sample, k, p)


@_declared(None, (0.5, 3), (0.5, 2))
def random_pdf_generalized_negative_binomial(sample: Array, mu: Array, alpha: Array, is_log: bool = False) -> Array:
    """The probability of each count, where their mean is ``mu`` and their variance ``mu + alpha * mu**2``."""
    return _density(lambda n, mean, a: _log_of_failures(n, 1 / a, 1 / (mean * a + 1)), is_log, sample, mu, alpha)


def _sample_dirichlet(draw: Draw) -> Call:
    rows, count, size = draw.size(), draw.size(), draw.integer(2, 4)
    shares = draw.array((rows, count, size), 1, 3)
    return Call(shares / np.sum(shares, -1, keepdims=True), draw.array((rows, size), 0.5, 3), draw.flag())


@composite(sample=_sample_dirichlet)
def random_pdf_dirichlet(sample: Array, alpha: Array, is_log: bool = False) -> Array:
    """The density of Dirichlet's distribution. The last axis holds the shares of one sample, and their ``alpha``."""
    if not 0 < alpha.ndim <= sample.ndim or alpha.shape != sample.shape[: alpha.ndim - 1] + sample.shape[-1:]:
        raise ValueError(f"alpha of shape {alpha.shape} does not fit samples of shape {sample.shape}")
    weights = widened(reshaped(alpha, (*alpha.shape[:-1], *[1] * (sample.ndim - alpha.ndim), alpha.shape[-1])))
    terms = _times_log(weights - 1, widened(sample)) - ops.gammaln(weights)
    return _given(ops.sum(terms, axis=-1) + ops.gammaln(ops.sum(weights, axis=-1)), is_log, sample)
