"""In a hybridized block symbols stand for arrays, so Python's syntax must mean on them what it does on those."""

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

from gradloom._support.symbols.node import Node
from gradloom.engine.errors import BadType


class _Tracing(threading.local):
    nodes: list[Node] | None = None  # all that have been made, or None outside a block


tracing = _Tracing()


@contextlib.contextmanager
def as_arrays() -> Iterator[list[Node]]:
    """A scope for a block's ``hybrid_forward`` on symbols. It gives the list of the nodes that are made in it."""
    outer, tracing.nodes = tracing.nodes, []
    try:
        yield tracing.nodes
    finally:
        tracing.nodes = outer


class Slicing(NamedTuple):
    """A basic index as the arguments of ``slice``, and the axes to squeeze afterwards."""

    begin: tuple[int | None, ...]
    end: tuple[int | None, ...]
    step: tuple[int | None, ...]
    dropped: tuple[int, ...]


def slicing_for(key: object) -> Slicing:
    """What ``x[key]`` does to an array."""
    parts, dropped = [], []
    for axis, item in enumerate(key if isinstance(key, tuple) else (key,)):
        if hasattr(item, "__index__") and not isinstance(item, bool):
            dropped.append(axis)
            item = slice(item.__index__(), item.__index__() + 1 or None)
        if not isinstance(item, slice):
            problem = f"a hybridized block can index with integers and slices, but not with {item!r}"
            raise BadType(f"{problem}; use slice_axis, expand_dims or take", "getitem")
        parts.append(item)
    begin, end, step = (tuple(getattr(part, name) for part in parts) for name in ("start", "stop", "step"))
    return Slicing(begin, end, step, tuple(dropped))


def unknown_length(what: str) -> BadType:
    """The error for ``len(x)`` or a loop over ``x``."""
    return BadType(
        "a hybridized block has one graph for all shapes, so it cannot know an array's length. Use mean, shape_array or"
        " split, or do not hybridize it",
        what,
    )
