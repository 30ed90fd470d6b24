"""``gradloom.custom_vjp``."""

import numpy as np
import pytest
from numba import njit

import gradloom
from gradloom import autograd, nd
from gradloom.testing import check_gradients
from tests.helpers import leaf

from .checking import assert_close, check_derivatives, check_second_derivatives, numbers


@njit
def newton(a, guess):
    while abs(guess * guess - a) > 1e-14:
        guess = (guess + a / guess) / 2
    return guess


root = gradloom.custom_vjp(newton)


@njit
def root_forward(a, guess):
    found = root(a, guess)
    return found, found


@njit
def root_backward(found, g):
    return g / (2 * found), None


root.defvjp(root_forward, root_backward)


@njit
def sum_of_roots(x):
    total = 0.0
    for value in x:
        total += value * root(value * value + 1, 1.0)
    return total


def test_a_root_has_its_implicit_gradient_even_from_a_perfect_guess():
    assert gradloom.grad(newton)(4.0, 2.0) == 0
    assert gradloom.value_and_grad(root)(4.0, 2.0) == (2, 0.25)
    assert gradloom.hessian(root)(4.0, 2.0) == -1 / 32


def test_as_a_callee():
    assert_close(sum_of_roots(np.array([1.0])), 2**0.5)
    check_derivatives(sum_of_roots, numbers(5))
    check_second_derivatives(sum_of_roots, numbers(5))


@gradloom.custom_vjp
@njit
def normalised(x, scale):
    return x * scale / np.sqrt(np.sum(x * x))


normalised.defvjp(
    lambda x, scale: (normalised(x, scale), (x, scale, np.linalg.norm(x))),
    lambda kept, g: ((g - kept[0] * (g @ kept[0]) / kept[2] ** 2) * kept[1] / kept[2], g @ (kept[0] / kept[2])),
)


@njit
def walk(x, scale):
    state = x.copy()
    for _ in range(3):
        state += normalised(state[::-1], scale) * x
    return np.sum(state**3)


def test_on_arrays_that_are_overwritten_later():
    check_derivatives(walk, numbers(4), 0.7)
    check_second_derivatives(walk, numbers(4), 0.7)
    check_gradients(normalised, numbers(4), np.array(0.7), order=2)


def test_any_function_of_gradlooms_arrays():
    @gradloom.custom_vjp
    def clipped(x, limit):
        return x

    clipped.defvjp(lambda x, limit: (x, limit), lambda limit, g: (nd.clip(g, -limit, limit), None))
    with autograd.record():
        y = clipped(x := leaf([1, 2]), 5.0) * nd.array([3, 30])
    y.backward()
    assert x.grad.asnumpy().tolist() == [3, 5]


def test_a_missing_or_misshapen_rule_is_refused():
    f = gradloom.custom_vjp(njit(lambda x, y: x * y))
    with pytest.raises(TypeError, match="no rule yet"):
        gradloom.grad(f)(1.0, 2.0)
    f.defvjp(lambda x, y: (x * y, y), lambda y, g: g * y)
    with pytest.raises(TypeError, match="tuple of 2 gradients"):
        gradloom.grad(f)(1.0, 2.0)
