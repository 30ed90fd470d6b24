"""Cuts a loop with a large tape into stretches of turns. Only the first one's tape is kept.

Of each other, the state at its start is saved, and the way back runs it again from there. A stretch may take as
much memory as all that has been kept, so both grow with the square root of the number of turns.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gradloom.engine.procedures.building import assign, builder, building, larger, serve, when, whole
from gradloom.engine.procedures.syntax import (
    BOOL,
    BUFFER,
    ENDLESS,
    I64,
    TRUE,
    ZERO,
    Atom,
    Block,
    Command,
    Foreign,
    If,
    Load,
    Loop,
    Statement,
    Store,
    Var,
    free_variables,
    walk,
)

from .flow import region_of, written_by

GENERATOR_BYTES = 2512  # of the part of its state that draws change


class Stretch(NamedTuple):
    """The loop over one stretch's turns, and the variables of the loop around it."""

    loop: Loop
    is_later: Atom  # than the first
    most_turns: Var
    limit: Var  # the bytes in use at which it stops
    snapshots: dict[Atom, Atom]
    inputs: set[Hashable]  # the regions that it gets from outside


def can_be_run_again(loop: Loop) -> bool:
    """Not if it prints or changes objects, or if lists lead it to buffers that cannot be named beforehand."""
    for statement in walk([loop]):
        moved = (*statement.outs, *statement.args[2:]) if isinstance(statement, Load | Store) else ()
        if any(x.type == BUFFER for x in moved) or (isinstance(statement, Foreign) and not statement.is_repeatable):
            return False
    return True


def generator_states() -> list[Atom]:
    """Buffers on those of this thread's two random generators in Numba."""
    addresses = (builder().compute(f"numba_get_{name}_random_state", (), I64) for name in ("np", "py"))
    return [serve(Command.BORROW, address, GENERATOR_BYTES, 0, gives=BUFFER) for address in addresses]


def with_stretches(block: Block, loops: Collection[Loop], least_bytes: int, found: dict[Loop, Stretch]) -> Block:
    """A block in which some loops are cut into stretches, which are added to ``found``. Regions must be known."""
    statements: list[Statement] = []
    for statement in block.statements:
        inner = [with_stretches(each, loops, least_bytes, found) for each in statement.blocks]
        if isinstance(statement, If):
            statements.append(If(statement.outs, statement.args, *inner))
        elif isinstance(statement, Loop) and statement in loops:
            with building() as built:
                stretch = _add_in_stretches(replace(statement, body=inner[0]), least_bytes)
            found[stretch.loop] = stretch
            statements += built.block.statements
        else:
            statements.append(replace(statement, body=inner[0]) if isinstance(statement, Loop) else statement)
    return Block(statements, block.yields)


def _like(variables: Sequence[Atom]) -> tuple[Var, ...]:
    return tuple(Var(x.type, region_of(x)) for x in variables)


def _add_in_stretches(loop: Loop, least_bytes: int) -> Stretch:
    every, total = list(walk([loop])), loop.args[0]
    written = {region_of(buffer) for statement in every for buffer in written_by(statement)}
    generators = generator_states() if any(isinstance(each, Foreign) and each.draws for each in every) else []
    at_start = serve(Command.LIVE_BYTES)
    number, done, carried = Var(I64), Var(I64), _like(loop.parameters)
    with builder().within(Block(), is_loop=True) as outer:
        is_later, count, limit = number > 0, Var(I64), Var(I64)
        given = [x for x in (*free_variables([replace(loop, args=())]), *carried) if x.type == BUFFER]
        changing = [*(x for x in given if x.region in written), *generators]
        snapshots: dict[Atom, Atom] = {x: serve(Command.SNAPSHOT, x, whole(is_later), gives=BUFFER) for x in changing}
        mark, in_use = serve(Command.MARK), serve(Command.LIVE_BYTES)
        assign(count, total - done)
        assign(limit, in_use + larger(in_use - at_start, least_bytes))
        turn, goes_on = Var(I64), loop.body.yields[0]
        with builder().within(Block(), is_loop=True) as body:
            assign(loop.counter, done + turn)
            body.statements += loop.body.statements
            has_room = serve(Command.LIVE_BYTES) <= limit
            body.yields = (goes_on & has_room, goes_on, *loop.body.yields[1:])
        turns, is_unfinished, results = Var(I64), Var(BOOL), _like(loop.parameters)
        inner = Loop(
            (turns, is_unfinished, *results), (count, TRUE, *carried), turn, (Var(BOOL), *loop.parameters), body
        )
        builder().add(inner)
        when(is_later, lambda: serve(Command.DROP, mark))
        outer.yields = (is_unfinished & (done + turns < total), done + turns, *results)
    builder().add(Loop((Var(I64), *loop.outs), (ENDLESS, ZERO, *loop.args[1:]), number, (done, *carried), outer))
    return Stretch(inner, is_later, count, limit, snapshots, {x.region for x in given})
