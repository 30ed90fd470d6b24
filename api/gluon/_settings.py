"""Notices when an attribute that a graph was built from is changed, in its block or in any below it."""

from __future__ import annotations

import contextlib
import types
import weakref
from collections.abc import Iterator

from gradloom.ops.core.caching import exact_key
from gradloom.ops.core.dtypes import REAL

from ._block import Block, edits
from ._parameter import Parameter

_PLAIN = (str, type(None), *REAL)
_WATCHED = (tuple, list, dict, types.FunctionType, Block, Parameter, *_PLAIN)


class Settings:
    """The attributes that blocks have read while a graph was built."""

    def __init__(self) -> None:
        self._read: dict[tuple[int, str], tuple[weakref.ref[Block], object]] = {}
        self.checked_at = edits.count  # until some block is edited again, there is no need to look

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        """A scope in which reads are noted. Only one thread at a time may be in one."""
        outer = vars(Block).get("__getattribute__")

        def noting(block: Block, name: str) -> object:
            value = (outer or object.__getattribute__)(block, name)
            if isinstance(value, _WATCHED) and not isinstance(getattr(type(block), name, None), property):
                self._read.setdefault((id(block), name), (weakref.ref(block), value))
            return value

        Block.__getattribute__ = noting  # type: ignore[assignment, method-assign]  # so other reads pay nothing
        try:
            yield
        finally:
            del Block.__getattribute__
            if outer:
                Block.__getattribute__ = outer  # type: ignore[method-assign]
        # What the function has changed itself, such as a count of its calls, is no setting.
        self._read = {key: pair for key, pair in self._read.items() if _is_unchanged(key[1], *pair)}
        self.checked_at = edits.count

    def are_current(self) -> bool:
        """Whether each still has the value that it had."""
        count = edits.count
        if all(_is_unchanged(name, block, value) for (_, name), (block, value) in self._read.items()):
            self.checked_at = count
        return self.checked_at == count


def _is_unchanged(name: str, reference: weakref.ref[Block], old: object) -> bool:
    block = reference()
    new = old if block is None else getattr(block, name, None)
    return new is old or (_is_plain(old) and _is_plain(new) and exact_key(new) == exact_key(old))


def _is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN) or (isinstance(value, tuple | list) and all(map(_is_plain, value)))
