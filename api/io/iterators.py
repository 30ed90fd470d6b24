"""Iterators over batches, from before Gluon's ``DataLoader``."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np

from gradloom import nd
from gradloom.engine.errors import BadType, BadValue
from gradloom.ops import NDArray
from gradloom.ops.core.wrapper import Wrapper


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """An input's name and shape, as a pair, with its dtype and layout besides."""

    dtype: Any
    layout: str

    def __new__(cls, name: str, shape: Any, dtype: Any = np.float32, layout: str = "NCHW") -> Self:
        desc = super().__new__(cls, name, shape)
        desc.dtype, desc.layout = dtype, layout
        return desc

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The position of N in a layout, or -1."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Sequence[tuple[str, Any]], types: Any) -> list["DataDesc"]:
        """Descriptions from pairs of a name and a shape, and pairs of a name and a dtype or ``None``."""
        return [DataDesc(name, shape, np.float32 if types is None else dict(types)[name]) for name, shape in shapes]


class DataBatch:
    """Lists of data and label arrays. ``pad`` counts the samples that were added to fill the batch."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        if not all(arrays is None or isinstance(arrays, list | tuple) for arrays in (data, label)):
            raise BadType("data and label must be lists of arrays", "DataBatch")
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key, self.provide_data, self.provide_label = bucket_key, provide_data, provide_label

    def __str__(self) -> str:
        data, label = ([x.shape for x in arrays] if arrays else None for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """A subclass defines ``next``, or else ``iter_next`` and the getters. ``reset`` starts another epoch."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        """The next batch. Raises ``StopIteration`` at the end of the epoch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Start another epoch."""

    def iter_next(self) -> Any:
        """Move to the next batch, and say whether there is one."""

    def getdata(self) -> Any:
        """The current batch's data."""

    def getlabel(self) -> Any:
        """The current batch's labels."""

    def getindex(self) -> Any:
        """The positions of the current batch's samples."""

    def getpad(self) -> Any:
        """How many samples were added to fill the current batch."""


def _named(arrays: Any, name: str) -> list[tuple[str, Any]]:
    if isinstance(arrays, list):
        arrays = {name: arrays[0]} if len(arrays) == 1 else {f"_{i}_{name}": x for i, x in enumerate(arrays)}
    elif not isinstance(arrays, Mapping):
        arrays = {} if arrays is None else {name: arrays}
    else:
        arrays = dict(sorted(arrays.items()))
    return [(key, x if isinstance(x, NDArray | Wrapper) else nd.array(x)) for key, x in arrays.items()]


