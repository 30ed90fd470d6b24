"""Finds machine code by key, in memory or on disk, or has it compiled; and links it into the process."""

import contextlib
import ctypes
import functools
import gc
import importlib.util
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from .. import settings
from ..launch import DType
from . import host, store
from .builtin import OnArrays
from .fingerprint import digest, fingerprint
from .interrupts import interruptible_between_passes

SHARED_PREFIX = "gradloom_shared_"
_IN_C_LIBRARY = {"numba_gamma": "tgamma"}  # which spares a warm process the import of Numba

lock = threading.RLock()
_addresses: dict[str, int] = {}
_libraries = itertools.count()


def keep_forever(thing: object) -> None:
    """Arrays are still being freed while the interpreter is torn down, so what that needs is never released."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def source_digest(*paths: Path) -> str:
    """A hash of files' contents."""
    return digest([path.read_bytes() for path in paths])


@functools.cache
def _toolchain() -> str:
    """All but the function itself that decides what code comes out."""
    numba = importlib.util.find_spec("numba")
    assert numba and numba.origin
    ours = sorted(Path(__file__).parent.glob("*.py"))
    sources = source_digest(Path(numba.origin).with_name("_version.py"), *ours)
    machine = (host.processor(), host.registers(), sys.platform, sys.version_info[:2])
    return digest(sources, llvmlite.__version__, machine, settings.checks_bounds())


def key_of(*parts: object) -> str:
    """The cache key for code that is described by these values."""
    return digest(_toolchain(), parts)


def kernel_address(body: Callable[..., Any], kinds: tuple[tuple[Any, ...], ...], real: DType) -> int:
    """The entry point of a kernel body for these kinds of argument."""
    if isinstance(body, OnArrays):
        from . import array_kernels

        key = key_of(fingerprint(body), fingerprint(kinds))
        return address_of(key, lambda compiler: array_kernels.compile_on_arrays(body, kinds))
    key = key_of(fingerprint(body), fingerprint(kinds), real.str)
    return address_of(key, lambda compiler: compiler.compile_kernel(body, kinds, real))


def address_of(key: str, build: Callable[[ModuleType], store.Compiled]) -> int:
    """The entry point of the code with a key. On a miss, ``build`` is called with the compiler module."""
    if key not in _addresses:
        with lock:
            if not _load(key):
                with interruptible_between_passes(), _without_collections():
                    from . import compiler

                    compiled = build(compiler)
                if compiled.is_portable:
                    store.write(key, compiled)
                _addresses[key] = _link(compiled)
    return _addresses[key]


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
    if key in _addresses:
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
    linker = llvm.create_lljit_compiler()
    keep_forever(linker)
    return linker


def _link(compiled: store.Compiled) -> int:
    """Each entry gets a library of its own, since symbols from different processes may have the same name."""
    builder = llvm.JITLibraryBuilder().add_current_process().export_symbol(compiled.entry)
    for part in compiled.objects:
        builder.add_object_img(part)
    for name in compiled.imports:
        if name.startswith(SHARED_PREFIX):
            builder.import_symbol(name, _addresses[name.removeprefix(SHARED_PREFIX)])
        elif name in _IN_C_LIBRARY:
            builder.import_symbol(name, ctypes.cast(ctypes.pythonapi[_IN_C_LIBRARY[name]], ctypes.c_void_p).value)
        elif not hasattr(ctypes.pythonapi, name):
            from . import compiler

            builder.import_symbol(name, compiler.runtime_symbol(name))
    library = builder.link(_linker(), f"gradloom{next(_libraries)}")
    keep_forever(library)
    return int(library[compiled.entry])
