"""Graphs as attributes: the bodies of loops and branches, and the primitives that hold them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from .array import Array
from .caching import exact_key
from .gradient import NO_GRADIENT
from .plan import Attributes, Operand, Plan
from .primitive import Primitive
from .record import Graph, Input, Step, Value, new_step, run_step
from .spec import Spec
from .thread_state import modes, state
from .trace import Trace
from .unknown import TracedNumber, traced_number

Flags = Sequence[bool]


class Body:
    """A graph that writes nothing. It equals one with the same steps, so a function traced anew finds its old plan."""

    def __init__(self, inputs: Sequence[Input], steps: Sequence[Step], outputs: Sequence[Value]) -> None:
        self.graph = Graph(inputs, steps, outputs).pruned()
        self.specs = [value.spec.like() for value in outputs]
        places: dict[object, int] = {x: i for i, x in enumerate(inputs)}
        key: list[object] = [x.spec if isinstance(x, Value) else x.kind for x in inputs]
        for step in self.graph.steps:
            taken = [places[x] if isinstance(x, Value | TracedNumber) else (exact_key(x),) for x in step.inputs]
            key.append((step.plan, step.name, step.is_paused, step.place, *taken))
            places.update([(value, i) for i, value in enumerate(step.outputs, len(places))])
        self._key = (*key, *[places[value] for value in outputs])
        self._hash = hash(self._key)

    @staticmethod
    def of_call(plan: Plan, name: str, place: str) -> Body:
        """The body that is one call of a plan."""
        inputs = [
            Value(of) if isinstance(of, Spec) else traced_number(plan.number_kind(i))
            for i, of in enumerate(plan.inputs)
        ]
        step = Step(plan, tuple(inputs), tuple(map(Value, plan.outputs)), name, place=place)
        return Body(inputs, [step], step.outputs)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and self._hash == other._hash and self._key == other._key

    def __call__(self, inputs: Sequence[Any]) -> list[Array]:
        """Call its primitives again, on real or traced arrays. A result may be an input, or a view of one."""
        values: dict[Any, Any] = dict(zip(self.graph.inputs, inputs, strict=True))
        for step in self.graph.steps:
            with as_step(step):
                run_step(step, values)
        return [values[value] for value in self.graph.outputs]

    def selected(self, inputs: Iterable[int], outputs: Iterable[int]) -> Body:
        """The body with only some of its inputs and outputs, in the order given."""
        graph = self.graph
        return Body([graph.inputs[i] for i in inputs], graph.steps, [graph.outputs[i] for i in outputs])

    def narrowed(self, inputs: Flags, outputs: Flags) -> Body:
        """The same, where the bodies within it are narrowed too, as they must be to do without some inputs."""
        graph = narrowed(replace(self.graph, outputs=list(compress(self.graph.outputs, outputs))))
        return Body(list(compress(graph.inputs, inputs)), graph.steps, graph.outputs)

    def following(self, inputs: Flags, by_gradient: bool = False) -> list[bool]:
        """Which outputs depend on some inputs: at all, or in a way that passes a gradient."""
        reached: set[object] = set(compress(self.graph.inputs, inputs))
        for step in self.graph.steps:
            sources = compress(step.inputs, _passes_gradient(step)) if by_gradient else step.inputs
            if not reached.isdisjoint(sources):
                reached.update(step.outputs)
        return [y in reached and (not by_gradient or _is_float(y)) for y in self.graph.outputs]

    def behind(self, outputs: Flags, by_gradient: bool = False) -> list[bool]:
        """Which inputs some outputs depend on, in the same two senses."""
        needed: set[object] = {y for y in compress(self.graph.outputs, outputs) if not by_gradient or _is_float(y)}
        for step in reversed(self.graph.steps):
            if any(flags := [y in needed for y in step.outputs]):
                used = _passes_gradient(step) if by_gradient else [True] * len(step.inputs)
                if isinstance(step.op, Holder):
                    used = list(map(min, used, step.op.behind(step.plan, flags, by_gradient)))
                needed.update(x for x in compress(step.inputs, used) if isinstance(x, Value | TracedNumber))
        return [x in needed for x in self.graph.inputs]


def _is_float(x: object) -> bool:
    return isinstance(x, Value) and x.spec.dtype.kind == "f"


def _passes_gradient(step: Step) -> list[bool]:
    """For each input."""
    rules = step.op.grad
    if step.is_paused or rules is NO_GRADIENT:
        return [False] * len(step.inputs)
    return [_is_float(x) and (not isinstance(rules, Sequence) or bool(rules[i])) for i, x in enumerate(step.inputs)]


class as_step(modes):
    """A scope whose calls are put down to a step's operator and to its line, and are paused if it was."""

    __slots__ = ("_place",)

    def __init__(self, step: Step) -> None:
        super().__init__(operator=step.name, recorder=None if step.is_paused else state.recorder)
        self._place = step.place

    def _swap_place(self) -> None:
        if isinstance(state.tracer, Trace):
            self._place, state.tracer.place = state.tracer.place, self._place

    def __enter__(self) -> None:
        super().__enter__()
        self._swap_place()

    def __exit__(self, kind: object, exception: object, traceback: object) -> None:
        self._swap_place()
        super().__exit__(kind, exception, traceback)


class Holder(Primitive):
    """A primitive whose attributes hold bodies. It takes any arrays and numbers, which its caller has checked."""

    def check_inputs(self, inputs: Sequence[Operand]) -> None:
        pass

    def number_kind(self, plan: Plan, position: int) -> type[int] | type[float]:
        of = plan.inputs[position]
        assert isinstance(of, type)
        return kind_of(of)

    def behind(self, plan: Plan, outputs: Flags, by_gradient: bool) -> list[bool]:
        """As ``Body.behind``."""
        return [True] * len(plan.inputs)

    def narrowing(self, plan: Plan, outputs: Flags) -> tuple[Flags, Flags, Attributes]:
        """The inputs, outputs and attributes of a call that does no more than some outputs need."""
        return [True] * len(plan.inputs), [True] * len(outputs), plan.attributes


def kind_of(number_class: type) -> type[int] | type[float]:
    """How a step's number reaches a kernel."""
    return number_class.kind if issubclass(number_class, TracedNumber) else int if number_class is int else float


def input_for(x: Array | TracedNumber | float) -> Spec | type[int] | type[float]:
    """What a body takes for an array or for a step's number."""
    return x.spec if isinstance(x, Array) else kind_of(type(x))


def narrowed(graph: Graph, also_needed: Collection[Value] = ()) -> Graph:
    """A graph whose loops and branches compute only what is needed of them. It cannot be differentiated."""
    needed, steps = {*graph.outputs, *graph.writes.values(), *also_needed}, []
    for step in reversed(graph.steps):
        if any(flags := [value in needed for value in step.outputs]):
            if isinstance(step.op, Holder):
                inputs, outputs, attributes = step.op.narrowing(step.plan, flags)
                taken, made = list(compress(step.inputs, inputs)), list(compress(step.outputs, outputs))
                step = replace(new_step(step.op, taken, attributes, step.name, made), place=step.place)
            steps.append(step)
            needed.update(step.arrays)
    return replace(graph, steps=steps[::-1])
