"""Elementwise functions with NumPy's meaning, where MXNet has none or another."""

import math

from gradloom.engine import scalar
from gradloom.ops.core import NO_GRADIENT, Array, dtypes, ops
from gradloom.ops.families import elementwise

from .arithmetic import truncated_quotient
from .trigonometry import arctangent

_test = elementwise(grad=NO_GRADIENT, dtypes=dtypes.ALL, result=dtypes.BOOL)
_LN2, _PI = math.log(2), math.pi  # a kernel gives a global its own precision, but not math.pi


@_test
def _is_zero(data: float) -> bool:
    return data == 0


@_test
def _is_nan(data: float) -> bool:
    return data != data


@_test
def _is_infinite(data: float) -> bool:
    return abs(scalar.real(data)) == math.inf


@_test
def _is_finite(data: float) -> bool:
    return abs(scalar.real(data)) < math.inf


@elementwise(grad=NO_GRADIENT, result=dtypes.BOOL)
def _has_sign_bit(data: float) -> bool:
    return math.copysign(1, data) < 0


@elementwise(grad=(lambda g, size, out: g * ops.sign(size) * ops.sign(out), None))
def _with_sign(size: float, signed: float) -> float:
    return math.copysign(size, signed)


@elementwise(grad=NO_GRADIENT)
def _round_to_even(data: float) -> float:
    return scalar.round_to_even(data)


@elementwise(grad=lambda g, out: g * out * _LN2)
def _exp2(data: float) -> float:
    return scalar.power(scalar.real(2), data)


@elementwise(
    grad=NO_GRADIENT,
    integer=lambda lhs, rhs: lhs * rhs if rhs == 0 or rhs == -1 else lhs // rhs,  # the least over -1 would trap
    dtypes=dtypes.NUMBERS,
)
def _floor_quotient(lhs: float, rhs: float) -> float:
    """It comes from the remainder, since the floor of a rounded ``lhs / rhs`` can be one too many."""
    rest = scalar.fmod(lhs, rhs)
    whole = (lhs - rest) / rhs - (1 if rest != 0 and (rest < 0) != (rhs < 0) else 0)
    below = scalar.floor(whole)
    rounded = below + 1 if whole - below > 0.5 else below
    return lhs / rhs if rhs == 0 else math.copysign(0, lhs / rhs) if whole == 0 else rounded


@elementwise(
    grad=(lambda g: g, lambda g, lhs, rhs: -g * _floor_quotient(lhs, rhs)),
    integer=lambda lhs, rhs: 0 if rhs == 0 or rhs == -1 else lhs % rhs,
    dtypes=dtypes.NUMBERS,
)
def _floor_remainder(lhs: float, rhs: float) -> float:
    rest = scalar.fmod(lhs, rhs)
    return math.copysign(0, rhs) if rest == 0 else rest + rhs if (rest < 0) != (rhs < 0) else rest


@elementwise(
    grad=(lambda g: g, lambda g, lhs, rhs, out: -g * ops._whole_quotient(lhs - out, rhs)),
    integer=lambda lhs, rhs: 0 if rhs == 0 else lhs - truncated_quotient(lhs, rhs) * rhs,
    dtypes=dtypes.NUMBERS,
)
def _truncated_remainder(lhs: float, rhs: float) -> float:
    return scalar.fmod(lhs, rhs)


def _over_squares(part: Array, y: Array, x: Array) -> Array:
    """``part / (x**2 + y**2)``, where the squares may be out of range."""
    length = ops.broadcast_hypot(y, x)
    return part / length / length


@elementwise(grad=(lambda g, y, x: g * _over_squares(x, y, x), lambda g, y, x: -g * _over_squares(y, y, x)))
def _angle(y: float, x: float) -> float:
    slope = 0 if (y == 0) & (x == x) else 1 if abs(y) == abs(x) else abs(y) / abs(x)
    acute = arctangent(slope)
    return math.copysign(_PI - acute if math.copysign(1, x) < 0 else acute, y)


def _share_of_sum(ours: Array, theirs: Array) -> Array:
    """``exp(ours) / (exp(ours) + exp(theirs))``, which is a half for two equal infinities."""
    return ops.sigmoid(ops._select((ours == theirs) * ops.contrib_isinf(ours), 0, ours - theirs))


@elementwise(grad=(lambda g, lhs, rhs: g * _share_of_sum(lhs, rhs), lambda g, lhs, rhs: g * _share_of_sum(rhs, lhs)))
def _log_add_exp(lhs: float, rhs: float) -> float:
    return lhs + _LN2 if lhs == rhs else scalar.maximum(lhs, rhs) + scalar.log1p(scalar.exp(-abs(lhs - rhs)))


def _if_ahead(g: Array, ahead: Array, behind: Array) -> Array:
    """Floats share the gradient at a tie. Integers cannot halve it, so each has it all."""
    return ops._keep(g * (1 - 0.5 * (ahead == behind)) if g.spec.dtype.kind == "f" else g, ahead >= behind)


@elementwise(
    grad=(lambda g, lhs, rhs: _if_ahead(g, lhs, rhs), lambda g, lhs, rhs: _if_ahead(g, rhs, lhs)), dtypes=dtypes.ALL
)
def _larger(lhs: float, rhs: float) -> float:
    """Unlike in ``maximum``, ties share the gradient."""
    return scalar.maximum(lhs, rhs)


@elementwise(
    grad=(lambda g, lhs, rhs: _if_ahead(g, rhs, lhs), lambda g, lhs, rhs: _if_ahead(g, lhs, rhs)), dtypes=dtypes.ALL
)
def _smaller(lhs: float, rhs: float) -> float:
    return scalar.minimum(lhs, rhs)


_complementary_erf = scalar.library_function(math.erfc, math.erfc)


@elementwise(grad=lambda g, data: g * (-2 / math.sqrt(math.pi)) * ops.exp(-data * data))
def _erfc(data: float) -> float:
    return _complementary_erf(data)
