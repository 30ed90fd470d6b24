"""The record of a trace: a graph of steps, each of which is a primitive's call on values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .ndarray import NDArray
from .plan import Attributes, Definition, Plan
from .primitive import Primitive, as_list
from .spec import Spec
from .thread_state import modes, state
from .unknown import TracedNumber


class Value:
    """An array in a graph. It is never written, and equals only itself."""

    __slots__ = ("spec",)

    def __init__(self, spec: Spec) -> None:
        self.spec = spec


Input = Value | TracedNumber
Argument = Input | float  # a plain number is the same at every run


@dataclass(eq=False, slots=True)
class Step:
    """A primitive's call. It is never changed, and equals only itself."""

    plan: Plan
    inputs: tuple[Argument, ...]
    outputs: tuple[Value, ...]
    name: str  # of the operator that the user called
    is_paused: bool = False  # whether recording was off, so that no gradient passes
    place: str = ""  # the user's file and line, if the trace has noted them

    @property
    def op(self) -> Definition:
        return self.plan.op

    @property
    def arrays(self) -> list[Value]:
        """Its inputs, less the numbers."""
        return [x for x in self.inputs if isinstance(x, Value)]

    @property
    def source(self) -> Value:
        """The input of a step that has just one."""
        (source,) = self.arrays
        return source


def new_step(
    op: Definition, inputs: Sequence[Argument], attributes: Attributes, name: str, outputs: Sequence[Value] = ()
) -> Step:
    """A step that computes the given values, or else new ones."""
    plan = op.plan([x.spec if isinstance(x, Value) else type(x) for x in inputs], attributes)
    return Step(plan, tuple(inputs), tuple(outputs or map(Value, plan.outputs)), name)


@dataclass(frozen=True, eq=False)
class Graph:
    """A function as steps in the order in which they run. A pass makes a new graph, which keeps what it can."""

    inputs: Sequence[Input]
    steps: Sequence[Step]
    outputs: Sequence[Value]
    writes: Mapping[Value, Value] = field(default_factory=dict)  # the new contents of some inputs
    held: Mapping[Value, NDArray] = field(default_factory=dict)  # real arrays that it only reads

    def makers(self) -> dict[Value, Step]:
        """The step that computes each value."""
        return {value: step for step in self.steps for value in step.outputs}

    def steps_for(self, values: Iterable[Value], known: Collection[Input] = ()) -> list[Step]:
        """The steps that some values depend on, short of those values that are known."""
        needed, steps = {value for value in values if value not in known}, []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                steps.append(step)
                needed.update([value for value in step.arrays if value not in known])
        return steps[::-1]

    def pruned(self) -> Graph:
        """The graph without what neither its outputs nor its writes need."""
        results = [*self.outputs, *self.writes.values()]
        steps = self.steps_for(results, set(self.inputs))
        used = {*results, *(value for step in steps for value in step.arrays)}
        return replace(self, steps=steps, held={value: array for value, array in self.held.items() if value in used})


def run_step(step: Step, values: dict[Any, Any]) -> None:
    """Call a step's primitive on what ``values`` has for its inputs, real or traced, and add its outputs to them."""
    op, inputs = step.plan.op, list(map(values.get, step.inputs, step.inputs))
    assert isinstance(op, Primitive)
    if step.is_paused and state.recorder is not None:
        with modes(recorder=None):
            result = op.apply(inputs, plan=step.plan)
    else:
        result = op.apply(inputs, plan=step.plan)
    if len(step.outputs) == 1:
        values[step.outputs[0]] = result
    else:
        values.update(zip(step.outputs, as_list(result), strict=True))
