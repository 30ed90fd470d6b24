"""Compiles the scheduler's functions, which are Python on 64-bit words alone. Numba would take ten times as long.

They may use arithmetic, comparisons, ``if``, ``while``, ``for`` over a ``range``, ``min``, ``max`` and assignments of
tuples. ``x[i]`` is word ``i`` from the address ``x``, and ``x.name`` a field of a record. True is 1. Anything else
is a ``SyntaxError``.
"""

import ast
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FunctionType
from typing import NamedTuple

from ..compiler.objects import compiled_module
from ..compiler.store import Compiled
from .language import CFunction, Instruction, Record, inlined

_C_TYPES = {"w": "i64", "i": "i32", "d": "double", "v": "void"}
_ARITHMETIC: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.LShift: "shl", ast.RShift: "ashr"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
}
_TESTS: dict[type, str] = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}


def c_function(function: Callable[..., int]) -> Compiled:
    """A function with C's calling convention, and all that it calls."""
    assert isinstance(function, FunctionType)
    texts, declarations, functions = [], dict[str, str](), [function]
    for each in functions:  # which grows meanwhile
        writer = _Writer(each, declarations)
        texts.append(writer.text(is_entry=each is function))
        functions += [callee for callee in writer.callees if callee not in functions]
    return compiled_module("\n".join([*declarations.values(), *texts]), _symbol(function), vectorises=False)


def _symbol(function: FunctionType) -> str:
    return f"{function.__module__}.{function.__name__}"


@functools.cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(Path(sys.modules[module].__file__ or "").read_bytes())
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


class _Word(NamedTuple):
    text: str  # an i64 in LLVM's language
    record: Record | None = None  # what it is the address of


