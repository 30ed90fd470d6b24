"""What a function meets when it is traced, and so cannot know its inputs' values."""

from collections.abc import Callable
from typing import NoReturn

from gradloom.engine.errors import MXNetError
from gradloom.engine.launch import DType

from .dtypes import REAL


class NeedsValues(MXNetError):
    """A function does something that a graph cannot replay, so it has to be called each time."""


class NotYet(NeedsValues):
    """A function has something to set up on real arrays. Once it has been called, it can be traced."""


class TracedNumber:
    """Stands for a number that changes from run to run. It can only be handed to primitives."""

    __slots__ = ()
    kind: type[int] | type[float]


class TracedInt(TracedNumber):
    __slots__ = ()
    kind = int


class TracedFloat(TracedNumber):
    __slots__ = ()
    kind = float


class NumberArgument(TracedNumber):
    """A number of which the trace knows the present value, and from which others can be worked out at each run."""

    __slots__ = ()

    def stand_in(self, kind: type[int] | type[float], whole_dtype: DType | None) -> TracedNumber | float:
        """What a step takes for it: a number of a kind, and an element of the dtype if there is one."""
        raise NotImplementedError

    def latest(self) -> float:
        """Its value in the run that is being pushed."""
        raise NotImplementedError


def latest(number: float) -> float:
    """A number's value in the present run, for a trace's effect."""
    return number.latest() if isinstance(number, NumberArgument) else number


def traced_number(kind: type[int] | type[float]) -> TracedNumber:
    """A new stand-in."""
    return TracedInt() if kind is int else TracedFloat()


def _refuse(self: TracedNumber) -> NoReturn:
    raise NeedsValues("Python computes with a number that is not known yet")


def _refuse_with_number(self: TracedNumber, other: object) -> object:
    return _refuse(self) if isinstance(other, (TracedNumber, *REAL)) else NotImplemented  # an array then takes over


_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
_REFUSALS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(["bool", "int", "float", "index", "neg", "abs"], _refuse),
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge", *_ARITHMETIC], _refuse_with_number),
    **dict.fromkeys([f"r{name}" for name in _ARITHMETIC], _refuse_with_number),
}
for _name, _method in _REFUSALS.items():
    setattr(TracedNumber, f"__{_name}__", _method)
