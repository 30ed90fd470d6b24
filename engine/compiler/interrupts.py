"""Holds Ctrl-C back until a compilation is between two of Numba's passes.

Raised just anywhere, it could leave Numba half imported, or land in one of LLVM's finalisers, which would swallow it.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def interruptible_between_passes() -> Iterator[None]:
    """A scope that imports Numba and compiles."""
    handler: Any = signal.getsignal(signal.SIGINT)
    thread, held = threading.current_thread(), list[Any]()
    if thread is not threading.main_thread() or not callable(handler):
        yield
        return

    def deliver() -> None:
        if held and threading.current_thread() is thread:
            handler(*held.pop())

    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        from .internals import before_each_pass

        with before_each_pass(deliver):
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()
