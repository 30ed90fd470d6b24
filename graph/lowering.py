"""Turns groups into launches."""

from collections.abc import Sequence
from typing import Any

from gradloom.autograd.walk import BACKWARD
from gradloom.engine.launch import Launch, Number, Slot, named
from gradloom.ops.core import dtypes, ops
from gradloom.ops.core.epilogue import with_epilogue
from gradloom.ops.core.formula import Formula, Step
from gradloom.ops.core.kernel import View
from gradloom.ops.core.layout import Strided
from gradloom.ops.core.loops import map_launch
from gradloom.ops.core.primitive import Plan

from .fusion import Group
from .node import Edge, Node
from .trace import Key, array_inputs, edges_of, spec_of


class Lowering:
    """Gathers the launches of one program. ``slots`` begins with its inputs, and gains each group's results."""

    def __init__(self, slots: dict[Edge, Slot], keys: Sequence[Number]) -> None:
        self.slots, self.keys = slots, keys
        self.launches: list[Launch] = []

    def add(self, group: Group) -> None:
        """Lower a group whose sources have slots."""
        node = group.nodes[0]
        if isinstance(node.op, View):
            self.slots[Edge(node)] = self.slots[node.inputs[0]].part(
                node.attributes.get("offset", 0), *spec_of(Edge(node)).shape
            )
            return
        results = [edge for node in group.nodes for edge in edges_of(node) if edge in group.results]
        outputs = [self.slots.setdefault(edge, spec_of(edge).slot()) for edge in results]
        if not any(out.size for out in outputs):
            return
        launches = self._primitive(node, outputs) if group.loop is None else self._loop(group, results, outputs)
        self.launches += named(name_of(group), launches)

    def _number(self, node: Node, position: int) -> Any:
        value, plan = node.inputs[position], node.notes
        if type(value) is Key:
            return self.keys[value]
        if plan.op.numbers_are_elements and plan.outputs[0].dtype.kind != "f":
            return dtypes.whole_number(value, plan.outputs[0].dtype)
        return plan.op.number_kind(plan, position)(value)

    def _primitive(self, node: Node, outputs: Sequence[Slot]) -> list[Launch]:
        inputs = [self.slots[x] if isinstance(x, Edge) else self._number(node, i) for i, x in enumerate(node.inputs)]
        return node.notes.launches(inputs, outputs)

    def _loop(self, group: Group, results: list[Edge], outputs: list[Slot]) -> list[Launch]:
        assert group.loop is not None
        shape, last = group.loop.shape, group.nodes[-1]
        if group.head and group.head.op is ops._convolve and [node.op for node in group.nodes] == [ops.relu]:
            plan = group.head.notes
            rectified = Plan(plan.op, plan.inputs, {**plan.attributes, "rectify": True})  # done in the registers
            return rectified.launches(
                [self.slots[x] for x in group.head.inputs], [outputs[0].reshape(*plan.outputs[0].shape)]
            )
        if group.head_edge:
            self.slots[group.head_edge] = outputs[0]
        formula, operands = self._formula(group, [last.inputs[0]] if group.reduces else results)
        values = [self._strided(group, x) if isinstance(x, Edge) else x for x in operands]
        if group.reduces:
            return list(last.notes.op.reduce(formula, shape, values, last.attributes["axes"], outputs[0]))
        launch = map_launch(formula, shape, values, [Strided.broadcast(out, shape) for out in outputs])
        if group.head is None:
            return [launch]
        *before, head = self._primitive(group.head, [outputs[0].reshape(*spec_of(Edge(group.head)).shape)])
        return [*before, *with_epilogue(head, launch)]

    def _strided(self, group: Group, edge: Edge) -> Strided:
        assert group.loop is not None
        if edge not in group.loads:
            return Strided.broadcast(self.slots[edge], group.loop.shape)
        window, missing = edge.node.attributes["window"], group.loop.ndim - spec_of(edge).ndim
        strides = (0,) * missing + tuple(s * (size != 1) for size, s in zip(window.shape, window.strides, strict=True))
        return window.on(self.slots[edge.node.inputs[0]])._replace(strides=strides)

    def _formula(self, group: Group, results: list[Edge]) -> tuple[Formula, list[Any]]:
        """The group's elementwise nodes as one formula, and its inputs: edges and numbers."""
        assert group.loop is not None
        nodes = group.nodes[:-1] if group.reduces else group.nodes
        made = {edge for node in nodes for edge in edges_of(node)}
        edges = list(dict.fromkeys(edge for node in group.nodes for edge in array_inputs(node) if edge not in made))
        places = [(node, i) for node in nodes for i, x in enumerate(node.inputs) if not isinstance(x, Edge)]
        numbered: dict[Any, int] = {name: i for i, name in enumerate([*edges, *places])}
        arity, steps = len(numbered), list[Step]()
        for node in nodes:
            own = node.notes.op.formula(group.loop.dtype)
            values = [numbered[x if isinstance(x, Edge) else (node, i)] for i, x in enumerate(node.inputs)]
            for step in own.steps:
                values.append(arity + len(steps))
                steps.append(step._replace(operands=tuple(values[i] for i in step.operands)))
            numbered.update(zip(edges_of(node), (values[i] for i in own.results), strict=True))
        formula = Formula(group.loop.dtype, arity, tuple(steps), tuple(numbered[edge] for edge in results))
        return formula, [*edges, *(self._number(*place) for place in places)]


def name_of(group: Group) -> str:
    """What errors, plans and profiles call a group."""
    called = [node.name for node in [*filter(None, [group.head]), *group.nodes]]
    names = list(dict.fromkeys(name.removesuffix(BACKWARD) for name in called))
    suffix = BACKWARD if any(name.endswith(BACKWARD) for name in called) else ""
    return (names[0] if len(names) == 1 else f"fused({', '.join(names)})") + suffix
