"""What the topics declare their operators with."""

from . import dtypes
from .array import Array
from .composite import composite
from .elementwise import elementwise
from .fused import Fused
from .gradient import NO_GRADIENT
from .kernel import indexed, kernel, on_host, view
from .ndarray import NDArray
from .op import Op, ops, registry
from .primitive import store
from .reduction import reduction
from .sampling import Call, Draw, Fixed, Real
from .spec import Spec
from .state import modes, state

__all__ = [
    "NO_GRADIENT",
    "Array",
    "Call",
    "Draw",
    "Fixed",
    "Fused",
    "NDArray",
    "Op",
    "Real",
    "Spec",
    "composite",
    "dtypes",
    "elementwise",
    "indexed",
    "kernel",
    "modes",
    "on_host",
    "ops",
    "reduction",
    "registry",
    "state",
    "store",
    "view",
]
