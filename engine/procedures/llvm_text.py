"""Writes a procedure in LLVM's language, behind the scheduler's ``entry(words, start, stop, scratch, workspace)``.

Every variable is a place on the stack, which LLVM turns into a register. With no words, the entry gives the address
of a description of the procedure.
"""

import contextlib
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..compiler import loader
from ..launch import DType
from .flags import EMPTY_OFFSET, HOLDS_BUFFERS, ZEROED
from .instructions import RARELY, expression, type_name
from .syntax import (
    BOOL,
    BUFFER,
    I64,
    START,
    STOP,
    WORDS,
    Allocate,
    Atom,
    Block,
    Command,
    Compute,
    Const,
    Fail,
    Foreign,
    If,
    Index,
    Load,
    Loop,
    Product,
    Service,
    Site,
    Store,
    Var,
    height,
)

ENTRY = "gradloom_procedure"
SITES = 1 << 16  # a failure's first value is its site's number, plus this times an integer
_TURNS, _LONG_TURN = 1 << 16, 1 << 8  # between two looks for Ctrl-C, and what a turn with loops in it counts as
_ALLOCATING = {Command.ALLOCATE, Command.BORROW, Command.SHADOW, Command.SNAPSHOT, Command.RESERVE}
_NO_MEMORY = Site("MemoryError", "there is not enough memory for its arrays and its tape", "")
_INTERRUPTED = Site("RuntimeError", "it was stopped by an interrupt, so it has no result; call it again", "")


class Linkage(NamedTuple):
    """The symbols of what a procedure calls."""

    heap: str
    is_on_engine: bool  # whether the scheduler runs it, or else one of Python's threads
    product: Callable[[DType], tuple[str, str, int]]  # ``share``, the kernel, and its bytes of scratch


def _bytes_constant(name: str, content: bytes) -> str:
    escaped = ("\\" + content.hex("\\")) if content else ""
    return f'{name} = private constant [{len(content)} x i8] c"{escaped}", align 64'


