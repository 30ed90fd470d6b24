"""Reading rows of a table, and products with a sparse matrix. The table's gradient has only the rows that were read."""

from collections.abc import Iterator
from typing import Any

from gradloom.engine.launch import Launch, Slot, Update
from gradloom.ops.codegen.loops import fill_launch
from gradloom.ops.core import Array, Spec, dtypes, ops
from gradloom.ops.core.gradient import Rows
from gradloom.ops.families import kernel
from gradloom.ops.indexing.cuda_scatter import add_launches
from gradloom.ops.indexing.long_sums import sharing
from gradloom.ops.indexing.selection import gather_launch, taken
from gradloom.ops.shape.movement import reshaped


def _lower_lookup(table: Slot, indices: Slot, out: Slot) -> Launch:
    return gather_launch(
        table.reshape(1, *table.shape), indices.reshape(1, indices.size, 1), out.reshape(1, *out.shape)
    )


@kernel(
    _lower_lookup,
    grad=(lambda g, indices, table_spec: Rows(indices, g, table_spec), None),
    dtypes=dtypes.ALL,
    any_dtype=["indices"],
    moves=True,
)
def _lookup(table: Spec, indices: Spec) -> Spec:
    """The rows of a matrix at a vector of checked indices."""
    return table.like((indices.size, table.shape[1]))


def _add_products(
    start: int, stop: int, values: Any, sources: Any, targets: Any, table: Any, out: Any, block: int
) -> None:
    """An item is a block of columns, so no two write the same element and the order is fixed."""
    for item in range(start, stop):
        first, last = item * block, min((item + 1) * block, out.shape[1])
        for k in range(len(values)):
            value, read, written = values[k], table[sources[k]], out[targets[k]]
            for j in range(first, last):
                written[j] += value * read[j]


def _lower_product(
    values: Slot, sources: Slot, targets: Slot, table: Slot, out: Slot, *, size: int
) -> Iterator[Launch]:
    yield fill_launch(out)
    if out.on_gpu:
        targets, values = (x.reshape(1, x.size) for x in (targets, values))
        yield from add_launches(table.reshape(1, *table.shape), targets, out.reshape(1, *out.shape), values, sources)
        return
    block, items, cost = sharing(out.temporary(1, values.size, out.shape[1]))
    yield Launch(_add_products, values, sources, targets, table, Update(out), block, over=items, cost=cost)


def _gradient_of_values(g: Array, sources: Array, targets: Array, table: Array) -> Array:
    return ops.sum(taken(g, targets, 0) * taken(table, sources, 0), axis=1)


def _gradient_of_table(g: Array, values: Array, sources: Array, targets: Array, table_spec: Spec) -> Rows:
    return Rows(sources, reshaped(values, (values.size, 1)) * taken(g, targets, 0), table_spec)


@kernel(_lower_product, grad=(_gradient_of_values, None, None, _gradient_of_table), any_dtype=["sources", "targets"])
def _sparse_product(values: Spec, sources: Spec, targets: Spec, table: Spec, *, size: int) -> Spec:
    """``size`` rows of zeros, with ``values[k] * table[sources[k]]`` added to the row ``targets[k]``."""
    return table.like((size, table.shape[1]))
