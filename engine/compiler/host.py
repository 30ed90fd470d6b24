"""The processor that kernels are compiled for. Numba's own variables override what is detected."""

import functools
import os
import platform
from typing import NamedTuple

import llvmlite.binding as llvm


class Registers(NamedTuple):
    """The vector registers that the matrix tile is sized for."""

    nbytes: int
    number: int


_REGISTERS = {
    "avx512": Registers(64, 32),
    "avx2": Registers(32, 16),
    "neon": Registers(16, 32),
    "sse": Registers(16, 16),
}


@functools.cache
def processor() -> tuple[str, str]:
    """The name and the features that Numba gives to LLVM."""
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name.lower() == "generic" else llvm.get_host_cpu_features().flatten()
    return name, features


def has_feature(feature: str) -> bool:
    """Whether compiled code may use an extension of the instruction set."""
    return f"+{feature}" in processor()[1].split(",")


def is_arm() -> bool:
    """Whether this is a 64-bit Arm machine."""
    return platform.machine().lower() in ("arm64", "aarch64")


def is_amd() -> bool:
    """Whether this is one of AMD's Zen processors."""
    return processor()[0].startswith("znver")


def has_fma() -> bool:
    """Whether a product and a sum can be rounded once, in one instruction."""
    return is_arm() or has_feature("fma")


@functools.cache
def registers() -> Registers:
    """The host's vector registers, or those that ``GRADLOOM_SIMD`` names."""
    found = "avx512" if has_feature("avx512f") else "avx2" if has_feature("avx") else "neon" if is_arm() else "sse"
    name = os.environ.get("GRADLOOM_SIMD") or found
    if name not in _REGISTERS:
        raise ValueError(f"GRADLOOM_SIMD must be one of {', '.join(_REGISTERS)}, not {name!r}")
    return _REGISTERS[name]
