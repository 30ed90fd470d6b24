"""The pass that finds attention, written as two products around a softmax, and makes it one step."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gradloom.ops.core import NO_GRADIENT, dtypes, ops
from gradloom.ops.core.plan import Definition
from gradloom.ops.core.record import Argument, Graph, Input, Step, Value, new_step
from gradloom.ops.core.window import Window
from gradloom.ops.nn.attention_kernels import attention

from .fusion import is_enabled

_SCALINGS = ops.broadcast_mul, ops.broadcast_div
_SHORTEST = 32  # queries and keys; fewer would not fill the kernel's vectors, and their scores are small


def with_fused_attention(graph: Graph, tracked: Collection[Input]) -> Graph:
    """``tracked`` are the inputs that may want gradients. Results change within rounding."""
    if not is_enabled() or not any(step.op is ops._softmax for step in graph.steps):
        return graph
    graph = graph.pruned()
    uses = Counter([*graph.outputs, *graph.writes.values(), *(x for step in graph.steps for x in step.arrays)])
    private = {value: step for value, step in graph.makers().items() if uses[value] == 1}
    varying, steps = set(tracked), list[Step]()
    for step in graph.steps:
        steps += _fused(step, private, varying) or [step]
        if not step.is_paused and step.op.grad is not NO_GRADIENT and not varying.isdisjoint(step.arrays):
            varying.update(step.outputs)
    return replace(graph, steps=steps).pruned()


class _Trail:
    """Walks back from a step, through those whose results nothing else reads."""

    def __init__(self, last: Step, private: Mapping[Value, Step]) -> None:
        self.last, self.private, self.value = last, private, last.arrays[0]

    def maker(self, value: Value) -> Step | None:
        """Views that only regroup the matrices are passed over."""
        while (step := self.private.get(value)) and step.is_paused == self.last.is_paused:
            if step.op is not ops._view or _matrices(step.source) != _matrices(value):
                return step
            value = step.source
        return None

    def take(self, *wanted: Definition) -> Step | None:
        """Step back over the next operator, if it is one of these."""
        step = self.maker(self.value)
        if step is None or step.op not in wanted:
            return None
        self.value = next((x for x in step.arrays if self._has_scores(x)), step.arrays[0])
        return step

    def _has_scores(self, value: Value) -> bool:
        step = self.maker(value)
        if step is None or _matrices(value) != _matrices(self.value):
            return False
        return step.op is ops._product or (step.op in _SCALINGS and any(map(self._has_scores, step.arrays)))


def _matrices(value: Value) -> tuple[int, ...]:
    return value.spec.size, *value.spec.shape[-2:]


def _is_plain_product(step: Step) -> bool:
    is_plain = step.op is ops._product and len(step.arrays) == 2 and not step.plan.attributes["transpose_a"]
    return is_plain and all(x.spec.ndim >= 2 and x.spec.size for x in step.arrays)


def _factor(step: Step | None) -> float | None:
    """What a scaling multiplies by, if that is a fixed number."""
    if step is None:
        return 1.0
    numbers = [x for x in step.inputs if isinstance(x, dtypes.REAL)]
    if not numbers or not 2**-20 < abs(numbers[0]) < 2**20:
        return None
    if step.op is ops.broadcast_mul:
        return float(numbers[0])
    return 1 / float(numbers[0]) if isinstance(step.inputs[0], Value) else None


def _fused(last: Step, private: Mapping[Value, Step], varying: Collection[Input]) -> list[Step] | None:
    """The steps that take the place of the product with the values."""
    if not _is_plain_product(last) or last.plan.attributes["transpose_b"]:
        return None
    weights, values = last.arrays
    if weights.spec.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64) or weights.spec.context.is_gpu:
        return None
    trail = _Trail(last, private)
    if min(weights.spec.shape[-2:]) < _SHORTEST or not (softmax := trail.take(ops._softmax)):
        return None
    masking = trail.take(ops.broadcast_add)
    masks = [x for x in masking.inputs if x is not trail.value] if masking else []
    scale, first = _factor(trail.take(*_SCALINGS)), trail.take(ops._product)
    if softmax.plan.attributes["logarithm"] or scale is None or first is None or not _is_plain_product(first):
        return None
    if _matrices(first.outputs[0]) != _matrices(weights) or any(
        not isinstance(x, Value) or x in varying for x in masks
    ):
        return None
    steps: list[Step] = []

    def add(op: Definition, inputs: Sequence[Argument], outputs: Sequence[Value] = (), **attributes: object) -> Value:
        step = new_step(op, inputs, attributes, "attention", outputs)
        steps.append(replace(step, is_paused=last.is_paused, place=last.place))
        return step.outputs[0]

    queries, keys = first.arrays
    if not first.plan.attributes["transpose_b"]:
        ndim = keys.spec.ndim
        keys = add(
            ops._extract, [keys], window=Window.whole(keys.spec.shape).permuted((*range(ndim - 2), ndim - 1, ndim - 2))
        )
    leading = values.spec.shape[:-2]
    inputs = [add(ops._view, [x], shape=(*leading, *x.spec.shape[-2:])) for x in (queries, keys)]
    window = Window.whole(masks[0].spec.shape).broadcast_to(masking.outputs[0].spec.shape) if masking else None
    add(
        ops._view,
        [add(attention, [*inputs, values, *masks], scale=scale, window=window)],
        last.outputs,
        shape=last.outputs[0].spec.shape,
    )
    return steps
