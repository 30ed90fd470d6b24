"""Encodes a program for the native scheduler."""

import math
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import protocol
from .compiler.entries import begin_kernel
from .launch import Fault, Launch, Linked, Number, Program, Region, Scratch, Slot, Table, Update, Write, as_word
from .liveness import Access, stages_of
from .protocol import KEEPS, READS, WRITES
from .runtime import Label, native, number_of


def assemble(program: Program) -> list[int]:
    """The words of a program, with its kernels compiled."""
    native.ensure_started()  # kernels may link to the scheduler
    return _Assembler(program).words


class _Assembler:
    def __init__(self, program: Program) -> None:
        self.slots: dict[Region | Number, int] = {}
        self.kernels: dict[int, Callable[[], int]] = {}  # by their positions among the words
        self.words = [len(program.inputs) + len(program.targets), 0, len(program.outputs)]
        for argument in program.inputs:
            if isinstance(argument, Slot):
                self._declare(protocol.TAKE_BUFFER, argument.region, argument.region.nbytes)
            else:
                self._declare(protocol.TAKE_INT if argument.kind is int else protocol.TAKE_FLOAT, argument, 0)
        for target in program.targets:
            self._declare(protocol.TAKE_TARGET, target.region, target.region.nbytes)
        for launch, creates, accesses, releases in stages_of(program):
            for region in creates:
                self._declare(protocol.CREATE, region, region.nbytes)
            self._launch(launch, iter(accesses))
            for region in releases:
                self.words += [protocol.RELEASE, self.slots[region], 0]
        self.words.append(protocol.RETURN)
        for output in program.outputs:
            self.words += [self.slots[output.region], output.offset]
        self.words[1] = len(self.slots)
        for position, kernel in self.kernels.items():  # only now, since LLVM works on one while Numba reads the next
            self.words[position] = kernel()

    def _declare(self, instruction: int, name: Region | Number, nbytes: int) -> None:
        self.slots[name] = len(self.slots)
        self.words += [instruction, self.slots[name], nbytes]

    def _launch(self, launch: Launch, accesses: Iterator[Access]) -> None:
        encoded, operands = encode(launch), []
        for name, position in encoded.operands:
            mode = 0
            if isinstance(name, Region):
                _, inherits, writes, keeps = next(accesses)
                mode = READS * inherits | WRITES * writes | KEEPS * keeps
            operands += [self.slots[name], mode, position]
        self.kernels[len(self.words) + 1] = encoded.kernel
        header = [0, launch.over, launch.grain, launch.is_small, encoded.scratch_bytes, encoded.label]
        self.words += [protocol.LAUNCH, *header, len(encoded.operands), len(encoded.words), *operands, *encoded.words]


class Encoded(NamedTuple):
    """A launch as a compiled kernel and the words that it reads."""

    kernel: Callable[[], int]  # waits for its entry point
    words: list[int]
    operands: list[tuple[Region | Number, int]]  # each with the word that its address or value is added to
    scratch_bytes: int
    label: int


def encode(launch: Launch) -> Encoded:
    """Compile a launch's kernel, and lay out its arguments."""
    kinds: list[tuple[Any, ...]] = []
    operands: list[tuple[Region | Number, int]] = []
    words: list[int] = []
    tables: list[tuple[int, Table]] = []
    scratch, fault = 0, None
    for arg in launch.args:
        if isinstance(arg, Slot | Write | Update):
            slot = arg if isinstance(arg, Slot) else arg.slot
            kinds.append(("array", slot.dtype.str, slot.ndim))
            operands.append((slot.region, len(words)))
            words += [slot.offset, *slot.shape]
        elif isinstance(arg, Number):
            kinds.append((arg.kind.__name__,))
            operands.append((arg, len(words)))
            words.append(0)
        elif isinstance(arg, Scratch):
            kinds.append(("scratch", arg.dtype.str, len(arg.shape)))
            words += [scratch, *arg.shape]
            scratch += -(-math.prod(arg.shape) * arg.dtype.itemsize // 64) * 64
        elif isinstance(arg, Table):
            kinds.append(("table", "i8", 1))
            tables.append((len(words), arg))
            words += [0, len(arg.values)]
        elif isinstance(arg, Fault):
            kinds.append(("fault", "f8", 1))
            words += [0, 3]
            fault = arg
        else:
            kind, encoded = encode_constant(arg)
            kinds.append(kind)
            words += encoded
    for position, table in tables:
        words[position] = 8 * len(words)
        words += table.values
    label = number_of(Label(launch.operator, fault, launch.continues, launch.place))
    if launch.over and not isinstance(launch.body, Linked):
        return Encoded(begin_kernel(launch.body, tuple(kinds), launch.real), words, operands, scratch, label)
    address = launch.body.address if isinstance(launch.body, Linked) else -1
    return Encoded(lambda: address, words, operands, scratch, label)


def encode_constant(value: Any) -> tuple[tuple[Any, ...], list[int]]:
    """The kind and the words of an argument that is the same at every run."""
    if value is None or isinstance(value, bool | str) or callable(value):
        return ("static", value), []
    if isinstance(value, int | np.integer):
        return ("int",), [as_word(int(value))]
    if isinstance(value, float | np.floating):
        return ("float",), list(struct.unpack("q", struct.pack("d", value)))
    return ("ints", len(value)), [int(item) for item in value]
