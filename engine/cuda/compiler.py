"""Compiles a kernel to machine code with numba-cuda. It never asks the driver anything, so it needs no GPU."""

import functools
import itertools
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from llvmlite import ir

from ..compiler.builtin import Target
from ..compiler.compiling import numba_type
from ..compiler.internals import call_compiled
from ..compiler.span import WORD, make_span
from ..compiler.specialise import Specialiser
from ..launch import DType
from .device import DeviceKernel, Kind
from .packages import Linker, LinkerOptions, ObjectCode, cgutils, cuda, extending, typeof, types
from .span import DeviceSpan

_GLOBAL, _SHARED = 1, 3  # address spaces
_BYTE = ir.IntType(8)

_jit = functools.partial(cuda.jit, device=True, forceinline=True)


def _exchange(value: Any, distance: int, lanes: int) -> Any:
    team = ((1 << lanes) - 1) << (cuda.laneid & -lanes)
    return cuda.shfl_xor_sync(team, value, distance)


instructions = SimpleNamespace(barrier=cuda.syncthreads, exchange=_jit(_exchange))


@extending.intrinsic
def _opaque(typing: Any, value: Any) -> Any:
    """Hides a loop's count from the optimiser. Unrolling one that nearly always runs once only costs a division."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(WORD, [WORD]), "mov.b64 $0, $1;", "=l,l", values, False)

    return types.int64(types.int64), generate


class MachineCode(NamedTuple):
    """A compiled kernel."""

    name: str
    ptx: str
    cubin: bytes


@functools.cache
def _specialiser(real: DType, capability: tuple[int, int]) -> Specialiser:
    return Specialiser(Target("cuda", real), _jit, lambda other: _specialiser(other, capability))


def compile_kernel(kernel: DeviceKernel, capability: tuple[int, int]) -> MachineCode:
    """A kernel's code for a compute capability."""
    # Each device function would ask the current device for its capability.
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device):
        run_item = _item_runner(kernel, _specialiser(kernel.real, capability))

        def entry(words: Any) -> None:
            item = thread = cuda.grid(1)
            while item < words[0]:
                run_item(item, thread, np.int64(cuda.threadIdx.x), words)
                item = _opaque(item + cuda.gridsize(1))

        # A tuple is passed as one parameter for each of its items.
        words = types.UniTuple(types.int64, 1 + sum(map(_word_count, kernel.kinds)))
        ptx, _ = cuda.compile_ptx(entry, (words,), cc=capability)
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    cubin = Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code
    (name,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
    return MachineCode(name, ptx, bytes(cubin))


def _word_count(kind: Kind) -> int:
    match kind:
        case ("array" | "team", _, ndim):
            return 1 + int(ndim)
        case ("scratch", _, ndim):
            return 2 + int(ndim)
        case ("ints", count):
            return int(count)
    return kind[0] != "static"


def _item_runner(kernel: DeviceKernel, specialiser: Specialiser) -> Any:
    """An intrinsic that calls the body on one item, with its arguments made from the words."""
    arguments = [numba_type(kind, specialiser, DeviceSpan, typeof) for kind in kernel.kinds]
    body = specialiser.value(kernel.body).compile_device((types.int64, types.int64, *arguments))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        item, thread, in_block, packed = values
        words = iter(cgutils.unpack_tuple(builder, packed)[1:])
        pairs = zip(kernel.kinds, arguments, strict=True)
        unpacked = [_unpack(context, builder, kind[0], of, words, thread, in_block) for kind, of in pairs]
        call_compiled(context, builder, body, [item, builder.add(item, WORD(1)), *unpacked])
        return context.get_dummy_value()

    def run_item(typing: Any, item: Any, thread: Any, in_block: Any, words: Any) -> Any:
        return types.none(types.int64, types.int64, types.int64, words), generate

    return extending.intrinsic(run_item)


def _unpack(context: Any, builder: Any, role: str, of: Any, words: Iterator[Any], thread: Any, in_block: Any) -> Any:
    if isinstance(of, types.BaseTuple):
        return context.make_tuple(builder, of, [next(words) for _ in of])
    if isinstance(of, types.Number):
        return builder.bitcast(next(words), context.get_value_type(of))
    if not isinstance(of, DeviceSpan):
        return context.get_constant_null(of)
    first = next(words)
    if role == "scratch":
        first = builder.add(first, builder.mul(thread, next(words)))
    shape = list(itertools.islice(words, of.ndim))
    if role == "team":
        offset = builder.mul(builder.udiv(in_block, first), builder.mul(shape[0], WORD(of.stored.itemsize)))
        data = builder.gep(builder.addrspacecast(_shared_memory(builder), _BYTE.as_pointer()), [offset])
    else:
        data = builder.addrspacecast(builder.inttoptr(first, _BYTE.as_pointer(_GLOBAL)), _BYTE.as_pointer())
    return make_span(context, builder, of, data, shape)


def _shared_memory(builder: Any) -> Any:
    """The start of the block's shared memory, whose size is given at the launch."""
    memory = ir.GlobalVariable(builder.module, ir.ArrayType(_BYTE, 0), "team_cells", _SHARED)
    memory.linkage, memory.align = "external", 16
    return builder.bitcast(memory, _BYTE.as_pointer(_SHARED))
