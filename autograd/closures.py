"""Traces a function into a body, with all that it has used from outside; and differentiates such functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradloom.ops.core import Array, Spec, modes, ops, state
from gradloom.ops.core.body import Body, Flags
from gradloom.ops.core.trace import Trace
from gradloom.ops.core.unknown import NeedsValues, TracedNumber

from .tape import TAPE, Entry, is_live, new_variable
from .walk import walk

Function = Callable[[Sequence[Any]], Sequence[Array]]
"""It takes one list of arrays and numbers."""


class Closure(NamedTuple):
    """The body takes the function's inputs, then ``free``, and then a random key for each of ``draws``.

    It gives the function's results, and then the new contents of the inputs that are ``written``.
    """

    body: Body
    free: list[Any]  # arrays, and then numbers
    draws: list[Callable[[], Sequence[float]]]
    written: list[int]

    def new_keys(self) -> list[Any]:
        return [key for draw in self.draws for key in draw()]


class _BodyTrace(Trace):
    keeps_histories = notes_places = True

    def __init__(self) -> None:
        super().__init__()
        self.histories: dict[Array, Entry | None] = {}  # those that outer arrays had before a recorded write

    def assign(self, target: Array, value: Array, is_recorded: bool) -> None:
        if is_recorded and self._is_foreign(target):
            self.histories.setdefault(target, target._node)
        super().assign(target, value, is_recorded)


def closure_of(function: Function, inputs: Sequence[Spec | type[int] | type[float]]) -> Closure:
    """While recording, it is traced as if every input wanted a gradient. Raises ``NeedsValues`` if it cannot be."""
    trace, closure = _traced(function, inputs, ())
    if constants := [array for array, entry in trace.histories.items() if not is_live(entry)]:
        _, closure = _traced(function, inputs, constants)  # in a loop they have a history when they are next read
    if state.tracer is not None:
        for condition in trace.conditions:
            state.tracer.depends_on(condition)
    return closure


def _traced(
    function: Function, inputs: Sequence[Spec | type[int] | type[float]], variables: Sequence[Array]
) -> tuple[_BodyTrace, Closure]:
    def entry_for(spec: Spec) -> Entry | None:
        return new_variable(spec) if state.recorder is not None and spec.dtype.kind == "f" else None

    entries, trace = [entry_for(of) if isinstance(of, Spec) else None for of in inputs], _BodyTrace()
    for array in variables:
        trace.histories[array], array._node = array._node, entry_for(array.spec)
    given = [
        trace.variable(of, entry) if isinstance(of, Spec) else trace.number(of)
        for of, entry in zip(inputs, entries, strict=True)
    ]
    try:
        with modes(tracer=trace, operator=None):
            graph = trace.graph(function(given))
    finally:
        for array, entry in trace.histories.items():
            array._node = entry
    if any([number.kind for number in each.numbers] != [int] for each in trace.fresh):
        raise NeedsValues("Python would have to run for each turn, as it does for backward() and for optimizers")
    free: list[Array | TracedNumber] = [*trace.captured, *trace.borrowed]
    written = [i for i, x in enumerate(graph.inputs) if x in graph.writes]
    captured = list(trace.captured)
    for target in (captured[i - len(inputs)] for i in written if i >= len(inputs)):
        if any(target._overlaps(other) for other in captured if other is not target):
            raise NeedsValues("it writes to an array of which it also uses another view")
    contents = [graph.writes[graph.inputs[i]] for i in written]  # type: ignore[index]
    body = Body(graph.inputs, graph.steps, [*graph.outputs, *contents])
    return trace, Closure(body, free, [each.source for each in trace.fresh], written)


def own_variable(x: Array) -> Array:
    """A view with a node of its own, which keeps the array's history if an outer scope is recording."""
    view = ops._view(x, shape=x.shape)
    if not is_live(view._node):
        view._node = new_variable(x.spec)
    return view


def pulled(
    function: Function, inputs: Sequence[Any], heads: Sequence[Array | None], wanted: Flags
) -> list[Array | None]:
    """Run a function again, and give some inputs' gradients. While recording, they are recorded too."""
    given = [own_variable(x) if is_wanted else x for x, is_wanted in zip(inputs, wanted, strict=True)]
    with modes(recorder=TAPE):
        outputs = function(given)
    entries = [x._node if is_wanted else None for x, is_wanted in zip(given, wanted, strict=True)]
    seeds = [(y._node, g) for y, g in zip(outputs, heads, strict=True) if g is not None and y._node]
    if not (seeds and any(wanted)):
        return [None] * len(inputs)
    variables = {entry for entry in entries if entry}
    found = walk([entry for entry, _ in seeds], [g for _, g in seeds], variables, True, state.recorder is not None)
    return [found.get(entry) if entry else None for entry in entries]
