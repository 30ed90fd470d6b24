"""The backward walk. It is made of operators, so on real arrays it computes and on traced ones it builds a graph."""

import operator
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

from gradloom.engine.errors import MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, modes, state
from gradloom.ops.core.gradient import Gradient, Rows, Uniform
from gradloom.ops.shape.movement import spread

from .pullback import array_of
from .tally import Tally
from .tape import TAPE, Entry, TapeNode, sink_of

BACKWARD = " backward"  # follows the name of an operator whose gradient is being computed
Total = Gradient | Tally | Rows
_UNFINISHED = Tally, Rows
_CLOCK = operator.attrgetter("clock")


def _freed(node: TapeNode) -> MXNetError:
    return MXNetError(
        f"the graph behind {node.name} was freed by an earlier backward pass. Pass retain_graph=True to that one,"
        " or detach() an array that is carried over from it",
        "backward",
    )


def reachable(heads: Sequence[Entry], oldest: int, since: int) -> list[TapeNode]:
    """The nodes behind some entries, oldest first, back to the clock time ``oldest``.

    The parents of a node from before ``since`` are not looked at.
    """
    floor, found, nodes = oldest if oldest > since else since, {}, []
    for node, _ in heads:
        if node.freed_at and node.clock > since:
            raise _freed(node)
        if node not in found:
            found[node] = True
            nodes.append(node)
    for node in nodes:  # which grows meanwhile
        for entry in node.parents if node.clock > floor else ():
            if entry is None:
                continue
            parent = entry[0]
            # An array with a gradient of its own is still a variable once its history has gone.
            if parent.freed_at and parent.clock > floor and not (sink_of(entry) and parent.freed_at < node.clock):
                raise _freed(parent)
            if parent not in found and parent.is_live and parent.clock >= oldest:
                found[parent] = True
                nodes.append(parent)
    nodes.sort(key=_CLOCK)
    return nodes


def entries_from_before(heads: Sequence[Entry], since: int) -> list[Entry]:
    """The entries, older than a clock time, that the heads are computed from."""
    newer = [node for node in reachable(heads, 0, since) if node.clock > since]
    entries = [*heads, *(entry for node in newer for entry in node.parents)]
    return list(dict.fromkeys(entry for entry in entries if entry and entry[0].clock < since))


def _leading_to(
    nodes: Sequence[TapeNode], variables: Collection[Entry], since: int
) -> dict[TapeNode, tuple[bool, ...]]:
    """For each node, the parents through which some variables are reached."""
    wanted: dict[TapeNode, tuple[bool, ...]] = {}

    def leads_on(entry: Entry | None) -> bool:
        return entry is not None and entry[0].is_live and (entry in variables or True in wanted.get(entry[0], ()))

    for node in nodes:
        wanted[node] = tuple(map(leads_on, node.parents)) if node.clock > since else ()
    return wanted


def _added(a: Total, b: Total) -> Total:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, Array) and isinstance(b, Array):
        return a + b
    if isinstance(a, Rows):
        return a.plus(b) if isinstance(b, Rows) else _added(a.whole(), b)
    if isinstance(b, Rows):
        return _added(a, b.whole())
    if isinstance(a, Tally):
        return a.plus(b)
    if isinstance(b, Tally):
        return b.plus(a)
    total = array_of(a) + array_of(b)
    return Uniform(total) if isinstance(a, Uniform) and isinstance(b, Uniform) else total


def _finished(total: Total) -> Gradient:
    return total.whole() if isinstance(total, Tally | Rows) else total


def walk(
    heads: Sequence[Entry],
    seeds: Sequence[Gradient],
    variables: Collection[Entry] | None,
    retain_graph: bool,
    create_graph: bool,
    since: int = 0,
    by_rows: dict[Entry, Rows] | None = None,
) -> dict[Entry, Array | None]:
    """The gradients of the given variables, or else of all entries with a sink, that lie behind the heads.

    One that is reached but gets no contribution maps to ``None``. With variables, the walk can be kept to the nodes
    that were made after a clock time. If ``by_rows`` is given, a gradient that is only some rows goes there instead.
    """
    nodes = reachable(heads, min(node.clock for node, _ in variables) if variables else 0, since)
    pruned = None if variables is None else _leading_to(nodes, variables, since)
    for node in nodes:  # before anything changes
        if node.parents and True in (node.wanted if pruned is None else pruned[node]):
            node.check_saved()
    totals: dict[Entry, Total] = {}  # what has reached each entry so far
    found: dict[Entry, Array | None] = {}
    clock, observer = native.tick(), state.observer
    with modes(recorder=TAPE if create_graph else None, operator=state.operator):
        for head, seed in zip(heads, seeds, strict=True):
            totals[head] = _added(totals[head], seed) if head in totals else seed
        while nodes:
            node = nodes.pop()
            is_parameter = not node.parents and node.sinks and variables is None and len(node.outputs) == 1
            if is_parameter and type(g := totals.get((node, 0))) is NDArray:
                found[node, 0] = g  # what follows would come to this, and a network has many
                continue
            if node.sinks or variables is not None:
                _collect(node, totals, variables, found, by_rows)
            wanted = node.wanted if pruned is None else pruned.pop(node)
            if True not in wanted:
                continue
            if len(node.outputs) == 1:
                arriving: list[Any] = [totals.pop((node, 0), None)]
                has_arrived = arriving[0] is not None
                if type(arriving[0]) in _UNFINISHED and not (node.takes_tally and type(arriving[0]) is Tally):
                    arriving[0] = arriving[0].whole()
            else:
                arriving = [_finished(totals.pop((node, i), None)) for i in range(len(node.outputs))]
                has_arrived = any(g is not None for g in arriving)
            state.operator = node.name + BACKWARD
            gradients = node.gradients(arriving, wanted, create_graph) if has_arrived else [None] * len(wanted)
            if observer is not None:
                observer.differentiated(node, gradients)
            for parent, g in compress(zip(node.parents, gradients), wanted):  # noqa: B905  (a keyword is slow)
                if parent:
                    totals[parent] = _added(totals[parent], g) if parent in totals else g
            if not retain_graph:
                node.free(clock)
            arriving = gradients = g = None  # type: ignore[assignment]  # so that the next node can reuse their memory
    return found


def _collect(
    node: TapeNode,
    totals: dict[Entry, Total],
    variables: Collection[Entry] | None,
    found: dict[Entry, Array | None],
    by_rows: dict[Entry, Rows] | None,
) -> None:
    """Add to ``found`` the finished gradients of a node's outputs that are asked for."""
    for i, spec in enumerate(node.outputs):
        entry = node, i
        if entry in totals and (i in (node.sinks or ()) if variables is None else entry in variables):
            if by_rows is not None and type(total := totals[entry]) is Rows:
                by_rows[entry] = total
                continue
            g = totals[entry] = _finished(totals[entry])
            found[entry] = spread(g, spec.shape) if isinstance(g, Uniform) else g
