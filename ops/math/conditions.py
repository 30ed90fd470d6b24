"""Tests of single elements, and choices between them."""

import math
from typing import Any

import numpy as np

from gradloom.engine import scalar
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, dtypes, ops
from gradloom.ops.core.sampling import Fixed
from gradloom.ops.families import Fused, composite, elementwise
from gradloom.ops.families.scalar_functions import Elementwise
from gradloom.ops.shape.movement import reshaped
from gradloom.ops.shape.shaping import check_same_shape

_test = elementwise(grad=NO_GRADIENT, dtypes=dtypes.ALL, is_comparison=True)


@_test
def logical_not(data: float) -> float:
    """1 where the element is 0, and 0 elsewhere."""
    return data == 0


@_test
def contrib_isnan(data: float) -> float:
    """1 where the element is NaN, and 0 elsewhere."""
    return data != data


@_test
def contrib_isinf(data: float) -> float:
    """1 where the element is infinite, and 0 elsewhere."""
    return abs(scalar.real(data)) == math.inf


@_test
def contrib_isfinite(data: float) -> float:
    """1 where the element is neither infinite nor NaN, and 0 elsewhere."""
    return abs(scalar.real(data)) < math.inf


def _choice_gradients(g: Array, condition: Array, wanted: tuple[bool, ...]) -> list[Array | None]:
    return [_choice(g, 0, condition) if wanted[0] else None, _choice(0, g, condition) if wanted[1] else None, None]


def _chosen(chosen: float, other: float, condition: float) -> float:
    return chosen if condition != 0 else other


# Its condition is a real boolean. That comes last, since the first array gives the dtype.
_choice = Elementwise(_chosen, name="_choice", grad=_choice_gradients, dtypes=dtypes.ALL, any_dtype=["condition"])


def _sample_where(draw: Draw) -> Call:
    shape = draw.shape()
    condition = draw.rng.integers(-1, 2, draw.choice(shape, shape[:1])).astype(draw.choice("float32", "int32"))
    return Call(Fixed(condition), draw.array(shape, special=[np.nan]), draw.array(shape))


@composite(dtypes=dtypes.ALL, sample=_sample_where)
def where(condition: Array, x: Array, y: Array) -> Array:
    """``x`` where the condition is nonzero and ``y`` elsewhere. All have one shape, or a vector chooses whole rows."""
    check_same_shape(x, y)
    if condition.shape not in (x.shape, x.shape[:1]):
        raise ValueError(f"the condition must have shape {x.shape} or {x.shape[:1]}, not {condition.shape}")
    if condition.dtype != x.dtype:
        condition = ops.cast(ops._boolean_not_equal(condition, 0), x.dtype)
    return ops._select(reshaped(condition, condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@elementwise(grad=(lambda g, data, out: ops._keep(g, data == out), None, None), dtypes=dtypes.NUMBERS)
def _clip(data: float, low: float, high: float) -> float:
    return high if data > high else low if data < low else data


def _sample_clip(draw: Draw) -> Call:
    low, high = draw.choice(draw.number(-2, 0), None), draw.choice(draw.number(1, 2), math.inf)
    return Call(draw.array(draw.shape(), special=[np.nan, np.inf]), low, high)


@composite(dtypes=dtypes.NUMBERS, sample=_sample_clip, method=True)
def clip(data: Array, a_min: float | None = None, a_max: float | None = None) -> Array:
    """The elements limited to a range. The gradient passes inside it and at its bounds, and NaN stays NaN."""
    low: Any = -math.inf if a_min is None else a_min
    high: Any = math.inf if a_max is None else a_max
    if not isinstance(low, dtypes.REAL) or not isinstance(high, dtypes.REAL):
        raise TypeError("a_min and a_max must be numbers; maximum and minimum take arrays")
    if data.spec.dtype.kind in "iu":
        limits = np.iinfo(data.dtype)
        low, high = max(low, limits.min), min(high, limits.max)
    return _clip(data, low, high)


@Fused
def _differs(a: Array, b: Array, rtol: float, atol: float, equal_nan: float) -> Array:
    is_near = (ops.abs(a - b) <= atol + rtol * ops.abs(b)) * contrib_isfinite(b)
    return is_near + (a == b) + equal_nan * (a != a) * (b != b) == 0


def _sample_allclose(draw: Draw) -> Call:
    a = draw.array(draw.shape(), special=[np.nan, np.inf])
    return Call(Fixed(a), Fixed(a + a.dtype.type(draw.choice(0, 1))), 0.001, draw.choice(0.5, 2), draw.flag())


@composite(dtypes=dtypes.NUMBERS, sample=_sample_allclose)
def contrib_allclose(a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True) -> Array:
    """Whether ``abs(a - b) <= atol + rtol * abs(b)`` everywhere, as a uint8 with no axes."""
    check_same_shape(a, b)
    wide = [ops.cast(x.detach(), dtypes.FLOAT64) for x in (a, b)]
    return reshaped(ops.cast(ops.sum(_differs(*wide, float(rtol), float(atol), float(equal_nan))) == 0, "uint8"), ())
