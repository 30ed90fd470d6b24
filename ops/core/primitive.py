"""Calling a primitive. Every call goes through ``Primitive.apply``, or with ``out=`` through ``apply_into``."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import MappingProxyType
from typing import Any

from gradloom.engine.errors import BAD_INPUT, blame

from .array import Array
from .ndarray import NDArray
from .operators import ops
from .plan import Attributes, Definition, Operand, Plan
from .spec import Spec
from .thread_state import state
from .wrapper import Wrapper

_NO_ATTRIBUTES: Attributes = MappingProxyType({})
_NO_PAIR: tuple[Any, Any] = None, None
_PLAIN_NUMBERS = float, int
_new = object.__new__


class Primitive(Definition):
    """An operator with kernels and gradient rules of its own. Each family is a subclass."""

    def __call__(self, *args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        if not (args and type(args[0]) is NDArray) and (symbol := symbol_among(args, kwargs)) is not None:
            return symbol.__apply_operator__(self, args, with_out(kwargs, out, symbol), name)
        if kwargs and len(args) < len(self.positional):
            args += tuple([kwargs.pop(name) for name in self.positional[len(args) :] if name in kwargs])
        if out is not None:
            return self.apply_into(out, args, kwargs)
        return self.apply(args, kwargs) if args and isinstance(args[0], Array) else self.apply_to_number(args, kwargs)

    def apply(self, inputs: Sequence[Any], attributes: Attributes = _NO_ATTRIBUTES, plan: Plan | None = None) -> Any:
        """Look up a call's plan unless it is given, run or trace it, and record it. Several outputs come as a list."""
        values: Any
        operands: Any
        left, right = inputs if len(inputs) == 2 else _NO_PAIR
        if type(left) is NDArray and type(right) is NDArray:  # what the loop below gives, in half its time
            operands, values = (left.spec, right.spec), (left._data, right._data)
        elif type(left) is NDArray and type(right) in _PLAIN_NUMBERS:
            operands, values = (left.spec, type(right)), (left._data, right)
        else:
            operands, values = [], []
            for x in inputs:
                if type(x) is NDArray or isinstance(x, Array):  # the first test is the quicker
                    operands.append(x.spec)
                    values.append(x._data)
                else:
                    operands.append(type(x))
                    values.append(x)
            operands = tuple(operands)
        try:
            if plan is None:
                plan = (not attributes and self.plans.get(operands)) or self.plan(operands, attributes)
            active = state.__dict__  # one look-up of the thread, for its three modes
            if (tracer := active["tracer"]) is not None:
                inputs = tracer.stand_ins(inputs)
                outputs = tracer.trace(plan, inputs)
            elif len(plan.outputs) == 1:
                output = _new(NDArray)  # NDArray.wrap, without the cost of calling it
                output._data, output.spec, output._node = plan.run(*values), plan.outputs[0], None
                outputs = (output,)
            else:
                outputs = list(map(NDArray.wrap, plan.run(*values), plan.outputs))
        except BAD_INPUT as error:
            if wrappers := [x for x in inputs if isinstance(x, Wrapper)]:  # such as in ``weight * x``
                return wrappers[0].__apply_operator__(self, inputs, attributes, None)
            if state.tracer is None:
                for x in inputs:
                    if isinstance(x, Array) and not isinstance(x, NDArray):
                        x.asnumpy()  # which says that it has outlived its trace
            raise blame(self.name, error) from None
        if (recorder := active["recorder"]) is not None:
            recorder.record(plan, inputs, outputs)
        if (observer := active["observer"]) is not None and tracer is None:
            observer.called(inputs, outputs, state.operator or self.name)
        return outputs[0] if len(outputs) == 1 else outputs

    def apply_to_number(self, inputs: Sequence[Any], attributes: Attributes) -> Any:
        """``apply`` for a call whose first input is no array. A family may give a meaning to one with none at all."""
        return self.apply(inputs, attributes)

    def apply_into(self, out: Any, inputs: Sequence[Any], attributes: Attributes = _NO_ATTRIBUTES) -> Any:
        """Make a call with existing arrays as its outputs: in place if nothing minds that, and else by a copy."""
        targets = as_list(out)
        try:
            if self.writes_in_place and is_plain((*inputs, *targets)) and self._write(targets, inputs, attributes):
                return out
            return store(self.apply(inputs, attributes), out)
        except BAD_INPUT as error:
            raise blame(self.name, error) from None

    def _write(self, targets: Sequence[Any], inputs: Sequence[Any], attributes: Attributes) -> bool:
        """Push a call that writes its targets directly. Gives False, and does nothing, if one overlaps an input."""
        plan = self.plan(operands_of(inputs), attributes)
        _check_targets(targets, plan.outputs)
        overlaps = plan.outputs[0].context.backend.overlaps
        aliases, values = [], []
        for x in inputs:
            alias = -1
            for i, target in enumerate(targets if isinstance(x, Array) else ()):
                if x._data is target._data:
                    alias = i
                elif overlaps(x._data, target._data):
                    return False
            aliases.append(alias)
            if alias < 0:
                values.append(x._data if isinstance(x, Array) else x)
        key = tuple(aliases)
        run = plan.in_place.get(key) or plan.in_place.setdefault(key, self.compile(plan, key))
        run(*values, *[target._data for target in targets])
        for target, spec in zip(targets, plan.outputs, strict=True):
            target.spec = target.spec.as_mask(spec.mask)
        return True


