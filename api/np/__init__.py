"""MXNet's NumPy interface, ``mx.np``: the functions of ``gradloom.numpy``, with float32 where that has float64."""

import inspect
import math
from typing import Any

import gradloom.numpy as _xp
from gradloom._support.lazy import lazy_attributes

from . import _functions, linalg, random
from ._array import adapted as _adapted
from ._array import ndarray

_OLDER_NAMES = {"alltrue": "all", "sometrue": "any", "product": "prod", "round_": "round", "row_stack": "vstack"}
_OLDER_NAMES |= {"trapz": "trapezoid"}
_WITHOUT_GRADIENT = "apply_over_axes array_equiv i0 min_scalar_type packbits poly polydiv polymul roots unpackbits"


def _member(name: str) -> Any:
    found = getattr(_xp, name)
    is_ours = isinstance(found, _xp.ufunc) or (inspect.isfunction(found) and found.__module__.startswith("gradloom"))
    return _adapted(found) if is_ours else found


_left_out = (*globals(), "fft", "special", "ufunc")
_members = {name: _member(name) for name in vars(_xp)["__all__"] if name not in _left_out}
_members |= {name: _members[newer] for name, newer in _OLDER_NAMES.items()}
_members |= {name: _functions.on_the_host(name) for name in _WITHOUT_GRADIENT.split()}
_members |= {name: getattr(_functions, name) for name in _functions.__all__}
_members |= {"NAN": math.nan, "NaN": math.nan, "NINF": -math.inf, "PINF": math.inf, "NZERO": -0.0, "PZERO": 0.0}
globals().update(_members)

__all__ = ["linalg", "ndarray", "random"]
__all__ += _members
__getattr__ = lazy_attributes(
    __name__, {"multiarray": __name__}, dict.fromkeys(("mirr", "npv", "ppmt", "pv", "rate"), "financial functions")
)
