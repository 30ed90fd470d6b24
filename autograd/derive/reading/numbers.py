"""Arithmetic and the functions of numbers, with the types that Numba gives their results."""

import ast
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.launch import DType
from gradloom.engine.procedures.building import (
    call,
    cast,
    equal,
    fold,
    larger,
    require,
    select,
    smaller,
    unequal,
    value_of,
    whole,
)
from gradloom.engine.procedures.syntax import BOOL, F64, I64, Atom, Const, constant

from .context import Unreadable, reading

_MOST_MULTIPLIED = 64  # the largest constant power that is multiplied out


class Function(NamedTuple):
    """A function of numbers that are first converted to one type.

    ``takes`` says which: "any" number, "floats", "integers" (booleans too), or "truths".
    """

    compute: Callable[..., Atom]
    takes: str = "any"
    arity: int = 1

    def operand_type(self, types: Sequence[DType], is_ufunc: bool) -> DType:
        """Beside an integer, a ufunc keeps a float's width. Python's operators work in 64 bits."""
        floats = [type for type in types if type.kind == "f"]
        if self.takes == "truths":
            return BOOL
        if self.takes == "integers":
            if floats:
                raise Unreadable("a bitwise operator takes integers")
            if set(types) == {BOOL}:
                return BOOL
        if reading().is_elementwise:
            return F64
        if floats or self.takes == "floats":
            return np.result_type(*(floats if is_ufunc else types)) if floats else F64
        if is_ufunc and np.result_type(*types).kind != "f":
            return np.result_type(*types)
        return np.dtype(np.uint64) if all(type.kind == "u" for type in types) else I64

    def __call__(self, *numbers: Atom, is_ufunc: bool = False) -> Atom:
        type = self.operand_type([x.type for x in numbers], is_ufunc)
        if self.compute is _power and numbers[0].is_float and not numbers[1].is_float:
            type = numbers[0].type
        if type == BOOL and self.takes == "any":  # a sum of booleans is one too
            result = self.compute(*map(whole, numbers))
            return cast(result, BOOL)
        return self.compute(*(cast(x, type) for x in numbers))


def number(value: float | np.generic) -> Atom:
    """A constant of the user's."""
    if isinstance(value, bool | np.bool_):
        return constant(value, BOOL)
    if reading().is_elementwise or isinstance(value, float):
        return constant(float(value), F64)
    return constant(value, value.dtype if isinstance(value, np.generic) else np.result_type(value))


def converted(x: Atom, type: DType) -> Atom:
    """A conversion that the user asks for. In an elementwise function, all floats are the kernel's."""
    if not reading().is_elementwise or type == BOOL:
        return cast(x, type)
    return cast(x if type.kind == "f" else cast(x, type), F64)


def as_integer(x: Any, what: str) -> Atom:
    """An int64, where Python wants an integer."""
    if not isinstance(x, Atom) or (x.is_float and not reading().is_elementwise):
        raise Unreadable(f"{what} must be an integer")
    return whole(x)


def as_users_integer(x: Atom) -> Atom:
    """A count or a position, as the user's code sees it."""
    return cast(x, F64 if reading().is_elementwise else I64)


def known_integer(x: Any, what: str) -> int:
    """One that must be a constant."""
    if isinstance(x, int):
        return x
    if not isinstance(found := as_integer(x, what), Const):
        raise Unreadable(f"{what} must be a constant")
    return int(found.value)


def _whole_parts(x: Atom, y: Atom) -> tuple[Atom, Atom]:
    require(unequal(y, 0), ZeroDivisionError, "integer division by zero")
    is_negation = equal(y, -1) if y.type.kind == "i" else constant(False, BOOL)  # the one case that overflows
    divisor = select(is_negation | equal(y, 0), 1, y)
    quotient, rest = select(is_negation, -x, call("quotient", x, divisor)), call("rest", x, divisor)
    is_past = unequal(rest, 0) & unequal(rest < 0, y < 0)
    return quotient - cast(is_past, x.type), select(is_past, rest + y, rest)


def _floor_divide(x: Atom, y: Atom) -> Atom:
    """For floats it goes by the remainder, since the floor of a rounded quotient can be one too many."""
    if not x.is_float:
        return _whole_parts(x, y)[0]
    rest = call("rest", x, y)
    nearly_whole = (x - rest) / y - cast(unequal(rest, 0) & unequal(rest < 0, y < 0), x.type)
    below = call("floor", nearly_whole)
    nearest = select(nearly_whole - below > 0.5, below + 1, below)
    signed = select(equal(nearly_whole, 0), call("copysign", cast(0, x.type), x / y), nearest)
    return call("stop", select(equal(y, 0), x / y, signed))


