"""Leaves a piece of a function to Numba. That is right as long as no gradient has to flow through it."""

import ast
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradloom.engine.procedures.building import (
    address_of,
    allocate,
    builder,
    call,
    serve,
    whole,
)
from gradloom.engine.procedures.syntax import (
    BOOL,
    BUFFER,
    I64,
    ZERO,
    Atom,
    Block,
    Command,
    Fail,
    Foreign,
    If,
    Site,
    Var,
)

from .arrays import settled, stored
from .context import Unreadable, reading
from .sequences import as_array, holds_numbers
from .values import Held, ListOf, Maybe, Method, Value, View, described, is_known

SHARED_RESULT = "it gives a view of other memory here, and one of the two is written to; use a copy()"
Body = Callable[[Callable[[Value], ast.expr]], list[ast.stmt]]  # gets a function that gives each value's syntax


class _Outline:
    """The parameters and the globals of a function that is being put together."""

    def __init__(self, scope: dict[str, Any], takes_lists: bool) -> None:
        self.scope, self.takes_lists = dict(scope), takes_lists
        self.arguments: list[Atom | View | Held] = []

    def syntax(self, value: Value) -> ast.expr:
        value = settled(value.value if isinstance(value, Maybe) else value)
        if isinstance(value, Atom | View | Held):
            literal = getattr(value, "value", None)
            if type(literal) is bool or (type(literal) is int and value.type == I64):  # type: ignore[union-attr]
                return ast.Constant(literal)  # Numba may need to know it
            self.arguments.append(value)
            return ast.Name(f"given_{len(self.arguments) - 1}_", ast.Load())
        if isinstance(value, tuple):
            items = list(map(self.syntax, value))
            return ast.Tuple(items, ast.Load()) if type(value) is tuple else self._call(type(value), items)
        if isinstance(value, slice):
            return self._call(slice, list(map(self.syntax, (value.start, value.stop, value.step))))
        if isinstance(value, Method):
            return ast.Attribute(self.syntax(value.owner), value.name, ast.Load())
        if isinstance(value, ListOf) and self.takes_lists and holds_numbers(value):
            return self._call(list, [self.syntax(as_array(value))])
        if isinstance(value, ListOf):
            reading().withheld = value.origin
        if not is_known(value) or hasattr(value, "frame"):
            raise Unreadable(f"{described(value)} cannot be handed to code that is not differentiated")
        if value is None or value is ... or isinstance(value, str):
            return ast.Constant(value)
        self.scope[name := f"known_{len(self.scope)}_"] = value
        return ast.Name(name, ast.Load())

    def _call(self, function: object, arguments: list[ast.expr]) -> ast.expr:
        return ast.Call(self.syntax(function), arguments, [])

    def function(self, body: list[ast.stmt]) -> types.FunctionType:
        parameters = [ast.arg(f"given_{i}_") for i in range(len(self.arguments))]
        definition = ast.FunctionDef("outlined", ast.arguments([], parameters, None, [], [], None, []), body, [])  # type: ignore[call-overload,unused-ignore]
        for node in ast.walk(module := ast.fix_missing_locations(ast.Module([definition], []))):
            if hasattr(node, "lineno"):
                node.lineno, node.end_lineno, node.col_offset, node.end_col_offset = 1, 1, 0, 0  # type: ignore[attr-defined]
        (code,) = (x for x in compile(module, "<outlined>", "exec").co_consts if isinstance(x, types.CodeType))
        return types.FunctionType(code, {**self.scope, "__name__": "outlined"})


def numba_type(value: Value, is_writable: bool = True) -> Any:
    """The type that Numba would give a value."""
    import numba

    if isinstance(value, Atom):
        return numba.from_dtype(value.type)
    if isinstance(value, View):
        layout, is_writable = "C" if value.steps is None else "A", is_writable and value.is_writable
        return numba.types.Array(numba.from_dtype(value.dtype), len(value.shape), layout, readonly=not is_writable)
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types(list(map(numba_type, value)), type(value))
    if isinstance(value, ListOf):
        return numba.types.List(numba.from_dtype(as_array(value).dtype))
    return value.kind if isinstance(value, Held) else numba.typeof(value)


def outlined(
    body: Body,
    refusal: str | None,
    scope: dict[str, Any] | None = None,
    only_reads: bool = False,
) -> Value:
    """What a function with such a body returns. Without a ``refusal``, that counts as a constant.

    Only what ``only_reads`` its arguments can take lists, since it gets copies of them.
    """
    if reading().is_elementwise:
        raise Unreadable(refusal or "this needs Numba's own code")
    from gradloom.engine.compiler.internals import NumbaError
    from gradloom.engine.procedures.foreign import foreign_function

    outline = _Outline(scope or {}, only_reads)
    function = outline.function(body(outline.syntax))
    views = [x for x in outline.arguments if isinstance(x, View)]
    for may_write in (False, True)[: 1 + any(x.is_writable for x in views)]:
        try:
            compiled = foreign_function(function, [numba_type(x, may_write) for x in outline.arguments])
        except (NumbaError, NotImplementedError) as error:
            failure = Unreadable(f"{refusal}. Nor can Numba compile it by itself: {str(error).strip()[:600]}")
        else:
            return _call(compiled, outline.arguments, may_write, only_reads, refusal)
    raise failure