class Writer:
    """``text`` gives the module, once ``block`` has been called."""

    def __init__(self, linkage: Linkage) -> None:
        self.linkage = linkage
        self.sites: dict[Site, int] = {}
        self.imports: set[str] = set()
        self.multiplies = False
        self._lines: list[str] = []
        self._stack: list[str] = []
        self._globals: dict[str, str] = {}
        self._names: dict[Var, str] = {}
        self._regions: dict[Hashable, int] = {}
        self._loops: list[str] = []
        self._count = 0
        for var, argument in ((WORDS, "%words"), (START, "%start"), (STOP, "%stop")):
            self._set(var, argument)

    def _new(self, prefix: str = "%t") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def value(self, text: str) -> str:
        """The name of an instruction's result."""
        self._lines.append(f"{(name := self._new())} = {text}")
        return name

    def extern(self, name: str, result: str, types: Sequence[str], values: Sequence[str], notes: str = "") -> str:
        """Call a function from outside."""
        self._globals[name] = f'declare {result} @"{name}"({", ".join(types)}) nounwind {notes}'
        return self.value(f'call {result} @"{name}"({", ".join(map(" ".join, zip(types, values, strict=True)))})')

    def _on_words(self, symbol: str, *values: object) -> str:
        self.imports.add(symbol)
        return self.extern(symbol, "i64", ["i64"] * len(values), list(map(str, values)))

    def _symbol(self, symbol: str) -> str:
        """The address of something that was linked."""
        self.imports.add(symbol)
        self._globals.setdefault(symbol, f'declare i64 @"{symbol}"(i64, i64, i64, i64, i64) nounwind')
        return f'ptrtoint (ptr @"{symbol}" to i64)'

    def _room(self, nbytes: int) -> str:
        self._stack.append(f"{(name := self._new('%room'))} = alloca [{nbytes} x i8], align 64")
        return name

    def _place(self, var: Var) -> str:
        if var not in self._names:
            name = self._names[var] = self._new("%v")
            self._stack.append(f"{name} = alloca {type_name(var.type)}")
            self._stack += [f"{name}.data = alloca ptr"] * (var.type == BUFFER)
        return self._names[var]

    def get(self, x: Atom) -> str:
        """An atom as an operand."""
        if isinstance(x, Var):
            return self.value(f"load {type_name(x.type)}, ptr {self._place(x)}")
        assert isinstance(x, Const)
        if x.type == BUFFER:
            return self.value(f"add i64 %heap, {EMPTY_OFFSET}")
        if x.is_float:
            return "0x" + struct.pack(">d", x.value).hex()
        return str(x.value).lower() if x.type == BOOL else str(np.array(x.value, x.type).astype(f"i{x.type.itemsize}"))

    def _set(self, var: Var, value: str) -> None:
        self._lines.append(f"store {type_name(var.type)} {value}, ptr {self._place(var)}")
        if var.type == BUFFER:
            data = self.value(f"load ptr, ptr {self._pointer(value)}{self._tag('heap')}")
            self._lines.append(f"store ptr {data}, ptr {self._place(var)}.data")

    def _set_all(self, variables: Sequence[Var], sources: Sequence[Atom]) -> None:
        for var, value in list(zip(variables, map(self.get, sources), strict=True)):
            self._set(var, value)

    def _pointer(self, address: str, word: int = 0) -> str:
        pointer = self.value(f"inttoptr i64 {address} to ptr")
        return self.value(f"getelementptr i64, ptr {pointer}, i64 {word}") if word else pointer

    def _start_of(self, base: Atom) -> str:
        if base.type == BUFFER:
            return self.value(f"load ptr, ptr {self._place(base)}.data") if isinstance(base, Var) else "null"
        return self._pointer(self.get(base))

    def _tag(self, region: Hashable) -> str:
        return "" if region is None else f", !tbaa !{2 + 2 * self._regions.setdefault(region, len(self._regions))}"

    def _element(self, base: Atom, index: Atom, type: DType) -> tuple[str, str]:
        """The type in memory, and the rest of a load or a store."""
        stored = "i8" if type == BOOL else type_name(type)
        pointer = self.value(f"getelementptr inbounds {stored}, ptr {self._start_of(base)}, i64 {self.get(index)}")
        return stored, f"ptr {pointer}{self._tag(getattr(base, 'region', None))}"

    @contextlib.contextmanager
    def _rarely(self, condition: str, is_exit: bool = False) -> Iterator[None]:
        rare, rest = self._new("rare"), self._new("rest")
        self._lines += [f"br i1 {condition}, label %{rare}, label %{rest}, {RARELY}", f"{rare}:"]
        yield
        self._lines += [f"br label %{'finish' if is_exit else rest}", f"{rest}:"]

    def _report(self, site: Site, first: str = "0", second: str = "0") -> None:
        number = self.sites.setdefault(site, len(self.sites))
        packed = self.value(f"add i64 {self.value(f'mul i64 {second}, {SITES}')}, {number}")
        for word, value in enumerate(("1", packed, first)):
            as_float = self.value(f"sitofp i64 {value} to double")
            self._lines.append(f"store double {as_float}, ptr {self._pointer('%workspace', word)}")

    def _serve(self, command: Command, *values: object) -> str:
        result = self._on_words(self.linkage.heap, "%heap", int(command), *(*values, 0, 0, 0)[:3])
        if command in _ALLOCATING:
            with self._rarely(self.value(f"icmp eq i64 {result}, 0"), is_exit=True):
                self._report(_NO_MEMORY)
        return result

    def _watch(self, workspace: str) -> str:
        return self._on_words(loader.WATCH_SYMBOL, self._symbol(loader.ENGINE_SYMBOL), workspace, 0)

    def _count_turn(self, weight: int) -> None:
        left = self.value(f"sub i64 {self.value('load i64, ptr %turns')}, {weight}")
        self._lines.append(f"store i64 {left}, ptr %turns")
        with self._rarely(self.value(f"icmp slt i64 {left}, 0")):
            self._lines.append(f"store i64 {_TURNS}, ptr %turns")
            must_stop = self._watch("0") if self.linkage.is_on_engine else self._serve(Command.IS_INTERRUPTED)
            with self._rarely(self.value(f"icmp ne i64 {must_stop}, 0"), is_exit=True):
                if not self.linkage.is_on_engine:
                    self._report(_INTERRUPTED)

    def block(self, block: Block) -> None:
        """Write a block's statements."""
        for statement in block.statements:
            getattr(self, f"_{type(statement).__name__.lower()}")(statement)

    def _compute(self, statement: Compute) -> None:
        name, args = statement.name, statement.args
        if isinstance(name, bytes):
            symbol = self._new("@table")
            self._globals[symbol] = _bytes_constant(symbol, name)
            result = f"ptrtoint (ptr {symbol} to i64)"
        elif name == "address":
            result = self.value(f"ptrtoint ptr {self._start_of(args[0])} to i64")
        elif name == "nbytes":
            result = self.value(f"load i64, ptr {self._pointer(self.get(args[0]), 1)}{self._tag('heap')}")
        elif name == "stack":
            result = self.value(f"ptrtoint ptr {self._room(int(self.get(args[0])))} to i64")
        elif name.startswith("numba_"):
            result = self._on_words(name)
        else:
            result = expression(self, name, args, statement.out.type)
        self._set(statement.out, result)

    def _index(self, statement: Index) -> None:
        index, size = map(self.get, statement.args)
        wrapped = expression(self, "wrap", statement.args, I64)
        with self._rarely(self.value(f"icmp uge i64 {wrapped}, {size}"), is_exit=True):
            self._report(statement.site, index, size)
        self._set(statement.out, wrapped)

    def _fail(self, statement: Fail) -> None:
        self._report(statement.site, *map(self.get, statement.args))
        self._lines += ["br label %finish", f"{self._new('never')}:"]

    def _load(self, statement: Load) -> None:
        stored, place = self._element(statement.args[0], statement.args[1], statement.out.type)
        value = self.value(f"load {stored}, {place}")
        self._set(statement.out, self.value(f"icmp ne i8 {value}, 0") if statement.out.type == BOOL else value)

    def _store(self, statement: Store) -> None:
        base, index, source = statement.args
        (stored, place), value = self._element(base, index, source.type), self.get(source)
        if source.type == BOOL:
            value = self.value(f"zext i1 {value} to i8")
        if statement.adds:
            value = self.value(f"fadd reassoc nsz contract {stored} {self.value(f'load {stored}, {place}')}, {value}")
        self._lines.append(f"store {stored} {value}, {place}")

    def _allocate(self, statement: Allocate) -> None:
        flags = int(statement.keeps) | ZEROED * statement.is_zeroed | HOLDS_BUFFERS * statement.holds_buffers
        self._set(statement.out, self._serve(Command.ALLOCATE, self.get(statement.args[0]), flags))

    def _service(self, statement: Service) -> None:
        values = [self.get(x) for x in statement.args[:3]]
        if statement.command == Command.PREFETCH:
            self._globals["prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
            self._lines.append(f"call void @llvm.prefetch.p0(ptr {self._pointer(values[0])}, i32 0, i32 3, i32 1)")
            return
        if statement.command != Command.RESERVE:
            self._set(statement.out, self._serve(statement.command, *values))
            return
        top_place, tag = self._pointer("%heap"), self._tag("tape's end")
        top, end = (self.value(f"load i64, ptr {place}{tag}") for place in (top_place, self._pointer("%heap", 1)))
        following = self.value(f"add i64 {top}, {values[0]}")
        self._lines.append(f"store i64 {following}, ptr {top_place}{tag}")
        self._set(statement.out, top)
        with self._rarely(self.value(f"icmp ugt i64 {following}, {end}")):
            self._set(statement.out, self._serve(Command.RESERVE, *values))

    def _as_words(self, typed_values: Sequence[str], spare: int = 0) -> str:
        """The address of some words on the stack, with room for more."""
        address = self.value(f"ptrtoint ptr {self._room(8 * (len(typed_values) + spare))} to i64")
        for word, value in enumerate(typed_values):
            self._lines.append(f"store {value}, ptr {self._pointer(address, word)}")
        return address

    def _product(self, statement: Product) -> None:
        """The last two arguments are the counts of pieces, down and across."""
        self.multiplies = True
        share, kernel, scratch = self.linkage.product(statement.dtype)
        (c, a, b), values, unbounded = statement.matrices, [], str(1 << 60)
        for matrix in (c, a, b):
            _, place = self._element(matrix.buffer, matrix.offset, statement.dtype)
            values += [self.value(f"ptrtoint {place.partition(',')[0]} to i64"), unbounded]
        integers = *statement.args[:3], *statement.args[-2:], c.down, a.down, a.across, b.down, b.across
        values += ["0", str(scratch // statement.dtype.itemsize), *map(self.get, integers)]
        pieces = expression(self, "mul", statement.args[-2:], I64)
        address, engine = self._as_words([f"i64 {value}" for value in values]), self._symbol(loader.ENGINE_SYMBOL)
        is_done = self._on_words(share, engine, self._symbol(kernel), address, pieces, scratch, "%workspace")
        with self._rarely(self.value(f"icmp eq i64 {is_done}, 0"), is_exit=True):
            self._report(_NO_MEMORY)
        self._count_turn(_LONG_TURN)

    def _foreign(self, statement: Foreign) -> None:
        given = [x for x in statement.args if x.type != BUFFER]
        as_stored = [
            f"i8 {self.value(f'zext i1 {self.get(x)} to i8')}"
            if x.type == BOOL
            else f"{type_name(x.type)} {self.get(x)}"
            for x in given
        ]
        address = self._as_words(as_stored, len(statement.outs))
        exception = self._on_words(statement.symbol, address, 0, 0, 0, 0)
        with self._rarely(self.value(f"icmp ne i64 {exception}, 0"), is_exit=True):
            self._lines.append(f"store i64 {exception}, ptr %exception")
        if statement.has_cell:
            self._serve(Command.FINALIZE_WITH, self.get(statement.args[-1]), self._symbol(statement.symbol))
        for word, out in enumerate(statement.outs, len(given)):
            value = self.value(
                f"load {'i8' if out.type == BOOL else type_name(out.type)}, ptr {self._pointer(address, word)}"
            )
            self._set(out, self.value(f"icmp ne i8 {value}, 0") if out.type == BOOL else value)

    def _if(self, statement: If) -> None:
        labels, end = (self._new("then"), self._new("else")), self._new("end")
        self._lines.append(f"br i1 {self.get(statement.args[0])}, label %{labels[0]}, label %{labels[1]}")
        for label, block in zip(labels, statement.blocks, strict=True):
            self._lines.append(f"{label}:")
            self.block(block)
            self._set_all(statement.outs, block.yields)
            self._lines.append(f"br label %{end}")
        self._lines.append(f"{end}:")

    def _loop(self, loop: Loop) -> None:
        body, end, count = self._new("body"), self._new("end"), self.get(loop.args[0])
        is_innermost = height([loop]) == 1
        self._set_all(loop.parameters, loop.args[1:])
        self._set(loop.counter, "0")
        self._lines += [f"br i1 {self.value(f'icmp sgt i64 {count}, 0')}, label %{body}, label %{end}", f"{body}:"]
        if not loop.is_short:
            self._count_turn(1 if is_innermost else _LONG_TURN)
        turn = self.get(loop.counter)
        self.block(loop.body)
        goes_on = self.get(loop.body.yields[0])
        self._set_all(loop.parameters, loop.body.yields[1:])
        self._set(loop.counter, following := self.value(f"add nuw nsw i64 {turn}, 1"))
        again = self.value(f"and i1 {goes_on}, {self.value(f'icmp slt i64 {following}, {count}')}")
        self._loops.append(_PLAIN if loop.is_rare or not is_innermost else _VECTORISED)
        self._lines += [f"br i1 {again}, label %{body}, label %{end}, !llvm.loop !{_FIRST_LOOP + len(self._loops) - 1}"]
        self._lines.append(f"{end}:")
        self._set_all(loop.outs, (loop.counter, *loop.parameters))

    def text(self, description: Callable[[], bytes]) -> str:
        """The whole module. ``description`` is asked for last, when all sites are known."""
        body, self._lines = self._lines, []
        self._lines.append(f'%heap = call i64 @"{self.linkage.heap}"(i64 %workspace, i64 0, i64 0, i64 0, i64 0)')
        with self._rarely(self.value("icmp eq i64 %heap, 0")):
            self._report(_NO_MEMORY)
            self._lines += ["ret i64 0", f"{self._new('never')}:"]
        if self.linkage.is_on_engine:
            self._watch("%workspace")
        self._lines += [*body, "br label %finish", "finish:"]
        self._serve(Command.FINISH)
        self._lines.append(f"ret i64 {self.value('load i64, ptr %exception')}")
        notes = ['!0 = !{!"gradloom"}']
        for i in self._regions.values():
            notes += [
                f'!{1 + 2 * i} = !{{!"region {i}", !0}}',
                f"!{2 + 2 * i} = !{{!{1 + 2 * i}, !{1 + 2 * i}, i64 0}}",
            ]
        notes += [f"!{i} = distinct !{{!{i}, {hints}}}" for i, hints in enumerate(self._loops, _FIRST_LOOP)]
        start = _START.format(entry=ENTRY, stack="\n".join(self._stack), turns=_TURNS)
        described = _bytes_constant("@description", description() + b"\0")
        return "\n".join([*self._globals.values(), described, start, *self._lines, "}", *notes])


_FIRST_LOOP = 1 << 20
_PLAIN = (
    '!{!"llvm.loop.vectorize.width", i32 1}, !{!"llvm.loop.interleave.count", i32 1}, !{!"llvm.loop.unroll.disable"}'
)
_VECTORISED = '!{!"llvm.loop.unroll.runtime.disable"}'
_START = """
define i64 @{entry}(i64 %words, i64 %start, i64 %stop, i64 %scratch, i64 %workspace) nounwind {{
{stack}
%turns = alloca i64
%exception = alloca i64
store i64 {turns}, ptr %turns
store i64 0, ptr %exception
%is_asked = icmp eq i64 %words, 0
br i1 %is_asked, label %describe, label %begin
describe:
ret i64 ptrtoint (ptr @description to i64)
begin:"""
