"""Symbols, and every operator as a function on them."""

import functools

from gradloom._support.lazy import absent_operators, lazy_attributes
from gradloom._support.symbols.internal_names import (
    INTERNAL,
    SPARSE_NAMES,
    find,
    internal_operators,
    unregistered_under,
)
from gradloom.nd._distributions import Distributions
from gradloom.nd._spellings import SyncBatchNorm as _SyncBatchNorm
from gradloom.operator import Custom as _Custom

from . import _control_flow
from . import functions as _functions
from .functions import *  # noqa: F403
from .namespaces import functions_under, install_methods, submodule
from .symbol import Symbol

_OF_ARRAYS_ALONE = ("concatenate", "empty", "onehot_encode")
_operators = {name: function for name, function in functions_under("").items() if name not in _OF_ARRAYS_ALONE}
_UNREGISTERED = ("all_finite", "amp_cast", "amp_multicast", "cast_storage", "multi_all_finite")
_operators |= {name: _functions.as_function(INTERNAL[name], name) for name in _UNREGISTERED}
_operators |= {name: getattr(_functions, name) for name in _functions.__all__}
_operators |= {"Custom": _functions.as_function(_Custom, "Custom")}
globals().update(_operators)
install_methods(_operators)

_distributions = Distributions(lambda name: functools.partial(_functions.call, f"_{name}"))
_draws = _distributions.functions()
_likes = {name: function for name, function in functions_under("random_").items() if name not in _draws}

_contrib = {name: getattr(_control_flow, name) for name in ("cond", "foreach", "while_loop")}
_contrib |= {name: _functions.as_function(op, name) for name, op in unregistered_under("contrib_").items()}
_contrib |= {"SyncBatchNorm": _SyncBatchNorm, "rand_zipfian": _distributions._rand_zipfian}
contrib = submodule("contrib", {**functions_under("contrib_"), **_contrib})
vars(contrib)["__getattr__"] = absent_operators(contrib.__name__)
image = submodule("image", functions_under("image_"))
linalg = submodule("linalg", functions_under("linalg_"))
op = submodule("op", _operators)
random = submodule("random", _draws | _likes)
sparse = submodule(
    "sparse", {name: _functions.as_function(find(f"_sparse_{name}"), name) for name in (*SPARSE_NAMES, "retain")}
)
_internal = submodule("_internal", {name: _functions.as_function(o, name) for name, o in internal_operators().items()})

__all__ = ["Symbol", "contrib", "image", "linalg", "op", "random", "sparse"]
__all__ += _operators

_PLACES = {"numpy": "gradloom.sym.np", "numpy_extension": "gradloom.sym.npx"}
__getattr__ = lazy_attributes(__name__, _PLACES, {})
