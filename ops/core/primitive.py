"""Primitives, and the one path that every call takes: look up a plan, allocate, push, record."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

from gradloom.engine.errors import BAD_INPUT, blame
from gradloom.engine.launch import Launch, Number, Program, Slot, named

from . import dtypes
from .array import Array
from .gradient import Rules, check_rules
from .ndarray import NDArray
from .op import Declaration, Op, ops
from .spec import Spec
from .state import state

MOST_PLANS = 512  # for each operator

Operand = Spec | type  # a number is known by its class


class Plan:
    """A primitive with its inputs' specs and its attributes: checked once, and compiled when it is first run."""

    __slots__ = ("attributes", "in_place", "inputs", "op", "outputs", "recipes", "run")

    def __init__(self, op: Primitive, inputs: Sequence[Operand], attributes: dict[str, Any]) -> None:
        self.op, self.inputs, self.attributes = op, tuple(inputs), op.complete(attributes)
        inferred = op.infer(self.inputs, self.attributes)
        self.outputs: tuple[Spec, ...] = (inferred,) if isinstance(inferred, Spec) else tuple(inferred)
        self.run: Callable[..., Any] = self._first_run
        self.recipes: dict[tuple[bool, ...], Any] = {}  # for the recorder, by the inputs whose gradients are wanted
        self.in_place: dict[tuple[int, ...], Callable[..., Any]] = {}

    def _first_run(self, *values: Any) -> Any:
        self.run = self.op.compile(self)
        return self.run(*values)

    def input_slots(self) -> list[Slot | Number]:
        """A new slot or number for each input."""
        kinds = enumerate(self.inputs)
        return [of.slot() if isinstance(of, Spec) else Number(self.op.number_kind(self, i)) for i, of in kinds]

    def launches(self, inputs: Sequence[Slot | Number], outputs: Sequence[Slot]) -> list[Launch]:
        """What computes the outputs from the inputs."""
        if not any(spec.size for spec in self.outputs):
            return []
        return named(self.op.label, self.op.lower(self, inputs, outputs))


