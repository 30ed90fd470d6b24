"""What a procedure is made of.

A variable is assigned once, by a statement or as a loop's parameter. Only the way back of a gradient, which nothing
differentiates, assigns some of them again.
"""

from __future__ import annotations

import enum
import functools
import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..launch import DType

F32, F64, I64, BOOL = map(np.dtype, ("float32", "float64", "int64", "bool"))
BUFFER = np.dtype(object)  # a piece of memory, with a count of its references and perhaps a shadow

active = threading.local()  # its ``builder`` takes the statements that operators on atoms make


def _operator(name: str, is_reflected: bool = False) -> Any:
    def method(self: Atom, other: Atom | float) -> Atom:
        return active.builder.arithmetic(name, *((other, self) if is_reflected else (self, other)))

    return method


class Atom:
    """A number or a buffer. Arithmetic and ordering on atoms add statements; ``==`` is still identity."""

    __slots__ = ("type",)
    __array_ufunc__ = None
    type: DType

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_operator(name, True) for name in ("add", "sub", "mul", "div"))
    __lt__, __le__, __and__, __or__ = map(_operator, ("less", "at_most", "and", "or"))
    __gt__, __ge__ = _operator("less", True), _operator("at_most", True)

    def __neg__(self) -> Atom:
        return active.builder.compute("negative", (self,), self.type)

    def __invert__(self) -> Atom:
        return active.builder.arithmetic("xor", self, True if self.type == BOOL else -1)

    def __bool__(self) -> bool:
        raise TypeError("an atom has no value while its procedure is being built")

    @property
    def is_float(self) -> bool:
        return self.type.kind == "f"


class Var(Atom):
    """Buffers and addresses of different regions never overlap. ``None`` may be in any."""

    __slots__ = ("region",)

    def __init__(self, type: DType, region: Hashable = None) -> None:
        self.type, self.region = type, region


class Const(Atom):
    """Made by ``constant``, so that equal ones are one object."""

    __slots__ = ("value",)

    def __init__(self, value: Any, type: DType) -> None:
        self.value, self.type = value, type


@functools.cache
def _interned(spelling: str, value: Any, type: DType) -> Const:
    return Const(value if value == value else float("nan"), type)


def constant(value: Any, type: DType) -> Const:
    """A number, converted to a type."""
    if type != BUFFER:
        with np.errstate(all="ignore"):
            value = np.array(value).astype(type).item()
    return _interned(repr(value), np.nan if value != value else value, type)


ZERO, ONE, ENDLESS = (constant(value, I64) for value in (0, 1, 1 << 62))
FALSE, TRUE = constant(False, BOOL), constant(True, BOOL)
NO_BUFFER = constant(0, BUFFER)  # it is empty

# The entry's own arguments: the address of a launch's words, and its range of items.
WORDS, START, STOP = Var(I64, "words"), Var(I64), Var(I64)


class Site(NamedTuple):
    """A way to fail. The message has a ``{}`` for each of up to two integers."""

    error: str  # the name of a built-in exception
    message: str
    place: str


@dataclass(eq=False)
class Block:
    statements: list[Statement] = field(default_factory=list)
    yields: tuple[Atom, ...] = ()


@dataclass(eq=False)
class Statement:
    outs: tuple[Var, ...]
    args: tuple[Atom, ...]

    @property
    def blocks(self) -> Sequence[Block]:
        return ()

    @property
    def out(self) -> Var:
        return self.outs[0]


@dataclass(eq=False)
class Compute(Statement):
    """A function of its arguments alone. It is named by a string, or is an object that only some back end knows."""

    name: Any


@dataclass(eq=False)
class Index(Statement):
    """``(index, size)``: counts a negative index from the end, and fails if it is out of range."""

    site: Site


@dataclass(eq=False)
class Fail(Statement):
    site: Site


@dataclass(eq=False)
class Load(Statement):
    """``(base, index)``, where the base is a buffer or an address, and the index counts elements."""


@dataclass(eq=False)
class Store(Statement):
    """``(base, index, value)``."""

    is_first: bool = False  # whether nothing has been stored there since the buffer was allocated
    adds: bool = False  # whether it adds to a gradient, so that its order among others like it is free


class Keeps(enum.IntFlag):
    """What of a buffer outlives its last reference, for the way back."""

    RECORD = 1  # by which its shadow is found
    DATA = 2


@dataclass(eq=False)
class Allocate(Statement):
    """``(nbytes,)``."""

    is_zeroed: bool = False
    holds_buffers: bool = False
    keeps: int = 0


