"""The library's error class and a few helpers, where MXNet keeps them."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gradloom.engine.errors import MXNetError

from ._support.lazy import lazy_attributes

__all__ = ["MXNetError", "data_dir", "integer_types", "mx_real_t", "numeric_types", "py_str", "string_types"]

string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32


def py_str(x: bytes | str) -> str:
    """A name that a callback was given, as a string. MXNet gives bytes."""
    return x.decode() if isinstance(x, bytes) else x


def data_dir() -> str:
    """Where datasets are looked for: ``MXNET_HOME``, or else ``~/.mxnet``."""
    return os.environ.get("MXNET_HOME") or str(Path.home() / ".mxnet")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_OF_C = ("_LIB", "check_call", "c_array", "c_str", "c_str_array", "mx_uint", "NDArrayHandle", "SymbolHandle")
__getattr__ = lazy_attributes(
    __name__,
    {"NotImplementedForSymbol": "gradloom.sym.symbol:NotImplementedForSymbol"},
    dict.fromkeys(_OF_C, "C interface"),
)
