"""How blocks and their parameters get their names."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Iterator

import gradloom as mx

from ._parameter_dict import ParameterDict


class Scope:
    """Names the blocks that are made within one block's ``name_scope``."""

    def __init__(self, prefix: str, params: ParameterDict) -> None:
        self.prefix, self.params = prefix, params
        self.counts: collections.Counter[str] = collections.Counter()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Make this the thread's scope, for blocks and for symbols."""
        outer, _current.scope = _current.scope, self
        try:
            with mx.name.Prefix(self.prefix):
                yield
        finally:
            _current.scope = outer


class _Current(threading.local):
    scope: Scope | None = None


_current = _Current()


def new_scope(prefix: str | None, shared: ParameterDict | None, hint: str) -> Scope:
    """A new block's full prefix and parameters. Without a prefix of its own, it is numbered among its kind."""
    outer = _current.scope
    if outer is None:
        prefix = f"{mx.name.NameManager.current.get(None, hint)}_" if prefix is None else prefix
        outer = Scope("", ParameterDict())
    elif prefix is None:
        prefix = f"{hint}{outer.counts[hint]}_"
        outer.counts[hint] += 1
    if shared is not None:
        return Scope(outer.prefix + prefix, ParameterDict(shared.prefix, shared))
    return Scope(outer.prefix + prefix, ParameterDict(outer.params.prefix + prefix, outer.params._shared))
