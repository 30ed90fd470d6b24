"""Compiles users' kernels, which get Numba's own arrays and may allocate and raise; and reports what they raise."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core.callconv import RETCODE_USEREXC
from numba.core.errors import NumbaError
from numba.core.registry import CPUDispatcher
from numba.core.typing import Signature, signature
from numba.extending import intrinsic

from ..errors import BadType
from . import compiling, extensions, loader, polling
from .builtin import OnArrays, Target
from .declarations import Declarations
from .generators import seeded
from .objects import made
from .rebinding import refuse_rebinding
from .span import Span
from .specialise import Specialiser
from .store import Compiled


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


def _jit(checks_bounds: bool, function: Callable[..., object], declared: Declarations | None = None) -> CPUDispatcher:
    signatures, variables, theirs = declared or Declarations([], {}, {})
    options = {"nopython": True, "error_model": "numpy", "boundscheck": checks_bounds, **theirs}
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher = (_Typed if signatures else CPUDispatcher)(function, locals=variables, targetoptions=options)
    dispatcher.declared = signatures
    return dispatcher


def compile_on_arrays(body: OnArrays, kinds: Sequence[tuple[Any, ...]]) -> Compiled:
    """As ``compiling.compile_kernel``."""
    jit = functools.partial(_jit, body.checks_bounds)
    specialiser = Specialiser(Target("cpu", np.dtype(np.float64)), jit, compiling.scalar_specialiser, jit_declared=jit)
    given = [compiling.numba_type(kind, specialiser) for kind in kinds]
    wanted = [
        types.Array(of.element, of.ndim, "C", readonly=True in body.read_only[i : i + 1])
        if isinstance(of, Span)
        else of
        for i, of in enumerate(given)
    ]
    function, own = jit(specialiser.function(body.function)), wanted[3 * body.draws :]
    bounds = [types.int64] * 2 * body.has_range
    arguments = [types.int64] * 5 + [types.Tuple(own)] if body.draws else bounds + own
    try:
        dispatcher = polling.make_stoppable(jit(seeded(function, body.has_range, jit)) if body.draws else function)
        result = compiling.compile_for(dispatcher, arguments)
    except NumbaError as error:
        raise BadType(f"Numba cannot compile the kernel. Its inputs are read-only.\n{error}") from None
    names = body.function.__code__.co_varnames[len(bounds) :]
    written = [name for name, of in zip(names, own, strict=False) if isinstance(of, types.Array) and of.mutable]
    refuse_rebinding(body.function, written)
    if function.nopython_signatures[0].return_type != types.none:
        raise BadType("a kernel returns nothing. It writes its results into its last arrays, as in out[:] = ...")

    def adapt(context: Any, builder: Any, values: list[Any]) -> list[Any]:
        arrays = [_as_array(context, builder, of, value) for of, value in zip(wanted, values[2:], strict=True)]
        if body.draws:
            return [*values[:5], context.make_tuple(builder, arguments[-1], arrays[3:])]
        return values[: len(bounds)] + arrays

    compiled, library = made(compiling.kernel_entry(result, kinds, given, adapt)), result.library
    if not library.has_dynamic_globals and not re.search(r"load .*NumbaEnv", library.get_llvm_str()):
        return compiled._replace(is_portable=not extensions.are_present())
    # It refers to Python objects, as printing and an exception with values do, so it runs where Numba has put it.
    loader.keep_forever((dispatcher, specialiser))
    name = result.fndesc.llvm_func_name
    llvm.add_symbol(name, library.get_pointer_to_function(name))
    return Compiled(
        compiled.objects[1:], compiled.entry, [name, loader.ENGINE_SYMBOL, loader.WATCH_SYMBOL], is_portable=False
    )


def _as_array(context: Any, builder: Any, of: Any, span: Any) -> Any:
    if not isinstance(of, types.Array):
        return span
    array, size = context.make_array(of)(context, builder), context.get_abi_sizeof(context.get_data_type(of.dtype))
    shape = [builder.extract_value(span, [1, axis]) for axis in range(of.ndim)]
    strides = [context.get_constant(types.intp, size)]
    for length in reversed(shape):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(builder.extract_value(span, 0), array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides[1:], itemsize=size, meminfo=None)
    return array._getvalue()


@intrinsic
def _leave_with(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.if_then(builder.icmp_unsigned("!=", values[0], values[0].type(0))):
            slot = builder.function.args[1]  # where Numba's convention has a function leave its exception
            builder.store(builder.inttoptr(values[0], slot.type.pointee), slot)
            builder.ret(RETCODE_USEREXC)
        return context.get_dummy_value()

    return types.none(types.int64), generate


@numba.njit
def _raise_again(address: int) -> None:
    _leave_with(address)


@functools.cache  # Numba frees an exception's run-time arguments as it raises it
def exception_at(address: int, task: int) -> tuple[type[Exception], tuple[Any, ...]]:
    """The class and the arguments of what a task's kernel raised."""
    try:
        with loader.compiling():
            _raise_again(address)
    except Exception as error:
        return type(error), error.args
    raise AssertionError("there was no exception")
