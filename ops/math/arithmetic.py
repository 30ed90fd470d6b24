"""Arithmetic and comparisons, which broadcast."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradloom.engine import scalar
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Op, Real, dtypes, ops
from gradloom.ops.families import Fused, composite, elementwise
from gradloom.ops.shape.shaping import check_count, check_same_shape

_DIVISOR = Real(0.5, 3, is_mirrored=True)
_TERMS_AT_ONCE = 4  # each count of terms is a kernel of its own

_hypot = scalar.library_function(np.hypot, math.hypot)


@elementwise(grad=lambda g: g, dtypes=dtypes.ALL, moves=True)
def identity(data: float) -> float:
    """A copy."""
    return data


@elementwise(grad=(lambda g: g, None), dtypes=dtypes.ALL)
def _replaced(old: float, new: float) -> float:
    """In a graph, an array after a write that was not recorded. It has new values, and keeps its history."""
    return new


@elementwise(grad=lambda g: -g, dtypes=dtypes.NUMBERS)
def negative(data: float) -> float:
    """``-data``."""
    return -data


@elementwise(grad=(lambda g: g, lambda g: g), dtypes=dtypes.ALL, aliases=["broadcast_plus", "add"])
def broadcast_add(lhs: float, rhs: float) -> float:
    """``lhs + rhs``."""
    return lhs + rhs


@elementwise(grad=(lambda g: g, lambda g: -g), dtypes=dtypes.ALL, aliases=["broadcast_minus", "subtract"])
def broadcast_sub(lhs: float, rhs: float) -> float:
    """``lhs - rhs``."""
    return lhs - rhs


@elementwise(grad=(lambda g, rhs: g * rhs, lambda g, lhs: g * lhs), dtypes=dtypes.ALL, aliases=["multiply"])
def broadcast_mul(lhs: float, rhs: float) -> float:
    """``lhs * rhs``."""
    return lhs * rhs


def truncated_quotient(lhs: int, rhs: int) -> int:
    """Integer division toward zero, and 0 for a zero divisor."""
    if rhs == 0 or rhs == -1:  # the smallest integer over -1 would trap
        return lhs * rhs
    quotient = lhs // rhs
    return quotient + 1 if quotient < 0 and quotient * rhs != lhs else quotient


@elementwise(
    grad=(lambda g, rhs: g / rhs, lambda g, lhs, rhs: -(g / rhs) * (lhs / rhs)),
    integer=truncated_quotient,
    dtypes=dtypes.NUMBERS,
    domain=(Real(), _DIVISOR),
    aliases=["divide", "true_divide"],
)
def broadcast_div(lhs: float, rhs: float) -> float:
    """``lhs / rhs``. Integers are divided toward zero, and give 0 for a zero divisor."""
    return lhs / rhs


@elementwise(
    # The quotient is recovered from the remainder, since the floor of a rounded lhs / rhs can be one too many.
    grad=(lambda g, rhs: g * (rhs != 0), lambda g, lhs, rhs, out: -g * _whole_quotient(lhs - out, rhs)),
    integer=lambda lhs, rhs: 0 if rhs == 0 or rhs == -1 else lhs % rhs,
    dtypes=dtypes.NUMBERS,
    aliases=["modulo"],
)
def broadcast_mod(lhs: float, rhs: float) -> float:
    """The remainder of ``lhs / rhs``, with the sign of ``rhs``. It is 0 where ``rhs`` is 0."""
    rest = 0 if rhs == 0 else scalar.fmod(lhs, rhs)
    return rest + rhs if rest != 0 and (rest < 0) != (rhs < 0) else rest


def _integer_quotient(multiple: int, divisor: int) -> int:
    return 0 if divisor == 0 else multiple // divisor


@elementwise(grad=NO_GRADIENT, dtypes=dtypes.NUMBERS, integer=_integer_quotient)
def _whole_quotient(multiple: float, divisor: float) -> float:
    return 0 if divisor == 0 else scalar.floor(multiple / divisor + 0.5)


def _integer_power(base: int, exponent: int) -> int:
    if exponent < 0:  # the true result, toward zero
        return (base if exponent % 2 else 1) if abs(base) == 1 else 0
    result = scalar.real(1)
    while exponent:
        result, base, exponent = result * base if exponent & 1 else result, base * base, exponent >> 1
    return result


def _small_power(base: float, exponent: float) -> float:
    """For a multiple of 1/2 between -8 and 8."""
    halves = np.int32(2.0 * abs(exponent))
    result = 1.0
    if halves & 1:
        base = abs(base) if (base == 0.0) | (base == scalar.real(-math.inf)) else base
        result = scalar.sqrt(base)
    square = base * base
    result *= (base if halves & 2 else 1.0) * (square if halves & 4 else 1.0) * (square * square if halves & 8 else 1.0)
    return 1.0 / result if exponent < 0.0 else result


def _base_gradient(g: Array, lhs: Array, rhs: Array) -> Array:
    """With an exponent of 0 it is 0, so a base that has no finite reciprocal is replaced."""
    if lhs.spec.dtype.kind != "f":
        return g * rhs * lhs ** (rhs - (rhs != 0))
    is_usable = (abs(lhs) >= float(np.finfo(lhs.dtype).tiny)) + (rhs != 0)
    return g * rhs * ops._select(is_usable, lhs, 1) ** (rhs - 1)


def _exponent_gradient(g: Array, lhs: Array, out: Array) -> Array:
    """Where the base is 0 it is too, and adding the comparison keeps infinity out of it. Integers hold no logarithm."""
    return g * out * ops.log(lhs + (lhs == 0)) if g.spec.dtype.kind == "f" else g * 0


@elementwise(
    grad=(_base_gradient, _exponent_gradient),
    integer=_integer_power,
    dtypes=dtypes.NUMBERS,
    domain=(Real(0.5, 3), Real(special=(0.0, 2.0, -2.5))),
    aliases=["power"],
)
def broadcast_power(lhs: float, rhs: float) -> float:
    """``lhs ** rhs``."""
    if rhs == 2:  # with one exponent for all elements, the compiler makes each of these a vector loop
        return lhs * lhs
    if (abs(rhs) < 8) & (2 * rhs == scalar.floor(2 * rhs)):
        return _small_power(lhs, rhs)
    return scalar.power(lhs, rhs)


@elementwise(
    grad=(lambda g, lhs, out: g * (lhs / (out + (out == 0))), lambda g, rhs, out: g * (rhs / (out + (out == 0)))),
)
def broadcast_hypot(lhs: float, rhs: float) -> float:
    """``sqrt(lhs**2 + rhs**2)``, without overflow. Its gradient at the origin is 0."""
    return _hypot(lhs, rhs)


@elementwise(
    grad=(lambda g, lhs, rhs: _keep(g, lhs >= rhs), lambda g, lhs, rhs: _keep(g, lhs < rhs)),
    dtypes=dtypes.ALL,
    aliases=["maximum"],
)
def broadcast_maximum(lhs: float, rhs: float) -> float:
    """The larger of each pair, or NaN if either is. At a tie the gradient goes to ``lhs``."""
    return scalar.maximum(lhs, rhs)


@elementwise(
    grad=(lambda g, lhs, rhs: _keep(g, lhs <= rhs), lambda g, lhs, rhs: _keep(g, lhs > rhs)),
    dtypes=dtypes.ALL,
    aliases=["minimum"],
)
def broadcast_minimum(lhs: float, rhs: float) -> float:
    """The smaller of each pair, or NaN if either is. At a tie the gradient goes to ``lhs``."""
    return scalar.minimum(lhs, rhs)


@elementwise(grad=(lambda g, condition: _keep(g, condition), None), dtypes=dtypes.ALL)
def _keep(data: float, condition: float) -> float:
    """``data`` where the condition holds and 0 elsewhere. Unlike a product, it lets no NaN through."""
    return data if condition != 0 else 0


@elementwise(
    grad=(None, lambda g, condition: _keep(g, condition), lambda g, condition: _keep(g, condition == 0)),
    dtypes=dtypes.ALL,
)
def _select(condition: float, chosen: float, other: float) -> float:
    """``chosen`` where the condition holds and ``other`` elsewhere."""
    return chosen if condition != 0 else other


def _comparison(name: str, meaning: str, test: Callable[[Any, Any], Any]) -> None:
    """Declare MXNet's operator, and one that gives real booleans."""
    test.__doc__ = f"1 where {meaning} and 0 elsewhere, in the inputs' dtype."
    declare = functools.partial(elementwise, grad=NO_GRADIENT, dtypes=dtypes.ALL, is_comparison=True)
    declare(name=f"broadcast_{name}", aliases=[name])(test)
    declare(name=f"_boolean_{name}", result=dtypes.BOOL)(test)


