"""The kernel behind a procedure's matrix products, whose pieces any threads may take."""

from ..compiler.kernel_types import Span
from ..launch import DType, Shape
from ..simd import gemm


def add_product(start: int, stop: int, c: Span, a: Span, b: Span, space: Span, sizes: Shape, strides: Shape) -> None:
    """An item is a block of the result."""
    rows, columns, depth, down, across = sizes
    c_row, a_row, a_step, b_step, b_column = strides
    _, panel = gemm.vector_sizes()
    height = (rows + down * gemm.ROWS - 1) // (down * gemm.ROWS) * gemm.ROWS
    width = (columns + across * panel - 1) // (across * panel) * panel
    for item in range(start, stop):
        i, j = item // across * height, item % across * width
        if i < rows and j < columns and depth:
            out = c[i * c_row + j :]
            gemm.multiply(
                min(height, rows - i), min(width, columns - j), depth,
                a[i * a_row :], a_row, a_step, b[j * b_column :], b_step, b_column, out, c_row, out, c_row, space,
            )  # fmt: skip


def kinds_of(dtype: DType) -> tuple[tuple[object, ...], ...]:
    """The kinds of its arguments, as the assembler would give them."""
    return *[("array", dtype.str, 1)] * 3, ("scratch", dtype.str, 1), ("ints", 5), ("ints", 5)
