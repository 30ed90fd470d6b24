"""Which buffers may be the same, and which values a gradient flows through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gradloom.engine.procedures.building import value_of
from gradloom.engine.procedures.syntax import (
    BUFFER,
    Atom,
    Block,
    Command,
    Compute,
    Foreign,
    If,
    Load,
    Loop,
    Product,
    Rule,
    Service,
    Statement,
    Store,
    Var,
    defined_by,
    walk,
)

from ..reading.context import UnsupportedCode
from .slopes import moving_operands

_OBJECTS = "objects"
_BITS = "bits"  # stands for the integers that hold floats, along which no dependency is followed


class Region(NamedTuple):
    """Buffers that may be one another."""

    number: int
    is_shadow: bool = False


def region_of(x: Atom) -> Hashable:
    return x.region if isinstance(x, Var) else None


def shadow_region(buffer: Atom) -> Region:
    region = region_of(buffer)
    return Region(region.number if isinstance(region, Region) else -1, is_shadow=True)


def passed_on(statement: Statement) -> Iterator[tuple[Atom, Var]]:
    """The values that a branch or a loop hands from one variable to another."""
    if isinstance(statement, If):
        for block in statement.blocks:
            yield from zip(block.yields, statement.outs, strict=True)
    elif isinstance(statement, Loop):
        yield from zip(statement.args[1:], statement.parameters, strict=True)
        yield from zip(statement.body.yields[1:], statement.parameters, strict=True)
        yield from zip(statement.parameters, statement.outs[1:], strict=True)


def written_by(statement: Statement) -> Sequence[Atom]:
    """The buffers that it may write."""
    if isinstance(statement, Store):
        return statement.args[:1]
    if isinstance(statement, Product):
        return [statement.matrices[0].buffer]
    return statement.written if isinstance(statement, Foreign) else ()


def read_buffers(statement: Statement) -> Sequence[Atom]:
    """The buffers whose contents it may read."""
    if isinstance(statement, Product):
        return [matrix.buffer for matrix in statement.matrices[1:]]
    return [x for x in statement.args if x.type == BUFFER] if isinstance(statement, Load | Foreign) else ()


class _Sets:
    """Disjoint sets, each of which may have another as its contents."""

    def __init__(self) -> None:
        self.parents: dict[Hashable, Hashable] = {}
        self.contents: dict[Hashable, Hashable] = {}

    def find(self, item: Hashable) -> Hashable:
        while (parent := self.parents.get(item, item)) is not item:
            self.parents[item], item = self.parents.get(parent, parent), parent
        return item

    def unite(self, a: Hashable, b: Hashable) -> None:
        a, b = self.find(a), self.find(b)
        if a is not b:
            self.parents[a] = b
            if a in self.contents:
                self.hold(b, self.contents.pop(a))

    def hold(self, container: Hashable, item: Hashable) -> None:
        self.unite(self.contents.setdefault(self.find(container), item), item)


def find_regions(block: Block) -> None:
    """Give every buffer its region."""
    sets, every = _Sets(), list(walk(block.statements))
    for statement in every:
        buffers = [x for x in (*statement.outs, *statement.args) if x.type == BUFFER and isinstance(x, Var)]
        pairs: Iterable[tuple[Hashable, Hashable]] = ()
        if isinstance(statement, If | Loop):
            pairs = [(a, b) for a, b in passed_on(statement) if a.type == BUFFER and isinstance(a, Var)]
        elif isinstance(statement, Load | Store) and len(buffers) == 2:
            sets.hold(*(buffers[::-1] if isinstance(statement, Load) else buffers))
        elif isinstance(statement, Foreign) and statement.touches_objects:
            pairs = [(buffer, _OBJECTS) for buffer in buffers]
        elif isinstance(statement, Service) and statement.command == Command.BORROW:
            pairs = [(buffers[0], cell) for cell in buffers[1:]]
        for pair in pairs:
            sets.unite(*pair)
    numbers: dict[Hashable, int] = {}
    for statement in every:
        for var in defined_by(statement):
            if isinstance(statement, Compute) and statement.name == "shadow":
                var.region = shadow_region(statement.args[0])
            elif var.type == BUFFER:
                var.region = Region(numbers.setdefault(sets.find(var), len(numbers)))


def node_of(x: Atom) -> Hashable:
    """What stands for a float, or for all that is in a buffer."""
    return region_of(x) if x.type == BUFFER else x if x.is_float and isinstance(x, Var) else None


def _edges(statement: Statement, level: int) -> Iterator[tuple[Hashable, Hashable]]:
    """From what a derivative passes, and to what."""
    sources: Sequence[Atom] = ()
    targets: Sequence[Atom] = statement.outs
    match statement:
        case Compute(name="along" | "pushed"):
            sources = statement.args[1:2] if value_of(statement.args[2]) == level else ()
        case Compute():
            sources = [statement.args[i] for i in moving_operands(statement)]
        case Load() if statement.out.type == BUFFER:  # a list that holds buffers needs a tangent if they do
            yield from [(node_of(statement.args[0]), node_of(statement.out))] if level else ()
            return
        case Store() if statement.args[2].type == BUFFER:
            yield from [(node_of(statement.args[2]), node_of(statement.args[0]))] if level else ()
            return
        case Load():
            sources = statement.args[:1]
        case Store():
            sources, targets = statement.args[2:], statement.args[:1]
        case Product():
            sources, targets = read_buffers(statement), written_by(statement)
        case Rule():
            sources, targets = statement.args, statement.targets
        case Foreign() if statement.refusal:
            yield from ((node_of(x), statement) for x in statement.args)
            yield from ((statement, node_of(x)) for x in (*statement.outs, *statement.written))
            yield from [(statement, _BITS), (_BITS, statement)] * statement.reinterprets
        case If() | Loop():
            yield from ((node_of(a), node_of(b)) for a, b in passed_on(statement))
    yield from ((node_of(source), node_of(target)) for source in sources for target in targets)


def _reached(starts: Iterable[Hashable], edges: dict[Hashable, list[Hashable]]) -> set[Hashable]:
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) is not None and node not in found:
            found.add(node)
            pending += edges.get(node, ())
    return found


def active_nodes(block: Block, inputs: Iterable[Atom], results: Iterable[Atom], level: int = 0) -> set[Hashable]:
    """Those that depend on some inputs and that some results depend on. Raises if Numba's own code lies between.

    ``level`` counts the forward derivatives that are still to be taken, or is 0 for the gradient.
    """
    forward: dict[Hashable, list[Hashable]] = defaultdict(list)
    backward: dict[Hashable, list[Hashable]] = defaultdict(list)
    every = list(walk(block.statements))
    for statement in every:
        for source, target in _edges(statement, level):
            forward[source].append(target)
            backward[target].append(source)
    active = _reached(map(node_of, inputs), forward) & _reached(map(node_of, results), backward)
    for statement in every:
        if isinstance(statement, Foreign) and statement in active:
            raise UnsupportedCode(f"a gradient would have to flow through this, but {statement.refusal}")
    return active


class Span(NamedTuple):
    """Where a statement is: its place in the order of writing, the place after all that is in it, and its loops."""

    start: int
    end: int
    loops: tuple[Loop, ...]  # from the outermost in


def spans_of(block: Block) -> dict[Statement, Span]:
    spans: dict[Statement, Span] = {}

    def visit(statements: Sequence[Statement], position: int, loops: tuple[Loop, ...]) -> int:
        for statement in statements:
            start, position = position, position + 1
            for inner in statement.blocks:
                position = visit(
                    inner.statements, position, (*loops, statement) if isinstance(statement, Loop) else loops
                )
            spans[statement] = Span(start, position, loops)
        return position

    visit(block.statements, 0, ())
    return spans


def reach(statement: Statement, spans: dict[Statement, Span], within: Statement | None = None) -> int:
    """The place before which all code may run ahead of some run of a statement, since ``within`` last ran."""
    loops = spans[statement].loops[len(spans[within].loops) if within else 0 :]
    return spans[loops[0] if loops else statement].end
