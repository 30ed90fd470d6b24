"""Attaching gradients to arrays, and computing them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradloom.engine.errors import BadType, BadValue, MXNetError, Unsupported
from gradloom.engine.launch import Program
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, Spec, ops, state
from gradloom.ops.core.primitive import Plan
from gradloom.ops.creation import filled, moved
from gradloom.ops.movement import LARGE_GRADIENT

from .modes import pause, record
from .tape import Entry, Node, Sink, is_live, sink_of
from .walk import walk

Arrays = Array | Sequence[Array]


def _listed(arrays: Any, what: str, caller: str, optional: bool = False) -> list[Any]:
    items = list(arrays) if isinstance(arrays, list | tuple) else [arrays]
    for item in items:
        if not isinstance(item, Array) and not (optional and item is None):
            raise BadType(f"{what} must be NDArrays, not {type(item).__name__}", caller)
    return items


def _check_like(gradient: Array, array: Array, what: str, caller: str) -> None:
    if gradient.shape != array.shape:
        raise BadValue(f"{what} has shape {gradient.shape}, but its array has {array.shape}", caller)
    if gradient.dtype != array.dtype:
        raise BadType(f"{what} is {gradient.spec.dtype}, but its array is {array.spec.dtype}", caller)


def mark_variables(variables: Arrays, gradients: Arrays, grad_reqs: str | Sequence[str] = "write") -> None:
    """Have ``backward`` put the variables' gradients in the given arrays: "write", "add" or, to do nothing, "null"."""
    arrays, buffers = (
        _listed(variables, "variables", "mark_variables"),
        _listed(gradients, "gradients", "mark_variables"),
    )
    reqs = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else list(grad_reqs)
    if not len(arrays) == len(buffers) == len(reqs):
        raise BadValue(f"{len(arrays)} variables, {len(buffers)} gradients and {len(reqs)} grad_reqs", "mark_variables")
    for array, buffer, req in zip(arrays, buffers, reqs, strict=True):
        _check_like(buffer, array, "a gradient", "mark_variables")
        if buffer.context.backend is not array.context.backend:
            raise BadValue(f"a gradient is on {buffer.context}, but its array is on {array.context}", "mark_variables")
        if req not in ("write", "add", "null"):
            raise BadValue(f"grad_req must be 'write', 'add' or 'null', not {req!r}", "attach_grad")
    for array, buffer, req in zip(arrays, buffers, reqs, strict=True):
        entry = array._node
        if not is_live(entry) or entry[0].freed_at or (req == "null" and not entry[0].parents):
            entry = array._node = Node("a variable", (), (array.spec,)), 0
            entry[0].is_live = req != "null"
        entry[0].sinks = {**(entry[0].sinks or {}), entry[1]: Sink(buffer, req)}


def attach_grad(self: NDArray, grad_req: str = "write", stype: str | None = None) -> None:
    """Give the array a ``grad`` of zeros, which ``backward`` writes or adds to. Its own history stays in the graph."""
    if stype not in (None, "default"):
        raise Unsupported(f"gradloom has no sparse arrays, so no {stype!r} gradients", "attach_grad")
    mark_variables(self, filled(self.spec), grad_req)


_kept_ones: dict[Spec, tuple[NDArray, int]] = {}


def _ones(spec: Spec) -> Array:
    """The default head gradient. A loss's is small and is wanted at every step, so it is kept."""
    if state.tracer is not None or 4096 < spec.size < LARGE_GRADIENT:
        return filled(spec, 1)
    if spec.size >= LARGE_GRADIENT:
        spec = spec.like(())  # uniform
    ones, version = _kept_ones.get(spec, (None, 0))
    if ones is None or spec.context.backend.version(ones._data) != version:
        if len(_kept_ones) >= 64:
            _kept_ones.clear()
        ones = filled(spec, 1)
        _kept_ones[spec] = ones, spec.context.backend.version(ones._data)
    return ones


