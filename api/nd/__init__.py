"""Arrays, and every operator as a function on them."""

from builtins import slice as py_slice  # noqa: F401
from typing import Any

from gradloom._support.lazy import lazy_attributes
from gradloom._support.symbols.internal_names import INTERNAL
from gradloom.engine import wait_all as waitall
from gradloom.ops import NDArray, registry

from . import _updates, contrib, linalg, random
from ._exports import export, operators_under
from ._updates import *  # noqa: F403
from .sharing import from_dlpack, from_numpy, to_dlpack_for_read, to_dlpack_for_write

__all__ = [
    "NDArray",
    "contrib",
    "from_dlpack",
    "from_numpy",
    "linalg",
    "random",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "waitall",
]
__all__ += export(globals(), {"array": registry["_array"], **operators_under("")})
__all__ += export(globals(), {name: INTERNAL[name] for name in ("amp_cast", "amp_multicast", "cast_storage")})
__all__ += _updates.__all__

_STORAGE_TYPE_STR_TO_ID = {"undefined": -1, "default": 0, "row_sparse": 1, "csr": 2}


def power(base: Any, exp: Any, **options: Any) -> Any:
    """``base ** exp``. It is ``broadcast_power``, with the names that MXNet gives these parameters."""
    return registry["broadcast_power"](base, exp, **options)


def onehot_encode(indices: NDArray, out: NDArray) -> NDArray:
    """``one_hot``, written to a matrix that gives the depth and the dtype."""
    return registry["one_hot"](indices, out.shape[-1], dtype=out.dtype, out=out)


LAZY = {
    **{name: f"gradloom._support.files.arrays:{name}" for name in ("save", "load", "load_frombuffer")},
    "CachedOp": "gradloom.nd._cached_op:CachedOp",
    "Custom": "gradloom.operator:Custom",
    **dict.fromkeys(("ndarray", "utils"), "gradloom.nd"),
    **{name: f"gradloom._support.files.attributes:{name}" for name in ("_DTYPE_MX_TO_NP", "_DTYPE_NP_TO_MX")},
}
LAZY |= {name: f"gradloom.nd.sparse:{name}" for name in ("CSRNDArray", "RowSparseNDArray")}
LAZY |= dict.fromkeys(("np", "numpy"), "gradloom.np") | dict.fromkeys(("npx", "numpy_extension"), "gradloom.npx")
__getattr__ = lazy_attributes(__name__, LAZY, {"IdentityAttachKLSparseReg": "IdentityAttachKLSparseReg"})


def __dir__() -> list[str]:
    return [*{*globals(), *LAZY, "_internal", "op", "sparse"}]
