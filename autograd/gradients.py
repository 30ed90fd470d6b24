"""Attaching gradients to arrays, and computing them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradloom.engine.backend import Buffer
from gradloom.engine.errors import BAD_INPUT, BadType, BadValue, MXNetError, blame
from gradloom.engine.launch import Program
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, Spec, modes, ops, state
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.gradient import Gradient, Rows, Uniform
from gradloom.ops.core.primitive import as_list
from gradloom.ops.core.thread_state import Tracer
from gradloom.ops.core.wrapper import Wrapper, unwrapped
from gradloom.ops.shape.creation import filled, moved
from gradloom.ops.sparse.formats import RowSparseNDArray, zeros_as

from .routes import follow
from .tape import TAPE, Entry, Sink, TapeNode, is_live, new_variable, sink_of
from .walk import entries_from_before, walk

Arrays = Array | Wrapper | Sequence[Array | Wrapper]


def _listed(arrays: Any, what: str, caller: str, optional: bool = False) -> list[Any]:
    with modes(recorder=TAPE):  # a wrapper that is a view is read only now
        items = list(map(unwrapped, as_list(arrays)))
    for item in items:
        if not isinstance(item, Array) and not (optional and item is None):
            raise BadType(f"{what} must be NDArrays, not {type(item).__name__}", caller)
    return items


def _variables(arrays: Any, what: str, caller: str) -> list[Any]:
    return _listed([x._memory() if isinstance(x, Wrapper) else x for x in as_list(arrays)], what, caller)


def _check_like(gradient: Array, array: Array, what: str, caller: str) -> None:
    if gradient.shape != array.shape:
        raise BadValue(f"{what} has shape {gradient.shape}, but its array has {array.shape}", caller)
    if gradient.dtype != array.dtype:
        raise BadType(f"{what} is {gradient.spec.dtype}, but its array is {array.spec.dtype}", caller)


def mark_variables(variables: Arrays, gradients: Arrays, grad_reqs: str | Sequence[str] = "write") -> None:
    """Have ``backward`` put the variables' gradients in the given arrays: "write", "add" or, to do nothing, "null"."""
    arrays = _variables(variables, "variables", "mark_variables")
    buffers = _variables(gradients, "gradients", "mark_variables")
    reqs = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else list(grad_reqs)
    if not len(arrays) == len(buffers) == len(reqs):
        raise BadValue(f"{len(arrays)} variables, {len(buffers)} gradients and {len(reqs)} grad_reqs", "mark_variables")
    for array, buffer, req in zip(arrays, buffers, reqs, strict=True):
        _check_like(buffer, array, "a gradient", "mark_variables")
        if buffer.context.backend is not array.context.backend:
            raise BadValue(f"a gradient is on {buffer.context}, but its array is on {array.context}", "mark_variables")
        if req not in ("write", "add", "null"):
            raise BadValue(f"grad_req must be 'write', 'add' or 'null', not {req!r}", "attach_grad")
    if state.tracer is not None and any(isinstance(array, NDArray) for array in arrays):
        state.tracer.give_up("it attaches a gradient to an array that is not one of its arguments")
    for array, buffer, req in zip(arrays, buffers, reqs, strict=True):
        entry = array._node
        if not is_live(entry) or entry[0].freed_at or (req == "null" and not entry[0].parents):
            entry = array._node = new_variable(array.spec, req != "null")
        entry[0].sinks = {**(entry[0].sinks or {}), entry[1]: Sink(buffer, req)}


_ones: Cache[Spec, tuple[Uniform, int]] = Cache(64)  # by the head's spec, each with its storage's version


def _default_seed(spec: Spec) -> Uniform:
    """A head gradient of ones. Every step of training wants one, so it is kept unless a user's rule has written it."""
    if state.tracer is not None:
        return Uniform(filled(spec.like(()), 1))
    seed, version = _ones.get(spec) or (None, 0)
    if seed is None or spec.context.backend.version(seed.value._data) != version:
        seed = Uniform(filled(spec.like(()), 1))
        _ones.keep(spec, (seed, spec.context.backend.version(seed.value._data)))
    return seed


