"""Checks derivatives of any order against finite differences, in float64."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from gradloom import autograd
from gradloom.engine.errors import BadType
from gradloom.ops import NDArray, ops
from gradloom.ops.core import Fixed
from gradloom.ops.random import keys as random_keys

Values = npt.NDArray[Any]
Function = Callable[..., Any]

# A kink may lie within one step of a point, but hardly within both.
_STEPS = (1e-6, 1e-7)
_RELATIVE_ERROR = 1e-6
_ROUNDING = 1e-14
_MOST_SHOWN = 64  # elements of a gradient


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


def check_gradients(
    function: Function, *inputs: Any, order: int = 2, training: bool = True, seed: int = 0, examples: int = 25
) -> None:
    """Raise ``AssertionError`` unless a function's derivatives up to an order match finite differences at the inputs.

    The function takes float64 arrays and returns an array or a list of them. It sees the same random numbers at each
    call. An input is an array, a list, or a Hypothesis strategy for one or for a tuple of them, of which ``examples``
    are tried. ``Fixed`` inputs and integer NDArrays keep their dtype and are not differentiated.
    """
    if any(hasattr(x, "flatmap") for x in inputs):
        from .strategies import for_inputs

        return for_inputs(
            lambda *drawn: check_gradients(function, *drawn, order=order, training=training, seed=seed),
            inputs,
            examples,
            seed,
        )
    given = [_as_input(x) for x in inputs]
    if all(isinstance(x, Fixed) for x in given):
        raise BadType("there is no input to differentiate", "check_gradients")

    def fault_at(inputs: Sequence[Values | Fixed]) -> _Fault | None:
        points = [x for x in inputs if not isinstance(x, Fixed)]
        return _first_fault(_closed(function, inputs, seed), points, order, training, np.random.default_rng(seed))

    if fault := fault_at(given):
        while smaller := _smaller(given, fault, fault_at):
            given, fault = smaller
        raise AssertionError(fault.report(given))


def _as_input(value: Any) -> Values | Fixed:
    if isinstance(value, Fixed):
        return Fixed(np.asarray(value.values))
    if isinstance(value, NDArray) and value.spec.dtype.kind != "f":
        return Fixed(value.asnumpy())
    return np.array(np.asarray(value), np.float64)


def _closed(function: Function, inputs: Sequence[Values | Fixed], seed: int) -> Function:
    """A function of the inputs that are not fixed, which always draws the same random numbers."""

    def closed(*arrays: NDArray) -> list[NDArray]:
        free = iter(arrays)
        actual = [ops._array(x.values, dtype=x.values.dtype) if isinstance(x, Fixed) else next(free) for x in inputs]
        with random_keys.seeded(seed):
            results = listed(function(*actual))
        for y in results:
            if not isinstance(y, NDArray):
                raise BadType(f"the function must return NDArrays, not {type(y).__name__}", "check_gradients")
        return results

    return closed


class Probe:
    """Measures one order. The function's outputs are weighted by random heads and summed."""

    def __init__(self, function: Function, points: list[Values], training: bool, rng: np.random.Generator) -> None:
        self.function, self.points, self.training = function, points, training
        self.values = self.evaluate(points)
        self.heads = [np.asarray(rng.standard_normal(y.shape)) for y in self.values]

    def evaluate(self, points: Sequence[Values]) -> list[Values]:
        return [y.asnumpy() for y in _outputs(self.function, [variable(np.asarray(x)) for x in points], self.training)]

    def gradients(self, scale: float, create_graph: bool) -> list[Values]:
        seeds = [ops._array(scale * head, dtype="float64") for head in self.heads]
        arrays = [variable(x) for x in self.points]
        return [g.asnumpy() for g in pull_back(self.function, arrays, seeds, self.training, create_graph)]

    def slope(self, position: int, direction: Values, step: float = _STEPS[0]) -> tuple[float, float]:
        """Along a direction, with the rounding error that it may hold."""
        ends = [
            self.evaluate([x + sign * step * direction if i == position else x for i, x in enumerate(self.points)])
            for sign in (1, -1)
        ]
        triples = list(zip(self.heads, *ends, strict=True))
        size = sum(float(np.sum(np.abs(head) * (1 + np.abs(above)))) for head, above, _ in triples)
        rise = sum(float(np.sum(head * (above - below))) for head, above, below in triples)
        return rise / (2 * step), _ROUNDING * size / step


