"""Threads for reading ahead. Python's own pool waits for its threads at exit, even for one that is stuck."""

import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
Jobs = queue.SimpleQueue[tuple[Future[Any], Callable[[], object]] | None]


class DaemonPool:
    """Runs calls in the order in which they come. Its threads end when it is closed or dropped, or with the program."""

    def __init__(self, count: int, name: str) -> None:
        self._jobs: Jobs = queue.SimpleQueue()
        closed = threading.Event()
        self.close = weakref.finalize(self, _close, self._jobs, closed)
        for _ in range(count):
            threading.Thread(target=_serve, args=(self._jobs, closed), name=name, daemon=True).start()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """What a call will give."""
        future: Future[T] = Future()
        self._jobs.put((future, call))
        return future


def _close(jobs: Jobs, closed: threading.Event) -> None:
    closed.set()
    jobs.put(None)


def _serve(jobs: Jobs, closed: threading.Event) -> None:
    while (job := jobs.get()) and not closed.is_set():
        try:
            job[0].set_result(job[1]())
        except BaseException as error:
            job[0].set_exception(error)
        del job  # or an idle thread would keep a batch alive
    jobs.put(None)  # for the next thread
