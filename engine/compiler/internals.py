"""All that we use of Numba beyond ``numba`` itself, ``numba.types`` and ``numba.extending``.

A new Numba may change any of it, so ``tests/engine/compiler/test_internals.py`` has a test of each assumption. This
module imports Numba, which a warm start must not, so others import it late.
"""

import contextlib
import functools
import importlib.util
import re
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any, TypeAlias

import llvmlite.binding as llvm
from llvmlite import ir
from numba import _helperlib, types
from numba.core import cgutils, config, event
from numba.core import ir as frontend
from numba.core.callconv import RETCODE_USEREXC
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, StateDict, run_frontend
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.errors import NumbaError
from numba.core.imputils import builtin_registry as _lowerings
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.typing import Signature, signature, templates
from numba.core.untyped_passes import InlineClosureLikes
from numba.cpython import randomimpl
from numba.np.numpy_support import as_dtype

__all__ = [
    "CPUDispatcher",
    "NumbaError",
    "Signature",
    "as_dtype",
    "cgutils",
    "config",
    "frontend",
    "global_compiler_lock",
    "run_frontend",
    "signature",
    "templates",
]

Context: TypeAlias = Any
"""What Numba gives to a function that generates code."""
Result: TypeAlias = Any
"""A function that Numba has compiled for some types."""


# Pipelines


class _Unoptimised(JITCodeLibrary):
    """A function and its helpers, linked into one module."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "gradloom_lowering"

    def run_pass(self, state: StateDict) -> bool:
        state.flags.no_compile = True
        super().run_pass(state)
        state.library.finalize()
        handle = object().__sizeof__  # Numba knows a function by a built-in one, which in this case nothing calls
        state.targetctx.insert_user_function(handle, state.cr.fndesc, [state.library])
        state.cr = state.cr._replace(cfunc=handle)
        return True


class _ShortPipeline(Compiler):
    """It stops at LLVM's language. Numba would optimise each function three times, and make code of each helper."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), "kernel")

    def define_pipelines(self) -> list[PassManager]:
        """Two slow passes are for array expressions, which spans do not have, and for inner functions."""
        (manager,) = super().define_pipelines()
        has_inner = any(isinstance(constant, CodeType) for constant in self.state.func_id.code.co_consts)
        idle = {NopythonRewrites} if has_inner else {NopythonRewrites, InlineClosureLikes}
        kept = [(each, what) for each, what in manager.passes if each not in idle]
        manager.passes = [(_Lowering if each is NativeLowering else each, what) for each, what in kept]
        manager.finalize()
        return [manager]


Rewrite = Callable[[llvm.ModuleRef, llvm.PassBuilder], llvm.ModuleRef]


class _Rewritten(JITCodeLibrary):
    rewrite: Rewrite

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        module = self.rewrite(self._final_module, self._codegen._pass_builder())
        module.name = self._final_module.name
        self._final_module = module


def rewrite_when_optimised(dispatcher: CPUDispatcher, rewrite: Rewrite) -> None:
    """Have a new dispatcher pass its optimised code, helpers and all, through a function."""

    class Pipeline(Compiler):
        def __init__(self, *arguments: object) -> None:
            super().__init__(*arguments)
            self.state.library = _Rewritten(self.state.targetctx.codegen(), "rewritten")
            self.state.library.rewrite = rewrite
            self.state.library.enable_object_caching()

    dispatcher._compiler.pipeline_class = Pipeline


# Dispatchers

