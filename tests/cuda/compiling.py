"""Compiles kernels for an H100, which needs numba-cuda but no GPU, and checks their code."""

import re
import types

import numpy as np
import pytest

from gradloom.engine.compiler.fingerprint import fingerprint
from gradloom.engine.cuda.discovery import is_simulated

if is_simulated():
    pytest.skip("NUMBA_ENABLE_CUDASIM turns the compiler off", allow_module_level=True)

from gradloom.engine.cuda.compiler import compile_kernel

DOUBLE_ARITHMETIC = re.compile(r"^\s*(?:add|sub|mul|fma|div|rcp|r?sqrt)[.\w]*\.f64\s.*", re.MULTILINE)
HALF_PI_BITS = "0d3BF921FB54442D19"  # CUDA's own sine reduces huge arguments with one float64 product

# The functions that mean to do float64 arithmetic in a float32 kernel.
USES_DOUBLES = {
    *("activations._drop", "distributions._fill", "distributions._fill_rows"),  # on their parameters
    *("creation._count", "ctc._align"),  # for long sequences and sums
    *("special.erfinv", "special.gamma", "special.gammaln", "special._polygamma"),  # which would lose digits
}
# Those that mean to only when they are given float64 totals, for a sum of many terms.
ADDS_INTO_DOUBLES = {"roi_align._align_parts"}


def parts_of(kernel):
    """The functions that a generated body is made of, or else the body."""
    is_generated = kernel.body.__code__.co_filename == "<string>"
    named = [getattr(x, "function", x) for x in kernel.body.__globals__.values()] if is_generated else [kernel.body]
    return [x for x in named if isinstance(x, types.FunctionType)]


def name_of(function):
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


def has_double_array(kernel):
    return any(kind[:2] == ("array", "<f8") for kind in kernel.kinds)


def check(kernel):
    code = compile_kernel(kernel, (9, 0))
    assert code.cubin.startswith(b"\x7fELF") and code.name.encode() in code.cubin and ".target sm_90" in code.ptx
    parameters = code.ptx.partition(".entry")[2].partition(")")[0]
    assert set(re.findall(r"\.param (\S+)", parameters)) == {".u64"}
    names = {name_of(part) for part in parts_of(kernel)}
    listed = USES_DOUBLES | ADDS_INTO_DOUBLES if has_double_array(kernel) else USES_DOUBLES
    if kernel.real == np.float32 and not names & listed:
        doubles = [line for line in DOUBLE_ARITHMETIC.findall(code.ptx) if HALF_PI_BITS not in line]
        assert not doubles, f"{sorted(names)} do float64 arithmetic"
    return code


compiled = set()


def check_new(kernels):
    for kernel in kernels:
        statics = [(i, kind) for i, kind in enumerate(kernel.kinds[::-1]) if kind[0] == "static"]
        keys = {fingerprint((part, statics, kernel.real, has_double_array(kernel))) for part in parts_of(kernel)}
        if keys - compiled:
            compiled.update(keys)
            check(kernel)
