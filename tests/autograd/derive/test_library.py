"""NumPy's functions inside a Numba function. ``x`` has 4 elements, ``m`` is 3 by 4, and ``s`` is positive definite."""

import math

import numpy as np
import pytest
from numba import njit

import gradloom

from .checking import assert_close, check_derivatives, check_second_derivatives, numbers, positive_definite

GROUPS = {
    "allocation": lambda x, m, s: (
        np.full((2, 3), x[0]) + np.ones((2, 3)) + np.zeros(3),
        np.full_like(m, x[1]) + np.zeros_like(m) + np.ones_like(x),
        np.eye(4) * x + np.identity(4) + np.eye(4, 4, 1),
        np.linspace(x[0], x[1], 5) * np.arange(5),
        np.array([[x[0], 1.0], [x[1] * x[2], m[0, 0]]]),
        np.copy(m).astype(np.float64),
    ),
    "powers": lambda x, m, s: (
        np.sqrt(np.abs(m)) + np.cbrt(x) + np.exp(m) + np.exp2(x) + np.expm1(m),
        np.log(m * m) + np.log2(x * x) + np.log10(m * m) + np.log1p(x * x),
        np.abs(m) ** x + m**3 + x**-2 + 2.0**x + np.square(m) + np.reciprocal(x) + np.power(np.abs(x), 1.5),
        np.hypot(m, x) + np.logaddexp(m, x),
    ),
    "angles": lambda x, m, s: (
        np.sin(m) + np.cos(x) + np.tan(m) + np.sinh(x) + np.cosh(m) + np.tanh(x),
        np.arcsin(m / 2) + np.arccos(x / 2) + np.arctan(m) + np.arctan2(m, x) + np.degrees(x) + np.deg2rad(m),
        np.arcsinh(m) + np.arccosh(2 + x) + np.arctanh(m / 2),
    ),
    "math": lambda x, m, s: (
        math.erf(x[0]) * math.erfc(x[1]) + math.lgamma(x[2]) + math.gamma(x[3]),
        math.atan2(x[0], x[1]) + math.hypot(x[2], x[3]) + math.pow(abs(x[0]), x[1]) + math.copysign(x[0], x[1]),
        math.floor(x[0]) * x[1] + round(x[2]) * x[3] + int(x[0] * 10) + float(x[1]) + math.fabs(x[2]),
    ),
    "choices": lambda x, m, s: (
        np.where(m > 0, m * x, 2.0) + np.clip(m, -0.5, 0.6) + np.maximum(m, x) + np.minimum(x, 0.1),
        m % 0.37 + x // 0.37 + np.fmod(m, x) + np.sign(m) * x + np.floor(m) + np.fmax(m, x),
        np.interp(x, np.array([-0.7, 0.0, 0.3, 0.9]), m[0]),
    ),
    "sums": lambda x, m, s: (
        m.sum() + np.mean(m) + np.prod(x) + np.var(m) + m.std() + np.trace(s) + np.average(x, weights=x * x),
        m.sum(axis=0) + np.sum(m * m, 0) + np.mean(m, axis=0),
        np.sum(m * x, axis=-1),
        np.cumsum(m) + np.cumprod(m),
        np.diff(m),
        np.convolve(x, m[0, :3]),
    ),
    "order": lambda x, m, s: (
        m.max() * np.min(x) + np.ptp(m) + np.median(x) + x[np.argmax(x)] + m.ravel()[m.argmin()],
        np.max(m, axis=0) * np.sort(x) * np.argmax(m, axis=0),
        np.sort(m),
    ),
    "moves": lambda x, m, s: (
        np.flip(m) + np.fliplr(m) * np.flipud(m) + np.roll(m, 5),
        m.T.copy().reshape(2, -1) + m.flatten().reshape((2, 6)),
        np.transpose(m.reshape(3, 2, 2), (1, 2, 0)) + np.swapaxes(m.reshape(3, 2, 2), 0, 2),
        np.expand_dims(x, 1) * x[None, :] + np.outer(x, m[0]) + np.triu(s) * np.tril(s, 1) + np.diag(x),
        np.repeat(x, 2) + np.kron(x[:2], m[0]),
        np.diag(s) + np.take(m, np.array([0, 5, 5, 11])),
        np.cross(x[:3], m[:, 0]),
    ),
    "joins": lambda x, m, s: (
        np.concatenate((m, s * s)),
        np.concatenate((m, m[:, :1] ** 2), axis=1),
        np.vstack((x, m[0])) + np.stack((x, x * x)),
        np.hstack((x, m[1])) + np.append(x, x),
        np.split(m, 2, 1)[1] * np.split(np.asfortranarray(m), [2], 1)[0],
        np.column_stack((x, m[2])) + np.stack((x, m[0]), axis=1),
    ),
    "products": lambda x, m, s: (
        m @ s + m @ s.T + (s @ m.T).T + np.dot(m * 2, s @ s),
        m @ x + x @ m.T + m[:, 1:] @ x[1:],
        m.T @ m[:, 0] + m[:, 0] @ m,
        x @ x + np.dot(x, m[0]) + np.vdot(x, x) + x.dot(s).dot(x),
        m[::2, ::2] @ s[1:3],
        np.cov(m),
        np.linalg.matrix_power(s / 5, 5),
    ),
    "norms": lambda x, m, s: (
        np.linalg.norm(x) + np.linalg.norm(m) + np.linalg.norm(x, 1) + np.linalg.norm(x, np.inf),
        np.linalg.norm(x, 3) + np.linalg.norm(m, 1),
    ),
}


@pytest.mark.parametrize("name", GROUPS)
def test_derivatives(name):
    check_derivatives(njit(GROUPS[name]), numbers(4), numbers(3, 4), positive_definite(4))


@njit
def factorised(s, x):
    factor = np.linalg.cholesky(s)
    return (
        np.sum(np.linalg.solve(s, x) ** 2)
        + np.sum(np.sin(np.linalg.inv(s) * 9))
        + np.linalg.det(s / 6)
        + (np.sum(factor @ x) ** 2)
    )


@pytest.mark.slow
def test_factorisations():
    check_derivatives(factorised, positive_definite(4), numbers(4))
    check_second_derivatives(factorised, positive_definite(4), numbers(4))


@njit
def squared_product(a, b):
    return np.sum((a @ b) ** 2)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("sizes", [(1, 5, 3), (0, 3, 2), (3, 0, 2), (130, 77, 301), (401, 350, 333)])
def test_products_of_every_size(sizes, dtype, tolerance):
    a, b = numbers(*sizes[:2]), numbers(*sizes[1:])
    found = gradloom.grad(squared_product, (0, 1))(a.astype(dtype), b.astype(dtype))
    assert [g.dtype for g in found] == [dtype] * 2
    assert_close(found[0], 2 * (a @ b) @ b.T, tolerance)
    assert_close(found[1], 2 * a.T @ (a @ b), tolerance)