def _remainder(x: Atom, y: Atom) -> Atom:
    """It has the sign of ``y``, even when it is 0."""
    if not x.is_float:
        return _whole_parts(x, y)[1]
    rest = call("rest", x, y)
    moved = select(unequal(rest, 0) & unequal(rest < 0, y < 0), rest + y, rest)
    return call("with_slope_of", call("copysign", moved, y), moved)


def _power(x: Atom, y: Atom) -> Atom:
    exponent = value_of(y)
    if exponent in range(-_MOST_MULTIPLIED * x.is_float, _MOST_MULTIPLIED + 1):
        result, square, rest = cast(1, x.type), x, abs(int(exponent))
        while rest:
            result, rest = result * square if rest & 1 else result, rest >> 1
            square = square * square if rest else square
        return 1 / result if exponent < 0 else result
    if x.is_float:
        return call("pow", x, y)

    def turn(i: Atom, result: Atom, square: Atom) -> list[Atom]:
        return [select(unequal(call("shift_right", whole(y), i) & 1, 0), result * square, result), square * square]

    result, _ = fold(whole(63), [cast(1, x.type), x], turn)
    return select((y < 0) & unequal(x * x, 1), 0, result)


def absolute(x: Atom) -> Atom:
    """At 0 its slope is 0. For higher derivatives it is that on the right, or ``abs(x) ** 2`` would seem flat."""
    if not x.is_float:
        return select(x < 0, -x, x)
    return select(x < 0, -x, x + 0.0) if reading().is_higher_order else call("abs", x)


def sign(x: Atom) -> Atom:
    return select(x > 0, cast(1, x.type), select(x < 0, cast(-1, x.type), call("stop", x)))


def is_nan(x: Atom) -> Atom:
    return unequal(x, x)


def _log_of_sum(x: Atom, y: Atom) -> Atom:
    top = call("stop", larger(x, y))
    total = top + call("log", call("exp", x - top) + call("exp", y - top))
    exact = top + call("log1p", call("exp", -call("abs", x - y)))
    return select(call("abs", top) < math.inf, call("with_slope_of", exact, total), larger(x, y))


def _length(x: Atom, y: Atom) -> Atom:
    """At the origin its gradient is 0, and higher ones are NaN."""
    length = call("hypot", x, y)
    return length if reading().is_higher_order else select(equal(length, 0), 0, length)


def _named(name: str, arity: int = 1) -> Function:
    return Function(lambda *numbers: call(name, *numbers), "floats", arity)


def _rounding(name: str) -> Function:
    return Function(lambda x: call(name, x) if x.is_float else x)


OPERATORS: dict[type, Function] = {
    ast.Add: Function(lambda x, y: x + y, arity=2),
    ast.Sub: Function(lambda x, y: x - y, arity=2),
    ast.Mult: Function(lambda x, y: x * y, arity=2),
    ast.Div: Function(lambda x, y: x / y, "floats", 2),
    ast.FloorDiv: Function(_floor_divide, arity=2),
    ast.Mod: Function(_remainder, arity=2),
    ast.Pow: Function(_power, arity=2),
    ast.LShift: Function(lambda x, y: select(y < 8 * x.type.itemsize, call("shift_left", x, y), 0), "integers", 2),
    ast.RShift: Function(lambda x, y: call("shift_right", x, smaller(y, 8 * x.type.itemsize - 1)), "integers", 2),
    ast.BitAnd: Function(lambda x, y: x & y, "integers", 2),
    ast.BitOr: Function(lambda x, y: x | y, "integers", 2),
    ast.BitXor: Function(lambda x, y: call("xor", x, y), "integers", 2),
    ast.Eq: Function(equal, arity=2),
    ast.NotEq: Function(unequal, arity=2),
    ast.Lt: Function(lambda x, y: x < y, arity=2),
    ast.LtE: Function(lambda x, y: x <= y, arity=2),
    ast.Gt: Function(lambda x, y: x > y, arity=2),
    ast.GtE: Function(lambda x, y: x >= y, arity=2),
    ast.USub: Function(lambda x: -x),
    ast.UAdd: Function(lambda x: x),
    ast.Invert: Function(lambda x: ~x, "integers"),
}
ADD, SUBTRACT, MULTIPLY, DIVIDE = (OPERATORS[kind] for kind in (ast.Add, ast.Sub, ast.Mult, ast.Div))
MAXIMUM = Function(lambda x, y: select((x >= y) | is_nan(x), x, y), arity=2)
MINIMUM = Function(lambda x, y: select((x <= y) | is_nan(x), x, y), arity=2)
LARGER, SMALLER = Function(larger, arity=2), Function(smaller, arity=2)