def _seeds(heads: Arrays, head_grads: Any, caller: str) -> tuple[list[Entry], list[Array]]:
    if head_grads is None and type(heads) is NDArray and heads._node:
        return [heads._node], [_ones(heads.spec)]
    outputs = _listed(heads, "heads", caller)
    given = [None] * len(outputs) if head_grads is None else _listed(head_grads, "head gradients", caller, True)
    if len(given) != len(outputs) or not outputs:
        raise BadValue(f"there are {len(outputs)} heads and {len(given)} head gradients", caller)
    for output, seed in zip(outputs, given, strict=True):
        if output._node is None:
            raise MXNetError(
                "the array is not part of a graph. Call attach_grad() on the inputs, and compute it within"
                " 'with autograd.record()'",
                caller,
            )
        if seed is not None:
            _check_like(seed, output, "a head gradient", caller)
    seeds = [_ones(y.spec) if g is None else moved(g, y.context) for y, g in zip(outputs, given, strict=True)]
    return [output._node for output in outputs], seeds


class _Tie(Node):
    """Keeps a gradient in its variables' graph even where it is constant, so that it can be differentiated again."""

    __slots__ = ()

    def gradients(self, heads: list[Any], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Any]:
        return heads[0], None


class _Variables(Node):
    """What all the gradients of one pass are tied to. Nothing flows through it, and it outlives each of them."""

    __slots__ = ()

    def free(self, clock: int) -> None:
        pass


def _is_new(g: Any, since: int, taken: set[Any]) -> bool:
    """Whether a gradient's storage was made by this pass, and is for nothing else. If so, it is taken."""
    if type(g) is not NDArray or g._data in taken:
        return False
    taken.add(g._data)
    backend = g.spec.context.backend
    return bool(backend.version(g._data) > since and backend.is_sole(g._data, g.spec.nbytes))


def _own(found: dict[Entry, Any], order: Sequence[Entry], since: int, create_graph: bool) -> list[Any]:
    """Each gradient as an array that shares its storage with nothing. Most are new already, and are not copied."""
    owned: list[Any] = []
    taken: set[Any] = set()
    variables = (_Variables("the variables", tuple(order), ()), 0) if create_graph else None
    for entry in order:
        g = found[entry]
        if create_graph or not _is_new(g, since, taken):
            with record(state.training) if create_graph else pause(state.training):
                g = filled(entry[0].outputs[entry[1]]) if g is None else g.copy()
            g._node = (_Tie("a gradient", (g._node, variables), (g.spec,)), 0) if create_graph else None
        owned.append(g)
    return owned


@functools.lru_cache(maxsize=1024)
def _writer(spec: Spec, adds: bool) -> Callable[[Any, Any], None]:
    """Copies or adds one buffer to another, failure and all. Skipping it would leave a stale gradient to be applied."""
    source, target = spec.slot(), spec.slot()
    op, inputs = (ops.broadcast_add, [target, source]) if adds else (ops.identity, [source])
    launches = Plan(op, [spec] * len(inputs), {}).launches(inputs, [target])
    return spec.context.backend.compile(Program(launches, [source], [target], [], keeps=False))


def deliver(sink: Sink, gradient: NDArray, is_own: bool = True) -> None:
    """Write or add a gradient, taking its storage if nothing else holds that. If it has failed, so does the sink."""
    grad, spec, adds = sink.grad, gradient.spec, sink.req == "add"
    if adds and (gradient._node or grad._node):  # a graph may have saved the old sum
        with record(state.training) if gradient._node else pause(state.training):
            gradient, adds, is_own = grad + gradient, False, True
    if is_own and not adds and spec.context.backend.is_sole(grad._data, spec.nbytes):
        grad._data = gradient._data
    else:  # its views must see the new values, and threads that add must not lose one another's
        _writer(spec, adds)(gradient._data, grad._data)
    if grad._node is not gradient._node and not sink_of(grad._node):
        grad._node = gradient._node
    sink.is_fresh = True


