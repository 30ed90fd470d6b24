"""Turns a launch into a function of its arrays' addresses and its numbers."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..assembler import encode_constant
from ..errors import MXNetError
from ..launch import Fault, Launch, Number, Scratch, Slot, Table, Update, Write
from .device import Device, DeviceKernel, Kind, Matrices, ThreadGrid
from .teams import BLOCK, Team, blas_product

Failure = Callable[[], MXNetError]  # each raise gets an exception of its own
DeviceCall = Callable[[Sequence[Any]], Failure | None]

_MOST_BLOCKS = 1 << 20
_SCRATCH_BYTES = 256 << 20  # of all threads together


def operands_of(launch: Launch) -> list[Slot | Number]:
    """The arguments for which a step is given a value: the address of a slot's region, or a number."""
    bare = (arg.slot if isinstance(arg, Write | Update) else arg for arg in launch.args)
    return [arg for arg in bare if isinstance(arg, Slot | Number)]


def prepare(launch: Launch, device: Device) -> DeviceCall:
    """The step for a launch, with its kernel compiled."""
    if not launch.over:
        return lambda values: None
    return _product_step(launch, device) if launch.body is blas_product else _KernelStep(launch, device)


def _product_step(launch: Launch, device: Device) -> DeviceCall:
    a, b, written, transpose_a, transpose_b = launch.args
    batch, rows, columns = written.slot.shape
    sizes = batch, columns, rows, a.shape[1 if transpose_a else 2]

    def step(addresses: Sequence[int]) -> None:
        left, right, out = (
            Matrices(address + x.offset, x.shape[2], x.shape[1] * x.shape[2] * (x.shape[0] == batch), flipped)
            for address, x, flipped in zip(
                addresses, (a, b, written.slot), (transpose_a, transpose_b, False), strict=True
            )
        )
        # cuBLAS sees each matrix transposed, and the transpose of a product is that of its factors in reverse.
        device.multiply(a.dtype, sizes, right, left, out, isinstance(written, Update))

    return step


def _float_word(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


def _int_word(value: int) -> int:
    if not -(1 << 63) <= value < 1 << 63:
        raise OverflowError(f"the integer {value} does not fit in 64 bits")
    return int(value)


class _KernelStep:
    def __init__(self, launch: Launch, device: Device) -> None:
        self.device, self.operator = device, launch.operator
        self.words = [launch.over]
        self.operands: list[tuple[int, Callable[[Any], int]]] = []  # the word that each value is added to, and how
        self.scratch_words: list[int] = []
        self.scratch_bytes = 0
        self.fault: tuple[int, Fault] | None = None
        self.team: Team | None = None
        self.tables: list[Any] = []
        kinds = tuple(map(self._encode, launch.args))
        for word in self.scratch_words:
            self.words[word + 1] = self.scratch_bytes
        self.words = list(map(int, self.words))  # a NumPy integer would be passed in its own width
        self.grid = self._grid(launch.over)
        self.launch = device.load(DeviceKernel(launch.body, kinds, launch.real))

    def _encode(self, arg: Any) -> Kind:
        at = len(self.words)
        if isinstance(arg, Slot | Write | Update):
            slot = arg if isinstance(arg, Slot) else arg.slot
            self.operands.append((at, int))
            self.words += [slot.offset, *slot.shape]
            return "array", slot.dtype.str, slot.ndim
        if isinstance(arg, Number):
            self.operands.append((at, _int_word if arg.kind is int else _float_word))
            self.words.append(0)
            return (arg.kind.__name__,)
        if isinstance(arg, Scratch):
            self.scratch_words.append(at)
            self.words += [self.scratch_bytes, 0, *arg.shape]
            self.scratch_bytes += -(-math.prod(arg.shape) * arg.dtype.itemsize // 64) * 64
            return "scratch", arg.dtype.str, len(arg.shape)
        if isinstance(arg, Table):
            self.tables.append(self._uploaded(np.array(arg.values, np.int64)))
            self.words += [self.tables[-1].ptr, len(arg.values)]
            return "array", "i8", 1
        if isinstance(arg, Fault):
            self.fault = at, arg
            self.words += [0, 3]
            return "array", "f8", 1
        if isinstance(arg, Team):
            self.team = arg
            self.words += [arg.lanes, arg.cells]
            return "team", arg.dtype.str, 1
        kind, words = encode_constant(arg)
        self.words += map(_int_word, words)
        return kind

    def _grid(self, items: int) -> ThreadGrid:
        threads = self.team.threads if self.team else BLOCK
        blocks = min(-(-items // threads), _MOST_BLOCKS)
        if self.scratch_bytes:
            most = min(max(_SCRATCH_BYTES // self.scratch_bytes, 1), items)
            threads = threads if self.team else min(threads, most)
            blocks = max(min(blocks, _SCRATCH_BYTES // (self.scratch_bytes * threads)), 1)
        return ThreadGrid(blocks, threads, self.team.shared_bytes if self.team else 0)

    def _uploaded(self, values: Any) -> Any:
        memory = self.device.allocate(values.nbytes)
        self.device.write(memory.ptr, values)
        return memory

    def __call__(self, values: Sequence[Any]) -> Failure | None:
        words = self.words.copy()
        for (at, encode), value in zip(self.operands, values, strict=True):
            words[at] += encode(value)
        if self.scratch_words:
            scratch = self.device.allocate(self.scratch_bytes * self.grid.blocks * self.grid.threads)
            for at in self.scratch_words:
                words[at] += scratch.ptr
        if not self.fault:
            self.launch(self.grid, words)
            return None
        (at, fault), report = self.fault, np.zeros(3)
        memory = self._uploaded(report)
        words[at] = memory.ptr
        self.launch(self.grid, words)
        self.device.read(memory.ptr, report)
        return functools.partial(fault.error, report.item(1), report.item(2), self.operator) if report[0] else None
