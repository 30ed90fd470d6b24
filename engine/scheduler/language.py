"""What the scheduler's code may name besides its own functions and integers. ``translating`` says what it may do."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., object])

inlined: set[object] = set()


def inline(function: F) -> F:
    """Marks a small function, which is copied into its callers. No other is."""
    inlined.add(function)
    return function


class _Compiled:
    def __call__(self, *words: int) -> Any:
        raise TypeError("only the scheduler's compiled code can call this")


@dataclass(frozen=True)
class CFunction(_Compiled):
    """``w`` is a word or a pointer, ``i`` an int, ``d`` a double, which comes as its bits, and ``v`` nothing."""

    name: str
    signature: str  # such as "wi->v"


@dataclass(frozen=True)
class Instruction(_Compiled):
    """Lines of LLVM's language on the arguments ``{0}``, ``{1}``... They may set ``{out}`` and names that begin so."""

    text: str
    declares: str = ""
    is_on_stack: bool = False  # whether it must come first in its function, so that a loop does not repeat it


@dataclass(frozen=True, eq=False)
class Record(_Compiled):
    """``Task(address)`` sees the memory at an address as words with names."""

    offsets: Mapping[str, int]
    polled: Collection[str] = ()


def record_of(*fields: str | tuple[str, int], polled: Collection[str] = ()) -> tuple[Record, int]:
    """A record and its bytes. A field is a word, or a pair of a name and a count of them.

    The ``polled`` ones are also read without the lock that their writers hold. Whoever reads a value of one also sees
    all that was written before it was, on a processor that reorders memory too.
    """
    offsets, nbytes = {}, 0
    for name, count in ((field, 1) if isinstance(field, str) else field for field in fields):
        offsets[name], nbytes = nbytes, nbytes + 8 * count
    assert offsets.keys() >= set(polled)
    return Record(offsets, polled), nbytes
