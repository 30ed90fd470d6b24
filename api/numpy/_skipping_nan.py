"""Reductions that leave out NaN. Those elements get no gradient."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Call

from . import _reductions, _statistics
from ._array import ArrayLike, Axes, is_complex, ndarray
from ._conversion import into, operand
from ._declaring import GAPPY, MASK, function
from ._folding import as_rows, halved
from ._host import by_numpy

Reduce = Callable[..., ndarray]
_ALONG = Call(GAPPY), Call(GAPPY, 0)
_OVER = *_ALONG, Call(GAPPY, 1, keepdims=True)


def _declared(plain: Reduce, skipping: Reduce, *examples: Call) -> Reduce:
    skipping.__doc__, vars(skipping)["__signature__"] = f"``{plain.__name__}`` without NaN.", inspect.signature(plain)
    return function(*examples, name=f"nan{plain.__name__}")(skipping)


def _replacing(plain: Reduce, identity: int, *examples: Call) -> Reduce:
    def skipping(a: ArrayLike, *args: Any, **kwargs: Any) -> ndarray:
        x = operand(a)
        return plain(xp.where(xp.isnan(x), identity, x) if x.dtype.kind in "fc" else x, *args, **kwargs)

    return _declared(plain, skipping, *examples)


def _masking(plain: Reduce, *examples: Call) -> Reduce:
    def skipping(a: ArrayLike, *args: Any, where: ArrayLike = True, **kwargs: Any) -> ndarray:
        return plain(a, *args, where=~xp.isnan(a) & where, **kwargs)

    return _declared(plain, skipping, *examples)


def _extreme(plain: Reduce, loser: float, pairwise: str) -> Reduce:
    def skipping(
        a: ArrayLike,
        axis: Axes = None,
        out: ndarray | None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike = True,
    ) -> ndarray:
        x = operand(a)
        if x.dtype.kind not in "fc":
            return plain(x, axis, out, keepdims, initial, where)
        if is_complex(x) and initial is None and where is True and x.size:
            return into(out, halved(getattr(xp, pairwise), as_rows(x, _reductions.axes_of(x, axis), keepdims)))
        is_missing = xp.isnan(x)
        found = plain(xp.where(is_missing, loser, x), axis, None, keepdims, initial, where)
        return into(
            out, found if initial is not None else xp.where(is_missing.all(axis, keepdims=keepdims), np.nan, found)
        )

    return _declared(plain, skipping, *_OVER, Call([np.nan, np.nan]))


nansum = _replacing(_reductions.sum, 0, *_OVER)
nanprod = _replacing(_reductions.prod, 1, *_OVER)
nancumsum = _replacing(_reductions.cumsum, 0, *_ALONG)
nancumprod = _replacing(_reductions.cumprod, 1, *_ALONG)
nanmean = _masking(_reductions.mean, *_OVER, Call(GAPPY, where=MASK))
nanvar = _masking(_statistics.var, *_OVER, Call(GAPPY, 1, ddof=1))
nanstd = _masking(_statistics.std, *_OVER)
nanmax = _extreme(_reductions.max, -np.inf, "fmax")
nanmin = _extreme(_reductions.min, np.inf, "fmin")
nanargmax = by_numpy("nanargmax", *_ALONG, is_stepped=True)
nanargmin = by_numpy("nanargmin", *_ALONG, is_stepped=True)
nanquantile = _statistics.declare_quantiles("nanquantile", 1, True)
nanpercentile = _statistics.declare_quantiles("nanpercentile", 100, True)


@function(*_OVER)
def nanmedian(
    a: ArrayLike, axis: Axes = None, out: ndarray | None = None, overwrite_input: bool = False, keepdims: bool = False
) -> ndarray:
    """``median`` without NaN."""
    return into(out, _statistics.median_of(a, axis, keepdims, True), casting="unsafe")
