"""The nodes that symbols are made of."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gradloom.ops.core import Op


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """An operator's call, or with no operator a variable. It is never changed, and equals only itself."""

    op: Op | None
    inputs: tuple[Edge, ...]
    attributes: Mapping[str, Any]
    name: str
    notes: dict[str, str]  # annotations, such as ``__lr_mult__``
    serial: int = field(default_factory=itertools.count().__next__)  # the order in which the program made them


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
        edge = next((edge for edge in edges if edge.node not in seen), None)
        if edge is not None:
            seen.add(edge.node)
            stack.append((edge.node, iter(edge.node.inputs)))
            continue
        stack.pop()
        if node is not None:
            order.append(node)
    return order


def as_made(outputs: Iterable[Edge]) -> list[Node]:
    """The nodes behind some edges in the order in which they were made, as the same program would run on arrays."""
    return sorted(in_order(outputs), key=lambda node: node.serial)
