"""Removes what no effect of a procedure depends on."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from .syntax import (
    BUFFER,
    Atom,
    Block,
    Command,
    Compute,
    Fail,
    Foreign,
    If,
    Index,
    Load,
    Loop,
    Product,
    Rule,
    Service,
    Statement,
    Store,
    Var,
    free_variables,
)

OUTSIDE = "outside"  # the region of the memory that the caller reads afterwards


def has_effect(statement: Statement) -> bool:
    """Whether a statement matters even if nothing uses its results."""
    if isinstance(statement, Service):
        return statement.command not in (Command.BORROW, Command.SHADOW)
    if isinstance(statement, Foreign):
        return statement.refusal is not None
    return isinstance(statement, Fail | Index | Rule)


def pruned(block: Block, regions: Iterable[Hashable] = (), is_root: Callable[[Statement], bool] = has_effect) -> Block:
    """A block with just what its yields, its roots and the contents of some regions need. Regions must be known."""
    causes = _Causes(is_root)
    causes.note(block.statements, None)
    pending = [*causes.roots, *block.yields, *(_Contents(region) for region in (*regions, OUTSIDE, None))]
    live: set[Hashable] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += causes.of.get(item, ())
    return Block(_kept(block.statements, live), block.yields)


class _Contents(tuple[Hashable]):
    def __new__(cls, region: Hashable) -> "_Contents":
        return super().__new__(cls, (region,))


def _contents(base: Atom) -> _Contents:
    return _Contents(base.region if isinstance(base, Var) else None)


class _Causes:
    """For each statement, variable and region's contents, what must be kept if that is."""

    def __init__(self, is_root: Callable[[Statement], bool]) -> None:
        self.is_root = is_root
        self.of: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.roots: list[Hashable] = []

    def note(self, statements: Sequence[Statement], parent: Statement | None) -> None:
        for statement in statements:
            self.roots += [statement] * self.is_root(statement)
            self.of[statement] += [parent, *(statement.args[:1] if isinstance(statement, Loop) else statement.args)]
            for out in statement.outs:
                self.of[out].append(statement)
            self._note_particulars(statement)
            for block in statement.blocks:
                self.note(block.statements, statement)

    def _note_particulars(self, statement: Statement) -> None:
        needs, buffers = self.of[statement], [x for x in statement.args if x.type == BUFFER]
        match statement:
            case Load():
                needs.append(_contents(statement.args[0]))
            case Store():
                self.of[_contents(statement.args[0])].append(statement)
            case Product():
                self.of[_contents(buffers[0])].append(statement)
                needs += map(_contents, buffers[1:])
            case Foreign():
                needs += map(_contents, buffers)
                for buffer in statement.written:
                    self.of[_contents(buffer)].append(statement)
            case Service(command=Command.SNAPSHOT | Command.HAND_OUT):
                needs += map(_contents, buffers)
            case Rule():
                needs += [*statement.targets, *statement.block.yields, *free_variables([statement])]
                needs += [_contents(x.out) for x in statement.block.statements if _is_shadow(x)]
                needs += [_contents(x) for x in (*buffers, *statement.targets) if x.type == BUFFER]
            case If():
                for out, *sources in zip(
                    statement.outs, statement.then.yields, statement.otherwise.yields, strict=True
                ):
                    self.of[out] += sources
            case Loop():
                needs.append(statement.body.yields[0])
                carried = statement.outs[1:], statement.parameters, statement.args[1:], statement.body.yields[1:]
                for out, parameter, initial, following in zip(*carried, strict=True):
                    self.of[out].append(parameter)
                    self.of[parameter] += [initial, following, statement]


def _is_shadow(statement: Statement) -> bool:
    return isinstance(statement, Compute) and statement.name == "shadow"


def _kept(statements: Sequence[Statement], live: set[Hashable]) -> list[Statement]:
    def narrowed(block: Block, places: Sequence[int]) -> Block:
        return Block(_kept(block.statements, live), tuple(block.yields[i] for i in places))

    kept = []
    for statement in filter(live.__contains__, statements):
        if isinstance(statement, If):
            places = [i for i, out in enumerate(statement.outs) if out in live]
            outs = tuple(statement.outs[i] for i in places)
            statement = If(outs, statement.args, *(narrowed(block, places) for block in statement.blocks))
        elif isinstance(statement, Loop):
            places = [0, *(i for i, parameter in enumerate(statement.parameters, 1) if parameter in live)]
            statement = replace(
                statement,
                outs=tuple(statement.outs[i] for i in places),
                args=tuple(statement.args[i] for i in places),
                parameters=tuple(statement.parameters[i - 1] for i in places[1:]),
                body=narrowed(statement.body, places),
            )
        elif isinstance(statement, Rule):
            statement = replace(statement, block=narrowed(statement.block, range(len(statement.block.yields))))
        kept.append(statement)
    return kept
