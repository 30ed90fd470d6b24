"""MXNet's operators in Python: ``CustomOp``, ``CustomOpProp``, ``register`` and ``Custom``.

A user's methods run on the calling thread, where their array calls are ordinary pushes.
"""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from gradloom._support.lazy import lazy_attributes
from gradloom.autograd.tape import is_live, read_only
from gradloom.engine import cpu as host
from gradloom.engine.devices import Context, cpu, current_context
from gradloom.engine.errors import Unsupported, users_code
from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, NDArray, Spec, dtypes, ops, state
from gradloom.ops.core.batching import Batched
from gradloom.ops.core.op import with_parameters
from gradloom.ops.core.plan import Plan
from gradloom.ops.core.spec import as_shape, one_of
from gradloom.ops.core.thread_state import as_user
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.families.composites import Composite
from gradloom.ops.families.kernels import OnHost
from gradloom.ops.shape.creation import filled

from ._support.symbols.ports import Attributes, Ports

__all__ = ["Custom", "CustomOp", "CustomOpProp", "get_all_registered_operators", "register"]


class CustomOp:
    """The computation. Subclasses write each result with ``assign``."""

    def forward(self, is_train: bool, req: list[str], in_data: list[Any], out_data: list[Any], aux: list[Any]) -> None:
        """Fill ``out_data``, and update ``aux`` in place."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def backward(
        self,
        req: list[str],
        out_grad: list[Any],
        in_data: list[Any],
        out_data: list[Any],
        in_grad: list[Any],
        aux: list[Any],
    ) -> None:
        """Fill ``in_grad``, which begins as zeros."""
        raise Unsupported(
            "a gradient is wanted, but it has no backward method. Add one, or detach() its inputs", type(self).__name__
        )

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Write, add or ignore a result, as its request says."""
        if one_of(req, "req", "write", "inplace", "add", "null") != "null":
            dst[:] = (
                src
                if req != "add"
                else dst + (src if isinstance(src, Array) else ops._array(src, dst.context, dst.dtype))
            )


class CustomOpProp:
    """Describes an operator. It is made with the call's keyword arguments, as strings."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: list[Any]) -> Sequence[Any]:
        """The shapes of the arguments, the outputs and the states. By default outputs are like the first argument."""
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: list[Any]) -> Sequence[Any]:
        """Their dtypes, likewise."""
        first = in_type[0] if in_type else np.float32
        return in_type, [first] * len(self.list_outputs()), [first] * len(self.list_auxiliary_states())

    def declare_backward_dependency(self, out_grad: list[int], in_data: list[int], out_data: list[int]) -> list[int]:
        """Which arrays ``backward`` reads. It is only a hint, and all of them are always given."""
        return [*(out_grad if getattr(self, "need_top_grad_", True) else ()), *in_data, *out_data]

    def create_operator(self, ctx: Context, in_shapes: list[Any], in_dtypes: list[Any]) -> CustomOp:
        """The object that computes: a new one for each call on arrays, and for each node of a planned graph."""
        return CustomOp()


_registered: dict[str, type[CustomOpProp]] = {}


def register(reg_name: str) -> Callable[[type[CustomOpProp]], type[CustomOpProp]]:
    """A class decorator that makes a ``CustomOpProp`` available as ``Custom(..., op_type=reg_name)``."""

    def decorate(prop: type[CustomOpProp]) -> type[CustomOpProp]:
        _registered[reg_name] = prop
        return prop

    return decorate


def get_all_registered_operators() -> list[str]:
    """The names of the library's operators."""
    return [name for name in vars(ops) if not name.startswith("_")]


def _prop(attributes: Mapping[str, Any]) -> CustomOpProp:
    options: dict[str, Any] = {key: str(value) for key, value in attributes.items() if key != "op_type"}
    if attributes.get("op_type") not in _registered:
        raise ValueError(f"op_type {attributes.get('op_type')!r} has not been registered")
    with users_code():
        return _registered[attributes["op_type"]](**options)


def _names(prop: CustomOpProp) -> list[str]:
    return [*prop.list_arguments(), *prop.list_auxiliary_states()]


@contextlib.contextmanager
def _to_fill(arrays: list[NDArray]) -> Iterator[list[NDArray]]:
    """A list for a user's method to fill. ``out_data[0] = y`` counts as ``out_data[0][:] = y``."""
    given = arrays[:]
    yield given
    for array, value in zip(arrays, given, strict=True):
        if value is not array:
            array[...] = value


