"""How a function joins the namespace: NumPy's own then dispatches to it, and its examples become tests.

An example is a call in which ``Numbers`` stand for arrays. The tests fill them with several dtypes and layouts, and
compare the result with that of NumPy's function of the same name, and the gradients with finite differences.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import numpy.typing as npt

from gradloom.engine.errors import BAD_INPUT, blame
from gradloom.engine.launch import Shape
from gradloom.ops.core import Call

F = TypeVar("F", bound=Callable[..., Any])
Values = npt.NDArray[Any]
_SUBMODULES = ("linalg", "fft", "special")


class Numbers(NamedTuple):
    """An array of an example, with values in a range. ``form`` makes them into what the function needs."""

    shape: Shape
    low: float = -2
    high: float = 2
    form: Callable[[Values], Values] | None = None


def _well_conditioned(a: Values) -> Values:
    return a + np.eye(*a.shape[-2:], dtype=a.dtype) * (4 * np.arange(1, a.shape[-1] + 1)).astype(a.dtype)


def _with_nan(a: Values) -> Values:
    return np.where(np.arange(a.size).reshape(a.shape) % 5 == 1, np.nan, a) if a.dtype.kind in "fc" else a


SCALAR, VECTOR, MATRIX, BLOCK = Numbers(()), Numbers((4,)), Numbers((3, 4)), Numbers((2, 3, 4))
SERIES, POSITIVE, EMPTY = Numbers((9,)), Numbers((3, 4), 1, 3), Numbers((0, 4))
SQUARE, SQUARES, TALL, WIDE = (Numbers(s, -1, 1, _well_conditioned) for s in ((3, 3), (2, 3, 3), (4, 3), (2, 3, 4)))
GAPPY = Numbers((3, 4), form=_with_nan)
MASK = np.array([[True, False, True, True], [False, False, True, False], [True, True, False, True]])


class Declared(NamedTuple):
    function: Callable[..., Any]
    examples: Sequence[Call]
    has_free_signs: bool = False  # whether its vectors are unique only up to a sign, or if complex a phase


DECLARED: dict[str, Declared] = {}  # by names such as "sum" and "linalg.norm"
OURS: dict[object, Callable[..., Any]] = {}  # by NumPy's function


def numpys(name: str) -> Any:
    """NumPy's function of such a name, or ``None``."""
    found: object = np
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def register(name: str, ours: Callable[..., Any], examples: Sequence[Call], has_free_signs: bool = False) -> None:
    DECLARED[name] = Declared(ours, examples, has_free_signs)
    if (theirs := numpys(name)) is not None:
        OURS[theirs] = ours


def declared_in(module: ModuleType) -> list[str]:
    """The public names under which a module has declared functions."""
    functions = {id(each.function) for each in DECLARED.values()}
    return [name for name, value in vars(module).items() if id(value) in functions and not name.startswith("_")]


def function(*examples: Call, name: str | None = None, has_free_signs: bool = False) -> Callable[[F], F]:
    """Declare a function. Its errors get its name."""

    def declare(defined: F) -> F:
        home, own_name = defined.__module__.rpartition(".")[2], name or defined.__name__
        full_name = f"{home}.{own_name}" if home in _SUBMODULES else own_name

        @functools.wraps(defined)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return defined(*args, **kwargs)
            except BAD_INPUT as error:
                raise blame(full_name, error) from None

        call.__name__ = call.__qualname__ = own_name.rpartition(".")[2]
        register(full_name, call, examples, has_free_signs)
        return cast(F, call)

    return declare
