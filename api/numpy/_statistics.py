"""Spreads, averages, quantiles, covariances and histograms."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Call, dtypes, ops, state
from gradloom.ops.core.spec import as_axes

from ._array import ArrayLike, Axes, as_scalar, copied, has_history, is_complex, ndarray, stored, wrap
from ._conversion import DTypeLike, as_dtype, common, converted, inexact, into, is_weak, operand
from ._declaring import BLOCK, GAPPY, MASK, MATRIX, POSITIVE, SERIES, VECTOR, Numbers, function
from ._folding import as_rows, summed_at
from ._host import by_numpy, on_values
from ._reductions import OVER_AXES, axes_of, count_over, shape_after

_WEIGHTS, _SERIES_WEIGHTS = Numbers((4,), 1, 3), Numbers((9,), 1, 3)
_SPREADS = *OVER_AXES[:3], Call(MATRIX, 1, ddof=1), Call(MATRIX, correction=1.5, where=MASK)


@function(*_SPREADS, Call(MATRIX, 0, mean=Numbers((1, 4))))
def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> ndarray:
    """The sum of squared distances from the mean, over the count less ``ddof``, whose other name is ``correction``."""
    if ddof and correction is not None:
        raise ValueError("give ddof or correction, not both")
    x, lost = operand(a), ddof if correction is None else correction
    x = inexact(x if dtype is None or is_complex(x) else converted(x, as_dtype(dtype)))
    axes, count = axes_of(x, axis), count_over(x, axis, keepdims, where)
    if where is True and mean is None and x.size and count > lost and x.dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
        result = wrap(ops._moments(stored(x), axes=axes, shape=shape_after(x, axes, keepdims))[1])
        result = result * (count / (count - lost)) if lost else result
    else:
        wide = converted(x, np.result_type(x.dtype, np.float32))
        distances = wide - (xp.mean(wide, axes, keepdims=True, where=where) if mean is None else mean)
        distances = distances if where is True else xp.where(where, distances, 0)
        squares = xp.sum((distances * xp.conj(distances)).real, axes, keepdims=keepdims)
        result = converted(squares / xp.maximum(count - lost, 0), x.real.dtype)
    return into(out, result if dtype is None else converted(result, as_dtype(dtype)), casting="unsafe")


def _deviation(variance: ndarray) -> ndarray:
    """For equal elements its gradient is 0, as a norm's is, and not 0 / 0."""
    return xp.sqrt(variance + (variance == 0)) * (variance != 0)


@function(*_SPREADS)
def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> ndarray:
    """The square root of ``var``."""
    variance = var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)
    return into(out, _deviation(variance), casting="unsafe")


def _aligned(weights: ndarray, x: ndarray, axis: Axes) -> ndarray:
    """Weights for all elements or along some axes, so that they broadcast."""
    if weights.shape == x.shape:
        return weights
    if axis is None or weights.shape != tuple([x.shape[i] for i in as_axes(axis, x.ndim)]):
        raise ValueError(f"weights of shape {weights.shape} fit neither shape {x.shape} nor its axis {axis}")
    axes = as_axes(axis, x.ndim)
    return xp.moveaxis(weights.reshape(weights.shape + (1,) * (x.ndim - len(axes))), range(len(axes)), axes)


@function(Call(MATRIX), Call(MATRIX, 1, _WEIGHTS, True), Call(MATRIX, weights=POSITIVE), Call(MATRIX, 0, returned=True))
def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, returned: bool = False, *, keepdims: bool = False
) -> ndarray:
    """The weighted mean, and if ``returned`` is set the sum of the weights too."""
    x = operand(a)
    if weights is None:
        result, total = xp.mean(x, axis, keepdims=keepdims), count_over(x, axis)
    else:
        x, factors = common(inexact(x), _aligned(operand(weights), x, axis))
        total = xp.sum(factors, axis, keepdims=keepdims)
        if state.tracer is None and xp.any(total == 0):
            raise ZeroDivisionError("average: the weights sum to zero")
        result = xp.sum(x * factors, axis, keepdims=keepdims) / total
    return (result, as_scalar(xp.full_like(result, total))) if returned else result  # type: ignore[return-value]


def _sorted_rows(x: ndarray, axis: Axes, keepdims: bool, skips_nan: bool) -> tuple[ndarray, Any]:
    """Each line in order down the first axis, and how many of its elements count. A line with NaN is all NaN."""
    rows = xp.sort(as_rows(x, axes_of(x, axis), keepdims), axis=0)
    if not len(rows):
        return xp.full_like(inexact(x), np.nan, shape=(1, *rows.shape[1:])), 1
    if x.dtype.kind not in "fc":
        return rows, len(rows)
    if skips_nan:
        return rows, xp.maximum(xp.sum(~xp.isnan(rows), 0), 1)
    return rows, xp.where(xp.isnan(rows[-1]), 2 * len(rows), len(rows))


