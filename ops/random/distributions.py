"""Random arrays. Each distribution comes with numbers for parameters, in the image of an array, and with arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom.engine.devices import Context
from gradloom.engine.errors import BadValue
from gradloom.engine.launch import DType, Fault, Launch, Number, Slot, Write
from gradloom.engine.scalar import real
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Fixed, Op, Spec, dtypes, ops, state, store
from gradloom.ops.core.batching import as_larger_draw
from gradloom.ops.core.sampling import Sampler
from gradloom.ops.core.spec import as_shape
from gradloom.ops.families import composite, kernel
from gradloom.ops.shape.creation import requested_spec

from .keys import random_key
from .laws import LAWS


def _put(out: Any, i: int, key: int, first: float, second: float, draw: Callable[..., float], is_open: bool) -> None:
    out[i] = draw(key, i, first, second)
    if is_open and out[i] >= real(second):  # rounding must not reach the end of the interval
        out[i] = real(first)


def _fill(start: int, stop: int, out: Any, key: int, first: float, second: float, draw: Any, is_open: bool) -> None:
    for i in range(start, stop):
        _put(out, i, key, first, second, draw, is_open)


def _fill_rows(
    start: int,
    stop: int,
    out: Any,
    key: int,
    first: Any,
    second: Any,
    draw: Any,
    is_open: bool,
    allows: Any,
    largest: float,
    fault: Any,
) -> None:
    width = len(out) // len(first)
    for row in range(start // width, (stop - 1) // width + 1):
        a, b = first[row], second[row]
        if allows(a, b) and max(abs(a), abs(b)) <= largest:
            for i in range(max(start, row * width), min(stop, (row + 1) * width)):
                _put(out, i, key, a, b, draw, is_open)
        else:
            fault[0], fault[1], fault[2] = 1, a, b


def _largest_parameter(law: str, dtype: DType) -> float:
    """A uniform number that overflowed would be put back in its interval, where nobody would notice it."""
    return float(np.finfo(dtype).max) if law == "uniform" and dtype.kind == "f" else math.inf


def _lower_draw(key: Number, first: Any, second: Any, out: Slot, *, law: str, spec: Spec, operator: str) -> Launch:
    draw, allows, complaint, cost, rejects = LAWS[law]
    options: dict[str, Any] = {"over": out.size, "cost": cost, "real": dtypes.FLOAT64 if rejects else out.dtype}
    if isinstance(first, Slot):
        arguments = first.flat, second.flat, draw, law == "uniform", allows, _largest_parameter(law, out.dtype)
        return Launch(_fill_rows, Write(out.flat), key, *arguments, Fault(BadValue, complaint, operator), **options)
    return Launch(_fill, Write(out.flat), key, first, second, draw, law == "uniform", **options)


@kernel(_lower_draw, grad=NO_GRADIENT, takes_half=True, batch=as_larger_draw)
def _draw(key: int, first: float, second: float, *, law: str, spec: Spec, operator: str) -> Spec:
    """The parameters are both numbers, or both float64 arrays with an element for each row of the result."""
    if spec.dtype not in dtypes.FLOATS:
        raise TypeError(f"dtype {spec.dtype} is not supported; it takes {dtypes.names(dtypes.FLOATS)}")
    return spec


def _drawn(law: str, first: Any, second: Any, spec: Spec, out: Any = None) -> Array:
    for value in (first, second):
        if not isinstance(value, dtypes.REAL):
            raise TypeError(f"a parameter must be a number, not {type(value).__name__}; sample_{law} takes arrays")
    pair = float(first), float(second)
    if not LAWS[law].allows(*pair) or max(map(abs, pair)) > _largest_parameter(law, spec.dtype):
        raise ValueError(LAWS[law].complaint.format(first, second))
    result = _draw(random_key(), *pair, law=law, spec=spec, operator=state.operator)
    return result if out is None else store(result, out)


def _drawn_for_each(law: str, first: Array, second: Array, shape: Any, dtype: Any, out: Any) -> Array:
    if first.shape != second.shape:
        raise ValueError(f"the parameters must have one shape, not {first.shape} and {second.shape}")
    sizes = first.shape + (() if shape is None else as_shape(shape))
    spec = requested_spec(sizes, first.context, dtype, out)
    parameters = (ops.cast(x, dtypes.FLOAT64) for x in (first, second))
    result = _draw(random_key(), *parameters, law=law, spec=spec, operator=state.operator)
    return result if out is None else store(result, out)


_RANGES: dict[str, list[tuple[float, float]]] = {
    "uniform": [(-3, 0), (1, 3)],
    "normal": [(-3, 3), (1, 3)],
    "exponential": [(0.2, 3)],
    "gamma": [(0.5, 4), (0.5, 3)],
    "poisson": [(0.5, 30)],
    "negative_binomial": [(1, 8), (0.2, 0.9)],
    "generalized_negative_binomial": [(0.5, 20), (0, 1)],
}


def _sampler(law: str, form: str = "numbers") -> Sampler:
    def sample(draw: Draw) -> Call:
        shape = draw.shape(2, 3) if draw.purpose == "empty" else (draw.size(), 500)
        if form == "arrays":
            arrays = [Fixed(draw.array(shape[:-1], *bounds)) for bounds in _RANGES[law]]
            return Call(*arrays, shape=shape[-1], dtype=draw.dtype.name)
        numbers = [draw.number(*bounds) for bounds in _RANGES[law]]
        if law == "negative_binomial":
            numbers[0] = math.ceil(numbers[0])
        return (
            Call(draw.array(shape), *numbers) if form == "like" else Call(*numbers, shape=shape, dtype=draw.dtype.name)
        )

    return sample


def _distribution(*kind: str, aliases: Sequence[str] = ()) -> Callable[[Callable[..., Array]], Op]:
    return composite(sample=_sampler(*kind), aliases=aliases, draws=True)


@_distribution("uniform", aliases=["uniform"])
def random_uniform(
    low: float = 0, high: float = 1, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Numbers drawn evenly from ``[low, high)``."""
    return _drawn("uniform", low, high, requested_spec(shape, ctx, dtype, out), out)


