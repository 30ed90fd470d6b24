"""Tracing: operators run on arrays that have no values, and leave a graph of primitives."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

from gradloom.engine.errors import MXNetError
from gradloom.ops.core import Array, NDArray, Spec, dtypes, state
from gradloom.ops.core.kernel import View
from gradloom.ops.core.primitive import Plan
from gradloom.ops.core.state import Tracer

from .node import Edge, Node


class NeedsValues(MXNetError):
    """A function has asked for the values of a traced array, so it has no graph."""


class Traced(Array):
    """An array whose data is an edge of a graph."""

    __slots__ = ()

    def asnumpy(self) -> Any:
        raise NeedsValues("the result's shape depends on the values of an array, which are not known yet")

    asscalar = wait_to_read = __bool__ = __float__ = __int__ = asnumpy


class Key(int):
    """Stands for a random key. Its value is its place among those that a run draws."""


def spec_of(edge: Edge) -> Spec:
    """What flows along an edge. A variable's notes are its spec, and any other node's its plan."""
    return edge.node.notes if edge.node.op is None else edge.node.notes.outputs[edge.output]


def edges_of(node: Node) -> list[Edge]:
    """A traced node's outputs."""
    return [Edge(node, i) for i in range(len(node.notes.outputs))]


def array_inputs(node: Node) -> list[Edge]:
    """A traced node's inputs, less its numbers."""
    return [x for x in node.inputs if isinstance(x, Edge)]


def traced(edge: Edge) -> Traced:
    """An edge as an array."""
    return Traced.wrap(edge, spec_of(edge))


class Trace(Tracer):
    """A tracer that notes every primitive as it is called."""

    def __init__(self, is_for_shapes: bool = False) -> None:
        self.is_for_shapes = is_for_shapes
        self.nodes: list[Node] = []
        self.paused: set[Node] = set()  # those that were not being recorded
        self.captured: dict[NDArray, Edge] = {}  # real arrays that the function used
        self.writes: dict[Edge, Edge] = {}  # the last value of each variable that was written
        self.key_count = 0
        self._variables: dict[Array, Edge] = {}

    @contextlib.contextmanager
    def active(self, recorder: Any = None) -> Iterator[None]:
        """A scope in which this thread's primitives come here."""
        outer = state.tracer, state.recorder, state.operator
        state.tracer, state.recorder, state.operator = self, recorder, None
        try:
            yield
        finally:
            state.tracer, state.recorder, state.operator = outer

    def variable(self, spec: Spec) -> Traced:
        """A new input."""
        array = traced(Edge(Node(None, (), {}, notes=spec)))
        self._variables[array] = array._data
        return array

    def edge(self, array: Array) -> Edge:
        """Where an array comes from. A real one becomes a further input."""
        if not isinstance(array, NDArray):
            return array._data
        if array not in self.captured:
            self.captured[array] = self._variables[array] = Edge(Node(None, (), {}, notes=array.spec))
        return self.writes.get(self.captured[array], self.captured[array])

    def trace(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array]:
        """See ``Tracer``."""
        operands = tuple(self.edge(x) if isinstance(x, Array) else x for x in inputs)
        if plan.op.numbers_are_elements and (dtype := plan.outputs[0].dtype).kind != "f":
            for number in (x for x in operands if not isinstance(x, Edge)):
                dtypes.whole_number(number, dtype)  # raises now, while the operator can be named
        node = Node(plan.op, operands, plan.attributes, state.operator or plan.op.label, plan)
        self.nodes.append(node)
        if state.recorder is None:
            self.paused.add(node)
        return [traced(edge) for edge in edges_of(node)]

    def assign(self, target: Array, value: Array) -> None:
        """See ``Tracer``."""
        old, new = self.edge(target), self.edge(value)
        if target in self._variables:
            self.writes[self._variables[target]] = new
        elif isinstance(old.node.op, View):
            raise NeedsValues("a write through a view has no graph")
        if isinstance(target, Traced):
            target._data = new

    def random_key(self) -> int:
        """See ``Tracer``."""
        self.key_count += 1
        return Key(self.key_count - 1)

    def give_up(self, reason: str) -> None:
        """See ``Tracer``."""
        if not self.is_for_shapes:
            raise NeedsValues(reason)

    def needed_for(self, outputs: Iterable[Edge], known: Container[Edge] = ()) -> list[Node]:
        """The nodes that some edges depend on, short of those that are known, in the order in which they ran."""
        needed = {edge.node for edge in outputs if edge not in known}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(edge.node for edge in array_inputs(node) if edge not in known)
        return [node for node in self.nodes if node in needed]


def run_nodes(
    nodes: Iterable[Node], values: dict[Edge, Any], keys: Sequence[int] | None = None, paused: Container[Node] = ()
) -> None:
    """Call each node's primitive on the arrays in ``values``, real or traced, and add its outputs to them."""
    outer = state.recorder, state.operator
    try:
        for node in nodes:
            state.recorder, state.operator = None if node in paused else outer[0], node.name
            inputs = [
                values[x] if isinstance(x, Edge) else keys[x] if keys and type(x) is Key else x for x in node.inputs
            ]
            result = node.notes.op.apply(inputs, node.notes.attributes)
            values.update(zip(edges_of(node), result if isinstance(result, list) else [result], strict=True))
    finally:
        state.recorder, state.operator = outer


def infer(function: Callable[..., Sequence[Array]], specs: Sequence[Spec]) -> list[Spec]:
    """The specs of a function's results. Nothing is run or compiled."""
    trace = Trace(is_for_shapes=True)
    with trace.active():
        return [result.spec for result in function(*map(trace.variable, specs))]
