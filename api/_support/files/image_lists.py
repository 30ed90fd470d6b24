"""Lists of images and of records, as MXNet's iterators take them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from gradloom import recordio
from gradloom.engine.errors import BadValue

from .errors import reading

FilePath = str | os.PathLike[str]
Label = npt.NDArray[np.float64]


class Listed(NamedTuple):
    label: Label
    path: str


def read_list(path: FilePath) -> dict[int, Listed]:
    """A ``.lst`` file by its keys. Each line has a key, one or more labels and a path, with tabs between them."""
    found: dict[int, Listed] = {}
    with reading(path):
        for number, line in enumerate(Path(path).read_text("utf-8-sig").splitlines(), 1):
            if not line.strip():
                continue
            try:
                key, *labels, name = line.strip().split("\t")
                entry, place = Listed(np.array(labels, float), name), int(key)
            except ValueError:
                entry = None
            if entry is None or not labels:
                raise ValueError(f"line {number} is not a key, some labels and a path, with tabs between them")
            if found.setdefault(place, entry) is not entry:
                raise ValueError(f"line {number} repeats the key {key}")
        if not found:
            raise ValueError("it lists no images")
    return found


class Records:
    """The images in a RecordIO file, by position. Threads may read them at once."""

    def __init__(self, path: FilePath, index: FilePath | None, labels: dict[int, Listed] | None) -> None:
        with reading(path):
            self._file = recordio.MXIndexedRecordIO(index, path, "r") if index else recordio.MXRecordIO(path, "r")  # type: ignore[arg-type]
        self._offsets = list(self._file.idx.values()) if index else self._file._offsets()  # type: ignore[attr-defined]
        self._labels = labels

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, position: int) -> tuple[Label, bytes, int]:
        """An image's label, its file's bytes and its key. A label in the list replaces the record's own."""
        header, data = recordio.unpack(self._file._read_at(self._offsets[position])[0] or b"")
        if self._labels is not None and header.id not in self._labels:
            raise BadValue(f"the list has no label for the record {header.id}", self._file.uri)
        label = header.label if self._labels is None else self._labels[header.id].label
        return np.atleast_1d(np.asarray(label, float)), data, header.id


def part_of(count: int, num_parts: int, part_index: int) -> Sequence[int]:
    """One of some consecutive parts of the positions. Together they hold them all."""
    if not 0 <= part_index < num_parts:
        raise BadValue(f"there is no part {part_index} of {num_parts}")
    return range(count * part_index // num_parts, count * (part_index + 1) // num_parts)
