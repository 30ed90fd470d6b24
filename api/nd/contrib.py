"""The operators that MXNet keeps under ``contrib``."""

from typing import Any

from gradloom._support.lazy import missing

from ._control_flow import cond, foreach, while_loop
from ._exports import export, operators_under
from ._spellings import SyncBatchNorm
from ._updates import adamw_update, mp_adamw_update

__all__ = ["SyncBatchNorm", "adamw_update", "cond", "foreach", "mp_adamw_update", "while_loop"]
__all__ += export(globals(), operators_under("contrib_"))


def __getattr__(name: str) -> Any:
    if "quantize" in name or name == "calibrate_entropy":
        return missing("quantization", f"nd.contrib.{name}")
    if name.startswith("dgl_") or name in ("SparseEmbedding", "edge_id", "getnnz"):
        return missing("sparse arrays", f"nd.contrib.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
