"""Functions of each element that are no ufuncs: limits, rounding, tests and comparisons with a tolerance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Call, ops
from gradloom.ops.core.spec import as_int

from ._array import ArrayLike, as_scalar, copied, is_complex, ndarray, stored, wrap
from ._conversion import assign, common, converted, from_parts, inexact, into, is_weak, operand, written_through
from ._declaring import GAPPY, MATRIX, SCALAR, VECTOR, Numbers, function

_SPECIAL = [np.inf, -np.inf, np.nan, 1.0]


def _bound(limit: Any, x: ndarray, is_lower: bool) -> Any:
    """A limit, or ``None`` if it is an integer that no element can pass."""
    if type(limit) is int and x.dtype.kind in "iu":
        return None if (limit <= np.iinfo(x.dtype).min if is_lower else limit >= np.iinfo(x.dtype).max) else limit
    return limit


@function(
    Call(MATRIX, -1, 1), Call(MATRIX, None, 0.5), Call(MATRIX, VECTOR, 1), Call(MATRIX, min=SCALAR), Call(VECTOR, 1, 0)
)
def clip(
    a: ArrayLike,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    out: ndarray | None = None,
    *,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
) -> ndarray:
    """The elements limited to a range. Those inside it or at its bounds get the gradient."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("a bound is given twice")
    x = operand(a)
    low, high = _bound(min if a_min is None else a_min, x, True), _bound(max if a_max is None else a_max, x, False)
    numbers = -math.inf if low is None else low, math.inf if high is None else high
    if x.dtype.kind == "f" and {int, float}.issuperset(map(type, numbers)) and numbers[0] <= numbers[1]:
        return into(out, wrap(ops._clip.apply((stored(x), *numbers))))
    result = copied(x) if low is None and high is None else x
    result = result if low is None else xp.where((result >= low) | xp.isnan(result), result, low)
    return into(out, result if high is None else xp.where((result <= high) | xp.isnan(result), result, high))


@function(Call(MATRIX), Call(MATRIX, 1), Call(Numbers((4,), 0, 90), -1), Call([0.5, 1.5, -2.5]))
def round(a: ArrayLike, decimals: int = 0, out: ndarray | None = None) -> ndarray:
    """The nearest numbers with so many decimals. Halves go to the even one."""
    x, unit = operand(a), 10.0 ** abs(as_int(decimals, "decimals"))
    if is_complex(x):
        return into(out, from_parts(round(x.real, decimals), round(x.imag, decimals)))
    if x.dtype.kind in "iu" and decimals >= 0:
        return into(out, copied(x))
    if not decimals:
        return xp.rint(x, out=out)
    if x.dtype.kind == "b":
        raise TypeError("booleans have no decimals")
    return into(out, xp.rint(x * unit) / unit if decimals > 0 else converted(xp.rint(x / unit) * unit, x.dtype))


around = round


@function(Call(MATRIX))
def fix(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """``trunc``."""
    return xp.trunc(x, out=out)


@function(Call(GAPPY), Call(_SPECIAL), Call(_SPECIAL, nan=2, posinf=3, neginf=4))
def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> ndarray:
    """The array with numbers for NaN and the infinities: by default 0 and the largest. Without ``copy``, in place."""
    result = array = operand(x)
    if is_complex(array):
        result = from_parts(*[nan_to_num(part, True, nan, posinf, neginf) for part in (array.real, array.imag)])
    elif array.dtype.kind == "f":
        most = np.finfo(array.dtype).max
        for test, number in (
            (xp.isnan, nan),
            (isposinf, most if posinf is None else posinf),
            (isneginf, -most if neginf is None else neginf),
        ):
            result = xp.where(test(array), converted(operand(number), array.dtype), result)
    if copy or not isinstance(x, ndarray | np.ndarray):
        return copied(result) if result is array else result
    with written_through(x) as target:
        assign(target, result)
    return x  # type: ignore[return-value]


@function(Call(MATRIX), Call(VECTOR, True))
def angle(z: ArrayLike, deg: bool = False) -> ndarray:
    """The argument of complex numbers, from -pi to pi, or in degrees."""
    x = operand(z)
    radians = xp.arctan2(x.imag if is_complex(x) else 0, x.real)
    return radians * (180 / math.pi) if deg else radians


@function(Call(MATRIX), Call([0, 1]), Call(Numbers((4,), -0.05, 0.05)))
def sinc(x: ArrayLike) -> ndarray:
    """``sin(pi * x) / (pi * x)``. Near 0 it is a series, so that its gradients are right there."""
    y = math.pi * inexact(x)
    is_small = abs(y) < 0.25
    far, near = xp.where(is_small, 1, y), xp.where(is_small, y, 0)
    series: Any = 1
    for n in range(14, 0, -2):
        series = 1 - series * near * near / (n * (n + 1))
    return xp.where(is_small, series, xp.sin(far) / far)


@function(Call(_SPECIAL))
def isposinf(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Whether it is plus infinity."""
    return xp.logical_and(xp.isinf(x), ~xp.signbit(x), out=out)


@function(Call(_SPECIAL))
def isneginf(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Whether it is minus infinity."""
    return xp.logical_and(xp.isinf(x), xp.signbit(x), out=out)


@function(Call(VECTOR))
def isreal(x: ArrayLike) -> ndarray:
    """Whether the imaginary part is zero."""
    return operand(x).imag == 0


@function(Call(VECTOR))
def iscomplex(x: ArrayLike) -> ndarray:
    """Whether the imaginary part is not zero."""
    return operand(x).imag != 0


@function(Call(VECTOR), Call([1 + 1e-15j]))
def real_if_close(a: ArrayLike, tol: float = 100) -> ndarray:
    """The real parts, if all the imaginary ones are below ``tol``. Above 1, that counts rounding errors."""
    x = operand(a)
    return x.real if is_complex(x) and xp.all(abs(x.imag) < (tol * np.finfo(x.dtype).eps if tol > 1 else tol)) else x


@function(Call(MATRIX, VECTOR, 0.3, 0.51), Call(_SPECIAL, _SPECIAL), Call(_SPECIAL, _SPECIAL, equal_nan=True))
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> ndarray:
    """Whether ``abs(a - b) <= atol + rtol * abs(b)``. An infinity is close only to itself."""
    x, y, _ = common(a, b if is_weak(b) else inexact(b), 1.0)
    is_close = ((abs(x - y) <= abs(y) * rtol + atol) & xp.isfinite(y)) | (x == y)
    return as_scalar(is_close | (xp.isnan(x) & xp.isnan(y)) if equal_nan else is_close)


@function(Call(MATRIX, MATRIX), Call([1.0, 2.0], [1.0, 2.000001]))
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether ``isclose`` holds everywhere."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@function(Call(MATRIX, MATRIX), Call(_SPECIAL, _SPECIAL, True), Call([1, 1], 1))
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether two arrays have the same shape and elements."""
    x, y = operand(a1), operand(a2)
    return x.shape == y.shape and bool(xp.all((x == y) | (xp.isnan(x) & xp.isnan(y) & equal_nan)))