class _Fault:
    """A gradient that is wrong along a direction."""

    def __init__(self, probe: Probe, level: int, position: int, found: Values, direction: Values) -> None:
        self.probe, self.level, self.position, self.found, self.direction = probe, level, position, found, direction
        self.kind = level, position, all(np.isfinite(y).all() for y in probe.values), bool(np.isfinite(found).all())

    def along(self, places: range, weights: Any) -> Values:
        """A direction in which only some elements move."""
        direction = np.zeros(self.found.size)
        direction[places] = weights
        return direction.reshape(self.found.shape)

    def error(self, places: range) -> float:
        weights = self.direction.ravel()[places]
        measured = self.probe.slope(self.position, self.along(places, weights))[0]
        return np.nan_to_num(abs(measured - self.found.ravel()[places] @ weights), nan=np.inf)

    def report(self, inputs: Sequence[Values | Fixed]) -> str:
        """The inputs and both gradients. Each element costs two calls, so a large gradient is narrowed by halving."""
        names = [f"input {i}" for i, x in enumerate(inputs) if not isinstance(x, Fixed)]
        name = names[self.position] if self.position < len(names) else "a head gradient"
        places = range(self.found.size)
        while len(places) > _MOST_SHOWN:
            places = max(places[: len(places) // 2], places[len(places) // 2 :], key=self.error)
        is_whole, is_wide = len(places) == self.found.size, all(y.dtype == np.float64 for y in self.probe.values)
        expected = [self.probe.slope(self.position, self.along(range(i, i + 1), 1))[0] for i in places]
        shape = self.found.shape if is_whole else (len(places),)
        lines = [
            f"the derivative of order {self.level} with respect to {name} is wrong at",
            *(f"input {i}: {getattr(x, 'values', x)}" for i, x in enumerate(inputs)),
            f"with the head gradients {', '.join(map(str, self.probe.heads))}",
            *([] if self.kind[2] else ["The function is not finite there, so that may be outside its domain."]),
            *([] if is_wide else ["A result is not float64, so the finite differences may be the ones that are off."]),
            *([] if is_whole else [f"These are the elements {places.start} to {places.stop - 1}, in C order."]),
            f"expected: {np.reshape(expected, shape)}",
            f"found:    {self.found.ravel()[places].reshape(shape)}",
        ]
        return "\n".join(lines)


def _first_fault(
    function: Function, points: list[Values], order: int, training: bool, rng: np.random.Generator
) -> _Fault | None:
    for level in range(1, order + 1):
        probe = Probe(function, points, training, rng)
        kinds = probe.gradients(1, False), probe.gradients(1, True), probe.gradients(0, False)
        for position, (g, recorded, idle) in enumerate(zip(*kinds, strict=True)):
            direction = np.asarray(rng.choice([-1, 1], g.shape) * rng.uniform(0.5, 1, g.shape))
            claimed, allowed = np.sum(g * direction), _RELATIVE_ERROR * np.sum(np.abs(g * direction))
            slopes = (probe.slope(position, direction, step) for step in _STEPS)
            if not any(abs(measured - claimed) <= allowed + rounding < np.inf for measured, rounding in slopes):
                return _Fault(probe, level, position, g, direction)
            where = f"the derivative of order {level} with respect to input {position}"
            scale = 1 + np.max(np.abs(g), initial=0)
            np.testing.assert_allclose(recorded, g, 1e-9, 1e-11 * scale, err_msg=f"create_graph changes {where}")
            np.testing.assert_array_equal(idle, np.zeros_like(g), f"{where} is not 0 for a zero head gradient")
        function, points = derivative_of(function, len(points), training), [*points, *probe.heads]
    return None


def derivative_of(function: Function, count: int, training: bool) -> Function:
    """The gradients as a function of the inputs and the head gradients."""
    return lambda *arrays: pull_back(function, arrays[:count], arrays[count:], training, create_graph=True)


def _smaller(inputs: Sequence[Values | Fixed], fault: _Fault, fault_at: Function) -> tuple[list[Any], _Fault] | None:
    """A part of the inputs that has the same kind of fault."""
    for half in _halves(inputs):
        with contextlib.suppress(Exception):  # the function need not take other shapes
            if (found := fault_at(half)) and found.kind == fault.kind:
                return half, found
    return None


def _halves(inputs: Sequence[Values | Fixed]) -> Iterator[list[Any]]:
    """Axes of one size are cut together, so that the inputs still fit one another."""
    plain = [x.values if isinstance(x, Fixed) else x for x in inputs]
    for size in sorted({size for x in plain for size in x.shape if size > 1}, reverse=True):
        for part in (slice(size // 2), slice(size // 2, size)):
            cut = [np.array(x[tuple(part if n == size else slice(n) for n in x.shape)]) for x in plain]
            yield [Fixed(y) if isinstance(x, Fixed) else y for x, y in zip(inputs, cut, strict=True)]
