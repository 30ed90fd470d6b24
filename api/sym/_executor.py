"""A symbol that is bound to arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gradloom import autograd, graph
from gradloom._support.symbols.node import Edge, Node
from gradloom._support.symbols.ports import draws
from gradloom.autograd.gradients import deliver
from gradloom.autograd.tape import Sink, sink_of
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadType, BadValue, Unsupported
from gradloom.ops.core import NDArray, Spec, ops
from gradloom.ops.shape.creation import filled
from gradloom.ops.sparse.formats import zeros_as

from .evaluation import Interpreter
from .shapes import Inference
from .stypes import read_by_rows, variable_stypes


class Bindable(Protocol):
    """What an executor needs of a ``Symbol``, which imports this module."""

    _heads: tuple[Edge, ...]

    def _interpreter(self) -> Interpreter: ...

    def _variables(self) -> tuple[list[Node], list[Node], list[Node]]: ...

    def _inference(self, *args: Any) -> Inference: ...

    def list_inputs(self) -> list[str]: ...

    def list_outputs(self) -> list[str]: ...

    def debug_str(self) -> str: ...


def _in_order(given: Any, names: Sequence[str], what: str) -> list[Any]:
    """A value or None for each name, from a list or a dict."""
    if given is None or isinstance(given, Mapping):
        return [(given or {}).get(name) for name in names]
    if not isinstance(given, list | tuple):
        raise BadType(f"{what} must be a list or a dict, not {type(given).__name__}", "bind")
    if len(given) != len(names):
        raise BadValue(f"{what} has {len(given)} items, for the {len(names)} in {', '.join(names)}", "bind")
    return list(given)


def _arrays(given: Any, names: Sequence[str], what: str, ctx: Context, is_optional: bool = False) -> list[Any]:
    arrays = _in_order(given, names, what)
    for name, array in zip(names, arrays, strict=True):
        if array is None:
            if not is_optional:
                raise BadValue(f"{what} has no array for {name}", "bind")
        elif not isinstance(array, NDArray):
            raise BadType(f"{name} in {what} must be an NDArray, not {type(array).__name__}", "bind")
        elif not _is_same_device(array.context, ctx):
            raise BadValue(f"{name} in {what} is on {array.context}, but the executor is on {ctx}", "bind")
    return arrays


def _requests(grad_req: Any, names: Sequence[str]) -> list[str]:
    given = [grad_req] * len(names) if isinstance(grad_req, str) else _in_order(grad_req, names, "grad_req")
    for request in given:
        if request not in (None, "write", "add", "null"):
            raise BadValue(f"grad_req must be 'write', 'add' or 'null', not {request!r}", "bind")
    return [request or "null" for request in given]


def _is_same_device(one: Context, other: Context) -> bool:
    return one is other or not (one.is_gpu or other.is_gpu)


def _check_devices(ctx: Any, group2ctx: Mapping[str, Context] | None) -> None:
    if not isinstance(ctx, Context):
        raise BadType(f"ctx must be a Context such as cpu(), not {ctx!r}", "bind")
    if not all(_is_same_device(ctx, other) for other in (group2ctx or {}).values()):
        raise Unsupported("an executor runs on one device, so group2ctx cannot name another", "bind")


def _by_name(names: Sequence[str], arrays: Sequence[Any]) -> dict[str, Any]:
    found = dict(zip(names, arrays, strict=True))
    for name, array in zip(names, arrays, strict=True):
        if found[name] is not array:
            raise BadValue(f"several arrays are named {name}; use the list of them", "Executor")
    return found


def _is_repeatable(node: Node) -> bool:
    """Whether running a node again in prediction mode is sure to give the same result and do nothing else."""
    if node.op is None:
        return True
    is_ours = node.op.__module__.startswith("gradloom.") and node.op.name != "Custom"
    return is_ours and not draws(node, training=False)


def _ignores_head_gradient(edge: Edge) -> bool:
    name = edge.node.op.name if edge.node.op else ""
    return name.endswith("Output") or name in ("MakeLoss", "make_loss", "BlockGrad", "stop_gradient")


def _as_seed(head: NDArray, given: Any) -> Any:
    return given.astype(head.dtype, copy=False) if isinstance(given, NDArray) else given


def _reusing(array: NDArray | None, spec: Spec) -> NDArray | None:
    """An array for a spec on another's memory, if that is enough."""
    if array is None or array.dtype != spec.dtype or array.size < spec.size:
        return None
    if array.shape == spec.shape:
        return array
    if array.stype != "default":
        return zeros_as(array.stype, spec)
    with autograd.pause():
        return ops._view(array.reshape(-1)[: spec.size], shape=spec.shape)


