"""Compiles procedures, keeps them in the kernel cache, and runs them: on this thread, or as a launch."""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import cpu
from ..compiler import loader
from ..compiler.fingerprint import fingerprint
from ..compiler.objects import compiled_module
from ..compiler.store import Compiled
from ..compiler.toolchain import key_of, source_digest
from ..errors import BadIndex, BadValue, MXNetError, OutOfMemory, final
from ..launch import DType, Fault, Launch, Linked, Program
from ..runtime import kernel_exception, native, scheduler_entry
from .llvm_text import ENTRY, SITES, Linkage, Writer
from .syntax import Block
from .vectorising import with_fast_loops

Description = dict[str, Any]
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)  # which runs without the GIL
_OURS = {"IndexError": BadIndex, "ValueError": BadValue, "MemoryError": OutOfMemory, "RuntimeError": MXNetError}

_workspaces: list[ctypes.Array[ctypes.c_double]] = []  # for Python's threads. Each has a heap


@functools.cache
def _sources() -> str:
    engine = Path(__file__).parents[1]
    return source_digest(*sorted([*engine.glob("procedures/*.py"), *engine.glob("scheduler/*.py")]))


def shared_symbol(parts: object, build: loader.Build) -> str:
    """The symbol by which procedures call some other code, which is compiled unless it has been."""
    key = key_of(_sources(), parts)
    loader.address_of(key, build)
    return loader.SHARED_PREFIX + key


def _heap() -> Compiled:
    from ..scheduler.translating import c_function
    from .heap import serve

    return c_function(serve)


def _product(dtype: DType) -> tuple[str, str, int]:
    from ..compiler import compiling
    from ..simd import gemm
    from .products import add_product, kinds_of

    native.ensure_started()
    kernel = shared_symbol(
        (fingerprint(add_product), dtype.str), lambda: compiling.compile_kernel(add_product, kinds_of(dtype), dtype)
    )
    share = loader.SHARED_PREFIX + scheduler_entry("sharing", "share")[0]
    return share, kernel, gemm.workspace(dtype).shape[0] * dtype.itemsize


def _compiled(block: Block, description: Description, is_on_engine: bool) -> Compiled:
    writer = Writer(Linkage(shared_symbol("heap", _heap), is_on_engine, _product))
    writer.block(with_fast_loops(block))
    text = writer.text(
        lambda: json.dumps({**description, "sites": list(writer.sites), "multiplies": writer.multiplies}).encode()
    )
    return compiled_module(text, ENTRY)._replace(imports=sorted(writer.imports))


class Procedure:
    """Machine code, and the ``description`` that its maker gave with it.

    ``parts`` say all that decides what ``make`` would give. The block's regions must be known, and what it stores
    for its caller must be in the region ``OUTSIDE``.
    """

    def __init__(self, parts: object, make: Callable[[], tuple[Block, Description]], is_on_engine: bool) -> None:
        if is_on_engine:
            native.ensure_started()
        key = key_of(_sources(), parts, is_on_engine)
        self.address = loader.address_of(key, lambda: _compiled(*make(), is_on_engine))
        self._entry = _Entry(self.address)
        self.description: Description = json.loads(ctypes.string_at(self._entry(0, 0, 0, 0, 0)))
        self.fault = _SiteFault(MXNetError, json.dumps(self.description["sites"]))

    def launch(self, *args: object, over: int, cost: float) -> Launch:
        """A launch whose words are those of its arguments."""
        return Launch(Linked(self.address), *args, self.fault, over=over, cost=cost)

    def __call__(self, words: Sequence[int], operator: str) -> None:
        """Run it on this thread, without the GIL."""
        if self.description["multiplies"]:
            _wake_workers()()
        packed = (ctypes.c_int64 * (len(words) + 1))(*words)
        with _workspace() as workspace:
            exception = self._entry(ctypes.addressof(packed), 0, 1, 0, ctypes.addressof(workspace))
            has_failed, first, second = workspace[:3]
        if exception:
            raise kernel_exception(exception, object(), operator)
        if has_failed:
            raise self.fault.error(first, second, operator)


@contextlib.contextmanager
def _workspace() -> Iterator[ctypes.Array[ctypes.c_double]]:
    try:
        workspace = _workspaces.pop()
    except IndexError:
        workspace = (ctypes.c_double * 32)()
    try:
        yield workspace
    finally:
        workspace[0] = 0
        _workspaces.append(workspace)


@functools.cache
def _wake_workers() -> Callable[[], object]:
    """They are started by the first task that is queued, also after a fork."""
    return cpu.compile(Program([Launch(_nothing, over=1, cost=1e6)], [], [], []))


def _nothing(start: int, stop: int) -> None:
    pass


class _SiteFault(Fault):
    """Its message lists a procedure's sites."""

    def error(self, first: float, second: float, operator: str) -> Any:
        other, number = divmod(int(first), SITES)
        name, message, place = json.loads(self.message)[number]
        text = message.format(int(second), other) + (f"\n{place}" if place else "")
        return final(_OURS[name](text, operator) if name in _OURS else getattr(builtins, name)(f"{operator}: {text}"))
