"""Annotations for all the symbols that are made in a scope."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, Self

from gradloom.engine.errors import BadValue


class _Current:
    def __get__(self, instance: Any, owner: Any) -> AttrScope:
        return AttrScope._current.value


class AttrScope:
    """In a ``with`` statement, gives its strings to each new symbol of this thread. Inner scopes win."""

    _current: Any
    current = _Current()

    def __init__(self, **kwargs: str) -> None:
        for key, value in kwargs.items():
            if not isinstance(value, str):
                raise BadValue(f"attributes must be strings, but {key} is {value!r}", "AttrScope")
        self._own = self._attr = kwargs
        self._outer: list[AttrScope] = []

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """The scope's attributes, overridden by a symbol's own."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> Self:
        self._outer.append(AttrScope._current.value)
        self._attr = self._outer[-1].get(self._own)
        AttrScope._current.value = self
        return self

    def __exit__(self, *exception: object) -> None:
        AttrScope._current.value = self._outer.pop()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.value = AttrScope()


AttrScope._current = _PerThread()
