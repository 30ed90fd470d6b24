"""What each thread is doing. ``autograd`` and ``graph`` fill these slots, so nothing here imports them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

from gradloom.engine import profile
from gradloom.engine.errors import users_code

if TYPE_CHECKING:
    from .array import Array
    from .primitive import Plan


class Recorder(Protocol):
    """Is told of each primitive once it has been pushed or traced."""

    def record(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        """Note a call."""

    def check_overwrite(self, target: Array) -> None:
        """Raise if an array may not be given new contents that depend on recorded ones."""


class Tracer:
    """Takes primitives in place of the engine. By default it refuses all that is not a plain call."""

    keeps_fused = False  # whether a fused function reaches it as one primitive

    def trace(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array]:
        """Stand-ins for the outputs."""
        raise NotImplementedError

    def assign(self, target: Array, value: Array) -> None:
        """Note a write to an existing array."""
        raise TypeError("an array cannot be written here")

    def random_key(self) -> int:
        """A stand-in for a key that is drawn at each run."""
        raise TypeError("random numbers cannot be drawn here")

    def give_up(self, reason: str) -> None:
        """Raise unless shapes are all that is wanted, since what follows cannot be replayed."""
        raise TypeError(f"{reason}, so it cannot be used here")


class Observer:
    """Watches real calls within a ``with`` scope. Each method passes the news on to the scope around it."""

    outer: Observer | None = None
    sees_primitives = False  # whether cached graphs must be taken apart for it

    def __enter__(self) -> Self:
        self.outer, state.observer = state.observer, self
        self.sees_primitives |= bool(self.outer and self.outer.sees_primitives)
        return self

    def __exit__(self, *exception: object) -> None:
        state.observer = self.outer

    def called(self, inputs: Sequence[Any], outputs: Sequence[Array], name: str) -> None:
        """A primitive or a cached graph has been pushed and recorded."""
        if self.outer:
            self.outer.called(inputs, outputs, name)

    def will_write(self, target: Array) -> None:
        """An existing array is about to be written."""
        if self.outer:
            self.outer.will_write(target)

    def differentiated(self, node: Any, gradients: Sequence[Any]) -> None:
        """A node of the tape has given its inputs' gradients."""
        if self.outer:
            self.outer.differentiated(node, gradients)

    def random_key(self, draw: Callable[[], int]) -> int:
        """The key for a random operator."""
        return self.outer.random_key(draw) if self.outer else draw()


class State(threading.local):
    """This thread's modes."""

    recorder: Recorder | None = None
    tracer: Tracer | None = None
    observer: Observer | None = None
    training = False
    operator: str | None = None  # the outermost one that is being called, which errors name


state = State()


@contextlib.contextmanager
def as_user(name: str, training: bool) -> Iterator[None]:
    """A scope for a user's method inside an operator: it is not recorded, and its exceptions pass unchanged."""
    outer = state.recorder, state.operator, state.training
    state.recorder, state.operator, state.training = None, None, training
    try:
        with users_code(), profile.span(name):
            yield
    finally:
        state.recorder, state.operator, state.training = outer
