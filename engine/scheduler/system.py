"""Raw memory, the C library and CPython's C API, as the scheduler sees them: every pointer is an int64."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..compiler import host
from .linking import inline

_WORD = ir.IntType(64)
IS_LINUX = sys.platform == "linux"


def _c(name: str, signature: str) -> Any:
    """Declare a C function. ``w`` is a word or pointer, ``i`` an int, ``d`` a double and ``v`` nothing."""
    letters = {"w": types.int64, "i": types.int32, "d": types.float64, "v": types.none}
    arguments, result = signature.split("->")
    return types.ExternalFunction(name, letters[result](*(letters[letter] for letter in arguments)))


malloc = _c("PyMem_RawMalloc", "w->w")
calloc = _c("PyMem_RawCalloc", "ww->w")
realloc = _c("PyMem_RawRealloc", "ww->w")
free = _c("PyMem_RawFree", "w->v")
aligned_alloc = _c("aligned_alloc", "ww->w")
free_aligned = _c("free", "w->v")
madvise = _c("madvise", "wwi->i")
memmove = _c("memmove", "www->w")
memset = _c("memset", "wiw->w")
yield_cpu = _c("sched_yield", "->i")
sleep_microseconds = _c("usleep", "i->i")
read_clock = _c("clock_gettime", "iw->i")
long_jump = _c("_longjmp", "wi->v")

mutex_init = _c("pthread_mutex_init", "ww->i")
mutex_try = _c("pthread_mutex_trylock", "w->i")
mutex_lock = _c("pthread_mutex_lock", "w->i")
mutex_unlock = _c("pthread_mutex_unlock", "w->i")
condition_init = _c("pthread_cond_init", "ww->i")
condition_wait = _c("pthread_cond_wait", "ww->i")
condition_wait_until = _c("pthread_cond_timedwait", "www->i")
wake_one = _c("pthread_cond_signal", "w->i")
wake_all = _c("pthread_cond_broadcast", "w->i")
thread_create = _c("pthread_create", "wwww->i")
thread_join = _c("pthread_join", "ww->i")
this_thread = _c("pthread_self", "->w")
key_create = _c("pthread_key_create", "ww->i")
key_get = _c("pthread_getspecific", "w->w")
key_set = _c("pthread_setspecific", "ww->i")

release_gil = _c("PyEval_SaveThread", "->w")
take_gil = _c("PyEval_RestoreThread", "w->v")
check_signals = _c("PyErr_CheckSignals", "->i")
take_ctrl_c = _c("PyOS_InterruptOccurred", "->i")
repeat_ctrl_c = _c("PyErr_SetInterrupt", "->v")
python_state = _c("PyGILState_GetThisThreadState", "->w")
ensure_gil = _c("PyGILState_Ensure", "->i")
restore_gil = _c("PyGILState_Release", "i->v")
error_is_set = _c("PyErr_Occurred", "->w")
raise_object = _c("PyErr_SetObject", "ww->v")
raise_class = _c("PyErr_SetNone", "w->v")
raise_no_memory = _c("PyErr_NoMemory", "->w")
incref = _c("Py_IncRef", "w->v")
decref = _c("Py_DecRef", "w->v")
from_int = _c("PyLong_FromLongLong", "w->w")
to_int = _c("PyLong_AsLongLong", "w->w")
to_float = _c("PyFloat_AsDouble", "w->d")
new_bytes = _c("PyBytes_FromStringAndSize", "ww->w")
bytes_data = _c("PyBytes_AsString", "w->w")
new_tuple = _c("PyTuple_New", "w->w")
tuple_set = _c("PyTuple_SetItem", "www->i")
new_capsule = _c("PyCapsule_New", "www->w")
capsule_pointer = _c("PyCapsule_GetPointer", "ww->w")
capsule_context = _c("PyCapsule_GetContext", "w->w")
capsule_set_context = _c("PyCapsule_SetContext", "ww->i")


@intrinsic
def words(typing: Any, address: Any) -> Any:
    """See an address as int64 words."""
    return types.CPointer(types.int64)(types.int64), lambda c, builder, s, args: builder.inttoptr(
        args[0], _WORD.as_pointer()
    )


@intrinsic
def first_byte(typing: Any, address: Any) -> Any:
    """The byte at an address."""
    return types.uint8(types.int64), lambda c, builder, s, args: builder.load(
        builder.inttoptr(args[0], ir.IntType(8).as_pointer())
    )


@intrinsic
def two_words(typing: Any) -> Any:
    """The address of two words on the caller's stack."""
    return types.int64(), lambda c, builder, s, a: builder.ptrtoint(cgutils.alloca_once(builder, _WORD, 2), _WORD)


@intrinsic
def float_bits(typing: Any, value: Any) -> Any:
    """A float64 as a word."""
    return types.int64(types.float64), lambda c, builder, s, args: builder.bitcast(args[0], _WORD)


@intrinsic
def leading_zeros(typing: Any, value: Any) -> Any:
    """How many of a word's top bits are clear."""
    return types.int64(types.int64), lambda c, builder, s, args: builder.ctlz(args[0], ir.IntType(1)(0))


@intrinsic
def fence(typing: Any) -> Any:
    """Orders the reads and writes before it against those after it, for fields that are polled without the mutex."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("acq_rel")
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def pause(typing: Any) -> Any:
    """One turn of a spin loop, after which memory is read afresh."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, hint = ("llvm.aarch64.hint", [ir.IntType(32)(1)]) if host.is_arm() else ("llvm.x86.sse2.pause", [])
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in hint])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), hint)
        builder.fence("acquire")
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def call_kernel(typing: Any, kernel: Any, arguments: Any, start: Any, stop: Any, scratch: Any, fault: Any) -> Any:
    """Call a kernel's entry point."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], ir.FunctionType(_WORD, [_WORD] * 5).as_pointer()), args[1:])

    return types.int64(*[types.int64] * 6), generate


@inline
def now() -> int:
    """Nanoseconds on the clock that timed waits use."""
    time = two_words()
    read_clock(0, time)
    return words(time)[0] * 1_000_000_000 + words(time)[1]
