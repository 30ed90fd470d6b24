"""The optimizers' steps. A rule takes a weight, its gradient, states and numbers, and gives the new weight and states.

The operators and ``gradloom.optimizer`` share the rules. A decay ``beta`` reaches them as its ``rate``, ``1 - beta``,
which float32 holds far more exactly. A float16 weight is stepped in float32.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .core import Array, Call, Draw, Fixed, dtypes, ops, store
from .core.primitive import is_plain
from .families import Fused, composite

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


def _update(states: Sequence[str] = (), **ranges: tuple[float, float]) -> Callable[..., Any]:
    """Declare an update operator by its states and the ranges of its own options."""
    ranges |= {"lr": (0.1, 1), "wd": (0, 0.5), "rescale_grad": (0.5, 2), "clip_gradient": (0.5, 3)}

    def sample(draw: Draw) -> Call:
        shape = draw.shape()
        held = [Fixed(draw.array(shape, 0.5 if name in ("var", "n") else -3)) for name in states]
        if draw.dtype == dtypes.FLOAT16:
            held = [Fixed(state.values.astype(dtypes.FLOAT32)) for state in held]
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
    return take_step(sgd, (weight, grad), out, lr, wd, rescale_grad, as_limit(clip_gradient))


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
    return take_step(sgd_momentum, (weight, grad, mom), out, lr, wd, rescale_grad, as_limit(clip_gradient), momentum)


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
    return take_step(nesterov, (weight, grad, mom), out, lr, wd, rescale_grad, as_limit(clip_gradient), momentum)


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
    return take_step(adam, (weight, grad, mean, var), out, *numbers)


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
    return take_step(rmsprop, (weight, grad, n), out, *numbers)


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
    return take_step(ftrl, (weight, grad, z, n), out, lr, wd, rescale_grad, as_limit(clip_gradient), lamda1, beta)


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
    return take_step(sign_sgd, (weight, grad), out, lr, wd, rescale_grad, as_limit(clip_gradient))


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
    return take_step(
        signum, (weight, grad, mom), out, lr, wd, rescale_grad, as_limit(clip_gradient), 1 - momentum, wd_lh
    )