class Primitive(Op):
    """An operator with kernels and gradient rules of its own. Each family is a subclass.

    The positional parameters of its function are its inputs, and the keyword-only ones its attributes. An input that
    is annotated ``int`` or ``float`` is a number, which may change from call to call without a new plan.
    """

    writes_in_place = False  # whether an output may be the very buffer of an input
    numbers_are_elements = False  # whether numbers take the dtype of the output, and so must be whole if it is
    is_pure = True  # whether equal calls may be merged
    takes_epilogue = False  # whether its last launch may say what it ``covers``

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        grad: Rules | None = None,
        fused_grad: Rules | None = None,
        any_dtype: Sequence[str] = (),
        **declared: Unpack[Declaration],
    ) -> None:
        code = function.__code__
        keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        rest = code.co_varnames[code.co_argcount + len(keywords) :][: bool(code.co_flags & inspect.CO_VARARGS)]
        self.name = declared.get("name") or function.__name__
        self.inputs, self.attributes = (*code.co_varnames[: code.co_argcount], *rest), keywords
        check_rules(self, grad)
        check_rules(self, fused_grad or grad)
        super().__init__(function, self.inputs, **declared)
        assert grad is not None
        self.grad, self.fused_grad, self.any_dtype = grad, fused_grad or grad, any_dtype
        self.plans: dict[tuple[Any, ...], Plan] = {}

    def __call__(self, *args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        if state.operator is None and (symbolic := symbol_among(args, kwargs)) is not None:
            return symbolic.__apply_operator__(self, args, kwargs, name)
        try:
            if len(args) < len(self.positional) and kwargs:
                args += tuple([kwargs.pop(name) for name in self.positional[len(args) :] if name in kwargs])
            return self.apply(args, kwargs) if out is None else self.apply_into(out, args, kwargs)
        except BAD_INPUT as error:
            raise blame(self.name, error) from None

    def plan(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> Plan:
        """The plan for a call."""
        operands = [x.spec if isinstance(x, Array) else type(x) for x in inputs]
        key = (*operands, *attributes.items())
        plan = self.plans.get(key)
        if plan is None:
            if len(self.plans) >= MOST_PLANS:
                self.plans.clear()
            plan = self.plans[key] = Plan(self, operands, attributes)
        return plan

    def apply(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        """Run or trace a call, and record it."""
        plan = self.plan(inputs, attributes)
        if (tracer := state.tracer) is not None:
            outputs = tracer.trace(plan, inputs)
        else:
            made = plan.run(*[x._data if isinstance(x, Array) else x for x in inputs])
            if len(plan.outputs) == 1:
                outputs = (NDArray.wrap(made, plan.outputs[0]),)
            else:
                outputs = list(map(NDArray.wrap, made, plan.outputs))
        if (recorder := state.recorder) is not None:
            recorder.record(plan, inputs, outputs)
        if (observer := state.observer) is not None and tracer is None:
            observer.called(inputs, outputs, state.operator or self.name)
        return outputs[0] if len(outputs) == 1 else list(outputs)

    def apply_into(self, out: Any, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        """Run a call with existing arrays as its outputs."""
        targets = out if isinstance(out, list | tuple) else (out,)
        if not self.writes_in_place or not is_plain((*inputs, *targets)):
            return store(self.apply(inputs, attributes), out)
        self.write(targets, inputs, attributes)
        return out

    def write(self, targets: Sequence[Any], inputs: Sequence[Any], attributes: dict[str, Any]) -> None:
        """Push a call that writes existing arrays. Nothing traces or records it."""
        plan = self.plan(inputs, attributes)
        check_targets(targets, plan.outputs)
        backend = plan.outputs[0].context.backend
        aliases, values = [], []  # for each input, the target that it is, or -1
        for x in inputs:
            alias = -1
            if isinstance(x, Array):
                for i, target in enumerate(targets):
                    if x._data is target._data:
                        alias = i
                    elif backend.overlaps(x._data, target._data):
                        store(self.apply(inputs, attributes), targets)
                        return
            aliases.append(alias)
            if alias < 0:
                values.append(x._data if isinstance(x, Array) else x)
        key = tuple(aliases)
        if key not in plan.in_place:
            plan.in_place[key] = self.compile(plan, key)
        plan.in_place[key](*values, *[target._data for target in targets])

    def complete(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """The attributes with their defaults."""
        for name in attributes.keys() - set(self.attributes):
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        return {**(self.function.__kwdefaults__ or {}), **attributes}

    def check_inputs(self, inputs: Sequence[Operand]) -> None:
        """Arrays and numbers must be where they belong, on one device, and the data of one allowed dtype."""
        most, least = len(self.positional), len(self.positional) - len(self.function.__defaults__ or ())
        if len(inputs) < least or (len(inputs) > most and not self.is_variadic):
            raise TypeError(f"takes the inputs {', '.join(self.inputs)}, but was given {len(inputs)}")
        data, arrays = [], [of for of in inputs if isinstance(of, Spec)]
        for i, of in enumerate(inputs):
            name = self.inputs[min(i, len(self.inputs) - 1)]
            if isinstance(of, Spec):
                data += [] if name in self.any_dtype else [of.dtype]
            elif not (issubclass(of, dtypes.REAL) and self.takes_number(name)):
                raise TypeError(f"{name} must be an NDArray, not {of.__name__}")
        if len({of.context if of.context.is_gpu else None for of in arrays}) > 1:
            devices = " and ".join(str(of.context) for of in arrays)
            raise ValueError(f"the inputs are on different devices, {devices}; move one with as_in_context")
        if len(set(data)) > 1:
            raise TypeError(
                f"the inputs have different dtypes, {' and '.join(map(str, data))}; convert one with astype"
            )
        if data and data[0] not in self.dtypes:
            raise TypeError(f"dtype {data[0]} is not supported; it takes {dtypes.names(self.dtypes)}")

    def takes_number(self, name: str) -> bool:
        return self.function.__annotations__.get(name) in (int, float, "int", "float")

    def number_kind(self, plan: Plan, position: int) -> type[int] | type[float]:
        """How a number reaches the kernels."""
        return int if self.function.__annotations__[self.inputs[position]] in (int, "int") else float

    def infer(self, inputs: Sequence[Operand], attributes: dict[str, Any]) -> Spec | Sequence[Spec]:
        """Check a call and give its outputs' specs."""
        self.check_inputs(inputs)
        return self.function(*inputs, **attributes)

    def lower(self, plan: Plan, inputs: Sequence[Slot | Number], outputs: Sequence[Slot]) -> Iterable[Launch]:
        """The launches of a plan whose outputs are not all empty."""
        raise NotImplementedError

    def compile(self, plan: Plan, aliases: Sequence[int] | None = None) -> Callable[..., Any]:
        """A function from the inputs' buffers and numbers to the outputs' buffers.

        With ``aliases``, it takes the inputs that are not targets and then the targets, and writes those.
        """
        inputs, outputs = plan.input_slots(), [spec.slot() for spec in plan.outputs]
        if aliases is None:
            program = Program(plan.launches(inputs, outputs), inputs, [], outputs)
        else:
            pairs = list(zip(inputs, aliases, strict=True))
            launches = plan.launches([slot if alias < 0 else outputs[alias] for slot, alias in pairs], outputs)
            program = Program(launches, [slot for slot, alias in pairs if alias < 0], outputs, [])
        run = plan.outputs[0].context.backend.compile(program)
        dtype = plan.outputs[0].dtype
        if self.numbers_are_elements and dtype.kind != "f" and any(isinstance(x, Number) for x in inputs):
            return lambda *values: run(
                *[dtypes.whole_number(x, dtype) if isinstance(x, dtypes.REAL) else x for x in values]
            )
        return run


def symbol_among(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The argument that takes a call over, as a symbol does to build a node; or ``None``."""
    if args and type(args[0]) is NDArray:
        return None
    return next((x for x in (*args, *kwargs.values()) if hasattr(type(x), "__apply_operator__")), None)


def is_plain(values: Iterable[Any], is_read_only: bool = False) -> bool:
    """Whether work on these values is not traced, observed or recorded."""
    if state.observer is not None or not (state.tracer is None or (is_read_only and state.tracer.keeps_fused)):
        return False
    return state.recorder is None or not any(isinstance(x, Array) and x._node is not None for x in values)


def check_targets(targets: Sequence[Any], specs: Sequence[Spec]) -> None:
    """Existing arrays must match the results that they are to hold."""
    if len(targets) != len(specs):
        raise ValueError(f"out has {len(targets)} arrays, for {len(specs)} results")
    for target, spec in zip(targets, specs, strict=True):
        if not isinstance(target, Array):
            raise TypeError(f"out must be an NDArray, not {type(target).__name__}")
        theirs = target.spec
        if theirs is spec:
            continue
        if theirs.shape != spec.shape:
            raise ValueError(f"a result of shape {spec.shape} cannot be written to an array of shape {theirs.shape}")
        if theirs.dtype != spec.dtype:
            raise TypeError(f"a {spec.dtype} result cannot be written to a {theirs.dtype} array")
        if theirs.context is not spec.context and (theirs.context.is_gpu or spec.context.is_gpu):
            raise ValueError(f"a result on {spec.context} cannot be written to an array on {theirs.context}")


def store(result: Any, out: Any) -> Any:
    """Write results to existing arrays. While recording, an array takes on its new value's history."""
    results, targets = (x if isinstance(x, list | tuple) else (x,) for x in (result, out))
    check_targets(targets, [value.spec for value in results])
    recorded = [state.recorder is not None and (x._node or y._node) for x, y in zip(results, targets, strict=True)]
    for target, is_recorded in zip(targets, recorded, strict=True):
        if is_recorded and state.recorder:
            state.recorder.check_overwrite(target)
    for value, target, is_recorded in zip(results, targets, recorded, strict=True):
        if state.tracer is not None:
            state.tracer.assign(target, value)
            target._node = value._node if is_recorded else target._node
        elif is_recorded:  # the tape keeps the old buffer, so whatever saved it is still right
            fresh = value.copy()
            target._data, target._node = fresh._data, fresh._node
        else:
            if state.observer is not None:
                state.observer.will_write(target)
            ops.identity.write([target], [value], {})
    return out
