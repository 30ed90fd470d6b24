"""Infers a symbol's dtypes. There may be no shapes, so it goes by rule: an operator's data and outputs share one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradloom._support.files.attributes import declared_dtype
from gradloom._support.symbols.node import Edge, Node, in_order
from gradloom._support.symbols.ports import input_names, output_count, ports_of
from gradloom._support.symbols.subgraphs import Wiring, wiring_of
from gradloom.engine.errors import BadType
from gradloom.engine.launch import DType
from gradloom.ops.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, INTEGERS, as_dtype
from gradloom.ops.indexing.ordering import position_dtype

from .unknowns import Unknown, equate, resolved

# Inputs whose dtype need not be the data's: those of any operator, those of particular ones, and all states.
_FREE = {
    *("bins", "condition", "im_info", "index", "index_vector", "indices", "label", "like", "matches", "rois"),
    "shape_like",
    *("data_lengths", "label_lengths", "length", "sequence_length"),
}
_FREE_IN = {
    "BatchNorm": ("gamma", "beta"),
    "Embedding": ("data",),
    "broadcast_like": ("rhs",),
    "fill_element_0index": ("rhs",),
    "reshape_like": ("rhs",),
}

_TESTS = "equal not_equal less less_equal greater greater_equal logical_not isfinite isinf isnan isneginf isposinf"
_NUMPYS_RESULTS = {f"_npi_{name}": BOOL for name in _TESTS.split()} | {"_np_all": BOOL, "_np_any": BOOL}
_NUMPYS_RESULTS |= dict.fromkeys(("_npi_argmax", "_npi_argmin", "_npi_choice", "_npx_nonzero"), INT64)


def _output_dtypes(node: Node, data: Any) -> list[Any]:
    assert node.op
    name, options = node.op.name, {**ports_of(node.op).defaults, **node.attributes}
    asked = next((as_dtype(options[key]) for key in ("dtype", "out_dtype") if options.get(key) is not None), None)
    if name == "topk":
        return {"indices": [asked], "both": [data, asked]}.get(options["ret_typ"], [data])
    if name in ("shape_array", "size_array", "contrib_index_array"):
        return [INT64]
    if name == "contrib_allclose":
        return [np.dtype("uint8")]
    if name in ("_histogram", "histogram", "sample_multinomial"):
        return [INT64 if asked is None else asked, data]
    if name.startswith(("argmax", "argmin")) and asked is None and type(resolved(data)) is not Unknown:
        return [position_dtype(resolved(data))]
    if name == "image_to_tensor":
        return [FLOAT32]
    if asked is None and not node.inputs:
        return [np.dtype("int32") if name == "random_randint" else FLOAT32]
    return [data if asked is None or name == "Embedding" else asked] * output_count(node)


def _of_subgraphs(node: Node, wiring: Wiring, found: Mapping[Edge, Any], is_strict: bool) -> dict[Edge, Any]:
    """The dtypes of a loop's or a branch's outputs. Those of its inputs are settled by its graphs too."""
    outputs = {Edge(node, i): Unknown() for i in range(output_count(node))}
    for part in wiring.parts:
        outer = {variable: resolved(found[node.inputs[i]]) for variable, i in part.inputs.items()}
        known = {variable: dtype for variable, dtype in outer.items() if type(dtype) is not Unknown}
        inner = infer_dtypes(in_order(part.heads), known, is_strict)
        pairs = [(dtype, inner[Edge(variable)]) for variable, dtype in outer.items()]
        pairs += [] if part.is_condition else zip(outputs.values(), map(inner.get, part.heads), strict=True)
        for item, dtype in pairs:
            if dtype is not None:
                equate(item, dtype)
    return outputs


def infer_dtypes(nodes: Sequence[Node], given: Mapping[Node, DType], is_strict: bool) -> dict[Edge, DType | None]:
    """Each edge's dtype. Unless it ``is_strict``, conflicts are left for the operators to report."""
    found: dict[Edge, Any] = {}
    likely: list[tuple[Any, Any, bool]] = []  # an input, the dtype that it follows, and whether half is widened
    for node in nodes:
        if not node.op:
            dtype = given[node] if node in given else declared_dtype(node.notes)
            found[Edge(node)] = Unknown() if dtype is None else dtype
            continue
        if wiring := wiring_of(node):
            found.update(_of_subgraphs(node, wiring, found, is_strict))
            continue
        if node.op.is_numpys:  # it takes any dtypes together
            given_dtypes = [found[edge] for edge in node.inputs]
            asked = {**ports_of(node.op).defaults, **node.attributes}.get("dtype")
            usual = _NUMPYS_RESULTS.get(node.op.name.removesuffix("_scalar"), Unknown())
            own = usual if asked is None else as_dtype(asked)
            likely += [(item, given_dtypes[0], False) for item in (*given_dtypes[1:], own) if given_dtypes]
            found.update({Edge(node, i): own for i in range(output_count(node))})
            continue
        if node.op.name == "amp_multicast":
            known = [dtype for edge in node.inputs if type(dtype := resolved(found[edge])) is not Unknown]
            choose = min if node.attributes.get("cast_narrow") else max
            data: Any = choose(known, key=lambda dtype: dtype.itemsize, default=Unknown())
            likely += [(found[edge], data, False) for edge in node.inputs]
        else:
            data = Unknown()
            for name, edge in zip(input_names(node), node.inputs, strict=True):
                if name in _FREE or name in (*_FREE_IN.get(node.op.name, ()), *node.op.declared.get("states", ())):
                    likely.append((found[edge], data, name != "label"))
                elif not equate(data, found[edge]) and is_strict:
                    cause = f"{name} is {resolved(found[edge])}, but the other inputs are {resolved(data)}"
                    raise BadType(f"{cause}, in node {node.name}", node.op.name)
        if node.op.name.endswith("histogram"):  # its edges are those that it was given, or else floats
            data = resolved(found[node.inputs[-1]])
            data = FLOAT64 if len(node.inputs) == 1 and data in INTEGERS else data
        if node.op.name == "Embedding":
            likely.insert(len(likely) - 1, (data, as_dtype(node.attributes.get("dtype")), False))
        found.update(zip((Edge(node, i) for i in range(output_count(node))), _output_dtypes(node, data), strict=False))
    for item, source, widens in likely:
        if type(dtype := resolved(source)) is not Unknown:
            equate(item, FLOAT32 if widens and dtype == FLOAT16 else dtype)
    return {edge: None if type(dtype := resolved(item)) is Unknown else dtype for edge, item in found.items()}


def with_defaults(nodes: Sequence[Node], given: Mapping[Node, DType]) -> dict[Edge, DType]:
    """Each edge's dtype, which is float32 where nothing decides it."""
    return {edge: FLOAT32 if dtype is None else dtype for edge, dtype in infer_dtypes(nodes, given, False).items()}