_NO_WRAPPERS = {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class _Plain(CPUDispatcher):
    """Numba would compile a function again for each literal integer that it is called with."""

    def get_call_template(self, args: Sequence[types.Type], kws: dict[str, types.Type]) -> object:
        plain = [types.unliteral(kind) if isinstance(kind, types.IntegerLiteral) else kind for kind in args]
        return super().get_call_template(plain, kws)


def unoptimised_jit(function: Callable[..., object], **options: object) -> CPUDispatcher:
    """``njit`` for code that allocates nothing, and that only machine code calls. It leaves LLVM's work undone."""
    return _Plain(function, targetoptions=_NO_WRAPPERS | options | {"_nrt": False}, pipeline_class=_ShortPipeline)


class _Typed(CPUDispatcher):
    """A helper with signatures. It takes arrays as they come, since a kernel's inputs are read-only."""

    declared: Sequence[Signature] = ()

    def get_call_template(self, args: Sequence[types.Type], kws: dict[str, types.Type]) -> object:
        _, given = self._compiler.fold_argument_types(args, kws)
        choices = []
        for each in self.declared:
            pairs = zip(each.args, given, strict=True)
            returned = None if isinstance(each.return_type, types.Array) else each.return_type
            choices.append(signature(returned, *(x if isinstance(x, types.Array) else of for of, x in pairs)))
        if chosen := self.typingctx.resolve_overload(self.py_func, choices, given, {}):
            self._can_compile = True
            self.compile(chosen if chosen.return_type else chosen.args)
        self._can_compile = False
        return super().get_call_template(args, kws)


def inner_jit(
    function: Callable[..., object], signatures: Sequence[Signature], locals: dict[str, types.Type], **options: object
) -> CPUDispatcher:
    """``njit`` for code that only machine code calls. It compiles a signature when a caller first needs it."""
    kind = _Typed if signatures else CPUDispatcher
    dispatcher = kind(function, locals=locals, targetoptions=_NO_WRAPPERS | options)
    dispatcher.declared = signatures
    return dispatcher


def declared_signatures(dispatcher: CPUDispatcher) -> list[Signature]:
    """Those that its decorator was given. With none, it takes any types."""
    return [] if dispatcher._can_compile else list(dispatcher.nopython_signatures)


def options_of(dispatcher: CPUDispatcher) -> dict[str, object]:
    """The keywords that its decorator was given."""
    return dict(dispatcher.targetoptions)


def is_vectorized(function: object) -> bool:
    """Whether it comes from ``numba.vectorize``."""
    return hasattr(function, "_dispatcher") and hasattr(function, "ufunc")


def parts_of_vectorized(ufunc: Any) -> tuple[Callable[..., object], list[str]]:
    """Its scalar function, and the loops that it is limited to, such as "ff->f"."""
    return ufunc._dispatcher.py_func, list(ufunc.types) if ufunc._frozen else []


# Compiled functions


def compile_for(dispatcher: CPUDispatcher, arguments: Sequence[types.Type]) -> Result:
    dispatcher.compile(tuple(arguments))
    return dispatcher.overloads[tuple(arguments)]


def symbol_of(result: Result) -> str:
    return str(result.fndesc.llvm_func_name)


def context_of(result: Result) -> Context:
    return result.target_context


def variable_types(result: Result) -> dict[str, types.Type]:
    return dict(result.type_annotation.typemap)


def is_rewritten(result: Result) -> bool:
    """Whether ``rewrite_when_optimised`` was asked of its dispatcher."""
    return isinstance(result.library, _Rewritten)


def code_of(result: Result) -> tuple[bytes | None, bytes]:
    """Its object code, unless it comes from ``unoptimised_jit``, and its bitcode."""
    if isinstance(result.library, _Unoptimised):
        return None, result.library.serialize_using_bitcode()[2]
    machine_code, bitcode = result.library.serialize_using_object_code()[2]
    return machine_code, bitcode


def refers_to_python(result: Result) -> bool:
    """Whether its code holds addresses of this process, as it does for printing or an exception with values."""
    return bool(result.library.has_dynamic_globals or re.search(r"load .*NumbaEnv", result.library.get_llvm_str()))


def address_of(result: Result) -> int:
    """Where Numba itself has put the function."""
    return int(result.library.get_pointer_to_function(symbol_of(result)))


# The calling convention, in generated code


def call_symbol(
    context: Context, builder: ir.IRBuilder, name: str, returns: types.Type, kinds: Sequence[types.Type],
    values: Sequence[ir.Value],
) -> tuple[ir.Value, ir.Value]:  # fmt: skip
    """Call a Numba function that is linked later. Gives the address of what it has raised, or 0, and its result."""
    callee = cgutils.get_or_insert_function(builder.module, context.call_conv.get_function_type(returns, kinds), name)
    status, value = context.call_conv.call_function(builder, callee, returns, kinds, values)
    word = ir.IntType(64)
    return builder.select(status.is_error, builder.ptrtoint(status.excinfoptr, word), word(0)), value


def call_compiled(context: Context, builder: ir.IRBuilder, result: Result, values: Sequence[ir.Value]) -> ir.Value:
    """Call a function whose code is copied in. What it raises, the caller raises."""
    context.add_linking_libs([result.library])
    return context.call_internal(builder, result.fndesc, result.signature, values)


def raise_from_address(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Raise what ``call_symbol`` gave, unless that is 0."""
    with builder.if_then(cgutils.is_not_null(builder, address), likely=False):
        slot = builder.function.args[1]  # where the convention has a function leave its exception
        builder.store(builder.inttoptr(address, slot.type.pointee), slot)
        builder.ret(RETCODE_USEREXC)


def raise_new(context: Context, builder: ir.IRBuilder, kind: type[Exception], message: str) -> None:
    context.call_conv.return_user_exc(builder, kind, (message,))


# Values, in generated code


def make_array(
    context: Context, builder: ir.IRBuilder, kind: types.Array, data: ir.Value, shape: Sequence[ir.Value],
    strides: Sequence[ir.Value],
) -> ir.Value:  # fmt: skip
    """An array on memory that it does not own."""
    array, size = context.make_array(kind)(context, builder), as_dtype(kind.dtype).itemsize
    data = builder.bitcast(data, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()


def parts_of_array(
    context: Context, builder: ir.IRBuilder, kind: types.Array, value: ir.Value
) -> tuple[ir.Value, list[ir.Value], ir.Value]:
    """Its data, its sizes and then its strides, and how many arrays own its memory."""
    array, word = context.make_array(kind)(context, builder, value), ir.IntType(64)
    owners = cgutils.alloca_once_value(builder, word(0))
    with builder.if_then(cgutils.is_not_null(builder, array.meminfo)):
        builder.store(builder.load(builder.bitcast(array.meminfo, word.as_pointer())), owners)
    sizes = [*cgutils.unpack_tuple(builder, array.shape), *cgutils.unpack_tuple(builder, array.strides)]
    return array.data, sizes, builder.load(owners)


def size_of(kind: types.Type) -> int:
    """The bytes of a value."""
    context = cpu_target.target_context
    return int(context.get_abi_sizeof(context.get_value_type(kind)))


# Random numbers. A generator's state is the next index, the Mersenne Twister's words, whether a normal number is
# waiting, and that float64.

TWISTER_WORDS = int(randomimpl.N)


def emit_generator_pointers(context: Context, builder: ir.IRBuilder) -> list[ir.Value]:
    """To this thread's states behind ``numpy.random`` and ``random``."""
    return [randomimpl.get_state_ptr(context, builder, name) for name in ("np", "py")]


def generator_addresses() -> list[int]:
    """The same, from Python."""
    return [_helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()]  # type: ignore[attr-defined]


# Numba as a whole


def start_runtime() -> None:
    """Have it tell LLVM the addresses of its support functions."""
    cpu_target.target_context.refresh()
    rtsys.initialize(cpu_target.target_context)


def count_of_templates() -> int:
    """It grows whenever anything is overloaded."""
    return len(templates.builtin_registry.functions)


def overloads() -> list[tuple[object, Callable[..., object]]]:
    """Each function that has been given to ``overload``, and what it was given."""
    return [(t.key, t._overload_func) for t in templates.builtin_registry.functions if hasattr(t, "_overload_func")]


def lowerings() -> list[Callable[..., object]]:
    """All that have been given to ``lower_builtin`` and its like."""
    kinds = _lowerings.functions, _lowerings.getattrs, _lowerings.setattrs, _lowerings.casts, _lowerings.constants
    return [entry[0] for entries in kinds for entry in entries]


@functools.cache
def unchanged_config() -> ModuleType:
    """A second copy of ``numba.config``, which nobody has assigned to."""
    spec = importlib.util.find_spec(config.__name__)
    assert spec and spec.loader
    spec.loader.exec_module(copy := importlib.util.module_from_spec(spec))
    return copy


@contextlib.contextmanager
def before_each_pass(action: Callable[[], None]) -> Iterator[None]:
    """A scope in which any thread that compiles calls a function every few milliseconds."""

    class Listener(event.Listener):
        def on_start(self, news: event.Event) -> None:
            action()

        def on_end(self, news: event.Event) -> None:
            pass

    with event.install_listener("numba:run_pass", Listener()):
        yield
