"""``gradloom.vmap``: a function of one item as a function of many."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradloom.autograd.batching import Item, batched, item_of
from gradloom.autograd.closures import closure_of
from gradloom.engine.errors import BAD_INPUT, BadType, BadValue, blame
from gradloom.graph.surroundings import left_unchanged
from gradloom.ops.core import Array, ops, store
from gradloom.ops.core.nesting import Branch, Nesting, flatten, regroup
from gradloom.ops.core.spec import as_axis
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.core.wrapper import Wrapper, rewrapper, unwrapped, write_mark
from gradloom.ops.shape.movement import axis_moved, reshaped

from .adopting import OURS, Company, Function, objects_in, on_our_arrays, warn_not_compiled
from .forms import Forms, until_settled

Axes = Any
"""An axis, ``None``, or a nest of those that is like the start of another nest."""


def _leaf_count(nesting: Nesting) -> int:
    return sum(map(_leaf_count, nesting.items)) if isinstance(nesting, Branch) else int(nesting is not None)


def _axis_of_each(axes: Axes, nesting: Nesting, what: str) -> list[int | None]:
    """An axis for each leaf of a nest."""
    if axes is None or isinstance(axes, int | np.integer):
        return [axes if axes is None else int(axes)] * _leaf_count(nesting)
    if not isinstance(axes, list | tuple | dict):
        raise BadType(f"{what} must be made of integers and None, not {axes!r}", "vmap")
    is_dict = isinstance(axes, dict)
    is_like = isinstance(nesting, Branch) and (nesting.kind is dict) == is_dict and len(nesting.items) == len(axes)
    if not is_like or (is_dict and set(axes) != set(nesting.keys)):  # type: ignore[union-attr]
        raise BadValue(f"{what} has {axes!r} for {regroup(nesting, iter(lambda: '...', None))}", "vmap")
    parts = [axes[key] for key in sorted(axes, key=repr)] if isinstance(axes, dict) else axes
    pairs = zip(parts, nesting.items, strict=True)  # type: ignore[union-attr]
    return [axis for part, item in pairs for axis in _axis_of_each(part, item, what)]


def _checked_axis(axis: int, ndim: int) -> int:
    try:
        return as_axis(axis, ndim)
    except BAD_INPUT as error:
        raise blame("vmap", error) from None


class _Call:
    """One call's arguments. ``stacks`` has the values of those that are mapped, with the items along the first axis."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], in_axes: Axes, size: int | None) -> None:
        leaves: list[Any] = []
        self.nesting = flatten((args, kwargs), leaves)
        self.company = Company(leaves)
        self.leaves = list(map(self.company.adopted, leaves))
        self.axes: dict[int, int] = {}  # by the places of the mapped leaves
        for i, axis in enumerate(_axis_of_each((in_axes, 0), self.nesting, "in_axes")):
            if axis is not None and not (isinstance(x := self.leaves[i], OURS) and x.ndim):
                raise BadValue(f"only an array that has axes can be mapped, not {x!r}; give it None in in_axes", "vmap")
            if axis is not None:
                self.axes[i] = _checked_axis(axis, self.leaves[i].ndim)
        self.stacks = [axis_moved(unwrapped(self.leaves[i]), axis, 0) for i, axis in self.axes.items()]
        sizes = {x.shape[0] for x in self.stacks} | (set() if size is None else {size})
        if len(sizes) != 1:
            cause = f"the mapped axes have different sizes, {sorted(sizes)}" if sizes else "no argument is mapped"
            raise BadValue(cause, "vmap")
        self.size = sizes.pop()

    def on_item(self, function: Function, rows: Sequence[Array]) -> Any:
        leaves = list(self.leaves)
        for i, row in zip(self.axes, rows, strict=True):
            leaves[i] = rewrapper(leaves[i])(row)
        args, kwargs = regroup(self.nesting, iter(leaves))
        return function(*args, **kwargs)

    def write_back(self, position: int, contents: Array) -> None:
        """Give the owner of one of the stacks its new contents."""
        place, axis = list(self.axes.items())[position]
        owner, values = self.leaves[place], axis_moved(contents, 0, axis)
        if isinstance(owner, Wrapper):
            owner._store(values)
        else:
            store(values, owner)

    def all_at_once(self, function: Function, results: Forms) -> list[Item]:
        inputs = [item_of(x, True) for x in self.stacks]
        closure = closure_of(lambda rows: results.arrays_of(self.on_item(function, rows)), inputs)
        if any(i >= len(inputs) for i in closure.written):
            raise NeedsValues("every item writes to the same array")
        keys = closure.new_keys()
        mapped = [*[True] * len(inputs), *[False] * len(closure.free), *[True] * len(keys)]
        operands = [*self.stacks, *closure.free, *keys]
        items = batched(closure.body, operands, mapped, self.size)
        taken = [x for x in operands if isinstance(x, Array)]
        for i, item in enumerate(items):  # a result shares its storage with nothing
            items[i] = item._replace(array=item.array.copy()) if any(map(item.array._overlaps, taken)) else item
            taken.append(items[i].array)
        count = len(items) - len(closure.written)
        for position, item in zip(closure.written, items[count:], strict=True):
            self.write_back(position, item.for_all(self.size))
        return items[:count]

    def one_by_one(self, function: Function, results: Forms) -> list[Item]:
        """An item is a copy, so that what it is written with can be recorded."""
        found, written = [], [[] for _ in self.stacks]  # type: ignore[var-annotated]
        for i in range(self.size):
            rows = [reshaped(x[i], x.shape[1:]).copy() for x in self.stacks]
            marks = list(map(write_mark, rows))
            found.append(self.on_item(function, rows))
            for kept, row, mark in zip(written, rows, marks, strict=True):
                kept.append((row, write_mark(row) != mark))
        columns = zip(*until_settled(lambda: list(map(results.arrays_of, found))), strict=True)
        items = [Item(ops.stack(*column), True) for column in columns]
        for position, kept in enumerate(written):
            if any(has_changed for _, has_changed in kept):
                self.write_back(position, ops.stack(*[row for row, _ in kept]))
        return items


def vmap(fun: Function, in_axes: Axes = 0, out_axes: Axes = 0, *, axis_size: int | None = None) -> Function:
    """A function that gives ``fun``'s results for each index along an axis of its arguments, stacked along another.

    ``in_axes`` has an axis for each argument, or ``None`` for one that all items share; an axis may also stand for a
    whole nest. Keywords are mapped along their first axis. Each item draws random numbers of its own.
    """
    function = on_our_arrays(fun, "vmap")

    @functools.wraps(fun, updated=())
    def for_each(*args: Any, **kwargs: Any) -> Any:
        call = _Call(args, kwargs, in_axes, axis_size)
        results, reason = Forms("vmap", "the results", call.company), None
        try:
            with left_unchanged(fun, *objects_in(call.leaves)):
                items = until_settled(lambda: call.all_at_once(function, results))
        except NeedsValues as error:
            reason = error
        if reason:
            items = call.one_by_one(function, results)
            warn_not_compiled("vmap", fun, reason)
        arrays = []
        for item, form, axis in zip(
            items, results.forms or (), _axis_of_each(out_axes, results.nesting, "out_axes"), strict=True
        ):
            if axis is None and item.is_mapped:
                raise BadValue("out_axes has None for a result that may differ from item to item", "vmap")
            moved = None if axis is None else _checked_axis(axis, len(form.shape) + 1)
            arrays.append(item.array if moved is None else axis_moved(item.for_all(call.size), 0, moved))
        return call.company.handed_out(results.nest_of(arrays, True))

    return for_each
