"""Graphs in MXNet's JSON format, from version 0.8 on."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from typing import Any

from gradloom._support.symbols.internal_names import CONTROL, find, spelling
from gradloom._support.symbols.node import Edge, Node, in_order
from gradloom._support.symbols.ports import attribute_text, output_count, ports_of, state_positions
from gradloom.engine.errors import BAD_INPUT, Unsupported
from gradloom.util import is_np_shape

from .attributes import BARE_NOTES, as_notes, as_text, declared_dtype, declared_shape, is_dunder, literal

VERSION = 10901
_OLDEST = 800
_FALLBACKS = ("resize_fallback", "unravel_index_fallback", "mvn_fallback")  # functions of NumPy's, as MXNet has them
_AMP_CASTS = ("amp_cast", "amp_multicast")
# MXNet counts outputs that it keeps for the backward pass.
_ALL_OUTPUTS = {
    **dict.fromkeys(("BatchNorm", "LayerNorm", "GroupNorm", "InstanceNorm", "Correlation"), 3),
    **dict.fromkeys(("Dropout", "LRN", "L2Normalization", "CTCLoss", "_contrib_Proposal", "_contrib_MultiProposal"), 2),
}


def _without_casts(edge: Edge) -> Edge:
    while edge.node.op and edge.node.op.name in _AMP_CASTS:
        edge = edge.node.inputs[edge.output]
    return edge


def _graph_record(heads: Sequence[Edge], remove_amp_cast: bool) -> dict[str, list[Any]]:
    nodes = [node for node in in_order(heads) if not (remove_amp_cast and node.op and node.op.name in _AMP_CASTS)]
    numbers = {node: i for i, node in enumerate(nodes)}

    def entry(edge: Edge, is_state: bool = False) -> list[int]:
        node, output = _without_casts(edge) if remove_amp_cast else edge
        return [numbers[node], output, int(is_state)]

    records, counts = [], []
    for node in nodes:
        op, text, states = spelling(node.op) if node.op else "null", attribute_text(node), state_positions(node)
        if node.op and find(op, node.op.is_numpys) is not node.op:
            raise Unsupported(f"the operator {op} is not in the registry, so the graph could not be loaded", "tojson")
        record: dict[str, Any] = {"op": op, "name": node.name} | ({"attrs": dict(sorted(text.items()))} if text else {})
        record["inputs"] = [entry(edge, i in states) for i, edge in enumerate(node.inputs)]
        if "subgraphs" in node.attributes:
            record["subgraphs"] = [_graph_record(inner, remove_amp_cast) for inner in node.attributes["subgraphs"]]
        records.append(record)
        counts.append(_ALL_OUTPUTS.get(op) or output_count(node))
    return {
        "nodes": records,
        "arg_nodes": [i for i, node in enumerate(nodes) if not node.op],
        "node_row_ptr": [0, *itertools.accumulate(counts)],
        "heads": [entry(edge) for edge in heads],
    }


def write(heads: Sequence[Edge], remove_amp_cast: bool) -> str:
    """A graph's JSON text, with a line for each node."""
    is_numpys = is_np_shape() or any(node.op and node.op.is_numpys for node in in_order(heads))
    about = ({"is_np_shape": ["int", 1]} if is_numpys else {}) | {"mxnet_version": ["int", VERSION]}
    rest = {**_graph_record(heads, remove_amp_cast), "attrs": about}
    fields = ['"nodes": [\n    ' + ",\n    ".join(map(json.dumps, rest.pop("nodes"))) + "\n  ]"]
    fields += [f'"{key}": {json.dumps(value)}' for key, value in rest.items()]
    return "{\n  " + ",\n  ".join(fields) + "\n}"


def _field(record: Any, key: str, kind: type, default: Any = None) -> Any:
    value = record.get(key, default) if isinstance(record, dict) else None
    if not isinstance(value, kind):
        raise ValueError(f"{key!r} is missing, or is not a {kind.__name__}")
    return value


def _strings(record: Any, key: str) -> dict[str, str]:
    values = _field(record, key, dict, {})
    for name, value in values.items():
        if not isinstance(value, str):
            raise ValueError(f"the attribute {name} must be a string")
    return values


def _edge(entry: Any, nodes: Sequence[Node], total: int) -> Edge:
    if not (isinstance(entry, list) and len(entry) in (2, 3) and all(type(number) is int for number in entry)):
        raise ValueError("an edge must be a list of two or three integers")
    number, output = entry[:2]
    if len(nodes) <= number < total:
        raise ValueError(f"its input, node {number}, does not come before it: there is a cycle or a wrong order")
    if not 0 <= number < total or not 0 <= output < output_count(nodes[number]):
        raise ValueError(f"there is no output {output} of node {number}")
    return Edge(nodes[number], output)


