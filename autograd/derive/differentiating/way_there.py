"""A procedure's own statements, with what a run needs besides: the tape's values, and the freeing of buffers.

A block owns a reference to each buffer that it defines, and gives it up at its end. Outside all loops, that is left to
the end of the call.
"""

from collections.abc import Sequence
from dataclasses import replace

from gradloom.engine.procedures.building import builder, load, serve, unequal, when
from gradloom.engine.procedures.syntax import (
    BUFFER,
    I64,
    Allocate,
    Atom,
    Block,
    Command,
    Compute,
    If,
    Keeps,
    Load,
    Loop,
    Rule,
    Service,
    Statement,
    Store,
    Var,
)

from .way_back import Forward, WayBack


def _references(command: Command, atoms: Sequence[Atom]) -> None:
    for x in atoms:
        if x.type == BUFFER:
            serve(command, x)


class WayThere:
    """Adds statements to what is being built. Without a way back, nothing is kept."""

    def __init__(self, back: WayBack | None = None) -> None:
        self.frames = back.recall.frames if back else {}
        self.overwritten = back.overwritten if back else {}
        self.kept = back.recall.kept if back else set()
        self.recorded = back.recall.recorded if back else set()
        self.homes = {var: frames for frames in self.frames.values() for var in frames.slots}

    def _save(self, *variables: Var) -> None:
        for var in variables:
            if var in self.homes:
                self.homes[var].save(var)

    def add(self, statements: Sequence[Statement], in_loop: bool = False) -> list[Var]:
        """Gives the variables whose references the statements own."""
        owned: list[Var] = []
        for statement in statements:
            self._add(statement, in_loop)
            self._save(*statement.outs, *([self.frames[statement].whole] if statement in self.frames else ()))
            is_snapshot = isinstance(statement, Service) and statement.command == Command.SNAPSHOT
            owned += () if is_snapshot or isinstance(statement, Compute) else statement.outs
        return owned

    def _block(self, block: Block, in_loop: bool, loop: Loop | None = None) -> Block:
        with builder().within(Block([], block.yields), is_loop=True) as new:
            if loop in self.frames:
                self.frames[loop].begin_turn()
            self._save(*(parameters := loop.parameters if loop else ()))
            owned = self.add(block.statements, in_loop)
            _references(Command.RETAIN, block.yields)
            _references(Command.RELEASE, [*parameters, *owned] if in_loop else ())
        return new

    def _add(self, statement: Statement, in_loop: bool) -> None:
        match statement:
            case If():
                builder().add(If(statement.outs, statement.args, *(self._block(x, in_loop) for x in statement.blocks)))
            case Loop():
                frames = self.frames.get(statement)
                _references(Command.RETAIN, statement.args)
                if frames:
                    frames.begin()
                builder().add(replace(statement, body=self._block(statement.body, True, statement)))
            case Allocate():
                region = statement.out.region
                builder().add(
                    replace(
                        statement, keeps=Keeps.DATA * (region in self.kept) | Keeps.RECORD * (region in self.recorded)
                    )
                )
            case Store():
                self._store(statement)
            case Compute(name="with_slope_of"):
                builder().add(Compute(statement.outs, statement.args[:1], "copy"))
            case Rule():
                pass
            case _:
                builder().add(statement)
                _references(Command.RETAIN, statement.outs if isinstance(statement, Load) else ())

    def _store(self, statement: Store) -> None:
        base, index, value = statement.args
        if statement in self.overwritten:
            builder().add(Load((old := self.overwritten[statement],), (base, index)))
            self._save(old)
        if value.type == BUFFER:
            _references(Command.RETAIN, [value])
            held = load(base, index, I64)
            when(unequal(held, 0), lambda: serve(Command.RELEASE, held))
        builder().add(statement)

    def add_way_back(self, statements: Sequence[Statement]) -> None:
        """The statements of a way back, with those of the way there in the places that it has left for them."""
        for statement in statements:
            if isinstance(statement, Forward):
                if statement.is_rerun:  # its results are the way back's to release, and its values are on the tape
                    self._add(statement.statements[0], True)
                else:
                    _references(Command.RELEASE, self.add(statement.statements, True))
                continue
            blocks = []
            for block in statement.blocks:
                with builder().within(Block([], block.yields), is_loop=True) as new:
                    self.add_way_back(block.statements)
                blocks.append(new)
            if isinstance(statement, If):
                statement = If(statement.outs, statement.args, *blocks)
            builder().add(replace(statement, body=blocks[0]) if isinstance(statement, Loop) else statement)