class _Writer:
    """One function. Its variables are on the stack, and LLVM puts them in registers."""

    def __init__(self, function: FunctionType, declarations: dict[str, str]) -> None:
        self.function, self.declarations = function, declarations
        self.callees: dict[FunctionType, None] = {}
        self._first = [f"%.{name} = alloca i64" for name in function.__code__.co_varnames]
        self._lines: list[str] = []
        self._names = (f"n{i}" for i in itertools.count())
        self._records: dict[str, Record | None] = {}  # of the variables
        self._polled: set[str] = set()  # the places that are read and written atomically
        self._loops: list[tuple[str, str]] = []  # where each goes on, and where it ends

    def text(self, is_entry: bool) -> str:
        definition = _definitions(self.function.__module__)[self.function.__name__]
        names = [argument.arg for argument in definition.args.args]
        self._lines += [f"store i64 %given.{name}, ptr %.{name}" for name in names]
        self._block(definition.body[ast.get_docstring(definition) is not None :])
        parameters = ", ".join(f"i64 %given.{name}" for name in names)
        inlining = "alwaysinline" if self.function in inlined else "noinline"
        head = f"define {'' if is_entry else 'internal'} i64 @{_symbol(self.function)}({parameters}) {inlining} {{"
        return "\n".join([head, *self._first, *self._lines, "ret i64 0", "}"])

    def _refuse(self, node: ast.AST) -> SyntaxError:
        return SyntaxError(f"{_symbol(self.function)} cannot be compiled with {ast.unparse(node)}")

    def _new(self, instruction: str) -> str:
        self._lines.append(f"%{(name := next(self._names))} = {instruction}")
        return f"%{name}"

    def _cell(self) -> str:
        self._first.append(f"%{(name := next(self._names))} = alloca i64")
        return f"%{name}"

    def _labels(self, count: int) -> list[str]:
        return list(itertools.islice(self._names, count))

    def _go(self, target: str, then: str = "") -> None:
        """Jump, and go on writing at a label: by default the target."""
        self._lines += [f"br label %{target}", f"{then or target}:"]

    def _branch(self, word: str, if_true: str, if_false: str, then: str) -> None:
        self._lines += [f"br i1 {self._new(f'icmp ne i64 {word}, 0')}, label %{if_true}, label %{if_false}", f"{then}:"]

    def _either(self, test: ast.expr, first: Callable[[], object], second: Callable[[], object]) -> None:
        yes, no, end = self._labels(3)
        self._branch(self._word(test), yes, no, yes)
        first()
        self._go(end, no)
        second()
        self._go(end)

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self._word(value)
            case ast.Assign(targets, ast.Tuple(items)):
                words = list(map(self._value, items))
                for target in targets:
                    if not isinstance(target, ast.Tuple):
                        raise self._refuse(node)
                    for each, word in zip(target.elts, words, strict=True):
                        self._assign(each, word)
            case ast.Assign(targets, value):
                word = self._value(value)
                for target in targets:
                    self._assign(target, word)
            case ast.AugAssign(target, operator, value):
                old = self._load(place := self._place(target))
                self._store(self._arithmetic(node, operator, old, self._word(value)), place)
            case ast.Return(value):
                self._lines += [f"ret i64 {self._word(value) if value else 0}", f"{next(self._names)}:"]
            case ast.If(test, body, other):
                self._either(test, lambda: self._block(body), lambda: self._block(other))
            case ast.While(test, body, []):
                self._loop(lambda: self._word(test), lambda: self._block(body))
            case ast.For(target, ast.Call(ast.Name("range"), bounds), body, []):
                self._count(target, list(map(self._word, bounds)), body)
            case ast.Continue() | ast.Break():
                self._go(self._loops[-1][isinstance(node, ast.Break)], next(self._names))
            case _:
                raise self._refuse(node)

    def _loop(self, test: Callable[[], str], body: Callable[[], object]) -> None:
        head, inside, end = self._labels(3)
        self._go(head)
        self._branch(test(), inside, end, inside)
        self._loops.append((head, end))
        body()
        self._loops.pop()
        self._go(head, end)

    def _count(self, target: ast.expr, bounds: list[str], body: list[ast.stmt]) -> None:
        """The step must be a constant."""
        start, stop, step = ("0", *bounds, "1") if len(bounds) == 1 else (*bounds, "1")[:3]
        counter, test = self._cell(), "slt" if int(step) > 0 else "sgt"
        self._store(start, counter)

        def turn() -> None:
            self._assign(target, _Word(index := self._new(f"load i64, ptr {counter}")))
            self._store(self._new(f"add i64 {index}, {step}"), counter)
            self._block(body)

        self._loop(lambda: self._compared(test, self._new(f"load i64, ptr {counter}"), stop), turn)

    def _store(self, word: str, place: str) -> None:
        is_polled = place in self._polled
        self._lines.append(
            f"store atomic i64 {word}, ptr {place} release, align 8" if is_polled else f"store i64 {word}, ptr {place}"
        )

    def _load(self, place: str) -> str:
        is_polled = place in self._polled
        return self._new(f"load atomic i64, ptr {place} acquire, align 8" if is_polled else f"load i64, ptr {place}")

    def _assign(self, target: ast.expr, word: _Word) -> None:
        if isinstance(target, ast.Name) and self._records.setdefault(target.id, word.record) is not word.record:
            raise self._refuse(target)  # as the address of two kinds of record
        self._store(word.text, self._place(target))

    def _place(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return f"%.{name}"
            case ast.Attribute(owner, name) if (address := self._value(owner)).record:
                place = self._beyond(address.text, str(address.record.offsets[name]))
                if name in address.record.polled:
                    self._polled.add(place)
                return place
            case ast.Subscript(owner, index):
                return self._beyond(self._word(owner), self._new(f"shl i64 {self._word(index)}, 3"))
        raise self._refuse(node)

    def _beyond(self, base: str, offset: str) -> str:
        return self._new(f"getelementptr i8, ptr {self._new(f'inttoptr i64 {base} to ptr')}, i64 {offset}")

    def _global(self, node: ast.expr) -> object:
        """What a name that is not the function's own, or a member of it, stands for. Otherwise ``None``."""
        match node:
            case ast.Name(name) if name not in self.function.__code__.co_varnames:
                return self.function.__globals__.get(name)
            case ast.Attribute(owner, name) if (found := self._global(owner)) is not None:
                return getattr(found, name)
        return None

    def _word(self, node: ast.expr) -> str:
        return self._value(node).text

    def _value(self, node: ast.expr) -> _Word:
        if isinstance(constant := node.value if isinstance(node, ast.Constant) else self._global(node), int):
            return _Word(str(int(constant)))
        match node:
            case ast.Name(name) if name in self.function.__code__.co_varnames:
                return _Word(self._new(f"load i64, ptr %.{name}"), self._records.get(name))
            case ast.Attribute() | ast.Subscript():
                return _Word(self._load(self._place(node)))
            case ast.Call(callee, [address], []) if isinstance(record := self._global(callee), Record):
                return _Word(self._word(address), record)
        return _Word(self._computed(node))

    def _computed(self, node: ast.expr) -> str:
        match node:
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return str(-number)
            case ast.UnaryOp(ast.USub(), operand):
                return self._new(f"sub i64 0, {self._word(operand)}")
            case ast.UnaryOp(ast.Invert(), operand):
                return self._new(f"xor i64 {self._word(operand)}, -1")
            case ast.UnaryOp(ast.Not(), operand):
                return self._compared("eq", self._word(operand), "0")
            case ast.BinOp(left, operator, right):
                return self._arithmetic(node, operator, self._word(left), self._word(right))
            case ast.BoolOp(operator, operands):
                return self._until(isinstance(operator, ast.Or), map(self._word, operands))
            case ast.Compare(left, [ast.In()], [ast.Tuple(items)]):
                word = self._word(left)
                return self._until(True, (self._compared("eq", word, self._word(item)) for item in items))
            case ast.Compare(left, operators, others) if _TESTS.keys() >= set(map(type, operators)):
                pairs = zip(operators, itertools.pairwise(map(self._word, [left, *others])), strict=True)
                return self._until(False, (self._compared(_TESTS[type(test)], *words) for test, words in pairs))
            case ast.IfExp(test, first, second):
                cell = self._cell()
                self._either(
                    test, lambda: self._store(self._word(first), cell), lambda: self._store(self._word(second), cell)
                )
                return self._new(f"load i64, ptr {cell}")
            case ast.Call(ast.Name("min" | "max" as name), [first, second], []):
                a, b = self._word(first), self._word(second)
                is_first = self._new(f"icmp {'slt' if name == 'min' else 'sgt'} i64 {a}, {b}")
                return self._new(f"select i1 {is_first}, i64 {a}, i64 {b}")
            case ast.Call(callee, arguments, []):
                return self._call(node, self._global(callee), list(map(self._word, arguments)))
        raise self._refuse(node)

    def _compared(self, test: str, a: str, b: str) -> str:
        return self._new(f"zext i1 {self._new(f'icmp {test} i64 {a}, {b}')} to i64")

    def _until(self, truth: bool, words: Iterable[str]) -> str:
        """The first word of that truth, or else the last. Each is written only when it is asked for."""
        cell, end = self._cell(), next(self._names)
        for word in words:
            self._store(word, cell)
            following = next(self._names)
            self._branch(word, *((end, following) if truth else (following, end)), following)
        self._go(end)
        return self._new(f"load i64, ptr {cell}")

    def _arithmetic(self, node: ast.AST, operator: ast.operator, a: str, b: str) -> str:
        """A divisor must be positive. Quotients are rounded down, as Python's are."""
        if type(operator) in _ARITHMETIC:
            return self._new(f"{_ARITHMETIC[type(operator)]} i64 {a}, {b}")
        if not isinstance(operator, ast.FloorDiv | ast.Mod):
            raise self._refuse(node)
        is_short = self._compared("slt", self._new(f"srem i64 {a}, {b}"), "0")
        quotient = self._new(f"sub i64 {self._new(f'sdiv i64 {a}, {b}')}, {is_short}")
        return (
            self._new(f"sub i64 {a}, {self._new(f'mul i64 {quotient}, {b}')}")
            if isinstance(operator, ast.Mod)
            else quotient
        )

    def _call(self, node: ast.expr, callee: object, words: list[str]) -> str:
        if isinstance(callee, FunctionType) and callee.__code__.co_argcount == len(words):
            self.callees[callee] = None
            return self._new(f"call i64 @{_symbol(callee)}({', '.join(f'i64 {word}' for word in words)})")
        if isinstance(callee, CFunction):
            return self._call_c(callee, words)
        if not isinstance(callee, Instruction):
            raise self._refuse(node)
        out = f"%{next(self._names)}"
        (self._first if callee.is_on_stack else self._lines).append(callee.text.format(*words, out=out))
        if callee.declares:
            self.declarations[callee.declares] = callee.declares
        return out if "{out} =" in callee.text else "0"

    def _call_c(self, callee: CFunction, words: list[str]) -> str:
        *kinds, result = (_C_TYPES[letter] for letter in callee.signature.replace("->", ""))
        self.declarations[callee.name] = f"declare {result} @{callee.name}({', '.join(kinds)})"
        pairs = zip(kinds, words, strict=True)
        given = [
            f"{kind} {word if kind == 'i64' else self._new(f'trunc i64 {word} to {kind}')}" for kind, word in pairs
        ]
        call = f"call {result} @{callee.name}({', '.join(given)})"
        if result == "void":
            self._lines.append(call)
            return "0"
        return self._new(f"{'sext' if result == 'i32' else 'bitcast'} {result} {self._new(call)} to i64")
