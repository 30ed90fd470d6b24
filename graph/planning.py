"""Plans one function for one kind of call: trace, differentiate, simplify, choose what to save, and fuse."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from gradloom.autograd import tape
from gradloom.autograd.walk import walk
from gradloom.ops.core import Array, NDArray, Spec
from gradloom.ops.core.kernel import View
from gradloom.ops.movement import broadcast

from .bundle import bundle_of
from .fusion import Group, fuse
from .node import Edge, Node
from .replay import Replay
from .simplify import Simplifier
from .trace import NeedsValues, Trace, array_inputs, edges_of, run_nodes, spec_of

_MOST_RECOMPUTED = 12  # values of one group

lock = threading.RLock()  # held while planning, which a forked child could not finish for another thread
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

Heads = tuple[Spec | None, ...]  # of each output's gradient, which may be uniform or absent


class GraphPlan:
    """The forward replay, and a backward one for each set of outputs that have gradients.

    Both take the call's inputs, then ``extras``, which are real arrays that the graph holds. Forward returns the
    outputs and then the saved values.
    """

    def __init__(
        self, function: Callable[..., Sequence[Array]], specs: Sequence[Spec], tracked: Sequence[bool | None]
    ) -> None:
        """``tracked`` is None for an input that is not on the tape, and else whether its gradient is wanted."""
        self.trace = Trace()
        variables = [self.trace.variable(spec) for spec in specs]
        self.inputs: list[Edge] = [x._data for x in variables]
        for x, wanted in zip(variables, tracked, strict=True):
            if wanted is not None:
                x._node = tape.Node("an input", (), (x.spec,)), 0
                x._node[0].is_live = wanted
        self._leaves = [x._node for x in variables]
        with self.trace.active(tape.TAPE if any(self._leaves) else None):
            results = list(function(*variables))
        if any(array._node for array in self.trace.captured):
            raise NeedsValues("it uses an array that has a gradient and is not one of its arguments")
        self.outputs = [self.trace.edge(y) for y in results]
        self.specs = [y.spec for y in results]
        self._entries = [y._node for y in results]
        self.is_recorded = [entry is not None for entry in self._entries]

        self._simple = Simplifier(predicts=True not in tracked)
        variables_in = [*self.inputs, *self.trace.captured.values()]
        self._values: dict[Edge, Any] = {edge: self._simple.variable(spec_of(edge)) for edge in variables_in}
        outputs = self._simplified(self.outputs)
        writes = dict(zip(*map(self._simplified, (self.trace.writes, self.trace.writes.values())), strict=True))
        self._forward_nodes = set(self._simple.nodes)
        self._given = [*self._simplified(variables_in), *self._simple.constants]
        self.extras: list[NDArray] = [*self.trace.captured, *self._simple.constants.values()]

        self._backwards: dict[Heads, Backward] = {}
        every = tuple(y.spec if y._node else None for y in results)
        heads, gradients, self.reached = self._differentiate(every)
        saved = self._choose_saved([*outputs, *writes.values()], [g for g in gradients if g])
        # The old value of a written input comes from forward, as a copy.
        at_hand = {*outputs, *(edge for edge in self._given if edge not in writes)}
        passed = [edge for edge in saved if edge not in at_hand]
        nodes = self._simple.needed_for([*outputs, *passed, *writes.values()])
        exposed = at_hand.union(map(_storage_of, outputs))  # what the caller can write to
        self._known = set(saved)
        self._bundle = bundle_of([edge for edge in passed if edge not in exposed], self._simple.nodes)
        if self._bundle:
            loose = ([edge for edge in edges if edge not in self._bundle.offsets] for edges in (passed, saved))
            passed, saved = ([*edges, self._bundle.edge] for edges in loose)
        results_out = [*outputs, *passed]
        self.forward = Replay(nodes, self._given, self.trace.key_count, results_out, writes, len(outputs), self._bundle)
        # Where each saved value is among forward's arguments followed by its results.
        places = {edge: i for i, edge in enumerate([*self._given, *results_out])}
        self.saved, self.saved_places = saved, [places[edge] for edge in saved]
        self.saved_specs = [spec_of(edge) for edge in saved]
        self.versions = [(i, spec_of(edge).context.backend.version) for i, edge in enumerate(saved) if edge in exposed]
        self.wanted = tuple(self.reached)
        self.idle = [i for i, wanted in enumerate(tracked) if wanted and not self.reached[i]]  # inputs that it ignores
        self.full_backward = self._backwards[every] = self._replay_backward(heads, gradients)

    def _simplified(self, edges: Any) -> list[Edge]:
        with self._simple.active():
            run_nodes(self.trace.needed_for(edges, self._values), self._values)
        return [self._values[edge]._data for edge in edges]

    def _differentiate(self, present: Heads) -> tuple[list[Edge], list[Edge | None], list[bool]]:
        """Variables for the head gradients that are present; each input's gradient; and whether it is reached."""
        chosen = [i for i, spec in enumerate(present) if spec]
        seeds = [self.trace.variable(spec) for spec in present if spec]
        self._values.update((seed._data, self._simple.variable(seed.spec)) for seed in seeds)
        found: dict[Any, Any] = {}
        if chosen and any(map(tape.is_live, self._leaves)):
            with self.trace.active():
                whole = [broadcast(seed, self.specs[i].shape) for i, seed in zip(chosen, seeds, strict=True)]
                found = walk(
                    [self._entries[i] for i in chosen], whole, set(filter(tape.is_live, self._leaves)), True, False
                )
        edges = [None if found.get(leaf) is None else self.trace.edge(found[leaf]) for leaf in self._leaves]
        for array, edge in self.trace.captured.items():
            if edge not in self._values:  # a gradient rule has made a constant
                self._values[edge] = self._simple.variable(array.spec)
                self._simple.constants[self._values[edge]._data] = array
        simple = iter(self._simplified([edge for edge in edges if edge]))
        heads = self._simplified([seed._data for seed in seeds])
        return heads, [edge and next(simple) for edge in edges], [leaf in found for leaf in self._leaves]

    def _frontier(self, gradients: Sequence[Edge], is_known: Callable[[Edge], bool]) -> list[Edge]:
        """The known edges that some gradients are computed from."""
        nodes = self._simple.needed_for(gradients, _Where(is_known))
        used = [*gradients, *(edge for node in nodes for edge in array_inputs(node))]
        return list(dict.fromkeys(filter(is_known, used)))

    def _choose_saved(self, outputs: Sequence[Edge], gradients: Sequence[Edge]) -> list[Edge]:
        """What backward takes from forward. Values that never leave a fused loop are recomputed if that stores less."""
        given = set(self._given)

        def is_forward(edge: Edge) -> bool:
            return edge in given or edge.node in self._forward_nodes

        needed = set(self._frontier(gradients, is_forward))
        recomputed = {node for node in self._forward_nodes if isinstance(node.op, View)}
        for group in fuse(self._simple.needed_for(outputs), outputs) if needed else ():
            recomputed.update(_worth_recomputing(group, needed, given))
        return self._frontier(gradients, lambda edge: is_forward(edge) and edge.node not in recomputed)

    def _replay_backward(self, heads: list[Edge], gradients: list[Edge | None]) -> Backward:
        outputs = [edge for edge in gradients if edge]
        given = set(self._given)
        constants = {edge: array for edge, array in self._simple.constants.items() if edge not in given}
        nodes = self._simple.needed_for(outputs, self._known)
        replay = Replay(nodes, [*self.saved, *constants, *heads], self.trace.key_count, outputs, {}, 0, self._bundle)
        return Backward(replay, list(constants.values()), [i for i, edge in enumerate(gradients) if edge])

    def backward(self, present: Heads) -> Backward:
        """The backward pass from some of the outputs."""
        if present not in self._backwards:
            with lock:
                self._backwards[present] = self._replay_backward(*self._differentiate(present)[:2])
        return self._backwards[present]

    def describe(self) -> str:
        """The kernels of each pass."""
        passes = {"forward": self.forward}
        if any(self.reached):
            passes["backward"] = self.full_backward.replay
        return "\n".join(f"{name}:\n  " + "\n  ".join(replay.describe()) for name, replay in passes.items())


