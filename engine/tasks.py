"""Python callables as engine tasks. They run on threads of their own, so they never hold up a kernel worker."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from . import protocol, settings
from .errors import BadType, MXNetError
from .runtime import TaskFailure, native, raise_failure

_MOST_THREADS = 64


class Var:
    """A token for what tasks read and write. Readers share it, a writer has it alone, and push order holds."""

    __slots__ = ("_buffer", "_failures")

    def __init__(self) -> None:
        self._buffer = native.adopt(0, 0, None, protocol.PRIVATE)
        self._failures: tuple[TaskFailure | None, ...] = (None, None)  # its own, and the last that a write replaced


class _Running(threading.local):
    """The variables of the tasks that this thread is in, which it must not wait for."""

    tasks: tuple[tuple[Any, ...], ...] = ()


_running = _Running()


class _Threads:
    """Keeps one thread waiting for the next callable, up to a limit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.idle, self.count = threading.Lock(), 0, 0

    def keep_one_idle(self, change: int = 0) -> None:
        with self.lock:
            self.idle += change
            if not self.idle and self.count < _MOST_THREADS:
                try:
                    threading.Thread(target=self._serve, name="gradloom-task", daemon=True).start()
                    self.idle, self.count = 1, self.count + 1
                except RuntimeError:  # at a limit, or as Python exits: the threads that there are must do
                    if not self.count:
                        raise

    def _serve(self) -> None:
        while True:
            task, job, has_failed = native.take_host(True)
            self.keep_one_idle(-1)
            _carry_out(task, job, has_failed, then=lambda: self.keep_one_idle(1))
            del job


_threads = _Threads()
os.register_at_fork(after_in_child=_threads.reset)


def _carry_out(task: int, job: Any, has_failed: int, then: Callable[[], None] = lambda: None) -> None:
    function, buffers, variables = job
    outer, raised = _running.tasks, None
    _running.tasks = (*outer, buffers)
    try:
        if not has_failed:
            function()
    except BaseException as error:
        raised = error
    _running.tasks = outer
    then()
    if variables is None:
        native.finish_host(task, *([] if raised is None else [raised]))
        return
    inherited = (var._failures[0] for var in variables[0])
    failure = next(filter(None, inherited), None) if raised is None else TaskFailure(raised)
    for var in variables[1]:
        var._failures = failure, var._failures[0] or var._failures[1]
    native.finish_host(task, *([] if raised is None else [weakref.ref(failure)]))


def _listed(role: str, variables: Var | Iterable[Var]) -> list[Var]:
    listed = [variables] if isinstance(variables, Var) or not isinstance(variables, Iterable) else list(variables)
    for variable in listed:
        if not isinstance(variable, Var):
            raise BadType(f"{role} takes engine.Var objects, not {type(variable).__name__}", "engine.push")
    return listed


def push(fn: Callable[[], object], reads: Var | Iterable[Var] = (), writes: Var | Iterable[Var] = ()) -> None:
    """Call ``fn()`` once the earlier tasks that conflict with it are over.

    If it raises, the variables that it writes fail: tasks that read them are skipped and fail in turn, and ``wait``
    raises the exception until a later task writes the variable without reading it.
    """
    if not callable(fn):
        raise BadType(f"fn must be callable, not {type(fn).__name__}", "engine.push")
    variables = _listed("reads", reads), _listed("writes", writes)
    push_on_buffers(fn, [var._buffer for var in variables[0]], [var._buffer for var in variables[1]], variables)


def push_on_buffers(fn: Callable[[], object], reads: list[Any], writes: list[Any], variables: Any = None) -> None:
    """``push`` for the variables of CPU buffers, which are kept alive until the task is over."""
    if not (is_serial := settings.is_serial()):
        _threads.keep_one_idle()  # first, so that no task is left without a thread
    native.push_host((fn, (*reads, *writes), variables), len(reads), *reads, *writes)
    while is_serial and (taken := native.take_host(False)):
        _carry_out(*taken)


def wait(var: Var) -> None:
    """Wait for every task that has been pushed on a variable, and raise its error if it has failed."""
    if not isinstance(var, Var):
        raise BadType(f"expected an engine.Var, not {type(var).__name__}", "engine.wait")
    if any(var._buffer in buffers for buffers in _running.tasks):
        raise MXNetError("a task cannot wait for a variable that it uses itself", "engine.wait")
    if report := native.wait(var._buffer, True):
        raise_failure(report)


def wait_all() -> None:
    """Wait for all that has been pushed, and raise the first error that nothing has seen."""
    if _running.tasks:
        raise MXNetError("a task cannot wait for all tasks, since it is one of them", "waitall")
    if report := native.wait_all():
        try:
            raise_failure(report)
        finally:
            TaskFailure.unseen.clear()
