"""Checks derivatives of any order against finite differences, in float64."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from gradloom import autograd
from gradloom.ops import NDArray, ops

Values = npt.NDArray[Any]
Function = Callable[..., Any]

# A kink may lie within one step of a point, but hardly within both.
_STEPS = (1e-6, 1e-7)
_RELATIVE_ERROR = 1e-6
_ROUNDING = 1e-14


def listed(result: Any) -> list[NDArray]:
    """An operator's result as a list of arrays."""
    return list(result) if isinstance(result, list | tuple) else [result]


def variable(values: Values, grad_req: str = "write") -> NDArray:
    """An array with a gradient attached."""
    array = ops._array(values, dtype=values.dtype)
    array.attach_grad(grad_req)
    return array


def _outputs(function: Function, arrays: Sequence[NDArray], training: bool) -> list[NDArray]:
    with autograd.record(training):
        return [y for y in listed(function(*arrays)) if y.spec.dtype.kind == "f"]


def pull_back(
    function: Function, arrays: Sequence[NDArray], heads: Sequence[NDArray], training: bool, create_graph: bool = False
) -> list[NDArray]:
    """The gradients of a function's float outputs for some head gradients. An input that it ignores gets zeros."""
    with autograd.record(training):
        outputs = _outputs(function, arrays, training)
        pairs = [(y, g.astype(y.dtype, copy=False)) for y, g in zip(outputs, heads, strict=True) if y._node]
        pairs += [(ops._constant(x), ops.zeros_like(x.detach())) for x in arrays]
    return autograd.grad([y for y, _ in pairs], arrays, [g for _, g in pairs], create_graph=create_graph)


def check_gradients(function: Function, *inputs: Any, order: int = 2, training: bool = True, seed: int = 0) -> None:
    """Raise ``AssertionError`` unless a function's derivatives up to an order match finite differences at the inputs.

    The function takes arrays and returns an array or a list of them.
    """
    rng, points = np.random.default_rng(seed), [np.array(x, np.float64) for x in inputs]
    for level in range(1, order + 1):
        shapes = [y.shape for y in _outputs(function, [variable(x) for x in points], training)]
        heads = [np.asarray(rng.standard_normal(shape)) for shape in shapes]
        _check_order(function, points, heads, training, rng, level)
        if level < order:
            function, points = _derivative(function, len(points), training), [*points, *heads]


def _derivative(function: Function, count: int, training: bool) -> Function:
    """The gradients as a function of the inputs and the head gradients."""
    return lambda *arrays: pull_back(function, arrays[:count], arrays[count:], training, create_graph=True)


def _check_order(
    function: Function, points: list[Values], heads: list[Values], training: bool, rng: np.random.Generator, level: int
) -> None:
    def gradients(scale: float, create_graph: bool) -> list[Values]:
        seeds = [ops._array(scale * head, dtype="float64") for head in heads]
        return [g.asnumpy() for g in pull_back(function, [variable(x) for x in points], seeds, training, create_graph)]

    def slope(position: int, direction: Values, step: float) -> tuple[float, float]:
        """Along a direction, with the rounding error that it may hold."""
        ends = []
        for sign in (1, -1):
            moved = [x + sign * step * direction if i == position else x for i, x in enumerate(points)]
            ends.append([y.asnumpy() for y in _outputs(function, [variable(np.asarray(x)) for x in moved], training)])
        triples = list(zip(heads, *ends, strict=True))
        size = sum(float(np.sum(np.abs(head) * (1 + np.abs(above)))) for head, above, _ in triples)
        return sum(float(np.sum(head * (above - below))) for head, above, below in triples) / (
            2 * step
        ), _ROUNDING * size / step

    found = gradients(1, False)
    for position, (g, recorded, idle) in enumerate(zip(found, gradients(1, True), gradients(0, False), strict=True)):
        where = f"the derivative of order {level} with respect to input {position}"
        direction = rng.choice([-1, 1], g.shape) * rng.uniform(0.5, 1, g.shape)
        claimed, allowed = np.sum(g * direction), _RELATIVE_ERROR * np.sum(np.abs(g * direction))
        slopes = (slope(position, direction, step) for step in _STEPS)
        if not any(abs(measured - claimed) <= allowed + rounding for measured, rounding in slopes):
            units = np.eye(g.size).reshape(-1, *g.shape)
            expected = np.reshape([slope(position, unit, _STEPS[0])[0] for unit in units], g.shape)
            raise AssertionError(f"{where} is wrong at\n{points[position]}\nexpected:\n{expected}\nfound:\n{g}")
        scale = 1 + np.max(np.abs(g), initial=0)
        np.testing.assert_allclose(recorded, g, 1e-9, 1e-11 * scale, err_msg=f"create_graph changes {where}")
        np.testing.assert_array_equal(idle, np.zeros_like(g), f"{where} is not 0 for a zero head gradient")
