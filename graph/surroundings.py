"""What a function can read besides its arguments: globals, captured variables, attributes and containers.

A plan has their values built in, so it holds only while they are the same. They are found by the names in the user's
code, from function to function. Installed packages are taken not to change.
"""

from __future__ import annotations

import contextlib
import functools
import io
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    NoneType,
)
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.compiler.references import globals_read, is_foreign
from gradloom.ops.core import Array
from gradloom.ops.core.caching import exact_key
from gradloom.ops.core.dtypes import REAL
from gradloom.ops.core.nesting import leaves_of, mapped
from gradloom.ops.core.trace import Traced
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.core.wrapper import Wrapper

from .places import MISSING, Captured, ClassMember, InContext, Place, Slotted

_CALLED_BY_US = {"__call__", "forward", "hybrid_forward", "__wrapped__", "_children"}
_NEVER_COMPUTE = {"__init__", "__post_init__", "__repr__", "__str__", "__del__"}
_READ_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}
_ADVANCE = {"next", "__next__", "send"}
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_STATE = (*REAL, complex, str, NoneType, np.generic, np.ndarray, Array, Wrapper)

Found = Iterator[tuple[Place | None, object]]
"""Values to look at, each with its place if that is watched."""


class _Attributes(NamedTuple):
    """Those of one object, by their names."""

    places: Mapping[str, Place]
    are_watched: bool
    always_read: Iterable[str] = ()  # though no code names them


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


def _traced_in(nest: Any) -> int:
    leaves = leaves_of(list(nest) if isinstance(nest, deque | set) else nest)
    return sum(isinstance(x._memory() if isinstance(x, Wrapper) else x, Traced) for x in leaves)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("gradloom.")