@_distribution("uniform", "like")
def random_uniform_like(data: Array, low: float = 0, high: float = 1) -> Array:
    """``random_uniform`` with an array's shape, dtype and device."""
    return _drawn("uniform", low, high, data.spec)


@_distribution("uniform", "arrays")
def sample_uniform(low: Array, high: Array, shape: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """Numbers drawn evenly from ``[low, high)``, in ``shape`` for each pair of elements."""
    return _drawn_for_each("uniform", low, high, shape, dtype, out)


@_distribution("normal", aliases=["normal"])
def random_normal(
    loc: float = 0, scale: float = 1, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Normal numbers with mean ``loc`` and standard deviation ``scale``."""
    return _drawn("normal", loc, scale, requested_spec(shape, ctx, dtype, out), out)


@_distribution("normal", "like")
def random_normal_like(data: Array, loc: float = 0, scale: float = 1) -> Array:
    """``random_normal`` with an array's shape, dtype and device."""
    return _drawn("normal", loc, scale, data.spec)


@_distribution("normal", "arrays")
def sample_normal(mu: Array, sigma: Array, shape: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """Normal numbers with mean ``mu`` and standard deviation ``sigma``, in ``shape`` for each pair of elements."""
    return _drawn_for_each("normal", mu, sigma, shape, dtype, out)


@_distribution("exponential")
def random_exponential(
    lam: float = 1, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Exponential numbers with mean ``1 / lam``."""
    return _drawn("exponential", lam, 0, requested_spec(shape, ctx, dtype, out), out)


@_distribution("exponential", "like")
def random_exponential_like(data: Array, lam: float = 1) -> Array:
    """``random_exponential`` with an array's shape, dtype and device."""
    return _drawn("exponential", lam, 0, data.spec)


@_distribution("exponential", "arrays")
def sample_exponential(lam: Array, shape: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """Exponential numbers with mean ``1 / lam``, in ``shape`` for each element."""
    return _drawn_for_each("exponential", lam, lam, shape, dtype, out)


@_distribution("gamma")
def random_gamma(
    alpha: float = 1, beta: float = 1, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Gamma numbers with shape parameter ``alpha`` and scale ``beta``."""
    return _drawn("gamma", alpha, beta, requested_spec(shape, ctx, dtype, out), out)


@_distribution("gamma", "like")
def random_gamma_like(data: Array, alpha: float = 1, beta: float = 1) -> Array:
    """``random_gamma`` with an array's shape, dtype and device."""
    return _drawn("gamma", alpha, beta, data.spec)


@_distribution("gamma", "arrays")
def sample_gamma(alpha: Array, beta: Array, shape: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """Gamma numbers with shape parameter ``alpha`` and scale ``beta``, in ``shape`` for each pair of elements."""
    return _drawn_for_each("gamma", alpha, beta, shape, dtype, out)


@_distribution("poisson")
def random_poisson(
    lam: float = 1, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Poisson counts with mean ``lam``."""
    return _drawn("poisson", lam, 0, requested_spec(shape, ctx, dtype, out), out)


@_distribution("poisson", "like")
def random_poisson_like(data: Array, lam: float = 1) -> Array:
    """``random_poisson`` with an array's shape, dtype and device."""
    return _drawn("poisson", lam, 0, data.spec)


@_distribution("poisson", "arrays")
def sample_poisson(lam: Array, shape: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """Poisson counts with mean ``lam``, in ``shape`` for each element."""
    return _drawn_for_each("poisson", lam, lam, shape, dtype, out)


@_distribution("negative_binomial")
def random_negative_binomial(
    k: float = 1, p: float = 1, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Counts of failures before the ``k``-th success, whose chance is ``p``."""
    return _drawn("negative_binomial", k, p, requested_spec(shape, ctx, dtype, out), out)


@_distribution("negative_binomial", "like")
def random_negative_binomial_like(data: Array, k: float = 1, p: float = 1) -> Array:
    """``random_negative_binomial`` with an array's shape, dtype and device."""
    return _drawn("negative_binomial", k, p, data.spec)


@_distribution("negative_binomial", "arrays")
def sample_negative_binomial(k: Array, p: Array, shape: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """Counts of failures before the ``k``-th success, whose chance is ``p``, in ``shape`` for each pair of elements."""
    return _drawn_for_each("negative_binomial", k, p, shape, dtype, out)


@_distribution("generalized_negative_binomial")
def random_generalized_negative_binomial(
    mu: float = 1, alpha: float = 1, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Counts with mean ``mu`` and variance ``mu + alpha * mu**2``."""
    return _drawn("generalized_negative_binomial", mu, alpha, requested_spec(shape, ctx, dtype, out), out)


@_distribution("generalized_negative_binomial", "like")
def random_generalized_negative_binomial_like(data: Array, mu: float = 1, alpha: float = 1) -> Array:
    """``random_generalized_negative_binomial`` with an array's shape, dtype and device."""
    return _drawn("generalized_negative_binomial", mu, alpha, data.spec)


@_distribution("generalized_negative_binomial", "arrays")
def sample_generalized_negative_binomial(
    mu: Array, alpha: Array, shape: Any = None, dtype: Any = None, out: Any = None
) -> Array:
    """Counts with mean ``mu`` and variance ``mu + alpha * mu**2``, in ``shape`` for each pair of elements."""
    return _drawn_for_each("generalized_negative_binomial", mu, alpha, shape, dtype, out)
