"""What each thread is doing. ``autograd`` and ``graph`` fill these slots, so nothing here imports them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from .array import Array
    from .primitive import Plan


class Recorder(Protocol):
    """Is told of each primitive once it has been pushed or traced."""

    def record(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        """Note a call."""

    def check_overwrite(self, target: Array) -> None:
        """Raise if an array may not be given new contents that depend on recorded ones."""


class Tracer(Protocol):
    """Takes primitives in place of the engine."""

    def trace(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array]:
        """Stand-ins for the outputs."""

    def assign(self, target: Array, value: Array) -> None:
        """Note a write to an existing array."""

    def random_key(self) -> int:
        """A stand-in for a key that is drawn at each run."""


class State(threading.local):
    """This thread's modes."""

    recorder: Recorder | None = None
    tracer: Tracer | None = None
    training = False
    operator: str | None = None  # the outermost one that is being called, which errors name


state = State()
