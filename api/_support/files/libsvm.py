"""Sparse matrices in LibSVM's text format."""

from pathlib import Path
from typing import Any

import numpy as np

from gradloom import nd
from gradloom.engine.launch import DType

from .errors import reading


def _sample(line: str, width: int) -> tuple[float | None, list[int], list[float]]:
    """A line's label if it has one, its indices and its values. A query's number is passed over."""
    words = [word for word in line.split() if not word.startswith("qid:")]
    label = None if not words or ":" in words[0] else words.pop(0)
    try:
        pairs = [(int(index), float(value)) for index, value in (word.split(":") for word in words)]
        number = None if label is None else float(label)
    except ValueError:
        raise ValueError("it is not a number and then index:value pairs, as UTF-8, with decimal points") from None
    for index, _ in pairs:
        if not 0 <= index < width:
            raise ValueError(f"the index {index} is not from 0 to {width - 1}; indices count from 0")
    return number, [index for index, _ in pairs], [value for _, value in pairs]


def read_libsvm(path: str | Path, width: int, dtype: DType) -> tuple[Any, Any]:
    """A CSR matrix with a row for each line, and the labels if all lines have one. Blanks and comments are skipped."""
    labels, columns, values, starts = [], [], [], [0]
    with reading(path), open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if text := line.partition("#")[0].strip():
                try:
                    label, indices, numbers = _sample(text, width)
                except ValueError as error:
                    raise ValueError(f"line {number}: {error}") from None
                labels.append(label)
                columns += indices
                values += numbers
                starts.append(len(columns))
        if not labels:
            raise ValueError("it holds no samples")
    matrix = nd.sparse.csr_matrix((np.array(values, dtype), columns, starts), (len(labels), width))
    return matrix, None if None in labels else nd.array(labels, dtype=dtype)
