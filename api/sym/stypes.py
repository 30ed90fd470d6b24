"""Which of a graph's variables get row-sparse gradients."""

from collections.abc import Mapping, Sequence

from gradloom._support.files.attributes import declared_stype
from gradloom._support.symbols.node import Node
from gradloom.ops.sparse.rules import KEEP_ZEROS

_KEEP_CSR = (*KEEP_ZEROS, "_mul_scalar", "_div_scalar", "slice", "broadcast_mul", "broadcast_div")


def variable_stypes(nodes: Sequence[Node], given: Mapping[str, str]) -> dict[Node, str]:
    """Each variable's storage type: the one that is given for its name, or else its declared one."""
    return {node: given.get(node.name) or declared_stype(node.notes) for node in nodes if not node.op}


def read_by_rows(nodes: Sequence[Node], stypes: Mapping[Node, str]) -> set[Node]:
    """The variables that are only the tables of sparse embeddings, or multiplied by CSR matrices."""
    matrices = {node for node, stype in stypes.items() if stype == "csr"}
    tables, others = set(), set()
    for node in nodes:
        name, sources = node.op.name if node.op else "", [edge.node for edge in node.inputs]
        has_matrix = bool(sources) and sources[0] in matrices
        if (name in _KEEP_CSR and has_matrix) or (name == "cast_storage" and node.attributes["stype"] == "csr"):
            matrices.add(node)
        is_embedding = name == "_contrib_SparseEmbedding" or (
            name == "Embedding" and node.attributes.get("sparse_grad")
        )
        if is_embedding or (name == "dot" and has_matrix and not node.attributes.get("transpose_b")):
            tables.add(sources.pop())
        others.update(sources)
    return tables - others
