"""What each known function, method and attribute is read as."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..context import Unreadable
from ..numbers import known_integer
from ..values import Value

F = TypeVar("F", bound=Callable[..., Value])

FUNCTIONS: dict[Any, Callable[..., Value]] = {}
METHODS: dict[str, Callable[..., Value]] = {}
ATTRIBUTES: dict[str, Callable[[Value], Value]] = {}
MAKING_LISTS: set[Any] = set()  # the functions that first take the origin of the list that they make


def stands_for(*functions: object, method: str | None = None) -> Callable[[F], F]:
    """Declare a function of values. Arguments that it has no parameters for leave the call to Numba."""

    def declare(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        if method:
            METHODS[method] = implementation
        return implementation

    return declare


def as_axis(axis: Value, ndim: int) -> int:
    """A constant axis, counted from the front."""
    found = known_integer(axis, "an axis")
    if not -ndim <= found < ndim:
        raise Unreadable(f"an array with {ndim} axes has no axis {found}")
    return found % ndim
