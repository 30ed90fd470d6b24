"""The node that symbols and cached graphs are made of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradloom.ops.core import Op


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """An operator's call, or with no operator a variable. It is never changed, and equals only itself."""

    op: Op | None
    inputs: tuple[Any, ...]  # edges; in a trace, also the numbers that a primitive takes
    attributes: Mapping[str, Any]
    name: str = ""
    notes: Any = None  # a symbol's annotations, or a trace's plan


class Edge(NamedTuple):
    """One output of a node."""

    node: Node
    output: int = 0


def in_order(outputs: Iterable[Edge]) -> list[Node]:
    """The nodes behind some edges, depth first, each after its inputs."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Any]] = [(None, iter(outputs))]
    while stack:
        node, edges = stack[-1]
        edge = next((edge for edge in edges if isinstance(edge, Edge) and edge.node not in seen), None)
        if edge is not None:
            seen.add(edge.node)
            stack.append((edge.node, iter(edge.node.inputs)))
            continue
        stack.pop()
        if node is not None:
            order.append(node)
    return order
