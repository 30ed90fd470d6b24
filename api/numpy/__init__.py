"""NumPy's functions and rules, with gradients: ``import gradloom.numpy as np``.

The namespace holds whatever its private modules declare. ``__init__.pyi`` is generated from it.
"""

import importlib
import importlib.util
import sys

import numpy as _numpy

from gradloom._support.lazy import lazy_attributes

from . import _declaring

__array_api_version__ = "2025.12"

_TOPICS = "conversion elementwise views selecting creation joining padding reductions statistics skipping_nan sorting"
_TOPICS += " products einsum calculus piecewise types files"
# Dtypes, constants and functions that never see an array, all of which are NumPy's own.
_NUMPYS = "bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_NUMPYS += " int_ intc intp uint uintp half single double csingle cdouble dtype generic number integer signedinteger"
_NUMPYS += " unsignedinteger inexact floating complexfloating isdtype issubdtype promote_types broadcast_shapes"
_NUMPYS += " e euler_gamma inf nan newaxis pi True_ False_ s_ index_exp ndindex iterable exceptions"
_NUMPYS += " get_printoptions set_printoptions printoptions"

# Where each name comes from: "module" or "module:name".
PLACES = {name: f"numpy:{name}" for name in _NUMPYS.split()}
PLACES |= {"ndarray": f"{__name__}._array:ndarray", "ufunc": f"{__name__}._ufunc:ufunc"}
PLACES |= {"mgrid": f"{__name__}._creation:mgrid", "ogrid": f"{__name__}._creation:ogrid"}
PLACES |= {"r_": f"{__name__}._joining:r_", "c_": f"{__name__}._joining:c_"}
PLACES |= {"__array_namespace_info__": f"{__name__}._types:NamespaceInfo", "logsumexp": f"{__name__}.special:logsumexp"}
for _topic in _TOPICS.split():
    _module = importlib.import_module(f"{__name__}._{_topic}")
    PLACES |= {name: f"{_module.__name__}:{name}" for name in _declaring.declared_in(_module) if name not in PLACES}
PLACES |= {name: f"{__name__}.{name}" for name in ("fft", "linalg", "random", "special")}

_find = lazy_attributes(__name__, PLACES, {})
for _name in PLACES:
    _find(_name)
for _name in ("_methods", "_protocols"):
    importlib.import_module(f"{__name__}.{_name}").install()
for _name in ("amax", "amin", "around"):  # which in NumPy are functions of their own
    _declaring.OURS[getattr(_numpy, _name)] = getattr(sys.modules[__name__], _name)
if importlib.util.find_spec("einops"):
    importlib.import_module(f"{__name__}._einops")

__all__ = [name for name in PLACES if not name.startswith("_")]