class Command(enum.IntEnum):
    """What ``heap.serve`` does. It says what each takes."""

    BEGIN, FINISH, ALLOCATE, BORROW, RETAIN, RELEASE, DESTROY, SHADOW, SET_SHADOW, MOVE_SHADOW = range(10)
    RESERVE, MARK, DROP, SNAPSHOT, RESTORE, LIVE_BYTES, FINALIZE_WITH, HAND_OUT, IS_INTERRUPTED, PREFETCH = range(
        10, 20
    )


@dataclass(eq=False)
class Service(Statement):
    command: Command


class Matrix(NamedTuple):
    """The element ``(i, j)`` is at ``offset + i * down + j * across``. One of the two is the constant 1."""

    buffer: Atom
    offset: Atom
    down: Atom
    across: Atom

    @property
    def T(self) -> Matrix:
        return Matrix(self.buffer, self.offset, self.across, self.down)


@dataclass(eq=False)
class Product(Statement):
    """``(rows, columns, depth, *c, *a, *b)``: adds ``a @ b`` to ``c``."""

    dtype: DType

    @property
    def matrices(self) -> list[Matrix]:
        return [Matrix(*self.args[first : first + 4]) for first in (3, 7, 11)]


@dataclass(eq=False)
class Foreign(Statement):
    """Calls code that Numba has compiled. Its arguments are words, and then the buffers that those point into."""

    symbol: str
    written: tuple[Atom, ...]  # the buffers that it may change. The last argument is one if it holds the result
    refusal: str | None  # why no gradient may flow through it, unless its result is meant as a constant
    has_cell: bool = False  # whether its last argument holds the result's references
    touches_objects: bool = False  # such as dicts, which may refer to one another and to any array they have met
    is_repeatable: bool = True  # apart from its random numbers
    draws: bool = False
    reinterprets: bool = False  # whether it takes the bits of floats as integers, or back


@dataclass(eq=False)
class If(Statement):
    """``(condition,)``. Its outputs are what the chosen block yields."""

    then: Block
    otherwise: Block

    @property
    def blocks(self) -> Sequence[Block]:
        return self.then, self.otherwise


@dataclass(eq=False)
class Loop(Statement):
    """``(count, *initial values)``. Its body yields whether to go on, and the parameters' next values.

    Its outputs are the number of turns that it made, and the parameters' last values.
    """

    counter: Var
    parameters: tuple[Var, ...]
    body: Block
    is_rare: bool = False  # whether it is not worth optimising
    counts_down: Var | None = None  # on a way back, the turn of the way there, which its body assigns
    is_short: bool = False  # whether it must end with the memory that it walks through

    @property
    def blocks(self) -> Sequence[Block]:
        return (self.body,)

    @property
    def is_counted(self) -> bool:
        """Whether it always makes all its turns."""
        return self.body.yields[0] is TRUE


@dataclass(eq=False)
class Rule(Statement):
    """Says that its ``targets`` depend on its arguments, and how their gradients are found. It does nothing itself.

    The block may compute the "adjoint" of a number and the "shadow" of a buffer. It yields a gradient for each
    argument that is a number.
    """

    targets: tuple[Var, ...]
    block: Block

    @property
    def blocks(self) -> Sequence[Block]:
        return (self.block,)


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Some statements and all that are inside them, in the order in which they are written."""
    for statement in statements:
        yield statement
        for block in statement.blocks:
            yield from walk(block.statements)


def defined_by(statement: Statement) -> tuple[Var, ...]:
    """The variables that a statement itself assigns."""
    return (
        (*statement.outs, statement.counter, *statement.parameters) if isinstance(statement, Loop) else statement.outs
    )


def read_by(statement: Statement) -> tuple[Atom, ...]:
    """Its arguments, and what its own blocks yield."""
    return (*statement.args, *(x for block in statement.blocks for x in block.yields))


def free_variables(statements: Sequence[Statement]) -> list[Var]:
    """What some statements read and do not assign."""
    every = list(walk(statements))
    defined = {var for statement in every for var in defined_by(statement)}
    read = (x for statement in every for x in read_by(statement))
    return list(dict.fromkeys(x for x in read if isinstance(x, Var) and x not in defined))


def height(statements: Sequence[Statement]) -> int:
    """How deeply loops are nested among some statements."""
    inner = (isinstance(each, Loop) + height(block.statements) for each in statements for block in each.blocks)
    return max(inner, default=0)
