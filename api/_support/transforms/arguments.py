"""A compiled function's arguments: as a key and as flat lists, and as the stand-ins that it is traced with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.autograd.tape import TAPE, Entry, Sink, TapeNode, new_variable, sink_of
from gradloom.graph.numbers import NUMBER_CLASSES, Ledger, value_of
from gradloom.graph.planning import standing
from gradloom.ops.core import Array, NDArray, Spec, modes
from gradloom.ops.core.caching import exact_key
from gradloom.ops.core.nesting import flatten
from gradloom.ops.core.trace import Trace, escaped
from gradloom.ops.core.unknown import NeedsValues

from .adopting import Company, is_numpys


class Static:
    """An argument that is handed to the function as it is. Each other value has a plan of its own."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, exact_key(value)
        try:
            hash(self._key)
        except TypeError:  # what it holds is watched, as a global's is
            self._key = id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key


class Arguments:
    """``arrays`` and ``numbers`` are what a plan takes. An array that has a gradient attached is followed by that."""

    __slots__ = ("arrays", "has_numpys", "leaves", "numbers", "owners")

    def __init__(self) -> None:
        self.leaves: list[Any] = []
        self.arrays: list[NDArray] = []
        self.numbers: list[float] = []
        self.owners: dict[int, Any] = {}  # the leaves of the arrays that are only copies, by their positions
        self.has_numpys = False

    def add(self, nest: Any) -> tuple[Any, ...]:
        """Take a nest's leaves, and give its key. The nesting comes first in that."""
        leaves, arrays, start = self.leaves, self.arrays, len(self.leaves)
        key: list[object] = [flatten(nest, leaves)]
        for x in leaves[start:] if start else leaves:
            kind = type(x)
            if kind is NDArray:
                array = x
            elif kind in NUMBER_CLASSES:
                self.numbers.append(x)
                key.append(kind)
                continue
            elif kind is xp.ndarray and x._array is not None:
                array = x._array
            elif isinstance(x, NDArray):  # a sparse one
                array = x
            elif (array := self._copied(x, key)) is None:
                continue
            if type(array) is not NDArray and not isinstance(array, NDArray):
                raise escaped()
            arrays.append(array)
            key += kind, array.spec
            if array._node is not None:
                is_live, has_history, sink = standing(array._node)
                key += is_live, has_history, sink and (sink.req, type(sink.grad))
                arrays += [sink.grad] if sink else []
        return tuple(key)

    def _copied(self, x: Any, key: list[object]) -> Any:
        """The values of a view or of NumPy's array, or ``None`` for what is no array."""
        if isinstance(x, Array):
            raise escaped()
        if not isinstance(x, xp.ndarray) and not is_numpys(x):
            key.append(x if type(x) is Static else Static(x))
            return None
        self.has_numpys |= is_numpys(x)
        ours = Company(self.leaves).adopted(x) if is_numpys(x) else x
        if isinstance(ours, Array):
            self.owners[len(self.arrays)] = x
            return ours
        with modes(recorder=TAPE):  # the function may record, and a view is read now
            values = ours._stored()
        key.append(ours._remaker())
        if ours is not x or values is not ours._memory():
            self.owners[len(self.arrays)] = x
        return values

    def overlap(self, written: Sequence[int], captured: Sequence[object]) -> bool:
        """Whether a write to some of the arrays would have to show in another, where either is only a copy."""
        originals = [self.owners.get(i, x) for i, x in enumerate((*self.arrays, *captured))]
        pairs = (
            (i, j) for i in written for j in range(len(originals)) if i != j and (i in self.owners or j in self.owners)
        )
        return any(_may_overlap(originals[i], originals[j]) for i, j in pairs)

    def write_back(self, position: int) -> None:
        """Let the owner of a copy have its new contents."""
        owner, values = self.owners[position], self.arrays[position]
        if isinstance(owner, np.ndarray):
            owner[...] = values.asnumpy().view(owner.dtype).reshape(owner.shape)
        else:
            owner._store(values)


def _may_overlap(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return type(a) is type(b) and np.shares_memory(a, b)
    if isinstance(a, xp.ndarray) and isinstance(b, xp.ndarray):
        return a._shares_memory(b)
    first, second = (x._memory() if isinstance(x, xp.ndarray) else x for x in (a, b))
    return first._overlaps(second)


def _entry_like(entry: Entry | None, spec: Spec) -> Entry | None:
    """One with the same standing, and nothing behind it."""
    if entry is None:
        return None
    is_live, has_history, _ = standing(entry)
    if not has_history:
        return new_variable(spec, is_live)
    return TapeNode("an argument", (None,), (spec,), (is_live,)), 0


class StandIns:
    """A new trace, and what the function gets in it for each of some arguments' leaves."""

    def __init__(self, arguments: Arguments, numbers_vary: bool) -> None:
        if any(x.stype != "default" for x in arguments.arrays):
            raise NeedsValues("it uses sparse arrays")
        entries = [_entry_like(x._node, x.spec) for x in arguments.arrays]  # before the trace begins
        self.trace, self.ledger = Trace(), Ledger()
        self.trace.notes_places = True
        self.arrays = list(map(self.trace.variable, [x.spec for x in arguments.arrays], entries))
        self.sinks: dict[int, Sink | None] = {}  # by the positions of the leaves' arrays
        self.leaves: list[Any] = []
        company, position = Company(arguments.leaves), 0
        for x in arguments.leaves:
            if type(x) in NUMBER_CLASSES:
                self.leaves.append(self.ledger.given(x))
            elif isinstance(x, NDArray | xp.ndarray) or is_numpys(x):
                ours, array = company.adopted(x), self.arrays[position]
                self.leaves.append(array if isinstance(ours, Array) else ours._remaker()(array))
                position += 1 + self._attach(position, sink_of(arguments.arrays[position]._node))
            else:
                self.leaves.append(x.value if type(x) is Static else x)
        if not numbers_vary:
            self.leaves = list(map(value_of, self.leaves))

    def _attach(self, position: int, theirs: Sink | None) -> bool:
        self.sinks[position] = ours = theirs and Sink(self.arrays[position + 1], theirs.req)  # type: ignore[arg-type]
        if ours:
            self.arrays[position]._node[0].sinks = {0: ours}
        return ours is not None
