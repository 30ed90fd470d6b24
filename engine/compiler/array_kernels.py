"""Compiles users' kernels, which get Numba's own arrays and may allocate and raise; and reports what they raise."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from ..errors import BadType
from . import compiling, extensions, internals, loader, polling
from .builtin import OnArrays, Target
from .declarations import Declarations
from .generators import seeded
from .internals import CPUDispatcher, NumbaError
from .objects import made
from .rebinding import refuse_rebinding
from .span import WORD, Span
from .specialise import Specialiser
from .store import Compiled


def users_jit(
    checks_bounds: bool, function: Callable[..., object], declared: Declarations | None = None
) -> CPUDispatcher:
    """Numba's ``njit``, for a user's function that only other machine code calls."""
    signatures, variables, theirs = declared or Declarations([], {}, {})
    options = {"error_model": "numpy", "boundscheck": checks_bounds, **theirs}
    return internals.inner_jit(function, signatures, variables, **options)


def compile_on_arrays(body: OnArrays, kinds: Sequence[tuple[Any, ...]]) -> Compiled:
    """As ``compiling.compile_kernel``."""
    jit = functools.partial(users_jit, body.checks_bounds)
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
        result = internals.compile_for(dispatcher, arguments)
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

    compiled = made(compiling.kernel_entry(result, kinds, given, adapt))
    if internals.refers_to_python(result):
        return compiling.run_in_place(compiled, result, dispatcher, specialiser)
    return compiled._replace(is_portable=not extensions.are_present())


def _as_array(context: Any, builder: Any, of: Any, span: Any) -> Any:
    if not isinstance(of, types.Array):
        return span
    shape = [builder.extract_value(span, [1, axis]) for axis in range(of.ndim)]
    strides = [WORD(internals.as_dtype(of.dtype).itemsize)]
    for length in reversed(shape):
        strides.insert(0, builder.mul(strides[0], length))
    return internals.make_array(context, builder, of, builder.extract_value(span, 0), shape, strides[1:])


@intrinsic
def _leave_with(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        internals.raise_from_address(builder, values[0])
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
