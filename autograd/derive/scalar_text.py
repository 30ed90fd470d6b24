"""Writes a procedure of numbers as a Python function, which can be part of a formula on either device.

Its source holds only names of our own making. All its floats have the kernel's compute type, and where it would fail,
its results are NaN.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom.engine import scalar
from gradloom.engine.compiler.builtin import Builtin, Scalar, Target
from gradloom.engine.procedures.instructions import IDENTITIES
from gradloom.engine.procedures.syntax import (
    BOOL,
    Atom,
    Block,
    Command,
    Compute,
    Const,
    Fail,
    If,
    Index,
    Load,
    Loop,
    Service,
    Statement,
    Var,
    walk,
)
from gradloom.engine.simd.instructions import rounding_to
from gradloom.ops.codegen.formula import indent
from gradloom.ops.core import ops

_atan2 = scalar.library_function(np.arctan2, math.atan2)
_erfc = scalar.library_function(math.erfc, math.erfc)


@Builtin
def _rounded(target: Target) -> Builtin:
    """As in Python, each operation rounds its own result."""
    return rounding_to(target.real)


_FORMS = {
    **dict.fromkeys(IDENTITIES, "{0}"),
    **{"add": "{0} + {1}", "accumulate": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}"},
    **{"less": "{0} < {1}", "at_most": "{0} <= {1}", "equal": "{0} == {1}", "unequal": "{0} != {1}"},
    **{"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "negative": "-{0}", "abs": "abs({0})"},
    "select": "{1} if {0} else {2}",
    "times": "0.0 if {0} == 0.0 else {0} * {1}",
    "pushed": "0.0",
    "spread": "whole(0.0) if {1} == 1 else {0}",
    "rest": "(abs({0}) % abs({1}) if {0} >= 0 else -(abs({0}) % abs({1})))",
}
_FORMS["quotient"] = "({0} - " + _FORMS["rest"] + ") // {1}"
_OPERATORS = {
    **{name: name for name in ("sqrt", "cbrt", "exp", "expm1", "log", "log2", "log10", "log1p", "erf")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"pow": "broadcast_power", "hypot": "broadcast_hypot", "tgamma": "gamma", "lgamma": "gammaln"},
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    **{name: getattr(ops, operator).function for name, operator in _OPERATORS.items()},
    "atan2": lambda y, x: _atan2(y, x),
    "erfc": lambda x: _erfc(x),
    "copysign": lambda x, y: math.copysign(x, y),
    "rest": lambda x, y: scalar.fmod(x, y),
    "exp2": lambda x: scalar.power(2, x),
    "rint": scalar.round_to_even,
}


def is_scalar(block: Block) -> bool:
    """Whether it uses no memory but constant tables."""
    for statement in walk(block.statements):
        if not isinstance(statement, Compute | Index | Fail | Load | If | Loop | Service):
            return False
        if isinstance(statement, If | Loop) and any(out.type.kind == "O" for out in statement.outs):
            return False
    return True


def _function_of(statement: Compute) -> Callable[..., float] | None:
    name = statement.name
    return getattr(name, "function", None) or (_FUNCTIONS.get(name) if statement.out.is_float else None)


def _cost(statements: Sequence[Statement]) -> float:
    """Roughly the nanoseconds that an element takes. A loop is guessed to make ten turns, without vectors."""
    own = sum(getattr(_function_of(each), "cost", 0.1) for each in statements if isinstance(each, Compute))
    return own + sum(
        (100 if isinstance(each, Loop) else 1) * _cost(x.statements) for each in statements for x in each.blocks
    )


def as_function(block: Block, parameters: Sequence[Var]) -> Callable[..., Any]:
    """It returns what the block yields: one number, or a tuple."""
    writer = _Writer(len(block.yields), parameters)
    lines = [*writer.lines(block.statements), f"return {', '.join(map(writer.text, block.yields))}"]
    exec("\n".join([f"def scalar({', '.join(map(writer.text, parameters))}):", *indent(lines)]), writer.scope)
    writer.scope["scalar"].cost = min(_cost(block.statements), 1e4)
    return writer.scope["scalar"]


class _Writer:
    def __init__(self, results: int, parameters: Sequence[Var]) -> None:
        self.scope: dict[str, Any] = {"real": scalar.real, "rounded": _rounded, "whole": np.int64, "__name__": __name__}
        self.scope |= {"inf": math.inf, "nan": math.nan}
        self.failure = f"return {', '.join(['nan'] * results)}"
        self.names: dict[object, str] = {var: f"v{i}" for i, var in enumerate(parameters)}
        self.tables: dict[Atom, bytes] = {}

    def text(self, x: Atom) -> str:
        if not isinstance(x, Const):
            return self.names.setdefault(x, f"v{len(self.names)}")
        if x.is_float or x.type == BOOL:
            return f"({x.value!r})"
        return self._global(np.int64(x.value), ("integer", x.value))  # a literal would become a float

    def _global(self, value: object, key: object) -> str:
        self.scope[name := self.names.setdefault(key, f"f{len(self.names)}")] = value
        return name

    def _assigned(self, targets: Sequence[Var], sources: Sequence[Atom]) -> list[str]:
        spares = [f"{self.text(target)}_ = {self.text(x)}" for target, x in zip(targets, sources, strict=True)]
        return [*spares, *(f"{self.text(target)} = {self.text(target)}_" for target in targets)]

    def lines(self, statements: Sequence[Statement]) -> list[str]:
        return [line for statement in statements for line in self._lines_of(statement)]

    def _lines_of(self, statement: Statement) -> list[str]:
        args, out = list(map(self.text, statement.args)), self.text(statement.out) if statement.outs else ""
        match statement:
            case Compute(name=bytes() as content):
                self.tables[statement.out] = content
                return []
            case Service(command=Command.BORROW):
                self.tables[statement.out] = self.tables[statement.args[0]]
                return []
            case Compute():
                return [f"{out} = {self._expression(statement, args)}"]
            case Load():
                base, type = statement.args[0], statement.out.type
                table = self._global(np.frombuffer(self.tables[base], type).copy(), (base, type))
                return [
                    f"{out} = {'real' if type.kind == 'f' else '' if type == BOOL else 'whole'}({table}[{args[1]}])"
                ]
            case Index():
                index, size = args
                return [
                    f"{out} = {index} + {size} if {index} < 0 else {index}",
                    f"if {out} < 0 or {out} >= {size}:",
                    f"    {self.failure}",
                ]
            case If():
                then, otherwise = (
                    [*self.lines(x.statements), *self._assigned(statement.outs, x.yields), "pass"]
                    for x in statement.blocks
                )
                return [f"if {args[0]}:", *indent(then), "else:", *indent(otherwise)]
            case Loop():
                turn = [*self.lines(statement.body.statements), f"goes_on = {self.text(statement.body.yields[0])}"]
                turn += [
                    *self._assigned(statement.parameters, statement.body.yields[1:]),
                    "if not goes_on:",
                    "    break",
                ]
                head = f"for {self.text(statement.counter)} in range({args[0]}):"
                ends = self._assigned(statement.outs[1:], statement.parameters)
                return [*self._assigned(statement.parameters, statement.args[1:]), head, *indent(turn), *ends]
        return [self.failure]

    def _expression(self, statement: Compute, args: Sequence[str]) -> str:
        name, result = statement.name, statement.out
        if name == "cast":
            return f"{'real' if result.is_float else 'whole'}({args[0]})"
        if function := _function_of(statement):
            return f"rounded({self._global(Scalar(function), function)}({', '.join(args)}))"
        text = _FORMS[name].format(*args)
        return (
            f"rounded({text})"
            if result.is_float and name in ("add", "accumulate", "sub", "mul", "div", "times")
            else text
        )
