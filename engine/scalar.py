"""The scalar functions that kernel bodies call. They work in the kernel's compute type, on every device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .compiler.builtin import Builtin, Target
from .simd import vector_math
from .simd.instructions import accumulate, fma, maximum, minimum, real

__all__ = ["accumulate", "fma", "maximum", "minimum", "real"]


def library_function(numpy: Callable[..., Any], cuda: Callable[..., Any], float32: Any = None) -> Builtin:
    """NumPy's function on the CPU and in the simulator, ``math``'s on CUDA, and optionally our own in float32."""

    def define(target: Target) -> Any:
        if target.device == "cuda":
            return cuda
        return float32 if float32 and target == ("cpu", np.float32) else numpy

    return Builtin(define)


exp = library_function(np.exp, math.exp, vector_math.exp)
expm1 = library_function(np.expm1, math.expm1, vector_math.expm1)
log = library_function(np.log, math.log, vector_math.log)
log1p = library_function(np.log1p, math.log1p, vector_math.log1p)
tanh = library_function(np.tanh, math.tanh, vector_math.tanh)
sin = library_function(np.sin, math.sin, vector_math.sin)
cos = library_function(np.cos, math.cos, vector_math.cos)
erf = library_function(math.erf, math.erf, vector_math.erf)
sqrt = library_function(np.sqrt, math.sqrt)
floor = library_function(np.floor, math.floor)
ceil = library_function(np.ceil, math.ceil)
fmod = library_function(np.fmod, math.fmod)
power = library_function(np.power, math.pow)


def sigmoid(x: float) -> float:
    """``1 / (1 + exp(-x))``, without overflow."""
    small = exp(-abs(x))
    return (small if x < 0.0 else 1.0) / (1.0 + small)
