"""The IDX format, which MNIST comes in."""

import gzip
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gradloom.engine.errors import BadValue


def read_idx(path: Path, ndim: int, caller: str) -> np.ndarray[Any, Any]:
    """The bytes in a file, which is compressed if its name ends in ``.gz``."""
    data, start = path.read_bytes(), 4 + 4 * ndim
    try:
        data = gzip.decompress(data) if path.suffix == ".gz" else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadValue(f"{path} is not a whole gzip file: {error}", caller) from None
    shape = [int.from_bytes(data[at : at + 4], "big") for at in range(4, start, 4)]
    if data[:4] != bytes([0, 0, 8, ndim]) or len(data) != start + math.prod(shape):
        raise BadValue(f"{path} is not a whole IDX file of bytes with {ndim} axes", caller)
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)
