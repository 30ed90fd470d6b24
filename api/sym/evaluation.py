"""Runs a symbol by calling its operators, on real arrays or on traced ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradloom._support.symbols.node import Edge, Node, as_made, in_order
from gradloom._support.symbols.ports import input_names, output_name, ports_of
from gradloom.engine.devices import current_context
from gradloom.engine.errors import BAD_INPUT, BadType, BadValue
from gradloom.ops.core import Array, Spec
from gradloom.ops.core.caching import Cache

from .shapes import Inference, in_node, is_open

_MOST_SHAPES = 256
Caller = Callable[[Sequence[Array]], list[Array]]
Watcher = Callable[[str, Node, Array], None]


class Interpreter:
    """A graph as a function from an array for each of ``variables`` to the list of its outputs."""

    def __init__(self, heads: Sequence[Edge]) -> None:
        self.heads, self.nodes = list(heads), as_made(heads)  # so that random numbers are drawn in the program's order
        self.variables = [node for node in in_order(heads) if not node.op]
        self._open = [node for node in self.nodes if is_open(node)]
        self._closed: Cache[tuple[Spec, ...], dict[Node, Caller]] = Cache(_MOST_SHAPES)
        self._callers: dict[Node, Caller] = {}
        self._last_user: dict[Node, Node | None] = {edge.node: node for node in self.nodes for edge in node.inputs}
        self._last_user |= dict.fromkeys(edge.node for edge in heads)

    def keep_only(self, count: int) -> None:
        """Return just the first outputs. The others are still computed, for the random numbers that they draw."""
        del self.heads[count:]

    def infer(self, arrays: Sequence[Array]) -> Inference:
        """The shapes and dtypes for these inputs."""
        specs = {node: array.spec for node, array in zip(self.variables, arrays, strict=True)}
        return Inference(self.nodes, {v: s.shape for v, s in specs.items()}, {v: s.dtype for v, s in specs.items()})

    def __call__(self, *arrays: Array, watch: Watcher | None = None, watch_inputs: bool = False) -> list[Array]:
        """``watch`` is shown each operator's outputs, and with ``watch_inputs`` its inputs too."""
        self._check(arrays)
        closed = self._closed_for(arrays) if self._open else {}
        values = {node: [array] for node, array in zip(self.variables, arrays, strict=True)}
        with arrays[0].context if arrays else current_context():
            for node in self.nodes:
                if not node.op:
                    continue
                inputs = [values[source][index] for source, index in node.inputs]
                try:
                    values[node] = (closed.get(node) or self._callers.get(node) or self._caller_of(node))(inputs)
                except BAD_INPUT as error:
                    raise in_node(node, error) from None
                if watch:
                    for name, array in zip(input_names(node) if watch_inputs else (), inputs, strict=False):
                        watch(f"{node.name}_{name}", node, array)
                    for index, array in enumerate(values[node]):
                        watch(output_name(node, index), node, array)
                for source, _ in node.inputs:
                    if self._last_user[source] is node:
                        values.pop(source, None)
        outputs, taken = [], set()
        for edge in self.heads:  # each output is an array of its own
            value = values[edge.node][edge.output]
            outputs.append(value.copy() if edge in taken or not edge.node.op else value)
            taken.add(edge)
        return outputs

    def _caller_of(self, node: Node) -> Caller:
        return self._callers.setdefault(node, ports_of(node.op).caller(node.attributes, len(node.inputs)))

    def _closed_for(self, arrays: Sequence[Array]) -> dict[Node, Caller]:
        """What runs the nodes whose shapes are left to inference, which costs more than a call."""
        key = tuple([array.spec for array in arrays])
        if (closed := self._closed.get(key)) is None:
            inference = self.infer(arrays)
            callers = {node: ports_of(node.op).caller(inference.closed(node), 0) for node in self._open}
            closed = self._closed.keep(key, callers)
        return closed

    def _check(self, arrays: Sequence[Array]) -> None:
        if len(arrays) != len(self.variables):
            names = ", ".join(node.name for node in self.variables)
            raise BadValue(f"the graph has {len(self.variables)} inputs ({names}), but {len(arrays)} were given")
        for node, array in zip(self.variables, arrays, strict=True):
            if not isinstance(array, Array):
                raise BadType(f"the input {node.name} must be an NDArray, not {type(array).__name__}")
