"""The update operators for float16 weights and for many weights, and what goes with them. They take arrays alone."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from gradloom._support.symbols.internal_names import INTERNAL
from gradloom.engine.errors import BAD_INPUT, BadValue, blame
from gradloom.engine.launch import compute_type
from gradloom.ops import NDArray, ops
from gradloom.ops.core import store
from gradloom.ops.core.primitive import as_list
from gradloom.ops.families import Fused
from gradloom.ops.update_rules import as_limit, average, clipped, take_step

Update = Callable[..., Any]


def _given(result: Any, out: Any) -> Any:
    return result if out is None else store(result, out)


def _through(update: Update, weight: NDArray, grad: NDArray, weight32: NDArray, *rest: Any, **options: Any) -> Any:
    out = options.pop("out", None)
    update(weight32, grad.astype(weight32.dtype, copy=False), *rest, out=weight32, **options)
    return _given(weight32.astype(weight.dtype), out)


def mp_sgd_update(weight: NDArray, grad: NDArray, weight32: NDArray, *args: Any, **options: Any) -> Any:
    """``sgd_update`` in place on a float32 copy of the weight. It gives the result in the weight's dtype."""
    return _through(ops.sgd_update, weight, grad, weight32, *args, **options)


def mp_sgd_mom_update(
    weight: NDArray, grad: NDArray, mom: NDArray, weight32: NDArray, *args: Any, **options: Any
) -> Any:
    """``sgd_mom_update`` in the manner of ``mp_sgd_update``."""
    return _through(ops.sgd_mom_update, weight, grad, weight32, mom, *args, **options)


def mp_nag_mom_update(
    weight: NDArray, grad: NDArray, mom: NDArray, weight32: NDArray, *args: Any, **options: Any
) -> Any:
    """``nag_mom_update`` in the manner of ``mp_sgd_update``."""
    return _through(ops.nag_mom_update, weight, grad, weight32, mom, *args, **options)


def _of_many(update: Update, arity: int) -> tuple[Update, Update]:
    name = f"multi_{update.__name__}"

    def multi(*data: NDArray, lrs: Any, wds: Any, num_weights: int = 1, out: Any = None, **options: Any) -> Any:
        targets = [None] * num_weights if out is None else out if isinstance(out, Sequence) else [out]
        if len(data) != arity * num_weights or not len(lrs) == len(wds) == len(targets) == num_weights:
            raise BadValue(f"each of the {num_weights} weights needs {arity} arrays, an lr, a wd and an out", name)
        results = [
            update(*data[i * arity : (i + 1) * arity], lr=lrs[i], wd=wds[i], out=target, **options)
            for i, target in enumerate(targets)
        ]
        return results if num_weights > 1 else results[0]

    def preloaded(*data: NDArray, **options: Any) -> Any:
        return multi(*data[:-2], lrs=data[-2].asnumpy(), wds=data[-1].asnumpy(), **options)

    multi.__name__, multi.__doc__ = name, f"``{update.__name__}`` of the arrays of one weight after another."
    preloaded.__name__, preloaded.__doc__ = f"preloaded_{name}", f"``{name}``, with lrs and wds as the last arrays."
    return multi, preloaded


multi_sgd_update, preloaded_multi_sgd_update = _of_many(ops.sgd_update, 2)
multi_sgd_mom_update, preloaded_multi_sgd_mom_update = _of_many(ops.sgd_mom_update, 3)
multi_mp_sgd_update, preloaded_multi_mp_sgd_update = _of_many(mp_sgd_update, 3)
multi_mp_sgd_mom_update, preloaded_multi_mp_sgd_mom_update = _of_many(mp_sgd_mom_update, 4)


@Fused
def _adamw(weight: Any, grad: Any, mean: Any, var: Any, scale: Any, *numbers: Any) -> Any:
    lr, eta, rate1, rate2, epsilon, wd, limit = numbers
    grad = clipped(scale * grad, limit)
    new_mean, new_var = average(mean, grad, rate1), average(var, grad * grad, rate2)
    new = weight - eta * (lr * new_mean / (ops.sqrt(new_var) + epsilon) + wd * weight)
    is_usable = (scale != 0) * (ops.abs(scale) < math.inf)
    return [ops._select(is_usable, *pair) for pair in ((new, weight), (new_mean, mean), (new_var, var))]


