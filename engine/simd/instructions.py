"""Single CPU instructions that Python cannot spell. Each has a portable meaning on the other targets."""

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler import host
from ..compiler.builtin import Builtin, Target
from ..launch import DType, compute_type


def _instruction(result: Any, arguments: list[Any], emit: Callable[..., Any], device: str = "cpu") -> Any:
    """A Numba intrinsic with a fixed signature of NumPy types."""
    from numba import from_dtype, types
    from numba.extending import intrinsic

    from ..compiler.internals import cgutils

    if device == "cuda":
        intrinsic = importlib.import_module("numba.cuda.extending").intrinsic
    signature = from_dtype(np.dtype(result))(
        types.StarArgTuple.from_types([from_dtype(np.dtype(a)) for a in arguments])
    )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *cgutils.unpack_tuple(builder, values[0]))

    return intrinsic(lambda typing, *args: (signature, generate))


def _llvm(name: str, real: Any, count: int) -> Any:
    def emit(builder: Any, *values: Any) -> Any:
        from llvmlite import ir

        kind = values[0].type
        return builder.call(
            builder.module.declare_intrinsic(name, [kind], ir.FunctionType(kind, [kind] * count)), values
        )

    return _instruction(real, [real] * count, emit)


def _is_cpu_float(target: Target) -> bool:
    return target.device == "cpu" and target.real.kind == "f"


@Builtin
def real(target: Target) -> Any:
    """Converts a number to the kernel's compute type."""
    return target.real.type


@Builtin
def fma(target: Target) -> Any:
    """``a * b + c``, with one rounding on a CPU that has an instruction for that. The C library's is too slow."""
    return _llvm("llvm.fma", target.real, 3) if _is_cpu_float(target) and host.has_fma() else lambda a, b, c: a * b + c


@Builtin
def multiply_add(target: Target) -> Any:
    """``a * b + c``, with one rounding where the processor has an instruction for that. CPU only."""
    return _llvm("llvm.fmuladd", target.real, 3)


@Builtin
def assume_elementwise(target: Target) -> Any:
    """Tells the compiler that no array which the calling body writes is any other that it takes. CPU only.

    A loop over many arrays then needs no checks for overlap, and it is given the widest vectors that there are.
    """

    def emit(builder: Any) -> Any:
        from llvmlite import ir

        for argument in builder.function.args:
            if isinstance(argument.type, ir.PointerType):
                argument.add_attribute("noalias")
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own add knows no such name
        builder.function.attributes.add("noinline")  # a caller would not have that attribute
        return ir.IntType(64)(0)

    return _instruction(np.int64, [], emit)


def _assembly(dtype: Any, text: str) -> Any:
    """A function of one float for CUDA, which no optimiser can look into."""
    register = "f" if dtype == np.float32 else "d"

    def emit(builder: Any, value: Any) -> Any:
        from llvmlite import ir

        return builder.asm(ir.FunctionType(value.type, [value.type]), text, f"={register},{register}", [value], False)

    return _instruction(dtype, [dtype], emit, "cuda")


@functools.cache
def rounding_to(dtype: DType) -> Builtin:
    """A function that gives a number as it would be after being stored in a dtype and loaded again."""
    stored, wide = dtype.type, compute_type(dtype).type

    def define(target: Target) -> Any:
        if dtype.kind != "f":
            return lambda x: wide(stored(x))
        if target.device == "simulator":
            return (lambda x: np.float32(np.float16(np.float32(x)))) if dtype == np.float16 else stored
        if dtype == np.float16 and target.device == "cuda":
            return _assembly(np.float32, "{ .reg .b16 h; cvt.rn.f16.f32 h, $1; cvt.f32.f16 $0, h; }")
        if dtype == np.float16:
            from ..compiler.span import round_to_half

            return _instruction(np.float32, [np.float32], round_to_half)
        if target.device == "cuda":  # its compilers fuse any product with a sum, unless that sum names its rounding
            minus_zero = "0f80000000" if dtype == np.float32 else "0d8000000000000000"
            return _assembly(dtype, f"add.rn.f{8 * dtype.itemsize} $0, $1, {minus_zero};")
        return stored

    return Builtin(define)


@Builtin
def maximum(target: Target) -> Any:
    """The larger of two numbers, or NaN if either is. A loop that folds with it vectorises."""
    return _llvm("llvm.maximum", target.real, 2) if _is_cpu_float(target) else lambda a, b: a if a > b or a != a else b


@Builtin
def minimum(target: Target) -> Any:
    """The smaller of two numbers, or NaN if either is. A loop that folds with it vectorises."""
    return _llvm("llvm.minimum", target.real, 2) if _is_cpu_float(target) else lambda a, b: a if a < b or a != a else b


@Builtin
def accumulate(target: Target) -> Any:
    """``total + x`` in the compute type, in an order that the compiler picks, so that a summing loop vectorises."""
    if not _is_cpu_float(target):
        return operator.add
    return _instruction(target.real, [target.real] * 2, lambda builder, a, b: builder.fadd(a, b, flags=["reassoc"]))


@Builtin
def bits_of(target: Target) -> Any:
    """A float's bits as an integer of its size. CPU only."""
    from llvmlite import ir

    size = target.real.itemsize
    return _instruction(f"i{size}", [target.real], lambda builder, x: builder.bitcast(x, ir.IntType(8 * size)))


@Builtin
def from_bits(target: Target) -> Any:
    """The float with an integer's bits. CPU only."""
    from llvmlite import ir

    kind = ir.FloatType() if target.real == np.float32 else ir.DoubleType()
    return _instruction(target.real, [f"i{target.real.itemsize}"], lambda builder, x: builder.bitcast(x, kind))


@Builtin
def copy_elements(target: Target) -> Any:
    """``copy_elements(out, source, count)`` is the C library's copy, the fastest beyond the second-level cache."""
    from numba import types
    from numba.extending import intrinsic

    from ..compiler.internals import cgutils
    from ..compiler.span import check_index

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        *spans, count = values
        for span in spans:
            check_index(context, builder, builder.sub(count, count.type(1)), builder.extract_value(span, [1, 0]))
        out, source = (builder.extract_value(span, 0) for span in spans)
        cgutils.raw_memmove(builder, out, source, count, signature.args[0].stored.itemsize)
        return context.get_dummy_value()

    return intrinsic(lambda typing, out, source, count: (types.none(out, source, types.int64), generate))
