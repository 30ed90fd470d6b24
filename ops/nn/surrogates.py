"""Operators whose gradient is not their derivative, so that training can pass through them or be turned round."""

from gradloom.ops.core import Array, Call
from gradloom.ops.families import composite, elementwise
from gradloom.ops.math.functions import round_, sign
from gradloom.ops.shape.creation import sample_any


@elementwise(grad=(None, lambda g, factor: g * factor, None))
def _credited(value: float, source: float, factor: float) -> float:
    """``value``, whose gradient goes to ``source``, times a factor."""
    return value


@composite(sample=sample_any)
def contrib_round_ste(data: Array) -> Array:
    """``round``, through which the gradient passes unchanged."""
    return _credited(round_(data), data, 1)


@composite(sample=sample_any)
def contrib_sign_ste(data: Array) -> Array:
    """``sign``, through which the gradient passes unchanged."""
    return _credited(sign(data), data, 1)


@composite(sample=lambda draw: Call(draw.array(draw.shape()), draw.number()))
def contrib_gradientmultiplier(data: Array, scalar: float = 1, is_int: bool | None = None) -> Array:
    """A copy whose gradient is multiplied by ``scalar``."""
    return _credited(data, data, scalar)
