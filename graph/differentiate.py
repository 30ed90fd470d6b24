"""The passes that give a graph its gradients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gradloom.autograd.tape import TAPE, Entry, is_live, new_variable
from gradloom.autograd.walk import walk
from gradloom.ops.core import Array, NDArray, modes, ops
from gradloom.ops.core.gradient import Rows
from gradloom.ops.core.record import Graph, Step, Value, new_step
from gradloom.ops.core.trace import Trace, traced
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.core.window import Window

Tracked = Sequence[bool | None]  # for each input: None if it is not on the tape, and else if its gradient is wanted


class Differentiated(NamedTuple):
    """A graph whose last inputs are head gradients, and whose last outputs are the gradients of some inputs."""

    graph: Graph
    heads: list[Value]
    positions: list[int]  # of the inputs that have gradients
    by_rows: list[int]  # of those whose gradients are ``Rows``, whose indices are the very last outputs
    reached: list[bool]  # for each input, whether the outputs depend on it, even if only with a gradient of zero
    recorded: list[bool]  # for each output, whether it is on the tape


def with_gradients(graph: Graph, tracked: Tracked, has_head: Sequence[bool] | None = None) -> Differentiated:
    """A traced graph followed by its backward pass, from the given outputs or from all that are on the tape."""
    trace = Trace(continues=graph)
    arrays: dict[Any, Array] = {}
    for x, wanted in zip(graph.inputs, tracked, strict=False):
        if isinstance(x, Value) and wanted is not None:
            arrays[x] = traced(x)
            arrays[x]._node = new_variable(x.spec, wanted)
    leaves = [arrays[x]._node if x in arrays else None for x in graph.inputs[: len(tracked)]]
    with modes(tracer=trace, operator=None):
        _put_on_tape(graph.steps, arrays)
        entries: list[Any] = [arrays[y]._node if y in arrays else None for y in graph.outputs]
        chosen = [i for i, entry in enumerate(entries) if entry and (has_head is None or has_head[i])]
        seeds = [trace.variable(graph.outputs[i].spec.like()) for i in chosen]
        heads = [seed._data for seed in seeds]
        variables: set[Entry] = {leaf for leaf in leaves if leaf and is_live(leaf)}
        rows: dict[Entry, Rows] = {}
        start = [entries[i] for i in chosen], seeds
        found = walk(*start, variables, True, False, by_rows=rows) if chosen and variables else {}
    found |= {entry: g.values for entry, g in rows.items()}
    gradients = {i: g for i, leaf in enumerate(leaves) if leaf and (g := found.get(leaf)) is not None}
    indices = {i: rows[leaf].indices for i, leaf in enumerate(leaves) if leaf in rows}
    backward = trace.graph([*gradients.values(), *indices.values()])
    if backward.writes or trace.fresh:
        raise NeedsValues("a gradient rule writes to an array or draws random numbers")
    held = {stand_in._data: array for array, stand_in in trace.captured.items() if isinstance(array, NDArray)}
    if len(held) < len(trace.captured) or trace.borrowed:
        raise NeedsValues("a gradient rule uses an array or a number that its operator was not given")
    joint = Graph(
        inputs=[*graph.inputs, *heads],
        steps=[*graph.steps, *backward.steps],
        outputs=[*graph.outputs, *backward.outputs],
        writes=graph.writes,
        held=held,
    )
    reached, recorded = [leaf in found for leaf in leaves], [entry is not None for entry in entries]
    return Differentiated(joint, heads, list(gradients), list(indices), reached, recorded)


def _put_on_tape(steps: Sequence[Step], arrays: dict[Any, Array]) -> None:
    """Record the steps that follow from some arrays, as calling them would have, and add their outputs to these."""
    for step in steps:
        if not step.is_paused and not arrays.keys().isdisjoint(step.arrays):
            inputs = [arrays[x] if x in arrays else traced(x) if isinstance(x, Value) else x for x in step.inputs]
            outputs = list(map(traced, step.outputs))
            with modes(operator=step.name):
                TAPE.record(step.plan, inputs, outputs)
            arrays.update(zip(step.outputs, outputs, strict=True))


def with_uniform_inputs(graph: Graph, values: Sequence[Value]) -> Graph:
    """A graph that takes one number in place of each of some inputs, and repeats it."""
    numbers = {value: Value(value.spec.like(())) for value in values}
    steps = []
    for value, number in numbers.items():
        shape = value.spec.shape
        repeated = Window(shape, (0,) * len(shape))
        op, attributes = (ops._view, {"shape": shape}) if value.spec.size == 1 else (ops._extract, {"window": repeated})
        steps.append(new_step(op, [number], attributes, "a head gradient", [value]))
    inputs = [numbers.get(x, x) if isinstance(x, Value) else x for x in graph.inputs]
    return replace(graph, inputs=inputs, steps=[*steps, *graph.steps]).pruned()