_comparison("equal", "``lhs == rhs``", lambda lhs, rhs: lhs == rhs)
_comparison("not_equal", "``lhs != rhs``", lambda lhs, rhs: lhs != rhs)
_comparison("greater", "``lhs > rhs``", lambda lhs, rhs: lhs > rhs)
_comparison("greater_equal", "``lhs >= rhs``", lambda lhs, rhs: lhs >= rhs)
_comparison("lesser", "``lhs < rhs``", lambda lhs, rhs: lhs < rhs)
_comparison("lesser_equal", "``lhs <= rhs``", lambda lhs, rhs: lhs <= rhs)
_comparison("logical_and", "both are nonzero", lambda lhs, rhs: (lhs != 0) & (rhs != 0))
_comparison("logical_or", "either is nonzero", lambda lhs, rhs: (lhs != 0) | (rhs != 0))
_comparison("logical_xor", "just one is nonzero", lambda lhs, rhs: (lhs != 0) != (rhs != 0))


def _unbroadcast(general: Op, symbol: str) -> None:
    def function(lhs: Array, rhs: Array) -> Array:
        check_same_shape(lhs, rhs)
        return general(lhs, rhs)

    def sample(draw: Draw) -> Call:
        shape = draw.shape()
        return Call(draw.array(shape), draw.operand(shape, _DIVISOR))

    function.__doc__ = f"``lhs {symbol} rhs``, for arrays of one shape."
    composite(name=general.name.replace("broadcast", "elemwise"), dtypes=general.dtypes, sample=sample)(function)


_unbroadcast(broadcast_add, "+")
_unbroadcast(broadcast_sub, "-")
_unbroadcast(broadcast_mul, "*")
_unbroadcast(broadcast_div, "/")

_total = Fused(lambda *terms: functools.reduce(operator.add, terms))


def _sample_terms(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(*(draw.array(shape) for _ in range(draw.choice(2, 1, 5))))


@composite(dtypes=dtypes.NUMBERS, sample=_sample_terms, aliases=["ElementWiseSum"])
def add_n(*args: Array, num_args: int | None = None) -> Array:
    """The sum of any number of arrays of one shape."""
    check_count(args, num_args)
    check_same_shape(*args)
    while len(args) > 1:
        args = (_total(*args[:_TERMS_AT_ONCE]), *args[_TERMS_AT_ONCE:])
    return args[0]


@composite(dtypes=dtypes.ALL, sample=lambda draw: Call(draw.array(draw.shape())), aliases=["BlockGrad"])
def stop_gradient(data: Array) -> Array:
    """A copy whose gradient is zero."""
    return ops._constant(data)
