"""An optimizer together with its states."""

import operator
from collections.abc import Sequence
from typing import Any

from gradloom import autograd
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadValue
from gradloom.ops import NDArray

from . import saving
from .fused import Batch, FusedOptimizer
from .optimizer import Optimizer


class Updater:
    """``updater(index, grad, weight)`` updates a weight, or lists of them, and makes each state at its first use."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}
        self._batch: Batch | None = None
        self._batched: list[Any] = []  # all that the batch was made from

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        indices, grads, weights = (
            (index, grad, weight) if isinstance(index, list | tuple) else ([index], [grad], [weight])
        )
        if indices:
            self.apply(indices, grads, weights, weights[0].context.device_id)

    def apply(self, indices: Sequence[Any], grads: Sequence[NDArray], weights: Sequence[NDArray], replica: int) -> None:
        """Update weights, counting the step for one of the model's replicas."""
        optimizer, batch = self.optimizer, self._batch
        optimizer._set_current_context(replica)
        if batch and batch.indices == indices and all(map(operator.is_, self._sources(grads, weights), self._batched)):
            batch.step()
            return
        self._batch, self._batched = None, []
        with autograd.pause(autograd.is_training()):
            states = [self._state(index, weight) for index, weight in zip(indices, weights, strict=True)]
            is_together = len({weight.context.backend for weight in weights}) == 1
            if is_together and isinstance(optimizer, FusedOptimizer) and optimizer.can_batch():
                self._batch = Batch(optimizer, indices, weights, grads, states)
                self._batched = self._sources(grads, weights)
                self._batch.step()
            else:
                for call in zip(indices, weights, grads, states, strict=True):
                    optimizer.update_multi_precision(*call)

    def _sources(self, grads: Sequence[NDArray], weights: Sequence[NDArray]) -> list[Any]:
        assert self._batch
        return [self.optimizer, *grads, *weights, *map(self.states.get, self._batch.indices)]

    def _state(self, index: Any, weight: NDArray) -> Any:
        if index in self.states:
            self.states[index] = self.sync_state_context(self.states[index], weight.context)
        else:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        return self.states[index]

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """A state with its arrays on a device: itself if they are there already."""
        if not isinstance(state, list | tuple):
            return state.as_in_context(context) if isinstance(state, NDArray) else state
        moved = [self.sync_state_context(item, context) for item in state]
        return state if all(map(operator.is_, moved, state)) else moved if isinstance(state, list) else tuple(moved)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states as bytes, which are not a pickle. ``dump_optimizer`` adds its settings and counts."""
        return saving.dumps(self._saved(dump_optimizer))

    def set_states(self, states: bytes) -> None:
        """Take the states from ``get_states``."""
        self._restore(saving.loads(states))

    def _saved(self, dump_optimizer: bool) -> dict[str, Any]:
        return {"states": self.states, "optimizer": saving.describe(self.optimizer) if dump_optimizer else None}

    def _restore(self, saved: Any) -> None:
        if not isinstance(saved, dict) or not isinstance(saved.get("states"), dict):
            raise BadValue("these are not an optimizer's states")
        if saved.get("optimizer"):
            saving.restore(self.optimizer, saved["optimizer"])
        self.states, self._batch = saved["states"], None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_batch": None, "_batched": []}


def get_updater(optimizer: Optimizer) -> Updater:
    """An ``Updater`` for an optimizer."""
    return Updater(optimizer)
