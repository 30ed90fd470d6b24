"""How a body runs: as launches within a routine, or else as a replay that Python calls for each turn."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from gradloom.engine.launch import Fault, Launch, Linked, Number, Region, Slot, Update, Write, named
from gradloom.engine.routines import Carry, Loop, Name, name_of
from gradloom.ops.codegen.loops import convert_launch
from gradloom.ops.core import Spec, ops
from gradloom.ops.core.body import Body, Holder, narrowed
from gradloom.ops.core.lowering import Lowering
from gradloom.ops.core.plan import Plan
from gradloom.ops.core.record import Graph, Value
from gradloom.ops.core.thread_state import for_real
from gradloom.ops.core.unknown import TracedNumber

from ..fusion import fuse
from ..placement import Placement
from ..replay import Replay
from ..simplify import simplified
from .in_place import updated_inputs, with_sparse_sums, with_updates_last

_MOST_BODIES = 256


@functools.lru_cache(maxsize=_MOST_BODIES)
def _prepared(body: Body) -> Graph:
    """Constants are left to be computed, since a routine can hold no arrays."""
    return with_updates_last(with_sparse_sums(narrowed(simplified(body.graph, evaluates=False))))


@functools.lru_cache(maxsize=_MOST_BODIES)
def updated_by(body: Body) -> list[int | None]:
    """See ``updated_inputs``."""
    return updated_inputs(_prepared(body))


def updated_carries(plan: Plan, carried: range) -> dict[int, int]:
    """See ``Definition.updates``."""
    return {} if plan.runs_in_python else {i: i for i in carried if updated_by(plan.attributes["body"])[i] == i}


@functools.lru_cache(maxsize=_MOST_BODIES)
def replay_of(body: Body) -> Replay:
    """A body as a function on buffers, whose results are all new."""
    return Replay(simplified(body.graph), len(body.specs))


@functools.lru_cache(maxsize=_MOST_BODIES)
def _is_native(body: Body) -> bool:
    graph = body.graph
    values = [x for x in (*graph.inputs, *graph.makers()) if isinstance(x, Value)]
    return not any(value.spec.context.is_gpu for value in values) and not any(
        step.plan.runs_in_python for step in graph.steps
    )


class Control(Holder):
    """A primitive that is a routine if its bodies are all kernels on the CPU. Otherwise Python drives it."""

    def bodies(self, plan: Plan) -> Sequence[Body]:
        return [plan.attributes["body"]]

    def drive(self, plan: Plan, values: Sequence[Any]) -> Sequence[Any]:
        """The outputs' buffers, from a buffer or a number for each input."""
        raise NotImplementedError

    def needs_python(self, plan: Plan) -> bool:
        on_gpu = any(isinstance(of, Spec) and of.context.is_gpu for of in plan.inputs)
        return on_gpu or not all(map(_is_native, self.bodies(plan)))

    def compile(self, plan: Plan, aliases: Sequence[int] | None = None) -> Callable[..., Any]:
        if not plan.runs_in_python:
            return super().compile(plan, aliases)

        def run(*values: Any) -> Any:
            with for_real():
                results = self.drive(plan, values)
            return results[0] if len(results) == 1 else tuple(results)

        return run


def _copies(pairs: Iterable[tuple[Slot, Slot]]) -> list[Launch]:
    return named("copy", [convert_launch(x, out) for x, out in pairs if out.size and x.region is not out.region])


def _launches(
    graph: Graph, lowering: Lowering, targets: Sequence[Slot | None] = (), spare: Collection[Value] = ()
) -> list[Launch]:
    """What computes a graph's outputs, most of them in the targets if there are any."""
    wishes = [(value, slot) for value, slot in zip(graph.outputs, targets, strict=False) if slot is not None]
    return Placement(fuse(graph), lowering, graph.outputs).launches(wishes, spare)


def case_launches(body: Body, inputs: Sequence[Slot | Number], outputs: Sequence[Slot]) -> list[Launch]:
    """A branch's body, between given slots. An output may be the input that it updates."""
    graph = _prepared(body)
    lowering = Lowering(graph.inputs, inputs)
    spare = [x for x, slot in lowering.slots.items() if slot in outputs]
    launches = _launches(graph, lowering, [None if out in inputs else out for out in outputs], spare)
    pairs = zip(map(lowering.argument, graph.outputs), outputs, strict=True)
    return launches + _copies(sorted(pairs, key=lambda pair: pair[1] in inputs))  # the old values are read first


