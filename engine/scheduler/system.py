"""Raw memory, the C library and CPython's C API, as the scheduler sees them: every pointer is a word."""

import sys

from ..compiler import host
from .language import CFunction, Instruction, inline

IS_LINUX = sys.platform == "linux"

malloc = CFunction("PyMem_RawMalloc", "w->w")
calloc = CFunction("PyMem_RawCalloc", "ww->w")
realloc = CFunction("PyMem_RawRealloc", "ww->w")
free = CFunction("PyMem_RawFree", "w->v")
aligned_alloc = CFunction("aligned_alloc", "ww->w")
free_aligned = CFunction("free", "w->v")
madvise = CFunction("madvise", "wwi->i")
memmove = CFunction("memmove", "www->w")
memset = CFunction("memset", "wiw->w")
yield_cpu = CFunction("sched_yield", "->i")
sleep_microseconds = CFunction("usleep", "i->i")
read_clock = CFunction("clock_gettime", "iw->i")
long_jump = CFunction("_longjmp", "wi->v")

mutex_init = CFunction("pthread_mutex_init", "ww->i")
mutex_try = CFunction("pthread_mutex_trylock", "w->i")
mutex_lock = CFunction("pthread_mutex_lock", "w->i")
mutex_unlock = CFunction("pthread_mutex_unlock", "w->i")
condition_init = CFunction("pthread_cond_init", "ww->i")
condition_wait = CFunction("pthread_cond_wait", "ww->i")
condition_wait_until = CFunction("pthread_cond_timedwait", "www->i")
wake_one = CFunction("pthread_cond_signal", "w->i")
wake_all = CFunction("pthread_cond_broadcast", "w->i")
thread_create = CFunction("pthread_create", "wwww->i")
thread_join = CFunction("pthread_join", "ww->i")
this_thread = CFunction("pthread_self", "->w")
key_create = CFunction("pthread_key_create", "ww->i")
key_get = CFunction("pthread_getspecific", "w->w")
key_set = CFunction("pthread_setspecific", "ww->i")

release_gil = CFunction("PyEval_SaveThread", "->w")
take_gil = CFunction("PyEval_RestoreThread", "w->v")
check_signals = CFunction("PyErr_CheckSignals", "->i")
take_ctrl_c = CFunction("PyOS_InterruptOccurred", "->i")
repeat_ctrl_c = CFunction("PyErr_SetInterrupt", "->v")
python_state = CFunction("PyGILState_GetThisThreadState", "->w")
ensure_gil = CFunction("PyGILState_Ensure", "->i")
restore_gil = CFunction("PyGILState_Release", "i->v")
error_is_set = CFunction("PyErr_Occurred", "->w")
raise_object = CFunction("PyErr_SetObject", "ww->v")
raise_class = CFunction("PyErr_SetNone", "w->v")
raise_no_memory = CFunction("PyErr_NoMemory", "->w")
incref = CFunction("Py_IncRef", "w->v")
decref = CFunction("Py_DecRef", "w->v")
from_int = CFunction("PyLong_FromLongLong", "w->w")
to_int = CFunction("PyLong_AsLongLong", "w->w")
float_bits = CFunction("PyFloat_AsDouble", "w->d")
new_bytes = CFunction("PyBytes_FromStringAndSize", "ww->w")
bytes_data = CFunction("PyBytes_AsString", "w->w")
new_tuple = CFunction("PyTuple_New", "w->w")
tuple_set = CFunction("PyTuple_SetItem", "www->i")
new_capsule = CFunction("PyCapsule_New", "www->w")
capsule_pointer = CFunction("PyCapsule_GetPointer", "ww->w")
capsule_context = CFunction("PyCapsule_GetContext", "w->w")
capsule_set_context = CFunction("PyCapsule_SetContext", "ww->i")


words = Instruction("{out} = add i64 {0}, 0")
"""Says that an address is to be indexed."""

first_byte = Instruction(
    "{out}.at = inttoptr i64 {0} to ptr\n{out}.byte = load i8, ptr {out}.at\n{out} = zext i8 {out}.byte to i64"
)

two_words = Instruction("{out}.room = alloca i64, i32 2\n{out} = ptrtoint ptr {out}.room to i64", is_on_stack=True)
"""The address of two words on the caller's stack."""

leading_zeros = Instruction("{out} = call i64 @llvm.ctlz.i64(i64 {0}, i1 false)", "declare i64 @llvm.ctlz.i64(i64, i1)")

high_half = Instruction("{out} = lshr i64 {0}, 32")

pause = (
    Instruction("call void @llvm.aarch64.hint(i32 1)", "declare void @llvm.aarch64.hint(i32)")
    if host.is_arm()
    else Instruction("call void @llvm.x86.sse2.pause()", "declare void @llvm.x86.sse2.pause()")
)
"""One turn of a spin loop."""

call_kernel = Instruction(
    "{out}.entry = inttoptr i64 {0} to ptr\n{out} = call i64 {out}.entry(i64 {1}, i64 {2}, i64 {3}, i64 {4}, i64 {5})"
)
"""``call_kernel(kernel, arguments, start, stop, scratch, fault)``."""


@inline
def now() -> int:
    """Nanoseconds on the clock that timed waits use."""
    time = two_words()
    read_clock(0, time)
    return words(time)[0] * 1_000_000_000 + words(time)[1]
