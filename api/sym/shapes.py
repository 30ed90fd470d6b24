"""Infers a symbol's shapes, forwards and backwards.

A node whose inputs are known is evaluated on traced arrays. One with unknown sizes is evaluated twice, with different
trial values for them: a result that stays put is known, and one that follows a trial value is equal to that size. So
an operator needs no rule of its own, and only those that tie several inputs together have one here.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradloom._support.symbols.internal_names import BINARY, INTERNAL
from gradloom._support.symbols.node import Edge, Node, in_order
from gradloom._support.symbols.ports import input_names, output_count, ports_of
from gradloom._support.symbols.subgraphs import Wiring, wiring_of
from gradloom.engine.devices import cpu
from gradloom.engine.errors import BAD_INPUT, BadValue, MXNetError, blame
from gradloom.engine.launch import DType, Shape
from gradloom.ops.core import Spec
from gradloom.ops.core.spec import as_axis, as_ints
from gradloom.ops.core.trace import infer
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.families.scalar_functions import Elementwise
from gradloom.util import is_np_shape

from .dtypes import with_defaults
from .unknowns import Unknown, equate, resolved

Sizes = tuple[Any, ...]  # each an integer or an Unknown

_EQUAL_SHAPES = {INTERNAL[forms[0].split()[0]].name for forms in BINARY.values()}
_EQUAL_SHAPES |= {"add_n", "ElementWiseSum", "_identity_with_attr_like_rhs"}
_SLICES = ("slice", "slice_axis")
_TRIAL_UNIT = 480  # has many divisors, so that splits and strides come out even


def with_unknowns(shape: Shape | None, is_numpy: bool = False) -> Sizes | None:
    """A shape as users write it: -1 is an unknown size. Outside NumPy's style so is 0, and ``()`` is no shape."""
    if is_numpy and shape is not None:
        return tuple(size if size >= 0 else Unknown() for size in shape)
    return tuple(size if size > 0 else Unknown() for size in shape) if shape else None


def _is_known(sizes: Sizes | None) -> bool:
    return sizes is not None and Unknown not in map(type, sizes)


def _written(sizes: Sizes | None) -> Shape:
    return tuple(0 if type(size) is Unknown else size for size in sizes or ())


def _requested(node: Node) -> Shape:
    shape = node.attributes.get("shape")
    return (0,) if node.attributes.get("infer_range") else () if shape is None else as_ints(shape, "shape")


def is_open(node: Node) -> bool:
    """Whether a node creates an array whose shape is left to inference, as ``zeros((0, 5))`` does."""
    if (
        not node.op
        or node.inputs
        or node.op.is_numpys
        or not ports_of(node.op).parameters.keys() & {"shape", "infer_range"}
    ):
        return False
    if "infer_range" in ports_of(node.op).parameters:
        return bool(node.attributes.get("infer_range")) and node.attributes.get("stop") is None
    return node.attributes.get("shape") is None or not _is_known(with_unknowns(_requested(node), is_np_shape()))


def in_node(node: Node, error: Exception) -> MXNetError:
    """One of ``BAD_INPUT`` as an error that names the node and its operator."""
    assert node.op
    blamed = blame(node.op.name, error)
    blamed.args = (f"{blamed.args[0]} (in node {node.name})",)
    return blamed


def _by_trial(function: Callable[[list[Shape]], Sequence[Shape]], shapes: Sequence[Sizes]) -> list[Sizes] | None:
    """What a function of shapes gives for ones with unknown sizes, or None if it refuses the trial values."""
    unknowns = list(dict.fromkeys(size for shape in shapes for size in shape if type(size) is Unknown))
    trials: list[dict[Any, Any]] = [
        {size: _TRIAL_UNIT * (first + i * 2) for i, size in enumerate(unknowns)} for first in (7, 12)
    ]
    try:
        one, two = (
            function([tuple(trial[n] if type(n) is Unknown else n for n in shape) for shape in shapes])
            for trial in trials
        )
    except BAD_INPUT:
        return None
    if list(map(len, one)) != list(map(len, two)):
        return None
    followed = {(trials[0][size], trials[1][size]): size for size in unknowns}
    return [
        tuple(a if a == b else followed.get((a, b)) or Unknown() for a, b in zip(*pair, strict=True))
        for pair in zip(one, two, strict=True)
    ]


