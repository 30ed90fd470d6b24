"""The optimizers' steps as operators. Each gives the new weight, and changes its states in place."""

from collections.abc import Callable, Sequence
from typing import Any

from . import update_rules as rules
from .core import Array, Call, Draw, Fixed, dtypes, ops, store
from .families import composite
from .update_rules import as_limit, at_least_float32, clipped, take_step

_SUMS_OF_SQUARES = ("var", "n", "v", "history")
_USUAL_RANGES = {"lr": (0.1, 1), "wd": (0, 0.5), "rescale_grad": (0.5, 2), "clip_gradient": (0.5, 3)}


def _update(states: Sequence[str] = (), required: Sequence[str] = ("lr",), **own: Any) -> Callable[..., Any]:
    """Declare an update operator by its states and the ranges of its own options. ``None`` drops a usual option."""
    ranges = {name: limits for name, limits in (_USUAL_RANGES | own).items() if limits}

    def sample(draw: Draw) -> Call:
        shape = draw.shape()
        limits = {"g": (-0.5, 0.5)} | dict.fromkeys(_SUMS_OF_SQUARES, (0.5, 3))
        held = [Fixed(draw.array(shape, *limits.get(name, (-3, 3)))) for name in states]
        if draw.dtype == dtypes.FLOAT16:
            held = [Fixed(state.values.astype(dtypes.FLOAT32)) for state in held]
        chosen = [name for name in ranges if name in required or draw.flag()]
        options = {name: (draw.integer if name == "t" else draw.number)(*ranges[name]) for name in chosen}
        return Call(draw.array(shape), draw.array(shape), *held, **options)

    return composite(
        sample=sample, states=states, parameters=lambda data: dict.fromkeys(("grad", *states), tuple(data))
    )


def _step_number(t: int | None) -> int:
    if t is None or t < 1:
        raise ValueError(f"t must be the number of this step, counted from 1, not {t}")
    return t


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

    A negative ``clip_gradient`` turns clipping off. With ``lazy_update``, a row-sparse gradient changes only its
    own rows.
    """
    return take_step(rules.sgd, (weight, grad), out, lr, wd, rescale_grad, as_limit(clip_gradient))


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
    return take_step(
        rules.sgd_momentum, (weight, grad, mom), out, lr, wd, rescale_grad, as_limit(clip_gradient), momentum
    )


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
    return take_step(rules.nesterov, (weight, grad, mom), out, lr, wd, rescale_grad, as_limit(clip_gradient), momentum)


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
    return take_step(rules.adam, (weight, grad, mean, var), out, *numbers)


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
    return take_step(rules.rmsprop, (weight, grad, n), out, *numbers)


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
    return take_step(rules.ftrl, (weight, grad, z, n), out, lr, wd, rescale_grad, as_limit(clip_gradient), lamda1, beta)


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
    return take_step(rules.sign_sgd, (weight, grad), out, lr, wd, rescale_grad, as_limit(clip_gradient))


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
        rules.signum, (weight, grad, mom), out, lr, wd, rescale_grad, as_limit(clip_gradient), 1 - momentum, wd_lh
    )


@_update(["n", "g", "delta"], gamma1=(0.5, 0.95), gamma2=(0, 1), epsilon=(0, 0.1), clip_weights=(1, 3))
def rmspropalex_update(
    weight: Array,
    grad: Array,
    n: Array,
    g: Array,
    delta: Array,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    clip_weights: float = -1,
    out: Any = None,
) -> Array:
    """``rmsprop_update`` with the variance ``n - g**2``, where ``g`` is the gradient's moving average.

    ``delta`` is the last step, of which a share ``gamma2`` is taken again.
    """
    numbers = lr, wd, rescale_grad, as_limit(clip_gradient), 1 - gamma1, epsilon, as_limit(clip_weights), gamma2
    return take_step(rules.centered_rmsprop, (weight, grad, n, g, delta), out, *numbers)


@_update(
    ["d", "v", "z"], ["lr", "t"], t=(1, 9), beta1=(0, 0.9), beta2=(0.1, 0.9), clip_grad=(0.5, 3), clip_gradient=None
)
def ftml_update(
    weight: Array,
    grad: Array,
    d: Array,
    v: Array,
    z: Array,
    lr: float,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    t: int | None = None,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_grad: float = -1,
    out: Any = None,
) -> Array:
    """Step number ``t`` of follow the moving leader: ``-z / d``, once the states have taken in the gradient."""
    first, second = (1 - beta ** _step_number(t) for beta in (beta1, beta2))
    numbers = lr / first, wd, rescale_grad, as_limit(clip_grad), 1 - beta1, 1 - beta2, epsilon, second
    return take_step(rules.ftml, (weight, grad, d, v, z), out, *numbers)


@_update(["history"], epsilon=(0, 0.1))
def sparse_adagrad_update(
    weight: Array,
    grad: Array,
    history: Array,
    lr: float,
    epsilon: float = 1e-7,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    out: Any = None,
) -> Array:
    """``weight - lr * (g / sqrt(history + epsilon) + wd * weight)``, once ``g**2`` has been added to ``history``.

    ``g`` is as in ``sgd_update``. A row-sparse gradient changes only its own rows.
    """
    numbers = lr, wd, rescale_grad, as_limit(clip_gradient), epsilon
    return take_step(rules.adagrad, (weight, grad, history), out, *numbers)


def _sample_group_adagrad(draw: Draw) -> Call:
    shape = draw.size(), max(draw.length(), 1)
    history = Fixed(draw.array((shape[0], 1), 0.5).astype(draw.dtype if draw.dtype != "float16" else "float32"))
    return Call(draw.array(shape), draw.array(shape), history, draw.number(0.1, 1), draw.number(0.5, 2), 2.5)


@composite(
    sample=_sample_group_adagrad,
    states=["history"],
    parameters=lambda data: {"grad": data, "history": (data[0], 1)},
)
def contrib_group_adagrad_update(
    weight: Array,
    grad: Array,
    history: Array,
    lr: float,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    epsilon: float = 1e-5,
) -> Array:
    """``adagrad_update`` of a matrix, with one ``history`` for each row, to which the row's mean square is added."""
    if weight.ndim != 2 or grad.shape != weight.shape or history.size != weight.shape[0]:
        shapes = f"{weight.shape}, {grad.shape} and {history.shape}"
        raise ValueError(f"it takes a matrix, its gradient and a history for each row, not shapes {shapes}")
    g = clipped(rescale_grad * at_least_float32(grad), as_limit(clip_gradient))
    total = history.reshape((history.size, 1)) + ops.mean(g * g, axis=1, keepdims=True)
    store(total.detach().reshape(history.shape), history)
    return ops.cast(at_least_float32(weight) - lr * g / ops.sqrt(total + epsilon), weight.dtype)


