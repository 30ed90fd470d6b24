"""Tracing: operators run on arrays that have no values, and leave a graph.

A graph's values never change, but a function may write to its arrays. So a traced array is a place in a storage,
and the storage has a current value. A write gives it a new one, from which each array on it is derived again.

Traces nest. To an inner one, an array of an outer one is as a real array is: it is captured, and becomes an input.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy.typing as npt

from gradloom.engine.errors import MXNetError
from gradloom.engine.runtime import native

from .array import Array
from .ndarray import NDArray
from .operators import ops
from .plan import Attributes, Definition, Plan
from .record import Argument, Graph, Input, Step, Value, new_step, run_step
from .spec import Spec
from .thread_state import for_real, modes, state
from .unknown import NeedsValues, NumberArgument, TracedNumber, traced_number
from .window import Window
from .wrapper import write_mark


class _Storage:
    __slots__ = ("is_outer", "origin", "value", "writer")

    writer: weakref.ref[Trace]  # once it has been written

    def __init__(self, value: Value) -> None:
        self.origin = self.value = value
        self.is_outer = False  # whether it is an input's or a captured array's, so that the caller sees writes to it


class Traced(Array):
    """An array in a trace. Its data is its present value."""

    __slots__ = ("_derived_from", "_is_detached", "_offset", "_storage", "_value")

    _storage: _Storage
    _offset: int  # of its first element
    _is_detached: bool  # whether it is a view through which no gradient reaches the storage
    _value: Value
    _derived_from: Value  # what the storage held when ``_value`` was right

    @property
    def _data(self) -> Value:
        if self._derived_from is not self._storage.value:
            if (writer := self._storage.writer()) is None:
                raise escaped()
            self._value, self._derived_from = writer.part_of_storage(self), self._storage.value
        return self._value

    @_data.setter
    def _data(self, value: Value) -> None:
        self._storage, self._offset, self._is_detached = _Storage(value), 0, False
        self._value = self._derived_from = value

    def _is_sole(self) -> bool:
        is_whole = self.size == self._storage.value.spec.size
        expected = 2 + self._storage.is_outer  # this array, the call's argument, and the trace's list
        return is_whole and sys.getrefcount(self._storage) == expected

    def _overlaps(self, other: Array) -> bool:
        if state.tracer is None:
            raise escaped()
        ours, theirs = state.tracer.stand_ins([self, other])
        return ours._storage is theirs._storage

    def asnumpy(self) -> npt.NDArray[Any]:
        if state.tracer is None:
            raise escaped()
        return state.tracer.values_of(self)

    def wait_to_read(self) -> None:
        self.asnumpy()

    asscalar, __array__, _check_escape = NDArray.asscalar, NDArray.__array__, NDArray._check_escape
    __bool__, __float__, __int__ = NDArray.__bool__, NDArray.__float__, NDArray.__int__

    def __repr__(self) -> str:
        return f"<traced {self.spec.dtype} array of shape {self.shape}>"


def escaped() -> MXNetError:
    """The error for a traced array that is used after its trace."""
    return MXNetError(
        "the array was made while jit, vmap or a loop traced a function, so it has no values outside that function."
        " Return it from there, or write it into an existing array with x[...] = value"
    )


def users_line(frame: FrameType | None) -> str:
    """The file and line from which the library was called, on the way to a frame."""
    while frame and frame.f_globals.get("__name__", "").startswith(("gradloom.", "contextlib")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def traced(value: Value) -> Traced:
    """A value as an array with a storage of its own."""
    return Traced.wrap(value, value.spec)


class FreshNumbers(NamedTuple):
    """Numbers that a function gives anew for each run, such as a random key or an optimizer's learning rate."""

    source: Callable[[], Sequence[float]]
    numbers: Sequence[TracedNumber]


