"""CSR and row-sparse arrays. Every operator takes them; ``docs/sparse.md`` lists those that keep them sparse."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradloom._support.symbols.internal_names import INTERNAL, SPARSE_NAMES, find
from gradloom.engine.devices import Context
from gradloom.engine.errors import BAD_INPUT, blame
from gradloom.ops import NDArray, ops
from gradloom.ops.core import Spec, dtypes
from gradloom.ops.core.spec import as_context, as_shape
from gradloom.ops.sparse.arrays import Parts, SparseArray
from gradloom.ops.sparse.formats import CSRNDArray, RowSparseNDArray, are_within, as_indices, zeros_as

from ._exports import export

BaseSparseNDArray = SparseArray
Sizes = int | Sequence[int]

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "array",
    "csr_matrix",
    "empty",
    "row_sparse_array",
    "zeros",
]
__all__ += export(
    globals(), {name: find(f"_sparse_{name}") for name in SPARSE_NAMES} | {"retain": INTERNAL["_sparse_retain"]}
)
__all__ += export(globals(), {name: getattr(ops, name) for name in ("add", "subtract", "multiply", "divide")})


def zeros(stype: str, shape: Sizes, ctx: Context | None = None, dtype: Any = None, out: NDArray | None = None) -> Any:
    """Zeros with a storage type, float32 by default."""
    return ops.zeros(shape, ctx, dtype, stype, out=out)


empty = zeros


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of a sparse array, or of SciPy's as a CSR matrix. By default it has the source's dtype."""
    return ops._sparse_array(source_array, ctx, dtype)


def _values(data: Any, ctx: Context | None, dtype: Any) -> Any:
    """Unlike ``nd.array``, it keeps the dtype of NumPy's array."""
    return ops._array(data, ctx, getattr(data, "dtype", None) if dtype is None else dtype)


def _without_parts(kind: type[SparseArray], source: Any, shape: Sizes | None, ctx: Context | None, dtype: Any) -> Any:
    """An array from a shape, which is a tuple, or from another array."""
    if isinstance(source, tuple):
        result = zeros_as(kind._STYPE, Spec(as_shape(source), dtypes.as_dtype(dtype), as_context(ctx)))
    elif isinstance(source, SparseArray) or hasattr(source, "tocsr"):
        result = array(source, ctx, dtype)
    else:
        result = _values(source, ctx, dtype).tostype(kind._STYPE)
    if not isinstance(result, kind):
        raise ValueError(f"the source is {result.stype}; convert it with tostype")
    if shape is not None and as_shape(shape) != result.shape:
        raise ValueError(f"shape is {shape}, but the source has {result.shape}")
    return result


def _extent(indices: Any) -> int:
    if not indices.size:
        raise ValueError("without entries the shape cannot be inferred; pass it")
    return int(indices.max()) + 1


def _from_coordinates(values: NDArray, coordinates: Any, shape: Sizes | None) -> CSRNDArray:
    rows, columns = map(as_indices, coordinates)
    height, width = (_extent(rows), _extent(columns)) if shape is None else as_shape(shape)
    if not (rows.shape == columns.shape == values.shape and are_within(rows, height) and are_within(columns, width)):
        raise ValueError(f"each value needs a row and a column within the shape {(height, width)}")
    order = np.argsort(rows, kind="stable")
    indices = np.searchsorted(rows[order], np.arange(height + 1)), columns[order]
    values = ops.take(values, ops._array(order, values.context, dtypes.INT64))
    result = CSRNDArray.of(values.spec.like((height, width)), Parts(values, indices))
    result._canonical_parts()
    return result


def csr_matrix(arg1: Any, shape: Sizes | None = None, ctx: Context | None = None, dtype: Any = None) -> CSRNDArray:
    """A CSR matrix from ``(data, indices, indptr)``, ``(data, (rows, columns))``, a shape, or any other matrix.

    It has the dtype of an array that it is made from, and else float32. Values at one place are summed.
    """
    try:
        if isinstance(arg1, tuple) and len(arg1) == 3:
            values, columns, starts = _values(arg1[0], ctx, dtype), as_indices(arg1[1]), as_indices(arg1[2])
            if (values.ndim, columns.ndim, starts.ndim) != (1, 1, 1):
                raise ValueError("data, indices and indptr must be vectors")
            sizes = (len(starts) - 1, _extent(columns)) if shape is None else as_shape(shape)
            return CSRNDArray.of(values.spec.like(sizes), Parts(values, (starts, columns)))
        if isinstance(arg1, tuple) and len(arg1) == 2 and isinstance(arg1[1], tuple):
            return _from_coordinates(_values(arg1[0], ctx, dtype), arg1[1], shape)
        return _without_parts(CSRNDArray, arg1, shape, ctx, dtype)
    except BAD_INPUT as error:
        raise blame("csr_matrix", error) from None


def row_sparse_array(
    arg1: Any, shape: Sizes | None = None, ctx: Context | None = None, dtype: Any = None
) -> RowSparseNDArray:
    """A row-sparse array from ``(data, indices)``, a shape, or any other array. Its dtype is as in ``csr_matrix``."""
    try:
        if not isinstance(arg1, tuple) or all(isinstance(size, int | np.integer) for size in arg1):
            return _without_parts(RowSparseNDArray, arg1, shape, ctx, dtype)
        data, indices = arg1
        values, rows = _values(data, ctx, dtype), as_indices(indices)
        sizes = (_extent(rows), *values.shape[1:]) if shape is None else as_shape(shape)
        if not values.size:
            values = ops.zeros((len(rows), *sizes[1:]), values.context, values.dtype)
        return RowSparseNDArray.of(values.spec.like(sizes), Parts(values, (rows,)))
    except BAD_INPUT as error:
        raise blame("row_sparse_array", error) from None
