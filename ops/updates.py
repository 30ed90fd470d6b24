"""The optimizers' steps. A rule takes a weight, its gradient, states and numbers, and gives the new weight and states.

The operators and ``gradloom.optimizer`` share the rules. A decay ``beta`` reaches them as its ``rate``, ``1 - beta``,
which float32 holds far more exactly.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .core import Array, Call, Draw, Fixed, Fused, composite, ops, store
from .core.primitive import is_plain


def clipped(x: Any, limit: Any) -> Any:
    """``x`` within ``[-limit, limit]``."""
    return ops.minimum(ops.maximum(x, -limit), limit)


def as_limit(clip: float | None) -> float:
    """A clipping option as a bound. ``None`` and negative numbers mean that there is none."""
    return math.inf if clip is None or clip < 0 else clip


def average(old: Any, new: Any, rate: Any) -> Any:
    """One step of an exponential moving average."""
    return (1 - rate) * old + rate * new


@Fused
def sgd(weight: Any, grad: Any, lr: Any, wd: Any, scale: Any, limit: Any) -> Any:
    return [weight - lr * (clipped(scale * grad, limit) + wd * weight)]


@Fused
def sgd_momentum(weight: Any, grad: Any, mom: Any, lr: Any, wd: Any, scale: Any, limit: Any, momentum: Any) -> Any:
    mom = momentum * mom - lr * (clipped(scale * grad, limit) + wd * weight)
    return weight + mom, mom


@Fused
def nesterov(weight: Any, grad: Any, mom: Any, lr: Any, wd: Any, scale: Any, limit: Any, momentum: Any) -> Any:
    step = lr * (clipped(scale * grad, limit) + wd * weight)
    mom = momentum * mom - step
    return weight + (momentum * mom - step), mom


@Fused
def adam(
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
) -> Any:
    grad = clipped(scale * grad + wd * weight, limit)
    mean, var = average(mean, grad, rate1), average(var, grad * grad, rate2)
    return weight - lr * mean / (ops.sqrt(var) + epsilon), mean, var


@Fused
def rmsprop(
    weight: Any, grad: Any, n: Any, lr: Any, wd: Any, scale: Any, limit: Any, rate: Any, epsilon: Any, bound: Any
) -> Any:
    grad = clipped(scale * grad + wd * weight, limit)
    n = average(n, grad * grad, rate)
    return clipped(weight - lr * grad / ops.sqrt(n + epsilon), bound), n


@Fused
def ftrl(
    weight: Any, grad: Any, z: Any, n: Any, lr: Any, wd: Any, scale: Any, limit: Any, lamda1: Any, beta: Any
) -> Any:
    grad = clipped(scale * grad, limit)
    total = n + grad * grad
    root = ops.sqrt(total)
    z = z + grad - (root - ops.sqrt(n)) * weight / lr
    return ops._keep((ops.sign(z) * lamda1 - z) / ((beta + root) / lr + wd), (ops.abs(z) <= lamda1) == 0), z, total


@Fused
def sign_sgd(weight: Any, grad: Any, lr: Any, wd: Any, scale: Any, limit: Any) -> Any:
    return [weight - lr * (ops.sign(clipped(scale * grad, limit)) + wd * weight)]


@Fused
def signum(weight: Any, grad: Any, mom: Any, lr: Any, wd: Any, scale: Any, limit: Any, rate: Any, wd_lh: Any) -> Any:
    mom = average(mom, -(clipped(scale * grad, limit) + wd * weight), rate)
    return weight + lr * (ops.sign(mom) - wd_lh * weight), mom


def _step(rule: Fused, arrays: Sequence[Array], out: Any, *numbers: float) -> Array:
    """The new weight. The states, which follow the weight and the gradient in ``arrays``, change in place."""
    for name, x in zip(rule.function.__code__.co_varnames, arrays, strict=False):
        if x.shape != arrays[0].shape:
            raise ValueError(f"{name} has shape {x.shape}, but the weight has {arrays[0].shape}")
    if arrays[0].spec.dtype.kind != "f":
        raise TypeError(f"the weight must be of a float dtype, not {arrays[0].spec.dtype}")
    inputs, states = (*arrays, *map(float, numbers)), arrays[2:]
    if out is not None and is_plain((*arrays, out)):
        rule(*inputs, out=[out, *states])
        return out
    results = rule(*inputs)
    weight, *values = [results] if isinstance(results, Array) else results
    weight = weight if out is None else store(weight, out)
    store([value.detach() for value in values], states)
    return weight


def _update(states: Sequence[str] = (), **ranges: tuple[float, float]) -> Callable[..., Any]:
    """Declare an update operator by its states and the ranges of its own options."""
    ranges |= {"lr": (0.1, 1), "wd": (0, 0.5), "rescale_grad": (0.5, 2), "clip_gradient": (0.5, 3)}

    def sample(draw: Draw) -> Call:
        shape = draw.shape()
        held = [Fixed(draw.array(shape, 0.5 if name in ("var", "n") else -3)) for name in states]
        options = {name: draw.number(*limits) for name, limits in ranges.items() if name == "lr" or draw.flag()}
        return Call(draw.array(shape), draw.array(shape), *held, **options)

    return composite(
        sample=sample, states=states, parameters=lambda data: dict.fromkeys(("grad", *states), tuple(data))
    )


@_update()
def sgd_update(
    weight: Array,
    grad: Array,
    lr: float,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    out: Any = None,
) -> Array:
    """``weight - lr * (g + wd * weight)``, where ``g`` is ``rescale_grad * grad`` clipped to ``±clip_gradient``.

    A negative ``clip_gradient`` turns clipping off. ``lazy_update`` makes no difference to dense arrays.
    """
    return _step(sgd, (weight, grad), out, lr, wd, rescale_grad, as_limit(clip_gradient))


@_update(["mom"], momentum=(0, 1))
def sgd_mom_update(
    weight: Array,
    grad: Array,
    mom: Array,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    out: Any = None,
) -> Array:
    """Sets ``mom`` to ``momentum * mom`` plus the step of ``sgd_update``, and gives ``weight + mom``."""
    return _step(sgd_momentum, (weight, grad, mom), out, lr, wd, rescale_grad, as_limit(clip_gradient), momentum)


@_update(["mom"], momentum=(0, 1))
def nag_mom_update(
    weight: Array,
    grad: Array,
    mom: Array,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    out: Any = None,
) -> Array:
    """Nesterov's momentum. Sets ``mom`` like ``sgd_mom_update``, and gives ``sgd_update`` plus ``momentum * mom``."""
    return _step(nesterov, (weight, grad, mom), out, lr, wd, rescale_grad, as_limit(clip_gradient), momentum)