def _ranked(rows: ndarray, ranks: ArrayLike) -> ndarray:
    """The element of each line at its rank. The ranks may have more axes in front."""
    shape = np.broadcast_shapes(np.shape(ranks), rows.shape[1:])
    places = xp.broadcast_to(xp.minimum(ranks, len(rows) - 1), shape)
    found = xp.take_along_axis(
        rows, places.reshape(int(np.prod(shape[: len(shape) - rows.ndim + 1])), *rows.shape[1:]), 0
    )
    return as_scalar(found.reshape(shape))


def median_of(a: ArrayLike, axis: Axes, keepdims: bool, skips_nan: bool) -> ndarray:
    rows, count = _sorted_rows(inexact(a), axis, keepdims, skips_nan)
    return xp.mean(xp.stack([_ranked(rows, (count - 1) // 2), _ranked(rows, count // 2)]), 0)


@function(Call(MATRIX), Call(BLOCK, 1), Call(BLOCK, (0, 2), keepdims=True), Call(GAPPY, 0))
def median(
    a: ArrayLike, axis: Axes = None, out: ndarray | None = None, overwrite_input: bool = False, keepdims: bool = False
) -> ndarray:
    """The middle element, or the mean of the two middle ones."""
    return into(out, median_of(a, axis, keepdims, False), casting="unsafe")


def quantiles_of(
    a: ArrayLike, q: ArrayLike, axis: Axes, method: str, keepdims: bool, weights: ArrayLike | None, skips_nan: bool
) -> ndarray:
    x, shares = operand(a), operand(q)
    if is_complex(x):
        raise TypeError("it takes real numbers")
    if state.tracer is None and not xp.all((shares >= 0) & (shares <= 1)):
        raise ValueError("quantiles must be from 0 to 1, and percentiles from 0 to 100")
    rows, count = _sorted_rows(x, axis, keepdims, skips_nan)
    if method == "linear" and weights is None:
        ranks = converted(shares, dtypes.FLOAT64).reshape(shares.shape + (1,) * (rows.ndim - 1)) * (count - 1)
    else:  # the quantiles of the ranks themselves say where to look
        values = rows.asnumpy()
        numbers = np.where(np.isnan(values), np.nan, np.arange(len(rows)).reshape(-1, *[1] * (rows.ndim - 1)))
        if weights is not None:
            spread, axes = xp.broadcast_to(_aligned(operand(weights), x, axis), x.shape), axes_of(x, axis)
            order = xp.argsort(as_rows(x, axes, keepdims), 0)
            weights = xp.take_along_axis(as_rows(spread, axes, keepdims), order, 0).asnumpy()
        with warnings.catch_warnings(action="ignore"):  # of lines that are all NaN
            options: dict[str, Any] = {"method": method, "weights": weights}
            ranks = operand(np.nan_to_num(np.nanquantile(numbers, np.asarray(shares, float), 0, **options)))
    ranks = ranks if skips_nan else xp.where(count > len(rows), len(rows) - 1, ranks)
    below = converted(ranks, dtypes.INT64)
    low = _ranked(rows, below)
    if method in ("lower", "higher", "nearest", "inverted_cdf", "closest_observation"):
        return low
    low, high, _ = common(
        low, _ranked(rows, converted(xp.ceil(ranks), dtypes.INT64)), 1.0 if is_weak(q) else inexact(shares)
    )
    share = converted(ranks - below, low.dtype)
    width = xp.where(share == 0, 0, high - low)  # which keeps an infinity
    return xp.where(share < 0.5, low + width * share, high - width * (1 - share))


def declare_quantiles(name: str, whole: int, skips_nan: bool) -> Any:
    """``whole`` is the ``q`` of the largest element."""

    def compute(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        out: ndarray | None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
    ) -> ndarray:
        shares: Any = q if is_weak(q) else operand(q)
        return into(out, quantiles_of(a, shares / whole, axis, method, keepdims, weights, skips_nan), casting="unsafe")

    compute.__doc__ = (
        f"The values below which shares of the data lie, from 0 to {whole}. It has all of NumPy's methods."
    )
    some = [0.0, 0.3 * whole, 0.85 * whole, 1.0 * whole]
    methods = "lower", "nearest", "midpoint", "hazen", "averaged_inverted_cdf", "median_unbiased"
    examples = [Call(SERIES, 0.3 * whole), Call(BLOCK, some, (0, 2), keepdims=True), Call(GAPPY, some, 0)]
    examples += [Call(GAPPY, some, 0, method=method) for method in methods]
    examples += [Call(MATRIX, some, 1, method="inverted_cdf", weights=1 + 4 * MASK)]
    return function(*examples, name=name)(compute)


quantile = declare_quantiles("quantile", 1, False)
percentile = declare_quantiles("percentile", 100, False)


@function(
    Call(MATRIX),
    Call(VECTOR, VECTOR, bias=True),
    Call(MATRIX, rowvar=False, ddof=0),
    Call(MATRIX, fweights=[1, 2, 1, 3], aweights=[0.5, 1, 2, 1]),
    Call(SERIES),
)
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike = None,
) -> ndarray:
    """The covariance of each pair of rows, or without ``rowvar`` of columns. The variables of ``y`` follow."""
    given = [operand(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("it takes vectors and matrices")
    rows = xp.concatenate([xp.atleast_2d(x if rowvar else x.T) for x in given])
    rows = converted(rows, np.result_type(rows.dtype, np.float64) if dtype is None else as_dtype(dtype))
    lost, count = int(not bias) if ddof is None else ddof, rows.shape[1]
    frequency, reliability = (xp.ones(count) if w is None else inexact(w) for w in (fweights, aweights))
    if fweights is None and aweights is None:
        weighted = centred = rows - xp.mean(rows, 1, keepdims=True)
        freedom: Any = max(count - lost, 0)
    else:
        weights = frequency * reliability
        if {frequency.shape, reliability.shape} != {(count,)} or xp.any((frequency < 0) | (reliability < 0)):
            raise ValueError(f"weights must be {count} numbers that are not negative")
        centred = rows - average(rows, 1, weights, keepdims=True)
        weighted, total = centred * weights, xp.sum(weights)
        freedom = xp.maximum(total - lost * xp.sum(weights * reliability) / total, 0)
    return xp.squeeze(centred @ (xp.conj(weighted) if is_complex(weighted) else weighted).T / freedom)


@function(Call(MATRIX), Call(SERIES, SERIES), Call(Numbers((5, 2)), rowvar=False))
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike = None) -> ndarray:
    """Pearson's correlation of each pair of variables, which are given as to ``cov``."""
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    spreads = xp.sqrt(xp.diagonal(covariances).real)
    ratios = covariances / spreads[:, None] / spreads
    if is_complex(ratios):
        return ratios
    return ratios + (xp.clip(ratios, -1, 1) - ratios).detach()  # only rounding takes them out of range


@function(Call([1, 3, 1, 0]), Call([1, 3, 1, 0], VECTOR, 6))
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> ndarray:
    """How often each integer from 0 on occurs, or the sum of its weights."""
    counts: ndarray = on_values(np.bincount, (x,), {"minlength": minlength}, True)
    if weights is None:
        return counts
    places, terms = converted(operand(x), dtypes.INT64), operand(weights)
    if terms.shape != places.shape or is_complex(terms):
        raise ValueError(f"weights must be real numbers of shape {places.shape}, not {terms.dtype} of {terms.shape}")
    return summed_at(converted(terms, dtypes.FLOAT64), places, counts.size)


@function(Call(SERIES, 3), Call(SERIES, 4, (-1, 1)), Call(SERIES, "auto"))
def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None) -> ndarray:
    """The edges that ``histogram`` would use."""
    edges: ndarray = on_values(np.histogram_bin_edges, (a, bins, range, weights), {}, True)
    if not isinstance(bins, str) and np.ndim(bins):
        return copied(operand(bins))
    ends = xp.asarray(range) if range is not None else operand(a)
    if not has_history(ends) or not ends.size:
        return edges
    line = converted(xp.linspace(ends.min(), ends.max(), edges.size), edges.dtype)
    return edges + (line - line.detach())  # NumPy's very values, with a gradient


@function(Call(SERIES, 3), Call(SERIES, [-2, 0, 0.5, 1], weights=_SERIES_WEIGHTS), Call(MATRIX, 2, density=True))
def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike | None = None
) -> tuple[ndarray, ndarray]:
    """The count or the summed weights of the elements in each bin, and the bins' edges."""
    x, edges = operand(a), histogram_bin_edges(a, bins, range, weights)
    if weights is None or not has_history(terms := operand(weights)):
        totals = on_values(np.histogram, (x, bins, range, None, weights), {}, True)[0]
    else:
        places = xp.where(x == edges[-1], edges.size - 1, xp.searchsorted(edges, x, "right"))
        totals = copied(summed_at(terms.ravel(), places.ravel(), edges.size + 1)[1:-1])
    return totals / converted(xp.diff(edges), dtypes.FLOAT64) / totals.sum() if density else totals, edges


digitize = by_numpy("digitize", Call(SERIES, [-1, 0, 1]), is_stepped=True)
histogram2d = by_numpy("histogram2d", Call([1, 2, 4], [0, 1, 1], 2))
histogramdd = by_numpy("histogramdd", Call(np.eye(2), 2))
