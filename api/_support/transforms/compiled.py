"""A function's plan for one kind of call, with all that a call must do around the replay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.autograd import mark_variables
from gradloom.autograd.gradients import deliver
from gradloom.autograd.tape import TAPE, Sink, is_live, sink_of
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadType
from gradloom.graph.numbers import Varying, value_of
from gradloom.graph.places import MISSING, Place
from gradloom.graph.planning import GraphPlan, lock
from gradloom.graph.running import can_replay, replayed
from gradloom.graph.surroundings import Surroundings
from gradloom.ops.core import Array, dtypes, modes
from gradloom.ops.core.nesting import LEAF, Nesting, flatten, regroup
from gradloom.ops.core.record import Graph
from gradloom.ops.core.trace import Trace

from .adopting import OURS, Function
from .arguments import Arguments, StandIns, Static

Maker = Callable[[list[Any], Arguments, list[Any]], Any]
"""Gives one leaf of a result, from the replay's outputs, the call's arguments and the ledger's values."""

_CONSTANTS = (*dtypes.REAL, complex, str, bytes, type, np.generic, np.dtype, Context, range)


class Moves(Exception):
    """The function has changed some places of its surroundings, so those must be arguments and results."""

    def __init__(self, places: list[Place]) -> None:
        self.places = places


def _update(theirs: Any, ours: Any) -> Any:
    """Give a caller's list or dict, and those within it, the items that the function has left in its own."""
    if theirs is ours:
        return theirs
    if isinstance(theirs, dict) and isinstance(ours, dict):
        items = {key: _update(theirs.get(key), value) for key, value in ours.items()}
        theirs.clear()
        theirs.update(items)
        return theirs
    if isinstance(theirs, list | tuple) and isinstance(ours, type(theirs)):
        listed = [*map(_update, theirs, ours), *ours[len(theirs) :]]
        if isinstance(theirs, list):
            theirs[:] = listed
            return theirs
        return getattr(ours, "_make", tuple)(listed)
    return ours


