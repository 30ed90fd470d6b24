"""The functions of ``math``, NumPy and the built-ins that scalar code may call, as operators."""

import math
from typing import Any

import numpy as np

from gradloom.engine import scalar
from gradloom.ops.core import NO_GRADIENT, elementwise, ops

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
    **dict.fromkeys((max, np.maximum), ops.broadcast_maximum),
    **dict.fromkeys((min, np.minimum), ops.broadcast_minimum),
    **dict.fromkeys((math.hypot, np.hypot), ops.broadcast_hypot),
    **dict.fromkeys((math.atan2, np.arctan2), atan2),
    **dict.fromkeys((round, np.rint), round_to_even),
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
