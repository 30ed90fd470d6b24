"""Batching rules, by which ``vmap`` makes one call of a primitive in place of one for each item.

A rule takes a ``Batched`` call. It returns the outputs of all items, one after the other in any shape; or ``None`` if
it cannot, and then a loop does it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradloom.engine.launch import Shape

from .array import Array
from .operators import ops
from .plan import Attributes, Plan
from .spec import Spec
from .window import Window


class Batched(NamedTuple):
    """A plan's call for each of some items.

    An array that is mapped has a new first axis. A random key that is mapped gives each item other numbers.
    """

    plan: Plan  # for one item
    size: int
    inputs: Sequence[Any]
    mapped: Sequence[bool]

    @property
    def attributes(self) -> Attributes:
        return self.plan.attributes

    def shape(self, position: int) -> Shape:
        """That of one item of an input."""
        spec = self.plan.inputs[position]
        assert isinstance(spec, Spec)
        return spec.shape

    def whole(self, position: int, shape: Shape | None = None) -> Any:
        """An input for all items, which is repeated if it is not mapped; with the new axis, or else in some shape."""
        x = self.inputs[position]
        if not isinstance(x, Array):
            return x
        x = x if self.mapped[position] else repeated(x, self.size)
        return x if shape is None or shape == x.shape else ops._view(x, shape=shape)

    def merged(self, position: int) -> Any:
        """The same, with the items joined along the input's own first axis."""
        first, *rest = self.shape(position)
        return self.whole(position, (self.size * first, *rest))

    def aligned(self, position: int, ndim: int) -> Any:
        """An input for all items, seen so that its items broadcast with those that have so many axes."""
        shape = self.shape(position)
        return self.whole(position, (self.size, *[1] * (ndim - len(shape)), *shape))

    def again(self, *inputs: Any, **changes: Any) -> Any:
        """Call the primitive on other inputs, and with some other attributes."""
        return self.plan.op.apply(inputs, {**self.attributes, **changes})  # type: ignore[attr-defined]


BatchRule = Callable[[Batched], Any]


def repeated(x: Array, size: int) -> Any:
    """An array that is the same for all items, as a mapped one."""
    return ops._extract(x, window=Window.whole(x.shape).for_each(size, 0))


def over_leading_axes(call: Batched) -> Any:
    """For a primitive whose inputs may have any axes before those that it works on."""
    return call.again(*map(call.whole, range(len(call.inputs))))


def over_rows(*names: str) -> BatchRule:
    """For a primitive that works on each index of the first axis apart: of the named inputs, or else of all arrays."""

    def rule(call: Batched) -> Any:
        inputs = list(call.inputs)
        for i, x in enumerate(inputs):
            if isinstance(x, Array) and (not names or call.plan.op.inputs[i] in names):
                inputs[i] = call.merged(i)
            elif call.mapped[i]:
                return None
        return call.again(*inputs)

    return rule


def along_axes(call: Batched) -> Any:
    """For a primitive whose attributes are an ``axis``, or ``axes`` and the ``shape`` of its result."""
    attributes, inputs = call.attributes, map(call.whole, range(len(call.inputs)))
    if "axis" in attributes:
        return call.again(*inputs, axis=attributes["axis"] + 1)
    axes = tuple([axis + 1 for axis in attributes["axes"]])
    return call.again(*inputs, axes=axes, shape=(call.size, *attributes["shape"]))


def as_larger_draw(call: Batched) -> Any:
    """For a random primitive that takes a key first, and whose result is its attribute ``spec``."""
    if not call.mapped[0]:  # all items are to have the same numbers
        return None
    spec = call.attributes["spec"]
    return call.again(*map(call.whole, range(len(call.inputs))), spec=spec.like((call.size, *spec.shape)))
