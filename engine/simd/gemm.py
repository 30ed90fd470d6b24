"""The matrix product on one thread, for CPU kernels to call on their share of the work. All arrays are 1-D."""

from typing import Any

from ..compiler.builtin import Shared
from ..launch import DType, Scratch
from .tile import ROWS, copy_vector, lanes_of, panel_width, prefetch, tile, transpose_square, vector_sizes

__all__ = ["ROWS", "lanes_of", "panel_width", "vector_sizes"]

NO_ADDEND = -1
_DEPTH = 384  # of one pass, so that the rows of A in use stay in the first-level cache
_PANEL_ELEMENTS = 384 * 256  # so that packed B stays in the second
_PACKED_ROWS = 96
_ROWS_AHEAD = 8  # the hardware does not prefetch across rows that are pages apart


def workspace(dtype: DType) -> Scratch:
    """The scratch array that ``multiply`` needs."""
    return Scratch((_PANEL_ELEMENTS + _PACKED_ROWS * _DEPTH,), dtype)


def flop_cost(dtype: DType) -> float:
    """Roughly the nanoseconds of one multiply-add."""
    return dtype.itemsize / 400


@Shared
def transpose(rows: int, columns: int, source: Any, source_row: int, out: Any, out_row: int) -> None:
    """``out[j * out_row + i] = source[i * source_row + j]``."""
    lanes, _ = vector_sizes()
    for i in range(0, rows, lanes):
        for j in range(0, columns, lanes):
            height, width = min(lanes, rows - i), min(lanes, columns - j)
            transpose_square(height, width, source[i * source_row + j :], source_row, out[j * out_row + i :], out_row)


@Shared
def pack(depth: int, columns: int, b: Any, b_step: int, b_column: int, panels: Any) -> None:
    """Lay B out as panels of ``depth`` rows and ``panel_width`` columns. One of its two strides is 1."""
    lanes, width = vector_sizes()
    if b_column == 1:
        for k in range(depth):
            for j in range(0, columns, lanes):
                prefetch(b, (k + _ROWS_AHEAD) * b_step + j)
                copy_vector(columns - j, b, k * b_step + j, panels, (j // width * depth + k) * width + j % width)
        return
    for j in range(0, columns, width):
        count, panel = min(width, columns - j), panels[j * depth :]
        if count % lanes:  # stray subnormals in the unused lanes would be slow
            for k in range(depth):
                copy_vector(1, b, 0, panel, k * width + count // lanes * lanes)
        transpose(count, depth, b[j * b_column :], b_column, panel, width)


@Shared
def multiply_packed(
    rows: int,
    columns: int,
    depth: int,
    a: Any,
    a_row: int,
    a_step: int,
    b: Any,
    b_step: int,
    b_panel: int,
    addend: Any,
    addend_row: int,
    c: Any,
    c_row: int,
) -> None:
    """``multiply`` where B is read in whole vectors, with its rows ``b_step`` and its panels ``b_panel`` apart."""
    _, width = vector_sizes()
    for i in range(0, rows, ROWS):
        for j in range(0, columns, width):
            extra = addend[i * addend_row + j :] if addend_row >= 0 else addend
            height, breadth, panel = min(ROWS, rows - i), min(width, columns - j), b[j // width * b_panel :]
            tile(
                height,
                breadth,
                depth,
                a[i * a_row :],
                a_row,
                a_step,
                panel,
                b_step,
                extra,
                addend_row,
                c[i * c_row + j :],
                c_row,
            )


def _even_step(total: int, most: int, multiple: int) -> int:
    """A step of at most ``most`` that cuts a range into nearly equal parts."""
    parts = (total + most - 1) // most
    return ((total + parts - 1) // parts + multiple - 1) // multiple * multiple


def pass_depth(depth: int) -> int:
    """How many terms are summed in one run. Products that agree in this give the same bits."""
    return _even_step(depth, _DEPTH, 16)


@Shared
def multiply(
    rows: int,
    columns: int,
    depth: int,
    a: Any,
    a_row: int,
    a_step: int,
    b: Any,
    b_step: int,
    b_column: int,
    addend: Any,
    addend_row: int,
    c: Any,
    c_row: int,
    space: Any,
) -> None:
    """``C = A B + addend``, where ``A[i, k]`` is ``a[i * a_row + k * a_step]`` and likewise for B and C.

    No size is 0. The addend may be C itself, or one row with ``addend_row`` 0, or absent with ``NO_ADDEND``.
    """
    lanes, width = vector_sizes()
    in_place = b_column == 1 and columns % lanes == 0 and (rows <= 2 * ROWS or b_step <= width)
    depth_step = 16 if in_place and b_step > 4 * width else pass_depth(depth)
    column_step = columns if in_place else _even_step(columns, _PANEL_ELEMENTS // depth_step // width * width, width)
    packs_a = a_row == 1 and a_step > 4 * lanes and columns > lanes
    row_step, strips = _PACKED_ROWS if packs_a else rows, space[_PANEL_ELEMENTS:]
    for j in range(0, columns, column_step):
        for k in range(0, depth, depth_step):
            breadth, span = min(column_step, columns - j), min(depth_step, depth - k)
            right, right_step, right_panel = b[k * b_step + j * b_column :], b_step, width
            if not in_place:
                pack(span, breadth, right, b_step, b_column, space)
                right, right_step, right_panel = space, width, span * width
            for i in range(0, rows, row_step):
                height, left, left_steps = min(row_step, rows - i), a[i * a_row + k * a_step :], (a_row, a_step)
                if packs_a:  # a tile would use little of each cache line, and the lines would evict one another
                    for step in range(0, span, lanes):
                        for ahead in range(step + lanes, step + 2 * lanes):
                            for lane in range(0, height, lanes):
                                prefetch(left, ahead * a_step + lane)
                        transpose(min(lanes, span - step), height, left[step * a_step :], a_step, strips[step:], _DEPTH)
                    left, left_steps = strips, (_DEPTH, 1)
                out = c[i * c_row + j :]
                extra, extra_row = out, c_row if k else NO_ADDEND
                if not k and addend_row >= 0:
                    extra, extra_row = addend[i * addend_row + j :], addend_row
                multiply_packed(
                    height,
                    breadth,
                    span,
                    left,
                    left_steps[0],
                    left_steps[1],
                    right,
                    right_step,
                    right_panel,
                    extra,
                    extra_row,
                    out,
                    c_row,
                )
