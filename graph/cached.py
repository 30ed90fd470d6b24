"""Functions that are traced once for each kind of call, and replayed from then on."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from gradloom.autograd.pullback import array_of
from gradloom.autograd.tape import TAPE, TapeNode
from gradloom.autograd.walk import walk
from gradloom.engine import cpu as host
from gradloom.engine.errors import BadType, MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, modes, ops, state
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.gradient import Gradient
from gradloom.ops.core.ndarray import safe_to_keep
from gradloom.ops.core.record import Value, run_step
from gradloom.ops.core.unknown import NeedsValues, NotYet

from .planning import Function, GraphPlan, lock

MOST_PLANS = 32


class CachedFunction:
    """Wraps ``function(*arrays) -> arrays``. A call is one native replay and one node of the tape.

    There is a plan for each set of specs, mode and choice of wanted gradients. A function that reads values, as
    ``boolean_mask`` does, has no plan and is simply called.
    """

    def __init__(self, function: Function, name: str = "CachedOp") -> None:
        self.function, self.name = function, name
        self._plans: Cache[tuple[Hashable, ...], GraphPlan | None] = Cache(MOST_PLANS)

    def __deepcopy__(self, memo: dict[int, Any]) -> CachedFunction:
        return CachedFunction(self.function, self.name)

    def _plan(self, arrays: Sequence[Any]) -> GraphPlan | None:
        is_recording = state.recorder is not None
        parts: list[Any] = [state.training, is_recording]
        try:
            for x in arrays:
                parts += x.spec, (x._node and x._node[0].is_live) if is_recording else None
        except AttributeError:
            raise BadType("every input must be an NDArray", self.name) from None
        key = tuple(parts)
        plan = self._plans.get(key)
        if plan is not None and (not plan.conditions or all(holds() for holds in plan.conditions)):
            return plan
        with lock:
            if key in self._plans and (plan is None or self._plans[key] is not plan):
                return self._plans[key]
            try:
                return self._plans.keep(key, GraphPlan(self.function, parts[2::2], parts[3::2]))
            except NotYet:
                return None
            except NeedsValues:
                return self._plans.keep(key, None)

    def __call__(self, *arrays: Any) -> list[Any]:
        observer = state.observer
        plan = None if state.tracer is not None or (observer and observer.sees_primitives) else self._plan(arrays)
        given = (*arrays, *plan.captured) if plan else ()
        if plan is None or ((plan.written or plan.captured) and not _can_replay(plan, given)):
            return list(self.function(*arrays))
        for i in plan.written if observer else ():
            observer.will_write(given[i])  # type: ignore[union-attr]
        arguments = [x._data for x in given]
        for source, _ in plan.fresh:
            arguments += source()
        is_recorded, kept = True in plan.recorded, arguments
        if is_recorded and host.has_shared:
            kept = [*(safe_to_keep(x._data, x.spec) for x in given), *arguments[len(given) :]]
        started = native.tick()
        results = plan.forward.run(*arguments)
        outputs = list(map(NDArray.wrap, results, plan.specs))
        if is_recorded:
            parents = [x._node for x in arrays]
            for i in plan.idle:
                parents[i] = None
            node = _GraphNode(self.name, tuple(parents), plan.specs, plan.wanted)
            node.plan, node.arguments, node.started = plan, kept, started
            node.saved = list(map([*kept, *results].__getitem__, plan.saved.places))
            for i, output in enumerate(outputs):
                if plan.recorded[i]:
                    output._node = node, i
        if observer:
            observer.called(given, outputs, self.name)
        return outputs

    def describe(self, *arrays: Array) -> str:
        """The plan that a call in the present mode would run, with a line for each kernel."""
        plan = self._plan(arrays)
        return "no plan: the function needs its inputs' values" if plan is None else plan.describe()


def _can_replay(plan: GraphPlan, arrays: Sequence[NDArray]) -> bool:
    """A trace takes each of its arrays to have a storage of its own, and those that it captures to want no gradient."""
    if state.recorder is not None and any(array._node for array in plan.captured):
        return False
    has_repeats = len({id(x._data) for x in arrays}) < len(arrays)
    for i in plan.written:
        may_overlap = has_repeats or not arrays[i]._is_sole()
        if may_overlap and any(arrays[i]._overlaps(other) for other in (*arrays[:i], *arrays[i + 1 :])):
            return False
    return True


class _GraphNode(TapeNode):
    """A replay on the tape. What it saved belongs to the call, so calls can be interleaved freely."""

    __slots__ = ("arguments", "plan", "saved", "started")

    plan: GraphPlan
    arguments: list[Any]  # forward's buffers and numbers
    saved: list[Any]
    started: int  # the clock before the call's own writes

    def check_saved(self) -> None:
        for i, spec in self.plan.saved.exposed:
            if spec.context.backend.version(self.saved[i]) > self.clock:
                raise self.overwritten(spec)

    def free(self, clock: int) -> None:
        self.parents, self.wanted, self.freed_at, self.arguments, self.saved = (), (), clock, [], []

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        if create_graph:
            return self._recorded_gradients(heads, wanted)
        if state.tracer is not None:
            state.tracer.give_up("it differentiates a graph that has run outside it")
        state.operator = None  # its kernels have names of their own
        replay, positions, specs = self.plan.backward((*map(type, heads),))
        gradients: list[Gradient] = [None] * len(wanted)
        if positions:
            results = replay.run(*self.saved, *[array_of(g)._data for g in heads if g is not None])
            for i, position in enumerate(positions):
                gradients[position] = NDArray.wrap(results[i], specs[i])
        return gradients

    def _recorded_gradients(self, heads: list[Gradient], wanted: tuple[bool, ...]) -> Sequence[Gradient]:
        """Run the traced graph again on the tape, with the same random numbers and no writes, and walk that."""
        graph = self.plan.traced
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
        found = walk(entries, [g for _, g in seeds], set(filter(None, leaves)), True, True)
        return [found.get(leaf) if leaf else None for leaf in leaves]

    def _input_again(self, position: int, value: Value, is_used: bool) -> NDArray:
        """A view with a node of its own, since one input may have been computed from another."""
        buffer, spec = self.arguments[position], value.spec
        if is_used and spec.context.backend.version(buffer) > self.started:
            raise MXNetError(f"an input of shape {spec.shape} of {self.name} has been overwritten", "backward")
        entry = self.parents[position] if position < len(self.parents) else None
        return ops._view(NDArray.wrap(buffer, spec, entry), shape=spec.shape)
