"""Arrays, specs, dtypes, primitives, and the record of a trace."""

from . import dtypes
from .array import Array
from .gradient import NO_GRADIENT
from .ndarray import NDArray
from .op import Op
from .operators import ops, registry
from .primitive import store
from .sampling import Call, Draw, Fixed, Real
from .spec import Spec
from .thread_state import modes, state

__all__ = [
    "NO_GRADIENT",
    "Array",
    "Call",
    "Draw",
    "Fixed",
    "NDArray",
    "Op",
    "Real",
    "Spec",
    "dtypes",
    "modes",
    "ops",
    "registry",
    "state",
    "store",
]
