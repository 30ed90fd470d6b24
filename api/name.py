"""Automatic names for symbols."""

from __future__ import annotations

import threading
from typing import Any, Self


class _Current:
    def __get__(self, instance: Any, owner: Any) -> NameManager:
        return NameManager._current.value


class NameManager:
    """Numbers the symbols that are given no name. In a ``with`` statement it is this thread's manager."""

    _current: Any
    current = _Current()

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}
        self._outer: list[NameManager] = []

    def get(self, name: str | None, hint: str) -> str:
        """The name if there is one, and else the hint with its next number."""
        if name:
            return name
        number = self._counter.get(hint, 0)
        self._counter[hint] = number + 1
        return f"{hint}{number}"

    def __enter__(self) -> Self:
        self._outer.append(NameManager._current.value)
        NameManager._current.value = self
        return self

    def __exit__(self, *exception: object) -> None:
        NameManager._current.value = self._outer.pop()


class Prefix(NameManager):
    """Puts a prefix before every name, given or automatic."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        """The prefixed name."""
        return self._prefix + super().get(name, hint)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.value = NameManager()


NameManager._current = _PerThread()
