"""What lets a turn of a loop cost the elements that it changes, and not the whole of an array that it carries."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from gradloom.ops.core import ops
from gradloom.ops.core.plan import Definition
from gradloom.ops.core.record import Graph, Step, Value, new_step
from gradloom.ops.indexing.long_sums import RUN


def _is_reshaping(step: Step) -> bool:
    return step.op is ops._view and step.source.spec.size == step.outputs[0].spec.size


def updated_inputs(graph: Graph) -> list[int | None]:
    """For each output, the position of the input that it is but for some elements, if there is one."""
    makers, positions = graph.makers(), {x: i for i, x in enumerate(graph.inputs)}

    def origin(value: Value) -> Value:
        while (step := makers.get(value)) is not None:
            position = 0 if _is_reshaping(step) else step.op.updates(step.plan).get(step.outputs.index(value))
            if position is None or not isinstance(old := step.inputs[position], Value):
                break
            value = old
        return value

    return [positions.get(x) if (x := origin(y)).spec.like() is y.spec.like() else None for y in graph.outputs]


def with_updates_last(graph: Graph) -> Graph:
    """An update waits for all that does not need it, since it is in place only if nothing reads the old array later."""
    steps, pending = list[Step](), list(graph.steps)
    while pending:
        waiting, unknown = list[Step](), set[Value]()
        for step in pending:
            if step.op.updates(step.plan) or not unknown.isdisjoint(step.arrays):
                waiting.append(step)
                unknown.update(step.outputs)
            else:
                steps.append(step)
        steps, pending = steps + waiting[:1], waiting[1:]
    return replace(graph, steps=steps)


def with_sparse_sums(graph: Graph) -> Graph:
    """The gradient of indexing is zero but for a few elements. Where it is a term of a sum, only those are added."""
    readers = Counter([*graph.outputs, *(value for step in graph.steps for value in step.arrays)])
    makers, steps = graph.makers(), list[Step]()

    def terms_of(step: Step) -> list[Value]:
        terms, pending = [], step.arrays[::-1]
        while pending:
            maker = makers.get(value := pending.pop())
            if maker and readers[value] == 1 and (_is_reshaping(maker) or _is_sum(maker)):
                pending += maker.arrays[::-1]
            else:
                terms.append(value)
        return terms

    for step in graph.steps:
        terms = terms_of(step) if _is_sum(step) else []
        sparse = {x: makers[x] for x in terms if x in makers and readers[x] == 1 and _is_sparse(makers[x])}
        dense = [x for x in terms if x not in sparse]
        steps += _sum_steps(step, dense, list(sparse.values())) if sparse and dense else [step]
    return replace(graph, steps=steps).pruned()


def _is_sum(step: Step) -> bool:
    return step.op is ops.broadcast_add and [x.spec.shape for x in step.arrays] == [step.outputs[0].spec.shape] * 2


def _is_sparse(step: Step) -> bool:
    if step.op is ops._scatter_add:
        return step.arrays[0].spec.shape[1] <= min(RUN, step.plan.attributes["size"])  # more need its careful sum
    return step.op is ops._embed and 2 * math.prod(step.plan.attributes["window"].shape) < step.outputs[0].spec.size


def _sum_steps(original: Step, dense: list[Value], sparse: list[Step]) -> list[Step]:
    steps: list[Step] = []

    def call(op: Definition, *inputs: Value, **attributes: object) -> Value:
        steps.append(new_step(op, inputs, attributes, original.name))
        return steps[-1].outputs[0]

    def shaped_as(value: Value, like: Value) -> Value:
        return value if value.spec.shape == like.spec.shape else call(ops._view, value, shape=like.spec.shape)

    (result,), total = original.outputs, dense[0]
    for term in dense[1:]:
        total = call(ops.broadcast_add, shaped_as(total, result), shaped_as(term, result))
    for step in sparse:
        total = shaped_as(total, step.outputs[0])
        if step.op is ops._scatter_add:
            total = call(ops._scatter_onto, total, *step.arrays)
        else:
            window = step.plan.attributes["window"]
            window = window if window.shape else window._replace(shape=(1,), strides=(1,))
            part = call(ops._extract, total, window=window)
            part = call(ops.broadcast_add, part, shaped_as(step.source, part))
            total = call(ops._overwrite, total, part, window=window)
    return [*steps, new_step(ops._view, [total], {"shape": result.spec.shape}, original.name, [result])]
