"""Compiles functions with Numba into object files that run without it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .. import settings
from ..launch import DType
from . import internals, loader, polling
from .builtin import Scalar, Shared, Target
from .fingerprint import fingerprint
from .internals import call_symbol, cgutils, compile_for, config, symbol_of
from .objects import Underway, compiled_module, imports_of
from .references import reachable
from .span import WORD, Span, make_span
from .specialise import Specialiser, has_loop
from .store import Compiled
from .toolchain import key_of

_ENTRY = "gradloom_entry"


def jit(function: Any, is_helper: bool = True, contracts: bool = True) -> Any:
    """Numba's ``njit``, for code that only other machine code calls. ``contracts`` allows fused multiply-adds."""
    is_inlined, fastmath = is_helper and not has_loop(function), contracts and {"contract"}
    return internals.unoptimised_jit(function, error_model="numpy", fastmath=fastmath, forceinline=is_inlined)


@functools.cache
def _specialiser(real: DType) -> Specialiser:
    return Specialiser(Target("cpu", real), jit, scalar_specialiser, _link_shared)


@functools.cache
def scalar_specialiser(real: DType) -> Specialiser:
    """The specialiser for a ``Scalar`` and all that it calls."""
    return Specialiser(Target("cpu", real), functools.partial(jit, contracts=False), scalar_specialiser)


def _packaged(result: Any, entry: str, *more_objects: bytes, more_imports: Sequence[str] = ()) -> Compiled | Underway:
    """A result's object code, with the symbols that it needs."""

    def with_the_rest(code: Compiled) -> Compiled:
        return Compiled([*code.objects, *more_objects], entry, list(dict.fromkeys([*code.imports, *more_imports])))

    machine_code, bitcode = internals.code_of(result)
    if machine_code:
        return with_the_rest(Compiled([machine_code], entry, imports_of(llvm.parse_bitcode(bitcode))))
    level, vectorises = int(config.OPT), bool(config.LOOP_VECTORIZE)
    return Underway(lambda: with_the_rest(compiled_module(bitcode, entry, level, vectorises)))


def with_entry(result: Any, unpack: Callable[..., Sequence[Any]]) -> Compiled | Underway:
    """Add a C function of five words, which calls a compiled function and returns what that has raised, or 0."""
    context = internals.context_of(result)
    module = context.create_module(_ENTRY)
    entry = ir.Function(module, ir.FunctionType(WORD, [WORD] * 5), _ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    values, signature = unpack(context, builder, *entry.args), result.signature
    builder.ret(call_symbol(context, builder, symbol_of(result), signature.return_type, signature.args, values)[0])
    ours = [name for name in (loader.ENGINE_SYMBOL, loader.WATCH_SYMBOL) if name in module.globals]
    return _packaged(result, _ENTRY, _machine().emit_object(llvm.parse_assembly(str(module))), more_imports=ours)


def run_in_place(compiled: Compiled, result: Any, *owners: object) -> Compiled:
    """For code behind such an entry that refers to Python objects: just the entry, which calls Numba's own copy."""
    loader.keep_forever(owners)
    llvm.add_symbol(symbol_of(result), internals.address_of(result))
    imports = [symbol_of(result), loader.ENGINE_SYMBOL, loader.WATCH_SYMBOL]
    return Compiled(compiled.objects[1:], compiled.entry, imports, is_portable=False)


@functools.cache
def _machine() -> Any:
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0, jit=True)


def compile_kernel(body: Callable[..., Any], kinds: Sequence[tuple[Any, ...]], real: DType) -> Compiled | Underway:
    """A body behind the scheduler's ``entry(words, start, stop, scratch, fault)``, which returns an exception or 0."""
    specialiser = _specialiser(real)
    arguments = [numba_type(kind, specialiser) for kind in kinds]
    dispatcher = jit(specialiser.function(body), is_helper=False)
    if any(isinstance(value, Scalar) and has_loop(value.function) for value, _ in reachable(body, kinds)):
        polling.make_stoppable(dispatcher)
    result = compile_for(dispatcher, [types.int64, types.int64, *arguments])
    return kernel_entry(result, kinds, arguments)


