"""A graph as a function on buffers. Each run of native groups is one program, which one native call pushes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradloom.engine import cpu as host
from gradloom.engine.backend import Backend, Buffer
from gradloom.engine.errors import BAD_INPUT, blame, placed
from gradloom.engine.launch import Program, Slot, named
from gradloom.engine.routines import as_one_launch
from gradloom.ops.codegen.loops import convert_launch
from gradloom.ops.core.body import Body, narrowed
from gradloom.ops.core.lowering import Lowering
from gradloom.ops.core.nesting import leaves_of
from gradloom.ops.core.record import Graph, Input, Step, Value
from gradloom.ops.core.unknown import TracedNumber

from .bundle import Bundle
from .fusion import Group, fuse
from .lowering import name_of
from .placement import Placement
from .simplify import simplified

Run = Callable[..., tuple[Buffer, ...]]


class Replay:
    """``run`` takes a buffer or a number for each of a graph's inputs, and returns a buffer for each output.

    The first ``owned`` outputs share their storage with nothing else.
    """

    def __init__(self, graph: Graph, owned: int = 0, bundle: Bundle | None = None) -> None:
        bundled = bundle.offsets if bundle else ()
        self.graph, self.owned, self.bundle = narrowed(graph, bundled), owned, bundle
        self.groups = fuse(self.graph, bundled)
        self.run: Run = self._first_run

    def _first_run(self, *arguments: Any) -> tuple[Buffer, ...]:
        graph = self.graph
        whole = Graph([*graph.held, *graph.inputs], graph.steps, graph.outputs, graph.writes)
        places = {x.spec.context.backend for x in (*whole.inputs, *whole.outputs) if isinstance(x, Value)}
        if len(places | set(map(_place, self.groups))) == 1:
            run = _program(places.pop(), whole, self.groups, self.owned, self.bundle)
        else:
            run = _in_segments(whole, self.groups, self.owned)
        self.run = functools.partial(run, *[array._data for array in graph.held.values()]) if graph.held else run
        return self.run(*arguments)

    def describe(self) -> list[str]:
        """A line for each group that does work."""
        given = [x for x in (*self.graph.inputs, *self.graph.held) if isinstance(x, Value)]
        names = {value: f"x{i}" for i, value in enumerate(given)}
        if self.bundle:
            names |= dict.fromkeys([*self.bundle.offsets, self.bundle.whole], names.get(self.bundle.whole, "saved"))
        numbers, lines = itertools.count(), []
        for group in self.groups:
            if group.steps[0].op.is_view:
                names[group.outputs[0]] = names[group.sources[0]]
                continue
            names.update((value, f"t{next(numbers)}") for value in group.outputs)
            made = ", ".join(f"{names[value]}: {value.spec.dtype}{list(value.spec.shape)}" for value in group.outputs)
            lines.append(f"{made} = {name_of(group)} of {', '.join(names[x] for x in group.sources) or 'nothing'}")
            lines += _inner_lines(group.steps[0])
        lines += [f"{names[target]} is set to {names[value]}" for target, value in self.graph.writes.items()]
        return [*lines, f"return {', '.join(names[value] for value in self.graph.outputs)}"]


def _inner_lines(step: Step) -> list[str]:
    """The plans of the bodies that a step holds."""
    lines = []
    for body in [x for x in leaves_of(list(step.plan.attributes.values())) if isinstance(x, Body)]:
        inner = Replay(simplified(body.graph, evaluates=False)).describe()
        lines += [f"  body{', driven by Python' * step.plan.runs_in_python}:", *(f"    {line}" for line in inner)]
    return lines


def _place(group: Group) -> Backend | Step:
    """The back end that runs a group, or its step if Python does."""
    step = group.steps[0]
    return step if step.plan.runs_in_python else step.outputs[0].spec.context.backend


def _program(backend: Backend, graph: Graph, groups: Sequence[Group], owned: int, bundle: Bundle | None = None) -> Run:
    """One native call that runs some groups, between a graph's inputs and its outputs and writes."""
    lowering = Lowering(graph.inputs)
    slots, taken = lowering.slots, {slot.region for slot in lowering.slots.values()}
    if bundle:
        slots |= bundle.slots_in(*lowering.room_for([bundle.whole]))
    targets = {target: target.spec.slot() for target in graph.writes}
    slots |= targets  # so that a kernel which updates one sees a single array
    taken |= {slot.region for slot in targets.values()}
    kept = [*graph.outputs, *(bundle.offsets if bundle else ())]
    launches = Placement(groups, lowering, kept).launches(writes=graph.writes)
    overwritten = {slots[target].region for target in graph.writes}

    def copied_if(must_copy: bool, slot: Slot) -> Slot:
        copy = slot.temporary(*slot.shape) if must_copy else slot
        launches.extend(named("copy", [convert_launch(slot, copy)]) if must_copy else ())
        return copy

    outputs = []
    for i, slot in enumerate(slots[value] for value in graph.outputs):
        outputs.append(copied_if(slot.region in (taken if i < owned else overwritten), slot))
        taken.add(slot.region)
    # The other writes come last, and all their values are read before the first of them.
    left = {targets[target]: slots[value] for target, value in graph.writes.items() if slots[value] != targets[target]}
    contents = [copied_if(slot.region in overwritten, slot) for slot in left.values()]
    launches += named("state update", map(convert_launch, contents, left))
    program = Program(launches, lowering.inputs, list(targets.values()), outputs)
    push = backend.compile(as_one_launch(program) if backend is host else program)
    if not targets:
        return push if len(outputs) != 1 else lambda *arguments: (push(*arguments),)
    positions = {x: i for i, x in enumerate(graph.inputs)}
    written = [positions[target] for target in graph.writes]

    def run(*arguments: Any) -> tuple[Buffer, ...]:
        made = push(*arguments, *map(arguments.__getitem__, written))
        return made if type(made) is tuple else (made,)

    return run


