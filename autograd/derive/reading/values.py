"""What a name can stand for while a function is read.

A number is an atom, and a tuple or a slice is Python's own, of such values. Anything that is not listed here, such as
a module, a dtype or a string, is known at reading and stands for itself.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from gradloom.engine.launch import DType
from gradloom.engine.procedures.building import load, product_of
from gradloom.engine.procedures.syntax import Atom

Value: TypeAlias = Any
Position = tuple[Atom, ...]


@dataclass(frozen=True, eq=False)
class View:
    """An array: a window on a buffer. Without ``steps`` it is contiguous."""

    buffer: Atom
    offset: Atom
    shape: Position
    dtype: DType
    steps: Position | None = None
    is_writable: bool = True

    @property
    def strides(self) -> Position:
        """In elements."""
        return self.steps or tuple(product_of(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    @property
    def sources(self) -> tuple[View, ...]:
        return (self,)

    def place(self, index: Sequence[Atom]) -> Atom:
        """Where in its buffer an element is."""
        return sum((i * stride for i, stride in zip(index, self.strides, strict=True)), self.offset)

    def at(self, index: Sequence[Atom]) -> Atom:
        return load(self.buffer, self.place(index), self.dtype)


@dataclass(frozen=True, eq=False)
class Lazy:
    """An array within an expression, whose elements are computed where they are used.

    An element comes from those at its own index in the ``sources``, unless their offset is ``None``.
    """

    shape: Position
    dtype: DType
    at: Callable[[Sequence[Atom]], Atom]
    sources: tuple[View, ...]


Array = View | Lazy


@dataclass(frozen=True, eq=False)
class ListOf:
    """A list. An item's floats, integers and buffers each go in a column of their own, which a cell points to."""

    sizes: Atom  # a buffer with its length and its capacity
    cells: Position
    origin: Hashable  # which decides the form of its items


@dataclass(frozen=True, eq=False)
class Items:
    """What ``range``, ``zip`` and their kin give."""

    count: Atom
    at: Callable[[Atom], Value]
    is_pure: bool = False  # whether its items do not depend on when they are asked for


@dataclass(frozen=True, eq=False)
class Held:
    """A value that only Numba's code can look into, at some bytes from the start of a buffer."""

    cell: Atom
    offset: Atom
    kind: Any  # its type in Numba


@dataclass(frozen=True, eq=False)
class Maybe:
    """A value that is ``None`` on some paths."""

    is_there: Atom
    value: Value


@dataclass(frozen=True, eq=False)
class Method:
    owner: Value
    name: str


@dataclass(frozen=True, eq=False)
class Unusable:
    """What a name holds where it has not been set, or has been set to things that cannot be joined."""

    reason: str


UNSET = Unusable("is not set yet")


def is_known(value: Value) -> bool:
    """Whether it stands for itself."""
    return not isinstance(value, Atom | View | Lazy | ListOf | Items | Held | Maybe | Method | tuple | slice)


def like_tuple(pattern: tuple[Value, ...], items: Sequence[Value]) -> tuple[Value, ...]:
    """A tuple or a named tuple."""
    return tuple.__new__(type(pattern), items)


def described(value: Value) -> str:
    """For a message."""
    if isinstance(value, Array):
        return f"a {value.dtype} array with {len(value.shape)} axes"
    names = {Atom: "a number", tuple: "a tuple", ListOf: "a list", Items: "an iterator", Held: "an object"}
    return next((name for kind, name in names.items() if isinstance(value, kind)), type(value).__name__)
