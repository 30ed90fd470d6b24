"""The operators that MXNet keeps under ``contrib``."""

from typing import Any

from gradloom._lazy import Absent

from ._exports import export, operators_under

__all__ = export(globals(), operators_under("contrib_"))


def __getattr__(name: str) -> Any:
    if "quantize" in name or name == "calibrate_entropy":
        raise Absent("gradloom has no quantization", f"nd.contrib.{name}")
    if name.startswith("dgl_") or name in ("SparseEmbedding", "edge_id", "getnnz"):
        raise Absent("gradloom has no sparse arrays", f"nd.contrib.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
