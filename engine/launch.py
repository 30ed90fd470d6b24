"""Launches: what an operator asks the engine to run, on whichever device.

A launch names a kernel body and its arguments. Arrays appear as slots, which stand for storage that is bound later,
so a list of launches is built once and replayed for every call with the same shapes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .errors import MXNetError, final

Shape = tuple[int, ...]
DType = np.dtype[Any]

# Times in nanoseconds. They depend on nothing but sizes, so chunks, and with them results, are the same everywhere.
INLINE_COST = 8_000  # less work than this is cheaper to do than to hand over
CHUNK_COST = 12_000  # the least work that is worth a chunk
LONGEST_CHUNK = 20_000_000  # keeps waits responsive
USUAL_CHUNKS = 64


class Region:
    """One piece of storage in a program: an input, a target or a temporary."""

    __slots__ = ("nbytes",)

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


@dataclass(frozen=True, slots=True)
class Slot:
    """A contiguous array in a region. As an argument of a launch, it is read."""

    region: Region
    shape: Shape
    dtype: DType
    on_gpu: bool
    offset: int = 0  # in bytes

    @staticmethod
    def new(shape: Shape, dtype: DTypeLike, on_gpu: bool) -> Slot:
        """An array in a region of its own."""
        dtype = np.dtype(dtype)
        return Slot(Region(math.prod(shape) * dtype.itemsize), shape, dtype, on_gpu)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def flat(self) -> Slot:
        return self.reshape(self.size)

    def reshape(self, *shape: int) -> Slot:
        """The same elements in another shape."""
        assert math.prod(shape) == self.size, f"cannot see {self.shape} as {shape}"
        return Slot(self.region, shape, self.dtype, self.on_gpu, self.offset)

    def part(self, start: int, *shape: int) -> Slot:
        """The elements from a flat position on, in a shape."""
        assert 0 <= start <= self.size - math.prod(shape), f"{shape} at {start} is outside {self.shape}"
        return Slot(self.region, shape, self.dtype, self.on_gpu, self.offset + start * self.dtype.itemsize)

    def as_bits(self) -> Slot:
        """The same bytes as integers, so that kernels which only move data serve every dtype of a size."""
        return replace(self, dtype=np.dtype(f"i{self.dtype.itemsize}"))

    def temporary(self, *shape: int, dtype: DTypeLike | None = None) -> Slot:
        """A new array on the same device. It lives from the first launch that writes it to the last that uses it."""
        return Slot.new(shape, self.dtype if dtype is None else dtype, self.on_gpu)


class Write(NamedTuple):
    """An array that a launch writes and does not read first."""

    slot: Slot


class Update(NamedTuple):
    """An array that a launch reads and writes."""

    slot: Slot


class Number:
    """A Python number that is given anew at each run. The body sees an int64 or a float64."""

    __slots__ = ("kind",)

    def __init__(self, kind: type[int] | type[float]) -> None:
        self.kind = kind


class Table(NamedTuple):
    """Integers that the body sees as a 1-D array, so that their count does not specialise it."""

    values: Sequence[int]


class Scratch(NamedTuple):
    """Uninitialised, 64-byte-aligned working memory that belongs to one chunk."""

    shape: Shape
    dtype: DType


class Fault(NamedTuple):
    """Lets a body fail. It sees three float64, and sets ``[0]`` to 1 and the rest to the message's two values."""

    kind: type[MXNetError]
    message: str  # a format string, with nothing in it that varies from call to call
    operator: str | None = None

    def error(self, first: float, second: float, operator: str) -> MXNetError:
        """The exception for a body's report."""
        values = [int(value) if value.is_integer() else value for value in (first, second)]
        return final(self.kind(self.message.format(*values), self.operator or operator))


class Linked(NamedTuple):
    """A body that is machine code already, and reads the launch's words itself."""

    address: int


class Launch:
    """One run of ``body(start, stop, *args)`` over the items ``0 <= start < stop <= over``.

    Slots arrive as arrays; ints, floats and tuples of ints as values. Booleans, ``None`` and functions are
    compiled in. ``cost`` is a rough time for one item in nanoseconds. ``real`` is the type of the body's float
    literals and math functions, by default that of its first float array.
    """

    __slots__ = ("args", "body", "continues", "cost", "covers", "operator", "over", "place", "real")

    def __init__(self, body: Any, *args: Any, over: int, cost: float, real: DTypeLike | None = None) -> None:
        self.body, self.args, self.over, self.cost = body, args, over, cost
        self.operator, self.continues, self.place = "", False, ""  # see ``named``
        # Optionally what each item completes of the flat output, for an epilogue: a function, a count of pieces and
        # further arguments. ``function(item, piece, ...)`` gives a piece's start, rows, pitch and length.
        self.covers: tuple[Any, ...] | None = None
        if real is None:
            real = next((slot.dtype for slot, _, _ in self.uses() if slot.dtype.kind == "f"), np.int64)
        self.real = compute_type(np.dtype(real))

    def uses(self) -> Iterator[tuple[Slot, bool, bool]]:
        """Each array argument, whether it is read, and whether it is written."""
        for arg in self.args:
            if isinstance(arg, Slot):
                yield arg, True, False
            elif isinstance(arg, Write | Update):
                yield arg.slot, isinstance(arg, Update), True

    @property
    def is_small(self) -> bool:
        return self.over * self.cost < INLINE_COST

    @property
    def grain(self) -> int:
        """How many items make one chunk."""
        total = self.over * self.cost
        chunks = max(min(total // CHUNK_COST // 2 * 2, USUAL_CHUNKS), total // LONGEST_CHUNK, 1)
        grain = max(-(-self.over // int(chunks)), 1)
        return grain if grain < 1024 else -(-grain // 64) * 64  # whole vectors and cache lines


def named(operator: str, launches: Iterable[Launch], place: str = "") -> list[Launch]:
    """Mark launches as one call of an operator, perhaps at a place in a user's file, for errors and profiles."""
    launches = list(launches)
    for i, launch in enumerate(launches):
        launch.operator, launch.continues, launch.place = operator, i > 0, place
    return launches


class Program(NamedTuple):
    """Launches and the storage that they work on.

    It is run with a value for each input, then a buffer for each target, and returns a buffer for each output.
    Targets are existing arrays that it writes; if an input has failed, they keep their values, or without
    ``keeps`` they fail too.
    """

    launches: Sequence[Launch]
    inputs: Sequence[Slot | Number]
    targets: Sequence[Slot]
    outputs: Sequence[Slot]
    keeps: bool = True


def compute_type(dtype: DType) -> DType:
    """The type in which arithmetic on a stored dtype is done."""
    if dtype.kind != "f":
        return np.dtype(np.uint64 if dtype == np.uint64 else np.int64)
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def as_word(whole: int) -> int:
    """An integer as a kernel gets it. A large uint64 goes as the int64 with its bits."""
    return whole - (1 << 64) if whole >> 63 == 1 else whole
