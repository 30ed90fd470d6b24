"""The statements of a gradient: each one's share, from the last to the first.

A float has an adjoint, which is a variable. A buffer has a shadow of the same layout, so a view's shadow is that view
of the shadow, and aliasing needs no analysis.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gradloom.engine.procedures.building import (
    allocate,
    assign,
    builder,
    building,
    call,
    cast,
    load,
    serve,
    store,
    when,
)
from gradloom.engine.procedures.syntax import (
    BUFFER,
    ENDLESS,
    I64,
    TRUE,
    Allocate,
    Atom,
    Block,
    Command,
    Compute,
    Fail,
    If,
    Index,
    Load,
    Loop,
    Product,
    Rule,
    Statement,
    Store,
    Var,
    free_variables,
    walk,
)

from ..reading.library.linear import add_product
from .flow import node_of, read_buffers, region_of, shadow_region
from .recall import Choices, Layout, Recall, Scope
from .slopes import moving_operands, share_of
from .stretches import Stretch


@dataclass(eq=False)
class Forward(Statement):
    """Stands for some statements as the way there has them, which is known only once the way back is."""

    statements: list[Statement]
    is_rerun: bool = False


def _only_computes(statement: Statement) -> bool:
    return all(
        isinstance(each, Compute | Load | Index | Fail | If | Loop) and all(out.type != BUFFER for out in each.outs)
        for each in walk([statement])
    )


class WayBack:
    """``code`` gives the gradient of one result, in the shadows of the buffers."""

    def __init__(
        self,
        layout: Layout,
        choices: Choices,
        active: set[Hashable],
        stretches: Mapping[Loop, Stretch],
        result: Atom | None,
    ) -> None:
        self.layout, self.choices, self.active, self.stretches = layout, choices, active, stretches
        self.recall = Recall(layout, choices)
        self.adjoints: dict[Var, Var] = {}
        self.overwritten: dict[Statement, Var] = {}  # the variable for what each store that is undone replaces
        self.receivers: dict[Block, set[Var]] = defaultdict(set)  # the variables that each block gives a share to
        shares = {} if result is None else {result: cast(1, result.type)}
        self.code = self._block(layout.block, None, lambda: self._give_all(shares.items()))

    def _is_active(self, x: Atom) -> bool:
        return node_of(x) in self.active

    def _adjoint(self, var: Var) -> Var:
        if var not in self.adjoints:
            self.adjoints[var] = Var(var.type)
            self.recall.scopes[self.layout.homes[var]].adjoints.append(self.adjoints[var])
        return self.adjoints[var]

    def _give(self, x: Atom, share: Atom) -> None:
        if isinstance(x, Var) and x.is_float and self._is_active(x):
            adjoint = self._adjoint(x)
            builder().add(Compute((adjoint,), (adjoint, cast(share, x.type)), "accumulate"))
            for block in self.recall.scopes:
                self.receivers[block].add(x)

    def _give_all(self, shares: Iterable[tuple[Atom, Atom]]) -> None:
        for x, share in shares:
            self._give(x, share)

    def _shadow(self, buffer: Atom) -> Atom:
        """It is asked for once in the block that the buffer belongs to."""
        if not isinstance(buffer, Var):
            return buffer
        scope = self.recall.scopes[self.layout.homes[buffer]]
        if buffer not in scope.shadows:
            with self.recall.code(scope):
                if self.layout.is_local(buffer):
                    shadow = allocate(self.layout.makers[buffer].args[0], is_zeroed=True)
                else:
                    shadow = serve(Command.SHADOW, buffer, gives=BUFFER)
            shadow.region, scope.shadows[buffer] = shadow_region(buffer), shadow
        return scope.shadows[buffer]

    def _block(self, block: Block, loop: Loop | None, begin: Callable[[], object]) -> list[Statement]:
        scope = self.recall.scopes[block] = Scope(block, loop)
        scope.known.update([loop.counter] if loop else ())
        scope.time = self.layout.spans[block.statements[-1]].end if block.statements else 0
        with self.recall.code():
            begin()
        self._statements(block.statements)
        del self.recall.scopes[block]
        zeros = [Compute((adjoint,), (cast(0, adjoint.type),), "copy") for adjoint in scope.adjoints]
        return [*zeros, *scope.code]

    def _statements(self, statements: Sequence[Statement]) -> None:
        """What only feeds one way of a branch, as a distance feeds the case within a cutoff, goes under its test."""
        scope, guards = self.recall.scope, []
        pure = next((i for i, each in enumerate(statements) if not _only_computes(each)), len(statements))
        for position, statement in reversed(list(enumerate(statements))):
            scope.time = self.layout.spans[statement].end
            may_guard = scope.loop and isinstance(statement, If) and position <= pure
            earlier = {out for each in statements[:position] for out in each.outs} if may_guard else set()
            is_idle = earlier.isdisjoint(self.adjoints)
            if step := getattr(self, f"_{type(statement).__name__.lower()}", None):
                step(statement)
            feeds = [not earlier.isdisjoint(self.receivers[block]) for block in statement.blocks]
            if is_idle and sum(feeds) == 1:
                guards.append((len(scope.code), statement.args, feeds))
        for start, condition, feeds in reversed(guards):
            rest = scope.code[start:]
            scope.code[start:] = [If((), condition, *(Block(rest if is_fed else []) for is_fed in feeds))]

    def _compute(self, statement: Compute) -> None:
        if statement.out in self.adjoints:
            with self.recall.code():
                for i in moving_operands(statement):
                    if self._is_active(statement.args[i]):
                        self._give(statement.args[i], share_of(statement, i, self.adjoints[statement.out]))

    def _load(self, statement: Load) -> None:
        base, index = statement.args
        if statement.out in self.adjoints and self._is_active(base):
            with self.recall.code():
                store(self._shadow(base), index, self.adjoints[statement.out], adds=True)

    def _store(self, statement: Store) -> None:
        (base, index, value), scope = statement.args, self.recall.scope
        if statement in self.choices.undone:
            old = self.overwritten[statement] = Var(I64 if value.type == BUFFER else value.type)
            if scope.loop:
                self.recall.take_from_tape(old, scope)
            with self.recall.code():
                store(base, index, old)
            self.recall.kept.add(region_of(base))
        scope.time = self.layout.spans[statement].start
        if value.is_float and self._is_active(base) and (self._is_active(value) or not statement.is_first):
            with self.recall.code():
                self._give(value, load(self._shadow(base), index, value.type))
                if not statement.is_first:
                    store(self._shadow(base), index, cast(0, value.type))

    def _allocate(self, statement: Allocate) -> None:
        buffer, scope = statement.out, self.recall.scope
        with self.recall.code():
            if scope.loop and self.layout.is_local(buffer) and buffer in scope.shadows:
                serve(Command.RELEASE, scope.shadows[buffer])
            elif scope.loop and not self.layout.is_local(buffer) and self._is_active(buffer):
                serve(Command.DESTROY, buffer)

    def _product(self, statement: Product) -> None:
        (rows, columns, depth), (c, a, b) = statement.args[:3], statement.matrices
        with self.recall.code():
            for moving, other in ((a, b), (b, a)):
                if self._is_active(c.buffer) and self._is_active(moving.buffer):
                    self.recall.reread(other.buffer, statement, insists=True)
                    g, shadow = (x._replace(buffer=self._shadow(x.buffer)) for x in (c, moving))
                    if moving is a:
                        add_product(rows, depth, columns, shadow, g, b.T, statement.dtype)
                    else:
                        add_product(depth, columns, rows, shadow, a.T, g, statement.dtype)

    def _rule(self, rule: Rule) -> None:
        if not any(map(self._is_active, rule.targets)):
            return
        for var in free_variables([Rule((), (), (), rule.block)]):
            self.recall.need(var)
            self.recall.reread(var, rule, insists=True)
        with self.recall.code():
            rest = []
            for statement in rule.block.statements:
                if isinstance(statement, Compute) and statement.name in ("adjoint", "shadow"):
                    (source,) = statement.args
                    assign(statement.out, self._shadow(source) if source.type == BUFFER else self._adjoint(source))  # type: ignore[arg-type]
                else:
                    rest.append(statement)
        self.recall.scope.code.append(Forward((), (), rest))
        for x, share in zip([x for x in rule.args if x.type != BUFFER], rule.block.yields, strict=True):
            with self.recall.code():
                self._give(x, share)

    def _if(self, statement: If) -> None:
        def begin(block: Block) -> Callable[[], object]:
            pairs = zip(block.yields, statement.outs, strict=True)
            return lambda: self._give_all((x, self.adjoints[out]) for x, out in pairs if out in self.adjoints)

        blocks = [Block(self._block(block, self.recall.scope.loop, begin(block))) for block in statement.blocks]
        if any(block.statements for block in blocks):
            self.recall.need(statement.args[0])
            self.recall.scope.code.append(If((), statement.args, *blocks))

    def _loop(self, loop: Loop) -> None:
        carried = [i for i, var in enumerate(loop.parameters, 1) if var.is_float and self._is_active(var)]
        passing = {i: Var(loop.outs[i].type) for i in carried}  # each adjoint, from one turn to the one before
        self.adjoints |= {loop.parameters[i - 1]: passing[i] for i in carried}

        def begin() -> None:
            later = {i: call("copy", passing[i]) for i in carried}
            for i in carried:
                assign(passing[i], cast(0, passing[i].type))
            for i in carried:
                self._give(loop.body.yields[i], later[i])

        code = self._block(loop.body, loop, begin)
        if not code:
            return
        turns, frames = loop.args[0] if loop.is_counted else loop.outs[0], self.recall.frames.get(loop)
        self.recall.need(turns)
        stretch = self.stretches.get(loop)
        mark = stretch and self._run_again(stretch)
        back, cursor = Var(I64), Var(I64)
        with self.recall.code():
            for i in carried:
                assign(passing[i], self.adjoints.get(loop.outs[i], cast(0, passing[i].type)))
            if frames:
                assign(cursor, frames.whole)
                frames.look_ahead()
        with building() as built:
            with builder().within(Block([], (TRUE,)), is_loop=True) as body:
                assign(loop.counter, turns - 1 - back)
                if frames:
                    frames.step_back(cursor)
            body.statements += code
            builder().add(Loop((Var(I64),), (turns,), back, (), body, counts_down=loop.counter))
            for i in carried:
                self._give(loop.args[i], passing[i])
            if stretch and mark is not None:
                when(stretch.is_later, lambda: serve(Command.DROP, mark))
        self.recall.scope.code += built.block.statements

    def _run_again(self, stretch: Stretch) -> Var:
        """A stretch's tape was dropped, unless it is the first. Gives the mark at which the new one begins."""
        loop, mark = stretch.loop, Var(I64)
        buffers = [out for out in loop.outs if out.type == BUFFER]
        frames = [self.recall.frames[loop].whole] if loop in self.recall.frames else []
        for x in (
            *free_variables([loop]),
            *frames,
            *buffers,
            stretch.is_later,
            *stretch.snapshots,
            *stretch.snapshots.values(),
        ):
            self.recall.need(x)
        restored = {region_of(buffer) for buffer in stretch.snapshots}
        for statement in walk([loop]):
            for buffer in read_buffers(statement):
                if region_of(buffer) not in restored and region_of(buffer) in stretch.inputs:
                    self.recall.reread(buffer, loop, insists=True)

        def run() -> None:
            originals = [call("copy", buffer) for buffer in buffers]
            for buffer, snapshot in stretch.snapshots.items():
                serve(Command.RESTORE, buffer, snapshot)
            assign(mark, serve(Command.MARK))
            assign(stretch.most_turns, loop.outs[0])
            assign(stretch.limit, ENDLESS)
            builder().add(Forward((), (), [loop], is_rerun=True))
            for original, buffer in zip(originals, buffers, strict=True):
                serve(Command.MOVE_SHADOW, original, buffer)
                serve(Command.RELEASE, buffer)

        with building() as built:
            when(stretch.is_later, run)
        self.recall.scope.code += built.block.statements
        return mark
