"""The pass that finds attention, written as two products around a softmax, and makes it one step.

It is the only pass that changes results, within rounding.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gradloom.ops.core import NO_GRADIENT, dtypes, ops
from gradloom.ops.core.plan import Definition
from gradloom.ops.core.record import Graph, Input, Step, Value, new_step
from gradloom.ops.core.window import Window
from gradloom.ops.nn.attention_kernels import attention

from .fusion import is_enabled

_SCALINGS = ops.broadcast_mul, ops.broadcast_div
_SHORTEST = 32  # queries and keys; fewer would not fill the kernel's vectors, and their scores are small
_HEADS_SWAPPED = 0, 2, 1, 3

Makers = Mapping[Value, Step]


class _Found(NamedTuple):
    first: Step  # the product of queries and keys
    scale: float
    masks: list[Value]  # one at most
    window: Window | None
    last: Step  # the product with the values


def with_fused_attention(graph: Graph, tracked: Collection[Input]) -> Graph:
    """``tracked`` are the inputs that may want gradients."""
    if not is_enabled() or not any(step.op is ops._softmax for step in graph.steps):
        return graph
    graph = graph.pruned()
    uses = Counter([*graph.outputs, *graph.writes.values(), *(x for step in graph.steps for x in step.arrays)])
    makers = graph.makers()
    private = {value: step for value, step in makers.items() if uses[value] == 1}
    varying, steps = set(tracked), list[Step]()
    for step in graph.steps:
        found = _attention_ending_in(step, private)
        new = _fused(found, makers) if found and varying.isdisjoint(found.masks) else [_unswapped(step, makers)]
        steps += new
        makers.update((value, each) for each in new for value in each.outputs)
        if not step.is_paused and step.op.grad is not NO_GRADIENT and not varying.isdisjoint(step.arrays):
            varying.update(step.outputs)
    return replace(graph, steps=steps).pruned()


def _matrices(value: Value) -> tuple[int, ...]:
    return value.spec.size, *value.spec.shape[-2:]


def _maker(value: Value, makers: Makers, is_paused: bool) -> Step | None:
    """Copies, and views that only regroup the matrices, are passed over."""
    while (step := makers.get(value)) and step.is_paused == is_paused:
        if step.op not in (ops._view, ops.identity) or _matrices(step.source) != _matrices(value):
            return step
        value = step.source
    return None


class _Trail:
    """Follows the scores back from a product, through steps whose results nothing else reads."""

    def __init__(self, last: Step, private: Makers) -> None:
        self.private, self.is_paused, self.value = private, last.is_paused, last.arrays[0]

    def take(self, *wanted: Definition) -> Step | None:
        """Step back over the next operator, if it is one of these."""
        step = _maker(self.value, self.private, self.is_paused)
        if step is None or step.op not in wanted or _matrices(step.outputs[0]) != _matrices(self.value):
            return None
        if step.op is not ops._product:
            whole = [x for x in step.arrays if _matrices(x) == _matrices(self.value)]
            if not whole:
                return None
            self.value = next(filter(self._has_scores, whole), whole[0])
        return step

    def _has_scores(self, value: Value) -> bool:
        step = _maker(value, self.private, self.is_paused)
        if step is not None and step.op in _SCALINGS:
            step = _maker(step.arrays[0], self.private, self.is_paused)
        return step is not None and step.op is ops._product


def _is_plain_product(step: Step) -> bool:
    is_plain = step.op is ops._product and len(step.arrays) == 2 and not step.plan.attributes["transpose_a"]
    return is_plain and all(x.spec.ndim >= 2 and x.spec.size for x in step.arrays)


def _factor(scaling: Step | None) -> float | None:
    """What a step multiplies by, if that is a fixed number that the queries can bear."""
    if scaling is None:
        return 1.0
    numbers = [x for x in scaling.inputs if isinstance(x, int | float)]
    if not numbers or not 2**-20 < abs(numbers[0]) < 2**20:
        return None
    if scaling.op is ops.broadcast_mul:
        return float(numbers[0])
    return 1 / numbers[0] if isinstance(scaling.inputs[0], Value) else None


def _attention_ending_in(last: Step, private: Makers) -> _Found | None:
    if not _is_plain_product(last) or last.plan.attributes["transpose_b"]:
        return None
    spec, trail = last.arrays[0].spec, _Trail(last, private)
    if spec.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64) or spec.context.is_gpu or min(spec.shape[-2:]) < _SHORTEST:
        return None
    if not (softmax := trail.take(ops._softmax)) or softmax.plan.attributes["logarithm"]:
        return None
    masks, window = [], None
    if masking := trail.take(ops.broadcast_add):
        if not (masks := [x for x in masking.arrays if x is not trail.value]):
            return None
        window = Window.whole(masks[0].spec.shape).broadcast_to(masking.outputs[0].spec.shape)
    scale, first = _factor(trail.take(*_SCALINGS)), trail.take(ops._product)
    return _Found(first, scale, masks, window, last) if scale and first and _is_plain_product(first) else None


def _swapped_from(value: Value, makers: Makers, is_paused: bool) -> tuple[Value, tuple[int, ...]] | None:
    """If a value is another with the middle two of four axes swapped: that one, and its four sizes."""
    step = _maker(value, makers, is_paused)
    if step is None or step.op is not ops._extract or step.outputs[0].spec.ndim != 4:
        return None
    shape = tuple(step.outputs[0].spec.shape[axis] for axis in _HEADS_SWAPPED)
    is_swap = step.plan.attributes["window"] == Window.whole(shape).permuted(_HEADS_SWAPPED)
    return (step.source, shape) if is_swap and step.source.spec.size == value.spec.size else None


def _like(model: Step, op: Definition, inputs: Sequence[Value], outputs: Sequence[Value] = (), **given: object) -> Step:
    step = new_step(op, inputs, given, "attention", outputs)
    return replace(step, is_paused=model.is_paused, place=model.place)


def _fused(found: _Found, makers: Makers) -> list[Step]:
    """The steps that take the place of the last product. Heads that were moved apart are read where they were."""
    (queries, keys), values, (out,) = found.first.arrays, found.last.arrays[1], found.last.outputs
    steps: list[Step] = []

    def add(op: Definition, *inputs: Value, outputs: Sequence[Value] = (), **attributes: object) -> Value:
        steps.append(_like(found.last, op, inputs, outputs, **attributes))
        return steps[-1].outputs[0]

    if not found.first.plan.attributes["transpose_b"]:
        *leading, rows, columns = range(keys.spec.ndim)
        keys = add(ops._extract, keys, window=Window.whole(keys.spec.shape).permuted((*leading, columns, rows)))
    swaps = [swap for x in (queries, keys, values) if (swap := _swapped_from(x, makers, found.last.is_paused))]
    if len(swaps) < 3 or len({shape[2] for _, shape in swaps}) > 1:
        samples = math.prod(values.spec.shape[:-2])
        swaps = [(x, (samples, x.spec.shape[-2], 1, x.spec.shape[-1])) for x in (queries, keys, values)]
    inputs = [add(ops._view, x, shape=shape) for x, shape in swaps]
    result = add(attention, *inputs, *found.masks, scale=found.scale, window=found.window)
    if result.spec.shape[2] > 1:
        result = add(ops._extract, result, window=Window.whole(result.spec.shape).permuted(_HEADS_SWAPPED))
    add(ops._view, result, outputs=[out], shape=out.spec.shape)
    return steps


def _unswapped(step: Step, makers: Makers) -> Step:
    """A view in place of a step that joins the heads which ``_fused`` has just moved apart. Any other as it is."""
    if step.op is ops._extract and (outer := _swapped_from(step.outputs[0], makers, step.is_paused)):
        inner, shape = _swapped_from(outer[0], makers, step.is_paused), step.outputs[0].spec.shape
        if inner and inner[1] == shape:
            return _like(step, ops._view, inner[:1], step.outputs, shape=shape)
    return step