def adamw_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    rescale_grad: Any,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """``weight - eta * (lr * mean / (sqrt(var) + epsilon) + wd * weight)``, with the averages of ``adam_update``.

    ``rescale_grad`` may be an array of one element. If it is 0 or not finite, nothing changes.
    """
    scale = ops.full(1, rescale_grad, weight.context) if not isinstance(rescale_grad, NDArray) else rescale_grad
    numbers = lr, eta, 1 - beta1, 1 - beta2, epsilon, wd, as_limit(clip_gradient)
    try:
        return take_step(
            _adamw, (weight, grad, mean, var), out, scale.astype(compute_type(weight.spec.dtype)), *numbers
        )
    except BAD_INPUT as error:
        raise blame("adamw_update", error) from None


def mp_adamw_update(
    weight: NDArray, grad: NDArray, mean: NDArray, var: NDArray, weight32: NDArray, *args: Any, **options: Any
) -> Any:
    """``adamw_update`` in the manner of ``mp_sgd_update``."""
    return _through(adamw_update, weight, grad, weight32, mean, var, *args, **options)


def _each_weight(update: Update, caller: str, arrays: Sequence[Any], out: Any, **numbers: Sequence[float]) -> Any:
    """An update of several weights, each of whose arrays and numbers comes in a list."""
    targets = [None] * len(arrays[0]) if out is None else as_list(out)
    if len({len(each) for each in (*arrays, *numbers.values(), targets)}) > 1:
        raise BadValue(f"each weight needs its own arrays, {', '.join(numbers)} and out", caller)
    results = [
        update(*[each[i] for each in arrays], out=target, **{name: each[i] for name, each in numbers.items()})
        for i, target in enumerate(targets)
    ]
    return results if len(results) > 1 else results[0]


def _common(options: dict[str, Any], weights: Sequence[NDArray], caller: str) -> dict[str, Any]:
    """The options for each weight. ``size`` and ``num_tensors`` only count the weights, if they are not 0."""
    counts = [options.pop(name, 0) for name in ("size", "num_tensors")]
    if set(counts) - {0, len(weights)}:
        raise BadValue(f"it was told of {max(counts)} weights, but was given {len(weights)}", caller)
    return options


def multi_adamw_update(
    weights: Any, grads: Any, mean: Any, var: Any, rescale_grad: Any, lrs: Any, wds: Any, etas: Any, **options: Any
) -> Any:
    """``adamw_update`` for lists of weights, states and numbers."""
    out = _common(options, weights, "multi_adamw_update").pop("out", None)
    update = functools.partial(adamw_update, rescale_grad=rescale_grad, **options)
    return _each_weight(update, "multi_adamw_update", (weights, grads, mean, var), out, lr=lrs, wd=wds, eta=etas)


def multi_mp_adamw_update(
    weights: Any,
    grads: Any,
    mean: Any,
    var: Any,
    weights32: Any,
    rescale_grad: Any,
    lrs: Any,
    wds: Any,
    etas: Any,
    **options: Any,
) -> Any:
    """``mp_adamw_update`` for lists of weights, states and numbers."""
    out = _common(options, weights, "multi_mp_adamw_update").pop("out", None)
    update = functools.partial(mp_adamw_update, rescale_grad=rescale_grad, **options)
    arrays = weights, grads, mean, var, weights32
    return _each_weight(update, "multi_mp_adamw_update", arrays, out, lr=lrs, wd=wds, eta=etas)


def mp_lamb_update_phase1(
    weight: NDArray, grad: NDArray, mean: NDArray, var: NDArray, weight32: NDArray, *args: Any, **options: Any
) -> Any:
    """``lamb_update_phase1`` of a float32 copy of the weight."""
    return ops.lamb_update_phase1(weight32, grad.astype(weight32.dtype, copy=False), mean, var, *args, **options)


