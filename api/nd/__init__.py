"""Arrays, and every operator as a function on them."""

from typing import TYPE_CHECKING, Any

from gradloom.engine import wait_all as waitall
from gradloom.ops import NDArray, registry
from gradloom.ops.core.array import as_function

from . import random
from .sharing import from_dlpack, from_numpy, to_dlpack_for_read, to_dlpack_for_write

array = as_function(registry["_array"], "array")
_operators = {name: as_function(op, name) for name, op in registry.items() if not name.startswith("_")}
globals().update(_operators)

__all__ = [
    "NDArray",
    "array",
    "from_dlpack",
    "from_numpy",
    "random",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "waitall",
]
__all__ += _operators

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
