"""What holds for the whole of one reading."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gradloom.engine.errors import BadType
from gradloom.engine.procedures.syntax import ZERO, Atom, Block


class UnsupportedCode(BadType):
    """A function holds something that cannot be compiled or differentiated."""


class Unreadable(Exception):
    """Some code is outside the language whose gradients are known. It may still be Numba's to run."""

    place = ""  # the innermost line


class NeverReturns(BaseException):
    """The code that was just read always raises, so what follows is not read."""


@dataclass
class Reading:
    tangents: int = 0  # how many times the procedure is to be differentiated forwards
    order: int = 0  # and in all
    is_higher_order: bool = False  # whether that is above 1 outside the rules of ``custom_vjp``
    is_elementwise: bool = False  # whether every number is a float, and nothing is left to Numba
    lists: dict[Hashable, Any] = field(default_factory=dict)  # the form of each list's items, by where it is made
    numbas_lists: dict[Hashable, Any] = field(default_factory=dict)  # the same, for those that are left to Numba
    withheld: Hashable = None  # where the list is made that could last not be handed to Numba
    must_repeat: bool = False  # since such a form has changed after it was used
    prologue: Block = field(default_factory=Block)  # what comes before all else
    originals: set[Atom] = field(default_factory=set)  # buffers of which no two can be the same
    writes: int = 0  # counts the user's own
    draws: bool = False
    key: Atom = ZERO  # of its random numbers, on the engine
    constants: dict[int, Any] = field(default_factory=dict)  # the global arrays that have been met, by their ids
    attributes: list[tuple[Any, str, Any]] = field(default_factory=list)  # of objects, that were taken as constants


_current = threading.local()


def reading() -> Reading:
    """This thread's."""
    return _current.reading


@contextlib.contextmanager
def reading_with(new: Reading) -> Iterator[Reading]:
    outer, _current.reading = getattr(_current, "reading", None), new
    try:
        yield new
    finally:
        _current.reading = outer
