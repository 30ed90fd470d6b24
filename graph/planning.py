"""Plans one function for one kind of call: trace, differentiate, simplify, choose what to save, and fuse."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from gradloom.autograd.recipe import Leg, Recipe
from gradloom.autograd.tape import Entry, Sink, new_variable
from gradloom.engine.locks import lock_freed_in_children
from gradloom.ops.core import Array, NDArray, Spec, modes, state
from gradloom.ops.core.gradient import Uniform
from gradloom.ops.core.nesting import Picker, picker
from gradloom.ops.core.record import Graph, Input, Value
from gradloom.ops.core.trace import Trace, escaped

from .attention import with_fused_attention
from .bundle import Bundle, bundle_of
from .differentiate import Differentiated, Tracked, with_gradients, with_uniform_inputs
from .prediction import Prediction, prediction_of
from .replay import Replay
from .simplify import simplified
from .splitting import behind_outputs, choose_saved

lock = lock_freed_in_children()  # held while planning

Function = Callable[..., Sequence[Array]]
Heads = tuple[type, ...]  # the class of each output's gradient, which may be uniform or absent


def standing(entry: Entry) -> tuple[bool, bool, Sink | None]:
    """What a trace can see of an entry: whether it wants a gradient, whether it has a history, and its sink."""
    node, index = entry
    return node.is_live, bool(node.parents or node.freed_at), node.sinks.get(index) if node.sinks else None


class BackwardReplay(NamedTuple):
    """It takes what was saved and the head gradients that are present, and gives some inputs' gradients."""

    replay: Replay
    positions: list[int]  # of those inputs
    by_rows: list[int]  # of those whose gradients are some rows, whose indices are its last results
    specs: list[Spec]  # of its results


class Saved(NamedTuple):
    """What a call keeps for its backward pass."""

    values: list[Input]
    pick: Picker  # takes them from among forward's arguments, followed by its results
    exposed: list[tuple[int, Spec]]  # those, by their index, that the caller can overwrite
    bundle: Bundle | None


class GraphPlan(Recipe):
    """The forward replay, and a backward one for each kind of head gradients.

    Forward takes the inputs of ``traced``: the call's arrays, those that the trace has captured, the call's numbers,
    and the numbers that it draws. It returns the outputs, and then what it saves.
    """

    def __init__(self, trace: Trace, traced: Graph, tracked: Tracked | None, parameters: Collection[int] = ()) -> None:
        """``tracked`` is for the call's arrays, or ``None`` if no output is to be on the tape.

        ``parameters`` are the positions of those that seldom change. Captured arrays are taken to be such.
        """
        super().__init__()
        self.traced, self.specs = traced, [value.spec for value in traced.outputs]
        self.captured = [array for array in trace.captured if isinstance(array, NDArray)]
        if len(self.captured) < len(trace.captured):
            raise escaped()
        self.fresh, self.conditions = trace.fresh, trace.conditions
        self.standings = [array._node and standing(array._node) for array in self.captured]
        self.tracked = [] if tracked is None else [*tracked, *[each and each[0] for each in self.standings]]
        self.written = [i for i, x in enumerate(self.traced.inputs) if x in self.traced.writes]
        self._fused = with_fused_attention(
            traced, [x for x, wanted in zip(traced.inputs, self.tracked, strict=False) if wanted]
        )
        self._whole = self._differentiated(None)
        self.wanted, self.recorded = tuple(self._whole.reached), self._whole.recorded
        self.outputs = list(zip(itertools.count(), self.specs, self.recorded))  # as each call goes through them
        self.idle = [i for i, wanted in enumerate(self.tracked) if wanted and not self.wanted[i]]  # it ignores these
        forward, self.saved = _split(self._whole.graph, self._fused)
        self.watched = self.saved.exposed
        self.forward: Replay | Prediction
        arrays = [x for x in traced.inputs if isinstance(x, Value)]
        steady = [x for i, x in enumerate(arrays) if i in parameters or i >= len(arrays) - len(self.captured)]
        if True not in self.recorded and not self.written and (prediction := prediction_of(forward, steady)):
            self.forward = prediction
        else:
            self.forward = Replay(forward, len(self.specs), self.saved.bundle)
        self._backwards: dict[Heads, BackwardReplay] = {}

    def is_current(self) -> bool:
        """Whether all that the trace has seen outside its arguments still holds."""
        for holds in self.conditions:
            if not holds():
                return False
        return not self.captured or self.standings == [x._node and standing(x._node) for x in self.captured]

    def _differentiated(self, has_head: Sequence[bool] | None) -> Differentiated:
        found = with_gradients(self._fused, self.tracked, has_head)
        return found._replace(graph=simplified(found.graph))

    def backward(self, heads: Heads) -> BackwardReplay:
        """The backward pass from some of the outputs."""
        if heads not in self._backwards:
            with lock:
                if heads not in self._backwards:  # another thread may have planned it meanwhile
                    self._backwards[heads] = self._planned_backward(heads)
        return self._backwards[heads]

    def leg(self, heads: Heads) -> Leg | None:
        if heads not in self._backwards or (found := self._backwards[heads]).by_rows:
            return None
        made = [(position, spec, False) for position, spec in zip(found.positions, found.specs, strict=True)]
        return Leg(found.replay if made else None, made)

    def _planned_backward(self, heads: Heads) -> BackwardReplay:
        has_head = [kind is not type(None) for kind in heads]
        found = self._whole if has_head == self.recorded else self._differentiated(has_head)
        bundled = list(self.saved.bundle.offsets) if self.saved.bundle else []
        gradients = found.graph.outputs[len(heads) :]
        steps = found.graph.steps_for(gradients, {*self.saved.values, *bundled})
        graph = Graph([*self.saved.values, *found.heads], steps, gradients, held=found.graph.held)
        kinds = [kind for kind in heads if kind is not type(None)]
        graph = with_uniform_inputs(graph, [x for x, kind in zip(found.heads, kinds, strict=True) if kind is Uniform])
        specs = [self.traced.inputs[position].spec.like() for position in found.positions]  # type: ignore[union-attr]
        if found.by_rows:
            specs = [value.spec.like() for value in gradients]
        return BackwardReplay(Replay(graph, 0, self.saved.bundle), found.positions, found.by_rows, specs)

    def describe(self) -> str:
        """The kernels of each pass."""
        passes: dict[str, Replay | Prediction] = {"forward": self.forward}
        if any(self.wanted):
            passes["backward"] = self.backward(tuple(Array if y else type(None) for y in self.recorded)).replay
        return "\n".join(f"{name}:\n  " + "\n  ".join(replay.describe()) for name, replay in passes.items())


