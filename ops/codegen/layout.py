"""How a kernel walks through windows: with few axes, and a table of their strides."""

from collections.abc import Sequence
from typing import Any

from gradloom.engine.launch import Shape, Table


def collapse(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drop the axes of size 1, and merge neighbours that every operand steps through as one. One axis remains."""
    sizes: list[int] = []
    columns: list[Shape] = []
    for size, column in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if sizes and columns[-1] == tuple(stride * size for stride in column):
            size *= sizes.pop()
            columns.pop()
        sizes.append(size)
        columns.append(column)
    return (tuple(sizes), list(zip(*columns, strict=True))) if sizes else ((1,), [(1,)] * len(strides))


def layout_table(shape: Shape, operands: Sequence[tuple[int, Shape]]) -> Table:
    """A shape and some operands' offsets and strides, for ``origin``."""
    return Table([len(shape), *shape, *(word for offset, strides in operands for word in (offset, *strides))])


def column_block(item: int, columns: int, block: int) -> tuple[int, int, int]:
    """In a kernel whose items are blocks of some matrices' columns: the matrix, the first column and the width."""
    blocks = (columns + block - 1) // block
    first = item % blocks * block
    return item // blocks, first, min(block, columns - first)


def origin(layout: Any, operand: int, position: int) -> int:
    """In a kernel: where an operand has the element at a flat position of the layout's shape."""
    ndim = layout[0]
    first = (operand + 1) * (ndim + 1)
    at = layout[first]
    for axis in range(ndim, 1, -1):
        before = position // layout[axis]
        at += (position - before * layout[axis]) * layout[first + axis]
        position = before
    return at + position * layout[first + 1]
