"""The library's error class and a few helpers, where MXNet keeps them."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gradloom.engine.errors import MXNetError

__all__ = ["MXNetError", "data_dir", "integer_types", "mx_real_t", "numeric_types", "py_str", "string_types"]

string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32
py_str = bytes.decode


def data_dir() -> str:
    """Where datasets are looked for: ``MXNET_HOME``, or else ``~/.mxnet``."""
    return os.environ.get("MXNET_HOME") or str(Path.home() / ".mxnet")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def __getattr__(name: str) -> Any:
    if name == "NotImplementedForSymbol":
        from .sym.symbol import NotImplementedForSymbol

        return NotImplementedForSymbol
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
