"""What all optimizers share: learning rates, weight decay, counts of updates and master weights."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from gradloom import registry
from gradloom.engine.errors import BadValue, MXNetError
from gradloom.ops import NDArray, core
from gradloom.ops.core.nesting import flatten, regroup
from gradloom.ops.core.unknown import latest
from gradloom.ops.sparse.formats import RowSparseNDArray
from gradloom.ops.sparse.rows import only_rows
from gradloom.ops.update_rules import at_least_float32

from .precision import in_float32, is_half


class Refusal(MXNetError, UserWarning):
    """An error of training that MXNet raises as a ``UserWarning``."""


class _Changing:
    """An attribute that changes from step to step, so that a plan must not have its value built in."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: object, owner: type) -> Any:
        if optimizer is None:
            return self
        self._refuse_tracing()
        return optimizer.__dict__[self._name]

    def __set__(self, optimizer: object, value: object) -> None:
        self._refuse_tracing()
        optimizer.__dict__[self._name] = value

    def _refuse_tracing(self) -> None:
        if core.state.tracer is not None:
            core.state.tracer.give_up(f"it uses an optimizer's {self._name}; pass the number as an argument")


class Optimizer:
    """Updates weights, which it tells apart by an index. A subclass defines ``create_state`` and ``update``.

    Gradients are multiplied by ``rescale_grad`` and clipped to ``±clip_gradient``, unless that is ``None`` or 0; ``wd``
    is the weight decay. The learning rate is 0.01 by default, or comes from ``lr_scheduler``, whose ``base_lr`` a
    ``learning_rate`` replaces. A float16 weight is updated through a float32 copy, which ``multi_precision`` keeps from
    step to step.
    """

    opt_registry: ClassVar[dict[str, type]]
    aggregate_num = 0  # a hint of how many weights to update at once. The built-in optimizers take them all

    lr, num_update = _Changing(), _Changing()

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr, self.lr_scheduler = 0.01 if learning_rate is None else learning_rate, lr_scheduler
        if learning_rate is not None and getattr(lr_scheduler, "base_lr", learning_rate) != learning_rate:
            message = f"learning_rate {learning_rate} and the scheduler's base_lr {lr_scheduler.base_lr} differ"
            warnings.warn(f"{message}; give both the same value", stacklevel=3)
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self.multi_precision = multi_precision
        self.idx2name, self.param_dict = dict(param_idx2name or {}), param_dict or {}
        self.sym_info = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self._all_index_update_counts: dict[Any, dict[Any, int]] = {}
        self._set_current_context(0)
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: type) -> type:
        """A class decorator, after which ``create`` and ``Trainer`` know the optimizer by its name."""
        return _register(klass)

    @staticmethod
    def create_optimizer(name: str | Optimizer, **kwargs: Any) -> Optimizer:
        """A registered optimizer, by its name in any case."""
        return _create(name, **kwargs)

    def create_state(self, index: Any, weight: NDArray) -> Any:
        """What ``update`` keeps for a weight from step to step: ``None``, an array or a tuple of them."""

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Change a weight and its state in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update(index, weight, grad, state)")

    def create_state_multi_precision(self, index: Any, weight: NDArray) -> Any:
        """``create_state`` in at least float32, paired with a float32 copy of the weight if it is to keep one."""
        wide = at_least_float32(weight).detach() if is_half(weight) else weight
        state = self.create_state(index, wide)
        return self._swap((wide, state)) if self._has_master(weight) else state

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """``update`` for a state from ``create_state_multi_precision``, or for a list of each argument."""
        if isinstance(weight, list | tuple):
            for call in zip(index, weight, grad, state, strict=True):
                self.update_multi_precision(*call)
        elif is_half(weight):
            with self._rows_to_update(weight, grad, state) as (weight, grad, state):
                master, state = self._swap(state) if self.multi_precision else (None, state)
                with in_float32(weight, grad, master) as wide:
                    self.update(index, *wide, state)
        else:
            self.update(index, weight, grad, state)

    def _is_lazy_for(self, weight: NDArray) -> bool:
        """Whether a row-sparse gradient changes only its own rows, of the weight and of the states."""
        return False

    @contextlib.contextmanager
    def _rows_to_update(self, weight: NDArray, grad: NDArray, state: Any) -> Iterator[tuple[Any, Any, Any]]:
        """The three as they are, or for a lazy update just their rows that a row-sparse gradient has."""
        if not (isinstance(grad, RowSparseNDArray) and self._is_lazy_for(weight)):
            yield weight, grad, state
            return
        held: list[Any] = []
        nesting = flatten(state, held)
        with only_rows(grad, [weight, *held]) as (own_grad, own_weight, *own_states):
            yield own_weight, own_grad, regroup(nesting, iter(own_states))

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and is_half(weight)

    def _swap(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        """Converts between (master weight, state) and the order in which this optimizer keeps the two."""
        return pair

    @property
    def learning_rate(self) -> float:
        """The rate now, before any parameter's multiplier."""
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        """Change the rate of an optimizer that has no scheduler."""
        if self.lr_scheduler is not None:
            raise Refusal("the learning rate comes from lr_scheduler, so it cannot be set", "set_learning_rate")
        if core.state.tracer is None:
            self.lr = lr
        elif isinstance(lr, core.dtypes.REAL):
            core.state.tracer.effect(lambda: self.set_learning_rate(latest(lr)))
        else:
            core.state.tracer.give_up("it sets a learning rate that is an array")

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Set the learning rate's multipliers, by index or name. A Gluon parameter's own ``lr_mult`` comes first."""
        self.lr_mult = {**self._from_symbol("__lr_mult__"), **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Likewise for weight decay. Of ``param_idx2name``, only ``_weight`` and ``_gamma`` decay by default."""
        exempt = {name: 0.0 for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))}
        self.wd_mult = {**exempt, **self._from_symbol("__wd_mult__"), **args_wd_mult}

    def _from_symbol(self, key: str) -> dict[Any, float]:
        attributes, names = self.sym_info or ({}, ())
        return {name: float(attributes[name][key]) for name in names if key in attributes.get(name, ())}

    def _require_decays(self, **decays: float) -> None:
        for name, value in decays.items():
            if not 0 <= value < 1:
                raise BadValue(f"{name} must be at least 0 and below 1, not {value}", type(self).__name__)

    # Users' optimizers call the rest, by MXNet's names.

    def _set_current_context(self, device_id: Any) -> None:
        """Each device counts its own updates, so that replicas do not hurry the schedule."""
        self._device = device_id

    @property
    def _index_update_count(self) -> dict[Any, int]:
        return self._all_index_update_counts.setdefault(self._device, {})

    def _update_count(self, index: Any) -> None:
        if core.state.tracer is not None:
            core.state.tracer.give_up(f"{type(self).__name__} computes its step in Python")
        counts, most = self._index_update_count, self.num_update
        for each in index if isinstance(index, list | tuple) else (index,):
            count = counts[each] = counts.get(each, self.begin_num_update) + 1
            if count > most:
                most = count
        self.num_update = most

    def _get_lrs(self, indices: Sequence[Any]) -> list[float]:
        lr, params = self.learning_rate, self.param_dict
        return [lr * (params[i].lr_mult if i in params else self._multiplier(self.lr_mult, i)) for i in indices]

    def _get_wds(self, indices: Sequence[Any]) -> list[float]:
        wd, params = self.wd, self.param_dict
        return [wd * (params[i].wd_mult if i in params else self._multiplier(self.wd_mult, i)) for i in indices]

    def _multiplier(self, table: Mapping[Any, float], index: Any) -> float:
        return table[index] if index in table else table.get(self.idx2name.get(index), 1.0)

    def _get_lr(self, index: Any) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Any) -> float:
        return self._get_wds([index])[0]


_register = registry.get_register_func(Optimizer, "optimizer")
_create = registry.get_create_func(Optimizer, "optimizer")
register, create = Optimizer.register, Optimizer.create_optimizer
Optimizer.opt_registry = registry._classes[Optimizer]
