"""Loads the native scheduler on first use, and sees it through forks and the end of the process."""

import atexit
import ctypes
import importlib
import logging  # noqa: F401  (so that our fork hook runs before its own takes a lock that a compilation needs)
import os
import struct
import sys
import threading
import traceback
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

from . import protocol, settings
from .errors import MXNetError, OutOfMemory
from .kernels import loader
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


def _entry_point(module: str, function: str, count: int) -> int:
    here = Path(__file__).parent
    key = loader.key_of(function, loader.source_digest(here / "protocol.py", *sorted(here.glob("scheduler/*.py"))))

    def build(compiler: Any) -> Any:
        source = importlib.import_module(f".scheduler.{module}", __package__)
        return compiler.compile_c_function(getattr(source, function), count)

    return loader.address_of(key, build)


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
        if not self.is_started:
            with loader.lock:
                if not self.is_started:
                    self._start()
        return self._builtin(command, words)

    def _builtin(self, command: int, words: Iterable[int]) -> Any:
        bound = array("q", [ctypes.addressof(self._engine), command, *words]).tobytes()
        return _new_builtin(ctypes.addressof(self._method), bound, None)

    def _start(self) -> None:
        limits = settings.num_threads(), settings.usable_cpus(), settings.pool_limit()
        self._method = _MethodDefinition(b"engine", _entry_point("commands", "dispatch", 3), _METH_FASTCALL, None)
        self._engine = (ctypes.c_longdouble * (protocol.ENGINE_BYTES // ctypes.sizeof(ctypes.c_longdouble)))()
        loader.keep_forever((self._method, self._engine))
        entries = _entry_point("queues", "work", 1), _entry_point("pool", "drop_handle", 1)
        self._builtin(protocol.START, ())(*limits, *entries, _NoStorage)
        self.threads, self.is_started = limits[0], True


native = _Native()

_labels: dict[tuple[str, Fault | None], int] = {}
_labelled: list[tuple[str, Fault | None]] = []


def label(operator: str, fault: Fault | None) -> int:
    """The number by which a task's failure leads back to its operator and its message."""
    with loader.lock:
        if (operator, fault) not in _labels:
            _labels[operator, fault] = len(_labelled)
            _labelled.append((operator, fault))
        return _labels[operator, fault]


def raise_failure(report: BaseException | bytes) -> NoReturn:
    """Raise what a wait returned."""
    if isinstance(report, BaseException):
        raise report
    reason, first, second, number = struct.unpack("qddq", report)
    operator, fault = _labelled[number]
    if reason == protocol.FAULT and fault:
        raise fault.error(first, second, operator)
    if reason == protocol.NO_SCRATCH:
        raise OutOfMemory("cannot allocate a kernel's working memory", operator)
    raise MXNetError("a kernel went out of bounds", operator)


_fork_lock = threading.RLock()


def _before_fork() -> None:
    _fork_lock.acquire()
    try:
        if native.is_started:
            native.halt()
    finally:
        loader.lock.acquire()  # a child could not finish another thread's compilation


def _after_fork(in_child: bool) -> None:
    if native.is_started:
        native.resume(native.threads, in_child)
    loader.lock.release()
    _fork_lock.release()


def _at_exit() -> None:
    if not native.is_started:
        return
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
