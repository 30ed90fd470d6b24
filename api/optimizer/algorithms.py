"""The built-in optimizers. Each also takes the options of ``Optimizer``."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from gradloom.ops import NDArray, ops, update_rules
from gradloom.ops.families import Fused
from gradloom.ops.update_rules import as_limit, average, clipped

from .fused import FusedOptimizer, Numbers
from .optimizer import register
from .precision import zero_state


class _MayBeLazy:
    lazy_update: bool

    def _is_lazy_for(self, weight: NDArray) -> bool:
        return self.lazy_update


class _Momentum(FusedOptimizer):
    """Has a state only if it has momentum."""

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def _state_count(self) -> int:
        return int(self.momentum != 0)

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        return {"momentum": self.momentum}


@register
class SGD(_MayBeLazy, _Momentum):
    """Stochastic gradient descent with momentum; see ``nd.sgd_mom_update``."""

    _rules: ClassVar = {0: update_rules.sgd, 1: update_rules.sgd_momentum}

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lazy_update = lazy_update

    def _swap(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return pair[::-1]


@register
class NAG(_Momentum):
    """Nesterov's accelerated gradient; see ``nd.nag_mom_update``."""

    _rules: ClassVar = {0: update_rules.sgd, 1: update_rules.nesterov}
    _swap = SGD._swap


@register
class Signum(_Momentum):
    """Steps by the sign of the gradient's moving average; see ``nd.signum_update``."""

    _rules: ClassVar = {0: update_rules.sign_sgd, 1: update_rules.signum}

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any) -> None:
        super().__init__(momentum, learning_rate=learning_rate, **kwargs)
        self.wd_lh = wd_lh

    def _state_count(self) -> int:
        return int(self.momentum != 0 or self.wd_lh != 0)

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        return {"rate": 1 - self.momentum, "wd_lh": self.wd_lh}


