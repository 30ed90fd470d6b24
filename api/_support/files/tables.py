"""Tables of numbers in CSV files, as programs and spreadsheets save them."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from gradloom.engine.launch import DType
from gradloom.ops.core.dtypes import whole_number

from .errors import reading


class Table(NamedTuple):
    """The rows that are not empty, and the line of each."""

    path: str | Path
    rows: npt.NDArray[np.generic]
    lines: list[int]

    @property
    def first_gap(self) -> int | None:
        """The first empty line that a row follows."""
        return next((number for number, line in enumerate(self.lines, 1) if line != number), None)


def _whole(cell: str, dtype: DType) -> int:
    """An integer, which may be written as a float."""
    return whole_number(int(cell) if cell.strip().lstrip("+-").isdigit() else float(cell), dtype)


def _numbers(cells: Sequence[str], dtype: DType) -> npt.NDArray[np.generic]:
    return np.array([float(cell) for cell in cells] if dtype.kind == "f" else [_whole(x, dtype) for x in cells], dtype)


def _row(cells: Sequence[str], width: int, dtype: DType) -> npt.NDArray[np.generic]:
    try:
        row = _numbers(cells, dtype)
    except (ValueError, FloatingPointError):
        for column, cell in enumerate(cells, 1):
            try:
                _numbers([cell], dtype)
            except (ValueError, FloatingPointError):
                raise ValueError(
                    f"column {column} holds {cell[:40]!r}, which is no {dtype} number. Save numbers alone, as UTF-8,"
                    " with decimal points, with commas between them, and with no header"
                ) from None
        raise
    if len(row) != width:
        raise ValueError(f"it has {len(row)} values, but the shape of a sample has {width}")
    return row


def read_table(path: str | Path, width: int, dtype: DType) -> Table:
    """A file with ``width`` numbers in each row. Empty rows, and empty cells at the end of a row, are left out."""
    rows, lines = [], []
    # A byte that is not UTF-8 becomes part of a cell that is no number, and so is reported with its line.
    with reading(path), open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.reader(file, strict=True)
        try:
            with np.errstate(over="raise"):
                for cells in reader:
                    while cells and not cells[-1].strip():
                        cells.pop()
                    if cells:
                        rows.append(_row(cells, width, dtype))
                        lines.append(reader.line_num)
        except (ValueError, csv.Error) as error:
            raise ValueError(f"line {reader.line_num}: {error}") from None
        if not rows:
            raise ValueError("it holds no numbers")
    return Table(path, np.stack(rows), lines)
