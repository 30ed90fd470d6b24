"""The composite family: an operator that is a function of other operators, and so needs no gradient rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Unpack

from gradloom.engine.errors import BAD_INPUT, blame
from gradloom.ops.core.array import Array
from gradloom.ops.core.caching import OWN_KEYS, Cache, exact_key
from gradloom.ops.core.dtypes import REAL
from gradloom.ops.core.ndarray import NDArray
from gradloom.ops.core.nesting import Picker, picker
from gradloom.ops.core.op import Declaration, Op
from gradloom.ops.core.plan import MOST_PLANS, Plan
from gradloom.ops.core.primitive import Primitive, as_list, store, symbol_among, with_out
from gradloom.ops.core.record import Graph, Value
from gradloom.ops.core.thread_state import modes, state
from gradloom.ops.core.trace import FreshNumbers, Trace
from gradloom.ops.core.unknown import NeedsValues, TracedNumber
from gradloom.ops.core.wrapper import Wrapper

Expanded = Callable[[list[Any]], Any]


class _Call(NamedTuple):
    """A step of an expansion. Its values go by their places in one list."""

    apply: Callable[..., Any]
    plan: Plan
    inputs: Picker
    outputs: slice
    is_paused: bool
    finished: list[int]  # what no later step needs


class Expansion:
    """The primitives that one kind of call comes down to. Calling them spares the function's checks and shapes."""

    def __init__(self, graph: Graph, fresh: Sequence[FreshNumbers], returns_list: bool) -> None:
        self.sources, self.returns_list = [each.source for each in fresh], returns_list
        made = [value for step in graph.steps for value in step.outputs]
        places: dict[Any, int] = {x: i for i, x in enumerate([*graph.inputs, *made])}
        self.rest: list[Any] = [None] * len(made)  # what follows the inputs: room for the results, then the numbers
        last_reader = {value: step for step in graph.steps for value in step.arrays}
        self.calls = []
        for step in graph.steps:
            assert isinstance(step.op, Primitive)
            inputs = []
            for x in step.inputs:
                is_fixed = not isinstance(x, Value | TracedNumber)
                inputs.append(len(graph.inputs) + len(self.rest) if is_fixed else places[x])
                self.rest += [x] * is_fixed
            first = places[step.outputs[0]]
            outputs = slice(first, first + len(step.outputs))
            finished = [places[x] for x in step.arrays if last_reader[x] is step and x not in graph.outputs]
            self.calls.append(_Call(step.op.apply, step.plan, picker(inputs), outputs, step.is_paused, finished))
        self.outputs = picker([places[value] for value in graph.outputs])

    def function(self, graph: Graph) -> Expanded:
        """What makes the calls. Many operators come down to one primitive of the very same arrays."""
        step = graph.steps[0] if len(graph.steps) == 1 else None
        is_all = step and (list(step.inputs), list(step.outputs)) == (list(graph.inputs), list(graph.outputs))
        if step and is_all and not (step.is_paused or self.sources) and self.returns_list == (len(step.outputs) > 1):
            return functools.partial(self.calls[0].apply, plan=step.plan)
        return self.run

    def run(self, values: list[Any]) -> Any:
        """It takes the call's arrays, and uses their list up."""
        for source in self.sources:
            values += source()
        values += self.rest
        for apply, plan, inputs, outputs, is_paused, finished in self.calls:
            if is_paused and state.recorder is not None:
                with modes(recorder=None):
                    result = apply(inputs(values), plan=plan)
            else:
                result = apply(inputs(values), plan=plan)
            values[outputs] = result if type(result) is list else (result,)
            for place in finished:
                values[place] = None
        return list(self.outputs(values)) if self.returns_list else self.outputs(values)[0]


