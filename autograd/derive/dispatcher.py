"""``gradloom.njit``: Numba's ``njit``, whose function is an operator too."""

import collections
import contextlib
import functools
import threading
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numba

from gradloom.engine.compiler import internals
from gradloom.engine.compiler.references import globals_read, is_foreign, members_used

from .on_arrays import call_on_arrays, has_arrays
from .variants import derivable_of

_lock = threading.Lock()
_lent: collections.Counter[object] = collections.Counter()  # Numba's dispatchers, by the scopes that use each
_globals_read = functools.lru_cache(maxsize=1024)(globals_read)  # each uncompiled call of a transform looks


class CPUDispatcher(internals.CPUDispatcher):
    """It has the name of Numba's class, by which dispatchers are recognised without importing Numba."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if has_arrays(args, kwargs):
            return call_on_arrays(derivable_of(self), args, kwargs)
        return super().__call__(*args, **kwargs)


def _as_operator(dispatcher: Any) -> Any:
    dispatcher.__class__ = CPUDispatcher
    return dispatcher


def as_operators(function: object) -> contextlib.AbstractContextManager[bool]:
    """A scope in which the Numba functions that a function names take gradloom's arrays. Says if there are any."""
    dispatchers = set(_dispatchers_behind(function, set()))
    return _lending(dispatchers) if dispatchers else contextlib.nullcontext(False)


@contextlib.contextmanager
def _lending(dispatchers: set[object]) -> Iterator[bool]:
    with _lock:
        ours = [_as_operator(each) for each in dispatchers if each in _lent or type(each) is internals.CPUDispatcher]
        _lent.update(ours)
    try:
        yield True
    finally:
        with _lock:
            _lent.subtract(ours)
            for dispatcher in [each for each in ours if not _lent[each]]:
                dispatcher.__class__ = internals.CPUDispatcher
                del _lent[dispatcher]


def _dispatchers_behind(value: object, seen: set[int], code: CodeType | None = None) -> Iterator[object]:
    if isinstance(value, internals.CPUDispatcher):
        yield value
    elif isinstance(value, ModuleType) and code and value.__name__.partition(".")[0] != "gradloom":
        for member in members_used(value, code).values():
            yield from _dispatchers_behind(member, seen)
    elif isinstance(value, functools.partial | MethodType):
        yield from _dispatchers_behind(value.func if isinstance(value, functools.partial) else value.__func__, seen)
    elif isinstance(value, FunctionType) and id(value) not in seen and not _is_library(value):
        seen.add(id(value))
        named = map(value.__globals__.get, _globals_read(value.__code__))
        for part in (*named, *_captured(value), *(value.__defaults__ or ())):
            yield from _dispatchers_behind(part, seen, value.__code__)


def _is_library(function: FunctionType) -> bool:
    return function.__globals__.get("__name__", "").startswith("gradloom.") or is_foreign(function)


def _captured(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not set yet
            yield cell.cell_contents


def njit(*args: Any, **options: Any) -> Any:
    """``numba.njit``. On NumPy arrays the result is Numba's function.

    On gradloom's arrays it runs on the engine, is recorded, and works in a hybridized block. An argument that it
    writes is updated in place, with a gradient.
    """
    made = numba.njit(*args, **options)
    if internals.config.DISABLE_JIT:  # Numba gives back the plain function, which takes any arrays
        return made
    return (
        _as_operator(made)
        if isinstance(made, internals.CPUDispatcher)
        else lambda function: _as_operator(made(function))
    )
