"""Differences, integrals, interpolation and convolution of sampled values; and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Call, dtypes, ops
from gradloom.ops.core.spec import as_axes, as_axis, as_int, one_of, with_size

from ._array import ArrayLike, Axes, copied, is_complex, ndarray, stored, wrap
from ._conversion import common, converted, from_parts, inexact, is_weak, operand
from ._declaring import BLOCK, MATRIX, SCALAR, SERIES, VECTOR, Numbers, function
from ._products import conjugated
from ._views import sliced

_RISING = Numbers((4,), 0, 0.5, lambda a: (a.real + np.array([-2, -1, 1, 2])).astype(np.result_type(a.real, 0)))
_STEP, _THREE = Numbers((), 1, 3), Numbers((3,))


@function(Call(SERIES), Call(MATRIX, 2), Call(MATRIX, axis=0, prepend=0, append=MATRIX), Call(VECTOR, 5))
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> ndarray:
    """Each element less the one before it along an axis, ``n`` times over. Values may first be added at the ends."""
    x = operand(a)
    axis = as_axis(axis, x.ndim)
    if as_int(n, "n") < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    if n and (prepend is not None or append is not None):
        parts = [operand(part) for part in (prepend, x, append) if part is not None]
        x = xp.concatenate([y if y.ndim else xp.broadcast_to(y, with_size(x.shape, axis, 1)) for y in parts], axis)
    for _ in range(n):
        later, earlier = sliced(x, axis, 1, None), sliced(x, axis, None, -1)
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


@function(Call(MATRIX), Call(VECTOR, VECTOR, SCALAR))
def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> ndarray:
    """``diff`` of the flattened array, between some further values."""
    values = xp.ravel(ary)
    steps = values[1:] - values[:-1]
    return xp.concatenate([part for part in (to_begin, steps, to_end) if part is not None], None, dtype=steps.dtype)


def _slopes(y: ndarray, spacing: Any, edge_order: int) -> ndarray:
    """Along the first axis: of the parabola through each sample and its neighbours."""
    if len(y) <= edge_order:
        raise ValueError(f"an axis needs more than {edge_order} elements, but has {len(y)}")
    if not np.ndim(spacing):
        chords, inside = diff(y[:3], axis=0) / spacing, (y[2:] - y[:-2]) / (2 * spacing)
        chords = xp.concatenate([chords, diff(y[-3:], axis=0) / spacing])
        first_share = last_share = 0.5
    elif np.shape(spacing) == y.shape[:1]:
        gaps = diff(inexact(spacing)).reshape(-1, *[1] * (y.ndim - 1))
        chords, shares = diff(y, axis=0) / gaps, gaps[:-1] / (gaps[:-1] + gaps[1:])
        inside, first_share, last_share = chords[:-1] + diff(chords, axis=0) * shares, shares[:1], 1 - shares[-1:]  # type: ignore[assignment]
    else:
        raise ValueError(f"coordinates of shape {np.shape(spacing)} do not fit an axis of size {len(y)}")
    first, last = chords[:1], chords[-1:]
    if edge_order == 2:
        first, last = first - (chords[1:2] - first) * first_share, last + (last - chords[-2:-1]) * last_share
    return converted(xp.concatenate([first, inside, last]), y.dtype)


@function(
    Call(SERIES),
    Call(MATRIX, _STEP),
    Call(MATRIX, _RISING, axis=1),
    Call(MATRIX, 2.0, _RISING, edge_order=2),
    Call(BLOCK, axis=0),
)
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """The slopes of sampled values along each axis, by central differences. Spacings or coordinates may be given."""
    y = inexact(f)
    axes = tuple(range(y.ndim)) if axis is None else as_axes(axis, y.ndim)
    spacings = [x if is_weak(x) else operand(x) for x in varargs or [1.0]]
    spacings = spacings * len(axes) if len(spacings) == 1 and not np.ndim(spacings[0]) else spacings
    if len(spacings) != len(axes):
        raise TypeError(f"there are {len(spacings)} spacings for {len(axes)} axes")
    order = one_of(edge_order, "edge_order", 1, 2)
    found = [xp.moveaxis(_slopes(xp.moveaxis(y, i, 0), dx, order), 0, i) for i, dx in zip(axes, spacings, strict=True)]
    return found[0] if len(found) == 1 else tuple(found)


@function(Call(SERIES), Call(MATRIX, _RISING), Call(MATRIX, dx=_STEP, axis=0), Call(MATRIX, MATRIX, axis=0))
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> ndarray:
    """The integral along an axis, by the trapezoid rule."""
    heights = operand(y)
    if x is None:
        widths = dx
    elif np.ndim(x) == 1:
        widths = diff(x).reshape(with_size((1,) * heights.ndim, as_axis(axis, heights.ndim), -1))
    else:
        widths = diff(x, axis=axis)
    return xp.sum((sliced(heights, axis, 1, None) + sliced(heights, axis, None, -1)) * widths / 2.0, axis)


@function(
    Call(Numbers((9,), -3, 3), _RISING, VECTOR),
    Call(Numbers((9,), -3, 3), _RISING, VECTOR, SCALAR, 7),
    Call(VECTOR, [1], [5]),
    Call(0.5, _RISING, VECTOR),
    Call(Numbers((9,), -9, 9, np.real), _RISING, VECTOR, period=5),
)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: ArrayLike | None = None,
) -> ndarray:
    """The values at ``x`` of the line through the points ``(xp, fp)``, which are in order. All have gradients."""
    places, knots = (operand(z).astype(dtypes.FLOAT64, casting="safe", copy=False) for z in (x, xp))
    return _interpolated(places, knots, common(fp, at_least=dtypes.FLOAT64)[0], left, right, period)


def _interpolated(x: ndarray, knots: ndarray, values: ndarray, left: Any, right: Any, period: Any) -> ndarray:
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(f"xp and fp must be vectors of one length, not of shapes {knots.shape} and {values.shape}")
    if period is not None:
        if period == 0:
            raise ValueError("period must not be zero")
        period, left, right = abs(period), None, None
        order = xp.argsort(knots % period)
        x, knots, values = x % period, knots[order] % period, values[order]
        knots = xp.concatenate([knots[-1:] - period, knots, knots[:1] + period])
        values = xp.concatenate([values[-1:], values, values[:1]])
    gaps = diff(knots)
    slopes = diff(values) / xp.where(gaps == 0, 1, gaps) if gaps.size else xp.zeros_like(values)
    inside = xp.clip(x, knots[0], knots[-1])
    piece = xp.clip(xp.searchsorted(knots, inside, "right") - 1, 0, slopes.size - 1)
    slope, start, run = slopes[piece], values[piece], inside - knots[piece]
    line = start + xp.where((run == 0) & ~xp.isfinite(slope), 0, slope) * run
    line = line + xp.where(x == knots[-1], values[-1] - line, 0).detach()  # the last value, without rounding
    line = xp.where(x > knots[-1], values[-1] if right is None else right, line)
    return xp.where(x < knots[0], values[0] if left is None else left, line)


def _slid(data: ndarray, taps: ndarray, lead: int, count: int) -> ndarray:
    if is_complex(data):
        (a, b), (c, d) = ([_slid(x, y, lead, count) for y in (taps.real, taps.imag)] for x in (data.real, data.imag))
        return from_parts(a - d, b + c)
    if data.dtype.kind == "b":
        return _slid(converted(data, dtypes.INT64), converted(taps, dtypes.INT64), lead, count) != 0
    return wrap(ops._sliding_product(stored(data), stored(taps), lead=lead, count=count))


_SLIDES = [
    Call(*pair, mode)
    for pair in ((SERIES, VECTOR), (VECTOR, SERIES), (SERIES, _THREE))
    for mode in ("full", "same", "valid")
]


def _vectors(a: ArrayLike, v: ArrayLike) -> list[ndarray]:
    vectors = [xp.atleast_1d(x) for x in common(operand(a), operand(v))]
    if any(x.ndim != 1 or not x.size for x in vectors):
        raise ValueError(f"it takes vectors that are not empty, not shapes {vectors[0].shape} and {vectors[1].shape}")
    return vectors


@function(*_SLIDES)
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> ndarray:
    """``sum(a[i + j] * conj(v[j]))`` for shifts ``i``: all that overlap, the middle ones, or those that do wholly."""
    data, taps = _vectors(a, v)
    if data.size < taps.size:
        return copied(conjugated(correlate(taps, data, mode))[::-1])
    lead = {"full": taps.size - 1, "same": taps.size // 2, "valid": 0}[one_of(mode, "mode", "full", "same", "valid")]
    return _slid(data, conjugated(taps), lead, data.size if mode == "same" else data.size + 2 * lead - taps.size + 1)


@function(*_SLIDES)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> ndarray:
    """The convolution of two vectors, with the modes of ``correlate``."""
    data, taps = sorted(_vectors(a, v), key=len, reverse=True)
    return correlate(data, conjugated(taps[::-1]), mode)


@function(Call(Numbers((9,), -9, 9)), Call(Numbers((3, 4), -9, 9), axis=0, period=4.5))
def unwrap(p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * np.pi) -> ndarray:
    """Angles with whole periods added, so that neighbours are at most half of one apart."""
    x = operand(p)
    values = x.asnumpy()
    return x + (np.unwrap(values, discont, axis, period=period) - values)


@function(Call(VECTOR, MATRIX), Call([1, 2, 3], SCALAR), Call(MATRIX, VECTOR), Call(VECTOR, 2.0))
def polyval(p: ArrayLike, x: ArrayLike) -> ndarray:
    """A polynomial's values. Its coefficients begin with that of the highest power."""
    points = operand(x)
    total = xp.zeros_like(points)
    for coefficient in operand(p):
        total = total * points + coefficient
    return total


