"""Sorts a graph's steps into groups, each of which becomes one kernel or one primitive's launches."""

from __future__ import annotations

import heapq
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from gradloom.engine.launch import Shape
from gradloom.ops.core import ops
from gradloom.ops.core.record import Graph, Step, Value
from gradloom.ops.families.fused import Pointwise
from gradloom.ops.families.reducing import Reduction

# Beyond these, compilation is slow and the loops stop vectorising.
MOST_OPERATIONS = 64
MOST_ARRAYS = 16

Readers = Mapping[Value, list[Step]]


def is_enabled() -> bool:
    """``GRADLOOM_FUSE=0`` turns fusion off."""
    return os.environ.get("GRADLOOM_FUSE") != "0"


class Group:
    """Pointwise steps of one shape, perhaps ending in a reduction; or any other step alone."""

    def __init__(self, step: Step, level: int) -> None:
        self.steps = [step]
        self.level = level  # a group reads only from higher levels, so merging equal ones makes no cycle
        self.inputs, self.results = set(step.arrays), set(step.outputs)
        self.reduces = isinstance(step.op, Reduction)
        self.shape: Shape | None = step.source.spec.shape if self.reduces else None  # of its loop, if others can join
        self.operations = 1
        if isinstance(step.op, Pointwise):
            self.shape = step.outputs[0].spec.shape
            self.operations = len(step.op.formula_for(step.plan.inputs, step.plan.attributes).operations)
        self.loads: dict[Value, Step] = {}  # inputs that are read through the strides of a slice or broadcast
        self.head: Step | None = None  # a product or convolution, on whose blocks it runs while they are in cache
        self.head_value: Value | None = None  # the input that the head gives

    @property
    def sources(self) -> list[Value]:
        """The values that must exist before it runs."""
        inside = {self.head_value, *(value for step in self.steps for value in step.outputs)}
        read = [value for step in self.steps for value in step.arrays if value not in inside]
        read = [self.loads[value].source if value in self.loads else value for value in read]
        return list(dict.fromkeys([*(self.head.arrays if self.head else ()), *read]))

    @property
    def outputs(self) -> list[Value]:
        """Its results, in the order in which they are computed."""
        return [value for step in self.steps for value in step.outputs if value in self.results]


def fuse(graph: Graph, also_stored: Collection[Value] = ()) -> list[Group]:
    """A pruned graph's groups, in an order in which they can run."""
    stored = {*graph.outputs, *graph.writes.values(), *also_stored}
    position = {step: i for i, step in enumerate(graph.steps)}
    readers: dict[Value, list[Step]] = defaultdict(list)
    for step in graph.steps:
        for value in dict.fromkeys(step.arrays):
            readers[value].append(step)
    group_of: dict[Step, Group] = {}
    fuses = is_enabled()
    for step in reversed(graph.steps):
        users = {group_of[reader] for value in step.outputs for reader in readers[value]}
        level = max((user.level for user in users), default=0)
        group_of[step] = group = Group(step, level + 1)
        if fuses and isinstance(step.op, Pointwise):
            nearest = [user for user in users if user.level == level]
            read_later = {x for x in step.outputs if any(group_of[reader].level < level for reader in readers[x])}
            if _merge(group, nearest, read_later | stored.intersection(step.outputs)):
                group_of.update(dict.fromkeys(group.steps, group))
    groups = list(dict.fromkeys(group_of[step] for step in graph.steps))
    for group in groups:
        group.steps.sort(key=position.__getitem__)
    if fuses:
        absorbed = _absorb_neighbours(graph, group_of, readers, stored)
        groups = [group for group in groups if group.steps[0] not in absorbed]
    return _in_running_order(groups, position)


def _merge(group: Group, users: list[Group], kept: set[Value]) -> bool:
    """Take the groups that use a new group's one step into it, if they can share a loop. ``kept`` is stored."""
    if not users or any(user.shape != group.shape for user in users):
        return False
    reduces = any(user.reduces for user in users)
    inputs = group.inputs.union(*(user.inputs for user in users)) - group.results
    results = kept.union(*(user.results for user in users))
    operations = group.operations + sum(user.operations for user in users)
    if (reduces and len(results) > 1) or len(inputs) + len(results) > MOST_ARRAYS or operations > MOST_OPERATIONS:
        return False
    group.steps += [step for user in users for step in user.steps]
    group.inputs, group.results, group.reduces = inputs, results, reduces
    group.operations, group.level = operations, users[0].level
    return True


def _absorb_neighbours(graph: Graph, group_of: Mapping[Step, Group], readers: Readers, stored: set[Value]) -> set[Step]:
    """Give loops their strided loads and their heads, and return the steps that then need no group of their own."""
    absorbed: set[Step] = set()
    makers = graph.makers()
    for step in graph.steps:
        value = step.outputs[0]
        users = {group_of[reader] for reader in readers[value]}
        if value in stored or not users or any(user.shape is None for user in users):
            continue
        if step.op is ops._extract and step.plan.attributes["window"].strides[-1] in (0, 1):
            absorbed.add(step)
            for user in users:
                user.loads[value] = step
            continue
        head = step
        if step.op is ops._view and (source := step.source) in makers:
            is_reshape = source.spec.size == value.spec.size and source not in stored and len(readers[source]) == 1
            head = makers[source] if is_reshape else step
        user, *others = users
        if head.op.takes_epilogue and not others and _can_follow(user, value):
            user.head, user.head_value = head, value
            absorbed.update((step, head))
    return absorbed


def _can_follow(loop: Group, value: Value) -> bool:
    """Whether a loop can update a value in place, into its own first result."""
    fits = (value.spec.shape, value.spec.dtype) == (loop.shape, loop.outputs[0].spec.dtype)
    return fits and not (loop.head or loop.reduces)


def _in_running_order(groups: Sequence[Group], position: Mapping[Step, int]) -> list[Group]:
    """As near to the traced order as the groups allow, since that tends to free memory early."""
    maker = {value: i for i, group in enumerate(groups) for value in group.results}
    waiting: Counter[int] = Counter()
    followers = defaultdict(list)
    for i, group in enumerate(groups):
        for earlier in {maker[value] for value in group.sources if value in maker}:
            followers[earlier].append(i)
            waiting[i] += 1
    ready = sorted((position[group.steps[-1]], i) for i, group in enumerate(groups) if not waiting[i])
    order = []
    while ready:
        _, i = heapq.heappop(ready)
        order.append(groups[i])
        for later in followers[i]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (position[groups[later].steps[-1]], later))
    assert len(order) == len(groups)
    return order