class Surroundings:
    """The surroundings of some functions and objects as they are now, less the places that are left out.

    Raises ``NeedsValues`` if they would be changed in a way that cannot be undone.
    """

    def __init__(self, roots: Sequence[object], left_out: Sequence[Place] = ()) -> None:
        self._left_out = left_out
        self._places: list[tuple[Place, Any]] = []
        self._containers: list[tuple[Any, Any]] = []  # each with a copy
        self._contents: list[tuple[Place | None, Any, bytearray]] = []  # of NumPy's arrays
        self._scopes: dict[int, tuple[dict[str, Any], set[str]]] = {}  # globals and attributes, with their names
        self._sizes: list[tuple[dict[str, Any], int]] = []  # a new attribute may hide the class's, or a default
        self._generators: list[Any] = [random, np.random]
        self._names, self._objects = set(_CALLED_BY_US), list[_Attributes]()
        self._seen: dict[object, object] = {}  # what is in it stays alive, and so keeps its id
        self._has_iterators = False
        pending: list[tuple[Place | None, object]] = [(None, root) for root in roots]
        while pending:
            while pending:
                pending += self._look_at(*pending.pop())
            for each in self._objects:  # more code may have named more of them
                pending += self._watch([each.places[name] for name in self._read_of(each)], each.are_watched)
        if self._has_iterators and self._names & _ADVANCE:
            raise NeedsValues("it takes items from an iterator outside it; pass them as arguments")
        self._states = list(map(_state_of, self._generators))
        self.numpys_arrays = [array for _, array, _ in self._contents]

    def _read_of(self, attributes: _Attributes) -> Iterable[str]:
        names = {*(self._names & attributes.places.keys()), *attributes.always_read}
        if attributes.are_watched and self._names & _READ_ANY_ATTRIBUTE:
            names.update(name for name in attributes.places if not str(name).startswith("_"))
        return names

    def _watch(self, places: Iterable[Place], are_watched: bool = True) -> Found:
        for place in places:
            if (id(place.holder), place.key) not in self._seen and not any(map(place.is_at, self._left_out)):
                self._seen[id(place.holder), place.key] = place
                value = place.get()
                if are_watched:
                    self._places.append((place, value))
                yield place if are_watched else None, value

    def _look_at(self, place: Place | None, value: Any) -> Found:
        if isinstance(value, (*REAL, str, bytes, Array, Wrapper)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        self._has_iterators |= hasattr(type(value), "__next__") and not isinstance(value, io.IOBase)
        if isinstance(value, MethodWrapperType):  # such as an iterator's ``__next__``
            self._names.add(value.__name__)
        if isinstance(value, FunctionType):
            yield from self._look_into(value)
        elif isinstance(value, list | deque | dict | MappingProxyType | set):
            is_mapping = isinstance(value, Mapping)
            self._containers.append((value, dict(value) if is_mapping else list(value)))
            keys = () if isinstance(value, set) else list(value) if is_mapping else range(len(value))
            yield from self._watch([Place(value, key) for key in keys])
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.dtype.kind in "biufc":
                self._contents.append((place, value, bytearray(_bytes_of(value))))
        elif isinstance(value, _GENERATORS):
            self._generators.append(value)
        elif isinstance(value, ContextVar):
            yield from self._watch([InContext(value)])
        elif parts := _parts_of(value):
            yield from ((None, part) for part in parts)
        elif isinstance(value, type):
            self._objects += map(_attributes_of_class, filter(_is_users_class, value.__mro__))
        elif not isinstance(value, ModuleType) or _is_users(vars(value)):
            self._note_attributes(value)
        yield None, type(value)

    def _note_attributes(self, value: object) -> None:
        kind: type = type(value)
        members = vars(value) if kind.__dictoffset__ else {}
        places = {name: Place(members, name) for name in members}
        for owner in filter(_is_users_class, kind.__mro__):
            slots = {name: slot for name, slot in vars(owner).items() if isinstance(slot, MemberDescriptorType)}
            places.update({name: Slotted(value, slot) for name, slot in slots.items()})
        is_collection = hasattr(kind, "__getitem__") and not (_is_ours(kind) or _is_users_class(kind))
        self._objects.append(_Attributes(places, not _is_ours(kind), places if is_collection else ()))
        if not _is_ours(kind):
            self._scopes[id(members)] = members, set(members)
            self._sizes += [] if kind in (ModuleType, FunctionType) else [(members, len(members))]

    def _look_into(self, function: FunctionType) -> Found:
        """A library's function is looked into only for what it has wrapped."""
        scope, is_users = function.__globals__, _is_users(function.__globals__)
        yield from self._watch(map(Captured, function.__closure__ or ()), is_users)
        if is_users:
            names = set(_names_in(function.__code__))
            self._names |= names
            self._scopes[id(scope)] = scope, set(scope)
            self._note_attributes(function)
            yield from self._watch([Place(scope, name) for name in globals_read(function.__code__) if name in scope])
            yield from ((None, sys.modules[name]) for name in names if name in sys.modules)  # which it may import
            yield None, (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())

    def are_current(self) -> bool:
        """Whether nothing has changed. Every call asks this."""
        for place, old in self._places:
            if (new := place.get()) is not old and not _is_same(new, old):
                return False
        for container, copy in self._containers:
            if len(container) != len(copy) or (type(container) is set and not container.issuperset(copy)):
                return False
        for members, size in self._sizes:
            if len(members) != size:
                return False
        return not self._contents or all(saved == _bytes_of(array) for _, array, saved in self._contents)

    def changed(self) -> list[tuple[Place, Any]]:
        """The places that hold something else, each with what it held."""
        found = [(place, old) for place, old in self._places if not _is_same(place.get(), old)]
        found += [(place, array) for place, array, saved in self._contents if place and saved != _bytes_of(array)]
        scopes = self._scopes.values()
        return found + [(Place(scope, name), MISSING) for scope, names in scopes for name in scope.keys() - names]

    def _resized(self) -> list[tuple[Any, Any]]:
        return [(container, copy) for container, copy in self._containers if len(container) != len(copy)]

    def _have_drawn(self) -> bool:
        """Whether a generator of Python's or NumPy's has given random numbers."""
        return list(map(_state_of, self._generators)) != self._states

    def new_state(self) -> list[Place]:
        """The places that now hold other arrays, numbers or flags. Raises ``NeedsValues`` if no plan could follow."""
        if self._have_drawn():
            raise NeedsValues("it draws random numbers from NumPy or Python; use gradloom's")
        for container, copy in self._resized():
            if len(container) < len(copy):
                raise NeedsValues("it takes items out of a list or a dict outside it; pass them as arguments")
            if _traced_in(container) > _traced_in(copy):
                raise NeedsValues("it adds an array to a list or a dict outside it; return the array")
        places = [place for place, old in self.changed() if self._is_state(place, old)]
        has_no_place = any(not place and saved != _bytes_of(array) for place, array, saved in self._contents)
        if has_no_place or not all(place.can_be_set for place in places):
            raise NeedsValues("it changes a value outside it that cannot be treated as an argument")
        return places

    def _is_state(self, place: Place, old: object) -> bool:
        """Not a layer that has been made on first use, or what a library has noted on the user's object."""
        new = place.get()
        is_named = old is not MISSING or place.key in self._names or "setattr" in self._names
        return _traced_in(new) > 0 or (is_named and all(isinstance(x, _STATE) for x in leaves_of(new)))

    def accept_changes(self) -> None:
        """Stop watching what the function has set up for itself, or has added to a log."""
        resized = {id(container) for container, _ in self._resized()}
        self._places = [(p, old) for p, old in self._places if _is_same(p.get(), old) and id(p.holder) not in resized]
        self._containers = [pair for pair in self._containers if id(pair[0]) not in resized]
        self._sizes = [(members, len(members)) for members, _ in self._sizes]
        self._scopes, self._objects, self._seen = {}, [], {}

    def undo_changes(self) -> None:
        """Put everything back, so that the function can be called again as if for the first time."""
        for container, copy in self._resized():
            if not isinstance(container, MappingProxyType):
                container.clear()
                container.extend(copy) if isinstance(container, list | deque) else container.update(copy)
        for place, old in self.changed():
            if place.can_be_set:
                place.set(old)
        for _, array, saved in self._contents:
            if saved != _bytes_of(array):
                array[...] = np.frombuffer(saved, array.dtype).reshape(array.shape)
        if self._have_drawn():
            for generator, state in zip(self._generators, self._states, strict=True):
                _setter_of(generator)(state)


@contextlib.contextmanager
def left_unchanged(*roots: object) -> Iterator[None]:
    """For tracing a body: its Python then runs once, however many turns or items there are, and chosen or not."""
    surroundings = Surroundings(roots)
    try:
        yield
        if surroundings.new_state():
            raise NeedsValues("it sets a variable or an attribute outside it; carry the value, or return it")
    except NeedsValues:
        surroundings.undo_changes()
        raise


def _attributes_of_class(kind: type) -> _Attributes:
    """Python calls methods such as ``__matmul__`` without their names."""
    members = vars(kind)
    special = [name for name, x in members.items() if name.startswith("__") and isinstance(x, FunctionType)]
    return _Attributes({name: ClassMember(kind, name) for name in members}, True, set(special) - _NEVER_COMPUTE)


def _parts_of(value: object) -> Sequence[object]:
    """What something holds that cannot change."""
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, BuiltinMethodType | MethodWrapperType):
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
        return mapped(lambda x: x.tolist() if isinstance(x, np.ndarray) else x, generator.bit_generator.state)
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
