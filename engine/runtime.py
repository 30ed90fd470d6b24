"""Loads the native scheduler on first use, and sees it through forks and the end of the process."""

import atexit
import concurrent.futures.thread  # noqa: F401  (see _before_fork)
import contextlib
import ctypes
import importlib
import logging  # noqa: F401  (see _before_fork)
import os
import struct
import sys
import threading
import traceback
import weakref
from array import array
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NoReturn

import llvmlite.binding as llvm

from . import locks, protocol, settings
from .compiler import loader
from .compiler.store import Compiled
from .compiler.toolchain import key_of, source_digest
from .errors import BadValue, MXNetError, OutOfMemory, final, placed
from .launch import Fault

_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class _NoStorage(OutOfMemory):
    """The pool raises this with a count of bytes."""

    def __init__(self, cause: int | str, operator: str | None = None) -> None:
        super().__init__(cause if isinstance(cause, str) else f"cannot allocate {cause:,} bytes", operator)


class ReadOnly(BadValue):
    """The scheduler raises this with no arguments."""

    def __init__(self, cause: str = "", operator: str | None = None) -> None:
        usual = "the array is on another library's memory, which is not marked writable; write to a copy()"
        super().__init__(cause or usual, operator)


class _StuckHandler(MXNetError):
    """A wait raises this where the work that it waits for may be further down its own thread's stack."""

    def __init__(self) -> None:
        super().__init__(
            "a handler of Ctrl-C cannot wait for the kernel that it has interrupted; have it set a flag or raise"
        )


def scheduler_entry(module: str, function: str) -> tuple[str, int]:
    """The key and the address of one of the scheduler's functions."""
    here = Path(__file__).parent
    key = key_of(function, source_digest(here / "protocol.py", *sorted(here.glob("scheduler/*.py"))))

    def build() -> Compiled:
        from .scheduler.translating import c_function

        return c_function(getattr(importlib.import_module(f".scheduler.{module}", __package__), function))

    return key, loader.address_of(key, build)


def _entry_point(module: str, function: str) -> int:
    return scheduler_entry(module, function)[1]


