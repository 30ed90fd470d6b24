"""The backward walk. It is made of operators, so on real arrays it computes and on traced ones it builds a graph."""

import operator
from collections.abc import Collection, Sequence
from typing import Any

from gradloom.engine.errors import MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, Spec, state
from gradloom.ops.movement import broadcast

from .tape import TAPE, Entry, Node, sink_of

BACKWARD = " backward"  # follows the name of an operator whose gradient is being computed
_CLOCK = operator.attrgetter("clock")


def _freed(node: Node) -> MXNetError:
    return MXNetError(
        f"the graph behind {node.name} was freed by an earlier backward pass. Pass retain_graph=True to that one,"
        " or detach() an array that is carried over from it",
        "backward",
    )


def _reachable(heads: Sequence[Entry], oldest: int, since: int) -> list[Node]:
    """The nodes behind some entries, oldest first, as far back as a clock time. Those before ``since`` are ends."""
    floor, found, pending = oldest if oldest > since else since, set(), []
    for node, _ in heads:
        if node.freed_at and node.clock > since:
            raise _freed(node)
        if node not in found:
            found.add(node)
            pending.append(node)
    for node in pending:
        for entry in node.parents if node.clock > floor else ():
            if entry is None:
                continue
            parent = entry[0]
            # An array with a gradient of its own is still a variable once its history has gone.
            if parent.freed_at and parent.clock > floor and not (sink_of(entry) and parent.freed_at < node.clock):
                raise _freed(parent)
            if parent not in found and parent.is_live and parent.clock >= oldest:
                found.add(parent)
                pending.append(parent)
    pending.sort(key=_CLOCK)
    return pending


def entries_from_before(heads: Sequence[Entry], since: int) -> list[Entry]:
    """The entries, older than a clock time, that the heads are computed from."""
    newer = [node for node in _reachable(heads, 0, since) if node.clock > since]
    entries = [*heads, *(entry for node in newer for entry in node.parents)]
    return list(dict.fromkeys(entry for entry in entries if entry and entry[0].clock < since))


def _leading_to(nodes: Sequence[Node], variables: Collection[Entry], since: int) -> dict[Node, tuple[bool, ...]]:
    """For each node, the parents through which some variables are reached."""
    wanted: dict[Node, tuple[bool, ...]] = {}
    for node in nodes:
        parents = node.parents if node.clock > since else ()
        wanted[node] = tuple(
            [bool(e and e[0].is_live and (e in variables or True in wanted.get(e[0], ()))) for e in parents]
        )
    return wanted


def _spread(g: Any, spec: Spec) -> Any:
    """A gradient in its full shape, if it is a uniform one."""
    return g if g is None or g.spec is spec else broadcast(g, spec.shape)


def walk(
    heads: Sequence[Entry],
    seeds: Sequence[Array],
    variables: Collection[Entry] | None,
    retain_graph: bool,
    create_graph: bool,
    since: int = 0,
) -> dict[Entry, Any]:
    """The gradients of the given variables, or else of all entries with a sink, that lie behind the heads.

    One that is reached but gets no contribution maps to ``None``. With variables, the walk can be kept to the nodes
    that were made after a clock time.
    """
    nodes = _reachable(heads, min(node.clock for node, _ in variables) if variables else 0, since)
    pruned = None if variables is None else _leading_to(nodes, variables, since)
    for node in nodes:  # before anything changes
        if True in (node.wanted if pruned is None else pruned[node]):
            node.check_saved()
    totals: dict[Entry, Any] = {}
    found: dict[Entry, Any] = {}
    outer, clock, observer = (state.recorder, state.operator), native.tick(), state.observer
    state.recorder = TAPE if create_graph else None
    try:
        for i, head in enumerate(heads):
            totals[head] = totals[head] + seeds[i] if head in totals else seeds[i]
        while nodes:
            node = nodes.pop()
            wanted = node.wanted if pruned is None else pruned.pop(node)
            for i in node.sinks or () if variables is None else range(len(node.outputs)):
                if (entry := (node, i)) in totals and (variables is None or entry in variables):
                    found[entry] = _spread(totals[entry], node.outputs[i])
            if True not in wanted:
                continue
            if len(node.outputs) == 1:
                g = totals.pop((node, 0), None)
                is_ready = g is None or g.spec is node.outputs[0] or (node.takes_uniform and not create_graph)
                arriving = [g if is_ready else _spread(g, node.outputs[0])]
            else:
                arriving = [_spread(totals.pop((node, i), None), spec) for i, spec in enumerate(node.outputs)]
                g = next((g for g in arriving if g is not None), None)
            state.operator = node.name + BACKWARD
            gradients = [None] * len(wanted) if g is None else node.gradients(arriving, wanted, create_graph)
            if observer is not None:
                observer.differentiated(node, gradients)
            for i, parent in enumerate(node.parents):
                if parent and wanted[i]:
                    earlier, g = totals.get(parent), gradients[i]
                    totals[parent] = g if earlier is None else earlier if g is None else earlier + g
            if not retain_graph:
                node.free(clock)
            arriving = gradients = g = earlier = None  # type: ignore[assignment]
    finally:
        state.recorder, state.operator = outer
    return found
