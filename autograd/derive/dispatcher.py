"""``gradloom.njit``: Numba's ``njit``, whose function is an operator too."""

from typing import Any

import numba
from numba.core import registry

from .on_arrays import call_on_arrays, has_arrays
from .variants import derivable_of


class CPUDispatcher(registry.CPUDispatcher):  # type: ignore[misc]
    """It has the name of Numba's class, by which dispatchers are recognised without importing Numba."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if has_arrays(args, kwargs):
            return call_on_arrays(derivable_of(self), args, kwargs)
        return super().__call__(*args, **kwargs)


def _as_operator(dispatcher: Any) -> Any:
    dispatcher.__class__ = CPUDispatcher
    return dispatcher


def njit(*args: Any, **options: Any) -> Any:
    """``numba.njit``. On NumPy arrays the result is Numba's function.

    On gradloom's arrays it runs on the engine, is recorded, and works in a hybridized block. An argument that it
    writes is updated in place, with a gradient.
    """
    made = numba.njit(*args, **options)
    return (
        _as_operator(made)
        if isinstance(made, registry.CPUDispatcher)
        else lambda function: _as_operator(made(function))
    )
