"""Random arrays."""

from typing import Any

from gradloom.engine.devices import Context
from gradloom.ops import NDArray, ops

__all__ = ["normal", "uniform"]


def uniform(
    low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """Numbers drawn evenly from ``[low, high)``."""
    return ops.random_uniform(low, high, shape, ctx, dtype, out=out)


def normal(
    loc: Any = 0, scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """Numbers drawn from a normal distribution with mean ``loc`` and standard deviation ``scale``."""
    return ops.random_normal(loc, scale, shape, ctx, dtype, out=out)
