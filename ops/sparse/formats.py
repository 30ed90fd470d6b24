"""The two sparse formats, and conversion between them and dense arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gradloom.engine.devices import Context
from gradloom.engine.errors import BadIndex, BadValue
from gradloom.ops.core import Array, NDArray, Spec, dtypes, modes, ops, state
from gradloom.ops.core.gradient import Rows
from gradloom.ops.core.primitive import is_plain, is_recorded
from gradloom.ops.core.spec import as_axis, as_context, one_of
from gradloom.ops.families import composite
from gradloom.ops.shape.creation import filled

from .arrays import Indices, Parts, SparseArray, chosen, on_device


def as_indices(indices: Any) -> Indices:
    """An array or a sequence of positions, as NumPy's."""
    given = np.asarray(indices.asnumpy() if isinstance(indices, Array) else indices)
    with np.errstate(invalid="ignore"):
        whole = given.astype(np.int64)
    if not np.array_equal(whole, given):
        raise ValueError("indices must be whole numbers")
    return whole


def are_within(indices: Indices, size: int) -> bool:
    return not indices.size or bool(indices.min() >= 0 and indices.max() < size)


class RowSparseNDArray(SparseArray):
    """An array of which only some rows are stored: ``data[i]`` is the row ``indices[i]``, and the others are zeros."""

    __slots__ = ()
    _STYPE = "row_sparse"

    @staticmethod
    def _check_shape(shape: Sequence[int]) -> None:
        if not shape:
            raise ValueError("a row-sparse array must have rows")

    @staticmethod
    def _as_entries(spec: Spec) -> tuple[int, ...]:
        return spec.shape

    @staticmethod
    def _indices_for(keys: Indices, spec: Spec) -> tuple[Indices, ...]:
        return (keys,)

    def _keys_of(self, parts: Parts) -> Indices:
        return parts.indices[0]

    def _fault_in(self, parts: Parts) -> str | None:
        (rows,) = parts.indices
        if rows.ndim != 1 or parts.values.shape != (len(rows), *self.shape[1:]):
            return f"indices of shape {rows.shape} and data of shape {parts.values.shape} are no rows of {self.shape}"
        return None if are_within(rows, self.shape[0]) else f"the indices must be from 0 to below {self.shape[0]}"

    def _take_rows(self, gradient: Rows, adds: bool) -> None:
        """Become a gradient, or add it. A row that it names is stored even if it sums to zeros."""
        taken_in = self.of(self.spec, Parts(gradient.values.copy(), (gradient.indices.asnumpy(),)))  # type: ignore[arg-type]
        taken_in._canonical_parts()
        self._assign(self + taken_in if adds else taken_in)

    def __getitem__(self, key: Any) -> Self:
        if not (isinstance(key, slice) and key == slice(None)):
            raise BadValue("a row-sparse array can only be indexed with [:]; use retain", "getitem")
        return self

    def retain(self, indices: Any) -> Self:
        """The array with zeros in all rows but the given ones."""
        return ops._retain(
            self, indices if isinstance(indices, Array) else on_device(as_indices(indices), self.context)
        )


class CSRNDArray(SparseArray):
    """A matrix in compressed sparse rows. Row ``i`` has its ``data`` and ``indices`` from ``indptr[i]`` to the next."""

    __slots__ = ()
    _STYPE = "csr"

    @staticmethod
    def _check_shape(shape: Sequence[int]) -> None:
        if len(shape) != 2:
            raise ValueError(f"a CSR array must be a matrix, and not of shape {tuple(shape)}")

    @staticmethod
    def _as_entries(spec: Spec) -> tuple[int, ...]:
        return (spec.size,)

    @staticmethod
    def _indices_for(keys: Indices, spec: Spec) -> tuple[Indices, ...]:
        rows, columns = spec.shape
        return np.searchsorted(keys, np.arange(rows + 1) * columns), keys % max(columns, 1)

    def _keys_of(self, parts: Parts) -> Indices:
        return _rows_of(parts.indices[0]) * self.shape[1] + parts.indices[1]

    def _fault_in(self, parts: Parts) -> str | None:
        (starts, columns), (height, width) = parts.indices, self.shape
        if columns.ndim != 1 or parts.values.shape != columns.shape:
            return f"data and indices must be vectors of one length, not {parts.values.shape} and {columns.shape}"
        if starts.shape != (height + 1,) or starts[0] or starts[-1] != len(columns) or (np.diff(starts) < 0).any():
            return f"indptr must hold {height + 1} numbers that run from 0 to {len(columns)} and never fall"
        return None if are_within(columns, width) else f"the indices must be from 0 to below {width}"

    def _coordinates(self) -> tuple[Indices, Indices, NDArray]:
        """Each stored element's row, column and value."""
        values, (starts, columns), _ = self._canonical_parts()
        return _rows_of(starts), columns, values

    def _rows(self, rows: Indices) -> Self:
        """The matrix of some rows, at the cost of their elements."""
        values, (starts, columns), _ = self._canonical_parts()
        lengths = starts[rows + 1] - starts[rows]
        new_starts = np.concatenate([[0], np.cumsum(lengths)])
        places = np.repeat(starts[rows] - new_starts[:-1], lengths) + np.arange(new_starts[-1])
        parts = Parts(chosen(values, places), (new_starts, columns[places]), True)
        return self.of(self.spec.like((len(rows), self.shape[1])), parts)

    @property
    def indptr(self) -> NDArray:
        """A copy of where each row begins among the stored elements, and of their number."""
        return on_device(self._parts().indices[0], self.context)

    def __getitem__(self, key: Any) -> Self:
        if hasattr(key, "__index__"):
            if not -len(self) <= key < len(self):
                raise BadIndex(f"index {key} is out of range for {len(self)} rows", "getitem")
            key = slice(key, key + 1 or None)
        if not isinstance(key, slice):
            raise BadValue("a CSR matrix can only be indexed by a row or a slice of rows; use take", "getitem")
        return self if key == slice(None) else ops.slice(self, (key.start,), (key.stop,), (key.step,))

    def asscipy(self) -> Any:
        """A copy as SciPy's ``csr_matrix``."""
        from scipy import sparse

        values, (starts, columns), _ = self._canonical_parts()
        return sparse.csr_matrix((values.asnumpy(), columns, starts), self.shape, copy=True)