def _hoisted(graph: Graph, varying: set[object]) -> tuple[Graph, Graph]:
    """A loop's body as what is the same for all turns, and the rest. Slices and fills stay where they can fuse."""
    varying, fixed = set(varying), list[Value]()
    for step in graph.steps:
        if not varying.isdisjoint(x for x in step.inputs if isinstance(x, Value | TracedNumber)):
            varying.update(step.outputs)
        elif not step.op.is_view and not (step.op is ops._extract and _is_row_wise(step.plan)):
            fixed += step.outputs
    turn = replace(graph, steps=graph.steps_for(graph.outputs, set(fixed)))
    used = {*graph.outputs, *(value for step in turn.steps for value in step.arrays)}
    once = Graph(graph.inputs, graph.steps, [value for value in fixed if value in used]).pruned()
    return once, turn


def _is_row_wise(plan: Plan) -> bool:
    return plan.attributes["window"].strides[-1] in (0, 1)


def _may_fail(launches: Iterable[Launch]) -> bool:
    return any(isinstance(x, Fault | Linked) for launch in launches for x in (launch.body, *launch.args))


def loop_of(
    body: Body,
    inputs: Sequence[Any],
    outputs: Sequence[Slot],
    carried: int,
    scanned: int,
    keys: int,
    may_not_turn: bool = False,
) -> tuple[Loop, dict[Name, Any]]:
    """A loop and its arguments. The inputs are carries, stacks of rows, what all turns share, and then random keys."""
    graph = _prepared(body)
    lowering, first_key = Lowering(graph.inputs), len(inputs) - keys
    own: list[Any] = lowering.inputs
    arguments: dict[Name, Any] = {name_of(own[i]): inputs[i] for i in range(carried + scanned, first_key)}

    def parameter(argument: Slot | Write | Update) -> Slot:
        slot = argument if isinstance(argument, Slot) else argument.slot
        slot = slot.temporary(*slot.shape)
        arguments[slot.region] = argument
        return slot

    presents = own[:carried]
    targets = [slot.temporary(*slot.shape) for slot in presents]
    rows: dict[Region, Region] = {own[i].region: parameter(inputs[i]).region for i in range(carried, carried + scanned)}
    for stack in outputs[carried:]:
        targets.append(stack.temporary(*stack.shape[1:]))
        rows[targets[-1].region] = parameter(Write(stack)).region
    sources = {own[i]: Number(int) for i in range(first_key, len(inputs))}
    arguments.update(zip(sources.values(), inputs[first_key:], strict=True))
    once, turn = _hoisted(graph, {*graph.inputs[: carried + scanned], *graph.inputs[first_key:]})
    hoisted = _launches(once, lowering)
    for value in turn.makers():  # a view or a slice may be made in both
        lowering.slots.pop(value, None)
    repeated = _launches(turn, lowering, targets, [x for x in graph.inputs[:carried] if isinstance(x, Value)])
    results = list(map(lowering.argument, turn.outputs))
    # A carry that is left alone, or is changed in place, needs no second region.
    targets[:carried] = [
        present if y == present else target for present, y, target in zip(presents, results, targets, strict=False)
    ]
    repeated += _copies(zip(results, targets, strict=True))
    carries, before, after = [], [], []
    for present, target, first, last in zip(presents, targets, inputs, outputs[:carried], strict=False):
        if first == last and target == present:  # the turns work on the operand itself
            arguments[present.region] = Update(last)
            continue
        carries.append(Carry(present.region, target.region))
        operand = parameter(Update(last) if first == last else first)
        before += _copies([(operand, present)])
        after += _copies([(present, operand if first == last else parameter(Write(last)))])
    if may_not_turn and _may_fail(hoisted):
        hoisted, repeated = [], hoisted + repeated
    return Loop(before + hoisted, repeated, after, carries, rows, sources), arguments
