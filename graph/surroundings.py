"""What a function can read besides its arguments: globals, captured variables, attributes and containers.

A plan has their values built in, so it holds only while they are the same. They are found by the names in the user's
code, from function to function. Installed packages are taken not to change.
"""

from __future__ import annotations

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from gradloom.engine.compiler.references import globals_read, is_foreign
from gradloom.ops.core.caching import exact_key
from gradloom.ops.core.dtypes import REAL

MISSING = object()  # what a place holds before it is set
_CALLED = {
    "__call__",
    "forward",
    "hybrid_forward",
    "__wrapped__",
    "_children",
}  # the library's own ways to a user's code
_NUMPYS_GENERATORS = np.random.Generator, np.random.RandomState


class Place:
    """An item of a dict or a list, or a captured variable."""

    __slots__ = ("holder", "key")

    def __init__(self, holder: Any, key: Any = None) -> None:
        self.holder, self.key = holder, key

    def get(self) -> Any:
        try:
            return self.holder.cell_contents if type(self.holder) is CellType else self.holder[self.key]
        except (LookupError, ValueError):
            return MISSING

    def set(self, value: Any) -> None:
        holder = self.holder
        if value is not MISSING:
            setattr(holder, "cell_contents", value) if type(holder) is CellType else holder.__setitem__(self.key, value)
        elif self.get() is not MISSING:
            delattr(holder, "cell_contents") if type(holder) is CellType else holder.__delitem__(self.key)

    def is_at(self, other: Place) -> bool:
        return self.holder is other.holder and self.key == other.key


def _is_users(scope: dict[str, Any]) -> bool:
    """Whether a module's globals are those of the user's own code."""
    name = scope.get("__name__") or ""
    is_installed = "site-packages" in (scope.get("__file__") or "") and name != "__main__"
    return not is_installed and name.partition(".")[0] != "gradloom" and not is_foreign(sys.modules.get(name))


@functools.cache
def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or _is_users(vars(module))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # as in getattr(self, "rate")
            yield constant


def _is_same(new: object, old: object) -> bool:
    return new is old or (isinstance(old, (*REAL, str)) and type(new) is type(old) and exact_key(new) == exact_key(old))


