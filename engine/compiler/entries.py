"""Gives a kernel body's entry point. The compilers, and Numba with them, are imported only on a miss."""

from collections.abc import Callable
from typing import Any

from ..launch import DType
from . import loader
from .builtin import OnArrays
from .fingerprint import fingerprint
from .store import Compiled
from .toolchain import key_of


def kernel_address(body: Callable[..., Any], kinds: tuple[tuple[Any, ...], ...], real: DType) -> int:
    """The entry point of a kernel body for these kinds of argument."""

    def build() -> Compiled:
        from . import array_kernels, compiling

        if isinstance(body, OnArrays):
            return array_kernels.compile_on_arrays(body, kinds)
        return compiling.compile_kernel(body, kinds, real)

    return loader.address_of(key_of(fingerprint((body, kinds)), real.str), build)