class _Moments(FusedOptimizer):
    """Keeps moving averages of the gradient and of its size, which decay by ``beta1`` and ``beta2``."""

    def __init__(self, beta1: float, beta2: float, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._require_decays(beta1=beta1, beta2=beta2)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def _with_rates(self, **numbers: Any) -> Numbers:
        return {"rate1": 1 - self.beta1, "rate2": 1 - self.beta2, "epsilon": self.epsilon, **numbers}

    def _unbiased(self, indices: Sequence[Any], lr: list[float]) -> list[float]:
        """The learning rates, raised to make up for the first average having started from 0."""
        return [rate / (1 - self.beta1**t) for rate, t in zip(lr, self._counts(indices), strict=True)]

    def _second_biases(self, indices: Sequence[Any]) -> list[float]:
        return [1 - self.beta2**t for t in self._counts(indices)]


@register
class Adam(_MayBeLazy, _Moments):
    """Adam, with ``epsilon`` added to the uncorrected root and weight decay added to the gradient."""

    _rules: ClassVar = {2: update_rules.adam}

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lazy_update = lazy_update

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        beta1, beta2, pairs = self.beta1, self.beta2, zip(lr, self._counts(indices), strict=True)
        return self._with_rates(lr=[rate * math.sqrt(1 - beta2**t) / (1 - beta1**t) for rate, t in pairs])


@Fused
def _adamw(
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    lr: Any,
    wd: Any,
    scale: Any,
    limit: Any,
    rate1: Any,
    rate2: Any,
    epsilon: Any,
    step: Any,
    bias2: Any,
) -> Any:
    grad = clipped(scale * grad, limit)
    mean, var = average(mean, grad, rate1), average(var, grad * grad, rate2)
    return weight - (step * mean / (ops.sqrt(var * (1 / bias2)) + epsilon) + lr * wd * weight), mean, var


@register
class AdamW(_Moments):
    """Adam with decoupled weight decay: each step also takes ``lr * wd * weight`` off the weight."""

    _rules: ClassVar = {2: _adamw}

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        return self._with_rates(step=self._unbiased(indices, lr), bias2=self._second_biases(indices))


@Fused
def _adamax(
    weight: Any, grad: Any, mean: Any, peak: Any, lr: Any, wd: Any, scale: Any, limit: Any, rate1: Any, rate2: Any
) -> Any:
    grad = clipped(scale * grad + wd * weight, limit)
    mean, peak = average(mean, grad, rate1), ops.maximum((1 - rate2) * peak, ops.abs(grad))
    return weight - ops._keep(lr * mean / peak, peak), mean, peak


@register
class Adamax(_Moments):
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

    _rules: ClassVar = {2: _adamax}

    def __init__(self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any) -> None:
        super().__init__(beta1, beta2, 0.0, learning_rate=learning_rate, **kwargs)

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        return self._with_rates(lr=self._unbiased(indices, lr))


@Fused
def _nadam(
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    lr: Any,
    wd: Any,
    scale: Any,
    limit: Any,
    rate1: Any,
    rate2: Any,
    epsilon: Any,
    of_grad: Any,
    of_mean: Any,
    bias2: Any,
) -> Any:
    grad = clipped(scale * grad + wd * weight, limit)
    mean, var = average(mean, grad, rate1), average(var, grad * grad, rate2)
    return weight - lr * (of_grad * grad + of_mean * mean) / (ops.sqrt(var * (1 / bias2)) + epsilon), mean, var


@register
class Nadam(_Moments):
    """Adam with Nesterov's momentum, which warms up by ``schedule_decay``.

    As in MXNet, the running product of the momenta takes a factor for each weight at each step.
    """

    _rules: ClassVar = {2: _nadam}

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.schedule_decay = schedule_decay
        self._products: dict[Any, float] = {}  # for each device, so that replicas stay equal

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        product, of_grad, of_mean = self._products.get(self._device, 1.0), [], []
        for t in self._counts(indices):
            now, later = (self.beta1 * (1 - 0.5 * 0.96 ** (step * self.schedule_decay)) for step in (t, t + 1))
            product *= now
            of_grad.append((1 - now) / (1 - product))
            of_mean.append(later / (1 - product * later))
        self._products[self._device] = product
        return self._with_rates(of_grad=of_grad, of_mean=of_mean, bias2=self._second_biases(indices))


@register
class FTML(_Moments):
    """Follow the moving leader."""

    _rules: ClassVar = {3: update_rules.ftml}

    def __init__(self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any) -> None:
        super().__init__(beta1, beta2, epsilon, **kwargs)

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        return self._with_rates(lr=self._unbiased(indices, lr), bias2=self._second_biases(indices))


@register
class AdaGrad(FusedOptimizer):
    """Divides the gradient by the root of ``eps`` plus the sum of its squares so far."""

    _rules: ClassVar = {1: update_rules.adagrad}

    def _is_lazy_for(self, weight: NDArray) -> bool:
        return True

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        return {"epsilon": self.float_stable_eps}


@Fused
def _adadelta(
    weight: Any, grad: Any, grads: Any, steps: Any, wd: Any, scale: Any, limit: Any, rate: Any, epsilon: Any
) -> Any:
    grad = clipped(scale * grad, limit)
    grads = average(grads, grad * grad, rate)
    step = ops.sqrt((steps + epsilon) / (grads + epsilon)) * grad
    return weight - (step + wd * weight), grads, average(steps, step * step, rate)


@register
class AdaDelta(FusedOptimizer):
    """Scales the gradient by the size of recent steps over that of recent gradients. It uses no learning rate."""

    _rules: ClassVar = {2: _adadelta}

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        return {"rate": 1 - self.rho, "epsilon": self.epsilon}


@register
class RMSProp(FusedOptimizer):
    """Divides the gradient by its recent root mean square; see ``nd.rmsprop_update``.

    If ``centered``, it divides by the standard deviation, and has the momentum ``gamma2``.
    """

    _rules: ClassVar = {1: update_rules.rmsprop, 3: update_rules.centered_rmsprop}

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights = centered, clip_weights

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return tuple(zero_state(weight) for _ in range(3 if self.centered else 1))

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        bound = as_limit(self.clip_weights or None)
        return {"rate": 1 - self.gamma1, "epsilon": self.epsilon, "bound": bound, "momentum": self.gamma2}


@register
class Ftrl(FusedOptimizer):
    """Follow the regularised leader, whose L1 penalty ``lamda1`` makes weights exactly 0; see ``nd.ftrl_update``."""

    _rules: ClassVar = {2: update_rules.ftrl}

    def _is_lazy_for(self, weight: NDArray) -> bool:
        return weight.stype == "row_sparse"

    def __init__(self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.lamda1, self.beta = lamda1, beta

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        return {"lamda1": self.lamda1, "beta": self.beta}
