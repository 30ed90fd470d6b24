"""Functions of MXNet that are special cases of other operators. They take arrays and symbols alike."""

from typing import Any

from gradloom.engine.errors import Unsupported
from gradloom.ops import ops


def SyncBatchNorm(*args: Any, ndev: int = 1, key: str | None = None, **options: Any) -> Any:
    """``BatchNorm``, for one device. With ``output_mean_var``, its third result is the variance."""
    if ndev != 1:
        raise Unsupported("gradloom does not share statistics between devices; use BatchNorm", "SyncBatchNorm")
    result = ops.BatchNorm(*args, **options)
    if not options.get("output_mean_var"):
        return result
    if not isinstance(result, list):
        raise Unsupported("a symbol has no output_mean_var; use BatchNorm", "SyncBatchNorm")
    return [*result[:2], ops.relu(result[2] ** -2 - options.get("eps", 1e-3))]
