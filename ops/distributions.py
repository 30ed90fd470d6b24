"""Random arrays."""

from typing import Any

from gradloom.engine.devices import Context
from gradloom.engine.scalar import real

from .core import NO_GRADIENT, Array, Call, Draw, Spec, composite, dtypes, indexed, store
from .creation import requested_spec
from .movement import reshaped
from .random_bits import normal_at, random_key, uniform_at


def _float_spec(spec: Spec) -> Spec:
    if spec.dtype not in dtypes.FLOATS:
        raise TypeError(f"dtype {spec.dtype} is not supported; it takes {dtypes.names(dtypes.FLOATS)}")
    return spec.like((spec.size,))


def _uniform_element(i: int, key: int, low: float, high: float) -> float:
    value = real(low) + real(high - low) * uniform_at(key, i)
    return real(low) if value == real(high) else value  # rounding must not reach the open end


@indexed(_uniform_element, cost=0.4, grad=NO_GRADIENT)
def _uniform(key: int, low: float, high: float, *, spec: Spec) -> Spec:
    return _float_spec(spec)


@indexed(lambda i, key, loc, scale: real(loc) + real(scale) * normal_at(key, i), cost=2, grad=NO_GRADIENT)
def _normal(key: int, loc: float, scale: float, *, spec: Spec) -> Spec:
    return _float_spec(spec)


def _draw(
    primitive: Any, parameters: tuple[float, ...], shape: Any, ctx: Context | None, dtype: Any, out: Any
) -> Array:
    spec = requested_spec(shape, ctx, dtype, out)
    result = reshaped(primitive(random_key(), *parameters, spec=spec), spec.shape)
    return result if out is None else store(result, out)


def _sample(draw: Draw) -> Call:
    shape = draw.shape() if draw.purpose == "empty" else (draw.size(), 500)
    return Call(draw.number(-3, 0), draw.number(1, 3), shape, dtype=draw.dtype.name)


@composite(sample=_sample, aliases=["uniform"])
def random_uniform(
    low: float = 0, high: float = 1, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Numbers drawn evenly from ``[low, high)``."""
    return _draw(_uniform, (low, high), shape, ctx, dtype, out)


@composite(sample=_sample, aliases=["normal"])
def random_normal(
    loc: float = 0, scale: float = 1, shape: Any = None, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> Array:
    """Numbers drawn from a normal distribution with mean ``loc`` and standard deviation ``scale``."""
    if scale < 0:
        raise ValueError(f"scale must not be negative, but is {scale}")
    return _draw(_normal, (loc, scale), shape, ctx, dtype, out)
