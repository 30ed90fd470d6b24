"""Vectors for ids."""

from typing import Any

from gradloom.engine.launch import DType
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Spec, dtypes, ops
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.spec import as_int
from gradloom.ops.families import composite, indexed
from gradloom.ops.indexing.selection import checked_indices, taken, whole_index
from gradloom.ops.shape.movement import reshaped


def _sample_embedding(draw: Draw) -> Call:
    count, width = draw.size(), draw.length()
    return Call(
        draw.indices(draw.shape(1, 2), count), draw.array((count, width)), count, width, sparse_grad=draw.flag()
    )


@composite(
    dtypes=dtypes.NUMBERS,
    sample=_sample_embedding,
    parameters=lambda data, input_dim, output_dim: {"weight": (input_dim, output_dim)},
)
def Embedding(
    data: Array,
    weight: Array,
    input_dim: int | None = None,
    output_dim: int | None = None,
    dtype: Any = "float32",
    sparse_grad: bool = False,
) -> Array:
    """The row of ``weight`` for each id, along a new last axis. An id that has no row is an error.

    ``weight`` has the shape ``(input_dim, output_dim)``, and the result has its dtype. ``dtype`` is that of a weight
    which a symbol creates. With ``sparse_grad``, a row-sparse gradient gets just the rows that were read.
    """
    dtypes.as_dtype(dtype)
    if weight.ndim != 2 or input_dim not in (None, weight.shape[0]) or output_dim not in (None, weight.shape[1]):
        raise ValueError(f"weight must be a matrix of shape ({input_dim}, {output_dim}), not {weight.shape}")
    rows = checked_indices(data, weight.shape[0])
    if not sparse_grad:
        return taken(weight, rows, 0)
    return reshaped(ops._lookup.apply((weight, reshaped(rows, (rows.size,)))), (*rows.shape, weight.shape[1]))


@indexed(
    lambda i, j, indices, on, off: on if whole_index(indices[i]) == j else off,
    cost=0.2,
    grad=NO_GRADIENT,
    dtypes=dtypes.ALL,
    numbers_are_elements=True,
    batch=over_rows(),
)
def _one_hot(indices: Spec, on: float, off: float, *, depth: int, dtype: DType) -> Spec:
    return indices.like((indices.size, depth), dtype)


def _sample_one_hot(draw: Draw) -> Call:
    depth = draw.length()
    return Call(draw.indices(draw.shape(1, 2), depth + 1, -1), depth, draw.number(), draw.number(), draw.dtype.name)


@composite(dtypes=dtypes.ALL, sample=_sample_one_hot, method=True)
def one_hot(indices: Array, depth: int, on_value: float = 1, off_value: float = 0, dtype: Any = "float32") -> Array:
    """For each index, a new last axis with ``on_value`` at that place and ``off_value`` elsewhere.

    An index outside ``[0, depth)`` gives ``off_value`` throughout.
    """
    if as_int(depth, "depth") < 0:
        raise ValueError(f"depth {depth} must not be negative")
    rows = _one_hot(reshaped(indices, (indices.size,)), on_value, off_value, depth=depth, dtype=dtypes.as_dtype(dtype))
    return reshaped(rows, (*indices.shape, depth))
