"""Orders in which to visit a dataset."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gradloom.gluon._errors import Refused, check_choice


class Sampler:
    """Gives positions in a dataset. A subclass defines ``__iter__`` and ``__len__``."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class SequentialSampler(Sampler):
    """``length`` positions in order, from ``start`` on."""

    def __init__(self, length: int, start: int = 0) -> None:
        self._positions: Any = range(start, start + length)

    def __iter__(self) -> Iterator[int]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


class FilterSampler(SequentialSampler):
    """The positions of the samples for which ``fn`` is true, in order."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._positions = [i for i in range(len(dataset)) if fn(dataset[i])]


class RandomSampler(Sampler):
    """The positions below ``length``, in a new order from ``numpy.random`` each time."""

    def __init__(self, length: int) -> None:
        self._length = length

    def __iter__(self) -> Iterator[int]:
        return iter(np.random.permutation(self._length).tolist())

    def __len__(self) -> int:
        return self._length


class BatchSampler(Sampler):
    """Lists of another sampler's positions. A short last one is kept, discarded, or rolls over into the next epoch."""

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        check_choice("last_batch", last_batch, "keep", "discard", "rollover")
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise Refused(f"batch_size must be a positive integer, not {batch_size!r}")
        self._sampler, self._batch_size, self._last_batch = sampler, batch_size, last_batch
        self._rolled: list[Any] = []

    def __iter__(self) -> Iterator[list[Any]]:
        batch, self._rolled = self._rolled, []
        for position in self._sampler:
            batch.append(position)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if batch and self._last_batch == "keep":
            yield batch
        elif self._last_batch == "rollover":
            self._rolled = batch

    def __len__(self) -> int:
        extra = self._batch_size - 1 if self._last_batch == "keep" else len(self._rolled)
        return (len(self._sampler) + extra) // self._batch_size
