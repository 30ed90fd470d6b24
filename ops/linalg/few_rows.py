"""A few rows times a transposed matrix, as in a dense layer with a small batch, on the CPU.

The general product would spend its time packing that matrix. Here it is the left operand, which is read as it lies, and
the vectors run along the rows.
"""

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import DType, Launch, Scratch, Shape, Slot, Write
from gradloom.engine.simd import gemm
from gradloom.engine.simd.vectors import store

_COLUMNS = 48  # whole tiles and whole vectors
_MOST_COLUMNS = 4 * _COLUMNS


def has_few_rows(rows: int, columns: int, dtype: DType) -> bool:
    """Whether the rows fit one panel, and are much less to move than the matrix."""
    return rows <= gemm.panel_width(dtype) and columns >= max(4 * rows, _COLUMNS)


def _multiply_columns(
    start: int,
    stop: int,
    a: Span,
    b: Span,
    bias: Span,
    out: Span,
    turned: Span,
    sums: Span,
    sizes: Shape,
    has_bias: int,
) -> None:
    """An item is some columns of one product."""
    (rows, columns, depth, step, pitch), across = sizes, (sizes[1] + sizes[3] - 1) // sizes[3]
    for i in range(len(turned) if rows < pitch else 0):
        turned[i] = 0.0  # stray subnormals in the unused lanes would be slow
    for item in range(start, stop):
        n, j = item // across, item % across * step
        count, result = min(step, columns - j), out[n][j:]
        for column in range(count if has_bias else 0):
            for i in range(0, pitch, gemm.vector_sizes()[0]):
                store(sums, column * pitch + i, bias[j + column])
        for k in range(0, depth, gemm.pass_depth(depth)):
            span, earlier = min(gemm.pass_depth(depth), depth - k), pitch if k or has_bias else gemm.NO_ADDEND
            gemm.transpose(rows, span, a[n][k:], depth, turned, pitch)
            gemm.multiply_packed(
                count, pitch, span, b[n][j * depth + k :], depth, 1, turned, pitch, 0, sums, earlier, sums, pitch
            )
        gemm.transpose(count, rows, sums, pitch, result, columns)


def few_rows_product(a: Slot, b: Slot, bias: Slot | None, out: Slot, pieces: int) -> tuple[Launch, int]:
    """The launch, and the columns of each item. ``a`` is (batch, rows, depth), and ``b`` (batch, columns, depth)."""
    (batch, rows, depth), columns, lanes = a.shape, b.shape[1], gemm.lanes_of(out.dtype)
    pitch, step = -(-rows // lanes) * lanes, min(-(-columns * batch // (pieces * _COLUMNS)) * _COLUMNS, _MOST_COLUMNS)
    launch = Launch(
        _multiply_columns,
        *(a.reshape(batch, rows * depth), b.reshape(batch, columns * depth), (bias or b).flat),
        Write(out.reshape(batch, rows * columns)),
        *(Scratch((gemm.pass_depth(depth) * pitch,), out.dtype), Scratch((step * pitch,), out.dtype)),
        *((rows, columns, depth, step, pitch), int(bias is not None)),
        over=batch * -(-columns // step),
        cost=50 + min(step, columns) * depth * (pitch + lanes) * gemm.flop_cost(out.dtype),
    )
    return launch, step