class Trace:
    """The tracer. It notes each primitive as a step, and what else a replay has to do to match a call."""

    keeps_histories = False  # whether whoever runs the graph records its writes to inputs
    notes_places = False

    def __init__(self, is_for_shapes: bool = False, continues: Graph | None = None) -> None:
        """A trace that ``continues`` a graph takes that one's values and numbers for its own."""
        self.is_for_shapes, self.began = is_for_shapes, native.tick()
        self.steps: list[Step] = []
        self.captured: dict[
            Array, Traced
        ] = {}  # the real arrays, and those of outer traces, that the function has used
        self.borrowed: dict[TracedNumber, None] = {}  # likewise, the numbers
        self.fresh: list[FreshNumbers] = []
        self.conditions: list[Callable[[], bool]] = []  # the graph holds while all of them do
        self.notes: dict[object, bool] = {}
        self.place = ""  # of the step that is being called again, if one is
        self._refusal: NeedsValues | None = None
        self._inputs: list[Input] = []
        self._outer_storages: list[_Storage] = []
        self._own: set[Input] = {*continues.inputs, *continues.makers()} if continues else set()

    def variable(self, spec: Spec, node: Any = None) -> Traced:
        """The next input, with an entry on the tape if one is given."""
        array = self._outer_array(spec, node)
        self._inputs.append(array._data)
        return array

    def _outer_array(self, spec: Spec, node: Any) -> Traced:
        array = Traced.wrap(Value(spec), spec, node)
        array._storage.is_outer = True
        self._outer_storages.append(array._storage)
        self._own.add(array._data)
        return array

    def number(self, kind: type[int] | type[float]) -> TracedNumber:
        """The next input."""
        self._inputs.append(number := traced_number(kind))
        self._own.add(number)
        return number

    def graph(self, results: Iterable[Array]) -> Graph:
        """What has been traced. Its inputs are the variables, what it has captured and borrowed, and its draws."""
        if self._refusal:  # the function has caught it, and has gone on as it otherwise would not
            raise self._refusal
        with modes(tracer=self):
            outputs = [result._data for result in self.stand_ins(list(results))]
        captured = [array._storage.origin for array in self.captured.values()]
        drawn = [number for each in self.fresh for number in each.numbers]
        writes = {each.origin: each.value for each in self._outer_storages if each.value is not each.origin}
        return Graph([*self._inputs, *captured, *self.borrowed, *drawn], self.steps, outputs, writes)

    def stand_ins(self, inputs: Sequence[Any]) -> list[Any]:
        """See ``Tracer``."""
        return [self._capture(x) if self._is_foreign(x) else x for x in inputs]

    def _is_foreign(self, x: object) -> bool:
        return x._storage.origin not in self._own if type(x) is Traced else isinstance(x, NDArray)

    def _capture(self, array: Array) -> Traced:
        if array not in self.captured:
            if array.stype != "default":
                self.give_up("it uses sparse arrays")
            self.captured[array] = self._outer_array(array.spec, array._node)
        return self.captured[array]

    def trace(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array]:
        """See ``Tracer``."""
        arguments = tuple([self._argument(plan, position, x) for position, x in enumerate(inputs)])
        name, is_paused = state.operator or plan.op.label, state.recorder is None
        place = self.place or users_line(sys._getframe()) if self.notes_places else ""
        step = Step(plan, arguments, tuple(map(Value, plan.outputs)), name, is_paused, place)
        self.steps.append(step)
        self._own.update(step.outputs)
        outputs = list(map(traced, step.outputs))
        if plan.op.is_view:
            (base,), (view,) = inputs, outputs
            view._storage, view._derived_from = base._storage, base._storage.value
            view._offset = base._offset + plan.attributes.get("offset", 0)
            view._is_detached = base._is_detached or is_paused or plan.op is ops._constant
        return outputs

    def _argument(self, plan: Plan, position: int, given: Any) -> Argument:
        if isinstance(given, Traced):
            return given._data
        if isinstance(given, NumberArgument):
            given = given.stand_in(plan.number_kind(position), plan.whole_dtype)
        if not isinstance(given, TracedNumber):
            return plan.number(position, given)
        if given.kind is not plan.number_kind(position):
            self.give_up("a number has to be checked or converted at each call")
        if given not in self._own:
            self.borrowed[given] = None
        return given

    def _add(self, op: Definition, inputs: Sequence[Value], attributes: Attributes, is_paused: bool = False) -> Value:
        """A step that keeps the storages in order. The tape never hears of it."""
        step = new_step(op, inputs, attributes, state.operator or "a write")
        step.is_paused = is_paused
        self.steps.append(step)
        self._own.update(step.outputs)
        return step.outputs[0]

    def part_of_storage(self, array: Traced) -> Value:
        """An array's value, after its storage has been written through another."""
        place = {"shape": array.shape, "offset": array._offset}
        return self._add(ops._view, [array._storage.value], place, array._is_detached)

    def assign(self, target: Array, value: Array, is_recorded: bool) -> None:
        """See ``Tracer``."""
        ours, theirs = self.stand_ins([target, value])
        storage, new = ours._storage, theirs._data
        if is_recorded and storage.is_outer and not self.keeps_histories:
            self.give_up("a write would change the history of an array outside the function")
        whole = storage.value
        if ours.size < whole.spec.size:
            window = Window.whole(ours.shape)._replace(offset=ours._offset)
            new = self._add(ops._overwrite, [whole, new], {"window": window})
        elif ours.shape != whole.spec.shape:
            new = self._add(ops._view, [new], {"shape": whole.spec.shape})
        if new.spec.context is not whole.spec.context:
            new = self._add(ops._relabel, [new], {"context": whole.spec.context})
        if is_recorded:
            target._node, ours._node, ours._is_detached = value._node, value._node, False
        storage.writer = weakref.ref(self)
        storage.value = new if is_recorded else self._add(ops._replaced, [whole, new], {})
        ours.spec = ours.spec.as_mask(value.spec.mask)

    def numbers(self, source: Callable[[], Sequence[float]], kinds: Sequence[type]) -> list[TracedNumber]:
        """See ``Tracer``."""
        numbers = list(map(traced_number, kinds))
        self.fresh.append(FreshNumbers(source, numbers))
        self._own.update(numbers)
        return numbers

    def effect(self, action: Callable[[], object]) -> None:
        """See ``Tracer``."""

        def source() -> Sequence[float]:
            action()
            return ()

        self.numbers(source, ())

    def depends_on(self, is_current: Callable[[], bool]) -> None:
        """See ``Tracer``."""
        if is_current not in self.conditions:
            self.conditions.append(is_current)

    def values_of(self, array: Array) -> npt.NDArray[Any]:
        """See ``Tracer``. A constant follows from arrays that were made within the trace, as ``sqrt(3)`` does."""
        if self.is_for_shapes and isinstance(array, NDArray):
            with for_real():
                return array.asnumpy()
        value = self.stand_ins([array])[0]._data
        known: dict[Any, Any] = {ours._storage.origin: x for x, ours in self.captured.items() if self._is_new(x)}
        steps = Graph((), self.steps, ()).steps_for([value])
        used = {value, *(x for step in steps for x in step.inputs if isinstance(x, Value | TracedNumber))}
        sources = used.difference(*(step.outputs for step in steps))
        if not sources <= known.keys() or any(step.op.calls_user or step.plan.runs_in_python for step in steps):
            advice = "to branch or loop on them, use cond or while_loop"
            self._refuse(f"it needs the values of an array, which are not known yet; {advice}")
        marks = [(known[x], write_mark(known[x])) for x in sources]
        self.depends_on(lambda: all(write_mark(x) == mark for x, mark in marks))  # the function may have kept them
        with for_real():
            for step in steps:
                run_step(step, known)
            return known[value].asnumpy()

    def _is_new(self, x: Array) -> bool:
        return isinstance(x, NDArray) and x.context.backend.version(x._data) > self.began

    def give_up(self, reason: str) -> None:
        """See ``Tracer``."""
        if not self.is_for_shapes:
            self._refuse(reason)

    def _refuse(self, reason: str) -> NoReturn:
        self._refusal = NeedsValues(reason)
        raise self._refusal


def infer(function: Callable[..., Sequence[Array]], specs: Sequence[Spec]) -> list[Spec]:
    """The specs of a function's results. Nothing is run or compiled."""
    trace = Trace(is_for_shapes=True)
    with modes(tracer=trace, recorder=None, operator=None):
        return [result.spec for result in function(*map(trace.variable, specs))]
