"""Mathematical functions of one array."""

from gradloom.engine import scalar

from .core import NO_GRADIENT, Real, dtypes, elementwise, ops

POSITIVE = Real(0.2, 4)


@elementwise(grad=lambda g, data: g * sign(data), dtypes=dtypes.NUMBERS, method=True)
def abs_(data: float) -> float:
    """The absolute value. Its gradient at 0 is 0."""
    return abs(data)


@elementwise(grad=NO_GRADIENT, dtypes=dtypes.NUMBERS, method=True)
def sign(data: float) -> float:
    """-1, 0 or 1, by the sign of the element."""
    return 1 if data > 0 else -1 if data < 0 else data


@elementwise(grad=lambda g, data: 2 * g * data, dtypes=dtypes.NUMBERS, method=True)
def square(data: float) -> float:
    """``data * data``."""
    return data * data


@elementwise(grad=lambda g, out: 0.5 * g / out, domain=POSITIVE, method=True)
def sqrt(data: float) -> float:
    """The square root."""
    return scalar.sqrt(data)


@elementwise(grad=lambda g, out: g * out, method=True)
def exp(data: float) -> float:
    """The exponential function."""
    return scalar.exp(data)


@elementwise(grad=lambda g, data: g / data, domain=POSITIVE, method=True)
def log(data: float) -> float:
    """The natural logarithm."""
    return scalar.log(data)


@elementwise(grad=lambda g, data: g * cos(data), method=True)
def sin(data: float) -> float:
    """The sine of an angle in radians."""
    return scalar.sin(data)


@elementwise(grad=lambda g, data: -g * sin(data), method=True)
def cos(data: float) -> float:
    """The cosine of an angle in radians."""
    return scalar.cos(data)


@elementwise(grad=lambda g, out: g * (1 - out * out), method=True)
def tanh(data: float) -> float:
    """The hyperbolic tangent."""
    return scalar.tanh(data)


@elementwise(grad=lambda g, out: g * out * (1 - out), method=True)
def sigmoid(data: float) -> float:
    """The logistic function, ``1 / (1 + exp(-data))``."""
    return scalar.sigmoid(data)


@elementwise(grad=lambda g, out: ops._keep(g, out), dtypes=dtypes.NUMBERS, method=True)
def relu(data: float) -> float:
    """``max(data, 0)``. NaN passes through, and the gradient at 0 is 0."""
    return 0 if data <= 0 else data
