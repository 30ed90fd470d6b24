"""MXNet's makers of random sparse arrays, which ``test_utils`` exports. They follow ``numpy.random.seed``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom import nd
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadValue, Unsupported

__all__ = ["create_sparse_array", "create_sparse_array_zd", "rand_sparse_ndarray"]


def rand_sparse_ndarray(
    shape: Sequence[int],
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Sequence[int] | None = None,
    modifier_func: Callable[[float], float] | None = None,
    shuffle_csr_indices: bool = False,
    ctx: Context | None = None,
) -> tuple[Any, tuple[Any, ...]]:
    """An array that stores a share of its rows or elements, and its parts: values and rows, or indptr, indices, data.

    The values are ``data_init`` or lie from 0 to 1, and then pass through ``modifier_func``.
    """
    if distribution not in (None, "uniform"):
        raise Unsupported(f"entries are only spread uniformly, and not by {distribution!r}", "rand_sparse_ndarray")
    if stype not in ("row_sparse", "csr"):
        raise BadValue(f"stype must be 'row_sparse' or 'csr', not {stype!r}", "rand_sparse_ndarray")
    share = np.random.rand() if density is None else density

    def drawn(*sizes: int) -> Any:
        values = np.random.rand(*sizes) if data_init is None else np.full(sizes, data_init)
        return (np.vectorize(modifier_func, [float])(values) if modifier_func else values).astype(dtype or np.float32)

    if stype == "row_sparse":
        rows = np.flatnonzero(np.random.rand(shape[0]) < share) if rsp_indices is None else np.asarray(rsp_indices)
        values = drawn(len(rows), *shape[1:])
        return nd.sparse.row_sparse_array((values, rows), shape, ctx), (values, rows)
    rows, columns = np.nonzero(np.random.rand(*shape) < share)
    columns = columns[np.lexsort((np.random.rand(len(rows)), rows))] if shuffle_csr_indices else columns
    starts = np.searchsorted(rows, np.arange(shape[0] + 1))
    matrix = nd.sparse.csr_matrix((drawn(len(rows)), columns, starts), shape, ctx)
    return matrix, (matrix.indptr, matrix.indices, matrix.data)


def create_sparse_array(
    shape: Sequence[int],
    stype: str,
    data_init: float | None = None,
    rsp_indices: Sequence[int] | None = None,
    dtype: Any = None,
    modifier_func: Callable[[float], float] | None = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> Any:
    """The array of ``rand_sparse_ndarray``."""
    rows = None if rsp_indices is None else sorted(rsp_indices)
    return rand_sparse_ndarray(shape, stype, density, dtype, None, data_init, rows, modifier_func, shuffle_csr_indices)[
        0
    ]


def create_sparse_array_zd(
    shape: Sequence[int], stype: str, density: float, data_init: float | None = None, *args: Any, **kwargs: Any
) -> Any:
    """``create_sparse_array`` with the density first."""
    return create_sparse_array(shape, stype, data_init, *args, **{"density": density, **kwargs})