class Executor:
    """Runs a symbol forwards and backwards on the arrays that it was bound to. ``Symbol.bind`` makes one."""

    def __init__(
        self,
        symbol: Bindable,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Mapping[str, Context] | None = None,
    ) -> None:
        _check_devices(ctx, group2ctx)
        self._symbol, self._ctx, self._group2ctx = symbol, ctx, group2ctx
        self._interpreter = symbol._interpreter()
        self._cached = graph.CachedFunction(self._interpreter, parameters=range(len(self._interpreter.variables)))
        self._run: Callable[..., list[Any]] = self._cached
        _, self._arguments, self._states = symbol._variables()
        self._names, self._state_names = [v.name for v in self._arguments], [v.name for v in self._states]
        self.arg_arrays: list[NDArray] = _arrays(args, self._names, "args", ctx)
        self.aux_arrays: list[NDArray] = _arrays(aux_states, self._state_names, "aux_states", ctx)
        self.grad_arrays: list[Any] = _arrays(args_grad, self._names, "args_grad", ctx, is_optional=True)
        self._grad_req = _requests(grad_req, self._names)
        for i, (name, array, grad) in enumerate(zip(self._names, self.arg_arrays, self.grad_arrays, strict=True)):
            if grad is None:
                self._grad_req[i] = "null"
            elif self._grad_req[i] != "null" and (grad.shape, grad.dtype) != (array.shape, array.dtype):
                raise BadValue(f"{name} is {array.spec}, but its gradient is {grad.spec}", "bind")
        self._wants_gradients = any(request != "null" for request in self._grad_req)
        inference = self._interpreter.infer(self._inputs(self.arg_arrays))
        self._output_specs = [Spec(inference.shape(edge), inference.dtypes[edge], ctx) for edge in symbol._heads]
        if not all(map(inference.is_known, symbol._heads)):
            self._output_specs = []
        self._outputs: list[NDArray] = []
        self._is_repeatable = all(map(_is_repeatable, self._interpreter.nodes))
        self._recorded: list[NDArray] | None = None  # the last forward pass's results, if it was recorded
        self._sinks: list[Sink] = []  # where that pass's gradients go
        self._was_training: bool | None = None

    @property
    def outputs(self) -> list[NDArray]:
        """The arrays that each forward pass writes. If their shapes depend on data, the first pass makes them."""
        self._outputs = self._outputs or [filled(spec) for spec in self._output_specs]
        return self._outputs

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        """The arguments by name."""
        return _by_name(self._names, self.arg_arrays)

    @property
    def grad_dict(self) -> dict[str, Any]:
        """The arguments' gradients by name, with None where there is none."""
        return _by_name(self._names, self.grad_arrays)

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        """The auxiliary states by name."""
        return _by_name(self._state_names, self.aux_arrays)

    @property
    def output_dict(self) -> dict[str, NDArray]:
        """The outputs by name."""
        return _by_name(self._symbol.list_outputs(), self.outputs)

    def _inputs(self, arguments: Sequence[NDArray]) -> list[NDArray]:
        arrays = dict(zip([*self._arguments, *self._states], [*arguments, *self.aux_arrays], strict=True))
        return [arrays[node] for node in self._interpreter.variables]

    def _leaves(self) -> list[NDArray]:
        """Stand-ins for the arguments, which leave the ``grad`` of the user's arrays as it is."""
        leaves: dict[tuple[int, int], NDArray] = {}  # two variables on the same arrays are one leaf
        for array, grad, request in zip(self.arg_arrays, self.grad_arrays, self._grad_req, strict=True):
            leaf = leaves.setdefault((id(array), id(grad)), array._twin())
            if request != "null":
                autograd.mark_variables(leaf, grad, request)
        self._sinks = [sink for leaf in leaves.values() if (sink := sink_of(leaf._node))]
        return [leaves[id(array), id(grad)] for array, grad in zip(self.arg_arrays, self.grad_arrays, strict=True)]

    def _forward(self, is_train: bool, records: bool) -> None:
        self._recorded, self._was_training = None, is_train
        with self._ctx, (autograd.record if records else autograd.pause)(train_mode=is_train):
            results = self._run(*self._inputs(self._leaves() if records else self.arg_arrays))
        self._recorded = results if records else None
        outputs = self._outputs or [result._twin() for result in results]
        for i, result in enumerate(results if self._outputs else ()):
            if outputs[i].shape == result.shape and result.stype == "default":
                deliver(Sink(outputs[i], "write"), result._twin())
            else:  # it is sparse, or its shape depends on the data
                outputs[i] = result._twin()
        self._outputs = outputs

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Compute ``outputs``, after copying any arrays that are given by name into the arguments."""
        self._copy_in(kwargs, self.arg_dict if kwargs else {}, "forward")
        # Prediction is quicker unrecorded, and a backward pass that does follow can run it again.
        self._forward(bool(is_train), self._wants_gradients and (bool(is_train) or not self._is_repeatable))
        return self._outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Write or add the gradients of the last forward pass, in whichever mode that ran.

        ``out_grads`` is an array, or a list or dict with one for each output. By default they are ones. Losses at
        the end of the outputs need none.
        """
        names = self._symbol.list_outputs()
        given = [out_grads] if isinstance(out_grads, NDArray) else out_grads
        if isinstance(given, list | tuple):
            rest = self._symbol._heads[len(given) :]
            given = [*given, *[None for edge in rest if not given or _ignores_head_gradient(edge)]]
        seeds = _in_order(given, names, "out_grads")
        if not self._wants_gradients:
            return
        if self._recorded is None:
            self._forward(is_train if self._was_training is None else self._was_training, records=True)
        pairs = [(head, seed) for head, seed in zip(self._recorded or (), seeds, strict=True) if head._node]
        for sink in self._sinks:
            sink.is_fresh = False
        if pairs:
            autograd.backward([head for head, _ in pairs], [_as_seed(*pair) for pair in pairs], retain_graph=True)
        for sink in self._sinks:
            if sink.req == "write" and not sink.is_fresh:
                with autograd.pause():
                    ops.zeros(sink.grad.shape, out=sink.grad)

    def _copy_in(self, given: Mapping[str, Any], own: Mapping[str, NDArray], caller: str) -> None:
        """All are checked before any is copied."""
        for name, value in given.items():
            if name not in own:
                raise (BadType if caller == "forward" else BadValue)(f"the symbol has no input named {name}", caller)
            if not isinstance(value, NDArray | np.ndarray):
                raise BadValue(f"{name} must be an NDArray or a NumPy array, not {type(value).__name__}", caller)
            if value.shape != own[name].shape:
                raise BadValue(f"{name} is bound to shape {own[name].shape}, not {value.shape}; see reshape", caller)
        with autograd.pause():
            for name, value in given.items():
                (value if isinstance(value, NDArray) else ops._array(value, dtype=own[name].dtype)).copyto(own[name])

    def copy_params_from(
        self,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy values into the arguments and auxiliary states of the same names."""
        own, given = self.arg_dict | self.aux_dict, {**arg_params, **(aux_params or {})}
        self._copy_in({k: v for k, v in given.items() if k in own or not allow_extra_params}, own, "copy_params_from")

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any) -> Executor:
        """An executor for other input shapes, on this one's memory.

        An array that is not named may change its shape only with ``partial_shaping``. One may grow only with
        ``allow_up_sizing``, and is then new.
        """
        variables, arrays = [*self._arguments, *self._states], [*self.arg_arrays, *self.aux_arrays]
        inference = self._symbol._inference(
            (), kwargs, {v.name: x.dtype for v, x in zip(variables, arrays, strict=True)}
        )

        def resized(node: Node, array: NDArray | None) -> NDArray | None:
            if array is None or not inference.is_known(Edge(node)):
                return array
            spec = array.spec.like(inference.shape(Edge(node)))
            change = f"{node.name} would go from shape {array.shape} to {spec.shape}"
            if spec.shape != array.shape and node.name not in kwargs and not partial_shaping:
                raise BadValue(f"{change}, and so lose its values; partial_shaping=True allows that", "reshape")
            if spec.size > array.size and not allow_up_sizing:
                raise BadValue(f"{change}, which needs new memory; allow_up_sizing=True allows that", "reshape")
            return zeros_as(array.stype, spec) if (reused := _reusing(array, spec)) is None else reused

        args, grads = (list(map(resized, self._arguments, each)) for each in (self.arg_arrays, self.grad_arrays))
        states = list(map(resized, self._states, self.aux_arrays))
        new = Executor(self._symbol, self._ctx, args, grads, self._grad_req, states, self._group2ctx)
        new._cached, new._run = self._cached, self._run
        for output, spec in zip(self.outputs, new._output_specs, strict=False):
            new._outputs.append(filled(spec) if (reused := _reusing(output, spec)) is None else reused)
        return new

    def set_monitor_callback(self, callback: Callable[[str, NDArray], None] | None, monitor_all: bool = False) -> None:
        """Run operator by operator, calling ``callback(name, array)`` on outputs or inputs too. ``None`` ends it."""
        if callback is None:
            self._run = self._cached
            return

        def watch(name: str, node: Node, array: Any) -> None:
            with autograd.pause():
                callback(name, array.detach())

        self._run = functools.partial(self._interpreter, watch=watch, watch_inputs=monitor_all)

    def debug_str(self) -> str:
        """The graph, and its plan for prediction."""
        with self._ctx, autograd.pause():
            return f"{self._symbol.debug_str()}\n{self._cached.describe(*self._inputs(self.arg_arrays))}"

    def get_optimized_symbol(self) -> Bindable:
        """The symbol. Passes work on plans, and leave it as it is."""
        return self._symbol


def evaluated(symbol: Bindable, ctx: Context, given: Mapping[str, NDArray]) -> list[Any]:
    """One prediction, operator by operator: a plan would not repay its making."""
    _check_devices(ctx, None)
    arrays = _arrays(given, symbol.list_inputs(), "eval", ctx)
    with ctx, autograd.pause():
        return symbol._interpreter()(*arrays)


class Sharing(NamedTuple):
    """Where ``simple_bind`` finds arrays before it makes new ones."""

    executor: Executor | None
    names: Sequence[str]
    buffer: dict[str, NDArray] | None


def allocated(
    symbol: Bindable,
    inference: Inference,
    ctx: Context,
    grad_req: Any,
    stype_dict: Mapping[str, str],
    group2ctx: Mapping[str, Context] | None,
    sharing: Sharing,
) -> Executor:
    """An executor on arrays of the inferred shapes. See ``Symbol.simple_bind``."""
    _check_devices(ctx, group2ctx)
    nodes, arguments, states = symbol._variables()
    stypes = variable_stypes(nodes, stype_dict)
    tables = read_by_rows(nodes, stypes)
    unknown = [f"{v.name} {inference.shape(Edge(v))}" for v in arguments + states if not inference.is_known(Edge(v))]
    if unknown:
        raise BadValue(f"the shapes of {', '.join(unknown[:10])} are not known; give more by name", "simple_bind")
    other, buffer = sharing.executor, sharing.buffer
    args, grads, aux = ({}, {}, other.aux_dict) if other else ({}, {}, {})
    if other:
        args, grads = (
            {k: v for k, v in own.items() if k in sharing.names} for own in (other.arg_dict, other.grad_dict)
        )

    def provide(node: Node, arrays: dict[str, Any], key: str | None, stype: str) -> None:
        device = (group2ctx or {}).get(node.notes.get("__ctx_group__", ""), ctx)
        spec = Spec(inference.shape(Edge(node)), inference.dtypes[Edge(node)], device)
        if arrays.get(node.name) is None and buffer is not None and key and stype == "default":
            if _reusing(buffer.get(key), spec) is None:
                buffer[key] = filled(spec)
            arrays[node.name] = _reusing(buffer[key], spec)
        elif arrays.get(node.name) is None:
            arrays[node.name] = zeros_as(stype, spec)

    requests = _requests(grad_req, [node.name for node in arguments])
    for node, request in zip(arguments, requests, strict=True):
        provide(node, args, node.name, stypes[node])
        if request != "null":
            provide(node, grads, f"grad of {node.name}", "row_sparse" if node in tables else "default")
    for node in states:
        provide(node, aux, None, stypes[node])
    return Executor(symbol, ctx, args, grads, requests, aux, group2ctx)
