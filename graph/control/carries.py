"""What both kinds of loop do with the arrays that pass from turn to turn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradloom.autograd.closures import Function, closure_of
from gradloom.ops.core import Array, store
from gradloom.ops.core.body import Body, Flags, input_for
from gradloom.ops.core.spec import Spec


class Turn(NamedTuple):
    """A loop's body and operands. The outer arrays that it writes are carried too, after the function's own carries.

    The operands are the carries, the stacks, what all turns share, and then ``keys`` random keys.
    """

    body: Body
    operands: list[Any]
    carried: int
    keys: int
    targets: list[Array]

    def finish(self, outputs: Sequence[Array]) -> list[Array]:
        """Make the writes, and give the function's own outputs."""
        own = self.carried - len(self.targets)
        if self.targets:
            store(list(outputs[own : self.carried]), self.targets)
        return [*outputs[:own], *outputs[self.carried :]]


def traced_turn(
    function: Function, carries: Sequence[Array], stacks: Sequence[Array], shared: Sequence[Any], keys: Sequence[Any]
) -> Turn:
    """The function takes those four, with a row of each stack, and gives the next carries and then any rows."""
    rows = [Spec(x.shape[1:], x.spec.dtype, x.context, x.spec.mask) for x in stacks]
    closure = closure_of(function, [*map(input_for, carries), *rows, *map(input_for, (*shared, *keys))])
    given, drawn = [*carries, *stacks, *shared, *keys], closure.new_keys()
    operands, count = [*given, *closure.free, *drawn], len(closure.body.specs) - len(closure.written)
    writes = {i: output for output, i in enumerate(closure.written, count) if i >= len(given)}
    first = [*range(len(carries)), *writes]
    last = [*range(len(given) - len(keys), len(given)), *range(len(operands) - len(drawn), len(operands))]
    order = [*first, *sorted(set(range(len(operands))) - {*first, *last}), *last]
    body = closure.body.selected(order, [*range(len(carries)), *writes.values(), *range(len(carries), count)])
    return Turn(body, [operands[i] for i in order], len(first), len(last), [operands[i] for i in writes])


def settled(flags: Flags, carried: int, after_a_turn: Callable[[Flags], Flags]) -> list[bool]:
    """Flags that spread through the carries, once no number of turns would set more of them."""
    flags = list(flags)
    while (spread := list(map(max, flags[:carried], after_a_turn(flags)))) != flags[:carried]:
        flags[:carried] = spread
    return flags


def needed_by(body: Body, outputs: Flags, carried: int, by_gradient: bool = False) -> tuple[list[bool], list[bool]]:
    """The inputs that some of a loop's outputs depend on, and the body's outputs through which they do."""
    outputs = settled(outputs, carried, lambda flags: body.behind(flags, by_gradient))
    return [*outputs[:carried], *body.behind(outputs, by_gradient)[carried:]], outputs


def places_of(flags: Flags) -> list[int]:
    """The places of the flags that are set."""
    return [i for i, flag in enumerate(flags) if flag]
