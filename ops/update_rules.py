"""The optimizers' steps. A rule takes a weight, its gradient, states and numbers, and gives the new weight and states.

The operators and ``gradloom.optimizer`` share the rules. A decay ``beta`` reaches them as its ``rate``, ``1 - beta``,
which float32 holds far more exactly. A float16 weight is stepped in float32.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from .core import Array, dtypes, ops, store
from .core.primitive import is_plain
from .families import Fused

AnyArray = TypeVar("AnyArray", bound=Array)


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


@Fused
def ftml(
    weight: Any,
    grad: Any,
    d: Any,
    var: Any,
    z: Any,
    lr: Any,
    wd: Any,
    scale: Any,
    limit: Any,
    rate1: Any,
    rate2: Any,
    epsilon: Any,
    bias2: Any,
) -> Any:
    grad = clipped(scale * grad + wd * weight, limit)
    var = average(var, grad * grad, rate2)
    divisor = (ops.sqrt(var * (1 / bias2)) + epsilon) / lr
    z = average(z, grad, rate1) - (divisor - (1 - rate1) * d) * weight
    return -z / divisor, divisor, var, z


@Fused
def adagrad(weight: Any, grad: Any, history: Any, lr: Any, wd: Any, scale: Any, limit: Any, epsilon: Any) -> Any:
    grad = clipped(scale * grad, limit)
    history = history + grad * grad
    return weight - lr * (grad / ops.sqrt(history + epsilon) + wd * weight), history


@Fused
def centered_rmsprop(
    weight: Any,
    grad: Any,
    n: Any,
    mean: Any,
    step: Any,
    lr: Any,
    wd: Any,
    scale: Any,
    limit: Any,
    rate: Any,
    epsilon: Any,
    bound: Any,
    momentum: Any,
) -> Any:
    grad = clipped(scale * grad + wd * weight, limit)
    n, mean = average(n, grad * grad, rate), average(mean, grad, rate)
    # Under a steady gradient, rounding can take the variance below 0.
    step = momentum * step - lr * grad / ops.sqrt(ops.relu(n - mean * mean) + epsilon)
    return clipped(weight + step, bound), n, mean, step


@Fused
def lamb_direction(
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    wd: Any,
    scale: Any,
    limit: Any,
    rate1: Any,
    rate2: Any,
    epsilon: Any,
    bias1: Any,
    bias2: Any,
) -> Any:
    grad = clipped(scale * grad, limit)
    mean, var = average(mean, grad, rate1), average(var, grad * grad, rate2)
    return mean / bias1 / (ops.sqrt(var / bias2) + epsilon) + wd * weight, mean, var


@Fused
def lamb_step(weight: Any, direction: Any, size: Any, length: Any, lr: Any) -> Any:
    return weight - lr * ops._select((size != 0) * (length != 0), size / length, 1) * direction


def at_least_float32(x: AnyArray) -> AnyArray:
    """A float32 copy of a float16 array, and any other array itself."""
    return x.astype(dtypes.FLOAT32) if x.spec.dtype == dtypes.FLOAT16 else x


_once_known = Fused(lambda old, new, grad: new)


def write_back(new: Array, target: Array, grad: Array) -> None:
    """Round a step's result into a float16 array. As an update in place, it is skipped if the gradient has failed."""
    _once_known(target, *(x.astype(target.dtype, copy=False) for x in (new, grad)), out=target)


def take_step(rule: Fused, arrays: Sequence[Array], out: Array | None, *numbers: float | Array) -> Array:
    """The new weight. The states, which follow the weight and the gradient in ``arrays``, change in place."""
    weight, grad, *states = arrays
    for name, x in zip(rule.function.__code__.co_varnames, arrays, strict=False):
        if x.shape != weight.shape:
            raise ValueError(f"{name} has shape {x.shape}, but the weight has {weight.shape}")
    if weight.spec.dtype.kind != "f":
        raise TypeError(f"the weight must be of a float dtype, not {weight.spec.dtype}")
    if weight.spec.dtype != dtypes.FLOAT16:
        return _applied(rule, arrays, out, numbers)
    # A momentum is added to the weight as it is. Other states divide the step or give its sign.
    if rule not in (sgd_momentum, nesterov) and any(x.spec.dtype == dtypes.FLOAT16 for x in states):
        raise TypeError("small gradients vanish in a float16 state and ruin the step; make the states float32")
    wide = list(map(at_least_float32, arrays))
    new = _applied(rule, wide, wide[0] if is_plain(arrays) and out is weight else None, numbers)
    for state, value in zip(states, wide[2:], strict=True):
        if value is not state:
            write_back(value, state, grad.detach())
    if out is weight:
        write_back(new, weight, grad)
        return weight
    new = new.astype(weight.dtype)
    return new if out is None else store(new, out)


def _applied(rule: Fused, arrays: Sequence[Array], out: Array | None, numbers: Sequence[float | Array]) -> Array:
    inputs, states = (*arrays, *[x if isinstance(x, Array) else float(x) for x in numbers]), arrays[2:]
    if out is not None and is_plain((*arrays, out)):
        rule(*inputs, out=[out, *states])
        return out
    results = rule(*inputs)
    weight, *values = [results] if isinstance(results, Array) else results
    weight = weight if out is None else store(weight, out)
    store([value.detach() for value in values], states)
    return weight
