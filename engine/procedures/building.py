"""Adds statements to the procedure that this thread is building. It folds constants and shares repeated work."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ..launch import DType
from .syntax import (
    BOOL,
    BUFFER,
    F64,
    FALSE,
    I64,
    ONE,
    TRUE,
    ZERO,
    Allocate,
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
    Site,
    Statement,
    Store,
    Var,
    active,
    constant,
)

Operand = Atom | float

COMPARISONS = {"less": np.less, "at_most": np.less_equal, "equal": np.equal, "unequal": np.not_equal}
_FOLDED: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    **{"add": np.add, "accumulate": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "negative": np.negative, "abs": np.abs},
    **{"shift_left": np.left_shift, "shift_right": np.right_shift, "rest": np.fmod, "trunc": np.trunc},
    "quotient": lambda a, b: (a - np.fmod(a, b)) // b,
}


class Builder:
    """``place`` says where in a user's source the statements come from."""

    def __init__(self) -> None:
        self.block, self.place = Block(), ""
        self.is_fast = False  # whether the user has allowed arithmetic to be rearranged
        self.writes = 0  # counts the statements that may have changed memory
        self._known: ChainMap[Hashable, Atom] = ChainMap()
        self._loaded: dict[Hashable, Atom] = {}

    def add(self, statement: Statement) -> None:
        self.block.statements.append(statement)
        if not isinstance(statement, Compute | Load | Index | Allocate | If | Fail):
            self.writes += 1
            self._loaded.clear()

    def take(self) -> Block:
        """The statements so far, which it then forgets."""
        taken, self.block, self._known, self._loaded = self.block, Block(), ChainMap(), {}
        return taken

    @contextlib.contextmanager
    def within(self, block: Block, is_loop: bool = False) -> Iterator[Block]:
        """A scope that builds an inner block."""
        outer, writes = (self.block, self._known, self._loaded), self.writes
        self.block, self._known, self._loaded = block, self._known.new_child(), {} if is_loop else dict(self._loaded)
        try:
            yield block
        finally:
            self.block, self._known, self._loaded = outer
            if self.writes != writes:
                self._loaded.clear()

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """A scope that leaves nothing behind if it raises."""
        count, known = len(self.block.statements), self._known.maps[0]
        entries = len(known)
        try:
            yield
        except Exception:
            del self.block.statements[count:]
            for key in list(known)[entries:]:
                del known[key]
            self._loaded.clear()
            raise

    def arithmetic(self, name: str, left: Operand, right: Operand) -> Atom:
        """A Python number takes the other operand's type."""
        like = left if isinstance(left, Atom) else right
        assert isinstance(like, Atom)
        a, b = (x if isinstance(x, Atom) else constant(x, like.type) for x in (left, right))
        assert a.type == b.type, f"{name} of {a.type} and {b.type}"
        return self.compute(name, (a, b), BOOL if name in COMPARISONS else a.type)

    def compute(self, name: Any, args: Sequence[Atom], type: DType) -> Atom:
        if name in _FOLDED and all(isinstance(x, Const) for x in args):
            with np.errstate(all="ignore"):
                return constant(_FOLDED[name](*(x.type.type(value_of(x)) for x in args)), type)
        if (simpler := _simplified(name, args)) is not None:
            return simpler
        if self.is_fast and name == "add" and type.kind == "f":
            name = "accumulate"
        return self.once((name, *args, type), lambda out: Compute((out,), tuple(args), name), type)

    def once(self, key: Hashable, make: Callable[[Var], Statement], type: DType) -> Atom:
        """The result of a statement, which is added unless an equal one has been."""
        if key not in self._known:
            self.add(make(out := Var(type)))
            self._known[key] = out
        return self._known[key]

    def load(self, base: Atom, index: Atom, type: DType) -> Atom:
        if (base, index, type) not in self._loaded:
            self.add(Load((out := Var(type),), (base, index)))
            self._loaded[base, index, type] = out
        return self._loaded[base, index, type]


def _simplified(name: Any, args: Sequence[Atom]) -> Atom | None:
    """Only what changes no bit, not even the sign of a zero."""
    if name == "select":
        condition, chosen, other = args
        if (chosen, other) == (TRUE, FALSE):
            return condition
        return chosen if condition is TRUE or chosen is other else other if condition is FALSE else None
    if len(args) != 2 or not isinstance(name, str):
        return None
    (a, b), is_whole = args, not args[0].is_float
    for x, other in ((a, b), (b, a)):
        number = value_of(x)
        if (name == "mul" and number == 1) or (name == "add" and is_whole and number == 0):
            return other
        if name == "mul" and is_whole and number == 0:
            return x
        if name in ("and", "or") and x.type == BOOL and number is not None:
            return other if number == (name == "and") else x
    if is_whole and name == "sub" and (a is b or value_of(b) == 0):
        return constant(0, a.type) if a is b else a
    if is_whole and a is b and name in COMPARISONS:
        return TRUE if name in ("equal", "at_most") else FALSE
    return None


@contextlib.contextmanager
def building() -> Iterator[Builder]:
    """A scope with a new builder."""
    outer, active.builder = getattr(active, "builder", None), Builder()
    try:
        yield active.builder
    finally:
        active.builder = outer


def builder() -> Builder:
    """This thread's."""
    return active.builder


def value_of(x: object) -> Any:
    """A constant's value, or else ``None``."""
    return x.value if isinstance(x, Const) else None


def whole(x: Operand) -> Atom:
    """An int64."""
    return cast(x, I64)


def cast(x: Operand, type: DType) -> Atom:
    """A number in another type. Floats are truncated, and any but zero is true."""
    if not isinstance(x, Atom):
        return constant(x, type)
    if x.type == type:
        return x
    if isinstance(x, Const) and (type.kind == "f" or math.isfinite(x.value)):
        return constant(x.value, type)
    return unequal(x, 0) if type == BOOL else builder().compute("cast", (x,), type)


