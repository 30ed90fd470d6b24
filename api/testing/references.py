"""References say in NumPy what an operator should compute.

One takes the operator's arguments, with float data as float64. If it names them, it also gets ``training``, and
``data_dtype``, which that data really has. A result in a 64-bit or boolean dtype stands for the dtype under test.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from gradloom.ops.core import Call

from .calls import arrays_of, substituted, values_of

# Relative to each element, and to the largest in the array.
TOLERANCES = {"float64": (1e-10, 1e-12), "float32": (1e-5, 2e-6), "float16": (4e-3, 2e-3)}


def assert_close(actual: Any, expected: Any, dtype: Any = None, message: str = "", each_alone: bool = False) -> None:
    """Same shape, and the same values within the tolerance of the actual array's dtype.

    With ``each_alone``, every element is held to its own size, however small. That suits results that are no sums.
    """
    actual, expected = values_of(actual), values_of(expected)
    np.testing.assert_equal(actual.shape, expected.shape, f"the shapes differ. {message}")
    if actual.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, message)
        return
    relative, overall = TOLERANCES[np.dtype(dtype or actual.dtype).name]
    with np.errstate(over="ignore"):
        expected = expected.astype(actual.dtype).astype("float64")
    scale = min(np.max(np.abs(expected), initial=1.0, where=np.isfinite(expected)), 1e3)
    absolute = float(np.finfo(actual.dtype).tiny) if each_alone else overall * scale
    np.testing.assert_allclose(actual.astype("float64"), expected, relative, absolute, err_msg=message)


def judge(check: Any) -> Any:
    """Marks a reference for results that are random or not unique: it gets them first, and makes its own assertions."""
    check.is_judge = True
    return check


def is_judge(reference: Any) -> bool:
    """Whether ``judge`` has marked it."""
    return getattr(reference, "is_judge", False)


def defined_gradient(definition: Callable[..., Any]) -> Callable[[Any], Any]:
    """Marks a reference whose gradient is defined and not derived. ``definition(head, *arguments)`` gives them all."""

    def mark(reference: Any) -> Any:
        reference.gradient = definition
        return reference

    return mark


def call_reference(function: Callable[..., Any], call: Call, training: bool, *first: Any) -> Any:
    """A reference's result for a call, after any arguments that come first."""
    wide = substituted(call, lambda values, smooth: values.astype("float64") if smooth else values.copy())
    offered = {"training": training, "data_dtype": next((x.dtype for x in arrays_of(call, True)), None)}
    named = inspect.signature(function).parameters if inspect.isfunction(function) else ()
    with np.errstate(all="ignore"):
        return function(*first, *wide.args, **wide.kwargs, **{k: v for k, v in offered.items() if k in named})
