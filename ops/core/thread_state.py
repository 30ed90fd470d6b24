"""What each thread is doing. ``autograd`` and ``graph`` fill these slots, so nothing here imports them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self, TypedDict, Unpack

from gradloom.engine import profile
from gradloom.engine.errors import users_code

from .array import Array
from .plan import Plan
from .unknown import TracedNumber


class Recorder(Protocol):
    """Is told of each primitive once it has been pushed or traced."""

    def record(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        """Note a call."""

    def check_overwrite(self, target: Array) -> None:
        """Raise if an array may not be given new contents that depend on recorded ones."""

    def check_escape(self, array: Array, route: str) -> None:
        """Raise if a gradient would be lost when an array's values leave the library."""


class Tracer(Protocol):
    """Takes primitives in place of the engine."""

    began: int  # the engine's clock
    notes: dict[object, bool]  # what its effects will have changed so far, for those who would look at that

    def stand_ins(self, inputs: Sequence[Any]) -> list[Any]:
        """A call's inputs, with a stand-in for each real array."""

    def trace(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array]:
        """Note a call on stand-ins, and give those of its outputs."""

    def assign(self, target: Array, value: Array, is_recorded: bool) -> None:
        """Note a write to an existing array."""

    def numbers(self, source: Callable[[], Sequence[float]], kinds: Sequence[type]) -> list[TracedNumber]:
        """Stand-ins for the numbers that a function gives. It is called at each run, and not now."""

    def effect(self, action: Callable[[], object]) -> None:
        """Note something that Python does at each run, and not now. It keeps its turn among those ``numbers``."""

    def depends_on(self, is_current: Callable[[], bool]) -> None:
        """Note that the trace holds only for as long as a test passes."""

    def values_of(self, array: Any) -> Any:
        """A constant's values, as NumPy's array. For any other array it raises ``NeedsValues``."""

    def give_up(self, reason: str) -> None:
        """Raise unless shapes are all that is wanted, since what follows cannot be replayed."""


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
    """This thread's modes. ``modes`` changes them."""

    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self.tracer: Tracer | None = None
        self.observer: Observer | None = None
        self.training = False
        self.operator: str | None = None  # the outermost one that is being called, which errors name


state = State()


class _Changes(TypedDict, total=False):
    recorder: Recorder | None
    tracer: Tracer | None
    observer: Observer | None
    training: bool
    operator: str | None


class modes:
    """A ``with`` scope in which some of this thread's modes have other values. It may be entered again and again."""

    __slots__ = ("_changes", "_earlier")

    def __init__(self, **changes: Unpack[_Changes]) -> None:
        self._changes = changes
        self._earlier: Any = None  # the modes when it was last entered, and then the same for the time before

    def __enter__(self) -> None:
        active = state.__dict__
        self._earlier = active.copy(), self._earlier
        active |= self._changes
        if type(state) is not State:  # the profiler's, which watches what is assigned to it
            state.operator = active["operator"]

    def __exit__(self, kind: object, exception: object, traceback: object) -> None:
        active, (earlier, self._earlier) = state.__dict__, self._earlier
        for name in self._changes:
            active[name] = earlier[name]
        if type(state) is not State:
            state.operator = active["operator"]


def for_real() -> modes:
    """A scope whose operators run at once and unseen, whatever is being traced, recorded or observed."""
    return modes(tracer=None, recorder=None, observer=None)


@contextlib.contextmanager
def as_user(name: str, training: bool) -> Iterator[None]:
    """A scope for a user's method inside an operator: it is not recorded, and its exceptions pass unchanged."""
    with modes(recorder=None, operator=None, training=training), users_code(), profile.span(name):
        yield
