"""The functions of ``mx.np`` for symbols. In a hybridized block they are ``F.np``."""

import sys

from gradloom import np as _np
from gradloom.sym.namespaces import submodule as _submodule

from . import _functions, _linalg, _random
from ._symbol import _Symbol, install_methods

_CONSTANTS = "bool bool_ e float16 float32 float64 inf int8 int32 int64 nan newaxis pi uint8"
_members = _functions.FUNCTIONS | {name: getattr(_np, name) for name in _CONSTANTS.split()}
globals().update(_members)
install_methods(sys.modules[__name__])

linalg, random = _submodule("np.linalg", _linalg.FUNCTIONS), _submodule("np.random", _random.FUNCTIONS)
__all__ = ["_Symbol", "linalg", "random"]
__all__ += _members


def __getattr__(name: str) -> object:
    if name in _np.__all__:
        raise AttributeError(f"mx.np.{name} takes arrays alone, so a block that uses it cannot be hybridized")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