def _bytes_of(array: np.ndarray[Any, Any]) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class Surroundings:
    """The surroundings of some functions and objects as they are now, less the places that are left out."""

    def __init__(self, roots: Sequence[object], left_out: Sequence[Place]) -> None:
        self._left_out = left_out
        self._places: list[tuple[Place, Any]] = []
        self._containers: list[tuple[Any, Any]] = []  # each with a copy
        self._contents: list[tuple[Place | None, Any, bytearray]] = []  # of NumPy's arrays
        self._scopes: list[tuple[dict[str, Any], set[str]]] = []  # globals and attributes, with the names they have
        self._generators: list[Any] = [random, np.random]
        self._names, self._seen = set(_CALLED), set[object]()
        self._objects: list[tuple[dict[str, Any], bool]] = []  # their members, and whether those are watched
        pending: list[tuple[Place | None, object]] = [(None, root) for root in roots]
        while pending:
            while pending:
                pending += self._look_at(*pending.pop())
            for members, is_watched in self._objects:  # more code may have named more of them
                pending += self._members(members, self._names & members.keys(), is_watched)
        self._states = list(map(_state_of, self._generators))

    def _members(self, holder: Any, keys: Any, is_watched: bool = True) -> Iterator[tuple[Place | None, object]]:
        for key in keys:
            place = Place(holder, key)
            if (id(holder), key) not in self._seen and not any(map(place.is_at, self._left_out)):
                self._seen.add((id(holder), key))
                value = place.get()
                if is_watched:
                    self._places.append((place, value))
                yield place if is_watched else None, value

    def _look_at(self, place: Place | None, value: Any) -> Iterator[tuple[Place | None, object]]:
        if isinstance(value, (*REAL, str, bytes)) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, FunctionType):
            yield from self._look_into(value)
        elif isinstance(value, list | dict):
            self._containers.append((value, value.copy()))
            yield from self._members(value, range(len(value)) if isinstance(value, list) else list(value))
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.dtype.kind in "biufc":
                self._contents.append((place, value, bytearray(_bytes_of(value))))
        elif isinstance(value, (*_NUMPYS_GENERATORS, random.Random)):
            self._generators.append(value)
        elif parts := _parts_of(value):
            yield from ((None, part) for part in parts)
        elif isinstance(value, type):
            self._objects += [(vars(kind), True) for kind in value.__mro__ if _is_users_class(kind)]  # type: ignore[misc]
        elif isinstance(members := getattr(value, "__dict__", None), dict):
            is_ours = type(value).__module__.startswith("gradloom.")
            if _is_users(members) if isinstance(value, ModuleType) else True:
                self._objects.append((members, not is_ours))
                self._scopes += [] if is_ours else [(members, set(members))]
            yield None, type(value)

    def _look_into(self, function: FunctionType) -> Iterator[tuple[Place | None, object]]:
        """A library's function is looked into only for what it has wrapped."""
        scope, is_users = function.__globals__, _is_users(function.__globals__)
        for cell in function.__closure__ or ():
            yield from self._members(cell, [None], is_users)
        if is_users:
            self._names.update(_names_in(function.__code__))
            self._scopes.append((scope, set(scope)))
            yield from self._members(scope, [name for name in globals_read(function.__code__) if name in scope])
            yield None, (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())

    def are_current(self) -> bool:
        """Whether nothing has changed. Every call asks this."""
        for place, old in self._places:
            if (new := place.get()) is not old and not _is_same(new, old):
                return False
        for container, copy in self._containers:
            if len(container) != len(copy):
                return False
        return not self._contents or all(saved == _bytes_of(array) for _, array, saved in self._contents)

    def changed(self) -> list[tuple[Place, Any]]:
        """The places that hold something else, each with what it held."""
        found = [(place, old) for place, old in self._places if not _is_same(place.get(), old)]
        found += [(place, array) for place, array, saved in self._contents if place and saved != _bytes_of(array)]
        scopes = {id(scope): (scope, names) for scope, names in self._scopes}.values()
        return found + [(Place(scope, name), MISSING) for scope, names in scopes for name in scope.keys() - names]

    def resized(self) -> list[Any]:
        """The lists and dicts that have gained or lost items."""
        return [container for container, copy in self._containers if len(container) != len(copy)]

    def have_drawn(self) -> bool:
        """Whether a generator of Python's or NumPy's has given random numbers."""
        return list(map(repr, map(_state_of, self._generators))) != list(map(repr, self._states))

    def accept_changes(self) -> None:
        """Stop watching what the function itself has changed, such as a count of its calls."""
        resized = set(map(id, self.resized()))
        self._places = [(p, old) for p, old in self._places if _is_same(p.get(), old) and id(p.holder) not in resized]
        self._containers = [pair for pair in self._containers if id(pair[0]) not in resized]
        self._contents = [each for each in self._contents if each[2] == _bytes_of(each[1])]
        self._scopes, self._objects, self._seen = [], [], set()

    def undo_changes(self) -> None:
        """Put everything back, so that the function can be called again as if for the first time."""
        for container, copy in self._containers:
            if len(container) != len(copy):
                container.clear()
                container.extend(copy) if isinstance(container, list) else container.update(copy)
        for place, old in self.changed():
            with contextlib.suppress(AttributeError):  # a class's own members cannot be set this way
                place.set(old)
        for _, array, saved in self._contents:
            if saved != _bytes_of(array):
                array[...] = np.frombuffer(saved, array.dtype).reshape(array.shape)
        if self.have_drawn():
            for generator, state in zip(self._generators, self._states, strict=True):
                _setter_of(generator)(state)


def _parts_of(value: object) -> Sequence[object]:
    """What something holds that cannot change."""
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, BuiltinMethodType):
        return (value.__self__,)
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    return value if isinstance(value, tuple) else ()


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if not hasattr(generator, "get_state"):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    name, words, *rest = generator.get_state()
    return name, words.tolist(), *rest


def _setter_of(generator: Any) -> Callable[[Any], object]:
    if isinstance(generator, np.random.Generator):
        return functools.partial(setattr, generator.bit_generator, "state")
    if isinstance(generator, random.SystemRandom):
        return id
    return generator.set_state if hasattr(generator, "set_state") else generator.setstate
