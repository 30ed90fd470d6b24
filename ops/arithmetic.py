"""Arithmetic and comparisons, which broadcast."""

from collections.abc import Callable
from typing import Any

from gradloom.engine import scalar

from .core import NO_GRADIENT, Real, dtypes, elementwise, ops

_AWAY_FROM_ZERO = Real(0.5, 3)


@elementwise(grad=lambda g: g, dtypes=dtypes.ALL)
def identity(data: float) -> float:
    """A copy."""
    return data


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
    domain=(Real(), _AWAY_FROM_ZERO),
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


@elementwise(grad=NO_GRADIENT)
def _whole_quotient(multiple: float, divisor: float) -> float:
    return 0 if divisor == 0 else scalar.floor(multiple / divisor + 0.5)


def _integer_power(base: int, exponent: int) -> int:
    if exponent < 0:  # the true result, toward zero
        return (base if exponent % 2 else 1) if abs(base) == 1 else 0
    result = scalar.real(1)
    while exponent:
        result, base, exponent = result * base if exponent & 1 else result, base * base, exponent >> 1
    return result


@elementwise(
    # Where the exponent or the base is 0 the gradient is too, and adding the comparison keeps infinity out of it.
    grad=(
        lambda g, lhs, rhs: g * rhs * lhs ** (rhs - (rhs != 0)),
        lambda g, lhs, out: g * out * ops.log(lhs + (lhs == 0)),
    ),
    integer=_integer_power,
    dtypes=dtypes.NUMBERS,
    domain=(_AWAY_FROM_ZERO, Real(special=(0.0, 2.0))),
    aliases=["power"],
)
def broadcast_power(lhs: float, rhs: float) -> float:
    """``lhs ** rhs``."""
    if rhs == 2:  # with one exponent for all elements, the compiler makes each of these a vector loop
        return lhs * lhs
    if rhs == 1:
        return lhs
    return scalar.power(lhs, rhs)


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
    test.__doc__ = f"1 where {meaning} and 0 elsewhere, in the inputs' dtype."
    elementwise(grad=NO_GRADIENT, dtypes=dtypes.ALL, is_comparison=True, name=f"broadcast_{name}", aliases=[name])(test)


_comparison("equal", "``lhs == rhs``", lambda lhs, rhs: lhs == rhs)
_comparison("not_equal", "``lhs != rhs``", lambda lhs, rhs: lhs != rhs)
_comparison("greater", "``lhs > rhs``", lambda lhs, rhs: lhs > rhs)
_comparison("greater_equal", "``lhs >= rhs``", lambda lhs, rhs: lhs >= rhs)
_comparison("lesser", "``lhs < rhs``", lambda lhs, rhs: lhs < rhs)
_comparison("lesser_equal", "``lhs <= rhs``", lambda lhs, rhs: lhs <= rhs)
_comparison("logical_and", "both are nonzero", lambda lhs, rhs: (lhs != 0) & (rhs != 0))
_comparison("logical_or", "either is nonzero", lambda lhs, rhs: (lhs != 0) | (rhs != 0))
_comparison("logical_xor", "just one is nonzero", lambda lhs, rhs: (lhs != 0) != (rhs != 0))
