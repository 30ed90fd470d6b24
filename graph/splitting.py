"""The passes that cut a graph with gradients into a forward and a backward one, and choose what passes between."""

from collections.abc import Collection, Sequence

from gradloom.ops.core.record import Graph, Input, Step, Value
from gradloom.ops.core.unknown import TracedNumber

from .fusion import Group, fuse

_MOST_RECOMPUTED = 12  # values of one group


def choose_saved(forward: Graph, forward_steps: Sequence[Step], backward: Graph) -> list[Input]:
    """What backward takes from forward. Views, and a fused loop's inner values, are made again if that stores less.

    ``forward_steps`` are all that may run forwards: the graph's own, and those that only backward needs.
    """
    given = set(forward.inputs)
    made = {value for step in forward_steps for value in step.outputs}
    needed = set(_frontier(backward, given | made))
    recomputed = [step for step in forward_steps if step.op.is_view]
    for group in fuse(forward) if needed else ():
        recomputed += _worth_recomputing(group, needed, given)
    return _frontier(backward, given | made.difference(*(step.outputs for step in recomputed)))


def _frontier(graph: Graph, known: Collection[Input]) -> list[Input]:
    """The known values and numbers that a graph's outputs are computed from."""
    used = [*graph.outputs, *(x for step in graph.steps_for(graph.outputs, known) for x in step.inputs)]
    return list(dict.fromkeys(x for x in used if isinstance(x, Value | TracedNumber) and x in known))


def _worth_recomputing(group: Group, needed: Collection[Input], given: Collection[Input]) -> list[Step]:
    """A loop's inner steps, if that spares more saved values than it adds."""
    if group.shape is None or group.head:
        return []
    inner = [step for step in group.steps if group.results.isdisjoint(step.outputs)]
    spared = sum(value in needed for step in inner for value in step.outputs)
    large = [value for value in group.inputs if value.spec.shape == group.shape]
    added = sum(value not in needed and value not in given for value in large)
    return inner if added < spared <= _MOST_RECOMPUTED else []


def behind_outputs(graph: Graph) -> set[Value]:
    """A graph's outputs, and the values that they are views of."""
    values = set(graph.outputs)
    for step in reversed(graph.steps):
        if step.op.is_view and step.outputs[0] in values:
            values.add(step.source)
    return values
