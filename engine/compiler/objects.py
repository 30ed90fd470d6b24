"""Turns LLVM's modules into object code for this processor, while Python goes on with the next kernel.

llvmlite takes one lock for all its calls, since its modules share a context by default. Here each has a context and a
target machine of its own, which is what LLVM asks of threads. So the two long calls are made without that lock.
"""

import contextlib
import ctypes
import threading
from collections.abc import Callable

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from . import host
from .store import Compiled


def llvmlites_lock() -> contextlib.AbstractContextManager[object]:
    lock: contextlib.AbstractContextManager[object] = ffi.lib._lock
    return lock


def compiled_module(code: str | bytes, entry: str, level: int = 2, vectorises: bool = True) -> Compiled:
    """From LLVM's language or its bitcode. Without ``vectorises``, loops are not unrolled either."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization, tuning.loop_unrolling, tuning.slp_vectorization = vectorises, vectorises, False
    with contextlib.ExitStack() as stack:  # a module must go before its context
        machine = stack.enter_context(target.create_target_machine(*host.processor(), level, "pic", "small"))
        context = stack.enter_context(llvm.create_context())
        parse = llvm.parse_assembly if isinstance(code, str) else llvm.parse_bitcode
        module = stack.enter_context(parse(code, context))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        builder = stack.enter_context(llvm.create_pass_builder(machine, tuning))
        ffi.lib.LLVMPY_RunNewModulePassManager._cfn(
            stack.enter_context(builder.getModulePassManager()), module, builder
        )
        return Compiled([_emitted(machine, module)], entry, imports_of(module))


def _emitted(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def imports_of(module: llvm.ModuleRef) -> list[str]:
    """The symbols that it needs."""
    needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    return [name for name in needed if not name.startswith("llvm.")]


class Underway:
    """Code that a thread is making. If that fails, or there is no thread to be had, whoever asks makes it."""

    def __init__(self, make: Callable[[], Compiled]) -> None:
        self._make, self._made = make, list[Compiled]()
        self._thread = threading.Thread(target=self._try, name="gradloom-compiler")
        with contextlib.suppress(RuntimeError):
            self._thread.start()

    def _try(self) -> None:
        with contextlib.suppress(Exception):
            self._made.append(self._make())

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def result(self) -> Compiled:
        self.wait()
        return self._made[0] if self._made else self._make()


def made(code: Compiled | Underway) -> Compiled:
    return code.result() if isinstance(code, Underway) else code
