"""The tape: a node for each recorded call. An array's ``_node`` is an entry, which is a node and an output's index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradloom.engine.errors import MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, Spec, state
from gradloom.ops.core.primitive import Plan
from gradloom.ops.creation import filled
from gradloom.ops.movement import sum_to


class Sink:
    """Where the gradient of an array is put, and whether it is written, added or left alone."""

    __slots__ = ("grad", "is_fresh", "req")

    def __init__(self, grad: NDArray, req: str) -> None:
        self.grad, self.req = grad, req
        self.is_fresh = False  # set by each backward pass that reaches it


class Node:
    """A step of a recorded computation. This class itself, with no parents, is a variable."""

    __slots__ = ("clock", "freed_at", "is_live", "name", "outputs", "parents", "sinks")

    def __init__(self, name: str, parents: tuple[Entry | None, ...], outputs: Sequence[Spec]) -> None:
        self.name, self.parents, self.outputs = name, parents, outputs
        self.clock: int = native.tick()  # orders nodes, and dates them against writes to what they saved
        self.freed_at = 0
        self.is_live = True  # False if all the variables behind it have grad_req 'null'
        self.sinks: dict[int, Sink] | None = None

    def gradients(self, heads: list[Any], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Any]:
        """The gradient or ``None`` for each parent, in its shape, from the gradient or ``None`` of each output."""
        return ()

    def saved_arrays(self) -> Sequence[tuple[Any, Spec]]:
        """The buffers that must not have been written since the call, with their specs."""
        return ()

    def free(self, clock: int) -> None:
        """Let go of what was saved."""
        self.parents, self.freed_at = (), clock

    def with_zeros(self, heads: list[Any]) -> list[Any]:
        """The outputs' gradients, with zeros for the missing ones."""
        return [filled(spec) if g is None else g for g, spec in zip(heads, self.outputs, strict=True)]


Entry = tuple[Node, int]


def sink_of(entry: Entry | None) -> Sink | None:
    """The sink that is attached to an entry."""
    return entry[0].sinks.get(entry[1]) if entry and entry[0].sinks else None


def is_live(entry: Entry | None) -> bool:
    """Whether some variable wants a gradient through an entry."""
    return entry is not None and entry[0].is_live


class PrimitiveNode(Node):
    """A primitive's call. It saves buffers and not arrays, so that it is in no reference cycle."""

    __slots__ = ("plan", "saved")

    plan: Plan
    saved: dict[int, Any]  # by number, inputs first: a number, or an array's class, data and spec

    def gradients(self, heads: list[Any], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Any]:
        plan, count, values = self.plan, len(wanted), {}
        exact, fast, _ = plan.backward(wanted)
        rules = exact if create_graph else fast
        for i in rules.saved:
            value = self.saved[i]
            if type(value) is tuple:
                entry = None if not create_graph else self.parents[i] if i < count else (self, i - count)
                value = value[0].wrap(value[1], value[2], entry)
            values[i] = value
        if len(heads) > 1:
            heads = [filled(self.outputs[i]) if g is None and i in rules.heads else g for i, g in enumerate(heads)]
        gradients = rules(heads[0] if len(heads) == 1 else heads, values)
        for i, g in enumerate(gradients):
            if g is not None and g.spec is not plan.inputs[i]:
                gradients[i] = sum_to(g, plan.inputs[i].shape) if wanted[i] else None  # type: ignore[union-attr]
        return gradients

    def saved_arrays(self) -> Sequence[tuple[Any, Spec]]:
        return [value[1:] for value in self.saved.values() if type(value) is tuple and value[0] is NDArray]

    def free(self, clock: int) -> None:
        self.parents, self.freed_at, self.saved = (), clock, {}


class Tape:
    """The recorder that ``record`` installs."""

    def record(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        """See ``Recorder``."""
        parents = tuple([x._node if isinstance(x, Array) else None for x in inputs])
        if not any(parents):
            return
        node = PrimitiveNode(state.operator or plan.op.name.lstrip("_"), parents, plan.outputs)
        wanted = tuple([entry is not None and entry[0].is_live for entry in parents])
        node.plan, node.is_live, node.saved = plan, True in wanted, {}
        for i in plan.backward(wanted)[2]:
            x = inputs[i] if i < len(inputs) else outputs[i - len(inputs)]
            node.saved[i] = (type(x), x._data, x.spec) if isinstance(x, Array) else x
        for i, output in enumerate(outputs):
            output._node = node, i

    def check_overwrite(self, target: Array) -> None:
        """See ``Recorder``."""
        if sink_of(target._node):
            raise MXNetError(
                "an array with a gradient attached cannot be written while recording; use autograd.pause()"
            )
        if isinstance(target, NDArray) and not target.context.backend.is_sole(target._data, target.spec.nbytes):
            raise MXNetError(
                "a write to a view, or to an array that has one, cannot be recorded: the other would lose its gradient."
                " Compute a new array, or assign with x[...] = value to an array that has no views"
            )


TAPE = Tape()
