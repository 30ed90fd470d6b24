"""Arrays, and every operator as a function on them."""

from typing import Any

from gradloom._lazy import lazy_attributes
from gradloom.engine import wait_all as waitall
from gradloom.ops import NDArray, registry

from . import contrib, image, linalg, random
from ._exports import export, operators_under
from .sharing import from_dlpack, from_numpy, to_dlpack_for_read, to_dlpack_for_write

__all__ = [
    "NDArray",
    "contrib",
    "from_dlpack",
    "from_numpy",
    "image",
    "linalg",
    "random",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "waitall",
]
__all__ += export(globals(), {"array": registry["_array"], **operators_under("")})


def power(base: Any, exp: Any, **options: Any) -> Any:
    """``base ** exp``. It is ``broadcast_power``, with the names that MXNet gives these parameters."""
    return registry["broadcast_power"](base, exp, **options)


_PLACES = {
    **{name: f"gradloom.files.arrays:{name}" for name in ("save", "load", "load_frombuffer")},
    "CachedOp": "gradloom.cached_op:CachedOp",
    "Custom": "gradloom.operator:Custom",
    "_internal": "gradloom.internal_names:nd",
    "ndarray": "gradloom.nd",
}
_ABSENT = {
    **dict.fromkeys(("sparse", "cast_storage", "CSRNDArray", "RowSparseNDArray"), "sparse arrays"),
    **dict.fromkeys(("np", "npx", "numpy", "numpy_extension"), "NumPy-style interface; use nd"),
    **dict.fromkeys(("amp_cast", "amp_multicast"), "automatic mixed precision; use astype"),
}
__getattr__ = lazy_attributes(__name__, _PLACES, _ABSENT)


def __dir__() -> list[str]:
    return [*{*globals(), *_PLACES, "op"}]
