"""Hand-written gradients with the faults that people make, each beside its correct twin.

They are written once for PyTorch, JAX and ``gradloom.numpy``: ``m`` is a ``Library``, and ``g`` the head gradient.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import gradloom as mx
import gradloom.numpy as xp


class Library:
    """A module of array functions, with the few that the three spell differently. This one is gradloom."""

    module = xp

    def __getattr__(self, name):
        return getattr(self.module, name)

    def constant(self, x):
        return x.detach()

    def half(self, x):
        return x.astype("float16").astype(x.dtype)

    def put(self, x, indices, values):
        x = x.copy()
        x[indices] = values
        return x

    def add_at(self, x, indices, values):
        return x + values @ (indices[:, None] == xp.arange(len(x))).astype(x.dtype)

    def as_theirs(self, g):
        """JAX's gradient of a complex array is the conjugate of the others'."""
        return g

    def operator(self, forward, backward):
        function = mx.custom_vjp(lambda *xs: forward(self, *xs))
        function.defvjp(lambda *xs: (function(*xs), xs), lambda xs, g: self.gradients(backward, g, xs))
        return function

    def gradients(self, backward, g, xs):
        found = backward(self, self.as_theirs(g), *xs)
        found = [self.as_theirs(each) for each in (found if isinstance(found, tuple) else (found,))]
        return (*found, *[None] * (len(xs) - len(found)))


class Planted(NamedTuple):
    name: str
    inputs: Callable  # ordinary random ones, from a generator
    forward: Callable
    right: Callable
    wrong: Callable


def normal(*shapes):
    return lambda rng: [rng.normal(size=shape) for shape in shapes]


def positive(*shapes):
    return lambda rng: [rng.uniform(0.5, 2, shape) for shape in shapes]


def complex_normal(*shapes):
    return lambda rng: [rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in shapes]


def with_indices(rng):
    return [rng.normal(size=6), rng.permutation(6)[:3]]


def step(m, condition, like):
    return m.where(condition, m.ones_like(like), m.zeros_like(like))


def sigmoid(m, x):
    return 0.5 + 0.5 * m.tanh(x / 2)


def softplus(m, x):
    return m.logaddexp(x, m.zeros_like(x))


def row_max(m, x):
    return m.amax(x, axis=-1, keepdims=True)


def row_sum(m, x):
    return m.sum(x, axis=-1, keepdims=True)


def row_mean(m, x):
    return row_sum(m, x) / x.shape[-1]


def logsumexp(m, x):
    top = m.constant(row_max(m, x))
    return top + m.log(row_sum(m, m.exp(x - top)))


def softmax(m, x):
    powers = m.exp(x - m.constant(row_max(m, x)))
    return powers / row_sum(m, powers)


def spread(m, x):
    return m.sqrt(row_mean(m, (x - row_mean(m, x)) ** 2) + 1e-2)


def standardised(m, x):
    return (x - row_mean(m, x)) / spread(m, x)


def length(m, x):
    return m.sqrt(row_sum(m, x * x))


def or_one(m, x):
    return m.where(x == 0, m.ones_like(x), x)


def sinc(m, x):
    return m.where(x == 0, m.ones_like(x), m.sin(x) / or_one(m, x))


def slope_of_sinc(m, x):
    return m.where(m.abs(x) < 0.05, x**3 / 30 - x / 3 - x**5 / 840, (m.cos(x) - sinc(m, x)) / or_one(m, x))


def others_product(m, x):
    return m.stack([m.prod(x[:i]) * m.prod(x[i + 1 :]) for i in range(len(x))]) if len(x) else x


def summed_to(m, g, x):
    """Undo broadcasting."""
    while g.ndim > x.ndim:
        g = m.sum(g, axis=0)
    for axis, size in enumerate(x.shape):
        g = m.sum(g, axis=axis, keepdims=True) if size == 1 else g
    return g


def leading_summed(m, g, x):
    return m.sum(g, axis=0) if g.ndim > x.ndim else g


def sums_from_the_end(m, g):
    return m.flip(m.cumsum(m.flip(g, (0,)), 0), (0,))


def gelu_slope(m, x, cubic):
    inner = m.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return 0.5 * (1 + inner) + 0.5 * x * (1 - inner**2) * math.sqrt(2 / math.pi) * (1 + cubic * x**2)


def of_maximum(m, g, a, b, share):
    at_tie = share * step(m, a == b, g)
    return summed_to(m, g * (step(m, a > b, g) + at_tie), a), summed_to(m, g * (step(m, a < b, g) + at_tie), b)


VECTOR, MATRIX, SQUARE = (5,), (3, 4), (3, 3)

PLANTED = [
    # Slips in a formula
    Planted(
        "cube: a factor of 1000",
        normal(VECTOR),
        lambda m, x: x**3,
        lambda m, g, x: 3 * g * x**2,
        lambda m, g, x: 3000 * g * x**2,
    ),
    Planted(
        "tanh: the head gradient is ignored",
        normal(VECTOR),
        lambda m, x: m.tanh(x),
        lambda m, g, x: g * (1 - m.tanh(x) ** 2),
        lambda m, g, x: 0 * g + 1 - m.tanh(x) ** 2,
    ),
    Planted(
        "matmul: a transpose is missing",
        normal(SQUARE, SQUARE),
        lambda m, a, b: a @ b if a.ndim == b.ndim == 2 else None,
        lambda m, g, a, b: (g @ b.T, a.T @ g),
        lambda m, g, a, b: (g @ b, a.T @ g),
    ),
    Planted(
        "softmax: only the diagonal",
        normal(MATRIX),
        softmax,
        lambda m, g, x: softmax(m, x) * (g - row_sum(m, g * softmax(m, x))),
        lambda m, g, x: g * softmax(m, x) * (1 - softmax(m, x)),
    ),
    Planted(
        "layer norm: the variance is taken as fixed",
        normal(MATRIX),
        standardised,
        lambda m, g, x: (g - row_mean(m, g) - standardised(m, x) * row_mean(m, g * standardised(m, x))) / spread(m, x),
        lambda m, g, x: (g - row_mean(m, g)) / spread(m, x),
    ),
    Planted(
        "cumsum: summed the wrong way",
        normal(VECTOR),
        lambda m, x: m.cumsum(x, 0),
        lambda m, g, x: sums_from_the_end(m, g),
        lambda m, g, x: m.cumsum(g, 0),
    ),
    Planted(
        "GELU: a constant with digits swapped",
        normal(VECTOR),
        lambda m, x: 0.5 * x * (1 + m.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        lambda m, g, x: g * gelu_slope(m, x, 0.134145),
        lambda m, g, x: g * gelu_slope(m, x, 0.134415),
    ),
    Planted(
        "mean of many: divided by n - 1",
        normal((2000,)),
        lambda m, x: row_mean(m, x * x),
        lambda m, g, x: 2 * g * x / len(x),
        lambda m, g, x: 2 * g * x / (len(x) - 1),
    ),
    Planted(
        "complex product: no conjugate",
        complex_normal(VECTOR),
        lambda m, z: z * z,
        lambda m, g, z: 2 * g * m.conj(z),
        lambda m, g, z: 2 * g * z,
    ),
    # Zeros
    Planted(
        "product: divides by the element",
        normal(VECTOR),
        lambda m, x: m.prod(x),
        lambda m, g, x: g * others_product(m, x),
        lambda m, g, x: g * m.prod(x) / x,
    ),
    Planted(
        "product: divides by a guarded element",
        normal(VECTOR),
        lambda m, x: m.prod(x),
        lambda m, g, x: g * others_product(m, x),
        lambda m, g, x: g * m.prod(x) / or_one(m, x),
    ),
    Planted(
        "sinc: 0 / 0",
        normal(VECTOR),
        sinc,
        lambda m, g, x: g * slope_of_sinc(m, x),
        lambda m, g, x: g * (m.cos(x) - sinc(m, x)) / x,
    ),
    Planted(
        "square: 2 y / x",
        normal(VECTOR),
        lambda m, x: x * x,
        lambda m, g, x: 2 * g * x,
        lambda m, g, x: 2 * g * (x * x) / x,
    ),
    Planted(
        "norm: NaN at the origin",
        normal(MATRIX),
        length,
        lambda m, g, x: g * x / or_one(m, length(m, x)),
        lambda m, g, x: g * x / length(m, x),
    ),
    Planted(
        "ELU: neither mask has 0",
        normal(VECTOR),
        lambda m, x: m.where(x > 0, x, m.expm1(m.clip(x, None, 0))),
        lambda m, g, x: g * m.exp(m.clip(x, None, 0)),
        lambda m, g, x: g * (step(m, x > 0, x) + step(m, x < 0, x) * m.exp(m.clip(x, None, 0))),
    ),
    # Kinks and ties
    Planted(
        "leaky ReLU: both masks have 0",
        normal(VECTOR),
        lambda m, x: m.where(x > 0, x, 0.1 * x),
        lambda m, g, x: g * (step(m, x > 0, x) + 0.1 * step(m, x <= 0, x)),
        lambda m, g, x: g * (step(m, x >= 0, x) + 0.1 * step(m, x <= 0, x)),
    ),
    Planted(
        "max: each tied element gets it all",
        normal(MATRIX),
        row_max,
        lambda m, g, x: g * step(m, x == row_max(m, x), x) / row_sum(m, step(m, x == row_max(m, x), x)),
        lambda m, g, x: g * step(m, x == row_max(m, x), x),
    ),
    Planted(
        "maximum: neither gets it at a tie",
        normal(VECTOR, VECTOR),
        lambda m, a, b: m.maximum(a, b),
        lambda m, g, a, b: of_maximum(m, g, a, b, 0.5),
        lambda m, g, a, b: of_maximum(m, g, a, b, 0.0),
    ),
    Planted(
        "Huber: neither mask has 1",
        normal(VECTOR),
        lambda m, x: m.where(m.abs(x) < 1, x * x / 2, m.abs(x) - 0.5),
        lambda m, g, x: g * m.clip(x, -1, 1),
        lambda m, g, x: g * (x * step(m, m.abs(x) < 1, x) + m.sign(x) * step(m, m.abs(x) > 1, x)),
    ),
    # Regions that ordinary inputs do not reach
    Planted(
        "ReLU6: no upper bound",
        normal(VECTOR),
        lambda m, x: m.clip(x, 0, 6),
        lambda m, g, x: g * step(m, (x > 0) & (x < 6), x),
        lambda m, g, x: g * step(m, x > 0, x),
    ),
    Planted(
        "log of a clipped value: the clip is forgotten",
        positive(VECTOR),
        lambda m, x: m.log(m.clip(x, 0.01, None)),
        lambda m, g, x: g * step(m, x > 0.01, x) / m.clip(x, 0.01, None),
        lambda m, g, x: g / m.clip(x, 0.01, None),
    ),
    Planted(
        "softplus: exp overflows",
        normal(VECTOR),
        softplus,
        lambda m, g, x: g * sigmoid(m, x),
        lambda m, g, x: g * m.exp(x) / (1 + m.exp(x)),
    ),
    Planted(
        "logsumexp: no shift in the gradient",
        normal(MATRIX),
        logsumexp,
        lambda m, g, x: g * softmax(m, x),
        lambda m, g, x: g * m.exp(x) / row_sum(m, m.exp(x)),
    ),
    Planted(
        "log cosh: sinh / cosh",
        normal(VECTOR),
        lambda m, x: m.logaddexp(x, -x),
        lambda m, g, x: g * m.tanh(x),
        lambda m, g, x: g * m.sinh(x) / m.cosh(x),
    ),
    # Indices and shapes
    Planted(
        "gather: assigns where it must add",
        with_indices,
        lambda m, x, i: x[i],
        lambda m, g, x, i: m.add_at(m.zeros_like(x), i, g),
        lambda m, g, x, i: m.put(m.zeros_like(x), i, g),
    ),
    Planted(
        "product of two: averages over a broadcast axis",
        normal(MATRIX, MATRIX),
        lambda m, a, b: a * b,
        lambda m, g, a, b: (summed_to(m, g * b, a), summed_to(m, g * a, b)),
        lambda m, g, a, b: (summed_to(m, g * b, a), summed_to(m, g * a, b) * math.prod(b.shape) / math.prod(g.shape)),
    ),
    Planted(
        "bias: only a leading axis is summed",
        normal(MATRIX, (4,)),
        lambda m, x, b: x + b,
        lambda m, g, x, b: (summed_to(m, g, x), summed_to(m, g, b)),
        lambda m, g, x, b: (
            summed_to(m, g, x),
            leading_summed(m, g, b)[: b.shape[0] if b.ndim else 1].reshape(b.shape),
        ),
    ),
    Planted(
        "row sums: squeeze drops a batch of one",
        normal(MATRIX),
        lambda m, x: row_sum(m, x * x),
        lambda m, g, x: 2 * x * g,
        lambda m, g, x: 2 * x * m.squeeze(g)[:, None],
    ),
    Planted(
        "sum: the gradient reads the first element",
        normal(VECTOR),
        lambda m, x: m.sum(x),
        lambda m, g, x: g * m.ones_like(x),
        lambda m, g, x: m.broadcast_to(g * m.ones_like(x[0]), x.shape),
    ),
    # Second order and precision
    Planted(
        "exp: the saved output is a constant",
        normal(VECTOR),
        lambda m, x: m.exp(x),
        lambda m, g, x: g * m.exp(x),
        lambda m, g, x: g * m.constant(m.exp(x)),
    ),
    Planted(
        "sin: the head gradient is a constant",
        normal(VECTOR),
        lambda m, x: m.sin(x),
        lambda m, g, x: g * m.cos(x),
        lambda m, g, x: m.constant(g) * m.cos(x),
    ),
    Planted(
        "cos: the slope is kept in float16",
        normal(VECTOR),
        lambda m, x: m.cos(x),
        lambda m, g, x: -g * m.sin(x),
        lambda m, g, x: -g * (m.sin(x) + m.constant(m.half(m.sin(x)) - m.sin(x))),
    ),
    Planted(
        "sigmoid: a clip that only float64 can hold",
        normal(VECTOR),
        sigmoid,
        lambda m, g, x: g * sigmoid(m, x) * sigmoid(m, -x),
        lambda m, g, x: g * m.exp(m.clip(x, None, 300)) / (1 + m.exp(m.clip(x, None, 300))) ** 2,
    ),
    Planted(
        "distance: a guard that is 0 in float32",
        normal(VECTOR),
        lambda m, x: m.abs(x),
        lambda m, g, x: g * m.sign(x),
        lambda m, g, x: g * x / (m.abs(x) + 1e-50),
    ),
]
