"""Random arrays, float32 by default. Those of ``gradloom.numpy.random`` say which parameters have gradients."""

from collections.abc import Sequence
from typing import Any

import numpy

import gradloom.numpy as xp
from gradloom.engine.devices import Context, current_context
from gradloom.engine.errors import BadValue
from gradloom.numpy._conversion import into
from gradloom.numpy.random import _shape, _shared
from gradloom.ops.core import dtypes, state

from ._array import Function, adapted, as_positions, ndarray
from ._functions import or_float32

Size = int | Sequence[int] | None
Device = Context | None
seed = xp.random.seed


@adapted
def _draw(law: Function, parameters: Sequence[Any], size: Size, dtype: Any, out: Any) -> Any:
    return into(out, law(*parameters, size if out is None else out.shape).astype(dtype, copy=False))


def _drawn(law: Function, parameters: Sequence[Any], size: Size, dtype: Any, ctx: Device, out: Any) -> ndarray:
    device = ctx or next((x.ctx for x in (out, *parameters) if isinstance(x, xp.ndarray)), current_context())
    return _draw(
        law, parameters, size, or_float32(getattr(out, "dtype", None) if dtype is None else dtype), out, ctx=device
    )


def _unit_dtype(dtype: Any) -> Any:
    return dtypes.FLOAT64 if or_float32(dtype) == dtypes.FLOAT64 else dtypes.FLOAT32


def uniform(
    low: Any = 0.0, high: Any = 1.0, size: Size = None, dtype: Any = None, ctx: Device = None, out: Any = None
) -> ndarray:
    """Numbers drawn evenly from ``[low, high)``."""

    def law(low: Any, high: Any, size: Size) -> Any:
        return low + (high - low) * _shared.random(_shape(size, low, high), _unit_dtype(dtype))

    return _drawn(law, (low, high), size, dtype, ctx, out)


def normal(
    loc: Any = 0.0, scale: Any = 1.0, size: Size = None, dtype: Any = None, ctx: Device = None, out: Any = None
) -> ndarray:
    """Normal numbers with mean ``loc`` and standard deviation ``scale``."""

    def law(loc: Any, scale: Any, size: Size) -> Any:
        if (state.tracer is None or not isinstance(scale, xp.ndarray)) and numpy.any(scale < 0):
            raise BadValue("scale must be at least 0", "random.normal")
        return loc + scale * _shared.standard_normal(_shape(size, loc, scale), _unit_dtype(dtype))

    return _drawn(law, (loc, scale), size, dtype, ctx, out)


def rand(*size: int, **kwargs: Any) -> ndarray:
    """``uniform`` from 0 to 1, with the sizes as separate arguments."""
    return uniform(0, 1, size, **kwargs)


def randn(*size: int, **kwargs: Any) -> ndarray:
    """``normal`` with mean 0 and deviation 1, with the sizes as separate arguments."""
    return normal(0, 1, size, **kwargs)


def lognormal(
    mean: Any = 0.0, sigma: Any = 1.0, size: Size = None, dtype: Any = None, ctx: Device = None, out: Any = None
) -> ndarray:
    """Numbers whose logarithms are normal."""
    return _drawn(_shared.lognormal, (mean, sigma), size, dtype, ctx, out)


def randint(
    low: Any, high: Any = None, size: Size = None, dtype: Any = None, ctx: Device = None, out: Any = None
) -> ndarray:
    """Integers drawn evenly from ``[low, high)``, or from ``[0, low)``. They are int64 by default."""
    return _drawn(_shared.integers, (low, high), size, dtypes.INT64 if dtype is None else dtype, ctx, out)


def gamma(
    shape: Any, scale: Any = 1.0, size: Size = None, dtype: Any = None, ctx: Device = None, out: Any = None
) -> ndarray:
    """Gamma numbers."""
    return _drawn(_shared.gamma, (shape, scale), size, dtype, ctx, out)


def beta(a: Any, b: Any, size: Size = None, dtype: Any = None, ctx: Device = None) -> ndarray:
    """Beta numbers."""
    return _drawn(_shared.beta, (a, b), size, dtype, ctx, None)


def chisquare(df: Any, size: Size = None, dtype: Any = None, ctx: Device = None) -> ndarray:
    """Chi-square numbers with ``df`` degrees of freedom."""
    return _drawn(_shared.chisquare, (df,), size, dtype, ctx, None)


def _placed(law: Function) -> Function:
    def draw(loc: Any = 0.0, scale: Any = 1.0, size: Size = None, ctx: Device = None, out: Any = None) -> ndarray:
        return _drawn(law, (loc, scale), size, None, ctx, out)

    draw.__name__, draw.__doc__ = law.__name__, f"Numbers of the {law.__name__} distribution at ``loc``."
    return draw


def _scaled(law: Function) -> Function:
    def draw(scale: Any = 1.0, size: Size = None, ctx: Device = None, out: Any = None) -> ndarray:
        return _drawn(law, (scale,), size, None, ctx, out)

    draw.__name__, draw.__doc__ = law.__name__, f"Numbers of the {law.__name__} distribution."
    return draw


def _shaped(law: Function) -> Function:
    def draw(a: Any, size: Size = None, ctx: Device = None, out: Any = None) -> ndarray:
        return _drawn(law, (a,), size, None, ctx, out)

    draw.__name__, draw.__doc__ = law.__name__, f"Numbers of the {law.__name__} distribution with the shape ``a``."
    return draw


gumbel, logistic, laplace = map(_placed, (_shared.gumbel, _shared.logistic, _shared.laplace))
exponential, rayleigh = map(_scaled, (_shared.exponential, _shared.rayleigh))
pareto, power, weibull = map(_shaped, (_shared.pareto, _shared.power, _shared.weibull))


@adapted
def choice(a: Any, size: Size = None, replace: bool = True, p: Any = None, out: Any = None) -> Any:
    """Rows of an array, or integers below a number, drawn evenly or in proportion to ``p``."""
    chances = None if p is None else xp.asarray(p, dtypes.FLOAT64)
    return into(out, _shared.choice(a, size, replace, None if chances is None else chances / chances.sum()))


@adapted
def multinomial(n: int, pvals: Any, size: Size = None) -> Any:
    """How many of ``n`` trials have each outcome. The last has whatever chance is left."""
    chances = xp.asarray(pvals, dtypes.FLOAT64)
    total = chances[..., :-1].sum(-1, keepdims=True)  # which float32 may have rounded to a little over 1
    return _shared.multinomial(
        as_positions(n), xp.where((total > 1) & (total < 1 + 1e-6), chances / total, chances), size
    )


@adapted
def multivariate_normal(mean: Any, cov: Any, size: Size = None) -> Any:
    """Normal vectors. The leading axes of ``mean`` and ``cov`` broadcast, and follow ``size``."""
    centre, factor = xp.asarray(mean), xp.linalg.cholesky(cov)
    shape = (*_shape(size), *numpy.broadcast_shapes(centre.shape, factor.shape[:-1]))
    return centre + (factor @ _shared.standard_normal(shape, factor.dtype)[..., None])[..., 0]


shuffle, permutation = adapted(_shared.shuffle), adapted(_shared.permutation)

__all__ = [
    *("beta", "chisquare", "choice", "exponential", "gamma", "gumbel", "laplace", "logistic", "lognormal"),
    *("multinomial", "multivariate_normal", "normal", "pareto", "permutation", "power", "rand", "randint", "randn"),
    *("rayleigh", "seed", "shuffle", "uniform", "weibull"),
]
