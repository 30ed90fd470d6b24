"""How the way back gets at the values of the way there: it computes them again, or takes them from the tape.

It undoes each write that would spoil a read that it repeats, so memory is as it was whenever that read comes.
"""

from __future__ import annotations

import bisect
import contextlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from gradloom.engine.procedures.building import Builder, building
from gradloom.engine.procedures.syntax import (
    BUFFER,
    Allocate,
    Atom,
    Block,
    Compute,
    Fail,
    If,
    Index,
    Load,
    Loop,
    Statement,
    Var,
    defined_by,
    free_variables,
    walk,
)

from .flow import passed_on, region_of, spans_of, written_by
from .tape import Frames

# What is cheaper to compute again than to store. So is anything, in a loop that then needs no tape at all.
_CHEAP = {
    *("add", "accumulate", "sub", "mul", "times", "div", "negative", "abs", "copysign", "select", "cast"),
    *("less", "at_most", "equal", "unequal", "and", "or", "xor", "shift_left", "shift_right", "floor", "ceil", "trunc"),
    *("rint", "copy", "stop", "with_slope_of", "spread", "wrap", "sqrt", "quotient", "rest"),
}
_LONGEST_CHAIN = 60  # of statements that are repeated for one value


class Layout:
    """What is known of a procedure before any choice is made."""

    def __init__(self, block: Block) -> None:
        self.block, self.spans = block, spans_of(block)
        self.makers: dict[Var, Statement] = {}
        self.homes: dict[Var, Block] = {}
        self.writes: dict[Hashable, list[Statement]] = defaultdict(list)  # in order, by region
        self.escaping: set[Atom] = set()  # the buffers that other variables may come to hold
        self._note(block)

    def _note(self, block: Block) -> None:
        for statement in block.statements:
            for var in defined_by(statement):
                self.makers[var] = statement
                self.homes[var] = block if var in statement.outs else statement.blocks[0]
            for buffer in written_by(statement):
                self.writes[region_of(buffer)].append(statement)
            self.escaping.update(source for source, _ in passed_on(statement))
            self.escaping.update(statement.args[2:] if written_by(statement) and len(statement.args) == 3 else ())
            for inner in statement.blocks:
                self._note(inner)

    def is_written_between(self, region: Hashable, start: int, end: int) -> bool:
        writes = self.writes[region]
        first = bisect.bisect_left(writes, start, key=lambda each: self.spans[each].start)
        return first < len(writes) and self.spans[writes[first]].start < end

    def is_local(self, buffer: Atom) -> bool:
        """Whether a buffer is one allocation's, and goes by no other name."""
        return isinstance(buffer, Var) and isinstance(self.makers.get(buffer), Allocate) and buffer not in self.escaping


@dataclass
class Choices:
    taped_regions: set[Hashable] = field(default_factory=set)  # whose reads are taped, so that no write need be undone
    taping_loops: set[Loop] = field(default_factory=set)  # those that have a tape in any case
    undone: set[Statement] = field(default_factory=set)  # the stores that save what they overwrite


@dataclass(eq=False)
class Scope:
    """A block on the way back."""

    block: Block
    loop: Loop | None  # the innermost around it
    code: list[Statement] = field(default_factory=list)
    known: set[Var] = field(default_factory=set)
    time: int = 0  # memory holds the writes from before this place
    shadows: dict[Atom, Var] = field(default_factory=dict)
    adjoints: list[Var] = field(default_factory=list)  # which begin as zeros


