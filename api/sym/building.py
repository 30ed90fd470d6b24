"""Makes the nodes of symbols."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gradloom._support.files.attributes import BARE_NOTES, as_notes, is_dunder
from gradloom._support.symbols.internal_names import BINARY, INTERNAL
from gradloom._support.symbols.node import Edge, Node, as_made
from gradloom._support.symbols.ports import MOST_OUTPUTS, ports_of
from gradloom.attribute import AttrScope
from gradloom.name import NameManager
from gradloom.ops.core import Op, dtypes

# How the inputs that a node creates are initialised, where their names do not say.
_INITIALISERS = {
    ("BatchNorm", "moving_mean"): '["zero", {}]',
    ("BatchNorm", "moving_var"): '["one", {}]',
    ("LeakyReLU", "gamma"): '["Constant", {"value": 0.25}]',
    ("UpSampling", "weight"): '["bilinear", {}]',
}


def _by_name(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """A call's arguments by their parameters' names, and the further ones of a variadic operator."""
    names = [name for name in op.positional if name != "out"]
    if len(args) > len(names) and not op.is_variadic:
        raise TypeError(f"it takes at most {len(names)} positional arguments, but was given {len(args)}")
    named = dict(zip(names, args, strict=False))
    for name in named.keys() & kwargs.keys():
        raise TypeError(f"{name} was given twice")
    return {**named, **kwargs}, list(args[len(names) :])


def _with_scalar(op: Op, named: dict[str, Any]) -> tuple[Op, dict[str, Any]]:
    """A binary operator with a number, in the form that MXNet has for it."""
    for form, (array, number) in enumerate((("lhs", "rhs"), ("rhs", "lhs")), start=1):
        if op.name in BINARY and isinstance(named.get(number), dtypes.REAL):
            rest = {name: value for name, value in named.items() if name not in (array, number)}
            return INTERNAL[BINARY[op.name][form].split()[0]], {
                "data": named.get(array),
                "scalar": named[number],
                **rest,
            }
    return op, named


def new_node(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], name: str | None, hint: str) -> Node:
    """A call's node. Symbols come as edges, and a variable is made for each input that is left out."""
    named, further = _by_name(op, args, kwargs)
    op, named = _with_scalar(op, named)
    ports = ports_of(op)
    annotations = {key: named.pop(key) for key in list(named) if key in BARE_NOTES or is_dunder(key)}
    notes = as_notes(AttrScope.current.get(named.pop("attr", None)) | annotations, on_operator=True)
    given = {key: named.pop(key) for key, value in list(named.items()) if isinstance(value, Edge)}
    if named.pop("out", None) is not None or "out" in given:
        raise TypeError("a symbol cannot be written to out")
    for key, value in [*named.items(), *(("each input", value) for value in further)]:
        if key in (*op.inputs, "each input") and not isinstance(value, Edge):
            is_number = isinstance(value, dtypes.REAL) and op.takes_number(key)
            if key == "each input" or not (value is None or is_number):
                raise TypeError(f"{key} must be a Symbol, not {type(value).__name__}")
    attributes = ports.checked(
        {key: value for key, value in named.items() if value is not None or key not in op.inputs}
    )

    count = len(given) + len(further)
    if op.is_variadic and not count:
        count = min(int(named.get("num_args") or 0), MOST_OUTPUTS)
    names = ports.inputs(attributes, count)
    unnamed = [key for key in names if key not in given]
    if op.is_variadic:  # any keyword will do for these, and "data" comes first
        extra = sorted((key for key in given if key not in names), key=lambda key: key != "data")
        further += [given.pop(key) for key in extra]
    if len(further) > len(unnamed) or given.keys() - names:
        unused = ", ".join(sorted(given.keys() - names)) or "the last"
        raise TypeError(f"with these attributes its inputs are {', '.join(names)}, so {unused} cannot be a Symbol")
    given.update(zip(unnamed, further, strict=False))
    ports.output_count(attributes)

    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    name = NameManager.current.get(name, hint)
    for key in unnamed[len(further) :]:
        initial = {"__init__": _INITIALISERS[op.name, key]} if (op.name, key) in _INITIALISERS else {}
        given[key] = Edge(Node(None, (), {}, f"{name}_{key}", initial | notes))
    return Node(op, tuple(given[key] for key in names), attributes, name, notes)


def copied(heads: Sequence[Edge], substitutes: Mapping[str, Edge], name: str | None = None) -> list[Edge]:
    """A graph of new nodes, with some variables replaced. ``name`` renames the first output's node."""
    new: dict[Node, Node] = {}

    def moved(edge: Edge) -> Edge:
        return Edge(new[edge.node], edge.output) if edge.node in new else substitutes[edge.node.name]

    for node in as_made(heads):
        if node.op or node.name not in substitutes:
            label = name if name and node is heads[0].node else node.name
            new[node] = Node(node.op, tuple(map(moved, node.inputs)), node.attributes, label, dict(node.notes))
    return list(map(moved, heads))
