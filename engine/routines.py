"""Routines: a loop, a choice or a sequence of launches, as one launch. No Python runs between its kernels.

A routine has **parameters**: regions and numbers that stand for its launch's arguments. All other regions that its
launches name are its own, and lie in one temporary array.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from . import protocol
from .assembler import encode
from .launch import INLINE_COST, Launch, Linked, Number, Program, Region, Scratch, Slot, Table, Update, Write, named
from .runtime import native, scheduler_entry

Name = Region | Number
Argument = Slot | Write | Update | Number | float
Arguments = Mapping[Name, Argument]  # by the parameters

_CALL_COST = 20  # nanoseconds, beyond the kernel's own
_POLL_COST = 100_000  # the work between two looks for Ctrl-C
_FEWEST = 4  # launches that are worth a sequence
_LONG_KERNEL = 3_000  # beside such kernels a task costs little, and tasks free their memory sooner
_CACHE_LINE = 64
_WORD = (1 << 64) - 1


class Carry(NamedTuple):
    """Two regions that change places after each turn."""

    present: Region
    following: Region


class Loop(NamedTuple):
    """``before`` and ``after`` are run once. What ``before`` writes lasts through all turns."""

    before: Sequence[Launch]
    turn: Sequence[Launch]
    after: Sequence[Launch]
    carries: Sequence[Carry]
    rows: Mapping[Region, Region]  # regions that are, in each turn, the next row of a parameter
    keys: Mapping[Number, Number]  # random keys that each turn derives from a parameter


def key_of_turn(key: int, turn: int) -> int:
    """The random key that one turn of a loop draws from."""
    spread, spread_again = protocol.KEY_FACTORS
    bits = (key ^ (turn + 1) * spread) & _WORD
    bits = (bits ^ bits >> 32) * spread_again & _WORD
    return int.from_bytes((bits ^ bits >> 32).to_bytes(8), signed=True)


def counted(loop: Loop, count: int, is_reversed: bool, arguments: Arguments) -> Launch:
    """A loop of so many turns, which takes the rows from the first or from the last."""
    coder = _Coder(arguments)
    header = {protocol.FORM: protocol.COUNTED, protocol.COUNT: count, protocol.IS_REVERSED: is_reversed}
    cost = _cost(loop.before) + count * _cost(loop.turn) + _cost(loop.after)
    return coder.launch(header, coder.loop_blocks(loop), cost, _cost(loop.turn))


def conditional(loop: Loop, counter: Region, arguments: Arguments) -> Launch:
    """A loop that goes on while its first carry, a boolean, is true. ``counter`` gets the number of turns."""
    coder = _Coder(arguments)
    blocks = coder.loop_blocks(loop)
    flag, count = coder.registers[loop.carries[0].present], coder.registers[counter]
    header = {protocol.FORM: protocol.WHILE, protocol.DECIDER: flag, protocol.COUNTER: count}
    return coder.launch(header, blocks, max(_cost(loop.turn), INLINE_COST), _cost(loop.turn))


def choice(cases: Sequence[Sequence[Launch]], index: Region, arguments: Arguments) -> Launch:
    """The case that an int64 names, or the nearest one."""
    coder = _Coder(arguments)
    header = {protocol.FORM: protocol.CHOICE, protocol.COUNT: len(cases), protocol.DECIDER: coder.registers[index]}
    return coder.launch(header, list(map(coder.calls, cases)), max(map(_cost, cases)))


def as_one_launch(program: Program) -> Program:
    """A program of many small kernels as one routine, which spares each its task and its allocations.

    Its outputs then fail together. Any other program is left as it is.
    """
    launches = program.launches
    if len(launches) < _FEWEST or not all(launch.is_small and not _is_routine(launch) for launch in launches):
        return program
    if _cost(launches) > len(launches) * _LONG_KERNEL:
        return program
    given = {name_of(x) for x in program.inputs}
    outer = given | {slot.region for slot in (*program.targets, *program.outputs)}
    uses = [use for launch in launches for use in launch.uses()]
    written = {slot.region for slot, _, writes in uses if writes}
    read = {slot.region for slot, reads, _ in uses if reads} & (given | {slot.region for slot in program.targets})
    arguments: dict[Name, Argument] = {x: x for launch in launches for x in launch.args if isinstance(x, Number)}
    for region in (slot.region for slot, _, _ in uses if slot.region in outer):
        whole = Slot(region, (region.nbytes,), np.dtype(np.uint8), on_gpu=False)
        arguments[region] = whole if region not in written else Update(whole) if region in read else Write(whole)
    coder = _Coder(arguments)
    routine = coder.launch({protocol.FORM: protocol.SEQUENCE}, [coder.calls(launches)], cost=0)
    return program._replace(launches=named(launches[0].operator, [routine]))


def name_of(argument: Slot | Number) -> Name:
    """What a routine calls an input of its launches."""
    return argument.region if isinstance(argument, Slot) else argument


def _is_routine(launch: Launch) -> bool:
    return launch.body == Linked(_kernel())


@functools.cache
def _kernel() -> int:
    return scheduler_entry("routines", "run_routine")[1]


def _cost(launches: Iterable[Launch]) -> float:
    return sum(_CALL_COST + launch.over * launch.cost for launch in launches)


def _instruction(kind: int, *operands: int) -> list[int]:
    return [kind, *operands, *[0] * (protocol.INSTRUCTION_WORDS - 1 - len(operands))]


class _Arena:
    """Hands out places in a routine's temporary array. A place that is given back serves the next of its size."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.offsets: dict[Region, int] = {}
        self._free: dict[int, list[int]] = defaultdict(list)

    def take(self, region: Region) -> int:
        if region not in self.offsets:
            size = self._size(region)
            if not self._free[size]:
                self._free[size].append(self.nbytes)
                self.nbytes += size
            self.offsets[region] = self._free[size].pop()
        return self.offsets[region]

    def give_back(self, region: Region) -> None:
        self._free[self._size(region)].append(self.offsets.pop(region))

    @staticmethod
    def _size(region: Region) -> int:
        return -(-region.nbytes // _CACHE_LINE) * _CACHE_LINE


class _Coder:
    """Writes a routine's code. A register is a word of its launch: an argument's, or a spare one after those."""

    _ARENA = protocol.ENGINE_AT + 1  # the register of the temporary array

    def __init__(self, arguments: Arguments) -> None:
        self.arena, self.scratch_bytes = _Arena(), 0
        self.registers: dict[Name, int] = {}
        self.arguments: list[object] = []
        self._word_count = self._ARENA + 2
        for name, argument in arguments.items():
            self._add(name, argument)

    def _add(self, name: Name, argument: Argument = 0) -> int:
        self.registers[name] = self._word_count
        if isinstance(argument, Slot | Write | Update):  # an address and a size
            self.arguments.append(argument.flat if isinstance(argument, Slot) else type(argument)(argument.slot.flat))
            self._word_count += 2
        else:
            self.arguments.append(argument)
            self._word_count += 1
        return self.registers[name]

    def loop_blocks(self, loop: Loop) -> list[list[int]]:
        before, turn, swaps = [], [], []
        for carry in loop.carries:
            for region in dict.fromkeys(carry):
                before += _instruction(protocol.POINT, self._add(region), self._ARENA, self.arena.take(region))
            swaps += _instruction(protocol.SWAP, *(self.registers[region] for region in carry))
        for row, whole in loop.rows.items():
            turn += _instruction(protocol.POINT, self._add(row), self.registers[whole], 0, row.nbytes)
        for key, given in loop.keys.items():
            turn += _instruction(protocol.MIX, self._add(key), self.registers[given])
        lasting = {slot.region for launch in loop.turn for slot, _, _ in launch.uses()}
        before += self.calls(loop.before, lasting)
        return [before, [*turn, *self.calls(loop.turn), *swaps], self.calls(loop.after)]

    def calls(self, launches: Sequence[Launch], lasting: Iterable[Region] = ()) -> list[int]:
        """The code of some launches. The regions that begin among them end with them, unless they are lasting."""
        kept = {*lasting, *self.arena.offsets, *self.registers}
        last_user = {slot.region: launch for launch in launches for slot, _, _ in launch.uses()}
        code = []
        for launch in launches:
            code += self._call(launch) if launch.over else []
            for region in dict.fromkeys(slot.region for slot, _, _ in launch.uses()):
                if last_user[region] is launch and region not in kept and region in self.arena.offsets:
                    self.arena.give_back(region)
        return code

    def _call(self, launch: Launch) -> list[int]:
        kernel, words, operands, scratch_bytes, label = encode(launch)
        self.scratch_bytes = max(self.scratch_bytes, scratch_bytes)
        label = protocol.NO_LABEL if _is_routine(launch) else label
        code = [protocol.CALL, kernel(), launch.over, launch.grain, scratch_bytes, label, len(operands), len(words)]
        for name, position in operands:
            if name in self.registers:
                code += [self.registers[name], position, words[position]]
            else:
                assert isinstance(name, Region)
                code += [self._ARENA, position, words[position] + self.arena.take(name)]
        return [*code, *words]

    def launch(self, header: Mapping[int, int], blocks: Sequence[list[int]], cost: float, turn: float = 0) -> Launch:
        """``turn`` is the cost of one turn of a loop."""
        code = [int(header.get(field, 0)) for field in range(protocol.BLOCKS)] + [0] * len(blocks)
        code[protocol.POLL_EVERY] = max(int(_POLL_COST // max(turn, _CALL_COST)), 1)
        for i, block in enumerate(blocks):
            code[protocol.BLOCKS + i] = len(code)
            code += [*block, protocol.END]
        arena = Write(Slot.new((self.arena.nbytes,), np.uint8, on_gpu=False))
        scratch = Scratch((self.scratch_bytes,), np.dtype(np.uint8))
        arguments = Table(code), native.engine_address, arena, *self.arguments, scratch
        return Launch(Linked(_kernel()), *arguments, over=1, cost=cost)