class Recall:
    """Makes values available in the open ``scopes``, and notes what that asks of the way there."""

    def __init__(self, layout: Layout, choices: Choices) -> None:
        self.layout, self.choices = layout, choices
        self.scopes: dict[Block, Scope] = {}
        self.frames: dict[Loop, Frames] = {}
        self.homes = dict(layout.homes)
        self.rereads: dict[Hashable, list[Statement]] = defaultdict(list)  # by region
        self.kept: set[Hashable] = set()  # the regions whose memory it uses
        self.insisting: set[Hashable] = set()  # the regions with reads that cannot be taped
        self.recorded: set[Hashable] = set()  # those whose buffers are named on the way back

    @property
    def scope(self) -> Scope:
        return next(reversed(self.scopes.values()))

    @contextlib.contextmanager
    def code(self, scope: Scope | None = None) -> Iterator[Builder]:
        """A scope whose statements may use values of the way there."""
        with building() as built:
            yield built
        for var in free_variables(built.block.statements):
            self.need(var)
        (scope or self.scope).code += built.block.statements

    def frames_of(self, loop: Loop) -> Frames:
        if loop not in self.frames:
            self.frames[loop] = Frames(loop)
            self.homes[self.frames[loop].whole] = self.homes[loop.outs[0]]
        return self.frames[loop]

    def need(self, x: Atom) -> None:
        """Make a value available from here on, in the scope that it belongs to."""
        scope = self.scopes.get(self.homes.get(x))  # type: ignore[call-overload]
        if scope is None or not isinstance(x, Var):
            return
        if x.type == BUFFER:
            self.recorded.add(x.region)
        if scope.loop is None or x in scope.known:
            return
        if self._is_worth_repeating(x, scope):
            self._repeat(self.layout.makers[x], scope)
        else:
            self.take_from_tape(x, scope)

    def take_from_tape(self, var: Var, scope: Scope) -> None:
        assert scope.loop
        scope.known.add(var)
        frames = self.frames_of(scope.loop)
        with building() as built:
            frames.recall(var)
        for x in (frames.whole, *(scope.loop.args[:1] if scope.loop.is_counted else ())):
            self.need(x)
        scope.code += built.block.statements

    def reread(self, buffer: Atom, statement: Statement, insists: bool = False) -> None:
        """Note that the way back reads a buffer as it was at a statement."""
        if buffer.type == BUFFER:
            self.rereads[region_of(buffer)].append(statement)
            self.kept.add(region_of(buffer))
            self.insisting.update([region_of(buffer)] * insists)

    def _repeat(self, statement: Statement, scope: Scope) -> None:
        for var in free_variables([statement]):
            self.need(var)
        for load in walk([statement]):
            if isinstance(load, Load):
                self.reread(load.args[0], load)
        scope.known.update(statement.outs)
        scope.code += unchecked([statement])

    def _may_repeat(self, var: Var, scope: Scope) -> bool:
        statement = self.layout.makers.get(var)
        if statement is None or var not in statement.outs:
            return False
        is_frugal, start = scope.loop not in self.choices.taping_loops, self.layout.spans[statement].start
        for each in walk([statement]):
            if isinstance(each, Load):
                region = region_of(each.args[0])
                is_lost = region in self.choices.taped_regions or each.out.type == BUFFER
                if is_lost or self.layout.is_written_between(region, start, scope.time):
                    return False
            elif isinstance(each, Compute | Loop):
                is_cheap = isinstance(each, Compute) and each.name in _CHEAP
                if not (is_cheap or is_frugal) or (isinstance(each, Compute) and each.name in ("address", "nbytes")):
                    return False
            elif not isinstance(each, Index | If | Fail):
                return False
        return True

    def _is_worth_repeating(self, var: Var, scope: Scope) -> bool:
        """Not if that would take more new slots than the value itself."""
        assert scope.loop
        taped = self.frames[scope.loop].slots if scope.loop in self.frames else {}
        seen: set[Var] = set()
        slots: set[Var] = set()
        pending = [(var, 0)]
        while pending and len(slots) < 2:
            x, depth = pending.pop()
            home = self.scopes.get(self.homes.get(x))  # type: ignore[arg-type]
            if x in seen or home is None or home.loop is not scope.loop or x in home.known or x in taped:
                continue
            seen.add(x)
            if depth < _LONGEST_CHAIN and self._may_repeat(x, home):
                pending += [(operand, depth + 1) for operand in free_variables([self.layout.makers[x]])]
            else:
                slots.add(x)
        return var not in slots and var not in taped and len(slots) < 2


def unchecked(statements: Sequence[Statement]) -> list[Statement]:
    """Statements for a second run, in which no check can fail."""
    found = []
    for statement in statements:
        if isinstance(statement, Index):
            statement = Compute(statement.outs, statement.args, "wrap")
        elif isinstance(statement, If):
            statement = If(
                statement.outs, statement.args, *(Block(unchecked(x.statements), x.yields) for x in statement.blocks)
            )
        elif isinstance(statement, Loop):
            statement = replace(statement, body=Block(unchecked(statement.body.statements), statement.body.yields))
        elif isinstance(statement, Compute) and statement.name == "with_slope_of":
            statement = Compute(statement.outs, statement.args[:1], "copy")
        if not isinstance(statement, Fail):
            found.append(statement)
    return found
