"""The places outside a function in which Python keeps values, each read and set in the same way."""

from __future__ import annotations

import contextlib
from types import MemberDescriptorType
from typing import Any

MISSING = object()  # what a place holds before it is set


class Place:
    """An item of a list or a dict, which may hold a module's globals or an object's attributes."""

    __slots__ = ("holder", "key")

    def __init__(self, holder: Any, key: Any = None) -> None:
        self.holder, self.key = holder, key

    def get(self) -> Any:
        try:
            return self.holder[self.key]
        except LookupError:
            return MISSING

    def set(self, value: Any) -> None:
        if value is not MISSING:
            self._put(value)
        elif self.get() is not MISSING:
            self._remove()

    def _put(self, value: Any) -> None:
        self.holder[self.key] = value

    def _remove(self) -> None:
        del self.holder[self.key]

    @property
    def can_be_set(self) -> bool:
        return hasattr(type(self.holder), "__setitem__")

    def is_at(self, other: Place) -> bool:
        return self.holder is other.holder and self.key == other.key


class Captured(Place):
    """A variable of an enclosing function. The holder is its cell."""

    __slots__ = ()
    can_be_set = True

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return MISSING

    def _put(self, value: Any) -> None:
        self.holder.cell_contents = value

    def _remove(self) -> None:
        del self.holder.cell_contents


class ClassMember(Place):
    """An attribute of a class itself."""

    __slots__ = ()
    can_be_set = True

    def get(self) -> Any:
        return vars(self.holder).get(self.key, MISSING)

    def _put(self, value: Any) -> None:
        setattr(self.holder, self.key, value)

    def _remove(self) -> None:
        delattr(self.holder, self.key)


class Slotted(Place):
    """An attribute of an object that has ``__slots__``. The key is its descriptor."""

    __slots__ = ()
    can_be_set = True
    key: MemberDescriptorType

    def get(self) -> Any:
        with contextlib.suppress(AttributeError):
            return self.key.__get__(self.holder)
        return MISSING

    def _put(self, value: Any) -> None:
        self.key.__set__(self.holder, value)

    def _remove(self) -> None:
        self.key.__delete__(self.holder)


class InContext(Place):
    """The value of a ``ContextVar``."""

    __slots__ = ()

    def get(self) -> Any:
        return self.holder.get(MISSING)
