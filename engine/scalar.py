"""The scalar functions that kernel bodies call. They work in the kernel's compute type, on every device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .compiler import host
from .compiler.builtin import Builtin, Scalar, Target
from .simd import double_math, vector_math
from .simd.instructions import accumulate, fma, maximum, minimum, real

__all__ = ["accumulate", "fma", "maximum", "minimum", "real"]


Function = Callable[..., Any]


def library_function(numpy: Function, cuda: Function, float32: Any = None, float64: Any = None) -> Builtin:
    """NumPy's function on the CPU and in the simulator, ``math``'s on CUDA, and optionally our own on the CPU."""

    def define(target: Target) -> Any:
        if target.device == "cuda":
            return cuda
        if float64 and target == ("cpu", np.float64) and host.has_fma():
            return float64
        return float32 if float32 and target == ("cpu", np.float32) else numpy

    return Builtin(define)


def in_float64(function: Function) -> Scalar:
    """A helper that computes in float64 whatever its caller does."""
    return Scalar(function, np.dtype(np.float64))


exp = library_function(np.exp, math.exp, vector_math.exp, double_math.exp)
expm1 = library_function(np.expm1, math.expm1, vector_math.expm1, double_math.expm1)
log = library_function(np.log, math.log, vector_math.log, double_math.log)
log1p = library_function(np.log1p, math.log1p, vector_math.log1p, double_math.log1p)
tanh = library_function(np.tanh, math.tanh, vector_math.tanh, double_math.tanh)
sin = library_function(np.sin, math.sin, vector_math.sin, double_math.sin)
cos = library_function(np.cos, math.cos, vector_math.cos, double_math.cos)
erf = library_function(math.erf, math.erf, vector_math.erf)
sqrt = library_function(np.sqrt, math.sqrt)
floor = library_function(np.floor, math.floor)
ceil = library_function(np.ceil, math.ceil)
fmod = library_function(np.fmod, math.fmod)

_rough_power = library_function(np.power, math.pow, float64=double_math.rough_power)
_float32_power = in_float64(lambda x, y: np.float32(_rough_power(np.float64(x), np.float64(y))))

power = library_function(np.power, math.pow, _float32_power, lambda x, y: double_math.power(real(x), real(y)))
log2 = library_function(np.log2, math.log2, vector_math.log2, double_math.log2)
log10 = library_function(np.log10, math.log10, vector_math.log10, double_math.log10)


def round_to_even(x: float) -> float:
    """The nearest whole number, and for a half the even one."""
    below = floor(x)
    goes_up = (x - below > 0.5) | ((x - below == 0.5) & (below != 2.0 * floor(0.5 * below)))
    return math.copysign(below + 1.0 if goes_up else below, x)


def sigmoid(x: float) -> float:
    """``1 / (1 + exp(-x))``, without overflow."""
    small = exp(-abs(x))
    return (small if x < 0.0 else 1.0) / (1.0 + small)
