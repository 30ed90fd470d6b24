"""Rarer optimizers, whose step is several operators. Each also takes the options of ``Optimizer``."""

import math
from typing import Any

from gradloom.ops import NDArray, ops
from gradloom.ops.creation import filled
from gradloom.ops.updates import as_limit, clipped

from .optimizer import Optimizer, register


class _Stepwise(Optimizer):
    def _begin(self, index: Any, grad: NDArray) -> tuple[float, float, NDArray]:
        """Count an update. Gives its learning rate, its weight decay, and the gradient scaled and clipped."""
        self._update_count(index)
        grad = clipped(self.rescale_grad * grad, as_limit(self.clip_gradient or None))
        return self._get_lr(index), self._get_wd(index), grad


@register
class SGLD(_Stepwise):
    """Langevin dynamics: half a step of SGD, plus normal noise whose variance is the learning rate."""

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        lr, wd, grad = self._begin(index, grad)
        weight += ops.random_normal_like(weight, 0, math.sqrt(lr)) - lr / 2 * (grad + wd * weight)


@register
class DCASGD(_Stepwise):
    """SGD for late gradients, which are corrected by ``lamda * grad**2`` times the weight's last change."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return filled(weight.spec) if self.momentum else None, weight.copy()

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        (lr, wd, grad), (mom, previous) = self._begin(index, grad), state
        step = -lr * (grad + wd * weight + self.lamda * grad * grad * (weight - previous))
        previous[:] = weight
        weight += step if mom is None else ops.add(self.momentum * mom, step, out=mom)


@register
class LARS(_Stepwise):
    """SGD whose rate for each weight is scaled by ``eta * norm(weight) / (norm(grad) + wd * norm(weight) + eps)``.

    Biases and normalisations' parameters, known by ``param_idx2name``, keep the plain rate. ``momentum_correction``
    rescales the momentum when the rate changes.
    """

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.momentum, self.eta, self.eps, self.momentum_correction = momentum, eta, eps, momentum_correction
        self._last_rates: dict[Any, float] = {}

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return filled(weight.spec) if self.momentum else None

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        lr, wd, clipped_grad = self._begin(index, grad)
        step = -lr * (clipped_grad + wd * weight)
        if not self.idx2name.get(index, "").endswith(("bias", "beta", "gamma")):
            size, length = ops.norm(weight), abs(self.rescale_grad) * ops.norm(grad)
            step *= ops._select((size > 0) * (length > 0), self.eta * size / (length + wd * size + self.eps), 1)
        last, self._last_rates[self._device, index] = self._last_rates.get((self._device, index)), lr
        momentum = self.momentum * (lr / last if self.momentum_correction and last else 1)
        weight += step if state is None else ops.add(momentum * state, step, out=state)
