"""Scripts spare a function that is called again and again its Python: its checks, shapes and plan look-ups.

A script is the primitives that one kind of call comes down to. It runs the very same kernels, so no result depends on
whether there was one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradloom.engine.launch import Launch, Number, Program, Slot

from .array import Array
from .kernel import OnHost, View
from .ndarray import NDArray
from .primitive import Plan
from .spec import Spec
from .state import Tracer, state

HOT = 3  # calls before a script is worth writing
_MOST_STEPS = 40
_TRACKED = "tracked"  # stands for a node of the tape


class Given(float):
    """Stands for a number that is an input. Only a function that passes it straight to primitives may get one."""

    place: int


class _Step(NamedTuple):
    plan: Plan
    operands: list[tuple[int, Any]]  # a value's place, or -1 and a constant
    is_recorded: bool


class Script(Tracer):
    """Values are numbered in order: the inputs, then each step's outputs. It is its own recorder as it is written."""

    keeps_fused = True

    def __init__(self, inputs: Sequence[Spec | None]) -> None:
        """A number has no spec."""
        self.specs: list[Any] = list(inputs)
        self.arity = len(inputs)
        self.steps: list[_Step] = []
        self.results: list[int | None] = []

    def write(self, function: Callable[..., Sequence[Any]], tracked: Sequence[bool] = ()) -> bool:
        """Note what a function of the inputs does. False if it does anything but call primitives on them."""
        stand_ins: list[Any] = []
        for place, spec in enumerate(self.specs):
            stand_ins.append(
                Array.wrap(place, spec, _TRACKED if True in tracked[place : place + 1] else None) if spec else Given()
            )
            if not spec:
                stand_ins[-1].place = place
        outer = state.tracer, state.recorder
        state.tracer, state.recorder = self, self if True in tracked else None
        try:
            self.results = [None if x is None else self._place(x) for x in function(*stand_ins)]
        except (TypeError, AttributeError):  # it writes, draws random numbers or reads values
            return False
        finally:
            state.tracer, state.recorder = outer
        return True

    def _place(self, array: Array) -> int:
        if isinstance(array, NDArray):
            raise TypeError("it uses an array that is not an input")
        return int(array._data)

    def trace(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array]:
        """See ``Tracer``."""
        has_numbers = not all(isinstance(x, Array) for x in inputs)
        if (
            isinstance(plan.op, OnHost)
            or len(self.steps) == _MOST_STEPS
            or (has_numbers and plan.outputs[0].dtype.kind != "f")
        ):
            raise TypeError("it cannot be part of a script")
        operands = [
            (self._place(x), None) if isinstance(x, Array) else (x.place, None) if type(x) is Given else (-1, x)
            for x in inputs
        ]
        self.steps.append(_Step(plan, operands, state.recorder is not None))
        self.specs += plan.outputs
        return [Array.wrap(place, spec) for place, spec in enumerate(plan.outputs, len(self.specs) - len(plan.outputs))]

    def record(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        """See ``Recorder``."""
        for output in outputs if any(isinstance(x, Array) and x._node for x in inputs) else ():
            output._node = _TRACKED

    def check_overwrite(self, target: Array) -> None:
        """See ``Recorder``."""
        raise TypeError("it writes to an array")

    def source_of(self, place: int) -> int:
        """The value whose storage a value is in."""
        end = len(self.specs)
        for step in reversed(self.steps):
            end -= len(step.plan.outputs)
            if end == place and isinstance(step.plan.op, View):
                place = step.operands[0][0]
        return place

    def compile(self, results: Sequence[int]) -> Callable[..., Any]:
        """One program for all the steps, from the inputs' buffers and numbers to the buffers of some values."""
        slots: list[Any] = [spec.slot() if spec else Number(float) for spec in self.specs[: self.arity]]
        launches: list[Launch] = []
        for plan, operands, _ in self.steps:
            inputs: list[Any] = [
                slots[at] if at >= 0 else plan.op.number_kind(plan, i)(x) for i, (at, x) in enumerate(operands)
            ]
            if isinstance(plan.op, View):
                slots.append(inputs[0].part(plan.attributes.get("offset", 0), *plan.outputs[0].shape))
                continue
            outputs: list[Slot] = [spec.slot() for spec in plan.outputs]
            launches += plan.launches(inputs, outputs)
            slots += outputs
        program = Program(launches, slots[: self.arity], [], [slots[place] for place in results])
        return self.specs[results[0]].context.backend.compile(program)

    @property
    def is_one_program(self) -> bool:
        """Whether ``compile`` would do just what the steps do. An empty array is left to pass failures on by itself."""
        specs = [spec for spec in self.specs if spec]
        return len({spec.context for spec in specs}) == 1 and all(spec.size for spec in specs)

    def play(self, values: list[Any], recorder: Any) -> list[Any]:
        """Run and record the steps one by one, adding their outputs to the inputs."""
        for plan, operands, is_recorded in self.steps:
            inputs, data = [], []
            for place, x in operands:
                inputs.append(x if place < 0 else values[place])
                data.append(x if place < 0 else values[place]._data)
            made, specs = plan.run(*data), plan.outputs
            outputs = [NDArray.wrap(made, specs[0])] if len(specs) == 1 else list(map(NDArray.wrap, made, specs))
            if is_recorded:
                recorder.record(plan, inputs, outputs)
            values += outputs
        return values
