"""The order in which MXNet's iterators over files go through their samples."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradloom.engine.errors import BadValue
from gradloom.util import in_present_style

from .iterators import DataBatch, _Relay


class RoundRobinIter(_Relay):
    """A short last batch is filled from the start. With ``round_batch`` the next epoch goes on after those samples."""

    def __init__(
        self, positions: Sequence[int], batch_size: int, round_batch: bool, shuffler: np.random.Generator | None = None
    ) -> None:
        if batch_size < 1 or not positions:
            raise BadValue("it needs some samples, and a positive batch_size", type(self).__name__)
        super().__init__(batch_size)
        self._positions, self._goes_round, self._shuffler = np.array(positions), round_batch, shuffler
        self._next_epoch: Any = None  # what is left of it, if the last batch has begun it
        self._batches: collections.deque[tuple[Sequence[int], int]] = collections.deque()
        self.reset()

    def _new_order(self) -> Any:
        return self._positions if self._shuffler is None else self._shuffler.permutation(self._positions)

    def reset(self) -> None:
        """Start another epoch."""
        goes_on = self._goes_round and not self._batches and self._next_epoch is not None and len(self._next_epoch)
        order = self._next_epoch if goes_on else self._new_order()
        pad, following = -len(order) % self.batch_size, self._new_order()
        self._next_epoch = following[pad % len(following) :] if pad else None
        rows = np.concatenate([order, np.resize(following, pad)]).reshape(-1, self.batch_size).tolist()
        self._batches = collections.deque(zip(rows, [*[0] * (len(rows) - 1), pad], strict=True))

    def _arrays_at(self, positions: Sequence[int]) -> tuple[Any, Any]:
        """The data and the labels of the batch that has just been taken."""
        raise NotImplementedError

    def iter_next(self) -> bool:
        if not self._batches:
            return False
        positions, pad = self._batches.popleft()
        data, labels = in_present_style(self._arrays_at(positions))
        self.current_batch = DataBatch([data], [labels], pad, np.array(positions))
        return True