@_update(["mean", "var"], beta1=(0, 1), beta2=(0.1, 1), epsilon=(0, 0.1))
def adam_update(
    weight: Array,
    grad: Array,
    mean: Array,
    var: Array,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    out: Any = None,
) -> Array:
    """``weight - lr * mean / (sqrt(var) + epsilon)``, once ``mean`` and ``var`` have moved toward ``g`` and ``g**2``.

    ``g`` is ``rescale_grad * grad + wd * weight``, clipped. Correcting the averages' bias is left to ``lr``.
    """
    numbers = lr, wd, rescale_grad, as_limit(clip_gradient), 1 - beta1, 1 - beta2, epsilon
    return _step(adam, (weight, grad, mean, var), out, *numbers)


@_update(["n"], gamma1=(0.1, 1), epsilon=(0, 0.1), clip_weights=(1, 3))
def rmsprop_update(
    weight: Array,
    grad: Array,
    n: Array,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    clip_weights: float = -1,
    out: Any = None,
) -> Array:
    """``weight - lr * g / sqrt(n + epsilon)`` clipped to ``±clip_weights``, once ``n`` has moved toward ``g**2``.

    ``g`` is as in ``adam_update``.
    """
    numbers = lr, wd, rescale_grad, as_limit(clip_gradient), 1 - gamma1, epsilon, as_limit(clip_weights)
    return _step(rmsprop, (weight, grad, n), out, *numbers)


@_update(["z", "n"], lamda1=(0, 2), beta=(0.5, 2))
def ftrl_update(
    weight: Array,
    grad: Array,
    z: Array,
    n: Array,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    out: Any = None,
) -> Array:
    """Follow the regularised leader. ``z`` sums the corrected gradients and ``n`` their squares.

    The weight is ``(sign(z) * lamda1 - z) / ((beta + sqrt(n)) / lr + wd)``, or 0 where ``abs(z) <= lamda1``.
    """
    return _step(ftrl, (weight, grad, z, n), out, lr, wd, rescale_grad, as_limit(clip_gradient), lamda1, beta)


@_update()
def signsgd_update(
    weight: Array,
    grad: Array,
    lr: float,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    out: Any = None,
) -> Array:
    """``sgd_update`` with the gradient's sign in its place."""
    return _step(sign_sgd, (weight, grad), out, lr, wd, rescale_grad, as_limit(clip_gradient))


@_update(["mom"], momentum=(0, 1), wd_lh=(0, 0.5))
def signum_update(
    weight: Array,
    grad: Array,
    mom: Array,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    wd_lh: float = 0,
    out: Any = None,
) -> Array:
    """``(1 - lr * wd_lh) * weight + lr * sign(mom)``, once ``mom`` has moved toward ``-(g + wd * weight)``.

    ``g`` is as in ``sgd_update``.
    """
    return _step(signum, (weight, grad, mom), out, lr, wd, rescale_grad, as_limit(clip_gradient), 1 - momentum, wd_lh)
