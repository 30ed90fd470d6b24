"""Finds machine code by key, in memory or on disk, or has it compiled; and links it into the process."""

import contextlib
import ctypes
import functools
import gc
import itertools
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm

from . import store, toolchain
from .interrupts import interruptible_between_passes
from .objects import Underway, made
from .progress import progress

ENGINE_SYMBOL, WATCH_SYMBOL = "gradloom_engine", "gradloom_watch"  # see ``polling``
SHARED_PREFIX = "gradloom_shared_"
_IN_C_LIBRARY = {"numba_gamma": "tgamma"}  # which spares a warm process the import of Numba

Build = Callable[[], store.Compiled | Underway]

lock = threading.RLock()
_addresses: dict[str, int] = {}
_begun: dict[str, tuple[store.Compiled | Underway, bool]] = {}  # each with whether it may be stored
_libraries = itertools.count()


def keep_forever(thing: object) -> None:
    """Arrays are still being freed while the interpreter is torn down, so what that needs is never released."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def address_of(key: str, build: Build) -> int:
    """The entry point of the code with a key. On a miss, ``build`` is called."""
    begin(key, build)
    return finished(key)


def begin(key: str, build: Build) -> None:
    """Load some code or set about making it. Those who need several begin them all, so that they are made together."""
    if key not in _addresses:
        with lock:
            if key not in _begun and not _load(key):
                with compiling():
                    was_as_keyed = toolchain.is_as_keyed()  # a compilation reads the variables anew
                    code = build()
                    _begun[key] = code, was_as_keyed and toolchain.is_as_keyed()
                    progress.kernels += 1


def finished(key: str) -> int:
    """The entry point of code that has been begun."""
    if key not in _addresses:
        with lock, progress.shown():
            if key not in _addresses:
                code, is_as_keyed = _begun[key]
                compiled = made(code)
                if compiled.is_portable and is_as_keyed:
                    store.write(key, compiled)
                _addresses[key] = _link(compiled)
                del _begun[key]
    return _addresses[key]


def wait_for_threads() -> None:
    """With the lock held: until none is making code."""
    for code, _ in _begun.values():
        if isinstance(code, Underway):
            code.wait()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """The scope of all our uses of Numba."""
    with lock, progress.shown(), _without_debug_log(), interruptible_between_passes(), _without_collections():
        from .internals import config

        # That switch is for debugging the user's own functions, but also turns off parts of Numba that kernels need.
        was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            yield
        finally:
            config.DISABLE_JIT = was_disabled


@contextlib.contextmanager
def _without_debug_log() -> Iterator[None]:
    """Numba logs every step of every function. Those who want that set a level on its own logger."""
    logger = logging.getLogger("numba")
    is_flooding = logger.level == logging.NOTSET and logger.isEnabledFor(logging.DEBUG)
    if is_flooding:
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        if is_flooding:
            logger.setLevel(logging.NOTSET)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Numba makes so many objects that the collector would take a tenth of a compilation, or more."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _load(key: str) -> bool:
    if key in _addresses or key in _begun:
        return True
    compiled = store.read(key)
    if compiled is None:
        return False
    if not all(_load(name.removeprefix(SHARED_PREFIX)) for name in compiled.imports if name.startswith(SHARED_PREFIX)):
        return False
    _addresses[key] = _link(compiled)
    return True


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps code and its constants apart, at times further than an instruction can reach.
    linker = llvm.create_lljit_compiler(use_jit_link=True)
    keep_forever(linker)
    return linker


def _link(compiled: store.Compiled) -> int:
    """Each entry gets a library of its own, since symbols from different processes may have the same name."""
    builder = llvm.JITLibraryBuilder().add_current_process().export_symbol(compiled.entry)
    for part in compiled.objects:
        builder.add_object_img(part)
    for name in compiled.imports:
        if name.startswith(SHARED_PREFIX):
            builder.import_symbol(name, finished(name.removeprefix(SHARED_PREFIX)))
        elif name in (ENGINE_SYMBOL, WATCH_SYMBOL):
            builder.import_symbol(name, llvm.address_of_symbol(name))
        elif name in _IN_C_LIBRARY:
            builder.import_symbol(name, ctypes.cast(ctypes.pythonapi[_IN_C_LIBRARY[name]], ctypes.c_void_p).value)
        elif not hasattr(ctypes.pythonapi, name):
            builder.import_symbol(name, _numbas_symbol(name))
    library = builder.link(_linker(), f"gradloom{next(_libraries)}")
    keep_forever(library)
    return int(library[compiled.entry])


def _numbas_symbol(name: str) -> int:
    """The address of one of Numba's own support functions."""
    with compiling():
        from .internals import start_runtime

        start_runtime()
    return int(llvm.address_of_symbol(name))