class _Ticket(np.ndarray[Any, Any]):
    """Carries a call's Python objects from forward to backward, as an array that holds its own id."""

    live: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()  # noqa: RUF012
    operator: CustomOp
    members: dict[str, Any]
    states: list[NDArray]


_TICKET = Spec((1,), dtypes.INT64, cpu())


def _refuse_batch(call: Batched) -> NoReturn:
    """A stack of tickets would keep none of them alive."""
    raise NeedsValues(f"{call.plan.op.name} keeps an object for each call")


class _InPython(OnHost):
    """A primitive whose work is a function from arrays to arrays. Each is made for one call."""

    calls_user = True

    def __init__(self, name: str, count: int, outputs: Sequence[Spec], compute: Callable[..., Any], grad: Any) -> None:
        infer = with_parameters(lambda *specs: outputs, [f"x{i}" for i in range(count)])
        super().__init__(infer, compute, name=name, register=False, grad=grad, batch=_refuse_batch)

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        pass

    def compile(self, plan: Plan, aliases: Sequence[int] | None = None) -> Callable[..., Any]:
        compute, specs = self.compute, cast(Sequence[Spec], plan.inputs)

        def run(*buffers: Any) -> Any:
            results = compute(*map(NDArray.wrap, buffers, specs))
            with users_code():
                for result in results:
                    result.wait_to_read()  # an assignment from a failed array is skipped, and must not leave zeros
            return results[0]._data if len(results) == 1 else tuple(result._data for result in results)

        return run


class _Site:
    """One use of a custom operator: an eager call, or a node that a graph replays."""

    def __init__(self, name: str, prop: CustomOpProp, specs: Sequence[Spec]) -> None:
        self.name, self.prop, self.training, self.count = name, prop, state.training, len(prop.list_arguments())
        self.arguments, self.latest = specs[: self.count], 0
        self.operator: CustomOp | None = None
        with users_code():
            shapes = prop.infer_shape([list(spec.shape) for spec in self.arguments])
            kinds = prop.infer_type([spec.dtype.type for spec in self.arguments])
        expected = [*shapes[0], *(shapes[2] if len(shapes) > 2 else ())]
        for label, spec, shape in zip(_names(prop), specs, expected, strict=False):
            if as_shape(shape) != spec.shape:
                raise ValueError(f"{label} of {name} must have shape {as_shape(shape)}, not {spec.shape}")
        if not len(shapes[1]) == len(kinds[1]) == len(prop.list_outputs()):
            raise ValueError(f"{name} must infer a shape and a dtype for each of its outputs, {prop.list_outputs()}")
        self.context = specs[0].context if specs else current_context()
        pairs = zip(shapes[1], kinds[1], strict=True)
        self.outputs = [Spec(as_shape(shape), dtypes.as_dtype(kind), self.context) for shape, kind in pairs]

    def call(self, arrays: Sequence[Array]) -> list[Array]:
        def gradients(g: list[Array], out: list[Array], wanted: Sequence[bool], *inputs: Array) -> Any:
            return self._gradients(g[:-1], inputs, out, wanted)

        self.recorded = [i for i, x in enumerate(arrays[: self.count]) if state.recorder and is_live(x._node)]
        # The states are not saved: they reach backward as they are by then.
        rule = with_parameters(gradients, ["g", "out", "wanted", *(f"x{i}" for i in range(self.count))])
        made = _InPython(self.name, len(arrays), [*self.outputs, _TICKET], self._forward, rule).apply(arrays, {})
        return made[:-1]

    def _forward(self, *arrays: NDArray) -> list[NDArray]:
        inputs, states = list(arrays[: self.count]), list(arrays[self.count :])
        outputs = [filled(spec) for spec in self.outputs]
        guard = read_only([inputs[i] for i in self.recorded], self.name)
        with guard, as_user(self.name, self.training), _to_fill(outputs) as out_data:
            shapes, kinds = [list(x.shape) for x in inputs], [x.dtype for x in inputs]
            self.operator = operator = self.operator or self.prop.create_operator(self.context, shapes, kinds)
            operator.forward(
                is_train=self.training, req=["write"] * len(outputs), in_data=inputs, out_data=out_data, aux=states
            )
        ticket = np.zeros(1, np.int64).view(_Ticket)
        ticket[0] = self.latest = id(ticket)
        ticket.operator, ticket.members, ticket.states = operator, dict(vars(operator)), states
        _Ticket.live[id(ticket)] = ticket
        return [*outputs, NDArray.wrap(host.take_over(ticket), _TICKET)]

    def _gradients(
        self, heads: list[Array], inputs: Sequence[Array], outputs: list[Array], wanted: Sequence[bool]
    ) -> Any:
        def refuse() -> None:
            raise Unsupported("a CustomOp's backward cannot be differentiated", self.name)

        def backward(number: NDArray, *arrays: NDArray) -> list[NDArray]:
            ticket, width = _Ticket.live[int(number)], len(heads)
            operator = ticket.operator
            if id(ticket) != self.latest:  # a later forward may have replaced what this one left on the object
                operator = copy.copy(operator)
                vars(operator).update(ticket.members)
            gradients = [filled(spec) for spec in self.arguments]
            with as_user(f"{self.name} backward", self.training), _to_fill(gradients) as in_grad:
                operator.backward(
                    req=["write" if is_wanted else "null" for is_wanted in wanted[: self.count]],
                    out_grad=[g.copy() for g in arrays[:width]],  # it may edit them, and other nodes share them
                    in_data=list(arrays[width:-width]),
                    out_data=list(arrays[-width:]),
                    in_grad=in_grad,
                    aux=ticket.states,
                )
            return gradients

        arrays = [outputs[-1], *heads, *inputs, *outputs[:-1]]
        made = _InPython(self.name, len(arrays), self.arguments, backward, refuse).apply(arrays, {})
        found = [*(made if isinstance(made, list) else [made]), *[None] * (len(wanted) - self.count)]
        return found if len(wanted) > 1 else found[0]