class Compiled:
    """The function takes a nest of its positional arguments, its keywords, and what the moving places hold."""

    def __init__(
        self,
        function: Function,
        name: str,
        arguments: Arguments,
        nestings: Sequence[Nesting],
        moving: Sequence[Place],
        surroundings: Surroundings,
        numbers_vary: bool,
    ) -> None:
        """Raises ``Moves`` or ``NeedsValues`` if it cannot be made, and then the surroundings are to be restored."""
        self.name, self.moving, self.surroundings = name, moving, surroundings
        stand_ins = StandIns(arguments, numbers_vary)
        self.ledger, self._outputs, self._remakers = stand_ins.ledger, list[Array](), list[Any]()
        try:
            with modes(tracer=stand_ins.trace, operator=None):
                self._trace(function, stand_ins, nestings)
                self._note_gradients(stand_ins)
                is_recorded = any(y._node for y in self._outputs)
                graph = stand_ins.trace.graph(self._outputs)
        finally:
            self.ledger.is_open = False
        self._number_places = [self.ledger.places[number] for number in stand_ins.trace.borrowed]
        tracked = [x._node and is_live(x._node) for x in arguments.arrays] if is_recorded else None
        graph, delivered = self._with_gradients_as_outputs(stand_ins.trace, graph)
        with lock:
            self.plan = GraphPlan(stand_ins.trace, graph, tracked)
        self.plan.written += delivered
        self._outputs = []
        surroundings.accept_changes()

    def _trace(self, function: Function, stand_ins: StandIns, nestings: Sequence[Nesting]) -> None:
        leaves = iter(stand_ins.leaves)
        given = [regroup(nesting, leaves) for nesting in nestings]
        (args, kwargs), held = given[0], given[1] if self.moving else []
        originals = [place.get() for place in self.moving]
        try:
            for place, value in zip(self.moving, held, strict=True):
                place.set(value)
            result = function(*args, **kwargs)
            given[1:] = [[place.get() for place in self.moving]] if self.moving else []
        finally:
            for place, value in zip(self.moving, originals, strict=True):
                place.set(value)
        if places := self.surroundings.new_state():
            raise Moves(places)

        def is_static(x: object) -> bool:
            return any(x is leaf for leaf in stand_ins.leaves)

        after: list[Any] = []
        is_as_given = [flatten(nest, after, is_static) for nest in given] == list(nestings)
        self.changes_nests = not is_as_given or any(x is not y for x, y in zip(after, stand_ins.leaves, strict=True))
        results: list[Any] = []
        self._nesting = flatten((result, *given) if self.changes_nests else result, results, is_static)
        makers: dict[int, Maker] = {id(x): _given_leaf(i) for i, x in enumerate(stand_ins.leaves)}
        for x in results:
            if id(x) not in makers or (not isinstance(x, (*OURS, Varying)) and isinstance(x, _CONSTANTS)):
                makers[id(x)] = self._maker(x)
        self._makers = [makers[id(x)] for x in results]
        self._gives_outputs = len(self._outputs) == len(results) and not self.changes_nests  # as most functions do

    def _maker(self, x: Any) -> Maker:
        if isinstance(x, OURS):
            return _output(self._add_output(x))
        if (place := self.ledger.place_of(x)) is not None:
            return lambda outputs, arguments, numbers: numbers[place]
        if isinstance(x, np.ndarray):
            return lambda outputs, arguments, numbers: x.copy()
        if not isinstance(x, _CONSTANTS) and x is not MISSING:
            cause = f"{self.name} gives a {type(x).__name__}; return arrays and numbers in lists, tuples and dicts"
            raise BadType(cause, "jit")
        constant = value_of(x)
        return lambda outputs, arguments, numbers: constant

    def _add_output(self, x: Array | xp.ndarray) -> int:
        """It stays on the tape only if the function has left it there."""
        entry = (x if isinstance(x, Array) else x._memory())._node
        is_on_tape = entry is not None and not entry[0].freed_at
        with modes(recorder=TAPE if is_on_tape else None):
            self._outputs.append((x if isinstance(x, Array) else x._stored()).copy())
        if isinstance(x, xp.ndarray):
            self._remakers.append((len(self._outputs) - 1, x._remaker()))
        return len(self._outputs) - 1

    def _note_gradients(self, stand_ins: StandIns) -> None:
        """Those that the function has attached to its arguments, and those that its backward passes have reached."""
        self._attached: list[tuple[int, int, str]] = []
        self._reached: list[int] = []
        for position, old in stand_ins.sinks.items():
            sink = sink_of(stand_ins.arrays[position]._node)
            if sink is not None and sink is not old:
                self._attached.append((position, self._add_output(sink.grad), sink.req))
            if sink in stand_ins.trace.notes:
                self._reached.append(position)

    def _with_gradients_as_outputs(self, trace: Trace, graph: Graph) -> tuple[Graph, list[int]]:
        """As after any backward pass, a captured ``grad`` takes its new storage or fails. Gives their positions."""
        sinks = [sink for sink in trace.notes if isinstance(sink, Sink) and sink.grad in trace.captured]
        inputs = {sink: trace.captured[sink.grad]._storage.origin for sink in sinks}
        inputs = {sink: x for sink, x in inputs.items() if x in graph.writes}
        self._sinks = [Sink(sink.grad, "write") for sink in inputs]
        writes = dict(graph.writes)
        outputs = [*graph.outputs, *map(writes.pop, inputs.values())]
        positions = {x: i for i, x in enumerate(graph.inputs)}
        return replace(graph, outputs=outputs, writes=writes), [positions[x] for x in inputs.values()]

    def numbers_for(self, arguments: Arguments) -> list[Any] | None:
        """The ledger's values, or ``None`` if the plan does not hold for this call."""
        if not (self.surroundings.are_current() and self.plan.is_current()):
            return None
        return self.ledger.worked_out(arguments.numbers) if arguments.numbers else arguments.numbers

    def can_run(self, arguments: Arguments) -> bool:
        """Not if it writes to an array that it has been given twice, or of which it has been given another view."""
        plan = self.plan
        return can_replay(plan, arguments.arrays) and not (
            arguments.owners and arguments.overlap(plan.written, [*plan.captured, *self.surroundings.numpys_arrays])
        )

    def run(self, arguments: Arguments, numbers: list[Any], given: tuple[Any, ...]) -> Any:
        """``given`` are the positional arguments and the keywords."""
        plan, arrays = self.plan, arguments.arrays
        outputs: list[Any] = replayed(plan, arrays, numbers and [numbers[i] for i in self._number_places], self.name)
        for sink in reversed(self._sinks):
            deliver(sink, outputs.pop())
        if arguments.owners:
            for position in arguments.owners.keys() & plan.written:
                arguments.write_back(position)
        for position, output, req in self._attached:
            mark_variables(arrays[position], outputs[output], req)
        for position in self._reached:
            sink_of(arrays[position]._node).is_fresh = True  # type: ignore[union-attr]
        for i, remaker in self._remakers:
            outputs[i] = remaker(outputs[i])
        if self._gives_outputs:
            return outputs[0] if self._nesting is LEAF else regroup(self._nesting, iter(outputs))
        result = regroup(self._nesting, iter([make(outputs, arguments, numbers) for make in self._makers]))
        if not self.changes_nests:
            return result
        result, own, *held = result
        _update(given, own)
        for place, value in zip(self.moving, held[0] if held else (), strict=True):
            place.set(_update(place.get(), value))
        return result


def _given_leaf(position: int) -> Maker:
    def make(outputs: list[Any], arguments: Arguments, numbers: list[Any]) -> Any:
        leaf = arguments.leaves[position]
        return leaf.value if type(leaf) is Static else leaf

    return make


def _output(position: int) -> Maker:
    return lambda outputs, arguments, numbers: outputs[position]
