"""Special functions, under SciPy's names. SciPy's own ufuncs of these names dispatch to them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Array, Call, ops

from ._array import ArrayLike, Axes, is_complex, ndarray, stored, wrap
from ._conversion import common, inexact, into
from ._declaring import BLOCK, MATRIX, POSITIVE, VECTOR, Numbers, function

_SHARES = Numbers((3, 4), 0.1, 0.9)


def _real(x: ArrayLike) -> ndarray:
    if is_complex(array := inexact(x)):
        raise TypeError("it takes real numbers")
    return array


def _of_each(name: str, summary: str, compute: Callable[[Array], Any], example: Numbers) -> Callable[..., ndarray]:
    def call(x: ArrayLike, /, out: ndarray | None = None) -> ndarray:
        return into(out, wrap(compute(stored(_real(x)))))

    call.__doc__ = summary
    return function(Call(example), name=name)(call)


erf = _of_each("erf", "The error function.", ops.erf, MATRIX)
erfc = _of_each("erfc", "``1 - erf(x)``, accurate for large ``x``.", ops._erfc, MATRIX)
erfinv = _of_each("erfinv", "The inverse of ``erf``.", ops.erfinv, _SHARES)
ndtr = _of_each(
    "ndtr", "The standard normal distribution function.", lambda x: ops._erfc(x * -math.sqrt(0.5)) * 0.5, MATRIX
)
gamma = _of_each("gamma", "The gamma function.", ops.gamma, POSITIVE)
gammaln = _of_each("gammaln", "``log(abs(gamma(x)))``.", ops.gammaln, POSITIVE)
psi = digamma = _of_each("psi", "The derivative of ``gammaln``.", lambda x: ops._polygamma(x, 0), POSITIVE)
expit = _of_each("expit", "``1 / (1 + exp(-x))``.", ops.sigmoid, MATRIX)
log_expit = _of_each("log_expit", "``log(expit(x))``, without overflow.", lambda x: -ops._log_add_exp(-x, 0), MATRIX)
logit = _of_each("logit", "The inverse of ``expit``.", lambda p: ops.log(p / (1 - p)), _SHARES)


@function(Call(POSITIVE, POSITIVE))
def betaln(a: ArrayLike, b: ArrayLike, /, out: ndarray | None = None) -> ndarray:
    """The logarithm of the absolute value of the beta function."""
    x, y = common(a, b)
    wide = [z.astype(np.float64) for z in (x, y)]  # since the terms nearly cancel
    return into(out, (gammaln(wide[0]) + gammaln(wide[1]) - gammaln(wide[0] + wide[1])).astype(_real(x).dtype))


def _times_logarithm(a: ArrayLike, b: ArrayLike, logarithm: Callable[[ndarray], ndarray]) -> ndarray:
    x, y = map(inexact, common(a, b))
    vanishes = (x == 0) & ~xp.isnan(y) & ~xp.isfinite(logarithm(y))
    return x * logarithm(xp.where(vanishes, 1, y)) * ~vanishes


@function(Call(MATRIX, POSITIVE), Call([0.0, 1.0], [0.0, 2.0]))
def xlogy(x: ArrayLike, y: ArrayLike, /, out: ndarray | None = None) -> ndarray:
    """``x * log(y)``, or 0 where ``x`` is 0."""
    return into(out, _times_logarithm(x, y, xp.log))


@function(Call(MATRIX, POSITIVE), Call([0.0, 1.0], [-1.0, 2.0]))
def xlog1py(x: ArrayLike, y: ArrayLike, /, out: ndarray | None = None) -> ndarray:
    """``x * log1p(y)``, or 0 where ``x`` is 0."""
    return into(out, _times_logarithm(x, y, xp.log1p))


@function(Call(POSITIVE), Call([0.0, -1.0]))
def entr(x: ArrayLike, /, out: ndarray | None = None) -> ndarray:
    """``-x * log(x)``, which is 0 at 0 and minus infinity below."""
    p = _real(x)
    return into(out, xp.where(p < 0, -np.inf, -xlogy(p, p)))


@function(Call(POSITIVE, POSITIVE), Call([0.0, 0.0, 1.0, -1.0], [0.0, 2.0, 0.0, -1.0]))
def rel_entr(x: ArrayLike, y: ArrayLike, /, out: ndarray | None = None) -> ndarray:
    """``x * log(x / y)``, which is 0 where ``x`` is, and infinite where either is negative."""
    p, q = map(_real, common(x, y))
    return into(out, xp.where((p < 0) | (q < 0), np.inf, xlogy(p, p / xp.where((p == 0) & (q == 0), 1, q))))


def _less_peak(x: ndarray, axis: Axes) -> tuple[ndarray, ndarray]:
    """An array less its largest elements, so that ``exp`` cannot overflow; and those, as constants."""
    peak = xp.max(x.real.detach(), axis, keepdims=True, initial=None if x.size else 0)
    peak = xp.where(xp.isfinite(peak), peak, 0)
    return x - peak, peak


@function(
    Call(MATRIX),
    Call(BLOCK, (0, 2), keepdims=True),
    Call(MATRIX, 1, POSITIVE),
    Call(MATRIX, 1, VECTOR, return_sign=True),
    Call([[1000.0, 1000.0], [-np.inf, -np.inf], [np.inf, 0]], 1),
)
def logsumexp(
    a: ArrayLike, axis: Axes = None, b: ArrayLike | None = None, keepdims: bool = False, return_sign: bool = False
) -> ndarray:
    """``log(sum(b * exp(a)))`` without overflow. With ``return_sign``, that of the sum's size, and its sign."""
    x = inexact(a)
    if b is None:
        shifted, peak = _less_peak(x, axis)
        terms = xp.exp(shifted)
    else:
        x, weights = xp.broadcast_arrays(*common(x, b))
        _, peak = _less_peak(xp.where(weights == 0, -np.inf, x), axis)
        is_void = (weights == 0) & ~xp.isfinite(xp.exp(x - peak))
        terms = weights * xp.exp(xp.where(is_void, 0, x - peak))
    total = xp.sum(terms, axis, keepdims=keepdims)
    result = xp.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (result, xp.sign(total)) if return_sign else result  # type: ignore[return-value]


@function(Call(MATRIX), Call(BLOCK, 1))
def softmax(x: ArrayLike, axis: Axes = None) -> ndarray:
    """``exp(x)`` over its sum along some axes, or along all."""
    terms = xp.exp(_less_peak(_real(x), axis)[0])
    return terms / xp.sum(terms, axis, keepdims=True)


@function(Call(MATRIX), Call(BLOCK, -1))
def log_softmax(x: ArrayLike, axis: Axes = None) -> ndarray:
    """The logarithm of ``softmax``, without underflow."""
    shifted, _ = _less_peak(_real(x), axis)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis, keepdims=True))
