"""Rarer optimizers, whose step is several operators. Each also takes the options of ``Optimizer``."""

import math
from typing import Any

from gradloom.engine.errors import BadValue
from gradloom.ops import NDArray, ops, update_rules
from gradloom.ops.shape.creation import filled
from gradloom.ops.update_rules import as_limit, at_least_float32, clipped

from .optimizer import Optimizer, register
from .precision import in_float32, state_spec, zero_state


class _Stepwise(Optimizer):
    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        with self._rows_to_update(weight, grad, state) as (weight, grad, state), in_float32(weight, grad) as wide:
            self._take_step(index, *wide, state)

    def _take_step(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        """``update`` of a weight of float32 or wider."""
        raise NotImplementedError

    def _begin(self, index: Any, grad: NDArray) -> tuple[float, float, NDArray]:
        """Count an update. Gives its learning rate, its weight decay, and the gradient scaled and clipped."""
        self._update_count(index)
        grad = clipped(self.rescale_grad * grad, as_limit(self.clip_gradient or None))
        return self._get_lr(index), self._get_wd(index), grad


@register
class SGLD(_Stepwise):
    """Langevin dynamics: half a step of SGD, plus normal noise whose variance is the learning rate."""

    def _take_step(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        lr, wd, grad = self._begin(index, grad)
        weight += ops.random_normal_like(weight, 0, math.sqrt(lr)) - lr / 2 * (grad + wd * weight)


@register
class DCASGD(_Stepwise):
    """SGD for late gradients, which are corrected by ``lamda * grad**2`` times the weight's last change."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zero_state(weight) if self.momentum else None, at_least_float32(weight).copy()

    def _take_step(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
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
        return zero_state(weight) if self.momentum else None

    def _take_step(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        lr, wd, clipped_grad = self._begin(index, grad)
        step = -lr * (clipped_grad + wd * weight)
        if not self.idx2name.get(index, "").endswith(("bias", "beta", "gamma")):
            size, length = ops.norm(weight), abs(self.rescale_grad) * ops.norm(grad)
            step *= ops._select((size > 0) * (length > 0), self.eta * size / (length + wd * size + self.eps), 1)
        last, self._last_rates[self._device, index] = self._last_rates.get((self._device, index)), lr
        momentum = self.momentum * (lr / last if self.momentum_correction and last else 1)
        weight += step if state is None else ops.add(momentum * state, step, out=state)


@register
class LAMB(_Stepwise):
    """AdamW's direction, scaled for each weight to ``lr`` times that weight's norm, which the bounds limit."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self._require_decays(beta1=beta1, beta2=beta2)
        self.beta1, self.beta2, self.epsilon, self.bias_correction = beta1, beta2, epsilon, bias_correction
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zero_state(weight), zero_state(weight)

    def _take_step(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._update_count(index)
        t = self._index_update_count[index] if self.bias_correction else math.inf
        common = self._get_wd(index), self.rescale_grad, as_limit(self.clip_gradient or None)
        numbers = *common, 1 - self.beta1, 1 - self.beta2, self.epsilon, 1 - self.beta1**t, 1 - self.beta2**t
        direction = zero_state(weight)
        update_rules.lamb_direction(weight, grad, *state, *numbers, out=[direction, *state])
        size = ops.minimum(ops.maximum(ops.norm(weight), self.lower_bound or 0), as_limit(self.upper_bound or None))
        update_rules.lamb_step(weight, direction, size, ops.norm(direction), self._get_lr(index), out=weight)


@register
class GroupAdaGrad(_Stepwise):
    """AdaGrad for matrices, with one rate for each row; see ``nd.contrib.group_adagrad_update``. It has no decay."""

    def _is_lazy_for(self, weight: NDArray) -> bool:
        return True

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return filled(state_spec(weight.spec).like((len(weight), 1)))

    def _take_step(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        lr, wd, grad = self._begin(index, grad)
        if wd:
            raise BadValue("it has no weight decay, so wd must be 0", "GroupAdaGrad")
        ops.contrib_group_adagrad_update(weight, grad, state, lr, epsilon=self.float_stable_eps, out=weight)