def call_numba(function: Value, *arguments: Value, refusal: str | None = None, **keywords: Value) -> Value:
    """A function's or a method's result."""

    def body(syntax: Callable[[Value], ast.expr]) -> list[ast.stmt]:
        named = [ast.keyword(name, syntax(value)) for name, value in keywords.items()]
        return [ast.Return(ast.Call(syntax(function), list(map(syntax, arguments)), named))]

    home = str(getattr(function, "__module__", "")).partition(".")[0]
    only_reads = function is operator.getitem or (home in ("builtins", "numpy") and function.__name__ != "shuffle")
    first = len(builder().block.statements)
    result = outlined(body, refusal, only_reads=only_reads)
    for statement in builder().block.statements[first:]:
        if isinstance(statement, Foreign):
            statement.reinterprets = getattr(function, "name", None) in ("view", "tobytes") or function is np.frombuffer
    return result


def _words(value: Atom | View | Held) -> list[Atom]:
    if isinstance(value, Atom):
        return [value]
    if isinstance(value, Held):
        return [address_of(value.cell) + value.offset]
    strides = [stride * value.dtype.itemsize for stride in value.strides]
    return [address_of(value.buffer, value.offset, value.dtype), *value.shape, *strides]


def _call(
    compiled: Any, arguments: Sequence[Atom | View | Held], may_write: bool, only_reads: bool, refusal: str | None
) -> Value:
    from gradloom.engine.procedures.foreign import is_plain_array, number_dtype, parts_of

    words = [word for value in arguments for word in _words(value)]
    arrays = [x.buffer for x in arguments if isinstance(x, View)]
    objects = [x.cell for x in arguments if isinstance(x, Held)]
    cells = [allocate(compiled.cell_bytes)] if compiled.cell_bytes else []
    outs: list[Var] = []
    touches_objects = bool(objects)
    for kind in parts_of(compiled.result):
        if is_plain_array(kind):
            outs += [*(Var(I64) for _ in range(1 + 2 * kind.ndim)), Var(BOOL)]
        else:
            outs.append(Var(I64 if number_dtype(kind) is None else number_dtype(kind)))  # type: ignore[arg-type]
            touches_objects |= number_dtype(kind) is None
    for buffer in arrays if touches_objects else ():
        serve(Command.RETAIN, buffer)  # an object may keep it
    written = (*(arrays if may_write else ()), *(() if only_reads else objects), *cells)
    statement = Foreign(
        tuple(outs), (*words, *map(address_of, cells), *arrays, *objects, *cells), compiled.symbol, written, None
    )
    statement.refusal = refusal and f"{refusal}\n{builder().place}"
    statement.has_cell, statement.touches_objects = bool(cells), touches_objects
    statement.is_repeatable, statement.draws = compiled.is_repeatable and not touches_objects, compiled.draws
    builder().add(statement)
    reading().writes += may_write or touches_objects
    reading().draws |= compiled.draws
    return _result(compiled.result, iter(outs), cells, arrays + objects if refusal else None)


def _result(kind: Any, words: Iterator[Var], cells: Sequence[Atom], given: Sequence[Atom] | None) -> Value:
    from numba import types as kinds

    from gradloom.engine.procedures.foreign import is_plain_array, number_dtype

    if isinstance(kind, kinds.BaseTuple):
        items = [_result(part, words, cells, given) for part in kind]
        return tuple.__new__(getattr(kind, "instance_class", tuple), items)
    if kind == kinds.none:
        return None
    if not is_plain_array(kind):
        word = next(words)
        if isinstance(kind, kinds.StringLiteral):
            return kind.literal_value
        return Held(cells[0], word, kind) if number_dtype(kind) is None else word
    dtype, address = np.dtype(number_dtype(kind.dtype)), next(words)
    shape, strides = (tuple(next(words) for _ in range(kind.ndim)) for _ in range(2))
    theirs = serve(Command.BORROW, address, 0, 0, cells[0], gives=BUFFER)
    steps = None if kind.layout == "C" else tuple(call("quotient", stride, dtype.itemsize) for stride in strides)
    copy = stored(View(theirs, ZERO, shape, dtype, steps))
    if given is None:
        return copy
    # A copy stands for a view only while neither is written. ``finishing`` drops this check if it finds that so.
    check = Fail((), (whole(0), whole(0), copy.buffer, *given), Site("ValueError", SHARED_RESULT, builder().place))
    builder().add(If((), (next(words),), Block([check]), Block()))
    return replace(copy, is_writable=kind.mutable)