_SAME_NAMES = ("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")
_ANGLES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_IN_BOTH = {
    **{name: _named(name) for name in (*_SAME_NAMES, *_ANGLES)},
    "hypot": Function(_length, "floats", 2),
    "copysign": _named("copysign", 2),
    "fabs": Function(absolute, "floats"),
    "fmod": Function(lambda x, y: call("rest", x, y), "floats", 2),
    "degrees": Function(lambda x: x * (180 / math.pi), "floats"),
    "radians": Function(lambda x: x * (math.pi / 180), "floats"),
    "isnan": Function(is_nan, "floats"),
    "isinf": Function(lambda x: equal(call("abs", x), math.inf), "floats"),
    "isfinite": Function(lambda x: call("abs", x) < math.inf, "floats"),
}
_OF_OPERATORS = {
    **{"add": ast.Add, "subtract": ast.Sub, "multiply": ast.Mult, "divide": ast.Div, "power": ast.Pow},
    **{"floor_divide": ast.FloorDiv, "remainder": ast.Mod, "negative": ast.USub, "positive": ast.UAdd},
    **{"equal": ast.Eq, "not_equal": ast.NotEq, "less": ast.Lt, "less_equal": ast.LtE},
    **{"greater": ast.Gt, "greater_equal": ast.GtE, "invert": ast.Invert, "bitwise_xor": ast.BitXor},
    **{"bitwise_and": ast.BitAnd, "bitwise_or": ast.BitOr, "left_shift": ast.LShift, "right_shift": ast.RShift},
}

UFUNCS: dict[Any, Function] = {
    **{getattr(np, name): function for name, function in _IN_BOTH.items()},
    **{getattr(np, name): OPERATORS[kind] for name, kind in _OF_OPERATORS.items()},
    **{getattr(np, f"arc{name}"): _named(f"a{name}") for name in _ANGLES},
    **{getattr(np, name): _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
    **{np.maximum: MAXIMUM, np.minimum: MINIMUM, np.absolute: Function(absolute), np.sign: Function(sign)},
    **{np.rad2deg: _IN_BOTH["degrees"], np.deg2rad: _IN_BOTH["radians"], np.conjugate: OPERATORS[ast.UAdd]},
    np.arctan2: _named("atan2", 2),
    np.fmax: Function(lambda x, y: select((x >= y) | is_nan(y), x, y), arity=2),
    np.fmin: Function(lambda x, y: select((x <= y) | is_nan(y), x, y), arity=2),
    np.square: Function(lambda x: x * x),
    np.reciprocal: Function(lambda x: 1 / x if x.is_float else select(equal(x * x, 1), x, 0)),
    np.float_power: Function(lambda x, y: call("pow", cast(x, F64), cast(y, F64)), "floats", 2),
    np.logaddexp: Function(_log_of_sum, "floats", 2),
    np.logical_and: Function(lambda x, y: x & y, "truths", 2),
    np.logical_or: Function(lambda x, y: x | y, "truths", 2),
    np.logical_xor: Function(unequal, "truths", 2),
    np.logical_not: Function(lambda x: ~x, "truths"),
}


def _to_integer(name: str) -> Function:
    return Function(lambda x: call(name, x) if reading().is_elementwise else whole(call(name, x) if x.is_float else x))


OF_NUMBERS: dict[Any, Function] = {
    **{getattr(math, name): function for name, function in _IN_BOTH.items()},
    **{getattr(math, f"a{name}"): _named(f"a{name}") for name in _ANGLES},
    **{getattr(math, name): _named(name) for name in ("erf", "erfc", "lgamma")},
    **{getattr(math, name): _to_integer(name) for name in ("floor", "ceil", "trunc")},
    math.gamma: _named("tgamma"),
    math.atan2: _named("atan2", 2),
    math.pow: Function(_power, "floats", 2),
    round: _to_integer("rint"),
    int: Function(lambda x: call("trunc", x) if reading().is_elementwise else whole(x)),
    float: Function(lambda x: x, "floats"),
    bool: Function(lambda x: x, "truths"),
}
