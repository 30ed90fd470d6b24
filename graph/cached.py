"""Functions that are traced once for each kind of call, and replayed from then on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradloom.autograd.tape import TAPE, Node
from gradloom.autograd.walk import walk
from gradloom.engine.errors import BadType, MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, Spec, ops, state
from gradloom.ops.random_bits import random_key

from .planning import GraphPlan, lock
from .trace import NeedsValues, run_nodes

MOST_PLANS = 32


class CachedFunction:
    """Wraps ``function(*arrays) -> arrays``. A call is one native replay and one node of the tape.

    There is a plan for each set of specs, mode and choice of wanted gradients. A function that reads values, as
    ``boolean_mask`` does, has no plan and is simply called.
    """

    def __init__(self, function: Callable[..., Sequence[Array]], name: str = "CachedOp") -> None:
        self.function, self.name = function, name
        self._plans: dict[tuple[Any, ...], GraphPlan | None] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> CachedFunction:
        return CachedFunction(self.function, self.name)

    def _plan(self, arrays: Sequence[Any]) -> GraphPlan | None:
        parts: list[Any] = [state.training]
        is_recording = state.recorder is not None
        try:
            for x in arrays:
                parts += x.spec, (x._node and x._node[0].is_live) if is_recording else None
        except AttributeError:
            raise BadType("every input must be an NDArray", self.name) from None
        key = tuple(parts)
        try:
            return self._plans[key]
        except KeyError:
            pass
        with lock:
            if key not in self._plans:
                try:
                    plan = GraphPlan(self.function, key[1::2], key[2::2])
                except NeedsValues:
                    plan = None
                if len(self._plans) >= MOST_PLANS:
                    del self._plans[next(iter(self._plans))]
                self._plans[key] = plan
            return self._plans[key]

    def __call__(self, *arrays: Any) -> list[Any]:
        observer = state.observer
        plan = None if state.tracer is not None or (observer and observer.sees_primitives) else self._plan(arrays)
        if plan is None:
            return list(self.function(*arrays))
        if observer:
            for array in (x for x, edge in zip(arrays, plan.inputs, strict=True) if edge in plan.trace.writes):
                observer.will_write(array)
        buffers = [x._data for x in (*arrays, *plan.extras)]
        keys = [random_key() for _ in range(plan.trace.key_count)] if plan.trace.key_count else ()
        started = native.tick()
        results = plan.forward.run(*buffers, *keys)
        outputs = list(map(NDArray.wrap, results, plan.specs))
        if True in plan.is_recorded:
            parents = [x._node for x in arrays]
            for i in plan.idle:
                parents[i] = None
            node = _GraphNode(self.name, tuple(parents), plan.specs, plan.wanted)
            node.plan, node.keys, node.started, node.buffers = plan, keys, started, buffers
            node.saved = list(map([*buffers, *results].__getitem__, plan.saved_places))
            for i, output in enumerate(outputs):
                if plan.is_recorded[i]:
                    output._node = node, i
        if observer:
            observer.called(arrays, outputs, self.name)
        return outputs

    def describe(self, *arrays: Array) -> str:
        """The plan that a call in the present mode would run, with a line for each kernel."""
        plan = self._plan(arrays)
        return "no plan: the function needs its inputs' values" if plan is None else plan.describe()


class _GraphNode(Node):
    """A replay on the tape. What it saved belongs to the call, so calls can be interleaved freely."""

    __slots__ = ("buffers", "keys", "plan", "saved", "started")

    plan: GraphPlan
    buffers: list[Any]
    saved: list[Any]
    keys: Sequence[int]
    started: int

    @property
    def takes_uniform(self) -> bool:
        return True

    def saved_arrays(self) -> Sequence[tuple[Any, Spec]]:
        return list(zip(self.saved, self.plan.saved_specs, strict=False))

    def check_saved(self) -> None:
        for i, version in self.plan.versions:
            if version(self.saved[i]) > self.clock:
                super().check_saved()

    def free(self, clock: int) -> None:
        self.parents, self.wanted, self.freed_at, self.buffers, self.saved = (), (), clock, [], []

    def gradients(self, heads: list[Any], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Any]:
        if create_graph:
            return self._recorded_gradients(heads, wanted)
        state.operator = None  # its kernels have names of their own
        if len(heads) == 1 and heads[0].spec is self.outputs[0]:
            backward, seeds = self.plan.full_backward, [heads[0]._data]
        else:
            backward = self.plan.backward(tuple([None if g is None else g.spec for g in heads]))
            seeds = [g._data for g in heads if g is not None]
        gradients: list[Any] = [None] * len(wanted)
        if backward.positions:
            results = backward.replay.run(*self.saved, *backward.constants, *seeds, *self.keys)
            for i, position in enumerate(backward.positions):
                gradients[position] = NDArray.wrap(results[i], backward.specs[i])
        return gradients

    def _recorded_gradients(self, heads: list[Any], wanted: tuple[bool, ...]) -> Sequence[Any]:
        """Run the unfused graph again on the tape, with the same random numbers and no writes, and walk that."""
        plan, trace = self.plan, self.plan.trace
        outputs = [edge for edge, g in zip(plan.outputs, heads, strict=True) if g is not None]
        nodes = trace.needed_for(outputs)
        used = {*outputs, *(x for node in nodes for x in node.inputs)}
        state.recorder, values = TAPE, {edge: array for array, edge in trace.captured.items()}
        for edge, buffer, entry in zip(plan.inputs, self.buffers, self.parents, strict=False):
            spec = edge.node.notes
            if edge in used and spec.context.backend.version(buffer) > self.started:
                raise MXNetError(f"an input of shape {spec.shape} of {self.name} has been overwritten", "backward")
            # A view of its own, since one input may have been computed from another.
            values[edge] = ops._view(NDArray.wrap(buffer, spec, entry), shape=spec.shape)
        leaves = [
            values[edge]._node if is_wanted else None for edge, is_wanted in zip(plan.inputs, wanted, strict=True)
        ]
        run_nodes(nodes, values, self.keys, trace.paused)
        seeds = [(values[edge]._node, g) for edge, g in zip(plan.outputs, heads, strict=True) if g is not None]
        entries, gradients = zip(*seeds, strict=True)
        found = walk(entries, gradients, set(filter(None, leaves)), True, True)
        return [leaf and found.get(leaf) for leaf in leaves]