class Backward:
    """Its replay takes the saved values, its constants and the head gradients, and gives some inputs' gradients."""

    def __init__(self, replay: Replay, constants: list[NDArray], positions: list[int]) -> None:
        self.replay, self.positions = replay, positions
        self.constants = [array._data for array in constants]
        self.specs = [spec_of(edge) for edge in replay.outputs]


class _Where:
    """The set of edges that pass a test."""

    def __init__(self, test: Callable[[Any], bool]) -> None:
        self.test = test

    def __contains__(self, edge: object) -> bool:
        return self.test(edge)


def _storage_of(edge: Edge) -> Edge:
    while isinstance(edge.node.op, View):
        edge = edge.node.inputs[0]
    return edge


def _worth_recomputing(group: Group, needed: set[Edge], given: set[Edge]) -> list[Node]:
    if group.loop is None or group.head or group.loop.dtype.name == "float16":
        return []
    # A reduction's gradient may compare its input with its result, so that must be the very same number.
    stored = group.results | set(array_inputs(group.nodes[-1]) if group.reduces else ())
    inner = [node for node in group.nodes if stored.isdisjoint(edges_of(node))]
    spared = sum(edge in needed for node in inner for edge in edges_of(node))
    added = sum(e not in needed and e not in given and spec_of(e).size >= group.loop.size for e in group.inputs)
    return inner if added < spared <= _MOST_RECOMPUTED else []
