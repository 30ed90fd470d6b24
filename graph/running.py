"""A plan's call on real arrays, and its node on the tape."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from gradloom.autograd.tape import TAPE, TapeNode
from gradloom.autograd.walk import walk
from gradloom.engine import cpu as host
from gradloom.engine.errors import MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import NDArray, modes, ops, state
from gradloom.ops.core.gradient import Gradient, Rows, Uniform
from gradloom.ops.core.ndarray import safe_to_keep
from gradloom.ops.core.record import Value, run_step

from .planning import GraphPlan

_new = object.__new__
_DATA, _NODE = operator.attrgetter("_data"), operator.attrgetter("_node")


def replayed(plan: GraphPlan, arrays: Sequence[NDArray], numbers: Sequence[float], name: str) -> list[NDArray]:
    """Push a plan, and record it. Every call of a graph comes through here, so it spares itself comprehensions."""
    given, observer = (*arrays, *plan.captured) if plan.captured else arrays, state.observer
    for i in plan.written if observer else ():
        observer.will_write(given[i])  # type: ignore[union-attr]
    arguments = [*map(_DATA, given), *numbers]
    for source, _ in plan.fresh:
        arguments += source()
    if True not in plan.recorded:
        node, results = None, plan.forward.run(*arguments)
    else:
        parents = (*map(_NODE, given),)
        if plan.idle:
            parents = tuple([None if i in plan.idle else entry for i, entry in enumerate(parents)])
        node = _new(_GraphNode)  # and what its __init__ would do, without the cost of calling it
        node.name, node.parents, node.outputs = name, parents, plan.specs  # more than three at once would make a tuple
        node.wanted, node.recipe, node.arguments = plan.wanted, plan, arguments
        node.is_live, node.freed_at, node.sinks = True in plan.wanted or not parents, 0, None
        if host.has_shared:
            node.arguments = [*(safe_to_keep(x._data, x.spec) for x in given), *arguments[len(given) :]]
        node.started = native.tick()
        results = plan.forward.run(*arguments)
        node.clock = native.tick()
        node.saved = plan.saved.pick([*node.arguments, *results])
    outputs = []
    for i, spec, is_recorded in plan.outputs:
        output = _new(NDArray)  # NDArray.wrap, likewise
        output._data = results[i]
        output.spec = spec
        output._node = (node, i) if is_recorded else None
        outputs.append(output)
    if observer:
        observer.called(given, outputs, name)
    return outputs


def can_replay(plan: GraphPlan, given: Sequence[NDArray]) -> bool:
    """A trace takes each of its arrays to have a storage of its own, which matters for those that it writes."""
    arrays = (*given, *plan.captured)
    has_repeats = len({id(x._data) for x in arrays}) < len(arrays)
    for i in plan.written:
        may_overlap = has_repeats or not arrays[i]._is_sole()
        if may_overlap and any(arrays[i]._overlaps(other) for other in (*arrays[:i], *arrays[i + 1 :])):
            return False
    return True


class _GraphNode(TapeNode):
    """A replay on the tape. What it saved belongs to the call, so calls can be interleaved freely."""

    __slots__ = ("arguments", "recipe", "saved", "started")

    recipe: GraphPlan
    arguments: Sequence[Any]  # forward's buffers and numbers
    saved: Sequence[Any]
    started: int  # the clock before the call's own writes

    def check_saved(self) -> None:
        for i, spec in self.recipe.watched:
            if spec.context.backend.version(self.saved[i]) > self.clock:
                raise self.overwritten(spec)

    def free(self, clock: int) -> None:
        self.parents = self.wanted = self.arguments = self.saved = ()
        self.freed_at = clock

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        if create_graph or state.tracer is not None:
            return self._by_steps(heads, wanted, create_graph)
        state.operator = None  # its kernels have names of their own
        replay, positions, by_rows, specs = self.recipe.backward((*map(type, heads),))
        gradients: list[Any] = [None] * len(wanted)
        if positions:
            buffers = []
            for g in heads:
                if g is not None:
                    buffers.append(g.value._data if type(g) is Uniform else g._data)  # type: ignore[union-attr]
            results = replay.run(*self.saved, *buffers)
            for i, position in enumerate(positions):
                gradients[position] = made = _new(NDArray)
                made._data, made.spec, made._node = results[i], specs[i], None
            for i, position in enumerate(by_rows, len(positions)) if by_rows else ():
                table = self.recipe.traced.inputs[position].spec  # type: ignore[union-attr]
                gradients[position] = Rows(NDArray.wrap(results[i], specs[i]), gradients[position], table)
        return gradients

    def _by_steps(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        """Run the traced graph again on the tape, with the same random numbers and no writes, and walk that."""
        graph = self.recipe.traced
        seeds = [(value, g) for value, g in zip(graph.outputs, heads, strict=True) if g is not None]
        steps = graph.steps_for(value for value, _ in seeds)
        used = {*(value for value, _ in seeds), *(value for step in steps for value in step.arrays)}
        values: dict[Any, Any] = dict(zip(graph.inputs, self.arguments, strict=True))
        with modes(recorder=TAPE, operator=None):
            for i, x in enumerate(graph.inputs):
                if isinstance(x, Value):
                    values[x] = self._input_again(i, x, x in used)
            for step in steps:
                state.operator = step.name
                run_step(step, values)
        leaves = [values[x]._node if is_wanted else None for x, is_wanted in zip(graph.inputs, wanted, strict=False)]
        entries = [values[value]._node for value, _ in seeds]
        found = walk(entries, [g for _, g in seeds], set(filter(None, leaves)), True, create_graph)
        return [found.get(leaf) if leaf else None for leaf in leaves]

    def _input_again(self, position: int, value: Value, is_used: bool) -> NDArray:
        """A view with a node of its own, since one input may have been computed from another."""
        buffer, spec = self.arguments[position], value.spec
        if is_used and spec.context.backend.version(buffer) > self.started:
            raise MXNetError(f"an input of shape {spec.shape} of {self.name} has been overwritten", "backward")
        entry = self.parents[position] if position < len(self.parents) else None
        return ops._view(NDArray.wrap(buffer, spec, entry), shape=spec.shape)