class Composite(Op):
    """The parameters that are annotated ``Array`` or ``Array | None`` are its inputs, and the rest its attributes.

    Its function may return an input or a view of one: a user gets a copy, unless it is declared with ``views=True``.
    A function with a parameter named ``out`` does its own writing. That of a library's operator is traced once for
    each kind of call, unless it is declared with ``expands=False``.
    """

    def __init__(
        self, function: Callable[..., Any], views: bool = False, expands: bool = True, **declared: Unpack[Declaration]
    ) -> None:
        hints = {name: _spelling(hint) for name, hint in function.__annotations__.items()}
        self.takes_out = hints.pop("out", None) is not None
        inputs = [name for name, hint in hints.items() if hint in ("Array", "Array | None") and name != "return"]
        super().__init__(function, inputs, **declared)
        self.views, self.optional = views, {name for name in inputs if hints[name] != "Array"}
        self.expands = expands and bool(inputs) and declared.get("register", True)  # a user's may depend on anything
        self.expansions: Cache[tuple[Hashable, ...], Expanded | None] = Cache(MOST_PLANS)

    def __call__(self, *args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        if state.operator is not None:  # another operator is calling
            return self._run(args, kwargs, out)
        is_real = bool(args) and type(args[0]) is NDArray
        if not is_real and (symbol := symbol_among(args, kwargs)) is not None:
            return symbol.__apply_operator__(self, args, with_out(kwargs, out, symbol), name)
        state.operator = self.label  # what modes(operator=...) does, at a tenth of its cost
        try:
            if is_real and self.expands and out is None and state.tracer is None:
                expansion, arrays = self._expansion(args, kwargs)
                if expansion is not None:
                    return expansion(arrays)
            if not is_real or (taker := symbol_among(args, kwargs)) is None or not isinstance(taker, Array):
                return self._run_for_user(args, kwargs, out)
        except BAD_INPUT as error:
            if not isinstance(taker := symbol_among(args, kwargs), Wrapper):
                raise blame(self.label, error) from None
        finally:
            state.operator = None
        return taker.__apply_operator__(self, args, with_out(kwargs, out, taker), name)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        if self.takes_out:
            return self.function(*args, **kwargs, out=out)
        result = self.function(*args, **kwargs)
        return result if out is None else store(result, out)

    def _run_for_user(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        arrays, result = self._checked_arrays(args, kwargs), self._run(args, kwargs, out)
        if out is not None or self.views or self.takes_out:
            return result
        return _apart(result, arrays) if isinstance(result, Array) else [_apart(x, arrays) for x in result]

    def _expansion(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Expanded | None, list[NDArray]]:
        """A call's expansion, if it can have one, and its arrays."""
        is_recording = state.recorder is not None
        parts: list[Hashable] = [state.training, is_recording, len(args), *kwargs]
        arrays = []
        for x in (*args, *kwargs.values()) if kwargs else args:
            if type(x) is NDArray:
                parts += x.spec, is_recording and x._node is not None
                arrays.append(x)
            else:
                parts.append(x if type(x) in OWN_KEYS else exact_key(x))
        key = tuple(parts)
        try:
            return self.expansions[key], arrays
        except TypeError:  # an attribute, such as a NumPy array, cannot be a key
            return None, arrays
        except KeyError:
            pass
        if symbol_among(args, kwargs) is not None:
            return None, arrays
        if any(isinstance(item, Array) for x in (*args, *kwargs.values()) for item in as_list(x) if item is not x):
            return None, arrays  # a key would keep them alive
        return self.expansions.keep(key, self._traced(args, kwargs)), arrays

    def _traced(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Expanded | None:
        """Gives ``None`` if the function does more than call primitives on its inputs."""
        trace = Trace()

        def stand_in(x: Any) -> Any:
            return trace.variable(x.spec, x._node) if type(x) is NDArray else x

        args, kwargs = list(map(stand_in, args)), {name: stand_in(x) for name, x in kwargs.items()}
        try:
            with modes(tracer=trace):
                result = self._run_for_user(args, kwargs, None)
        except NeedsValues:
            return None
        graph = trace.graph(as_list(result))
        is_plain = not (graph.writes or trace.captured or trace.conditions)
        return Expansion(graph, trace.fresh, not isinstance(result, Array)).function(graph) if is_plain else None

    def _checked_arrays(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Array]:
        """A call's arrays. Raises if an input is something else."""
        further = len(args) - len(self.positional) if self.is_variadic else 0
        names = self.positional + self.inputs[-1:] * further
        arrays = []
        for name, value in (*zip(names, args, strict=False), *kwargs.items()):
            if isinstance(value, Array):
                arrays.append(value)
            elif isinstance(value, REAL) and self.takes_number(name):
                continue
            elif name in self.inputs and not (value is None and name in self.optional):
                raise TypeError(f"{name} must be an NDArray, not {type(value).__name__}")
        return arrays


def _spelling(hint: Any) -> str:
    """An annotation as text, as far as it concerns arrays."""
    if isinstance(hint, str):
        return hint
    return "Array" if hint is Array else "Array | None" if hint == Array | None else ""


def _apart(result: Array, arrays: list[Array]) -> Array:
    """A result that shares no storage with the inputs."""
    return result.copy() if any(x is result or result._overlaps(x) for x in arrays) else result


def composite(
    views: bool = False, expands: bool = True, **declared: Unpack[Declaration]
) -> Callable[[Callable[..., Any]], Composite]:
    """Declare an operator as a function of other operators."""
    return lambda function: Composite(function, views, expands, **declared)
