"""Collections of samples."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gradloom import recordio
from gradloom.gluon._errors import Refused
from gradloom.ops import NDArray

from .sampler import FilterSampler, Sampler


class Dataset:
    """Samples by position. A subclass defines ``__getitem__`` and ``__len__``."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    # Python's own loops, and ``map``, would take a sample's IndexError or StopIteration for the end.
    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return (self[i] for i in reversed(range(len(self))))

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        """The samples for which ``fn`` is true."""
        return self.sample(FilterSampler(fn, self))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of ``num_shards`` consecutive parts. If they cannot be equal, the first ones have a sample more."""
        if not 0 <= index < num_shards:
            raise Refused(f"there is no shard {index} of {num_shards}")
        size, extra = divmod(len(self), num_shards)
        start = index * size + min(index, extra)
        return _Selection(self, range(start, start + size + (index < extra)))

    def take(self, count: int | None) -> Dataset:
        """The first ``count`` samples, or all for ``None``."""
        return _Selection(self, range(len(self) if count is None else min(count, len(self))))

    def sample(self, sampler: Sampler) -> Dataset:
        """The samples at the positions that a sampler gives now."""
        if not isinstance(sampler, Sampler):
            raise TypeError(f"expected a Sampler, not {type(sampler).__name__}")
        return _Selection(self, list(iter(sampler)))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """``fn`` of each sample, whose fields are its arguments: at each access, or without ``lazy`` once and now."""
        transformed = _Transformed(self, fn)
        return transformed if lazy else SimpleDataset([transformed[i] for i in range(len(self))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        """``transform`` of the first field alone, which leaves the labels as they are."""
        return self.transform(functools.partial(_on_first, fn), lazy)


def _on_first(fn: Callable[[Any], Any], first: Any, *rest: Any) -> Any:
    return (fn(first), *rest) if rest else fn(first)


class SimpleDataset(Dataset):
    """Anything that has a length and can be indexed."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class _Transformed(SimpleDataset):
    def __init__(self, data: Dataset, fn: Callable[..., Any]) -> None:
        self._data, self._fn = data, fn

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class _Selection(SimpleDataset):
    def __init__(self, dataset: Dataset, positions: Sequence[int]) -> None:
        self._dataset, self._data = dataset, positions

    def __getitem__(self, idx: Any) -> Any:
        return self._dataset[self._data[idx]]


class ArrayDataset(Dataset):
    """Arrays, lists or datasets of one length, side by side. A sample is a tuple if there are several."""

    def __init__(self, *args: Any) -> None:
        if len({len(field) for field in args}) != 1:
            raise Refused(f"ArrayDataset needs arrays of one length, not of the lengths {[len(x) for x in args]}")
        # The elements of an NDArray would have the shape (1,), and a batch of them two axes.
        self._data = [x.asnumpy() if isinstance(x, NDArray) and x.ndim == 1 else x for x in args]

    def __getitem__(self, idx: Any) -> Any:
        return tuple(field[idx] for field in self._data) if len(self._data) > 1 else self._data[0][idx]

    def __len__(self) -> int:
        return len(self._data[0])


class RecordFileDataset(Dataset):
    """The records of a ``.rec`` file, as bytes. Its ``.idx`` file must lie beside it."""

    def __init__(self, filename: str | Path) -> None:
        self.filename, self.idx_file = str(filename), str(Path(filename).with_suffix(".idx"))
        self._record = recordio.MXIndexedRecordIO(self.idx_file, filename, "r")
        if not self._record.keys and Path(filename).stat().st_size:
            raise Refused(f"{self.idx_file} lists none of the records in {filename}; write the index again")

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)