@_update(["mean", "var"], ["t", "wd"], lr=None, t=(1, 9), beta1=(0, 0.9), beta2=(0.1, 0.9), epsilon=(0, 0.1))
def lamb_update_phase1(
    weight: Array,
    grad: Array,
    mean: Array,
    var: Array,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int | None = None,
    bias_correction: bool = True,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Array:
    """The direction of LAMB's step number ``t``: ``mean / (sqrt(var) + epsilon) + wd * weight``.

    The averages are those of ``adam_update``, without weight decay.
    """
    biases = [1 - beta ** _step_number(t) if bias_correction else 1 for beta in (beta1, beta2)]
    numbers = wd, rescale_grad, as_limit(clip_gradient), 1 - beta1, 1 - beta2, epsilon, *biases
    return take_step(rules.lamb_direction, (weight, grad, mean, var), None, *numbers)


def _sample_lamb_step(draw: Draw) -> Call:
    shape, norms = draw.shape(), [draw.array((1,), 0.5, 3) for _ in range(2)]
    return Call(draw.array(shape), draw.array(shape), *norms, draw.number(0.1, 1), *draw.choice((), (1.25, 2.25)))


@composite(sample=_sample_lamb_step, parameters=lambda data: {"g": data, "r1": (1,), "r2": (1,)})
def lamb_update_phase2(
    weight: Array, g: Array, r1: Array, r2: Array, lr: float, lower_bound: float = -1, upper_bound: float = -1
) -> Array:
    """``weight - lr * r1 / r2 * g``, for the weight's norm ``r1``, held within the bounds, and the direction's ``r2``.

    A negative bound is none, and the ratio is 1 if either norm is 0.
    """
    if g.shape != weight.shape or (r1.size, r2.size) != (1, 1):
        raise ValueError(f"g must have shape {weight.shape}, and r1 and r2 one element each")
    size = ops.minimum(ops.maximum(r1.reshape(()), max(lower_bound, 0)), as_limit(upper_bound))
    return rules.lamb_step(weight, g, size, r2.reshape(()), float(lr))


def _sample_lars(draw: Draw) -> Call:
    shape = (draw.length(),)
    return Call(*[draw.array(shape, 0.25, 3) for _ in range(4)], draw.number(0.1, 1), 0.01, draw.number(0.5, 2))


@composite(sample=_sample_lars)
def multi_lars(
    lrs: Array, weights_sum_sq: Array, grads_sum_sq: Array, wds: Array, eta: float, eps: float, rescale_grad: float = 1
) -> Array:
    """Each learning rate times ``eta * norm(weight) / (norm(grad) + wd * norm(weight) + eps)``, unless a norm is 0."""
    size, length = ops.sqrt(weights_sum_sq), rescale_grad * ops.sqrt(grads_sum_sq)
    return ops._select((size > 0) * (grads_sum_sq > 0), lrs * eta * size / (length + wds * size + eps), lrs)