def operands_of(inputs: Iterable[Any]) -> list[Operand]:
    """What a plan knows of some arrays and numbers."""
    return [x.spec if isinstance(x, Array) else type(x) for x in inputs]


def as_list(arrays: Any) -> Sequence[Any]:
    """One array or several, as a sequence."""
    return arrays if isinstance(arrays, list | tuple) else [arrays]


def symbol_among(args: Sequence[Any], kwargs: Attributes) -> Any:
    """The argument that takes a call over, if any: a symbol, a wrapper or a sparse array."""
    return next((x for x in (*args, *kwargs.values()) if hasattr(type(x), "__apply_operator__")), None)


def with_out(kwargs: dict[str, Any], out: Any, taker: Any) -> dict[str, Any]:
    """The keywords for the argument that takes a call over. A symbol has nothing to write to."""
    return kwargs | {"out": out} if out is not None and isinstance(taker, Wrapper | Array) else kwargs


def is_recorded(values: Iterable[Any]) -> bool:
    """Whether a call on these values would go on the tape."""
    return state.recorder is not None and any(isinstance(x, Array) and x._node is not None for x in values)


def is_plain(values: Iterable[Any]) -> bool:
    """Whether work on these values is not traced, observed or recorded."""
    return state.observer is None and state.tracer is None and not is_recorded(values)


def _check_targets(targets: Sequence[Any], specs: Sequence[Spec]) -> None:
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
    results, targets, recorder = as_list(result), as_list(out), state.recorder
    _check_targets(targets, [value.spec for value in results])
    writes = [(value, target, is_recorded((value, target))) for value, target in zip(results, targets, strict=True)]
    for _, target, has_history in writes:  # all are checked before any is written
        if has_history and recorder is not None:
            recorder.check_overwrite(target)
    for value, target, has_history in writes:
        if state.tracer is not None:
            state.tracer.assign(target, value, has_history)
        elif has_history:  # the tape keeps the old buffer, so whatever saved it is still right
            fresh = value.copy()
            target._data, target._node = fresh._data, fresh._node
            target.spec = target.spec.as_mask(value.spec.mask)
        else:
            if state.observer is not None:
                state.observer.will_write(target)
            if not ops.identity._write([target], [value], _NO_ATTRIBUTES):
                ops.identity._write([target], [value.copy()], _NO_ATTRIBUTES)
    return out
