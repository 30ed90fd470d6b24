"""Names that kernel bodies may call, whose meaning depends on the device and the compute type."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..launch import DType


class Target(NamedTuple):
    """What a function is being compiled for."""

    device: str  # "cpu", "cuda" or "simulator"
    real: DType


class Builtin:
    """Declared by decorating a function from a ``Target`` to a plain function or to anything that Numba can call."""

    def __init__(self, define: Callable[[Target], Any]) -> None:
        self.define = define
        self.__name__ = define.__name__
        self.__doc__ = define.__doc__

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.__name__} can only be called from a kernel")


class Shared:
    """Marks a large helper that is compiled once and linked, not inlined into each kernel that calls it."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    def __call__(self, *args: Any) -> None:
        self.function(*args)


class Scalar(NamedTuple):
    """Marks a function of numbers that gives the same bits in whichever kernel it is.

    The compiler fuses no multiplication with an addition in it. Its integer literals take the compute type too, as
    float literals always do. ``real`` is that type, if it is not the kernel's.
    """

    function: Callable[..., Any]
    real: DType | None = None

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


class OnArrays(NamedTuple):
    """Marks a user's kernel body, which gets Numba's own arrays and keeps Numba's own arithmetic."""

    function: Callable[..., Any]
    has_range: bool  # whether it begins with start and stop
    read_only: tuple[bool, ...]  # for its first arguments
    checks_bounds: bool
    draws: bool  # whether the launch is over blocks, and first gives a key, their size and the count of items

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)