@function(Call(SERIES, SERIES, 2), Call(_RISING, Numbers((4, 2)), 1, w=[1, 2, 1, 3]))
def polyfit(x: ArrayLike, y: ArrayLike, deg: int, rcond: float | None = None, *, w: ArrayLike | None = None) -> ndarray:
    """The coefficients of the polynomial that fits points best, by least squares."""
    powers, targets = xp.vander(inexact(x), as_int(deg, "deg") + 1), inexact(y)
    if w is not None:
        powers, targets = (powers.T * w).T, (targets.T * w).T
    lengths = xp.linalg.norm(powers, axis=0)  # columns of one length keep the system well conditioned
    rcond = len(powers) * float(np.finfo(inexact(x).dtype).eps) if rcond is None else rcond
    return (xp.linalg.lstsq(powers / lengths, targets, rcond)[0].T / lengths).T


@function(Call(VECTOR), Call(SERIES, 2))
def polyder(p: ArrayLike, m: int = 1) -> ndarray:
    """The coefficients of a polynomial's derivative of order ``m``."""
    coefficients = operand(p)
    for _ in range(m):
        coefficients = coefficients[:-1] * xp.arange(len(coefficients) - 1, 0, -1)
    return coefficients


@function(Call(VECTOR), Call(VECTOR, 2, [1, 2]))
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> ndarray:
    """The coefficients of a polynomial's integral of order ``m``, with the constants ``k``."""
    coefficients = operand(p)
    for constant in xp.broadcast_to(0 if k is None else k, m):
        coefficients = xp.append(coefficients / xp.arange(len(coefficients), 0, -1), constant)
    return coefficients


@function(Call(VECTOR, SERIES))
def polyadd(a1: ArrayLike, a2: ArrayLike) -> ndarray:
    """The coefficients of the sum of two polynomials."""
    a, b = _vectors(a1, a2)
    return xp.pad(a, (max(b.size - a.size, 0), 0)) + xp.pad(b, (max(a.size - b.size, 0), 0))


@function(Call(VECTOR, _THREE))
def polysub(a1: ArrayLike, a2: ArrayLike) -> ndarray:
    """The coefficients of the difference of two polynomials."""
    a, b = _vectors(a1, a2)
    return polyadd(a, -b)
