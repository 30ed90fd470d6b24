"""The backward walk. It is made of operators, so on real arrays it computes and on traced ones it builds a graph."""

from collections.abc import Collection, Sequence
from typing import Any

from gradloom.engine.errors import MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, state

from .tape import TAPE, Entry, Node, is_live, sink_of

BACKWARD = " backward"  # follows the name of an operator whose gradient is being computed


def _freed(node: Node) -> MXNetError:
    return MXNetError(
        f"the graph behind {node.name} was freed by an earlier backward pass. Pass retain_graph=True to that one,"
        " or detach() an array that is carried over from it",
        "backward",
    )


def _reachable(heads: Sequence[Entry], oldest: int, since: int) -> list[Node]:
    """The nodes behind some entries, newest first, as far back as a clock time. Those before ``since`` are ends."""
    found = {node for node, _ in heads}
    pending = list(found)
    for node in pending:
        if node.freed_at and node.clock > since:
            raise _freed(node)
    while pending:
        node = pending.pop()
        for entry in node.parents if node.clock > max(oldest, since) else ():
            if entry is None or not entry[0].is_live or entry[0].clock < oldest:
                continue
            parent = entry[0]
            # An array with a gradient of its own is still a variable once its history has gone.
            if (
                parent.freed_at
                and parent.clock > max(oldest, since)
                and not (sink_of(entry) and parent.freed_at < node.clock)
            ):
                raise _freed(parent)
            if parent not in found:
                found.add(parent)
                pending.append(parent)
    return sorted(found, key=lambda node: node.clock, reverse=True)


def entries_from_before(heads: Sequence[Entry], since: int) -> list[Entry]:
    """The entries, older than a clock time, that the heads are computed from."""
    newer = [node for node in _reachable(heads, 0, since) if node.clock > since]
    entries = [*heads, *(entry for node in newer for entry in node.parents)]
    return list(dict.fromkeys(entry for entry in entries if entry and entry[0].clock < since))


def _schedule(
    heads: Sequence[Entry], variables: Collection[Entry] | None, since: int
) -> list[tuple[Node, tuple[bool, ...]]]:
    """The nodes to visit, each with the parents that want a gradient. All is checked before anything changes."""
    nodes = _reachable(heads, min(node.clock for node, _ in variables) if variables else 0, since)
    if variables is None:
        steps = [(node, tuple([entry is not None and entry[0].is_live for entry in node.parents])) for node in nodes]
    else:
        steps, leading = [], set()
        for node in reversed(nodes):
            wanted = tuple(is_live(e) and e is not None and (e in variables or e[0] in leading) for e in node.parents)
            wanted = wanted if node.clock > since else ()
            leading |= {node} if True in wanted else set()
            steps.append((node, wanted))
        steps.reverse()
    for node, wanted in steps:
        for buffer, spec in node.saved_arrays() if True in wanted else ():
            if spec.context.backend.version(buffer) > node.clock:
                raise MXNetError(
                    f"an array of shape {spec.shape} that {node.name} saved for its gradient has been overwritten",
                    "backward",
                )
    return steps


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
    steps = _schedule(heads, variables, since)
    steps.reverse()
    totals: dict[Entry, Any] = {}
    found: dict[Entry, Any] = {}
    outer, clock = (state.recorder, state.operator), native.tick()
    state.recorder = TAPE if create_graph else None
    try:
        for head, seed in zip(heads, seeds, strict=True):
            totals[head] = totals[head] + seed if head in totals else seed
        while steps:
            node, wanted = steps.pop()
            entries = [(node, i) for i in range(len(node.outputs))]
            if variables is not None or node.sinks:
                chosen = (e for e in entries if e in totals and (sink_of(e) if variables is None else e in variables))
                found.update((entry, totals[entry]) for entry in chosen)
            arriving = [totals.pop(entry, None) for entry in entries]
            if True not in wanted:
                continue
            state.operator = node.name + BACKWARD
            has_gradient = any(g is not None for g in arriving)
            gradients = node.gradients(arriving, wanted, create_graph) if has_gradient else [None] * len(wanted)
            if state.observer is not None:
                state.observer.differentiated(node, gradients)
            for entry, is_wanted, g in zip(node.parents, wanted, gradients, strict=True):
                if is_wanted and entry:
                    earlier = totals.get(entry)
                    totals[entry] = g if earlier is None else earlier if g is None else earlier + g
            if not retain_graph:
                node.free(clock)
            arriving = gradients = g = earlier = None  # type: ignore[assignment]
    finally:
        state.recorder, state.operator = outer
    return found
