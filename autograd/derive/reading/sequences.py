"""Lists, and going through anything that has items."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from gradloom.engine.launch import DType
from gradloom.engine.procedures.building import (
    allocate,
    builder,
    cast,
    checked_index,
    equal,
    for_each,
    larger,
    load,
    require,
    select,
    smaller,
    store,
    when,
    whole,
)
from gradloom.engine.procedures.syntax import BUFFER, F64, I64, NO_BUFFER, ONE, ZERO, Atom, Block, Const, If, Var

from .arrays import constant_array, new_array, settled, write
from .context import Unreadable, reading
from .indexing import get_item, slice_range
from .joining import Joining, form_of, with_atoms
from .numbers import as_integer
from .values import UNSET, Array, Items, ListOf, Position, Unusable, Value, View, described

_COLUMNS = (F64, I64, BUFFER)
_LENGTH, _CAPACITY = 0, 1


def _column_of(type: DType) -> int:
    return 0 if type.kind == "f" else 2 if type == BUFFER else 1


def new_list(origin: Hashable, items: Sequence[Value] = ()) -> ListOf:
    """``origin`` says where it is made, and is the same whenever the function is read again."""
    made = ListOf(allocate(16, is_zeroed=True), tuple(allocate(8, holds_buffers=True) for _ in _COLUMNS), origin)
    for cell in made.cells:
        store(cell, 0, NO_BUFFER, is_first=True)
    for item in items:
        append(made, item)
    return made


def holds_numbers(items: ListOf) -> bool:
    """Whether an array could stand for it."""
    form = form_of(items.origin).form
    return form is UNSET or isinstance(form, Atom)


def length(items: ListOf) -> Atom:
    return load(items.sizes, _LENGTH, I64)


def _layout(items: ListOf) -> list[list[Var]]:
    """The variables of an item's form that go in each column."""
    form = form_of(items.origin)
    if isinstance(form.form, Unusable) and form.form is not UNSET:
        raise Unreadable(f"an item of this list {form.form.reason}")
    variables = form.variables()
    return [[var for var in variables if _column_of(var.type) == column] for column in range(len(_COLUMNS))]


def _places(items: ListOf, position: Atom) -> Iterator[tuple[Var, Atom, Atom, DType]]:
    for cell, type, variables in zip(items.cells, _COLUMNS, _layout(items), strict=True):
        for i, var in enumerate(variables):
            yield var, load(cell, 0, BUFFER), position * len(variables) + i, type


def _item_at(items: ListOf, position: Atom) -> Value:
    found = {var: cast(load(column, at, type), var.type) for var, column, at, type in _places(items, position)}
    form = form_of(items.origin).form
    return cast(0, F64) if form is UNSET else with_atoms(form, lambda x: found.get(x, x))  # type: ignore[call-overload]


def _put(items: ListOf, position: Atom, value: Value) -> None:
    form = form_of(items.origin)
    atoms = form.joining.pairs(form.form, value)
    for var, column, at, type in list(_places(items, position)):
        store(column, at, cast(atoms[var], type))
    reading().writes += 1


def append(items: ListOf, value: Value) -> None:
    form_of(items.origin).widen(value := settled(value))
    count, layout = length(items), _layout(items)

    def grow() -> None:
        capacity = 2 * count + 4
        store(items.sizes, _CAPACITY, capacity)
        for cell, type, variables in zip(items.cells, _COLUMNS, layout, strict=True):
            if variables:
                old, new = (
                    load(cell, 0, BUFFER),
                    allocate(capacity * (8 * len(variables)), holds_buffers=type == BUFFER),
                )
                for_each([count * len(variables)], lambda at: store(new, at[0], load(old, at[0], type), True))  # noqa: B023
                store(cell, 0, new)

    when(equal(count, load(items.sizes, _CAPACITY, I64)), grow)
    _put(items, count, value)
    store(items.sizes, _LENGTH, count + 1)


def extend(items: ListOf, more: Value) -> ListOf:
    if isinstance(more, tuple):
        for item in more:
            append(items, item)
    else:
        source = items_of(more)
        for_each([source.count], lambda index: append(items, source.at(index[0])))
    return items


def pop(items: ListOf, position: Value = None) -> Value:
    at = _position(items, whole(-1) if position is None else position)
    value, count = _item_at(items, at), length(items) - 1
    for_each([count - at], lambda index: _put(items, at + index[0], _item_at(items, at + index[0] + 1)))
    store(items.sizes, _LENGTH, count)
    return value


def insert(items: ListOf, position: Value, value: Value) -> None:
    count, given = length(items), as_integer(position, "an index")
    at = smaller(larger(select(given < 0, given + count, given), 0), count)
    append(items, value := settled(value))
    for_each([count - at], lambda index: _put(items, count - index[0], _item_at(items, count - index[0] - 1)))
    _put(items, at, value)


def clear(items: ListOf) -> None:
    store(items.sizes, _LENGTH, ZERO)


def reverse(items: ListOf) -> None:
    old, last = extend(new_list(items.origin), items), length(items) - 1
    for_each([length(items)], lambda index: _put(items, index[0], _item_at(old, last - index[0])))


def _position(items: ListOf, key: Value) -> Atom:
    return checked_index(as_integer(key, "an index"), length(items), "index {} is out of range for a list of {} items")


