"""Runs a body on many items at once, by each primitive's batching rule."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gradloom.ops.core import Array
from gradloom.ops.core.batching import Batched, BatchRule, repeated
from gradloom.ops.core.body import Body, Flags, as_step, input_for
from gradloom.ops.core.primitive import as_list
from gradloom.ops.core.record import run_step
from gradloom.ops.core.spec import Spec
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import reshaped

from .closures import Function, closure_of

by_loop: BatchRule = NotImplemented
"""The rule for primitives that have none. ``graph`` hands it in, since loops are built on this module."""


class Item(NamedTuple):
    """An output, and whether it has the items along a new first axis or else is the same for all."""

    array: Array
    is_mapped: bool

    def for_all(self, size: int) -> Array:
        return self.array if self.is_mapped else repeated(self.array, size)


def batched(body: Body, inputs: Sequence[Any], mapped: Flags, size: int) -> list[Item]:
    """A body's outputs for each of some items. ``Batched`` says what it means that an input is mapped."""
    if not size:
        return [Item(filled(spec.like((0, *spec.shape))), True) for spec in body.specs]
    values: dict[Any, Any] = dict(zip(body.graph.inputs, inputs, strict=True))
    varying: set[object] = {x for x, is_mapped in zip(body.graph.inputs, mapped, strict=True) if is_mapped}
    for step in body.graph.steps:
        with as_step(step):
            if varying.isdisjoint(step.inputs):
                run_step(step, values)
                continue
            given = list(map(values.get, step.inputs, step.inputs))
            call = Batched(step.plan, size, given, [x in varying for x in step.inputs])
            found = step.op.batch(call) if step.op.batch else None
            for value, y in zip(step.outputs, as_list(by_loop(call) if found is None else found), strict=True):
                values[value] = reshaped(y, (size, *value.spec.shape))
            varying.update(step.outputs)
    return [Item(values[value], value in varying) for value in body.graph.outputs]


def item_of(x: Any, is_mapped: bool) -> Spec | type[int] | type[float]:
    """What a function takes for one item of an input."""
    if is_mapped and isinstance(x, Array):
        return Spec(x.shape[1:], x.spec.dtype, x.context, x.spec.mask)
    return input_for(x)


def for_each(function: Function, inputs: Sequence[Any], mapped: Flags, size: int) -> list[Array]:
    """The results of a function that writes nothing, for each item. Each item draws random numbers of its own."""
    closure = closure_of(function, list(map(item_of, inputs, mapped)))
    if closure.written:
        raise NeedsValues("it writes to an array")
    keys = closure.new_keys()
    flags = [*mapped, *[False] * len(closure.free), *[True] * len(keys)]
    return [item.for_all(size) for item in batched(closure.body, [*inputs, *closure.free, *keys], flags, size)]
