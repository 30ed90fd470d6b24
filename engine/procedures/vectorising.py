"""Gives each innermost loop a version that LLVM can vectorise, and a test of whether that version may run.

It has no bounds checks, since an index that moves evenly is in range throughout if it is at both ends. And where it
adds to one gradient at several offsets, as the way back through a stencil does, each of those sums gets a loop of its
own. In one loop each would wait for the turn before.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from .building import assign, builder, building, call, for_each, larger, load, select, smaller, store, unequal, whole
from .syntax import (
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


class _InnerLoop:
    """An integer's degree is 0 if it is the same at every turn, 1 if it moves evenly, and else ``None``."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.body = loop, loop.body.statements
        self.assignments = Counter(var for statement in walk([loop]) for var in defined_by(statement))
        self.degrees: dict[Atom, int] = {loop.counter: 1}
        self.even: list[Statement] = []  # those that compute such integers
        for statement in self.body:
            if isinstance(statement, Compute | Index) and (degree := self._degree_from(statement)) is not None:
                self.degrees[statement.out] = degree
                self.even.append(statement)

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
        if not deferred and not any(map(_is_check, self.even)):
            builder().add(loop)
            return
        may_run = self._in_range(ZERO) & self._in_range(larger(loop.args[0] - 1, 0)) & are_apart
        fast = [self._unchecked(each) if _is_check(each) and each in self.even else each for each in self.body]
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

    def _in_range(self, turn: Atom) -> Atom:
        """Whether the checks would change nothing at one turn."""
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
            rivals = [other for other in others if getattr(other, "region", 0) == getattr(base, "region", 1)]
            is_crowded = len({each.args[1] for each in stores}) > 1
            if (
                is_crowded
                and base not in rivals
                and all(self.degree(x) == 0 for x in rivals)
                and not self.loop.parameters
            ):
                deferred += stores
                for other in rivals:
                    are_apart &= unequal(*(builder().compute("address", (x,), I64) for x in (base, other)))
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