def _seeds(heads: Arrays, head_grads: Any, caller: str) -> tuple[list[Entry], list[Gradient]]:
    """Where a walk starts: the heads' entries, and their gradients."""
    if head_grads is None and type(heads) is NDArray and heads._node:
        return [heads._node], [_default_seed(heads.spec)]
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
    pairs = zip(outputs, given, strict=True)
    seeds: list[Gradient] = [_default_seed(y.spec) if g is None else moved(g, y.context) for y, g in pairs]
    return [output._node for output in outputs], seeds


class _Tie(TapeNode):
    """Keeps a gradient in its variables' graph even where it is constant, so that it can be differentiated again."""

    __slots__ = ()

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        return heads[0], None

    def passes_to(self, position: int) -> bool:
        return position == 0


class _Variables(TapeNode):
    """What all the gradients of one pass are tied to. Nothing flows through it, and it outlives each of them."""

    __slots__ = ()

    def free(self, clock: int) -> None:
        pass


def _is_new(g: Array | None, since: int, taken: set[Buffer]) -> bool:
    """Whether a gradient's storage was made by this pass, and is for nothing else. If so, it is taken."""
    if type(g) is not NDArray or (data := g._data) in taken:
        return False
    taken.add(data)
    backend = g.spec.context.backend
    return backend.is_sole(data, g.spec.nbytes) and backend.version(data) > since


def _copied(g: Array | None, entry: Entry, create_graph: bool) -> Array:
    """An entry's gradient in an array of its own."""
    node, index = entry
    with modes(recorder=TAPE if create_graph else None):
        return filled(node.outputs[index]) if g is None else g.copy()


def _owned(found: Mapping[Entry, Array | None], order: Sequence[Entry], since: int, create_graph: bool) -> list[Any]:
    """Each gradient as an array that shares its storage with nothing. Most are new already, and are not copied."""
    if not create_graph:
        taken: set[Buffer] = set()
        return [found[e] if _is_new(found[e], since, taken) else _copied(found[e], e, False) for e in order]
    variables = _Variables("the variables", tuple(order), ()), 0
    gradients = [_copied(found[entry], entry, True) for entry in order]
    for g in gradients:
        g._node = _Tie("a gradient", (g._node, variables), (g.spec,)), 0
    return gradients


@functools.lru_cache(maxsize=1024)
def _writer(spec: Spec, adds: bool) -> Callable[[Buffer, Buffer], None]:
    """Copies or adds one buffer to another, failure and all. Skipping it would leave a stale gradient to be applied."""
    source, target = spec.slot(), spec.slot()
    op, inputs = (ops.broadcast_add, [target, source]) if adds else (ops.identity, [source])
    launches = op.plan([spec] * len(inputs), {}).launches(inputs, [target])
    return spec.context.backend.compile(Program(launches, [source], [target], [], keeps=False))


def deliver(sink: Sink, gradient: NDArray, is_own: bool = True) -> None:
    """Write or add a gradient, taking its storage if nothing else holds that. If it has failed, so does the sink."""
    grad, spec, adds = sink.grad, gradient.spec, sink.req == "add"
    if adds and (gradient._node or grad._node):  # a graph may have saved the old sum
        with modes(recorder=TAPE if gradient._node else None):
            gradient, adds, is_own = grad + gradient, False, True
    if is_own and not adds and spec.context.backend.is_sole(grad._data, spec.nbytes):
        grad._data = gradient._data
    else:  # its views must see the new values, and threads that add must not lose one another's
        _writer(spec, adds)(gradient._data, grad._data)
    if grad._node is not gradient._node and not sink_of(grad._node):
        grad._node = gradient._node
    sink.is_fresh = True


def _deliver_rows(by_rows: Mapping[Entry, Rows]) -> dict[Entry, Array]:
    """Give row-sparse sinks their gradients, and return the others' as dense arrays."""
    dense = {}
    with modes(recorder=None):
        for entry, rows in by_rows.items():
            sink = sink_of(entry)
            if sink is not None and isinstance(sink.grad, RowSparseNDArray) and sink.req != "null":
                sink.is_fresh = False  # if an index has failed, the old gradient must not be applied
                sink.grad._take_rows(rows, sink.req == "add")
                sink.is_fresh = True
            else:
                dense[entry] = rows.whole()
    return dense