def call(name: Any, first: Atom, *others: Operand) -> Atom:
    """A function whose operands and result have one type."""
    return builder().compute(name, (first, *(cast(x, first.type) for x in others)), first.type)


def equal(a: Operand, b: Operand) -> Atom:
    return builder().arithmetic("equal", a, b)


def unequal(a: Operand, b: Operand) -> Atom:
    return builder().arithmetic("unequal", a, b)


def select(condition: Atom, chosen: Operand, other: Operand) -> Atom:
    """One of two numbers that have both been computed. Two Python numbers are int64."""
    type = next((x.type for x in (chosen, other) if isinstance(x, Atom)), I64)
    return builder().compute("select", (condition, cast(chosen, type), cast(other, type)), type)


def larger(a: Atom, b: Operand) -> Atom:
    """Python's ``max``, which keeps its first argument beside a NaN or a tie."""
    return select(a < b, b, a)


def smaller(a: Atom, b: Operand) -> Atom:
    """Python's ``min``."""
    return select(a > b, b, a)


def product_of(sizes: Sequence[Atom]) -> Atom:
    """From the last size to the first, so that strides share their parts."""
    total: Atom = ONE
    for size in reversed(sizes):
        total = total * size
    return total


def load(base: Atom, index: Operand, type: DType) -> Atom:
    return builder().load(base, whole(index), type)


def store(base: Atom, index: Operand, value: Atom, is_first: bool = False, adds: bool = False) -> None:
    builder().add(Store((), (base, whole(index), value), is_first, adds))


def assign(target: Var, value: Atom) -> None:
    """Give a variable a value, perhaps not for the first time."""
    builder().add(Compute((target,), (value,), "copy"))


def allocate(nbytes: Operand, is_zeroed: bool = False, holds_buffers: bool = False) -> Var:
    builder().add(Allocate((out := Var(BUFFER),), (whole(nbytes),), is_zeroed or holds_buffers, holds_buffers))
    return out


def serve(command: Command, *args: Operand, gives: DType = I64) -> Var:
    """Ask something of the heap."""
    atoms = tuple(x if isinstance(x, Atom) else whole(x) for x in args)
    builder().add(Service((out := Var(gives),), atoms, command))
    return out


def address_of(buffer: Atom, offset: Atom = ZERO, type: DType = F64) -> Atom:
    """Where an element is."""
    return builder().compute("address", (buffer,), I64) + offset * type.itemsize


def checked_index(index: Atom, size: Atom, message: str = "index {} is out of bounds for an axis of size {}") -> Atom:
    """An index in ``[0, size)``, from one that may count from the end."""
    if isinstance(index, Const) and isinstance(size, Const) and -size.value <= index.value < size.value:
        return constant(index.value % size.value, I64)
    site = Site("IndexError", message, builder().place)
    checked = builder().once(("index", index, size), lambda out: Index((out,), (index, size), site), I64)
    return index if isinstance(index, Const) and index.value >= 0 else checked


def fail(error: type[BaseException], message: str, *values: Atom) -> None:
    builder().add(Fail((), values, Site(error.__name__, message, builder().place)))


def require(condition: Atom, error: type[BaseException], message: str, *values: Atom) -> None:
    """Fail unless a condition holds."""
    if condition is not TRUE:
        when(~condition, lambda: fail(error, message, *values))


def choose(condition: Atom, then: Callable[[], Sequence[Atom]], otherwise: Callable[[], Sequence[Atom]]) -> list[Atom]:
    """The results of one of two functions, of which only the chosen one runs."""
    if isinstance(condition, Const):
        return list(then() if condition.value else otherwise())
    blocks = Block(), Block()
    for block, function in zip(blocks, (then, otherwise), strict=True):
        with builder().within(block):
            block.yields = tuple(function())
    outs = tuple(Var(x.type) for x in blocks[0].yields)
    builder().add(If(outs, (condition,), *blocks))
    return list(outs)


def when(condition: Atom, action: Callable[[], object]) -> None:
    def then() -> list[Atom]:
        action()
        return []

    choose(condition, then, list)


def fold(count: Atom, initial: Sequence[Atom], turn: Callable[..., Sequence[Atom]]) -> list[Atom]:
    """The last of the values that ``turn(i, *values)`` gives, for ``i`` from 0 up to a count that is not negative."""
    if count is ONE:
        return list(turn(ZERO, *initial))
    counter, parameters = Var(I64), tuple(Var(x.type) for x in initial)
    with builder().within(Block(), is_loop=True) as body:
        body.yields = (TRUE, *turn(counter, *parameters))
    outs = tuple(Var(x.type) for x in initial)
    builder().add(Loop((Var(I64), *outs), (count, *initial), counter, parameters, body))
    return list(outs)


def fold_over(shape: Sequence[Atom], initial: Sequence[Atom], turn: Callable[..., Sequence[Atom]]) -> list[Atom]:
    """``fold`` over the indices of a shape, which ``turn`` gets as a tuple."""

    def nested(index: tuple[Atom, ...], values: Sequence[Atom]) -> Sequence[Atom]:
        if len(index) == len(shape):
            return turn(index, *values)
        return fold(shape[len(index)], values, lambda i, *inner: nested((*index, i), inner))

    return list(nested((), initial))


def for_each(shape: Sequence[Atom], action: Callable[[tuple[Atom, ...]], object]) -> None:
    """Do something at each index of a shape."""

    def turn(index: tuple[Atom, ...]) -> list[Atom]:
        action(index)
        return []

    fold_over(shape, (), turn)
