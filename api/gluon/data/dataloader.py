"""Makes batches of a dataset's samples."""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradloom import Context, nd
from gradloom.gluon._errors import Refused
from gradloom.ops import NDArray
from gradloom.ops.core.wrapper import Wrapper
from gradloom.util import in_present_style, with_present_switches

from ._workers import Processes, Threads
from .dataset import ArrayDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Samples stacked along a new first axis, in their own dtype. Tuples give a list with a batch for each field."""
    if isinstance(data[0], NDArray | Wrapper):
        return in_present_style(nd.stack(*data))
    if isinstance(data[0], tuple):
        return [default_batchify_fn(field) for field in zip(*data, strict=True)]
    values = np.asarray(data)
    return in_present_style(nd.array(values, dtype=values.dtype))


default_mp_batchify_fn = default_batchify_fn


def _load(dataset: Any, batchify: Callable[[Any], Any], positions: Sequence[Any]) -> Any:
    is_plain = type(dataset) is ArrayDataset and batchify is default_batchify_fn
    is_plain = is_plain and all(type(x) in (NDArray, np.ndarray) or isinstance(x, Wrapper) for x in dataset._data)
    if not is_plain or any(field.dtype == object for field in dataset._data):
        return batchify([dataset[i] for i in positions])
    rows = np.asarray(positions)
    fields = [nd.array(x[rows], dtype=x.dtype) if isinstance(x, np.ndarray) else x[rows] for x in dataset._data]
    return in_present_style(fields if len(fields) > 1 else fields[0])


def _moved(batch: Any, context: Context) -> Any:
    if isinstance(batch, list | tuple):
        return [_moved(field, context) for field in batch]
    return batch.as_in_context(context) if hasattr(batch, "as_in_context") else batch


class DataLoader:
    """Iterates over batches: those of ``batch_sampler``, or else ``batch_size`` samples in a sampler's order.

    ``num_workers`` processes, or threads with ``thread_pool``, work up to ``prefetch`` batches ahead, by default two
    each. They live as long as the iteration. Their errors are raised in the loop, as is a wait beyond ``timeout``
    seconds. In a process, each batch has its own streams of gradloom's, NumPy's and Python's random numbers, which
    follow from ``mx.random.seed``. ``auto_reload`` is a hint and has no effect.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float | None = 120,
        auto_reload: bool = False,
    ) -> None:
        if batch_sampler is None:
            if batch_size is None or (shuffle and sampler is not None):
                raise Refused("give a batch_size, and at most one of shuffle and sampler", "DataLoader")
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif shuffle or any(option is not None for option in (batch_size, sampler, last_batch)):
            raise Refused("batch_sampler takes the place of batch_size, shuffle, sampler and last_batch", "DataLoader")
        if timeout is not None and timeout <= 0:
            raise Refused(f"timeout must be positive or None, not {timeout}", "DataLoader")
        self._dataset, self._batch_sampler, self._batchify_fn = dataset, batch_sampler, batchify_fn
        self._num_workers, self._thread_pool, self._timeout = max(num_workers, 0), thread_pool, timeout
        self._prefetch = 2 * self._num_workers if prefetch is None else max(prefetch, 0)
        self._pinned = Context("cpu_pinned", pin_device_id) if pin_memory else None

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        load = functools.partial(_load, self._dataset, self._batchify_fn or default_batchify_fn)
        batches = self._from_workers(load) if self._num_workers else (load(x) for x in self._batch_sampler)
        return (_moved(batch, self._pinned) for batch in batches) if self._pinned else batches

    def _from_workers(self, load: Callable[[Any], Any]) -> Iterator[Any]:
        kind = Threads if self._thread_pool else Processes
        with contextlib.closing(kind(with_present_switches(load), self._num_workers, self._timeout)) as workers:
            requests = map(workers.submit, self._batch_sampler)
            pending = deque(itertools.islice(requests, self._prefetch))
            for request in requests:
                pending.append(request)
                yield workers.result(pending.popleft())
            while pending:
                yield workers.result(pending.popleft())