class _Native:
    """The scheduler's commands as built-in functions. Asking for the first one starts it."""

    is_started = False

    def __getattr__(self, name: str) -> Any:
        if not hasattr(protocol, name.upper()):
            raise AttributeError(name)
        command = self.bind(getattr(protocol, name.upper()))
        setattr(self, name, command)
        return command

    def bind(self, command: int, words: Iterable[int] = ()) -> Callable[..., Any]:
        """A built-in function that carries out a command."""
        self.ensure_started()
        return self._builtin(command, words)

    def ensure_started(self) -> None:
        """Load or compile the scheduler, unless that has been done."""
        if not self.is_started:
            with loader.lock:
                if not self.is_started:
                    self._start()

    @property
    def engine_address(self) -> int:
        self.ensure_started()
        return ctypes.addressof(self._engine)

    def _builtin(self, command: int, words: Iterable[int]) -> Any:
        bound = array("q", [ctypes.addressof(self._engine), command, *words]).tobytes()
        return _new_builtin(ctypes.addressof(self._method), bound, None)

    def _start(self) -> None:
        limits = settings.num_threads(), settings.usable_cpus(), settings.pool_limit()
        self._method = _MethodDefinition(b"engine", _entry_point("commands", "dispatch"), _METH_FASTCALL, None)
        self._engine = (ctypes.c_longdouble * (protocol.ENGINE_BYTES // ctypes.sizeof(ctypes.c_longdouble)))()
        loader.keep_forever((self._method, self._engine))
        entries = _entry_point("queues", "work"), _entry_point("pool", "drop_handle")
        self._builtin(protocol.START, ())(
            *limits, *entries, _NoStorage, ReadOnly, _StuckHandler, settings.pending_limit()
        )
        llvm.add_symbol(loader.ENGINE_SYMBOL, ctypes.addressof(self._engine))
        llvm.add_symbol(loader.WATCH_SYMBOL, _entry_point("stopping", "watch"))
        self.threads, self.is_started = limits[0], True


native = _Native()


class Label(NamedTuple):
    """What errors and profiles say of a launch."""

    operator: str
    fault: Fault | None  # its way to fail
    continues: bool  # whether the launch is not its operator's first
    place: str


_numbers: dict[Label, int] = {}
labelled: list[Label] = []


def number_of(label: Label) -> int:
    """The number by which a task's failure or its time leads back to its operator."""
    with loader.lock:
        if label not in _numbers:
            _numbers[label] = len(labelled)
            labelled.append(label)
        return _numbers[label]


class TaskFailure:
    """Holds a Python task's exception for its variables. The scheduler refers to it weakly, since a traceback tends to
    lead back to those variables, and the collector cannot see a cycle through native memory."""

    unseen: ClassVar[set["TaskFailure"]] = set()

    def __init__(self, exception: BaseException) -> None:
        self.exception = exception
        if len(self.unseen) < protocol.UNSEEN_ERRORS:
            self.unseen.add(self)


def raise_failure(report: weakref.ref[TaskFailure] | BaseException | bytes) -> NoReturn:
    """Raise what a wait returned."""
    if isinstance(report, weakref.ref):
        failure = report() or TaskFailure(MXNetError("an earlier task has failed"))
        TaskFailure.unseen.discard(failure)
        report = failure.exception
    if isinstance(report, BaseException):
        raise final(report)
    label = labelled[struct.unpack("4q", report)[-1]]
    raise placed(_reported(report, label), label.place)


def _reported(report: bytes, label: Label) -> Exception:
    reason, first, second, _ = struct.unpack("qddq", report)
    if reason == protocol.FAULT and label.fault:
        return label.fault.error(first, second, label.operator)
    if reason == protocol.NO_SCRATCH:
        return final(OutOfMemory("cannot allocate a kernel's working memory", label.operator))
    if reason == protocol.STOPPED:
        cause = "its loop was stopped by an interrupt, so it has no result; call it again"
        return final(MXNetError(cause, label.operator))
    _, address, occasion, _ = struct.unpack("4q", report)
    return kernel_exception(address, occasion, label.operator)


def kernel_exception(address: int, occasion: Hashable, operator: str) -> Exception:
    """What Numba's code has raised on some occasion, which may be asked for again."""
    with loader.compiling():
        from .compiler.array_kernels import exception_at

    kind, arguments = exception_at(address, occasion)
    error = kind(*arguments)
    error.add_note(f"It was raised in the kernel of {operator}.")
    return final(error)


_fork_lock = threading.RLock()
_held_for_fork: list[contextlib.ExitStack] = []


def _before_fork() -> None:
    """A compilation imports modules that have fork hooks of their own. They are imported above, so that their hooks
    neither take a lock before this one has waited, nor appear in the middle of a fork."""
    _fork_lock.acquire()
    _held_for_fork.append(held := contextlib.ExitStack())
    try:
        locks.finish_imports()
        if native.is_started:
            native.halt()
    finally:
        held.enter_context(loader.lock)  # a child could not finish another thread's compilation
        loader.wait_for_threads()
        for lock in locks.compilers_locks():
            held.enter_context(lock)


def _after_fork(in_child: bool) -> None:
    if native.is_started:
        native.resume(native.threads, in_child)
    _held_for_fork.pop().close()
    _fork_lock.release()


def _at_exit() -> None:
    if not native.is_started:
        return
    if hasattr(sys, "last_value"):  # an exception ends the program, such as a Ctrl-C that came outside a wait
        native.interrupt()
    native.halt()
    native.resume(1, False)  # later exit handlers run their own kernels
    if report := native.wait_all():
        try:
            raise_failure(report)
        except BaseException:
            print("gradloom: an operation failed and nothing read its result:", file=sys.stderr)
            traceback.print_exc()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
atexit.register(_at_exit)
