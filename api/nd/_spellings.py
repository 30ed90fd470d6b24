"""Functions of MXNet that are special cases of other operators. They take arrays and symbols alike."""

from typing import Any

from gradloom.engine.errors import Unsupported
from gradloom.ops import ops


def SyncBatchNorm(*args: Any, ndev: int = 1, key: str | None = None, **options: Any) -> Any:
    """``BatchNorm``, for one device."""
    if ndev != 1:
        raise Unsupported("gradloom does not share statistics between devices; use BatchNorm", "SyncBatchNorm")
    return ops.BatchNorm(*args, **options)
