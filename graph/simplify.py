"""The passes that rewrite primitives. A graph is simplified by being traced once more, with this tracer."""

from collections.abc import Callable, Sequence
from typing import Any

from gradloom.ops.core import Array, NDArray, ops, state
from gradloom.ops.core.elementwise import Elementwise
from gradloom.ops.core.primitive import Plan
from gradloom.ops.movement import Window

from .folding import fold_channel_affine
from .node import Edge
from .trace import Key, Trace, traced

_LARGEST_CONSTANT = 1 << 20  # bytes; it is kept for as long as its plan


class Simplifier(Trace):
    """Merges repeated nodes, evaluates constants, drops copies, and folds operators into their neighbours."""

    def __init__(self, predicts: bool) -> None:
        super().__init__()
        self.constants: dict[Edge, NDArray] = {}
        self._seen: dict[tuple[Any, ...], list[Edge]] = {}
        self._rewrites: list[Callable[[Plan, Sequence[Any]], Array | None]] = [
            _drop_copy,
            _merge_views,
            _fill_as_number,
            _fold_transposition,
            *[fold_channel_affine] * predicts,  # a gradient would need the unfolded values too
        ]

    def trace(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array]:
        for rewrite in self._rewrites:
            if (simpler := rewrite(plan, inputs)) is not None:
                return [simpler]
        if not plan.op.is_pure:
            return super().trace(plan, inputs)
        operands = [x._data if isinstance(x, Array) else (type(x), repr(x)) for x in inputs]
        key = (plan.op, *operands, *plan.attributes.items())
        if key not in self._seen:
            self._seen[key] = [x._data for x in self._evaluated(plan, inputs) or super().trace(plan, inputs)]
        return [traced(edge) for edge in self._seen[key]]

    def _evaluated(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array] | None:
        """The outputs as constants, if the inputs are."""
        if plan.op is ops._full or sum(spec.nbytes for spec in plan.outputs) > _LARGEST_CONSTANT:
            return None
        values = [self._value(x._data) if isinstance(x, Array) else None if type(x) is Key else x for x in inputs]
        if any(value is None for value in values):
            return None
        results = _eagerly(plan, values)
        outputs = [self.variable(result.spec) for result in results]
        self.constants.update((output._data, result) for output, result in zip(outputs, results, strict=True))
        return outputs

    def _value(self, edge: Edge) -> Any:
        fill = None if edge in self.constants else _fill_value(edge)
        if fill is not None and (spec := edge.node.notes.outputs[0]).nbytes <= 64:
            return _eagerly(ops._full.plan([fill], {"spec": spec}), [fill])[0]
        return self.constants.get(edge)


def _eagerly(plan: Plan, inputs: Sequence[Any]) -> list[NDArray]:
    tracer, state.tracer = state.tracer, None
    try:
        result = plan.op.apply(inputs, plan.attributes)
    finally:
        state.tracer = tracer
    return result if isinstance(result, list) else [result]


def _drop_copy(plan: Plan, inputs: Sequence[Any]) -> Array | None:
    """Nothing in a graph is written in place, so a copy is its source."""
    is_copy = plan.op in (ops.identity, ops._constant, ops._view) and plan.outputs[0].shape == inputs[0].shape
    return inputs[0] if is_copy else None


def _merge_views(plan: Plan, inputs: Sequence[Any]) -> Array | None:
    if plan.op is not ops._view or (inner := inputs[0]._data.node).op is not ops._view:
        return None
    offset = plan.attributes["offset"] + inner.attributes["offset"]
    return ops._view(traced(inner.inputs[0]), shape=plan.attributes["shape"], offset=offset)


def _fill_value(edge: Edge) -> Any:
    """The number that an array is full of, or ``None``."""
    if edge.node.op is ops._full_like:
        return edge.node.attributes["value"]
    return edge.node.inputs[0] if edge.node.op is ops._full else None


def _fill_as_number(plan: Plan, inputs: Sequence[Any]) -> Array | None:
    if not isinstance(plan.op, Elementwise) or len(plan.outputs) > 1 or plan.outputs[0].dtype.name == "float16":
        return None
    numbers = [_fill_value(x._data) if isinstance(x, Array) else None for x in inputs]
    simpler = [x if number is None else number for x, number in zip(inputs, numbers, strict=True)]
    keeps_shape = any(isinstance(x, Array) and x.shape == plan.outputs[0].shape for x in simpler)
    return plan.op.apply(simpler, plan.attributes) if keeps_shape and numbers != [None] * len(numbers) else None


def _fold_transposition(plan: Plan, inputs: Sequence[Any]) -> Array | None:
    if plan.op is not ops._product:
        return None
    for position, flag in enumerate(("transpose_a", "transpose_b")):
        node, shape = inputs[position]._data.node, inputs[position].shape
        swapped = (*shape[:-2], shape[-1], shape[-2])
        order = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
        if node.op is ops._extract and node.attributes["window"] == Window.whole(swapped).permuted(order):
            source = ops._view(traced(node.inputs[0]), shape=swapped)
            operands = [source if i == position else x for i, x in enumerate(inputs)]
            return plan.op.apply(operands, {**plan.attributes, flag: not plan.attributes[flag]})
    return None
