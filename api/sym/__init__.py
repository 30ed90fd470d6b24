"""Symbols, and every operator as a function on them."""

import functools

from gradloom._support.lazy import lazy_attributes
from gradloom._support.symbols.internal_names import INTERNAL, internal_operators
from gradloom.nd._distributions import Distributions
from gradloom.nd._spellings import SyncBatchNorm as _SyncBatchNorm
from gradloom.nd._spellings import cast_storage as _cast_storage
from gradloom.operator import Custom as _Custom

from . import _control_flow
from . import functions as _functions
from .functions import *  # noqa: F403
from .namespaces import functions_under, install_methods, submodule
from .symbol import Symbol

_OF_ARRAYS_ALONE = ("concatenate", "empty", "onehot_encode")
_operators = {name: function for name, function in functions_under("").items() if name not in _OF_ARRAYS_ALONE}
_operators |= {name: _functions.as_function(INTERNAL[name], name) for name in ("amp_cast", "amp_multicast")}
_operators |= {name: getattr(_functions, name) for name in _functions.__all__}
_operators |= {"Custom": _functions.as_function(_Custom, "Custom"), "cast_storage": _cast_storage}
globals().update(_operators)
install_methods(_operators)

_draws = Distributions(lambda name: functools.partial(_functions.call, f"_{name}")).functions()
_likes = {name: function for name, function in functions_under("random_").items() if name.endswith("_like")}

_loops = {name: getattr(_control_flow, name) for name in ("cond", "foreach", "while_loop")}
contrib = submodule("contrib", {**functions_under("contrib_"), **_loops, "SyncBatchNorm": _SyncBatchNorm})
image = submodule("image", functions_under("image_"))
linalg = submodule("linalg", functions_under("linalg_"))
op = submodule("op", _operators)
random = submodule("random", _draws | _likes)
_internal = submodule("_internal", {name: _functions.as_function(o, name) for name, o in internal_operators().items()})

__all__ = ["Symbol", "contrib", "image", "linalg", "op", "random"]
__all__ += _operators

_ABSENT = {
    "sparse": "sparse arrays",
    **dict.fromkeys(("np", "npx", "numpy", "numpy_extension"), "NumPy-style interface; use sym"),
}
__getattr__ = lazy_attributes(__name__, {}, _ABSENT)
