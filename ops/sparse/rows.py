"""Updating only the rows that a sparse gradient has."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradloom.ops.core import Array, ops
from gradloom.ops.core.spec import around
from gradloom.ops.indexing.selection import taken

from .arrays import chosen, on_device
from .formats import RowSparseNDArray


def _rounded_up(count: int) -> int:
    """One of four sizes in each doubling, so that steps with different numbers of rows share their plans."""
    unit = 1 << max(count.bit_length() - 3, 0)
    return -(-count // unit) * unit


@contextlib.contextmanager
def only_rows(grad: RowSparseNDArray, arrays: Sequence[Array]) -> Iterator[list[Any]]:
    """The gradient's rows and then those of each array, as dense arrays. The arrays get theirs back at the end.

    The last row may come several times, so each must be treated by itself.
    """
    for array in arrays:
        if array.shape[:1] != grad.shape[:1]:
            raise ValueError(f"an array of shape {array.shape} does not go with a gradient of shape {grad.shape}")
    keys, values = grad._entries()
    places = np.minimum(np.arange(_rounded_up(len(keys))), len(keys) - 1)
    indices = on_device(keys[places], grad.context)
    parts = [taken(array, indices, 0) for array in arrays]
    yield [chosen(values, places), *parts]
    for array, part in zip(arrays, parts, strict=True):
        ops._put.apply_into(array, (array, part, indices), {"sizes": around(array.shape, 0)})
