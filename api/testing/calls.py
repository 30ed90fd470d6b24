"""Making an operator's sample calls, forward and backward."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from gradloom import autograd
from gradloom.ops import NDArray, ops
from gradloom.ops.core import Call, Fixed, Op
from gradloom.ops.random import keys as random_keys

Values = npt.NDArray[Any]
Function = Callable[..., Any]


def listed(result: Any) -> list[NDArray]:
    """An operator's result as a list of arrays."""
    return list(result) if isinstance(result, list | tuple) else [result]


def variable(values: Values, grad_req: str = "write") -> NDArray:
    """An array with a gradient attached."""
    array = to_array(values)
    array.attach_grad(grad_req)
    return array


def float_outputs(function: Function, arrays: Sequence[NDArray], training: bool) -> list[NDArray]:
    """Those of a recorded call."""
    with autograd.record(training):
        return [y for y in listed(function(*arrays)) if y.spec.dtype.kind == "f"]


def gradients_from(
    outputs: Sequence[NDArray],
    arrays: Sequence[NDArray],
    heads: Sequence[NDArray],
    training: bool,
    create_graph: bool,
    retain_graph: bool = False,
) -> list[NDArray]:
    """Those of some arrays, for a head gradient of each output. An array that the outputs ignore gets zeros."""
    with autograd.record(training):
        pairs = [(y, g.astype(y.dtype, copy=False)) for y, g in zip(outputs, heads, strict=True) if y._node]
        pairs += [(ops._constant(x), ops.zeros_like(x.detach())) for x in arrays]
    return autograd.grad(
        [y for y, _ in pairs], arrays, [g for _, g in pairs], retain_graph or create_graph, create_graph
    )


def pull_back(
    function: Function, arrays: Sequence[NDArray], heads: Sequence[NDArray], training: bool, create_graph: bool = False
) -> list[NDArray]:
    """The gradients of a function's float outputs."""
    return gradients_from(float_outputs(function, arrays, training), arrays, heads, training, create_graph)


def substituted(call: Call, change: Callable[[Values, bool], Any]) -> Call:
    """A call with ``change(values, is_differentiable)`` in place of each array, in order."""

    def convert(value: Any) -> Any:
        if isinstance(value, Fixed):
            return change(np.asarray(value.values), False)
        return change(value, value.dtype.kind == "f") if isinstance(value, np.ndarray) else value

    return Call(*map(convert, call.args), **{name: convert(value) for name, value in call.kwargs.items()})


def arrays_of(call: Call, differentiable_only: bool = False) -> list[Values]:
    """A call's arrays, in order."""
    found: list[Values] = []
    substituted(call, lambda values, smooth: found.append(values) if smooth or not differentiable_only else None)
    return found


def to_array(values: Values) -> NDArray:
    """An array with a NumPy array's dtype, on the current device."""
    return ops._array(values, dtype=values.dtype)


def invoke(op: Op, call: Call, arrays: Sequence[Any] | None = None, training: bool = False, **more: Any) -> list[Any]:
    """Make a call with the same random numbers each time, on its own arrays or on the given ones."""
    given = iter(map(to_array, arrays_of(call)) if arrays is None else arrays)
    actual = substituted(call, lambda values, smooth: next(given))
    with random_keys.seeded(0), autograd.train_mode() if training else autograd.predict_mode():
        return listed(op(*actual.args, **actual.kwargs, **more))


def as_function(op: Op, call: Call) -> Callable[..., list[Any]]:
    """A call as a function of its differentiable arrays."""

    def function(*variables: NDArray) -> list[Any]:
        given = iter(variables)
        arrays: list[NDArray] = []
        substituted(call, lambda values, smooth: arrays.append(next(given) if smooth else to_array(values)))
        return invoke(op, call, arrays, autograd.is_training())

    return function


def gradients_of(op: Op, call: Call, points: Sequence[Values], training: bool) -> tuple[list[Values], list[Values]]:
    """Head gradients, and the gradients that they give."""
    rng, function = np.random.default_rng(0), as_function(op, call)
    with autograd.pause(training):
        outputs = [y for y in function(*map(to_array, points)) if y.spec.dtype.kind == "f"]
    heads = [np.asarray(rng.integers(-8, 9, y.shape) / 4, y.dtype) for y in outputs]
    found = pull_back(function, [variable(x) for x in points], [to_array(head) for head in heads], training)
    return heads, [g.asnumpy() for g in found]


def values_of(x: object) -> npt.NDArray[Any]:
    """Anything as a NumPy array. Unlike ``numpy.asarray``, it takes an array that is being recorded."""
    return x.asnumpy() if isinstance(x, NDArray) else np.asarray(x)
