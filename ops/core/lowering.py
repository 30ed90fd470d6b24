"""Turns a graph's steps into the launches of one program."""

from collections.abc import Callable, Sequence
from typing import Any

from gradloom.engine.launch import Launch, Number, Program, Slot

from .record import Argument, Graph, Input, Step, Value
from .unknown import TracedNumber


class Lowering:
    """Where a program's values are. ``slots`` begins with its inputs, and gains the values that are computed."""

    def __init__(self, inputs: Sequence[Input], given: Sequence[Slot | Number] = ()) -> None:
        """The inputs get the slots and numbers that are given, or else new ones."""
        self.inputs = list(given or [x.spec.slot() if isinstance(x, Value) else Number(x.kind) for x in inputs])
        pairs = list(zip(inputs, self.inputs, strict=True))
        self.slots = {x: slot for x, slot in pairs if isinstance(x, Value) and isinstance(slot, Slot)}
        self._numbers = {x: number for x, number in pairs if isinstance(x, TracedNumber)}

    def argument(self, x: Argument) -> Any:
        """What a launch takes for a step's input: a slot, or a number that is given at each run or is fixed."""
        if isinstance(x, Value):
            return self.slots[x]
        return self._numbers[x] if isinstance(x, TracedNumber) else x

    def room_for(self, values: Sequence[Value]) -> list[Slot]:
        """The slots of values that are about to be computed. Those that have none yet get new ones."""
        return [self.slots.setdefault(value, value.spec.slot()) for value in values]

    def launches_of(self, step: Step) -> list[Launch]:
        """Give a step's outputs their slots, and return what computes them."""
        if not step.op.is_view:
            return step.plan.launches(list(map(self.argument, step.inputs)), self.room_for(step.outputs))
        (view,) = step.outputs
        self.slots[view] = self.slots[step.source].part(step.plan.attributes.get("offset", 0), *view.spec.shape)
        return []


def compile_steps(graph: Graph) -> Callable[..., Any] | None:
    """One program that runs the very kernels of a graph's steps, or ``None`` if no program can.

    The graph has some outputs, and no writes or held arrays. Empty arrays are left to their own calls, since a step
    without launches would not pass a failure on.
    """
    specs = [value.spec for step in graph.steps for value in (*step.arrays, *step.outputs)]
    specs += [x.spec for x in graph.inputs if isinstance(x, Value)]
    backends = {spec.context.backend for spec in specs}
    if len(backends) > 1 or any(step.plan.runs_in_python for step in graph.steps) or not all(of.size for of in specs):
        return None
    lowering = Lowering(graph.inputs)
    launches = [launch for step in graph.steps for launch in lowering.launches_of(step)]
    outputs = [lowering.slots[value] for value in graph.outputs]
    return backends.pop().compile(Program(launches, lowering.inputs, [], outputs))
