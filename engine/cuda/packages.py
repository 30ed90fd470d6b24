"""The one place that imports CUDA's packages. Each loads when it is first named: compiling needs no CuPy."""

import pkgutil
from typing import Any

import numpy as np

_PLACES = {
    "cupy": "cupy",
    "cuda": "numba.cuda",
    "typeof": "numba.cuda.typing.typeof:typeof",
    **{name: f"cupy.cuda:{name}" for name in ("cublas", "driver", "runtime")},
    **{name: f"cuda.core:{name}" for name in ("Linker", "LinkerOptions", "ObjectCode")},
    **{name: f"numba.cuda.{name}" for name in ("cgutils", "extending", "types")},
    "templates": "numba.cuda.typing.templates",
}


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(name)
    if not hasattr(np, "row_stack"):  # numba-cuda 0.30 refers to it, and NumPy 2.5 has dropped it
        vars(np)["row_stack"] = np.vstack
    return pkgutil.resolve_name(_PLACES[name])
