"""Sorts a graph's nodes into groups, each of which becomes one kernel or one primitive's launches."""

from __future__ import annotations

import heapq
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from gradloom.ops.core import Spec, ops
from gradloom.ops.core.elementwise import Elementwise
from gradloom.ops.core.reduction import Reduction

from .node import Edge, Node
from .trace import array_inputs, edges_of, spec_of

# Beyond these, compilation is slow and the loops stop vectorising.
MOST_STEPS = 64
MOST_ARRAYS = 16


def is_enabled() -> bool:
    """``GRADLOOM_FUSE=0`` turns fusion off."""
    return os.environ.get("GRADLOOM_FUSE") != "0"


class Group:
    """Elementwise nodes of one shape, perhaps ending in a reduction; or any other node alone."""

    def __init__(self, node: Node, level: int) -> None:
        self.nodes = [node]
        self.level = level  # every edge between groups leads to a lower level, so merging equal ones makes no cycle
        self.inputs = set(array_inputs(node))
        self.results = set(edges_of(node))
        self.reduces = isinstance(node.op, Reduction)
        self.loop: Spec | None = None  # what its loop runs over, if it has one that others can join
        if self.reduces or isinstance(node.op, Elementwise):
            self.loop = spec_of(node.inputs[0] if self.reduces else Edge(node))
        self.loads: dict[Edge, Node] = {}  # inputs that are read through the strides of a slice or broadcast
        self.head: Node | None = None  # a product or convolution, on whose blocks it runs while they are in cache
        self.head_edge: Edge | None = None

    @property
    def sources(self) -> list[Edge]:
        """The edges that must exist before it runs."""
        made = {edge for node in self.nodes for edge in edges_of(node)}
        edges = [edge for node in self.nodes for edge in array_inputs(node) if edge not in made]
        edges = [self.loads[edge].inputs[0] if edge in self.loads else edge for edge in edges if edge != self.head_edge]
        return list(dict.fromkeys([*(array_inputs(self.head) if self.head else ()), *edges]))


def fuse(nodes: Sequence[Node], outputs: Collection[Edge]) -> list[Group]:
    """The groups in an order in which they can run. The nodes are in such an order, and all are needed."""
    readers: dict[Edge, list[Node]] = defaultdict(list)
    for node in nodes:
        for edge in dict.fromkeys(array_inputs(node)):
            readers[edge].append(node)
    outputs, position = set(outputs), {node: i for i, node in enumerate(nodes)}
    group_of: dict[Node, Group] = {}
    fuses = is_enabled()
    for node in reversed(nodes):
        users = {group_of[reader] for edge in edges_of(node) for reader in readers[edge]}
        level = max((user.level for user in users), default=0)
        group_of[node] = group = Group(node, level + 1)
        if fuses and isinstance(node.op, Elementwise):
            nearest = [user for user in users if user.level == level]
            kept = {e for e in edges_of(node) if e in outputs or any(group_of[r].level < level for r in readers[e])}
            if _merge(group, nearest, kept):
                group_of.update(dict.fromkeys(group.nodes, group))
    groups = list(dict.fromkeys(group_of[node] for node in nodes))
    for group in groups:
        group.nodes.sort(key=position.__getitem__)
    if fuses:
        absorbed = _absorb_neighbours(groups, group_of, readers, outputs)
        groups = [group for group in groups if group.nodes[0] not in absorbed]
    return _in_running_order(groups, position)


def _merge(group: Group, users: list[Group], kept: set[Edge]) -> bool:
    """Take the groups that use a new group's one node into it, if they can share a loop. ``kept`` is stored."""
    assert group.loop is not None
    if not users or any(
        u.loop is None or (u.loop.shape, u.loop.dtype) != (group.loop.shape, group.loop.dtype) for u in users
    ):
        return False
    reduces = any(user.reduces for user in users)
    inputs = group.inputs.union(*(user.inputs for user in users)) - group.results
    results = kept.union(*(user.results for user in users))
    if (reduces and len(results) > 1) or len(inputs) + len(results) > MOST_ARRAYS:
        return False
    if sum(len(user.nodes) for user in users) >= MOST_STEPS:
        return False
    group.nodes += [node for user in users for node in user.nodes]
    group.inputs, group.results, group.reduces, group.level = inputs, results, reduces, users[0].level
    return True


def _absorb_neighbours(
    groups: list[Group], group_of: dict[Node, Group], readers: dict[Edge, list[Node]], outputs: set[Edge]
) -> set[Node]:
    """Give loops their strided loads and their heads, and return the nodes that then need no group of their own."""
    absorbed: set[Node] = set()
    for group in groups:
        node, edge = group.nodes[0], Edge(group.nodes[0])
        users = {group_of[reader] for reader in readers.get(edge, ())}
        if edge in outputs or not users or any(user.loop is None for user in users):
            continue
        if node.op is ops._extract and node.attributes["window"].strides[-1] in (0, 1):
            absorbed.add(node)
            for user in users:
                user.loads[edge] = node
            continue
        if len(users) > 1:
            continue
        (user,), chain = users, [node]
        if node.op is ops._view and (source := node.inputs[0]).node in group_of:
            is_reshape = spec_of(source).size == spec_of(edge).size and source not in outputs
            chain += [source.node] * (is_reshape and len(readers[source]) == 1)
        assert user.loop is not None
        if (
            chain[-1].notes.op.takes_epilogue
            and spec_of(edge).shape == user.loop.shape
            and not (user.head or user.reduces)
        ):
            user.head, user.head_edge = chain[-1], edge
            absorbed.update(chain)
    return absorbed


def _in_running_order(groups: list[Group], position: dict[Node, int]) -> list[Group]:
    """As near to the traced order as the groups allow, since that tends to free memory early."""
    maker = {edge: i for i, group in enumerate(groups) for edge in group.results}
    waiting: Counter[int] = Counter()
    followers = defaultdict(list)
    for i, group in enumerate(groups):
        for earlier in {maker[edge] for edge in group.sources if edge in maker}:
            followers[earlier].append(i)
            waiting[i] += 1
    ready = sorted((position[group.nodes[-1]], i) for i, group in enumerate(groups) if not waiting[i])
    order = []
    while ready:
        _, i = heapq.heappop(ready)
        order.append(groups[i])
        for later in followers[i]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (position[groups[later].nodes[-1]], later))
    assert len(order) == len(groups)
    return order