def _modernise(op: str, text: dict[str, str], version: int) -> None:
    """Restate attributes that have since changed their meaning or gone."""
    if op in ("argmax", "argmin") and version < 905 and text.get("axis") == "-1":
        del text["axis"]
    if op == "BatchNorm":  # SyncBatchNorm has these, and on one device is no different
        text.pop("key", None)
        text.pop("ndev", None)
    if op == "Reshape":
        target, keeps_first = (literal(text.pop(key, "None"), key) for key in ("target_shape", "keep_highest"))
        if isinstance(target, tuple) and not literal(text.get("shape", "()"), "shape"):
            text["shape"] = as_text([0 if keeps_first and i == 0 else size or -1 for i, size in enumerate(target)])


def _variable(name: str, text: dict[str, str]) -> Node:
    notes = as_notes(text, on_operator=False)
    declared_shape(notes)
    declared_dtype(notes)
    return Node(None, (), {}, name, notes)


def _node(record: Any, nodes: Sequence[Node], total: int, version: int, is_numpys: bool) -> Node:
    op_name, name = _field(record, "op", str), _field(record, "name", str)
    inputs = [_edge(entry, nodes, total) for entry in _field(record, "inputs", list)]
    text = {**_strings(record, "param"), **_strings(record, "attr"), **_strings(record, "attrs")}
    if op_name == "null":
        if inputs:
            raise ValueError("a variable cannot have inputs")
        return _variable(name, text)
    if op_name == "Custom" and text.get("op_type") in _FALLBACKS:
        op_name = f"_npi_{text.pop('op_type')}"
    op = find(op_name, is_numpys)
    if op is None or (record.get("subgraphs") and op_name not in CONTROL):
        raise NotImplementedError(f"the operator {op_name[:60]!r} is unknown")
    ports, suffixes = ports_of(op), tuple(f"_{key}" for key in BARE_NOTES)
    # Version 0.8 kept annotations apart from "param", and an operator without attributes takes any key as one.
    apart = record.get("attr", ()) if "param" in record else ()
    is_plain = ports.parameters.keys() <= set(op.inputs) and not op.is_variadic
    notes = {
        key: text.pop(key)
        for key in list(text)
        if key not in ports.parameters
        and (is_dunder(key) or key in BARE_NOTES or key.endswith(suffixes) or key in apart or is_plain)
    }
    _modernise(spelling(op), text, version)
    inner = (
        [tuple(_heads(graph, version, is_numpys)) for graph in _field(record, "subgraphs", list)]
        if op_name in CONTROL
        else []
    )
    attributes = ports.checked(text | ({"subgraphs": inner} if op_name in CONTROL else {}))
    ports.output_count(attributes)
    names = ports.inputs(attributes, len(inputs))
    missing = names[len(inputs) :]  # states were left out before version 0.9
    if len(inputs) > len(names) or not set(missing) <= set(ports.states(attributes)):
        raise ValueError(f"{op_name} takes the inputs {', '.join(names)}, but has {len(inputs)}")
    inputs += [Edge(_variable(f"{name}_{state}", {})) for state in missing]
    for (source, _), input_name in zip(inputs, names, strict=True):
        for key in BARE_NOTES if notes and not source.op else ():  # weight_lr_mult is the weight's lr_mult
            if f"{input_name}_{key}" in notes:
                source.notes[f"__{key}__"] = notes.pop(f"{input_name}_{key}")
    return Node(op, tuple(inputs), attributes, name, as_notes(notes, on_operator=True))


def read(text: str | bytes) -> list[Edge]:
    """The outputs of the graph in a JSON text."""
    try:
        graph = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    _field(graph, "nodes", list)
    version = _field(graph, "attrs", dict, {}).get("mxnet_version", ["int", _OLDEST])
    if not (isinstance(version, list) and len(version) == 2 and type(version[1]) is int):
        raise ValueError('mxnet_version must be of the form ["int", 10901]')
    return _heads(graph, version[1], graph.get("attrs", {}).get("is_np_shape") == ["int", 1])


def _heads(graph: Any, version: int, is_numpys: bool) -> list[Edge]:
    records = _field(graph, "nodes", list)
    nodes: list[Node] = []
    for number, record in enumerate(records):
        try:
            nodes.append(_node(record, nodes, len(records), version, is_numpys))
        except BAD_INPUT as error:
            name = record.get("name") if isinstance(record, dict) else None
            kind = NotImplementedError if isinstance(error, NotImplementedError) else ValueError
            raise kind(f"node {number}{f' ({name[:60]})' if isinstance(name, str) else ''}: {error}") from None
    heads = [_edge(entry, nodes, len(nodes)) for entry in _field(graph, "heads", list)]
    if not heads:
        raise ValueError("the graph has no outputs")
    return heads
