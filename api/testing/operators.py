"""``check_op``: all the properties of one operator, with calls and a reference found for it if it has none."""

import functools
import inspect
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom.autograd.derive.scalar_operators import Derived
from gradloom.autograd.derive.user_kernel import UserKernel
from gradloom.engine.errors import BadType, MXNetError
from gradloom.ops.core import NO_GRADIENT, Call, Draw, Fixed, NDArray, Op, Real
from gradloom.ops.core.sampling import Sampler
from gradloom.ops.random import keys as random_keys

from .calls import invoke, listed
from .properties import Properties
from .references import assert_close, judge
from .strategies import search

# Where an operator does not say, the first of these in which it is finite.
_DOMAINS = [Real(low, high, ()) for low, high in ((-3, 3), (0.1, 3), (0.1, 0.9), (1.1, 3))]


def check_op(
    op: Any,
    reference: Callable[..., Any] | None = None,
    *,
    sample: Sampler | Call | Sequence[Any] | None = None,
    order: int | None = None,
    dtypes: Sequence[Any] | None = None,
    examples: int = 25,
    seed: int = 0,
) -> None:
    """Run the library's own suite on an operator, and raise ``AssertionError`` for the smallest call that fails.

    reference: the same function in NumPy. An ``elementwise`` operator's is by default its own Python function.
    sample: a function from a ``Draw`` to a ``Call``, one ``Call``, or a list of inputs; by default the operator's own.
    order: of the derivatives to check; by default 2, or as many as the operator was declared with.
    dtypes: to run it in, by default its first two. Derivatives are always checked in float64.
    examples: how many calls each property is tried on.
    """
    op = inspect.unwrap(op)  # nd has operators as plain functions
    if not isinstance(op, Op):
        raise BadType(f"{op!r} is not an operator; check_gradients takes any function", "check_op")
    kinds = [np.dtype(dtype) for dtype in dtypes or op.dtypes[:2]]
    order = _declared_order(op) if order is None else order
    reference = reference or (_as_python(op) if isinstance(op, Derived) else None)
    properties, given = Properties(op, reference, _sampler(op, sample)), functools.partial
    checks = [given(properties.values, dtype=dtype) for dtype in kinds]
    if order:
        checks += [given(check, order=order) for check in (properties.derivatives, properties.special_values)]
        checks.append(given(properties.requests, dtype=kinds[0]))
        checks += [given(properties.narrow_gradients)] if np.dtype("float32") in kinds else []
    checks.append(given(properties.out, dtype=kinds[0]))
    checks.append(given(properties.batching, dtype=kinds[0], with_gradients=order > 0))
    if not isinstance(op, UserKernel) or op.options["boundscheck"]:  # or else these might take the process down
        checks += [given(check, dtype=kinds[0]) for check in (properties.empty_arrays, properties.hostile_indices)]
    with random_keys.seeded(seed):  # so the user's stream does not move
        for check in checks:
            search(check, examples, seed)


def _declared_order(op: Op) -> int:
    grad = op.options["grad"] if isinstance(op, UserKernel) else getattr(op, "grad", True)
    if grad is NO_GRADIENT or not op.inputs or np.dtype("float64") not in op.dtypes:
        return 0
    return 1 if isinstance(op, UserKernel) and grad is None and op.backward else 2


def _as_python(op: Derived) -> Callable[..., None]:
    @judge
    def reference(found: Any, *args: Any, **kwargs: Any) -> None:
        results: list[Any] = listed(found)
        if results[0].dtype != np.float64:  # how much a narrower dtype loses depends on the function
            return
        named = dict(zip(op.inputs, args, strict=False)) | kwargs
        columns = dict(zip(named, np.broadcast_arrays(*named.values()), strict=True))
        for index in np.ndindex(results[0].shape):
            point = {name: float(column[index]) for name, column in columns.items()}
            try:
                expected = np.array([float(y) for y in listed(op.source(**point))])
            except (ArithmeticError, ValueError, TypeError):  # Python raises, or goes complex, where kernels give NaN
                continue
            assert_close([y[index] for y in results], expected, message=f"{op.name} differs from Python at {point}")

    return reference


def _sampler(op: Op, sample: Any) -> Sampler:
    if callable(sample):
        return sample
    if sample is not None:
        return _repeating(sample if isinstance(sample, Call) else Call(*(_as_array(x) for x in sample)))
    if "sample" in op.declared:
        return op.declared["sample"]
    if isinstance(op, Derived):
        return _first_finite(op, op.sampler)
    errors = []
    for ndim in (1, 2, 3, 4):
        try:
            return _first_finite(op, functools.partial(_alike, op, ndim))
        except (MXNetError, IndexError) as error:
            errors.append(error)
    problem = f"{op.name} takes no arrays of one shape with 1 to 4 axes, so it needs sample="
    raise BadType(problem, "check_op") from ExceptionGroup("with each number of axes", errors)


def _as_array(value: Any) -> Any:
    return np.array(value, float) if isinstance(value, list) else value


def _repeating(call: Call) -> Sampler:
    """Always the same call, with its float arrays in the dtype under test."""

    def cast(value: Any, dtype: Any) -> Any:
        if isinstance(value, Fixed):
            return Fixed(cast(np.asarray(value.values), dtype))
        if not isinstance(value, NDArray | np.ndarray):
            return value
        values = np.asarray(value)
        return values.astype(dtype) if values.dtype.kind == "f" else values

    return lambda draw: Call(
        *(cast(x, draw.dtype) for x in call.args), **{name: cast(x, draw.dtype) for name, x in call.kwargs.items()}
    )


def _alike(op: Op, ndim: int, domain: Real) -> Sampler:
    """Arrays of one shape for all the inputs."""

    def sample(draw: Draw) -> Call:
        shape = draw.shape(ndim, ndim)
        arrays = {name: draw.operand(shape, domain) for name in op.inputs}
        return Call(*(Fixed(x) if name in op.declared.get("states", ()) else x for name, x in arrays.items()))

    return sample


def _first_finite(op: Op, sampler_for: Callable[[Real], Sampler]) -> Sampler:
    for sample in map(sampler_for, _DOMAINS):
        choices = random.Random(0)
        calls = (sample(Draw(choices.randint, np.dtype("float64"), "gradients")) for _ in range(20))
        if all(np.isfinite(y.asnumpy()).all() for call in calls for y in invoke(op, call)):
            return sample
    raise AssertionError(f"{op.name} is not finite in any of the usual ranges; give it domain= or sample=")
