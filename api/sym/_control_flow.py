"""``sym.contrib.foreach``, ``while_loop`` and ``cond``: nodes that hold graphs, and run as ``nd.contrib`` does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradloom._support.symbols.internal_names import CONTROL, INTERNAL
from gradloom._support.symbols.node import Edge, Node, as_made
from gradloom._support.symbols.ports import draws
from gradloom._support.symbols.subgraphs import ControlPorts, Heads, Part, Wiring, variables_of
from gradloom.engine.errors import BadType, BadValue
from gradloom.name import NameManager
from gradloom.nd import _control_flow as on_arrays
from gradloom.ops.core import Array, Op, ops
from gradloom.ops.core.nesting import flatten, regroup
from gradloom.ops.core.trace import infer
from gradloom.ops.families import composite
from gradloom.ops.shape.creation import filled

from .evaluation import Interpreter
from .hybrid import tracing
from .symbol import Symbol, apply

Function = Callable[..., Any]


def _declared(function: Function) -> Op:
    op = composite(register=False, outputs=lambda num_outputs: num_outputs)(function)
    op.ports = ControlPorts(op)  # type: ignore[attr-defined]
    CONTROL[op.name] = op
    return op


def _wiring(op: Op, arguments: Mapping[str, Any]) -> Wiring:
    return op.ports.wiring(arguments)  # type: ignore[attr-defined]


def _run(part: Part, inputs: Sequence[Array], changed: Mapping[int, Array]) -> list[Array]:
    """A graph's outputs, where some of its node's inputs have other values."""
    return Interpreter(part.heads)(*[changed.get(i, inputs[i]) for i in part.inputs.values()])


@_declared
def _foreach(
    *data: Array,
    subgraphs: Sequence[Heads],
    num_outputs: int,
    num_out_data: int,
    in_data_locs: Any,
    in_state_locs: Any,
    remain_locs: Any,
) -> list[Array]:
    (part,), scanned, stacked, carried, _ = _wiring(_foreach, locals())

    def body(rows: list[Array], states: list[Array]) -> tuple[list[Array], list[Array]]:
        results = _run(part, data, dict(enumerate([*rows, *states])))
        return results[:stacked], results[stacked:]

    outputs, states = on_arrays.foreach(body, list(data[:scanned]), [data[i] for i in carried])
    return [*outputs, *states]


@_declared
def _while_loop(
    *data: Array,
    subgraphs: Sequence[Heads],
    num_outputs: int,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Any,
    func_input_locs: Any,
    func_var_locs: Any,
) -> list[Array]:
    (condition, part), _, stacked, carried, _ = _wiring(_while_loop, locals())

    def goes_on(*states: Array) -> Array:
        return _run(condition, data, dict(zip(carried, states, strict=True)))[0]

    def turn(*states: Array) -> tuple[list[Array], list[Array]]:
        results = _run(part, data, dict(zip(carried, states, strict=True)))
        return results[:stacked], results[stacked:]

    outputs, states = on_arrays.while_loop(goes_on, turn, [data[i] for i in carried], max_iterations)
    if len(outputs) < stacked:  # there was no turn to tell their shapes
        rows = infer(lambda *arrays: _run(part, arrays, {})[:stacked], [x.spec for x in data])
        outputs = [filled(row.like((max_iterations, *row.shape))) for row in rows]
    return [*outputs, *states]


@_declared
def _cond(
    *data: Array,
    subgraphs: Sequence[Heads],
    num_outputs: int,
    cond_input_locs: Any,
    then_input_locs: Any,
    else_input_locs: Any,
) -> list[Array]:
    condition, *cases = _wiring(_cond, locals()).parts
    return on_arrays.cond(_run(condition, data, {})[0], *[functools.partial(_run, case, data, {}) for case in cases])


class _Builder:
    """Cuts what some functions have built out of the graph around them. ``inputs`` are then those of their node."""

    def __init__(self, caller: str) -> None:
        self.caller, self.start = caller, Node(None, (), {}, "", {}).serial
        self.made = len(tracing.nodes or ())
        self.inputs: list[Edge] = []
        self.places: dict[Edge, int] = {}  # of each placeholder, and of each edge from outside

    def edges(self, nest: Any, what: str) -> tuple[list[Edge], Any]:
        """A nest's symbols, and its nesting. A symbol with several outputs counts as a list."""
        nest = nest._outputs() if isinstance(nest, Symbol) and len(nest._heads) > 1 else nest
        symbols: list[Any] = []
        nesting = flatten(nest, symbols)
        if not all(isinstance(x, Symbol) and len(x._heads) == 1 for x in symbols):
            raise BadType(f"{what} must be Symbols of one output, or nested lists of them", self.caller)
        return [x._heads[0] for x in symbols], nesting

    def placeholders(self, edges: Sequence[Edge]) -> list[Edge]:
        """Variables that stand for some inputs within the graphs."""
        made = [
            Edge(Node(None, (), {}, f"{self.caller}_arg{i}", {}))
            for i in range(len(self.inputs), len(self.inputs) + len(edges))
        ]
        self.places.update({edge: i for i, edge in enumerate(made, len(self.inputs))})
        self.inputs += edges
        return made

    def subgraph(self, heads: Sequence[Edge]) -> tuple[Heads, list[int]]:
        """A graph with variables of its own, and the input that each of them stands for."""
        new: dict[Node, Node] = {}
        variables: dict[Edge, Node] = {}

        def moved(edge: Edge) -> Edge:
            if edge.node in new:
                return Edge(new[edge.node], edge.output)
            if edge not in self.places:
                self.places[edge] = len(self.inputs)
                self.inputs.append(edge)
            name = edge.node.name if not edge.node.op else f"{edge.node.name}_output{edge.output}"
            return Edge(variables.setdefault(edge, Node(None, (), {}, name, {})))

        for node in as_made(heads):
            if node.op and node.serial > self.start:
                new[node] = Node(node.op, tuple(map(moved, node.inputs)), node.attributes, node.name, dict(node.notes))
        outputs: list[Edge] = []
        for edge in map(moved, heads):  # MXNet wants each output computed, and once
            is_own = edge.node.op and edge not in outputs
            outputs.append(
                edge if is_own else Edge(Node(ops.identity, (edge,), {}, NameManager.current.get(None, "identity"), {}))
            )
        places = {variable: self.places[edge] for edge, variable in variables.items()}
        return tuple(outputs), [places[variable] for variable in variables_of(outputs)]

    def turn(self, result: Any, states: Sequence[Edge]) -> tuple[list[Edge], Any, Any]:
        """What a loop's function has given: its outputs and then its states, and the nesting of each."""
        if not isinstance(result, list | tuple) or len(result) != 2:
            raise BadType("the function must return a pair: its outputs, and the next states", self.caller)
        (outputs, nesting), (following, state_nesting) = (self.edges(part, "the results") for part in result)
        if len(following) != len(states):
            raise BadValue(f"the function takes {len(states)} states, but gives {len(following)}", self.caller)
        used = set(variables_of([*outputs, *following]))
        for i, state in enumerate(states):  # a file cannot describe a state that its graph does not name
            if state.node not in used:
                tied = apply(
                    INTERNAL["_identity_with_attr_like_rhs"], _symbols([following[i], state]), {}, None, "keep"
                )
                following[i] = tied._heads[0]
        return [*outputs, *following], nesting, state_nesting

    def node(self, op: Op, subgraphs: Sequence[Heads], **attributes: Any) -> list[Symbol]:
        if tracing.nodes is not None:  # what draws within the graphs is not to be run outside them too
            tracing.nodes[self.made :] = [node for node in tracing.nodes[self.made :] if not draws(node, True)]
        attributes |= {"subgraphs": tuple(subgraphs), "num_outputs": len(subgraphs[-1])}
        return _symbols(apply(op, _symbols(self.inputs), attributes, None, op.name)._heads)


