"""Gives a kernel body's entry point. The compilers, and Numba with them, are imported only on a miss."""

import functools
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..launch import DType
from . import loader
from .builtin import OnArrays
from .fingerprint import fingerprint, never_changes
from .objects import Underway
from .store import Compiled
from .toolchain import key_of

Kinds = tuple[tuple[Any, ...], ...]

_keys: "weakref.WeakKeyDictionary[FunctionType, dict[tuple[Kinds, DType], str]]" = weakref.WeakKeyDictionary()


def _key(body: Callable[..., Any], kinds: Kinds, real: DType) -> str:
    """It is worked out once if all that it covers is our own, which never changes."""
    statics = [kind[1] for kind in kinds if kind[0] == "static"]
    if not (isinstance(body, FunctionType) and never_changes(body) and all(map(never_changes, statics))):
        return key_of(fingerprint((body, kinds)), real.str)
    known = _keys.setdefault(body, {})
    return known.get((kinds, real)) or known.setdefault((kinds, real), key_of(fingerprint((body, kinds)), real.str))


def begin_kernel(body: Callable[..., Any], kinds: Kinds, real: DType) -> Callable[[], int]:
    """Set about a kernel body for these kinds of argument. What this returns waits for its entry point."""

    def build() -> Compiled | Underway:
        from . import array_kernels, compiling

        if isinstance(body, OnArrays):
            return array_kernels.compile_on_arrays(body, kinds)
        return compiling.compile_kernel(body, kinds, real)

    loader.begin(key := _key(body, kinds, real), build)
    return functools.partial(loader.finished, key)
