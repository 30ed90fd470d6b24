"""The functions of ``math``, NumPy and the built-ins that scalar code may call, as operators."""

import math
from typing import Any

import numpy as np

from gradloom.engine import scalar
from gradloom.ops.core import NO_GRADIENT, ops
from gradloom.ops.families import elementwise

_atan2 = scalar.library_function(np.arctan2, math.atan2)
_erfc = scalar.library_function(math.erfc, math.erfc)


@elementwise(grad=(lambda g, y, x: g * x / (x * x + y * y), lambda g, y, x: -g * y / (x * x + y * y)), register=False)
def atan2(y: float, x: float) -> float:
    return _atan2(y, x)


@elementwise(grad=lambda g, x: g * ops.exp(-x * x) * (-2 / math.sqrt(math.pi)), register=False)
def erfc(x: float) -> float:
    return _erfc(x)


@elementwise(grad=(lambda g, x, y: g * ops.sign(x) * copysign(1, y), None), register=False)
def copysign(x: float, y: float) -> float:
    return math.copysign(x, y)


@elementwise(grad=(lambda g: g, lambda g, x, y, out: -g * ops._whole_quotient(x - out, y)), register=False)
def fmod(x: float, y: float) -> float:
    return scalar.fmod(x, y)


@elementwise(grad=NO_GRADIENT, register=False)
def floor_divide(x: float, y: float) -> float:
    """Python's ``x // y``. It goes by the remainder, since the floor of a rounded quotient can be one too many."""
    if y == 0:
        return x / y
    rest = scalar.fmod(x, y)
    nearly_whole = (x - rest) / y - (1 if rest != 0 and (rest < 0) != (y < 0) else 0)
    below = scalar.floor(nearly_whole)
    return math.copysign(0, x / y) if nearly_whole == 0 else below + 1 if nearly_whole - below > 0.5 else below


@elementwise(grad=(lambda g: g, lambda g, x, y: -g * floor_divide(x, y)), register=False)
def remainder(x: float, y: float) -> float:
    """Python's ``x % y``, which has the sign of ``y`` even when it is 0."""
    rest = scalar.fmod(x, y)
    return math.copysign(0, y) if rest == 0 else rest + y if (rest < 0) != (y < 0) else rest


@elementwise(grad=(lambda g, x, y: ops._keep(g, (y > x) == 0), lambda g, x, y: ops._keep(g, y > x)), register=False)
def first_unless_less(x: float, y: float) -> float:
    """Python's ``max``, which keeps its first argument beside a NaN."""
    return y if y > x else x


@elementwise(grad=(lambda g, x, y: ops._keep(g, (y < x) == 0), lambda g, x, y: ops._keep(g, y < x)), register=False)
def first_unless_greater(x: float, y: float) -> float:
    """Python's ``min``."""
    return y if y < x else x


@elementwise(grad=lambda g, out: g * out * math.log(2), register=False)
def exp2(x: float) -> float:
    return scalar.power(2, x)


@elementwise(grad=NO_GRADIENT, register=False)
def round_to_even(x: float) -> float:
    below = scalar.floor(x)
    return below + 1 if x - below > 0.5 or (x - below == 0.5 and below != 2 * scalar.floor(below / 2)) else below


_SAME = [
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sqrt",
    "cbrt",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "floor",
    "ceil",
    "trunc",
    "degrees",
    "radians",
]
_INVERSES = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]

FUNCTIONS: dict[Any, Any] = {
    **{getattr(module, name): getattr(ops, name) for module in (math, np) for name in _SAME},
    **{getattr(math, f"a{name}"): getattr(ops, f"arc{name}") for name in _INVERSES},
    **{getattr(np, f"arc{name}"): getattr(ops, f"arc{name}") for name in _INVERSES},
    **{
        getattr(m, name): getattr(ops, f"contrib_{name}") for m in (math, np) for name in ("isnan", "isinf", "isfinite")
    },
    **{getattr(module, op.name): op for module in (math, np) for op in (copysign, fmod, exp2)},
    **dict.fromkeys((abs, math.fabs, np.abs, np.fabs), ops.abs),
    **dict.fromkeys((pow, math.pow, np.power), ops.broadcast_power),
    **dict.fromkeys((math.hypot, np.hypot), ops.broadcast_hypot),
    **dict.fromkeys((math.atan2, np.arctan2), atan2),
    **dict.fromkeys((round, np.rint), round_to_even),
    max: first_unless_less,
    min: first_unless_greater,
    np.maximum: ops.broadcast_maximum,
    np.minimum: ops.broadcast_minimum,
    np.floor_divide: floor_divide,
    np.remainder: remainder,
    math.erf: ops.erf,
    math.erfc: erfc,
    math.gamma: ops.gamma,
    math.lgamma: ops.gammaln,
    np.sign: ops.sign,
    np.square: ops.square,
    int: ops.trunc,
    float: ops.identity,
}
FOLDING = (max, min, math.hypot)  # they take any number of arguments
