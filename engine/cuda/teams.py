"""What GPU kernels have beyond the CPU's: teams of threads that work together, and cuBLAS."""

import importlib
import operator
from typing import Any, NamedTuple

import numpy as np

from ..compiler.builtin import Builtin, Target
from ..launch import DType
from ..scalar import real

WARP = 32
BLOCK = 256  # so few threads fit a multiprocessor however many registers each needs
SHARED_BYTES = 48 << 10  # what every GPU gives a block
UNROLL = 4  # loads that a thread issues before it uses one, which it takes to keep the memory busy
FOLD_CELLS = BLOCK // WARP
MANY_THREADS = 1 << 16  # enough to keep a GPU busy
FEW_TERMS = 32  # so few are left to one thread, however few threads there are


class Team(NamedTuple):
    """As an argument of a launch: each run of ``lanes`` items is taken at the same time, by threads of one block.

    ``lanes`` is a power of two up to ``BLOCK``, and divides the count of items. The body sees a 1-D array of ``cells``
    elements of shared memory that belong to its team. One team's leavings may be the next one's.
    """

    lanes: int
    cells: int
    dtype: DType

    @property
    def threads(self) -> int:
        """The size of its blocks. A team of several warps has a block to itself, since barriers are a block's."""
        return self.lanes if self.lanes > WARP else BLOCK

    @property
    def shared_bytes(self) -> int:
        return self.threads // self.lanes * self.cells * self.dtype.itemsize


def lanes_for(length: int, most: int = BLOCK) -> int:
    """How many threads should share a row, so that each has a few rounds of loads."""
    return min(1 << (max(length - 1, 0) // (2 * UNROLL)).bit_length(), most)


def parts_for(results: int, terms: int) -> int:
    """Among how many threads the terms of each result should be shared."""
    return max(min(-(-MANY_THREADS // max(results, 1)), -(-terms // FEW_TERMS)), 1)


def team_for(on_gpu: bool, length: int, dtype: DType) -> tuple[int, Team | None]:
    """The lanes and the team of a body that serves the CPU too, whose steps each have so many independent elements."""
    lanes = min(1 << (length - 1).bit_length(), BLOCK) if on_gpu and length > WARP else 1
    return lanes, Team(lanes, FOLD_CELLS, dtype) if on_gpu else None


def _instructions(target: Target) -> Any:
    module = {"cuda": ".compiler", "simulator": ".simulator"}[target.device]
    return importlib.import_module(module, __package__).instructions


@Builtin
def barrier(target: Target) -> Any:
    """Wait for the rest of a team of more than ``WARP`` lanes, and see what they wrote to its cells."""
    return _instructions(target).barrier


@Builtin
def place_in_team(target: Target) -> Any:
    """``place_in_team(item, lanes)`` is the team's number, the lane and the lanes. The CPU has one lane."""
    if target.device == "cpu":
        return lambda item, lanes: (item, 0, 1)
    return lambda item, lanes: (quotient(item, lanes), item & lanes - 1, lanes)


@Builtin
def meet(target: Target) -> Any:
    """``meet(lanes)`` is ``barrier`` for a team from ``team_for``. Writes to any array are seen after it."""

    def wait(lanes: int) -> None:
        if lanes > WARP:
            barrier()

    return (lambda lanes: None) if target.device == "cpu" else wait


@Builtin
def exchange(target: Target) -> Any:
    """``exchange(value, distance, lanes)`` is the value of the lane whose number differs by the bits of a distance."""
    signed = _instructions(target).exchange
    if target.real != np.uint64:
        return signed
    return lambda value, distance, lanes: np.uint64(signed(np.int64(value), distance, lanes))  # Numba's takes no other


@Builtin
def quotient(target: Target) -> Any:
    """``a // b`` where neither is negative, which saves the corrections for signs."""
    return (lambda a, b: np.int64(np.uint64(a) // np.uint64(b))) if target.device == "cuda" else operator.floordiv


def divided_by(a: int, b: int) -> tuple[int, int]:
    """In a kernel: the quotient and the remainder, where neither number is negative."""
    whole = quotient(a, b)
    return whole, a - whole * b


def folding(combine: Any) -> Builtin:
    """A function for kernels that gives each lane its team's values combined. It uses the first ``FOLD_CELLS``."""

    def fold(value: Any, lane: int, lanes: int, cells: Any) -> Any:
        distance = min(lanes, WARP) >> 1
        while distance:
            value = real(combine(value, exchange(value, distance, min(lanes, WARP))))
            distance >>= 1
        if lanes > WARP:
            barrier()  # the last fold's cells may still be being read
            if lane % WARP == 0:
                cells[lane // WARP] = value
            barrier()
            value = cells[0]
            for warp in range(1, lanes // WARP):
                value = real(combine(value, cells[warp]))
        return value

    return Builtin(lambda target: (lambda value, lane, lanes, cells: value) if target.device == "cpu" else fold)


def blas_product(start: int, stop: int, a: Any, b: Any, c: Any, transpose_a: bool, transpose_b: bool) -> None:
    """Stands for cuBLAS as the body of a launch of one item, on 3-D batches of matrices. An ``Update`` is added to."""
    raise TypeError("only a GPU can run this")
