"""Scalar programs, and the Python functions that they compile to. Nothing of a user's text is in either."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.compiler.builtin import Builtin, Scalar, Target
from gradloom.engine.scalar import real
from gradloom.engine.simd.instructions import rounding_to
from gradloom.ops.codegen.formula import indent
from gradloom.ops.families.scalar_functions import Elementwise

Atom = int | float  # an int is a variable's number, and a float a constant


class Assign(NamedTuple):
    """With no operator, a copy. An operator's target is never one of its operands."""

    target: int
    op: Elementwise | None
    operands: tuple[Atom, ...]


class If(NamedTuple):
    condition: Atom
    then: Block
    otherwise: Block


class Loop(NamedTuple):
    """Over a range, or with no bounds for ever."""

    counter: int
    bounds: tuple[Atom, ...]
    body: Block


class Jump(NamedTuple):
    keyword: str  # "break" or "continue"


class Return(NamedTuple):
    values: tuple[Atom, ...]


Statement = Assign | If | Loop | Jump | Return
Block = list[Statement]


class Program(NamedTuple):
    """Its first variables are its arguments."""

    arity: int
    variables: int
    body: Block


def statements(block: Block) -> Iterator[Statement]:
    """A block's statements, and those inside them."""
    for statement in block:
        yield statement
        if isinstance(statement, If):
            yield from statements(statement.then + statement.otherwise)
        elif isinstance(statement, Loop):
            yield from statements(statement.body)


def cost_of(block: Block) -> float:
    """Roughly the nanoseconds that an element takes. A loop is guessed to make ten turns, without vectors."""
    own = sum(getattr(s.op.function, "cost", 0.1) for s in statements(block) if isinstance(s, Assign) and s.op)
    return own + sum(100 * cost_of(s.body) for s in statements(block) if isinstance(s, Loop))


@Builtin
def _rounded(target: Target) -> Builtin:
    """As in Python, each operation rounds its own result."""
    return rounding_to(target.real)


def as_function(program: Program, result: int) -> Callable[..., Any]:
    """The function for one of a program's results, in the form that kernels take."""
    scope: dict[str, Any] = {
        "real": real,
        "rounded": _rounded,
        "whole": np.int64,
        "inf": math.inf,
        "nan": math.nan,
        "__name__": __name__,
    }
    names: dict[Any, str] = {}

    def text(atom: Atom) -> str:
        return f"v{atom}" if isinstance(atom, int) else repr(atom)

    def lines(block: Block) -> list[str]:
        return [line for statement in block for line in lines_of(statement)] or ["pass"]

    def lines_of(statement: Statement) -> list[str]:
        match statement:
            case Assign(target, None, (source,)):
                return [f"v{target} = {text(source)}"]
            case Assign(target, Elementwise() as op, operands):
                scope[names.setdefault(op, f"f{len(names)}")] = Scalar(op.function)
                return [f"v{target} = rounded({names[op]}({', '.join(map(text, operands))}))"]
            case If(condition, then, otherwise):
                return [f"if {text(condition)} != 0:", *indent(lines(then)), "else:", *indent(lines(otherwise))]
            case Loop(_, (), body):
                return ["while True:", *indent(lines(body))]
            case Loop(counter, bounds, body):
                first = f"for i{counter} in range({', '.join(f'whole({text(bound)})' for bound in bounds)}):"
                return [first, *indent([f"v{counter} = real(i{counter})", *lines(body)])]
            case Return(values):
                return [f"return {text(values[result])}"]
        assert isinstance(statement, Jump)
        return [statement.keyword]

    # Python would raise where a variable has not been set on the path that was taken. A kernel gives NaN.
    copied = {s.target for s in statements(program.body) if isinstance(s, Assign) and not s.op}
    unset = [f"v{variable} = nan" for variable in sorted(copied) if variable >= program.arity]
    parameters = ", ".join(f"v{i}" for i in range(program.arity))
    exec("\n".join([f"def scalar({parameters}):", *indent([*unset, *lines(program.body)])]), scope)
    scope["scalar"].cost = min(cost_of(program.body), 1e4)
    return scope["scalar"]
