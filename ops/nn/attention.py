"""The products of multi-head attention, on projections whose heads are interleaved.

A projection has the shape (steps, batch, heads * parts * size): each head's query, key and value lie together.
"""

import math

from gradloom.ops.core import Array, Call, Draw, ops
from gradloom.ops.core.spec import as_int
from gradloom.ops.families import composite
from gradloom.ops.shape.movement import permuted, reshaped, sliced


def _part(projection: Array, heads: int, index: int, parts: int) -> Array:
    """One of each head's parts, with the shape (batch * heads, steps, size)."""
    if projection.ndim != 3 or as_int(heads, "heads") < 1 or projection.shape[2] % (heads * parts):
        raise ValueError(f"shape {projection.shape} is not (steps, batch, {heads} heads * {parts} * size)")
    steps, batch, width = projection.shape
    size = width // (heads * parts)
    by_head = reshaped(projection, (steps, batch * heads, parts * size))
    return permuted(sliced(by_head, 2, index * size, (index + 1) * size), (1, 0, 2))


def _scores(queries: Array, keys: Array) -> Array:
    return ops.batch_dot(queries / math.sqrt(queries.shape[2]), keys, transpose_b=True)


def _attended(attention: Array, values: Array, heads: int) -> Array:
    mixed = permuted(ops.batch_dot(attention, values), (1, 0, 2))
    return reshaped(mixed, (mixed.shape[0], mixed.shape[1] // heads, heads * mixed.shape[2]))


def _sample(draw: Draw, *parts: int, has_weights: bool = False) -> Call:
    steps, batch, heads, size = draw.integer(1, 3), draw.size(2), draw.integer(1, 2), draw.integer(1, 3)
    arrays = [draw.array((steps + (count == 1), batch, heads * count * size)) for count in parts]
    weights = [draw.array((batch * heads, steps + (parts == (2,)), steps))] if has_weights else []
    return Call(*arrays, *weights, heads)


@composite(sample=lambda draw: _sample(draw, 3))
def contrib_interleaved_matmul_selfatt_qk(queries_keys_values: Array, heads: int) -> Array:
    """Each query times each key, over the root of their size, with the shape (batch * heads, steps, steps)."""
    return _scores(_part(queries_keys_values, heads, 0, 3), _part(queries_keys_values, heads, 1, 3))


@composite(sample=lambda draw: _sample(draw, 3, has_weights=True))
def contrib_interleaved_matmul_selfatt_valatt(queries_keys_values: Array, attention: Array, heads: int) -> Array:
    """The values weighted by ``attention``, with the shape (steps, batch, heads * size)."""
    return _attended(attention, _part(queries_keys_values, heads, 2, 3), heads)


@composite(sample=lambda draw: _sample(draw, 1, 2))
def contrib_interleaved_matmul_encdec_qk(queries: Array, keys_values: Array, heads: int) -> Array:
    """``interleaved_matmul_selfatt_qk`` with queries from another sequence."""
    return _scores(_part(queries, heads, 0, 1), _part(keys_values, heads, 0, 2))


@composite(sample=lambda draw: _sample(draw, 2, has_weights=True))
def contrib_interleaved_matmul_encdec_valatt(keys_values: Array, attention: Array, heads: int) -> Array:
    """``interleaved_matmul_selfatt_valatt`` for a projection without queries."""
    return _attended(attention, _part(keys_values, heads, 1, 2), heads)