class _Segment(NamedTuple):
    run: Run
    inputs: Sequence[Input]
    outputs: Sequence[Value]
    finished: Sequence[Input] = ()  # what no later segment needs


def _in_segments(graph: Graph, groups: Sequence[Group], owned: int) -> Run:
    """Python runs between the programs, and holds the buffers that pass from one to another."""
    numbers = [x for x in graph.inputs if isinstance(x, TracedNumber)]
    results = [Value(value.spec) for value in graph.outputs]
    segments = _endings(graph, results, owned)
    needed: set[Input] = {*numbers, *(x for segment in segments for x in segment.inputs)}
    for place, members in reversed([(place, list(members)) for place, members in itertools.groupby(groups, _place)]):
        made = dict.fromkeys(value for group in members for step in group.steps for value in step.outputs)
        sources = dict.fromkeys(value for group in members for value in group.sources if value not in made)
        inputs: list[Input] = [*sources, *numbers]
        if isinstance(place, Step):
            outputs, run = list(made), _python_step(place, inputs)
        else:
            outputs = [value for value in made if value in needed]
            run = _program(place, Graph(inputs, (), outputs), members, 0)
        segments.insert(0, _Segment(run, inputs, outputs, [x for x in (*inputs, *outputs) if x not in needed]))
        needed.update(inputs)

    def run_segments(*arguments: Any) -> tuple[Buffer, ...]:
        held = dict(zip(graph.inputs, arguments, strict=True))
        for segment in segments:
            held.update(zip(segment.outputs, segment.run(*[held[x] for x in segment.inputs]), strict=True))
            for x in segment.finished:
                del held[x]
        return tuple(held[value] for value in results)

    return run_segments


def _endings(graph: Graph, results: Sequence[Value], owned: int) -> list[_Segment]:
    """For each device, the program that copies the outputs to the results and makes the writes.

    What an earlier segment hands on may be a view of anything.
    """
    finals, segments = dict.fromkeys([*graph.outputs, *graph.writes, *graph.writes.values()]), []
    for backend in {value.spec.context.backend for value in finals}:
        inputs = [value for value in finals if value.spec.context.backend is backend]
        places = [i for i, value in enumerate(graph.outputs) if value.spec.context.backend is backend]
        writes = {target: value for target, value in graph.writes.items() if target.spec.context.backend is backend}
        ending = Graph(inputs, (), [graph.outputs[i] for i in places], writes)
        run = _program(backend, ending, [], sum(i < owned for i in places))
        segments.append(_Segment(run, inputs, [results[i] for i in places]))
    return segments


def _python_step(step: Step, inputs: Sequence[Input]) -> Run:
    def run(*arguments: Any) -> tuple[Buffer, ...]:
        given: dict[Any, Any] = dict(zip(inputs, arguments, strict=True))
        try:
            made = step.plan.run(*map(given.get, step.inputs, step.inputs))
        except BAD_INPUT as error:
            raise placed(blame(step.name, error), step.place) from None
        return made if len(step.outputs) > 1 else (made,)

    return run
