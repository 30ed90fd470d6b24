"""Python's own functions, and the methods of lists."""

import ast
import functools
import math
from collections.abc import Callable, Hashable

import numpy as np

from gradloom.engine.procedures.building import builder, call, cast, fold, larger, product_of, require, smaller
from gradloom.engine.procedures.syntax import ONE, ZERO, Atom, Block, Var

from ..arrays import applied, as_shape
from ..context import Unreadable
from ..indexing import count_between
from ..numbers import (
    ADD,
    LARGER,
    OF_NUMBERS,
    OPERATORS,
    SMALLER,
    UFUNCS,
    Function,
    as_integer,
    as_users_integer,
    number,
)
from ..sequences import append, clear, extend, insert, items_of, new_list, pop, reverse
from ..values import Items, ListOf, Position, Value, described
from .tables import MAKING_LISTS, METHODS, stands_for


@stands_for(range)
def range_(first: Value, stop: Value = None, step: Value = ONE) -> Items:
    start, stop, step = (
        as_integer(x, "a bound of range") for x in ((ZERO, first, step) if stop is None else (first, stop, step))
    )
    return Items(count_between(start, stop, step), lambda i: as_users_integer(start + i * step), is_pure=True)


@stands_for(len)
def len_(items: Value) -> Atom:
    return as_users_integer(items.shape[0] if getattr(items, "shape", ()) else items_of(items).count)


@stands_for(zip)
def zip_(*sequences: Value) -> Value:
    if all(isinstance(each, tuple) for each in sequences):
        return tuple(zip(*sequences, strict=False))
    columns = list(map(items_of, sequences))
    return Items(
        functools.reduce(smaller, [each.count for each in columns]), lambda i: tuple(each.at(i) for each in columns)
    )


@stands_for(enumerate)
def enumerate_(sequence: Value, start: Value = ZERO) -> Value:
    first = as_integer(start, "the start")
    if isinstance(sequence, tuple):
        return tuple((as_users_integer(first + i), item) for i, item in enumerate(sequence))
    items = items_of(sequence)
    return Items(items.count, lambda i: (as_users_integer(first + i), items.at(i)))


@stands_for(reversed)
def reversed_(sequence: Value) -> Value:
    if isinstance(sequence, tuple):
        return sequence[::-1]
    items = items_of(sequence)
    return Items(items.count, lambda i: items.at(items.count - 1 - i), items.is_pure)


def unravelled(position: Atom, shape: Position) -> Position:
    """The index of the element at a position in C order."""
    index: list[Atom] = []
    for size in shape[:0:-1]:
        index.insert(0, call("rest", position, larger(size, 1)))
        position = call("quotient", position, larger(size, 1))
    return (position, *index) if shape else ()


@stands_for(np.ndindex)
def ndindex(*sizes: Value) -> Items:
    shape = as_shape(sizes[0] if len(sizes) == 1 else sizes)
    return Items(product_of(shape), lambda i: unravelled(i, shape))


def _folded(function: Function, items: Value, start: Atom | None = None) -> Atom:
    if isinstance(items, tuple):
        numbers = [*([] if start is None else [start]), *items]
        if not numbers or not all(isinstance(x, Atom) for x in numbers):
            raise Unreadable("only numbers can be compared or added like this")
        return functools.reduce(function.__call__, numbers)
    source = items_of(items)
    with builder().within(Block()):
        sample = source.at(Var(ZERO.type))
    if not isinstance(sample, Atom):
        raise Unreadable(f"only numbers can be compared or added like this, not {described(sample)}")
    if start is None:
        require(source.count > 0, ValueError, "an empty sequence has no extreme")
        start = source.at(ZERO)
    type = function.operand_type([sample.type, start.type], False)
    return fold(source.count, [cast(start, type)], lambda i, total: [function(total, source.at(i))])[0]


@stands_for(max)
def max_(first: Value, *others: Value) -> Atom:
    return _folded(LARGER, (first, *others) if others else first)


@stands_for(min)
def min_(first: Value, *others: Value) -> Atom:
    return _folded(SMALLER, (first, *others) if others else first)


@stands_for(sum)
def sum_(items: Value, start: Value = None) -> Atom:
    return _folded(ADD, items, number(0) if start is None else start)


@stands_for(math.hypot)
def hypot(*numbers: Value) -> Atom:
    return _folded(OF_NUMBERS[math.hypot], numbers)


@stands_for(math.log)
def log(x: Value, base: Value = None) -> Value:
    logarithms = [applied(UFUNCS[np.log], each) for each in (x, base) if each is not None]
    return logarithms[0] if base is None else applied(OPERATORS[ast.Div], *logarithms)


@stands_for(abs)
def abs_(x: Value) -> Value:
    return applied(UFUNCS[np.absolute], x)


@stands_for(pow)
def pow_(x: Value, y: Value) -> Value:
    return applied(OPERATORS[ast.Pow], x, y)


@stands_for(divmod)
def divmod_(x: Value, y: Value) -> Value:
    return applied(OPERATORS[ast.FloorDiv], x, y), applied(OPERATORS[ast.Mod], x, y)


@stands_for(slice)
def slice_(*bounds: Value) -> slice:
    return slice(*bounds)


@stands_for(tuple)
def tuple_(items: Value) -> Value:
    if not isinstance(items, tuple):
        raise Unreadable("the length of a tuple must be a constant")
    return tuple(items)


@stands_for(list)
def list_(origin: Hashable, items: Value = ()) -> ListOf:
    return extend(new_list(origin), items)


def _of_lists(action: Callable[..., Value]) -> Callable[..., Value]:
    def method(items: Value, *arguments: Value) -> Value:
        if not isinstance(items, ListOf):
            raise Unreadable(f"{described(items)} has no such method")
        result = action(items, *arguments)
        return None if action is extend else result

    return method


MAKING_LISTS.add(list)
METHODS |= {action.__name__: _of_lists(action) for action in (append, extend, insert, pop, reverse, clear)}


def add_numbas_own() -> None:
    """Its parallel range is a range here. Elementwise functions are read without importing it."""
    import numba

    stands_for(numba.prange)(range_)
    stands_for(numba.literal_unroll, numba.literally)(lambda value: value)
    stands_for(numba.typed.List, numba.typed.List.empty_list)(_typed_list)
    MAKING_LISTS.update((numba.typed.List, numba.typed.List.empty_list))


def _typed_list(origin: Hashable, items: Value = ()) -> ListOf:
    return list_(origin, items if isinstance(items, tuple | ListOf | Items) or hasattr(items, "at") else ())
