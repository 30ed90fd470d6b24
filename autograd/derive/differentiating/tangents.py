"""Forward derivatives. Each float that a change reaches gets a tangent, and each such buffer a twin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gradloom.engine.procedures.building import allocate, builder, cast, load, store, value_of
from gradloom.engine.procedures.syntax import (
    BUFFER,
    I64,
    NO_BUFFER,
    Allocate,
    Atom,
    Block,
    Compute,
    If,
    Load,
    Loop,
    Product,
    Statement,
    Store,
    Var,
)

from .flow import active_nodes, find_regions, node_of
from .slopes import moving_operands, share_of, times


class Direction:
    """The tangents along one change of the inputs."""

    def __init__(self, block: Block, seeds: Mapping[Atom, Atom], results: Sequence[Atom], level: int) -> None:
        self.active, self.tangents, self.level = active_nodes(block, seeds, results, level), dict(seeds), level

    def moves(self, x: Atom) -> bool:
        return node_of(x) in self.active

    def of(self, x: Atom) -> Atom:
        """A tangent or a twin."""
        return self.tangents.get(x, NO_BUFFER if x.type == BUFFER else cast(0, x.type))

    def after(self, statement: Statement) -> None:
        """Add what follows from a statement that holds no others."""
        args, of = statement.args, self.of
        match statement:
            case Compute() if self.moves(statement.out) and statement.out.is_float:
                self.tangents[statement.out] = self._change(statement)
            case Load() if self.moves(statement.out) and self.moves(args[0]):
                self.tangents[statement.out] = load(of(args[0]), args[1], statement.out.type)
            case Store() if self.moves(args[0]) and (args[2].is_float or args[2].type == BUFFER):
                store(of(args[0]), args[1], of(args[2]), statement.is_first)
            case Allocate() if self.moves(statement.out):
                self.tangents[statement.out] = allocate(args[0], True, statement.holds_buffers)
            case Product() if self.moves(args[3]):
                for moving in filter(lambda place: self.moves(args[place]), (7, 11)):
                    builder().add(
                        replace(statement, args=tuple(of(x) if i in (3, moving) else x for i, x in enumerate(args)))
                    )
            case _:
                for out in statement.outs:
                    if out.type == BUFFER and self.moves(out) and out not in self.tangents:
                        self.tangents[out] = allocate(builder().compute("nbytes", (out,), I64), is_zeroed=True)

    def _change(self, statement: Compute) -> Atom:
        if statement.name == "along":
            return self.of(statement.args[1])
        if statement.name == "pushed":
            return times(self.of(statement.args[1]), statement.args[0])
        moving = [i for i in moving_operands(statement) if statement.args[i] in self.tangents]
        shares = [cast(share_of(statement, i, self.of(statement.args[i])), statement.out.type) for i in moving]
        return sum(shares[1:], shares[0]) if shares else cast(0, statement.out.type)


def add_with_tangents(
    block: Block, seeds: Sequence[Mapping[Atom, Atom]], results: Sequence[Atom], level: int
) -> list[Direction]:
    """Add a block's statements, and those for its tangents along some changes, to what is being built."""
    find_regions(block)
    directions = [Direction(block, each, results, level) for each in seeds]
    _add_block(block.statements, directions)
    return directions


def _add_block(statements: Sequence[Statement], directions: Sequence[Direction]) -> None:
    for statement in statements:
        if isinstance(statement, If):
            carried = [(each, i) for each in directions for i, out in enumerate(statement.outs) if each.moves(out)]
            blocks = [_with_tangents(block, directions, carried) for block in statement.blocks]
            builder().add(If((*statement.outs, *_new_tangents(statement.outs, carried)), statement.args, *blocks))
        elif isinstance(statement, Loop):
            parameters = (statement.counter, *statement.parameters)  # in step with its outputs, arguments and yields
            carried = [(each, i) for each in directions for i, var in enumerate(parameters) if each.moves(var)]
            args = (*statement.args, *(each.of(statement.args[i]) for each, i in carried))
            more = _new_tangents(parameters, carried)
            body = _with_tangents(statement.body, directions, carried, is_loop=True)
            outs = (*statement.outs, *_new_tangents(statement.outs, carried))
            builder().add(Loop(outs, args, statement.counter, (*statement.parameters, *more), body))
        else:
            builder().add(_without_mark(statement, directions[0].level))
            for direction in directions:
                direction.after(statement)


def _without_mark(statement: Statement, level: int) -> Statement:
    """What says where this derivative comes from says nothing of the next."""
    if (
        isinstance(statement, Compute)
        and statement.name in ("along", "pushed")
        and value_of(statement.args[2]) == level
    ):
        return Compute(statement.outs, statement.args[:1], "copy" if statement.name == "along" else "stop")
    return statement


def _new_tangents(variables: Sequence[Var], carried: Sequence[tuple[Direction, int]]) -> list[Var]:
    made = [Var(variables[i].type) for _, i in carried]
    for (direction, i), tangent in zip(carried, made, strict=True):
        direction.tangents[variables[i]] = tangent
    return made


def _with_tangents(
    block: Block, directions: Sequence[Direction], carried: Sequence[tuple[Direction, int]], is_loop: bool = False
) -> Block:
    with builder().within(Block(), is_loop) as new:
        _add_block(block.statements, directions)
    new.yields = (*block.yields, *(direction.of(block.yields[i]) for direction, i in carried))
    return new
