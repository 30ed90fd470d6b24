"""The kinds of a call's arguments, which decide its procedure. Their values reach that as words.

The arrays and numbers among them are its *inputs*, in order. An array is its address and its sizes.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.launch import DType
from gradloom.engine.procedures.building import cast, load, whole
from gradloom.engine.procedures.syntax import F64, I64, ONE, WORDS, ZERO, Atom

from .reading.arrays import borrowed
from .reading.expressions import from_python
from .reading.sequences import extend, new_list
from .reading.values import Held, Value, View


class InMemory(NamedTuple):
    """A contiguous array, or with no axes a number."""

    dtype: DType
    is_single: tuple[bool, ...]  # for each axis, whether its size is 1
    is_output: bool = False  # whether it is a kernel's, which is written where it is


class InWord(NamedTuple):
    """A number that is never differentiated."""

    dtype: DType


class Within(NamedTuple):
    """An array on the memory of an earlier input. Its own input holds its offset, its sizes and its strides."""

    base: int
    ndim: int


class Same(NamedTuple):
    """An earlier input again."""

    position: int


class Nest(NamedTuple):
    kind: type  # a tuple's class, or ``list``
    items: tuple[Kind, ...]


class Numbers(NamedTuple):
    """A list of numbers, which comes as an array."""

    array: InMemory


class Known(NamedTuple):
    """What is compiled in, such as ``None``, a string or a function."""

    value: Any


class Object(NamedTuple):
    """What only Numba can look into. Its input is the address at which Numba holds it."""

    kind: Any


Kind = InMemory | InWord | Within | Same | Nest | Numbers | Known | Object


def in_memory(shape: Sequence[int], dtype: DType, is_output: bool = False) -> InMemory:
    return InMemory(dtype, tuple([size == 1 for size in shape]), is_output)


def is_compiled_in(value: object) -> bool:
    """Whether an argument is ``Known``."""
    return value is None or isinstance(value, str | type | np.dtype | np.ufunc) or hasattr(value, "__wrapped__")


def is_numbas_list(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("numba.typed"), "List", ()))


class Words:
    """Reads a procedure's words, one after another."""

    def __init__(self) -> None:
        self.count = 0
        self.inputs: list[View | None] = []  # nothing for a number in a word

    def next(self, type: DType = I64) -> Atom:
        self.count += 1
        return load(WORDS, self.count - 1, type)

    def array(self, kind: InMemory) -> View:
        address, sizes = self.next(), [self.next() for _ in kind.is_single]
        shape = tuple(ONE if is_single else size for size, is_single in zip(sizes, kind.is_single, strict=True))
        return borrowed(address, shape, kind.dtype, kind.is_output)

    def address(self, ndim: int) -> tuple[Atom, list[Atom]]:
        """An array's address and its sizes, as they are."""
        return self.next(), [self.next() for _ in range(ndim)]

    def value(self, kind: Kind, origin: Hashable = ()) -> Value:
        """An argument, as the function is to see it."""
        match kind:
            case InMemory():
                self.inputs.append(view := self.array(kind))
                return view if view.shape or kind.is_output else view.at(())
            case InWord(dtype):
                self.inputs.append(None)
                return cast(self.next(F64 if dtype.kind == "f" else I64), dtype)
            case Within(position, ndim):
                base, geometry = self.inputs[position], self.value(InMemory(I64, (False,)))
                assert base
                offset, *sizes = (geometry.at([whole(i)]) for i in range(1 + 2 * ndim))
                return View(base.buffer, offset, tuple(sizes[:ndim]), base.dtype, tuple(sizes[ndim:]))
            case Same(position):
                return self.inputs[position]
            case Nest(nest, kinds):
                items = [self.value(item, (origin, i)) for i, item in enumerate(kinds)]
                return new_list(origin, items) if nest is list else tuple.__new__(nest, items)
            case Numbers(array):
                return extend(new_list(origin), self.value(array))
            case Object(numba_type):
                self.inputs.append(None)
                return Held(borrowed(self.next(), (ZERO,), I64, is_in_place=True).buffer, ZERO, numba_type)
        return from_python(kind.value)
