"""Each row of a matrix times one vector, on the CPU. The general product would spend its time packing the matrix."""

from collections.abc import Iterator

from gradloom.engine import scalar
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Slot, Write
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.codegen.loops import formula_launch
from gradloom.ops.core import ops
from gradloom.ops.core.window import Window

_ROWS = 4  # that share each load of the vector
_SEGMENT = 8192  # of a long row, which keeps its sum accurate and lets threads share it


def _times_four(matrix: Span, vector: Span, out: Span, first: int, last: int) -> None:
    a, b, c, d = scalar.real(0), scalar.real(0), scalar.real(0), scalar.real(0)
    for k in range(first, last):
        factor = vector[k]
        a, b = scalar.accumulate(a, matrix[0, k] * factor), scalar.accumulate(b, matrix[1, k] * factor)
        c, d = scalar.accumulate(c, matrix[2, k] * factor), scalar.accumulate(d, matrix[3, k] * factor)
    out[0], out[1], out[2], out[3] = a, b, c, d


def _times_one(row: Span, vector: Span, first: int, last: int) -> float:
    total = scalar.real(0)
    for k in range(first, last):
        total = scalar.accumulate(total, row[k] * vector[k])
    return total


def _multiply_rows(start: int, stop: int, matrices: Span, vectors: Span, out: Span, segment: int) -> None:
    """An item is a group of rows of one matrix, over one segment."""
    batch, rows, depth = matrices.shape
    groups = (rows + _ROWS - 1) // _ROWS
    product, group = start // groups, start % groups
    part, n = product // batch, product % batch
    for _ in range(start, stop):
        i, first = group * _ROWS, part * segment
        last = min(first + segment, depth)
        if i + _ROWS <= rows:
            _times_four(matrices[n][i:], vectors[n], out[part, n][i:], first, last)
        else:
            for row in range(i, rows):
                out[part, n, row] = _times_one(matrices[n, row], vectors[n], first, last)
        group += 1
        if group == groups:
            group, n = 0, n + 1
            if n == batch:
                n, part = 0, part + 1


def row_products(matrices: Slot, vectors: Slot, bias: Slot | None, out: Slot) -> Iterator[Launch]:
    """The arrays have the shapes ``(batch, rows, depth)`` and ``(batch, depth)``. The bias broadcasts to ``out``."""
    batch, rows, depth = matrices.shape
    parts = -(-depth // _SEGMENT)
    sums = out.reshape(1, batch, rows) if parts == 1 else out.temporary(parts, batch, rows)
    cost = 5 + min(rows + 1, _ROWS) * min(depth, _SEGMENT) * out.dtype.itemsize / 80
    yield Launch(
        _multiply_rows, matrices, vectors, Write(sums), _SEGMENT, over=parts * batch * -(-rows // _ROWS), cost=cost
    )
    if parts > 1:
        yield from ops._sum.reduce(Formula.identity(out.dtype), sums.shape, [Window.over(sums, sums.shape)], (0,), out)
    if bias is not None:
        yield formula_launch(ops.broadcast_add.formula(out.dtype), [out, bias], [out])
