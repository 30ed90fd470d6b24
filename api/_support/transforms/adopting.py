"""How the transforms take NumPy's arrays and Numba's functions, and how they say that they could not trace one."""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.errors import BadType
from gradloom.ops.core import Array, ops, state
from gradloom.ops.core.nesting import leaves_of, mapped
from gradloom.ops.core.unknown import NeedsValues

Function = Callable[..., Any]
OURS = (Array, xp.ndarray)


class NotCompiled(UserWarning):
    """A function could not be traced. Its results are right, but it runs operator by operator."""


def is_numbas(f: Function) -> bool:
    return hasattr(f, "py_func") or getattr(f, "is_numbas", False)


def as_operator(f: Function) -> Function:
    """A function that takes our arrays, even if it is Numba's."""
    if not is_numbas(f):
        return f
    from gradloom.autograd.derive.on_arrays import call_on_arrays
    from gradloom.autograd.derive.variants import derivable_of

    return lambda *args, **kwargs: call_on_arrays(derivable_of(f), args, kwargs)


def numbas_as_operators(f: Function) -> AbstractContextManager[bool]:
    """For ``lambda x: loss(x, data)``. A program without Numba functions need not import Numba."""
    if "numba" not in sys.modules:
        return nullcontext(False)
    from gradloom.autograd.derive.dispatcher import as_operators

    return as_operators(f)


def on_our_arrays(f: Function, caller: str) -> Function:
    """Both of those."""
    if not callable(f):
        raise BadType(f"it takes a function, not {type(f).__name__}", caller)
    operator = as_operator(f)

    def function(*args: Any, **kwargs: Any) -> Any:
        with numbas_as_operators(operator):
            return operator(*args, **kwargs)

    return function


def is_numpys(x: object) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "biufc"


def objects_in(nest: Any) -> list[Any]:
    """The leaves that are no arrays, and so reach a function as they are."""
    return [x for x in leaves_of(nest) if not isinstance(x, OURS) and not is_numpys(x)]


class Company:
    """The kinds of array among a call's arguments, which decide those of its other arrays and of its results."""

    def __init__(self, leaves: Iterable[Any]) -> None:
        given = list(leaves)
        self.ndarrays = [x for x in given if isinstance(x, Array)]  # NDArrays, real or traced
        has_wrappers = any(isinstance(x, xp.ndarray) for x in given)
        self.is_mxnets = bool(self.ndarrays) and not has_wrappers
        is_inner = state.recorder is not None or state.tracer is not None  # its results may be differentiated
        self.is_numpys = any(map(is_numpys, given)) and not (self.ndarrays or has_wrappers or is_inner)

    def adopted(self, x: Any) -> Any:
        """One of our arrays for NumPy's, and anything else as it is."""
        if not is_numpys(x):
            return x
        return ops._array(x, self.ndarrays[0].context, x.dtype) if self.is_mxnets else xp.asarray(x)

    def handed_out(self, nest: Any) -> Any:
        return as_numpy(nest) if self.is_numpys else nest


def as_numpy(nest: Any) -> Any:
    """Results with NumPy's arrays for ours. Functions among them give such results too."""

    def convert(x: Any) -> Any:
        if isinstance(x, OURS):
            return x.asnumpy()[()]
        return (lambda *args: as_numpy(x(*args))) if callable(x) else x

    return mapped(convert, nest)


def warn_not_compiled(caller: str, f: Function, reason: NeedsValues) -> None:
    """Within another trace it is left to that one, which the same cause may well stop too."""
    if state.tracer is not None:
        return
    frames = [frame for frame, _ in traceback.walk_tb(reason.__traceback__)]
    lines = [line for _, line in traceback.walk_tb(reason.__traceback__)]
    ours = [frame.f_globals.get("__name__", "").startswith(("gradloom.", "contextlib")) for frame in frames]
    place = [
        f" (at {frame.f_code.co_filename}:{line})"
        for frame, line, skip in zip(frames, lines, ours, strict=True)
        if not skip
    ]
    warnings.warn(
        f"{caller}: {getattr(f, '__name__', type(f).__name__)} runs operator by operator, because {reason.args[0]}"
        f"{''.join(place[-1:])}",
        NotCompiled,
        stacklevel=3,
    )