class NDArrayIter(DataIter):
    """Batches of arrays, which are given alone, in a list or by name. NumPy arrays become float32.

    A short last batch is filled from the start (``pad``), dropped (``discard``), or opens the next epoch
    (``roll_over``). ``shuffle`` draws from ``numpy.random``. Batches are cut along the N of ``layout``.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size)
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self._axis = DataDesc.get_batch_axis(layout)
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise BadValue(f"last_batch_handle {last_batch_handle!r} is not pad, discard or roll_over", "NDArrayIter")
        if batch_size < 1 or self._axis < 0 or not self.data:
            raise BadValue("needs data, a positive batch_size and an N in the layout", "NDArrayIter")
        counts = {name: x.shape[self._axis_of(x)] for name, x in self.data + self.label}
        if len(set(counts.values())) > 1:
            raise BadValue(f"the arrays have different numbers of samples: {counts}", "NDArrayIter")
        self.num_data = next(iter(counts.values()))
        self.idx, self._permutation = np.arange(self.num_data), np.arange(self.num_data)
        self.hard_reset()

    def _axis_of(self, array: NDArray) -> int:
        return self._axis if array.ndim > 1 else 0

    def _describe(self, arrays: list[tuple[str, NDArray]]) -> list[DataDesc]:
        def shape(x: NDArray) -> tuple[int, ...]:
            return tuple(self.batch_size if axis == self._axis_of(x) else size for axis, size in enumerate(x.shape))

        return [DataDesc(name, shape(x), x.dtype, self.layout) for name, x in arrays]

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._describe(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._describe(self.label)

    def hard_reset(self) -> None:
        """Start another epoch, without what was to roll over."""
        self._left = self.idx[:0]
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            np.random.shuffle(self._permutation)
            self.idx = self.idx[
                self._permutation
            ]  # twice mixed, so that a seed gives the batches that it does in MXNet
        rolls = self.last_batch_handle == "roll_over" and len(self._left) < self.batch_size
        self._rolled = len(self._left) if rolls else 0
        self._left = np.concatenate([self._left[: self._rolled], self.idx])

    def iter_next(self) -> bool:
        missing = max(self.batch_size - len(self._left), 0)
        if not len(self._left) or (missing and self.last_batch_handle != "pad"):
            return False
        self._current = np.concatenate([self._left[: self.batch_size], np.resize(self.idx, missing)])
        self._left, self._pad, self._rolled = self._left[self.batch_size :], missing + self._rolled, 0
        return True

    def _gather(self, arrays: list[tuple[str, NDArray]]) -> list[NDArray]:
        return [nd.take(x, nd.array(self._current, x.context, np.int64), self._axis_of(x)) for _, x in arrays]

    def getdata(self) -> list[NDArray]:
        return self._gather(self.data)

    def getlabel(self) -> list[NDArray]:
        return self._gather(self.label)

    def getindex(self) -> Any:
        return self._current

    def getpad(self) -> int:
        return self._pad


class _Relay(DataIter):
    """Passes on batches from elsewhere."""

    current_batch: DataBatch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getindex(self) -> Any:
        return self.current_batch.index

    def getpad(self) -> Any:
        return self.current_batch.pad


class ResizeIter(_Relay):
    """Another iterator's batches, ``size`` to an epoch. That one starts again as needed, and at ``reset`` if asked."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def iter_next(self) -> bool:
        if self.cur == self.size:
            return False
        try:
            self.current_batch = self.data_iter.next()
        except StopIteration:
            self.data_iter.reset()
            self.current_batch = self.data_iter.next()
        self.cur += 1
        return True


class PrefetchingIter(_Relay):
    """Joins the batches of one or more iterators, which a thread reads one batch ahead.

    ``rename_data`` and ``rename_label`` have a dict of new names for each iterator.
    """

    def __init__(self, iters: Any, rename_data: Any = None, rename_label: Any = None) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        self.provide_data = self._described("provide_data", rename_data)
        self.provide_label = self._described("provide_label", rename_label)
        super().__init__(self.iters[0].batch_size)
        self._reader = ThreadPoolExecutor(1)
        self._read_ahead()

    def _described(self, kind: str, renames: Any) -> list[DataDesc]:
        return [
            DataDesc(names.get(desc[0], desc[0]), desc[1], **getattr(desc, "__dict__", {}))
            for source, names in zip(self.iters, renames or [{}] * len(self.iters), strict=True)
            for desc in getattr(source, kind) or ()
        ]

    def _read_ahead(self) -> None:
        self._next = self._reader.submit(lambda: [next(source, None) for source in self.iters])

    def reset(self) -> None:
        self._next.exception()  # waits
        for source in self.iters:
            source.reset()
        self._read_ahead()

    def iter_next(self) -> bool:
        batches = self._next.result()
        if len({batch and (batch.pad or 0) for batch in batches}) > 1:
            raise BadValue("the iterators have different numbers of samples", "PrefetchingIter")
        if batches[0] is None:
            return False
        self._read_ahead()
        data, label = ([x for batch in batches for x in getattr(batch, kind) or ()] for kind in ("data", "label"))
        self.current_batch = DataBatch(data, label, batches[0].pad, batches[0].index)
        return True