def kernel_entry(
    result: Any,
    kinds: Sequence[tuple[Any, ...]],
    arguments: Sequence[Any],
    adapt: Callable[..., list[Any]] | None = None,
) -> Compiled | Underway:
    """Put a compiled body behind the entry. ``adapt`` may change the range and the arguments that it is given."""

    def unpack(context: Any, builder: Any, address: Any, start: Any, stop: Any, scratch: Any, fault: Any) -> list[Any]:
        if internals.is_rewritten(result):
            polling.emit_landing(builder, workspace=fault)
        base = builder.inttoptr(address, WORD.as_pointer())
        words = (builder.load(builder.gep(base, [WORD(i)])) for i in range(1 << 20))
        origins = {"array": WORD(0), "table": address, "scratch": scratch, "fault": fault}
        pairs = zip(kinds, arguments, strict=True)
        values = [start, stop, *(_unpack(context, builder, of, origins.get(kind[0]), words) for kind, of in pairs)]
        return adapt(context, builder, values) if adapt else values

    return with_entry(result, unpack)


def numba_type(
    kind: tuple[Any, ...], specialiser: Specialiser, span: type[Span] = Span, typeof: Callable[..., Any] = numba.typeof
) -> Any:
    """The type that a body sees for a kind of argument. CUDA has its own ``span`` and ``typeof``."""
    match kind:
        case ("array" | "table" | "scratch" | "fault" | "team", dtype, ndim):
            return span(np.dtype(dtype), ndim)
        case ("int",):
            return types.int64
        case ("float",):
            return types.float64
        case ("ints", count):
            return types.UniTuple(types.int64, count) if count else types.Tuple(())
        case ("static", None):
            return types.none
        case ("static", bool() | str() as value):
            return types.Omitted(value)
    return typeof(specialiser.value(kind[1]))


def _unpack(context: Any, builder: Any, of: Any, origin: Any, words: Iterator[Any]) -> Any:
    if isinstance(of, Span):
        data = builder.inttoptr(builder.add(origin, next(words)), cgutils.voidptr_t)
        return make_span(context, builder, of, data, [next(words) for _ in range(of.ndim)])
    if isinstance(of, types.BaseTuple):
        return context.make_tuple(builder, of, [next(words) for _ in of])
    if isinstance(of, types.Number):
        return builder.bitcast(next(words), context.get_value_type(of))
    return context.get_constant_null(of)


def _stand_in(resolve: Callable[[list[Any]], tuple[str, Any, Sequence[Any]]]) -> Any:
    """Calls a Numba function by its symbol. ``resolve`` maps argument types to that, its result's type and its own."""

    def typer(typing: Any, *args: Any) -> Any:
        name, returns, kinds = resolve([types.unliteral(kind) for kind in args])

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            raised, value = call_symbol(
                context, builder, name, returns, kinds, cgutils.unpack_tuple(builder, values[0])
            )
            if settings.checks_bounds():
                internals.raise_from_address(builder, raised)
            return value

        return returns(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typer)


def _link_shared(shared: Shared, target: Target) -> Any:
    """A stand-in that calls the one compiled copy of a helper."""

    def resolve(kinds: list[Any]) -> tuple[str, Any, Sequence[Any]]:
        def build() -> Compiled | Underway:
            result = compile_for(jit(_specialiser(target.real).function(shared.function), is_helper=False), kinds)
            return _packaged(result, symbol_of(result))

        key = key_of(fingerprint(shared), [str(kind) for kind in kinds], target.real.str)
        loader.begin(key, build)
        return loader.SHARED_PREFIX + key, types.none, kinds

    return _stand_in(resolve)