def mp_lamb_update_phase2(
    weight: NDArray, g: NDArray, r1: NDArray, r2: NDArray, weight32: NDArray, *args: Any, **options: Any
) -> Any:
    """``lamb_update_phase2`` in the manner of ``mp_sgd_update``."""
    return _through(ops.lamb_update_phase2, weight, g, weight32, r1, r2, *args, **options)


def _lamb_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    lr: float,
    lower_bound: float = -1,
    upper_bound: float = -1,
    out: Any = None,
    **options: Any,
) -> Any:
    direction = ops.lamb_update_phase1(weight, grad, mean, var, **options)
    norms = ops.norm(weight), ops.norm(direction)
    return ops.lamb_update_phase2(weight, direction, *norms, lr, lower_bound, upper_bound, out=out)


def multi_lamb_update(
    weights: Any, grads: Any, mean: Any, var: Any, step_count: Any, lrs: Any, wds: Any, out: Any = None, **options: Any
) -> Any:
    """Both phases of LAMB, for lists of weights, states and numbers."""
    update = functools.partial(_lamb_update, **_common(options, weights, "multi_lamb_update"))
    return _each_weight(update, "multi_lamb_update", (weights, grads, mean, var), out, t=step_count, lr=lrs, wd=wds)


def multi_mp_lamb_update(
    weights: Any,
    grads: Any,
    mean: Any,
    var: Any,
    weights32: Any,
    step_count: Any,
    lrs: Any,
    wds: Any,
    out: Any = None,
    **options: Any,
) -> Any:
    """``multi_lamb_update`` in the manner of ``mp_sgd_update``."""
    update = functools.partial(_through, _lamb_update, **_common(options, weights, "multi_mp_lamb_update"))
    arrays = weights, grads, weights32, mean, var
    return _each_weight(update, "multi_mp_lamb_update", arrays, out, t=step_count, lr=lrs, wd=wds)


def _check_count(arrays: Sequence[NDArray], num_arrays: int, caller: str) -> None:
    if len(arrays) != num_arrays:
        raise BadValue(f"num_arrays is {num_arrays}, but it was given {len(arrays)}", caller)


def multi_sum_sq(*data: NDArray, num_arrays: int, out: Any = None) -> Any:
    """A float32 vector with each array's sum of squares."""
    _check_count(data, num_arrays, "multi_sum_sq")
    return ops.concat(*(x.astype("float32", copy=False).square().sum() for x in data), dim=0, out=out)


def multi_all_finite(*data: NDArray, num_arrays: int = 1, init_output: bool = True, out: Any = None) -> Any:
    """A float32 1 if every element is finite, and else 0. Without ``init_output``, a 0 in ``out`` stays."""
    _check_count(data, num_arrays, "multi_all_finite")
    return _given(INTERNAL["multi_all_finite"](*data) * (1 if init_output or out is None else out), out)


def all_finite(data: NDArray, init_output: bool = True, out: Any = None) -> Any:
    """``multi_all_finite`` of one array."""
    return multi_all_finite(data, init_output=init_output, out=out)


def reset_arrays(*data: NDArray, num_arrays: int) -> None:
    """Fill arrays with zeros."""
    _check_count(data, num_arrays, "reset_arrays")
    for x in data:
        x[:] = 0


__all__ = [
    *("all_finite", "multi_all_finite", "multi_sum_sq", "reset_arrays"),
    *("mp_lamb_update_phase1", "mp_lamb_update_phase2", "mp_nag_mom_update", "mp_sgd_mom_update", "mp_sgd_update"),
    *("multi_mp_sgd_mom_update", "multi_mp_sgd_update", "multi_sgd_mom_update", "multi_sgd_update"),
    *("preloaded_multi_mp_sgd_mom_update", "preloaded_multi_mp_sgd_update"),
    *("preloaded_multi_sgd_mom_update", "preloaded_multi_sgd_update"),
]
