"""Generating an operator's calls with Hypothesis, and making them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies

from gradloom import autograd
from gradloom.ops import NDArray, ops, random_bits
from gradloom.ops.core import Call, Draw, Fixed, Op

from .gradients import Values, listed


@strategies.composite
def calls(draw: Any, op: Op, dtype: Any = "float32", purpose: str = "values") -> Call:
    """Valid calls of an operator, from its declaration. See ``Draw`` for the purposes."""
    return op.declared["sample"](Draw(lambda low, high: draw(strategies.integers(low, high)), np.dtype(dtype), purpose))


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
    random_bits.seed(0)
    with autograd.train_mode() if training else autograd.predict_mode():
        return listed(op(*actual.args, **actual.kwargs, **more))


def as_function(op: Op, call: Call) -> Callable[..., list[Any]]:
    """A call as a function of its differentiable arrays."""

    def function(*variables: NDArray) -> list[Any]:
        given = iter(variables)
        arrays: list[NDArray] = []
        substituted(call, lambda values, smooth: arrays.append(next(given) if smooth else to_array(values)))
        return invoke(op, call, arrays, autograd.is_training())

    return function