def _symbols(edges: Sequence[Edge]) -> list[Symbol]:
    return [Symbol([edge]) for edge in edges]


def _loop_results(outputs: Sequence[Symbol], nesting: Any, state_nesting: Any) -> tuple[Any, Any]:
    rest = iter(outputs)
    return on_arrays._listed(regroup(nesting, rest)), regroup(state_nesting, rest)


def foreach(body: Function, data: Any, init_states: Any, name: str = "foreach") -> tuple[Any, Any]:
    """As ``nd.contrib.foreach``. The body is called once, on symbols."""
    builder = _Builder(name)
    (stacks, row_nesting), (first, nesting) = builder.edges(data, "data"), builder.edges(init_states, "init_states")
    rows, states = builder.placeholders(stacks), builder.placeholders(first)
    result = body(regroup(row_nesting, iter(_symbols(rows))), regroup(nesting, iter(_symbols(states))))
    heads, *nestings = builder.turn(result, states)
    graph, inputs = builder.subgraph(heads)
    places = [inputs.index(i) for i in sorted(inputs)]
    builder.inputs, scanned = [builder.inputs[i] for i in sorted(inputs)], sum(i < len(rows) for i in inputs)
    if not scanned:
        raise BadValue("the body must use its data", name)
    outputs = builder.node(
        _foreach,
        [graph],
        num_out_data=len(heads) - len(states),
        in_data_locs=places[:scanned],
        in_state_locs=places[scanned : scanned + len(states)],
        remain_locs=places[scanned + len(states) :],
    )
    return _loop_results(outputs, *nestings)


def while_loop(
    cond: Function, func: Function, loop_vars: Any, max_iterations: int | None = None, name: str = "while_loop"
) -> tuple[Any, Any]:
    """As ``nd.contrib.while_loop``. Each function is called once, on symbols."""
    builder = _Builder(name)
    first, nesting = builder.edges(loop_vars, "loop_vars")
    if max_iterations is None or not first:
        raise BadValue("it needs max_iterations, and at least one variable", name)
    states = builder.placeholders(first)

    def called(function: Function) -> Any:
        given = regroup(nesting, iter(_symbols(states)))
        return function(given) if isinstance(given, Symbol) else function(*given)

    condition, condition_inputs = builder.subgraph(builder.edges(called(cond), "the condition")[0])
    heads, *nestings = builder.turn(called(func), states)
    graph, inputs = builder.subgraph(heads)
    outputs = builder.node(
        _while_loop,
        [condition, graph],
        num_out_data=len(heads) - len(states),
        max_iterations=int(max_iterations),
        cond_input_locs=condition_inputs,
        func_input_locs=inputs,
        func_var_locs=[inputs.index(i) for i in range(len(states))],
    )
    return _loop_results(outputs, *nestings)


def cond(pred: Symbol, then_func: Function, else_func: Function, name: str = "cond") -> Any:
    """As ``nd.contrib.cond``. Both functions are called once, and must give results of the same shapes."""
    builder = _Builder(name)
    results = [builder.edges(x, "pred and the results") for x in (pred, then_func(), else_func())]
    graphs, inputs = zip(*(builder.subgraph(heads) for heads, _ in results), strict=True)
    places = {f"{part}_input_locs": each for part, each in zip(("cond", "then", "else"), inputs, strict=True)}
    return regroup(results[1][1], iter(builder.node(_cond, graphs, **places)))
