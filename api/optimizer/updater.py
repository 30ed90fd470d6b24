"""An optimizer together with its states."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from gradloom import autograd
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadValue
from gradloom.ops import NDArray, core
from gradloom.ops.core.nesting import leaves_of, mapped
from gradloom.ops.core.thread_state import Tracer, for_real
from gradloom.ops.core.unknown import NeedsValues, NotYet
from gradloom.ops.update_rules import at_least_float32

from . import saving
from .fused import Batch, FusedOptimizer
from .optimizer import Optimizer
from .precision import is_half


def _mapped(function: Callable[[NDArray], NDArray], state: object) -> object:
    """A state with a function applied to its arrays: itself if that changes none."""
    changed = mapped(lambda x: function(x) if isinstance(x, NDArray) else x, state)
    return state if all(map(operator.is_, leaves_of(changed), leaves_of(state))) else changed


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
            grads, weights = ([x.as_nd_ndarray() for x in arrays] for arrays in (grads, weights))
            self.apply(indices, grads, weights, weights[0].context.device_id)

    def apply(self, indices: Sequence[Any], grads: Sequence[NDArray], weights: Sequence[NDArray], replica: int) -> None:
        """Update weights, counting the step for one of the model's replicas."""
        optimizer, batch = self.optimizer, self._batch
        optimizer._set_current_context(replica)
        if (tracer := core.state.tracer) is not None:
            self._trace(tracer, indices, grads, weights)
            return
        if batch and batch.indices == indices and all(map(operator.is_, self._sources(grads, weights), self._batched)):
            batch.step()
            return
        if any(g.stype == "row_sparse" and optimizer._is_lazy_for(w) for g, w in zip(grads, weights, strict=True)):
            self._apply_lazily(indices, grads, weights, replica)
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

    def _apply_lazily(
        self, indices: Sequence[Any], grads: Sequence[NDArray], weights: Sequence[NDArray], replica: int
    ) -> None:
        """The weights with dense gradients together, and each of the others by itself."""
        calls = list(zip(indices, grads, weights, strict=True))
        if dense := [call for call in calls if call[1].stype != "row_sparse"]:
            self.apply(*map(list, zip(*dense, strict=True)), replica)  # type: ignore[call-arg, arg-type]
        with autograd.pause(autograd.is_training()):
            for index, grad, weight in calls:
                if grad.stype == "row_sparse":
                    self.optimizer.update_multi_precision(index, weight, grad, self._state(index, weight))

    def _trace(
        self, tracer: Tracer, indices: Sequence[Any], grads: Sequence[NDArray], weights: Sequence[NDArray]
    ) -> None:
        optimizer = self.optimizer
        if not (isinstance(optimizer, FusedOptimizer) and optimizer.can_batch()):
            raise NeedsValues(f"{type(optimizer).__name__} computes its step in Python")
        if all(isinstance(weight, NDArray) for weight in weights):
            with for_real():
                states = list(map(self._state, indices, weights))
        elif self.states.keys() >= set(indices):
            states = list(map(self.states.get, indices))
        else:
            raise NotYet("the optimizer has no states yet")
        tracer.depends_on(
            lambda: self.optimizer is optimizer and all(map(operator.is_, map(self.states.get, indices), states))
        )
        Batch(optimizer, indices, weights, grads, states).step()

    def _sources(self, grads: Sequence[NDArray], weights: Sequence[NDArray]) -> list[Any]:
        assert self._batch
        return [self.optimizer, *grads, *weights, *map(self.states.get, self._batch.indices)]

    def _state(self, index: Any, weight: NDArray) -> Any:
        if index in self.states:
            self.states[index] = self.sync_state_context(self.states[index], weight.context)
            is_usual = type(self.optimizer).create_state_multi_precision is Optimizer.create_state_multi_precision
            if is_half(weight) and is_usual and not self.optimizer.multi_precision:  # version 1 saved these as float16
                self.states[index] = _mapped(at_least_float32, self.states[index])
        else:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        return self.states[index]

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """A state with its arrays on a device: itself if they are there already."""
        return _mapped(lambda array: array.as_in_context(context), state)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states as bytes, which are not a pickle. ``dump_optimizer`` adds its settings and counts."""
        return saving.dumps(self._saved(dump_optimizer))

    def set_states(self, states: bytes) -> None:
        """Take the states from ``get_states``."""
        self._restore(saving.loads(states))

    def _saved(self, dump_optimizer: bool) -> dict[str, Any]:
        description = saving.describe(self.optimizer) if dump_optimizer else None
        return {"version": saving.VERSION, "states": self.states, "optimizer": description}

    def _restore(self, saved: Any) -> None:
        if not isinstance(saved, dict) or not isinstance(saved.get("states"), dict):
            raise BadValue("these are not an optimizer's states")
        version = saved.get("version", 1)
        if version not in range(1, saving.VERSION + 1):
            raise BadValue(f"these states are in version {version} of the format; upgrade gradloom to load them")
        if saved.get("optimizer"):
            saving.restore(self.optimizer, saved["optimizer"], version)
        self.states, self._batch = saved["states"], None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_batch": None, "_batched": []}


def get_updater(optimizer: Optimizer) -> Updater:
    """An ``Updater`` for an optimizer."""
    return Updater(optimizer)
