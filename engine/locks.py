"""Locks and forks. A child has only the thread that forked, so it could wait for ever for what another one held."""

import contextlib
import importlib
import os
import sys
import threading

_LAZILY_IMPORTED = ("gradloom", "numba", "llvmlite")


def lock_freed_in_children() -> threading.RLock:
    """A lock for work that a child can begin again. A fork does not wait for it, since it may be held for any time."""
    lock = threading.RLock()

    def free() -> None:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]

    os.register_at_fork(after_in_child=free)
    return lock


def finish_imports() -> None:
    """Wait for other threads' imports of our modules, which Python would leave locked in a child."""
    for name, module in list(sys.modules.items()):
        if name.startswith(_LAZILY_IMPORTED) and getattr(getattr(module, "__spec__", None), "_initializing", False):
            with contextlib.suppress(Exception):  # it is that thread's to raise
                importlib.import_module(name)


def compilers_locks() -> list[contextlib.AbstractContextManager[object]]:
    """Numba's and LLVM's, in the order in which they are taken. A program may compile with them by itself."""
    from .compiler.objects import llvmlites_lock

    if "numba" not in sys.modules:
        return [llvmlites_lock()]
    from .compiler.internals import global_compiler_lock

    return [global_compiler_lock, llvmlites_lock()]