def backward(
    heads: Arrays,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    train_mode: bool = True,
    create_graph: bool = False,
) -> None:
    """Put the gradient of the heads in the ``grad`` of every array behind them that has one.

    A head without a head gradient counts with ones. The graph is freed unless ``retain_graph`` or ``create_graph`` is
    set. Each operator's gradient follows the mode in which it ran, whatever ``train_mode`` says.
    """
    entries, seeds = _seeds(heads, head_grads, "backward")
    since = native.tick()
    found = walk(entries, seeds, None, create_graph if retain_graph is None else retain_graph, create_graph)
    sinks, order = [], []
    for entry in found:
        if (sink := entry[0].sinks[entry[1]]).req != "null":  # type: ignore[index]
            sinks.append(sink)
            order.append(entry)
    if create_graph:
        deliveries = [(g, True) for g in _own(found, order, since, True)]
    else:
        deliveries = []
        taken: set[Any] = set()
        for entry in order:
            g = found[entry]
            if _is_new(g, since, taken):
                deliveries.append((g, True))
            elif g is None or g._node or any(_overlap(g, sink.grad) for sink in sinks):
                deliveries.append((_own(found, [entry], native.tick(), False)[0], True))
            else:  # such as a head gradient, which is copied straight in
                deliveries.append((g, False))
    for i, (gradient, is_own) in enumerate(deliveries):
        deliver(sinks[i], gradient, is_own)


def _overlap(a: Array, b: Array) -> bool:
    backend = a.spec.context.backend
    return backend is b.spec.context.backend and backend.overlaps(a._data, b._data)


def grad(
    heads: Arrays,
    variables: Arrays,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """The gradients of the heads with respect to the variables, as new arrays. No ``grad`` is touched.

    With ``create_graph`` they are recorded, and can be differentiated in turn. The rest is as in ``backward``.
    """
    entries = [variable._node for variable in _listed(variables, "variables", "grad")]
    if not entries or not all(map(is_live, entries)):
        raise MXNetError(
            "each variable needs attach_grad() before it is used, with a grad_req other than 'null'", "grad"
        )
    start, since = _seeds(heads, head_grads, "grad"), native.tick()
    found = walk(*start, set(entries), create_graph if retain_graph is None else retain_graph, create_graph)
    for position, entry in enumerate(entries):
        if entry not in found:
            raise MXNetError(f"the heads were not computed from variable {position}", "grad")
    gradients = _own(found, entries, since, create_graph)
    return gradients[0] if isinstance(variables, Array) else gradients


def gradients_or_zeros(
    heads: Sequence[Array],
    variables: Sequence[Array],
    seeds: Sequence[Any],
    retain: bool,
    create_graph: bool,
    caller: str,
) -> list[Any]:
    """``grad`` for the transforms: a head may be constant, and a variable unused."""
    entries, pairs = [x._node for x in variables], [(y, g) for y, g in zip(heads, seeds, strict=True) if y._node]
    start = _seeds([y for y, _ in pairs], [g for _, g in pairs], caller) if pairs else ([], [])
    since = native.tick()
    found = dict.fromkeys(entries) | walk(*start, set(entries), retain, create_graph)
    return _own(found, entries, since, create_graph)


def _backward(
    self: NDArray,
    out_grad: Any = None,
    retain_graph: bool | None = None,
    train_mode: bool = True,
    create_graph: bool = False,
) -> None:
    """``autograd.backward`` with this array as the head."""
    backward(self, out_grad, retain_graph, train_mode, create_graph)


def _grad(self: NDArray) -> NDArray | None:
    """The array that holds the gradient, or ``None`` if none is attached."""
    sink = sink_of(self._node)
    return sink.grad if sink else None


for _name, _member in {"attach_grad": attach_grad, "backward": _backward, "grad": property(_grad)}.items():
    setattr(NDArray, _name, _member)