def list_item(items: ListOf, key: Value) -> Value:
    """An item, or a new list."""
    if not isinstance(key, slice):
        return _item_at(items, _position(items, key))
    first, step, count = slice_range(key, length(items))
    return extend(new_list(items.origin), Items(count, lambda i: _item_at(items, first + i * step)))


def set_list_item(items: ListOf, key: Value, value: Value) -> None:
    form_of(items.origin).widen(value := settled(value))
    _put(items, _position(items, key), value)


def tuple_item(items: tuple[Value, ...], key: Value) -> Value:
    """At any position if the items are alike, and else at a constant one."""
    if isinstance(key, slice):
        bounds = [x if x is None else as_integer(x, "a slice's bound") for x in (key.start, key.stop, key.step)]
        if not all(x is None or isinstance(x, Const) for x in bounds):
            raise Unreadable("a tuple can only be sliced by constants")
        return items[slice(*(x.value if isinstance(x, Const) else None for x in bounds))]
    position = as_integer(key, "an index")
    if isinstance(position, Const):
        if position.value not in range(-len(items), len(items)):
            raise Unreadable(f"a tuple of {len(items)} items has none at {position.value}")
        return items[position.value]
    if items and all(isinstance(item, Const) for item in items):
        return get_item(constant_array(np.array([item.type.type(item.value) for item in items])), position)
    return _chosen(settled(items), checked_index(position, whole(len(items))), 0)


def _chosen(items: Sequence[Value], position: Atom, first: int) -> Value:
    if len(items) == 1:
        return items[0]
    half, joining, blocks = len(items) // 2, Joining(shares=True), (Block(), Block())
    is_early, options = position < first + half, []
    for block, part, start in zip(blocks, (items[:half], items[half:]), (first, first + half), strict=True):
        with builder().within(block):
            options.append(_chosen(part, position, start))
    if isinstance(form := joining.value(*options), Unusable):
        raise Unreadable(f"the tuple's item {form.reason}")
    for block, option in zip(blocks, options, strict=True):
        with builder().within(block):
            pairs = joining.pairs(form, option)
            block.yields = tuple(pairs.values())
    builder().add(If(tuple(pairs), (is_early,), *blocks))
    return form


def items_of(value: Value) -> Items:
    """What a loop over something goes through."""
    if isinstance(value, Items):
        return value
    if isinstance(value, Array) and value.shape:
        array = settled(value)
        return Items(array.shape[0], lambda i: get_item(array, i))
    if isinstance(value, ListOf):
        return Items(length(value), lambda i: list_item(value, i))
    if isinstance(value, tuple):
        items = settled(value)
        return Items(whole(len(items)), lambda i: tuple_item(items, i) if items else cast(0, F64))
    raise Unreadable(f"{described(value)} has no items to go through")


def as_array(value: Value, dtype: DType | None = None) -> Array:
    """An array, or a new one from a number or from nested lists and tuples."""
    if isinstance(value, Array):
        return value
    shape, found = _extent(value)
    array = new_array(shape, dtype or found)
    _fill(array, value)
    return array


def as_operand(value: Value) -> Value:
    """A list or a tuple as an array, and anything else as it is."""
    return as_array(value) if isinstance(value, ListOf | tuple) else value


def _extent(value: Value) -> tuple[Position, DType]:
    if isinstance(value, Atom | Array):
        return ((), value.type) if isinstance(value, Atom) else (value.shape, value.dtype)
    if isinstance(value, tuple):
        parts = list(map(_extent, value)) or [((), F64)]
        return (whole(len(value)), *parts[0][0]), np.result_type(*(dtype for _, dtype in parts))
    items = items_of(value)
    with builder().within(Block()):  # the form of an item, of which there may be none
        inner, dtype = _extent(items.at(Var(I64)))
    return (items.count, *(_extent(items.at(ZERO))[0] if inner else ())), dtype


def _fill(array: View, value: Value) -> None:
    if isinstance(value, Atom | Array):
        for ours, theirs in zip(array.shape, value.shape if isinstance(value, Array) else (), strict=True):
            require(equal(ours, theirs), ValueError, "the items of an array have the lengths {} and {}", ours, theirs)
        write(array, value)
        return
    if not array.shape:
        raise Unreadable("the items of an array must be nested alike")
    count = whole(len(value)) if isinstance(value, tuple) else items_of(value).count
    require(
        equal(count, array.shape[0]),
        ValueError,
        "the items of an array have the lengths {} and {}",
        count,
        array.shape[0],
    )

    def row(i: Atom) -> View:
        return View(array.buffer, array.offset + i * array.strides[0], array.shape[1:], array.dtype)

    if isinstance(value, tuple):
        for i, item in enumerate(value):
            _fill(row(whole(i)), item)
    else:
        items = items_of(value)
        for_each([count], lambda index: _fill(row(index[0]), items.at(index[0])))


def is_true(value: Value) -> Atom:
    """As ``if`` sees it."""
    if isinstance(value, Array):
        for size in value.shape:
            require(equal(size, ONE), ValueError, "the truth of an array with an axis of size {} is ambiguous", size)
        value = value.at([ZERO] * len(value.shape))
    elif isinstance(value, ListOf | Items):
        value = items_of(value).count
    elif value is None or isinstance(value, tuple | str):
        value = whole(bool(value))
    if not isinstance(value, Atom):
        raise Unreadable(f"{described(value)} is not a condition")
    return cast(value, np.dtype(bool))
