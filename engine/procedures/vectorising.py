"""Gives each innermost loop a version that LLVM can vectorise, and a test of whether that version may run.

It has no bounds checks, since an index that moves evenly is in range throughout if it is at both ends. And where it
adds to one gradient at several offsets, as the way back through a stencil does, each of those sums gets a loop of its
own. In one loop each would wait for the turn before. Of a short branch both ways are computed, since the processor
would often guess wrong. A way back whose turns are independent takes them from the first to the last.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from .building import (
    COMPARISONS,
    assign,
    builder,
    building,
    call,
    cast,
    for_each,
    larger,
    load,
    select,
    smaller,
    store,
    unequal,
    whole,
)
from .syntax import (
    BUFFER,
    I64,
    TRUE,
    ZERO,
    Atom,
    Block,
    Compute,
    If,
    Index,
    Load,
    Loop,
    Statement,
    Store,
    Var,
    defined_by,
    height,
    walk,
)

_STRIP = 256  # turns, whose terms wait in the first-level cache
_SHORT_BRANCH = 24  # statements
_HARMLESS = {"add", "accumulate", "sub", "mul", "times", "negative", "abs", "select", "copy", "cast", "wrap", "spread"}
_HARMLESS |= {"and", "or", "xor", *COMPARISONS}


def with_fast_loops(block: Block) -> Block:
    """The block, with two versions of each innermost loop that gains by it."""
    statements: list[Statement] = []
    for statement in block.statements:
        if isinstance(statement, If):
            statement = If(statement.outs, statement.args, *map(with_fast_loops, statement.blocks))
        elif isinstance(statement, Loop) and height([statement]) > 1:
            statement = replace(statement, body=with_fast_loops(statement.body))
        elif isinstance(statement, Loop) and statement.is_counted:
            with building() as built:
                _InnerLoop(statement).emit()
            statements += built.block.statements
            continue
        statements.append(statement)
    return Block(statements, block.yields)


def _is_check(statement: Statement) -> bool:
    return isinstance(statement, Index) or (isinstance(statement, Compute) and statement.name in ("wrap", "spread"))


def _both_ways(branch: If) -> list[Statement]:
    """The way that is not taken adds zeros."""
    (condition,), (ours, theirs) = branch.args, branch.blocks
    with building() as built:
        for block, is_taken in ((ours, condition), (theirs, ~condition)):
            for each in block.statements:
                if isinstance(each, Store) or each.out in each.args:
                    each = replace(each, args=(*each.args[:-1], _term(is_taken, each.args[-1])))
                built.add(each)
        for out, *options in zip(branch.outs, ours.yields, theirs.yields, strict=True):
            built.add(Compute((out,), (condition, *options), "select"))
    return built.block.statements


def _term(is_taken: Atom, x: Atom) -> Atom:
    builder().add(Compute((term := Var(x.type),), (is_taken, x, cast(0, x.type)), "select"))
    return term


def _addresses_differ(a: Atom, b: Atom) -> Atom:
    return unequal(*(builder().compute("address", (x,), I64) for x in (a, b)))


def _may_be_same(a: Atom, b: Atom) -> bool:
    return getattr(a, "region", 0) == getattr(b, "region", 1)


class _InnerLoop:
    """An integer's degree is 0 if it is the same at every turn, 1 if it moves evenly, and else ``None``."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.body = loop, list[Statement]()
        self.assignments = Counter(var for statement in walk([loop]) for var in defined_by(statement))
        self.degrees: dict[Atom, int] = {loop.counter: 1}
        self.even: list[Statement] = []  # those that compute such integers
        self.unguarded: list[Statement] = []  # the loads and stores that have left their branches
        for statement in loop.body.statements:
            self._note([statement])
            self.body += (
                _both_ways(statement) if isinstance(statement, If) and self._is_short(statement) else [statement]
            )

    def _note(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Compute | Index) and (degree := self._degree_from(statement)) is not None:
                self.degrees[statement.out] = degree
                self.even.append(statement)

    def _is_short(self, branch: If) -> bool:
        """Whether both its ways can run, once its indices are known to be in range. If so, they are noted."""
        inner, before = [*branch.then.statements, *branch.otherwise.statements], (dict(self.degrees), self.even[:])
        self._note(inner)

        def can_run(each: Statement) -> bool:
            if isinstance(each, Load) or (isinstance(each, Store) and each.adds):
                base, index = each.args[:2]
                return base.type == BUFFER and self.degree(base) == 0 and self.degree(index) is not None
            return each.name in _HARMLESS if isinstance(each, Compute) else each in self.even

        has_buffers = any(out.type == BUFFER for each in (branch, *inner) for out in each.outs)
        if len(inner) > _SHORT_BRANCH or has_buffers or not all(map(can_run, inner)):
            self.degrees, self.even = before
            return False
        self.unguarded += [each for each in inner if isinstance(each, Load | Store)]
        return True

    def degree(self, x: Atom) -> int | None:
        return self.degrees.get(x) if x in self.assignments else 0

    def _degree_from(self, statement: Compute | Index) -> int | None:
        degrees = [degree for x in statement.args if (degree := self.degree(x)) is not None]
        if len(degrees) < len(statement.args) or statement.out.is_float or self.assignments[statement.out] > 1:
            return None
        if _is_check(statement):
            return None if degrees[1] else degrees[0]
        assert isinstance(statement, Compute)
        if not any(degrees):
            return None if statement.name in ("quotient", "rest") else 0  # a check before it may be all that saves it
        is_linear = statement.name in ("add", "sub", "negative", "copy") or (statement.name, sum(degrees)) == ("mul", 1)
        return 1 if is_linear and statement.out.type == I64 else None

    def emit(self) -> None:
        loop, accesses = self.loop, [each for each in walk(self.body) if isinstance(each, Load | Store)]
        is_short = any(self.degree(each.args[1]) == 1 for each in accesses)
        loop = replace(loop, is_short=is_short)
        deferred, are_apart = self._deferred(accesses)
        (holds_first, first), (holds_last, last) = self._at_turn(ZERO), self._at_turn(larger(loop.args[0] - 1, 0))
        may_run = holds_first & holds_last & are_apart
        fast = [self._unchecked(each) if _is_check(each) and each in self.even else each for each in self.body]
        if loop.counts_down is not None and (is_free := self._in_any_order(accesses, first, last)) is not None:
            may_run &= is_free
            upwards = Compute((loop.counts_down,), (loop.counter,), "copy")
            fast = [upwards if loop.counts_down in each.outs else each for each in fast]
        if may_run is TRUE and not deferred:
            builder().add(replace(loop, body=Block(fast, loop.body.yields)))
            return
        with builder().within(Block()) as then:
            if deferred:
                self._in_strips(fast, deferred)
            else:
                builder().add(replace(loop, body=Block(fast, loop.body.yields)))
        builder().add(If((), (may_run,), then, Block([replace(loop, is_rare=True)])))

    def _unchecked(self, check: Statement) -> Compute:
        is_fixed = self.degrees[check.out] == 0
        if is_fixed:
            return check if isinstance(check, Compute) else Compute(check.outs, check.args, "wrap")
        return Compute(check.outs, check.args[:1], "copy")

    def _at_turn(self, turn: Atom) -> tuple[Atom, dict[Atom, Atom]]:
        """Whether the checks would change nothing at one turn, and the even integers there."""
        values: dict[Atom, Atom] = {self.loop.counter: turn}
        holds: Atom = TRUE
        for statement in self.even:
            plain = self._unchecked(statement) if _is_check(statement) else statement
            assert isinstance(plain, Compute)
            args = [values.get(x, x) for x in plain.args]
            value = values[plain.out] = (
                args[0] if plain.name == "copy" else builder().compute(plain.name, args, plain.out.type)
            )
            if _is_check(statement):
                size = values.get(statement.args[1], statement.args[1])
                holds &= (value >= 0) & (value < size)
        for access in self.unguarded:
            base, index = (values.get(x, x) for x in access.args[:2])
            itemsize = (access.out if isinstance(access, Load) else access.args[2]).type.itemsize
            holds &= (index >= 0) & (index < call("quotient", builder().compute("nbytes", (base,), I64), itemsize))
        return holds, values

    def _in_any_order(
        self, accesses: Sequence[Statement], first: dict[Atom, Atom], last: dict[Atom, Atom]
    ) -> Atom | None:
        """Whether no turn depends on another, but for the order of sums; or ``None`` if that cannot be told."""
        assigned: set[Atom] = {self.loop.counter}
        totals: set[Atom] = set()
        for each in self.body:
            carried = [x for x in each.args if x in self.assignments and x not in assigned]
            is_sum = isinstance(each, Compute) and each.name == "accumulate" and carried == [each.out]
            if not isinstance(each, Compute | Load | Store) or (carried and not is_sum):
                return None
            (totals if is_sum else assigned).update(each.outs)
        if totals & assigned:
            return None
        holds: Atom = TRUE
        for write in (each for each in accesses if isinstance(each, Store)):
            (base, index), moves = write.args[:2], self.degree(write.args[1]) == 1
            for other in accesses:
                if not _may_be_same(base, other.args[0]) or (write.adds and getattr(other, "adds", False)):
                    continue
                if self.degree(base) != 0 or self.degree(other.args[0]) != 0:
                    return None
                if other.args[0] is not base:
                    holds &= _addresses_differ(base, other.args[0])
                elif other.args[1] is index and moves:
                    holds &= unequal(first[index], last[index]) | (self.loop.args[0] < 2)
                else:
                    return None
        return holds

    def _deferred(self, accesses: Sequence[Statement]) -> tuple[list[Statement], Atom]:
        """The sums that can wait for the end of a strip, and whether the loop keeps off their buffers otherwise."""
        sums: dict[Atom, list[Statement]] = defaultdict(list)
        for each in self.body:
            if (
                isinstance(each, Store)
                and each.adds
                and (self.degree(each.args[0]), self.degree(each.args[1])) == (0, 1)
            ):
                sums[each.args[0]].append(each)
        others = dict.fromkeys(each.args[0] for each in accesses if not (isinstance(each, Store) and each.adds))
        deferred: list[Statement] = []
        are_apart: Atom = TRUE
        for base, stores in sums.items():
            rivals = [other for other in others if _may_be_same(base, other)]
            is_crowded = len({each.args[1] for each in stores}) > 1
            if (
                is_crowded
                and base not in rivals
                and all(self.degree(x) == 0 for x in rivals)
                and not self.loop.parameters
            ):
                deferred += stores
                for other in rivals:
                    are_apart &= _addresses_differ(base, other)
        return deferred, are_apart

    def _in_strips(self, body: Sequence[Statement], deferred: Sequence[Statement]) -> None:
        count, counter = self.loop.args[0], self.loop.counter
        terms = {each: Var(I64, ("strip", i)) for i, each in enumerate(deferred)}
        for room in terms.values():
            builder().add(Compute((room,), (whole(8 * _STRIP),), "stack"))
        indices = [each for each in body if isinstance(each, Compute) and each.out in self.degrees]

        def over_strip(first: Atom, statements: Sequence[Statement], delayed: Statement | None = None) -> None:
            k = Var(I64)
            with builder().within(Block([], (TRUE,)), is_loop=True) as turn:
                assign(counter, first + k)
                for statement in statements:
                    if statement in terms:
                        store(terms[statement], k, statement.args[2])
                    else:
                        builder().add(statement)
                if delayed:
                    base, index, value = delayed.args
                    store(base, index, load(terms[delayed], k, value.type), adds=True)
            builder().add(Loop((Var(I64),), (smaller(count - first, _STRIP),), k, (), turn, is_short=True))

        def strip(index: tuple[Atom, ...]) -> None:
            over_strip(index[0] * _STRIP, body)
            for delayed in deferred:
                over_strip(index[0] * _STRIP, indices, delayed)

        for_each([select(count > 0, call("quotient", count - 1, _STRIP) + 1, 0)], strip)
