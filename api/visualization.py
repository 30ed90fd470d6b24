"""A symbol as a table or as a drawing."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from gradloom._support.symbols.internal_names import spelling
from gradloom._support.symbols.node import Edge, Node, in_order
from gradloom._support.symbols.ports import input_names, state_positions
from gradloom.engine.errors import BadType, BadValue
from gradloom.ops.core.spec import as_ints
from gradloom.sym import Symbol
from gradloom.sym.shapes import Inference

_PARAMETERS = ("weight", "bias", "gamma", "beta", "parameters")
_COLOURS = {
    "null": "#8dd3c7",
    **dict.fromkeys(("Convolution", "Deconvolution", "FullyConnected", "RNN", "Embedding"), "#fb8072"),
    **dict.fromkeys(("Activation", "LeakyReLU"), "#ffffb3"),
    **dict.fromkeys(("BatchNorm", "LayerNorm", "InstanceNorm", "GroupNorm"), "#bebada"),
    **dict.fromkeys(("Concat", "Flatten", "Reshape"), "#fdb462"),
    "Pooling": "#80b1d3",
}


def _nodes(symbol: Symbol, caller: str) -> list[Node]:
    if not isinstance(symbol, Symbol):
        raise BadType(f"symbol must be a Symbol, not {type(symbol).__name__}", caller)
    return in_order(symbol._heads)


def _inferred(symbol: Symbol, shape: Mapping[str, Any] | None, dtype: Mapping[str, Any] | None) -> Inference:
    inference = symbol._inference((), shape or {}, dtype or {})
    if shape is not None and not all(map(inference.is_known, symbol._heads)):
        raise BadValue("the shapes that were given do not decide the outputs'", "shape")
    return inference


def _kind(node: Node) -> str:
    return spelling(node.op) if node.op else "null"


def _parameters(node: Node) -> list[Node]:
    """The variables that a node learns."""
    pairs = zip(input_names(node), node.inputs, strict=True)
    return [edge.node for name, edge in pairs if name in _PARAMETERS and not edge.node.op]


def _weights(nodes: Sequence[Node]) -> set[Node]:
    """The variables that are parameters or states."""
    states = {node.inputs[i].node for node in nodes for i in state_positions(node)}
    return {source for source in states if not source.op} | {source for node in nodes for source in _parameters(node)}


def _sizes(sizes: Any) -> str:
    return "x".join(map(str, as_ints(sizes, "sizes")))


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Any] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print each layer with its output's shape less the batch axis, its number of parameters and its inputs.

    ``shape`` maps inputs to their shapes. ``positions`` are where the columns end, in characters or as fractions.
    """
    nodes = _nodes(symbol, "print_summary")
    inference = _inferred(symbol, shape, None)
    ends = [int(line_length * end) if positions[-1] <= 1 else int(end) for end in positions]

    def row(*fields: Any) -> str:
        line = ""
        for field, end in zip(fields, ends, strict=True):
            line = f"{line}{field}"[:end].ljust(end)
        return line

    shown = {node for node in nodes if node.op or node is nodes[0] or node.name in (shape or ())}
    counted: dict[Node, int] = {}  # a shared parameter counts once in the total
    layers = []
    for node in (node for node in nodes if node in shown):
        sizes = {v: math.prod(inference.shape(Edge(v)) or (0,)) for v in _parameters(node)}
        counted |= sizes
        first, *others = [edge.node.name for edge in node.inputs if edge.node in shown] or [""]
        output = _sizes(inference.shape(Edge(node))[1:]) if inference.is_known(Edge(node)) else ""
        rows = [row(f"{node.name}({_kind(node)})", output, sum(sizes.values()), first)]
        layers.append("\n".join(rows + [row("", "", "", name) for name in others]))
    thin, thick = "_" * line_length, "=" * line_length
    header = row("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    total = f"Total params: {sum(counted.values())}"
    print(thin, header, thick, f"\n{thin}\n".join(layers), thick, total, thin, sep="\n")


def _label(node: Node) -> str:
    kind, given = _kind(node), node.attributes
    window = f"{_sizes(given.get('kernel') or ())}/{_sizes(given.get('stride') or 1)}"
    if kind in ("Convolution", "Deconvolution"):
        return f"{kind}\n{window}, {given['num_filter']}"
    if kind == "Pooling":
        return f"{kind}\n{given.get('pool_type', 'max')}, {'global' if given.get('global_pool') else window}"
    detail = given.get("num_hidden", given.get("act_type"))
    return node.name if detail is None else f"{kind}\n{detail}"


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Any] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """A ``graphviz.Digraph`` of the symbol. With the inputs' ``shape`` or ``dtype``, its edges are labelled."""
    try:
        import graphviz
    except ImportError:
        raise ImportError("plot_network needs an extra: pip install 'gradloom[viz]'") from None
    nodes = _nodes(symbol, "plot_network")
    inference = _inferred(symbol, shape, dtype) if shape is not None or dtype is not None else None
    if repeated := [name for name, count in Counter(node.name for node in nodes).items() if count > 1]:
        message = f"There are multiple variables with the same name in your graph: {', '.join(repeated)}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    hidden = _weights(nodes) if hide_weights else set()
    # Names may repeat, and may hold what Graphviz takes for a port or for markup.
    ids = {node: node.name if node.name.isidentifier() and not repeated else str(i) for i, node in enumerate(nodes)}
    drawing = graphviz.Digraph(name=title, format=save_format)
    for node in (node for node in nodes if node not in hidden):
        style = {"shape": "box" if node.op else "oval", "style": "filled", "width": "1.3", "height": "0.8"}
        style |= {"fillcolor": _COLOURS.get(_kind(node), "#fccde5"), **(node_attrs or {})}
        drawing.node(ids[node], **{"label": graphviz.escape(_label(node)), **style})
        for edge in (edge for edge in node.inputs if edge.node not in hidden):
            label = _sizes(inference.shape(edge)[1:]) if inference and shape is not None else ""
            label += f"({inference.dtypes[edge]})" if inference and dtype is not None else ""
            drawing.edge(ids[node], ids[edge.node], label=label or None, dir="back", arrowtail="open")
    return drawing
