"""Compiles any function with Numba so that a procedure can call it.

The entry takes words: the arguments, the address of a cell if the result holds references, and room for the result.
A number is one word. An array is its address, its shape and its strides in bytes; as a result, also whether anything
else refers to its memory. Any other value stays in the cell, and goes by its address. Given the cell and a 1, the
entry lets go of the result.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..compiler import array_kernels, compiling, extensions, internals
from ..compiler.builtin import Target
from ..compiler.fingerprint import fingerprint
from ..compiler.internals import as_dtype, cgutils, compile_for
from ..compiler.objects import made
from ..compiler.span import WORD
from ..compiler.specialise import Specialiser
from ..launch import DType
from .running import shared_symbol

NumbaType = Any
T = TypeVar("T")


class ForeignFunction(NamedTuple):
    symbol: str
    result: NumbaType
    cell_bytes: int  # 0 if the result is only numbers
    is_repeatable: bool  # whether it keeps off Python, as printing does not
    draws: bool


def number_dtype(kind: NumbaType) -> DType | None:
    """The dtype of a type, if procedures have such numbers."""
    is_real = isinstance(kind, types.Integer | types.Boolean) or kind in (types.float32, types.float64)
    return as_dtype(types.unliteral(kind)) if is_real else None


def is_plain_array(kind: NumbaType) -> bool:
    """Whether it is an array of such numbers."""
    return isinstance(kind, types.Array) and number_dtype(kind.dtype) is not None


def parts_of(kind: NumbaType) -> Iterator[NumbaType]:
    """What a result is made of, short of tuples."""
    if isinstance(kind, types.BaseTuple):
        for part in kind:
            yield from parts_of(part)
    elif kind != types.none:
        yield kind


def _size(kind: NumbaType) -> int:
    return -(-internals.size_of(kind) // 16) * 16


def _at(builder: Any, address: Any, of: Any) -> Any:
    return builder.inttoptr(address, of.as_pointer())


def _taken(context: Any, builder: Any, kind: NumbaType, places: Iterator[Any]) -> Any:
    if number_dtype(kind) is not None:
        return context.unpack_value(builder, kind, _at(builder, next(places), context.get_data_type(kind)))
    address = builder.load(_at(builder, next(places), WORD))
    if not is_plain_array(kind):
        value = builder.load(_at(builder, address, context.get_value_type(kind)))
        context.nrt.incref(builder, kind, value)
        return value
    sizes = [builder.load(_at(builder, next(places), WORD)) for _ in range(2 * kind.ndim)]
    data = builder.inttoptr(address, cgutils.voidptr_t)
    return internals.make_array(context, builder, kind, data, sizes[: kind.ndim], sizes[kind.ndim :])


def _leaves(builder: Any, kind: NumbaType, value: Any) -> Iterator[tuple[NumbaType, Any]]:
    if isinstance(kind, types.BaseTuple):
        for i, part in enumerate(kind):
            yield from _leaves(builder, part, builder.extract_value(value, i))
    elif kind != types.none:
        yield kind, value


def _give(context: Any, builder: Any, result: NumbaType, whole: Any, places: Iterator[Any], has_cell: bool) -> None:
    def put(word: Any) -> None:
        builder.store(word, _at(builder, next(places), word.type))

    if has_cell:
        cell, offset = builder.load(_at(builder, next(places), WORD)), _size(result)
        builder.store(whole, _at(builder, cell, whole.type))
    for kind, value in _leaves(builder, result, whole):
        if number_dtype(kind) is not None:
            put(context.get_value_as_data(builder, kind, value))
        elif is_plain_array(kind):
            data, sizes, owners = internals.parts_of_array(context, builder, kind, value)
            for word in (builder.ptrtoint(data, WORD), *sizes):
                put(word)
            put(builder.zext(builder.icmp_signed("!=", owners, WORD(1)), ir.IntType(8)))
        else:
            builder.store(value, _at(builder, builder.add(cell, WORD(offset)), value.type))
            put(WORD(offset))
            offset += _size(kind)


def _entry(result: Any, has_cell: bool) -> Callable[[int, int], None]:
    kinds, returned = result.signature.args, result.signature.return_type

    @intrinsic
    def run(typing: Any, words: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            places = (builder.add(args[0], WORD(8 * i)) for i in range(1 << 20))
            values = [_taken(context, builder, kind, places) for kind in kinds]
            whole = internals.call_compiled(context, builder, result, values)
            for kind, value in zip(kinds, values, strict=True):
                context.nrt.decref(builder, kind, value)
            _give(context, builder, returned, whole, places, has_cell)
            return context.get_dummy_value()

        return types.none(types.int64), generate

    @intrinsic
    def let_go(typing: Any, cell: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            context.nrt.decref(builder, returned, builder.load(_at(builder, args[0], context.get_value_type(returned))))
            return context.get_dummy_value()

        return types.none(types.int64), generate

    def entry(words: int, is_letting_go: int) -> None:
        if is_letting_go:
            let_go(words)
        else:
            run(words)

    return entry


_jit = functools.partial(array_kernels.users_jit, True)
_known: dict[object, ForeignFunction] = {}


def foreign_function(function: Callable[..., object], kinds: Sequence[NumbaType]) -> ForeignFunction:
    """A function, compiled for some types. Raises Numba's error if it cannot be."""
    key = fingerprint(function), tuple(kinds)
    if key in _known:
        return _known[key]
    specialiser = Specialiser(
        Target("cpu", np.dtype(np.float64)), _jit, compiling.scalar_specialiser, jit_declared=_jit
    )
    dispatcher = _jit(specialiser.function(function))
    inner = compile_for(dispatcher, kinds)
    returned = inner.signature.return_type
    others = [kind for kind in parts_of(returned) if number_dtype(kind) is None]
    cell_bytes = _size(returned) + sum(map(_size, others)) if others else 0
    entry = _jit(_entry(inner, bool(others)))
    result = compile_for(entry, [types.int64] * 2)
    compiled = made(compiling.with_entry(result, lambda context, builder, *words: words[:2]))
    is_portable = not internals.refers_to_python(result)
    draws = any("random_state" in name for name in compiled.imports)
    if not is_portable:
        compiled = compiling.run_in_place(compiled, result, entry, dispatcher, specialiser)
    compiled = compiled._replace(is_portable=is_portable and not extensions.are_present())
    symbol = shared_symbol((key[0], list(map(str, kinds))), lambda: compiled)
    return _known.setdefault(key, ForeignFunction(symbol, returned, cell_bytes, is_portable, draws))


@intrinsic
def _put(typing: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[1], _at(builder, args[0], args[1].type))
        return context.get_dummy_value()

    return types.none(types.int64, value), generate


@numba.njit
def _call_with(values: Any, cells: Any, ticket: int) -> None:
    _put(cells, values)
    with numba.objmode():
        _waiting.pop(ticket)()


_waiting: dict[int, Callable[[], object]] = {}


def with_objects(values: tuple[object, ...], action: Callable[[int], T]) -> T:
    """Call a function with the address of a tuple of Python objects, as Numba would hold it in its own call."""
    room = np.zeros(_size(numba.typeof(values)), np.uint8)
    results: list[T] = []
    _waiting[id(room)] = lambda: results.append(action(room.ctypes.data))
    _call_with(values, room.ctypes.data, id(room))
    return results[0]


def variable_types(function: Callable[..., object], kinds: Sequence[NumbaType]) -> dict[str, NumbaType]:
    """The types that Numba gives a function's variables, or none if it cannot compile it."""
    try:
        return internals.variable_types(compile_for(_jit(function), kinds))
    except internals.NumbaError:
        return {}