def _broadcast(shapes: Sequence[Sizes]) -> Sizes:
    ndim, result = max(map(len, shapes)), []
    for sizes in zip(*((1,) * (ndim - len(shape)) + shape for shape in shapes), strict=True):
        distinct = set(sizes) - {1} or {1}
        known = [size for size in distinct if type(size) is not Unknown]
        result.append(known[0] if known else distinct.pop() if len(distinct) == 1 else Unknown())
    return tuple(result)


def _cut_from(whole: Sizes, part: Sizes) -> Sizes:
    """A slice ends where its axis does, so the large trial values say nothing of its size."""
    return tuple(Unknown() if type(a) is Unknown and b is not a else b for a, b in zip(whole, part, strict=True))


class Inference:
    """All that follows from the shapes and dtypes of some variables. ``nodes`` have inputs before their users."""

    def __init__(
        self, nodes: Sequence[Node], shapes: Mapping[Node, Sizes | None], dtypes: Mapping[Node, DType]
    ) -> None:
        self.dtypes = with_defaults(nodes, dtypes)
        self._shapes = {Edge(node): sizes for node, sizes in shapes.items() if sizes is not None}
        opened = [node for node in nodes if is_open(node)]
        self._shapes |= {Edge(node): sizes for node in opened if (sizes := with_unknowns(_requested(node)))}
        self._pending: dict[Node, Any] = {node: None for node in nodes if node.op and not is_open(node)}
        self._settle()
        for node in opened:  # one that was given no shape at all, and gets none from its users, has one element
            self._shapes.setdefault(Edge(node), (1,))
        self._settle()

    def shape(self, edge: Edge) -> Shape:
        """An edge's shape, with 0 for an unknown size. It is ``()`` if not even the number of axes is known."""
        return _written(self._sizes(edge))

    def reported(self, edge: Edge) -> Shape | None:
        """An edge's shape as users read it. Under ``np_shape``, -1 and None stand for the unknown."""
        if not is_np_shape():
            return self.shape(edge)
        sizes = self._sizes(edge)
        return sizes and tuple(-1 if type(size) is Unknown else size for size in sizes)

    def is_known(self, edge: Edge) -> bool:
        """Whether all of an edge's sizes are."""
        return _is_known(self._sizes(edge))

    def closed(self, node: Node) -> Mapping[str, Any]:
        """An open node's attributes, with its shape filled in."""
        shape, given = self.shape(Edge(node)), node.attributes
        if not self.is_known(Edge(node)):
            raise in_node(node, ValueError(f"nothing decides the unknown sizes of the shape {shape}"))
        if not given.get("infer_range"):
            return {**given, "shape": shape}
        steps = shape[0] // given.get("repeat", 1) - 0.5
        return {**given, "infer_range": False, "stop": given["start"] + steps * given.get("step", 1)}

    def _sizes(self, edge: Edge) -> Sizes | None:
        sizes = self._shapes.get(edge)
        return sizes and tuple(map(resolved, sizes))

    def _learn(self, edge: Edge, sizes: Sizes) -> bool:
        """Add to what is known of an edge, or change nothing and return False if that contradicts it."""
        self._shapes.setdefault(edge, sizes)
        old, new = self._sizes(edge) or (), tuple(map(resolved, sizes))
        pairs = list(zip(old, new, strict=False))
        if len(old) != len(new) or any(a != b and _is_known((a, b)) for a, b in pairs):
            return False
        return all(equate(a, b) for a, b in pairs)

    def _require(self, edge: Edge, sizes: Sizes) -> None:
        if not self._learn(edge, sizes):
            raise BadValue(f"shapes {self.shape(edge)} and {_written(tuple(map(resolved, sizes)))} must be equal")

    def _settle(self) -> None:
        """Sweep to and fro over the nodes that are not done, visiting those around which something has changed."""
        order, has_changed = list(self._pending), True
        while has_changed:
            has_changed = False
            for node in order:
                outputs = [Edge(node, i) for i in range(output_count(node))]
                before = [self._sizes(edge) for edge in (*node.inputs, *outputs)]
                if self._pending[node] != before:
                    has_changed, self._pending[node] = True, before
                    try:
                        self._visit(node, outputs)
                    except BAD_INPUT as error:
                        raise in_node(node, error) from None
            order = [node for node in reversed(order) if node in self._pending]

    def _evaluate(self, node: Node, shapes: Sequence[Shape]) -> list[Spec]:
        specs = [Spec(shape, self.dtypes[edge], cpu()) for shape, edge in zip(shapes, node.inputs, strict=True)]
        with cpu():
            return infer(lambda *arrays: ports_of(node.op).call(node.attributes, arrays), specs)

    def _visit(self, node: Node, outputs: list[Edge]) -> None:
        if wiring := wiring_of(node):
            self._visit_subgraphs(node, wiring, outputs)
            return
        if not all(map(self.is_known, node.inputs)):
            self._tie_inputs(node, outputs[0])
        shapes: list[Any] = [self._sizes(edge) for edge in node.inputs]
        if all(map(_is_known, shapes)):
            del self._pending[node]
            with contextlib.suppress(NeedsValues):  # then its shapes stay unknown
                for edge, spec in zip(outputs, self._evaluate(node, shapes), strict=True):
                    self._require(edge, spec.shape)
                    self.dtypes[edge] = spec.dtype
        elif None in shapes:
            if len(shapes) == 1 and (result := self._sizes(outputs[0])):
                self._undo(node, result)
        elif isinstance(node.op, Elementwise):
            self._learn(outputs[0], _broadcast(shapes))
        else:

            def forward(trial: list[Shape]) -> list[Shape]:
                implied = ports_of(node.op).input_shapes(node.attributes, trial[0])
                inputs = [implied.get(name, shape) for name, shape in zip(input_names(node), trial, strict=True)]
                return [spec.shape for spec in self._evaluate(node, inputs)]

            for edge, sizes in zip(outputs, _by_trial(forward, shapes) or (), strict=False):
                self._learn(edge, _cut_from(shapes[0], sizes) if node.op and node.op.name in _SLICES else sizes)

    def _visit_subgraphs(self, node: Node, wiring: Wiring, outputs: list[Edge]) -> None:
        """An inner graph is inferred with the same unknown sizes, so what it learns of them holds outside too."""
        for state, output in zip(wiring.carried, outputs[wiring.stacked :], strict=False):
            self._tie([node.inputs[state], output])
        stacks = [sizes for edge in node.inputs[: wiring.scanned] if (sizes := self._sizes(edge))]
        if not all(equate(stacks[0][0], sizes[0]) for sizes in stacks):
            raise ValueError("the data have different lengths")
        length = wiring.length if wiring.length is not None else resolved(stacks[0][0]) if stacks else Unknown()
        for part in wiring.parts:
            edges = {variable: node.inputs[i] for variable, i in part.inputs.items()}
            rows = {variable for variable, i in part.inputs.items() if i < wiring.scanned}
            shapes = {variable: self._sizes(edge) for variable, edge in edges.items()}
            shapes |= {variable: sizes[1:] or (1,) for variable in rows if (sizes := shapes[variable])}
            inner = Inference(
                in_order(part.heads), shapes, {variable: self.dtypes[edge] for variable, edge in edges.items()}
            )
            for variable, edge in edges.items():
                if variable not in rows and (sizes := inner._sizes(Edge(variable))) is not None:
                    self._require(edge, sizes)
            for i, head in enumerate(() if part.is_condition else part.heads):
                self.dtypes[outputs[i]] = inner.dtypes[head]
                if (sizes := inner._sizes(head)) is not None:
                    self._require(outputs[i], (length, *sizes) if i < wiring.stacked else sizes)
        if all(map(self.is_known, (*node.inputs, *outputs))):
            del self._pending[node]

    def _undo(self, node: Node, result: Sizes) -> None:
        """Give a lone input its output's axes, if the operator keeps or reorders them whatever their number."""

        def forward(ndim: int) -> tuple[Sizes, Sizes | None]:
            sizes = tuple(Unknown() for _ in range(ndim))
            found = _by_trial(lambda trial: [self._evaluate(node, trial)[0].shape], [sizes])
            return sizes, found[0] if found else None

        (sizes, same), (_, longer) = forward(len(result)), forward(len(result) + 1)
        if same and len(same) == len(sizes) and set(same) == set(sizes) and len(longer or ()) != len(result):
            self._learn(node.inputs[0], tuple(result[same.index(size)] for size in sizes))

    def _tie_inputs(self, node: Node, output: Edge) -> None:
        assert node.op
        if node.op.name in _EQUAL_SHAPES:
            self._tie([*node.inputs, output])
        elif node.op.name == "where":
            self._tie([*node.inputs[1:], output])
        elif node.op.name == "stack":
            self._tie(node.inputs)
        elif node.op.name in ("concat", "_rnn_param_concat"):
            self._tie_joined(node, output)
        elif node.op.name == "reshape":
            self._tie_sizes(node.inputs[0], output)
        elif (data := self._sizes(node.inputs[0])) is not None:
            self._tie_parameters(node, data)

    def _tie(self, edges: Sequence[Edge]) -> None:
        first = next((self._shapes[edge] for edge in edges if edge in self._shapes), None)
        for edge in edges if first is not None else ():
            self._require(edge, first or ())

    def _tie_joined(self, node: Node, output: Edge) -> None:
        edges = [*node.inputs, output]
        first = next((self._shapes[edge] for edge in edges if edge in self._shapes), None)
        if first is None:
            return
        axis = as_axis(node.attributes.get("dim", 1), len(first))
        for edge in edges:
            self._require(edge, (*first[:axis], Unknown(), *first[axis + 1 :]))
        *parts, total = (resolved(self._shapes[edge][axis]) for edge in edges)
        unknown = [size for size in parts if type(size) is Unknown]
        if len(unknown) == 1 and type(total) is not Unknown and total > sum(_written(tuple(parts))):
            equate(unknown[0], total - sum(_written(tuple(parts))))

    def _tie_sizes(self, data: Edge, output: Edge) -> None:
        """A lone unknown size follows from the number of elements."""
        unknown = [size for size in self._sizes(data) or () if type(size) is Unknown]
        if len(unknown) == 1 and self.is_known(output):
            equate(unknown[0], math.prod(self.shape(output)) // math.prod(filter(None, self.shape(data))))

    def _tie_parameters(self, node: Node, data: Sizes) -> None:
        """Labels may have other shapes than the usual one, so a contradiction is left for the operator to judge."""
        ports, edges = ports_of(node.op), dict(zip(input_names(node), node.inputs, strict=True))
        names: list[str] = []

        def implied(trial: list[Shape]) -> list[Shape]:
            shapes = ports.input_shapes(node.attributes, trial[0])
            names[:] = shapes
            return [as_ints(shape, "a parameter's shape") for shape in shapes.values()]

        shapes = implied([data]) if _is_known(data) else _by_trial(implied, [data])
        for name, sizes in zip(names, shapes or (), strict=False):
            if name in edges:
                self._learn(edges[name], sizes)
