"""What the nodes of one kind of call have in common, as far as ``routes`` needs to know it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from gradloom.ops.core import Spec

Route = Callable[..., dict[Any, Any] | None]

FIRST_WAIT, LONGEST_WAIT = 32, 1024  # in walks. A route costs about as much to write as it saves in so many


class Runner(Protocol):
    run: Any


class Leg(NamedTuple):
    """How a node's gradients come from one call of ``runner.run`` on the buffers of its heads and what it has saved."""

    runner: Runner | None  # None if it makes nothing
    made: Sequence[tuple[int, Spec, bool]]  # the parents whose gradient it returns, and whether that is uniform
    passed: Sequence[tuple[int, int]] = ()  # the parents whose gradient is an output's, with that output
    takes_heads_first: bool = False
    gives_tuple: bool = True


class Recipe:
    """It keeps the routes that start at its nodes. This class itself is that of nodes which only a walk can pass."""

    watched: Sequence[tuple[int, Spec]] = ()  # what a node has saved that others can overwrite, by its index

    def __init__(self) -> None:
        self.routes: list[Route] = []
        self.wait = self.walks_left = FIRST_WAIT

    def leg(self, heads: tuple[type, ...]) -> Leg | None:
        """For head gradients of some classes, if a walk has prepared one."""
        return None
