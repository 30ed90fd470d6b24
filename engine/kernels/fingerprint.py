"""Hashes a function together with all that it refers to, so that no edit is ever served a stale kernel."""

import hashlib
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .builtin import Builtin, Shared

_FOREIGN = {"numba", "llvmlite", "numpy", "cuda", *sys.stdlib_module_names}
_known: "weakref.WeakKeyDictionary[types.FunctionType, str]" = weakref.WeakKeyDictionary()


def digest(*parts: object) -> str:
    """A hash of values whose ``repr`` says all about them."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def global_names(code: types.CodeType) -> Iterator[str]:
    """The names that code and its inner functions may look up."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from global_names(constant)


def is_foreign(value: Any) -> bool:
    """Whether a module or function is from a library that Numba has its own version of, or that is Numba."""
    module = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None) or ""
    return module.partition(".")[0] in _FOREIGN


def is_own_module(value: Any) -> bool:
    """Whether this is a module whose members are specialised like any other helper, as in ``scalar.exp``."""
    return isinstance(value, types.ModuleType) and not is_foreign(value)


def members_used(module: types.ModuleType, code: types.CodeType) -> dict[str, Any]:
    """The members of a module that code may look up."""
    return {name: vars(module)[name] for name in global_names(code) if name in vars(module)}


def modules_used(referred: Iterable[tuple[str, Any]], code: types.CodeType) -> list[tuple[str, types.ModuleType]]:
    """The own modules among some named values, and those that code may reach through them, as in ``a.b.helper``."""
    found = [(name, value) for name, value in referred if is_own_module(value)]
    for _, module in found:
        found += [pair for pair in members_used(module, code).items() if is_own_module(pair[1]) and pair not in found]
    return found


def plain(value: Any) -> Any:
    """The Python function behind one that ``njit`` has wrapped; anything else as it is."""
    return value.py_func if type(value).__name__ == "CPUDispatcher" and not is_foreign(value) else value


def forget_all() -> None:
    """Hash every function afresh from now on, since something that one refers to may have changed."""
    _known.clear()


def fingerprint(value: Any, visiting: tuple[Any, ...] = ()) -> str:
    """A hash of a function or constant that is the same in every process."""
    value = plain(value)
    if isinstance(value, types.FunctionType):
        return f"{value.__module__}.{value.__qualname__}" if is_foreign(value) else _of_function(value, visiting)
    if isinstance(value, Builtin):
        return "builtin " + fingerprint(value.define, visiting)
    if isinstance(value, Shared):
        return "shared " + fingerprint(value.function, visiting)
    if hasattr(value, "cache_info"):  # the repr of a function under functools.cache holds its address
        return fingerprint(value.__wrapped__, visiting)
    if isinstance(value, types.CodeType):
        constants = [fingerprint(constant) for constant in value.co_consts]
        return digest(value.co_code, value.co_exceptiontable, value.co_names, value.co_argcount, constants)
    if isinstance(value, tuple | list):
        return digest([fingerprint(item, visiting) for item in value])
    if isinstance(value, dict):
        return fingerprint(list(value.items()), visiting)
    if isinstance(value, frozenset):
        return digest(sorted(map(repr, value)))
    if isinstance(value, np.ndarray):
        return digest(value.dtype, value.shape, value.tobytes())
    if isinstance(value, types.ModuleType):
        return value.__name__
    return repr(value)


def _of_function(function: types.FunctionType, visiting: tuple[Any, ...]) -> str:
    if function in visiting:
        return function.__name__
    if function not in _known:
        code, scope = function.__code__, function.__globals__
        referred = [(name, scope[name]) for name in global_names(code) if name in scope]
        referred += [(name, members_used(module, code)) for name, module in modules_used(referred, code)]
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = function.__defaults__, *(function.__kwdefaults__ or {}).items()
        _known[function] = fingerprint((code, referred, captured, *defaults), (*visiting, function))
    return _known[function]
