"""Iterators over files of numbers, which are read whole."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gradloom import nd
from gradloom._support.files.idx import read_idx
from gradloom._support.files.image_lists import part_of
from gradloom._support.files.libsvm import read_libsvm
from gradloom._support.files.tables import Table, read_table
from gradloom.engine.errors import BadValue
from gradloom.ops.core.dtypes import as_dtype
from gradloom.ops.core.spec import as_shape

from .iterators import DataDesc, NDArrayIter
from .rounds import RoundRobinIter


def _check_none_is_missing(data: Table, labels: Table | None) -> None:
    """An empty line is only spacing, unless it could be a missing sample or a missing label."""
    if labels is None:
        if data.rows.shape[1] == 1 and data.first_gap:
            raise BadValue(f"line {data.first_gap} has no value; fill it in or delete it", str(data.path))
    elif len(data.lines) != len(labels.lines) or (data.first_gap and labels.first_gap and data.lines != labels.lines):
        line = min(set(data.lines) ^ set(labels.lines))
        lacking, other = (labels, data) if line in data.lines else (data, labels)
        raise BadValue(
            f"line {line} has no values, but has some in {other.path}; each sample needs its label", str(lacking.path)
        )


class CSVIter(NDArrayIter):
    """Batches from files with one sample on each line, which are read whole. Without a label file, labels are 0."""

    def __init__(
        self,
        data_csv: str | Path,
        data_shape: Sequence[int],
        batch_size: int,
        label_csv: str | Path | None = None,
        label_shape: Sequence[int] = (1,),
        dtype: Any = np.float32,
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        def read(path: str | Path, shape: Sequence[int]) -> Table:
            return read_table(path, math.prod(shape), as_dtype(dtype))

        samples, labels = read(data_csv, data_shape), read(label_csv, label_shape) if label_csv else None
        _check_none_is_missing(samples, labels)
        data = nd.array(samples.rows.reshape(-1, *data_shape), dtype=dtype)
        label = nd.array(labels.rows.reshape(-1, *label_shape) if labels else np.zeros(len(data)), dtype=dtype)
        label = label.reshape(-1) if label.shape[1:] == (1,) else label
        super().__init__(data, label, batch_size, data_name=data_name, label_name=label_name)


class MNISTIter(NDArrayIter):
    """Whole batches from files in MNIST's format, with the pixels divided by 256. ``shuffle`` mixes them once."""

    def __init__(
        self,
        image: str | Path = "train-images-idx3-ubyte",
        label: str | Path = "train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        silent: bool = False,
        num_parts: int = 1,
        part_index: int = 0,
        **names: Any,
    ) -> None:
        pictures, labels = read_idx(Path(image), 3, "MNISTIter"), read_idx(Path(label), 1, "MNISTIter")
        if len(pictures) != len(labels):
            raise BadValue(f"there are {len(pictures)} images and {len(labels)} labels", "MNISTIter")
        part = np.array(part_of(len(labels), num_parts, part_index), int)
        part = np.random.default_rng(seed).permutation(part) if shuffle else part
        data = nd.array(pictures[part, None]) / 256
        names = {key: name for key, name in names.items() if key not in ("data_shape", "input_shape")}  # only hints
        super().__init__(data.flatten() if flat else data, labels[part], batch_size, False, "discard", **names)


class LibSVMIter(RoundRobinIter):
    """Batches as CSR matrices, from a file in which each line is a label and then ``index:value`` pairs, from index 0.

    With ``label_libsvm`` the labels are the rows of a second such file, whose lines have no label of their own.
    """

    def __init__(
        self,
        data_libsvm: str | Path,
        data_shape: int | Sequence[int],
        batch_size: int,
        label_libsvm: str | Path | None = None,
        label_shape: int | Sequence[int] = (1,),
        num_parts: int = 1,
        part_index: int = 0,
        round_batch: bool = True,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        widths, has_label_file = (as_shape(data_shape), as_shape(label_shape)), label_libsvm not in (None, "NULL")
        if tuple(map(len, widths)) != (1, 1) or (widths[1] != (1,) and not has_label_file):
            raise BadValue(
                "each shape must have one size, and that of the labels be 1 without label_libsvm", "LibSVMIter"
            )
        self._data, self._labels = read_libsvm(data_libsvm, widths[0][0], as_dtype(dtype))
        if label_libsvm is not None and has_label_file:
            self._labels = read_libsvm(label_libsvm, widths[1][0], as_dtype(dtype))[0]
        if self._labels is None or len(self._labels) != len(self._data):
            raise BadValue(f"each of its {len(self._data)} samples needs a label", str(data_libsvm))
        self.provide_data = [DataDesc(data_name, (batch_size, *widths[0]), self._data.dtype)]
        self.provide_label = [DataDesc(label_name, (batch_size, *self._labels.shape[1:]), self._data.dtype)]
        super().__init__(part_of(len(self._data), num_parts, part_index), batch_size, round_batch)

    def _arrays_at(self, positions: Sequence[int]) -> tuple[Any, Any]:
        rows = nd.array(positions, dtype=np.int64)
        return nd.take(self._data, rows), nd.take(self._labels, rows)
