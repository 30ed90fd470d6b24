"""Distributions that NumPy lacks."""

from typing import Any

import numpy

from gradloom import np
from gradloom.engine.errors import BadValue
from gradloom.np._functions import or_float32
from gradloom.np.random import Device, Size
from gradloom.numpy.random import _shape
from gradloom.ops.core import state
from gradloom.random import seed

__all__ = ["bernoulli", "normal_n", "seed", "uniform_n"]


def bernoulli(
    prob: Any = None, logit: Any = None, size: Size = None, dtype: Any = None, ctx: Device = None, out: Any = None
) -> Any:
    """1 with the chance ``prob``, or with that whose log-odds are ``logit``, and else 0."""
    if (prob is None) == (logit is None):
        raise BadValue("give either prob or logit", "random.bernoulli")
    chance = 1 / (1 + np.exp(-logit)) if prob is None else prob
    if (state.tracer is None or not isinstance(chance, np.ndarray)) and numpy.any((chance < 0) | (chance > 1)):
        raise BadValue("prob must be from 0 to 1", "random.bernoulli")
    drawn = np.random.uniform(size=_shape(size, chance), ctx=ctx or getattr(chance, "ctx", None)) < chance
    return drawn.astype(or_float32(dtype)) if out is None else drawn.copyto(out)


def uniform_n(low: Any = 0.0, high: Any = 1.0, batch_shape: Size = None, dtype: Any = None, ctx: Device = None) -> Any:
    """``np.random.uniform`` with the shape ``batch_shape`` before that of the parameters."""
    return np.random.uniform(low, high, _shape(batch_shape) + _shape(None, low, high), dtype, ctx)


def normal_n(loc: Any = 0.0, scale: Any = 1.0, batch_shape: Size = None, dtype: Any = None, ctx: Device = None) -> Any:
    """``np.random.normal`` with the shape ``batch_shape`` before that of the parameters."""
    return np.random.normal(loc, scale, _shape(batch_shape) + _shape(None, loc, scale), dtype, ctx)