def _custom(*data: Array, op_type: str, **kwargs: Any) -> Any:
    """Run the operator that was registered as ``op_type``, on its arguments and then its auxiliary states.

    Arrays may also be given by name. The other keyword arguments reach its ``CustomOpProp`` as strings.
    """
    named = {key: kwargs.pop(key) for key, value in list(kwargs.items()) if isinstance(value, Array)}
    prop = _prop({"op_type": op_type, **kwargs})
    if state.tracer is not None:
        state.tracer.depends_on(lambda: _registered[op_type] is type(prop))
    names = _names(prop)
    if set(named) != set(names[len(data) :]) or len(data) > len(names):
        raise TypeError(f"{op_type} takes the arrays {', '.join(names)}, but was given {len(data) + len(named)}")
    arrays = [*data, *(named[name] for name in names[len(data) :])]
    outputs = _Site(op_type, prop, [x.spec for x in arrays]).call(arrays)
    return outputs[0] if len(outputs) == 1 else outputs


class _CustomPorts(Ports):
    """A symbol's questions go to the user's ``CustomOpProp``."""

    def checked(self, given: Attributes) -> dict[str, Any]:
        attributes = {key: str(value) for key, value in given.items() if key != "num_args"}
        _prop(attributes)
        return attributes

    def as_text(self, attributes: Attributes, count: int) -> dict[str, str]:
        return dict(attributes)

    def inputs(self, attributes: Attributes, count: int) -> Sequence[str]:
        return _names(_prop(attributes))

    def states(self, attributes: Attributes) -> Sequence[str]:
        return _prop(attributes).list_auxiliary_states()

    def output_count(self, attributes: Attributes) -> int:
        return len(_prop(attributes).list_outputs())

    def output_name(self, attributes: Attributes, index: int) -> str:
        return _prop(attributes).list_outputs()[index]

    def input_shapes(self, attributes: Attributes, data: Shape) -> Mapping[str, Shape]:
        prop = _prop(attributes)
        try:
            shapes = prop.infer_shape([list(data), *[[] for _ in prop.list_arguments()[1:]]])
        except (IndexError, AssertionError, ValueError):  # it needs to be told the others
            return {}
        pairs = zip(_names(prop), [*shapes[0], *(shapes[2] if len(shapes) > 2 else ())], strict=False)
        return {name: as_shape(shape) for name, shape in pairs if len(shape)}


Custom = Composite(_custom, name="Custom", register=False)
Custom.ports = _CustomPorts(Custom)  # type: ignore[attr-defined]


_OLDER = dict.fromkeys(("NDArrayOp", "NumpyOp", "PythonOp"), "older kinds of custom operator; use CustomOp")
__getattr__ = lazy_attributes(__name__, {}, _OLDER | {"get_operator_arguments": "C interface; use inspect.signature"})
