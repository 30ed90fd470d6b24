"""The errors that gradloom raises. Each is an ``MXNetError`` and the fitting built-in."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

E = TypeVar("E", bound=BaseException)


class MXNetError(RuntimeError):
    """Base class of the library's errors."""

    place = ""  # the line of a compiled function that it comes from

    def __init__(self, cause: str = "", operator: str | None = None) -> None:
        RuntimeError.__init__(self, cause)
        self.operator = operator

    def __str__(self) -> str:
        cause = str(self.args[0])
        cause = f"{cause} (at {self.place})" if self.place else cause
        return f"{self.operator}: {cause}" if self.operator else cause


class BadValue(MXNetError, ValueError):
    """A wrong shape, option or value."""


class BadType(MXNetError, TypeError):
    """A wrong dtype, keyword or kind of argument."""


class GradientWouldBeLost(BadType):
    """A conversion would turn a recorded array into a constant."""


class BadIndex(MXNetError, IndexError):
    """An index outside its array."""


class BadAxis(BadValue, BadIndex, np.exceptions.AxisError):
    """An axis that the array lacks. As in NumPy, it is both a ValueError and an IndexError."""


class TooLarge(BadValue, OverflowError):
    """A number that a dtype cannot hold."""


class BadMatrix(BadValue, np.linalg.LinAlgError):
    """A matrix that has no such factors, or no inverse."""


class OutOfMemory(MXNetError, MemoryError):
    """An allocation that cannot be met."""


class Unsupported(MXNetError, NotImplementedError):
    """A part of MXNet that gradloom does not have."""


_COUNTERPARTS: dict[type[Exception], type[MXNetError]] = {
    np.linalg.LinAlgError: BadMatrix,
    np.exceptions.AxisError: BadAxis,
    ValueError: BadValue,
    OverflowError: TooLarge,
    TypeError: BadType,
    IndexError: BadIndex,
    MemoryError: OutOfMemory,
    NotImplementedError: Unsupported,
}
BAD_INPUT: tuple[type[Exception], ...] = (MXNetError, *_COUNTERPARTS)


def blame(operator: str, error: Exception) -> MXNetError:
    """Restate one of ``BAD_INPUT`` as an error of the operator that the user called."""
    if getattr(error, "_is_final", False):
        raise error  # from here, since the caller would drop its cause
    if isinstance(error, MXNetError):
        error.operator = operator
        return error
    kind = next(ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs))
    return kind(str(error), operator).with_traceback(error.__traceback__)


def final(error: E) -> E:
    """Mark an error as one that ``blame`` leaves alone, since it is not that of the operator it passes through."""
    vars(error)["_is_final"] = True
    return error


def placed(error: E, place: str) -> E:
    """Have an error name a line of a compiled function, which its traceback cannot."""
    if isinstance(error, MXNetError):
        error.place = error.place or place
    elif place:
        error.add_note(f"That was called at {place}.")
    return error


@contextlib.contextmanager
def users_code() -> Iterator[None]:
    """A scope whose exceptions reach the caller as they are, through any operators around it."""
    try:
        yield
    except Exception as error:
        final(error)
        raise
