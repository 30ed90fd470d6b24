"""Hashes a function together with all that it refers to, so that no edit is ever served a stale kernel.

Only the kinds of value that are listed here are understood. Any other, such as a function that Numba has compiled
already, stands for itself alone, and every hash that includes it is *local*: it means nothing to another process.
"""

import enum
import functools
import hashlib
import struct
import sys
import weakref
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from . import extensions, host
from .builtin import Builtin, OnArrays, Scalar, Shared
from .declarations import Declarations
from .references import globals_used, held_by, is_foreign, members_used, numbas_types, plain

_LOCAL = "<local>"
_LITERALS = {type(None), type(...), bool, int, str, bytes, slice, range}
_OUR_CLASSES = ("gradloom.engine.compiler.", "gradloom.engine.simd.", "gradloom.engine.errors")
_MEMOISED = type(functools.cache(int))

_known: "weakref.WeakKeyDictionary[FunctionType, str]" = weakref.WeakKeyDictionary()  # our own, which never change
_not_understood: dict[int, object] = {}  # kept alive, so that no other object gets the id


def content_digest(content: bytes) -> str:
    """A hash of bytes."""
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def digest(*parts: object) -> str:
    """A hash of values whose ``repr`` says all about them. It is local if any of them is."""
    text = repr(parts)
    return _LOCAL * (_LOCAL in text) + content_digest(text.encode())


def is_local(key: str) -> bool:
    """Whether a hash holds only in this process."""
    return key.startswith(_LOCAL)


def fingerprint(value: object) -> str:
    """A hash of a function or constant. Unless it is local, it is the same in every process."""
    return digest(_Reader().read(value, None))


def never_changes(value: object) -> bool:
    """Whether it is known by now that a value will always have the same fingerprint."""
    return value in _known if isinstance(value, FunctionType) else type(value) in _LITERALS


def _identity(value: object) -> str:
    _not_understood[id(value)] = value
    return f"{_LOCAL}{id(value)}"


def _name(value: object) -> str | None:
    """The name of a function or class that the toolchain's versions say all about."""
    home = getattr(value, "__module__", None) or "numpy"  # older NumPy's ufuncs do not say
    module, name = sys.modules.get(home), getattr(value, "__name__", "")
    is_ours = isinstance(value, type) and home.startswith(_OUR_CLASSES)
    is_found = getattr(module, "__dict__", {}).get(name) is value
    return f"{home}.{name}" if is_found and (is_ours or is_foreign(module)) else None


class _Reader:
    """Describes values as nested lists of strings. ``user`` is the code that may look up a module's members."""

    def __init__(self) -> None:
        self.seen: dict[object, str] = {}

    def read(self, value: Any, user: CodeType | None) -> object:
        kind = type(value)
        if kind in _LITERALS:
            return repr(value)
        if kind in (float, complex):
            return kind.__name__, struct.pack("dd", value.real, value.imag)
        if kind in (tuple, list, dict, set, frozenset):
            items = [self.read(item, user) for item in (value.items() if kind is dict else value)]
            return kind.__name__, sorted(items, key=repr) if kind in (set, frozenset) else items
        if kind is CodeType:
            return self._code(value)
        if isinstance(value, ModuleType):
            return self._module(value, user)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return kind.__name__, repr(value.dtype), value.shape, value.strides, content_digest(value.tobytes())
        if isinstance(value, np.dtype):
            return repr(value)
        if isinstance(value, enum.Enum):
            return self._class(kind), value.name, self.read(value.value, user)
        if isinstance(value, Scalar | OnArrays):
            return kind.__name__, self.read(tuple(value), user)
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return self._class(kind), self.read(tuple(value), user)
        return self._callable(value) if callable(value) else _identity(value)

    def _callable(self, value: Any) -> object:
        if extensions.is_overloaded(value):
            return _identity(value)
        if getattr(value, "__module__", None) == host.__name__:  # its answers are in every key
            return f"host.{value.__name__}"
        if isinstance(value, Builtin):
            return "builtin", self.read(value.define, None)
        if isinstance(value, Shared):
            return "shared", self.read(value.function, None)
        if isinstance(value, FunctionType) and not is_foreign(value):
            return self._function(value)
        if plain(value) is not value:
            signatures, variables, options = Declarations.of(value)
            return self._function(value.py_func), repr((signatures, variables)), self.read(options, None)
        if isinstance(value, _MEMOISED):
            return self.read(value.__wrapped__, None)
        if isinstance(value, getattr(numbas_types(), "Type", ())):
            return self._numba_type(value)
        return _name(value) or (self._class(value) if isinstance(value, type) else _identity(value))

    def _numba_type(self, value: Any) -> object:
        """The name says all about ``numba.float32``, but not about a jitclass's type."""
        name = value.name
        return ("numba", name) if vars(numbas_types()).get(name) is value else _identity(value)

    def _class(self, kind: Any) -> object:
        if issubclass(kind, enum.Enum):
            content: object = issubclass(kind, int), [(name, x.value) for name, x in kind.__members__.items()]
        elif issubclass(kind, tuple) and "_fields" in vars(kind):
            content = vars(kind)["_fields"], kind.__new__.__defaults__
        else:
            return _identity(kind)
        return kind.__module__, kind.__qualname__, self.read(content, None)

    def _code(self, code: CodeType) -> object:
        parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        return code.co_code, code.co_exceptiontable, parameters, names, self.read(code.co_consts, None)

    def _module(self, module: ModuleType, user: CodeType | None) -> object:
        if user is None:
            return module.__name__ if is_foreign(module) else _identity(module)
        key = module, id(user)
        if key not in self.seen:
            self.seen[key] = f"module {len(self.seen)}"
            members = members_used(module, user)
            if is_foreign(module):  # its submodules come and go with imports
                members = {name: x for name, x in members.items() if not isinstance(x, ModuleType)}
            self.seen[key] = digest(module.__name__, self.read(members, user))
        return self.seen[key]

    def _function(self, function: FunctionType) -> str:
        if found := _known.get(function) or self.seen.get(function):
            return found
        self.seen[function] = f"function {len(self.seen)}"  # in case it leads back to itself
        code = function.__code__
        found = digest(self._code(code), self.read((globals_used(function), held_by(function)), code))
        if is_local(found):  # what is not understood may have changed since a function just like this one was compiled
            found = digest(found, _identity(function))
        if function.__globals__.get("__name__", "").startswith("gradloom."):
            _known[function] = found
        self.seen[function] = found
        return found