def planned(function: Function, specs: Sequence[Spec], tracked: Tracked, parameters: Collection[int] = ()) -> GraphPlan:
    """The plan of a function of arrays."""
    pairs = zip(specs, tracked, strict=True)
    entries = [None if wanted is None else new_variable(spec, wanted) for spec, wanted in pairs]
    trace = Trace()
    with modes(tracer=trace, operator=None):
        graph = trace.graph(function(*map(trace.variable, specs, entries)))
    return GraphPlan(trace, graph, tracked if state.recorder is not None else None, frozenset(parameters))


def _split(joint: Graph, traced: Graph) -> tuple[Graph, Saved]:
    """The forward part of a simplified graph with gradients, whose further outputs are for backward."""
    count, originals = len(traced.outputs), traced.makers()
    forward = replace(joint, inputs=traced.inputs, outputs=joint.outputs[:count]).pruned()
    backward = replace(joint, outputs=joint.outputs[count:], writes={})
    saved = choose_saved(forward, [step for step in joint.steps if step.outputs[0] in originals], backward)
    # The old contents of an input that is written come from forward, as a copy.
    at_hand: set[Input] = {*forward.outputs, *(x for x in forward.inputs if x not in forward.writes)}
    passed = [x for x in saved if isinstance(x, Value) and x not in at_hand]
    exposed = at_hand | behind_outputs(forward)
    forward = replace(joint, inputs=traced.inputs, outputs=[*forward.outputs, *passed]).pruned()
    if bundle := bundle_of([value for value in passed if value not in exposed], joint):
        saved = [*(x for x in saved if x not in bundle.offsets), bundle.whole]
        loose = [value for value in passed if value not in bundle.offsets]
        forward = replace(forward, outputs=[*forward.outputs[:count], *loose, bundle.whole])
    places = {x: i for i, x in enumerate([*forward.inputs, *forward.outputs])}
    writable = [(i, x.spec) for i, x in enumerate(saved) if isinstance(x, Value) and x in exposed]
    return forward, Saved(saved, picker([places[x] for x in saved]), writable, bundle)