def _trace_delivery(tracer: Tracer, sink: Sink, gradient: Array) -> None:
    has_history = gradient._node is not None
    with modes(recorder=TAPE if has_history else None):
        tracer.assign(sink.grad, sink.grad + gradient if sink.req == "add" else gradient, has_history)
    tracer.notes[sink] = True
    if isinstance(sink.grad, NDArray):
        tracer.effect(functools.partial(setattr, sink, "is_fresh", True))


def _check_within(tracer: Tracer, heads: Sequence[Entry]) -> None:
    """A graph can replay a backward pass only as far as the arrays that it was given."""
    if any(node.is_live and (node.parents or node.freed_at) for node, _ in entries_from_before(heads, tracer.began)):
        tracer.give_up("its backward pass goes on through what was recorded outside it")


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
    tracer, since, found = state.tracer, native.tick(), None
    if tracer is not None:
        _check_within(tracer, entries)
    elif type(heads) is NDArray and not (retain_graph or create_graph):
        found = follow(entries[0], seeds[0], since)
    if found is None:
        by_rows: dict[Entry, Rows] = {}
        retains = create_graph if retain_graph is None else retain_graph
        found = walk(entries, seeds, None, retains, create_graph, 0, None if create_graph or tracer else by_rows)
        if by_rows:
            found |= _deliver_rows(by_rows)
    if found:
        _deliver_all(found, since, create_graph, tracer)


def _deliver_all(found: Mapping[Entry, Array | None], since: int, create_graph: bool, tracer: Tracer | None) -> None:
    sinks: dict[Entry, Sink] = {}
    for entry in found:  # each of which has one
        if (sink := entry[0].sinks[entry[1]]).req != "null":  # type: ignore[index]
            sinks[entry] = sink
    if tracer is not None:
        gradients = _owned(found, list(sinks), since, create_graph)
        for sink, gradient in zip(sinks.values(), gradients, strict=True):
            _trace_delivery(tracer, sink, gradient)
        return
    deliveries: list[tuple[Sink, Any, bool]] = []  # all are made ready first, since a gradient may be in a sink
    if create_graph:
        gradients = _owned(found, list(sinks), since, True)
        deliveries = [(sink, g, True) for sink, g in zip(sinks.values(), gradients, strict=True)]
    else:
        taken: set[Buffer] = set()
        for entry, sink in sinks.items():
            g = found[entry]
            if _is_new(g, since, taken):
                deliveries.append((sink, g, True))
            elif g is None or g._node or any(g._overlaps(other.grad) for other in sinks.values()):
                deliveries.append((sink, _copied(g, entry, False), True))
            else:  # such as a head gradient, which is copied straight in
                deliveries.append((sink, g, False))
    for sink, gradient, is_own in deliveries:
        deliver(sink, gradient, is_own)


def grad(
    heads: Arrays,
    variables: Arrays,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[Any]:
    """The gradients of the heads with respect to the variables, as a list of new arrays. No ``grad`` is touched.

    With ``create_graph`` they are recorded, and can be differentiated in turn. The rest is as in ``backward``.
    """
    entries = [variable._node for variable in _variables(variables, "variables", "grad")]
    if not entries or not all(map(is_live, entries)):
        raise MXNetError(
            "each variable needs attach_grad() before it is used, with a grad_req other than 'null'", "grad"
        )
    start, since = _seeds(heads, head_grads, "grad"), native.tick()
    if state.tracer is not None:
        _check_within(state.tracer, start[0])
    found = walk(*start, set(entries), create_graph if retain_graph is None else retain_graph, create_graph)
    for position, entry in enumerate(entries):
        if entry not in found:
            raise MXNetError(f"the heads were not computed from variable {position}", "grad")
    pairs = zip(as_list(variables), _owned(found, entries, since, create_graph), strict=True)
    return [x._same_view_of(g) if isinstance(x, Wrapper) else g for x, g in pairs]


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
    return _owned(found, entries, since, create_graph)


class _ArrayMethods:
    """See ``Gradients``."""

    backward = staticmethod(backward)

    def attach_grad(self, array: Array, grad_req: str, stype: str | None) -> None:
        try:
            zeros = zeros_as(stype or array.stype, array.spec)
        except BAD_INPUT as error:
            raise blame("attach_grad", error) from None
        mark_variables(array, zeros, grad_req)

    def grad_of(self, array: Array) -> Array | None:
        sink = sink_of(array._node)
        return sink.grad if sink else None


Array._gradients = _ArrayMethods()