def _rows_of(starts: Indices) -> Indices:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


FORMATS: dict[str, type[SparseArray]] = {kind._STYPE: kind for kind in (RowSparseNDArray, CSRNDArray)}


def storage_type(stype: str | None) -> str:
    """An ``stype`` argument."""
    return str(one_of(stype or "default", "stype", "default", *FORMATS))


def zeros_as(stype: str | None, spec: Spec) -> Any:
    """Zeros of a storage type."""
    if storage_type(stype) == "default":
        return ops._full(0, spec=spec)
    refuse_tracing()
    return FORMATS[str(stype)].empty(spec)


def refuse_tracing() -> None:
    if state.tracer is not None:
        state.tracer.give_up("it uses sparse arrays")


def stored_rows(table: Array, rows: Indices) -> tuple[Array, Indices]:
    """A dense array, and where some of a table's rows are in it. A row-sparse table need not be made whole for that."""
    if not isinstance(table, RowSparseNDArray) or table._dense is not None or is_recorded((table,)):
        return table, rows
    keys, values = table._entries()
    places = np.where(np.isin(rows, keys), np.searchsorted(keys, rows), len(keys))
    return ops.concat(values, filled(values.spec.like((1, *values.shape[1:]))), dim=0), places


@composite(name="_cast_storage", expands=False, views=True)
def cast_storage(data: Array, stype: str) -> Array:
    """A copy with the storage type "default", "row_sparse" or "csr". Zeros of a dense array are not stored."""
    if storage_type(stype) != "default":
        refuse_tracing()
    if stype == "default" or state.tracer is not None:
        return ops.identity.apply((data,))
    if isinstance(data, FORMATS[stype]) and is_plain((data,)):
        return data.of(data.spec, data._parts())
    result = FORMATS[stype].from_dense(ops.identity.apply((data,)))
    if result._node is None:
        result._found, result._dense = result._parts(), None
    return result


@composite(name="_retain", expands=False, views=True)
def retain(data: Array, indices: Array) -> Array:
    """A row-sparse array with zeros in all rows but the given ones."""
    refuse_tracing()
    if state.tracer is not None:
        return data
    rows = np.unique(as_indices(indices))
    if not are_within(rows, len(data)):
        raise IndexError(f"the indices must be from 0 to below {len(data)}")
    result = RowSparseNDArray.from_entries(data.spec, rows, values := chosen(*stored_rows(data, rows)))
    if values._node is None:
        return result
    return RowSparseNDArray.from_dense(Rows(on_device(rows, data.context), values, data.spec).whole())


@composite(name="_sparse_zeros")
def _sparse_zeros(spec: Spec, stype: str) -> Array:
    return zeros_as(stype, spec)


@composite(name="_sparse_array", views=True)
def sparse_array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Array:
    """A copy of a sparse array, or of SciPy's as a CSR matrix. By default it has the source's dtype."""
    if isinstance(source_array, SparseArray):
        with modes(operator=None):
            return source_array.astype(dtypes.as_dtype(dtype, source_array.spec.dtype)).copyto(as_context(ctx))
    if not hasattr(source_array, "tocsr"):
        raise ValueError(f"it takes a sparse array of gradloom's or SciPy's, not a {type(source_array).__name__}")
    refuse_tracing()
    matrix = source_array.tocsr()
    values = ops._array(matrix.data, ctx, matrix.dtype if dtype is None else dtype)
    indices = as_indices(matrix.indptr), as_indices(matrix.indices)
    result = CSRNDArray.of(values.spec.like(matrix.shape), Parts(values, indices))
    result._canonical_parts()
    return result


@composite(name="_stored_counts", expands=False)
def _stored_counts(data: Array, axis: int | None) -> Array:
    kept = None if axis is None else 1 - as_axis(axis, 2)
    refuse_tracing()
    if state.tracer is not None:
        return zeros_as(None, data.spec.like((1 if kept is None else data.shape[kept],), dtypes.INT64))
    if not isinstance(data, CSRNDArray):
        raise TypeError(f"it takes a CSR matrix, not a {data.stype} array")
    places = data._coordinates()[:2]
    counts = np.array([len(places[0])]) if kept is None else np.bincount(places[kept], minlength=data.shape[kept])
    return on_device(counts, data.context)
