"""Compares the derivatives of a Numba function with finite differences of the same function as plain Python."""

import copy

import numpy as np

import gradloom


def numbers(*shape, seed=0):
    """Distinct values of both signs, none of which is near 0."""
    rng = np.random.default_rng([seed, *shape])
    return rng.uniform(0.2, 1.0, shape) * rng.choice([-1, 1], shape)


def positive_definite(size):
    return numbers(size, size) @ numbers(size, size).T + size * np.eye(size)


def flat(result):
    parts = result if isinstance(result, tuple | list) else [result]
    return np.concatenate([flat(x) if isinstance(x, tuple | list) else np.ravel(x).astype(float) for x in parts])


def like(result, values):
    if isinstance(result, tuple):
        return tuple(like(part, values) for part in result)
    return np.reshape([next(values) for _ in range(np.size(result))], np.shape(result))


def is_float(x):
    return isinstance(x, float | np.ndarray) and np.asarray(x).dtype.kind == "f"


def moved(args, changes, step):
    return [copy.deepcopy(x) if v is None else x + step * v for x, v in zip(args, changes, strict=True)]


def slope(function, args, changes, step=1e-4):
    """By central differences of the fourth order."""
    at = {k: function(*moved(args, changes, k * step)) for k in (-2, -1, 1, 2)}
    return (8 * (at[1] - at[-1]) - (at[2] - at[-2])) / (12 * step)


def assert_close(found, expected, tolerance=1e-7):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * (1 + np.max(np.abs(expected), initial=0)))


def check_derivatives(function, *args, plain=None, step=1e-5):
    """The value, the derivative along a change of each argument both ways, and that the arguments are left alone."""
    plain, before, rng = plain or function.py_func, copy.deepcopy(args), np.random.default_rng(1)
    result, pull_back = gradloom.vjp(function, *args)
    assert_close(flat(result), flat(plain(*copy.deepcopy(args))), 1e-12)
    weights = rng.normal(size=flat(result).size)
    gradients = pull_back(like(result, iter(weights)))
    changes = [rng.normal(size=np.shape(x)) if is_float(x) else None for x in args]
    total = 0
    for i, change in enumerate(changes):
        if change is not None:
            one = [change if j == i else None for j in range(len(args))]
            expected = slope(lambda *given: flat(plain(*given)), args, one, step)
            assert_close(np.sum(gradients[i] * change), weights @ expected)
            total = total + expected
    assert_close(flat(gradloom.jvp(function, args, changes)[1]), total)
    np.testing.assert_equal(args, before)


def check_second_derivatives(function, x, *others, step=1e-5):
    """For a function that returns one number."""
    change, held = np.random.default_rng(2).normal(size=np.shape(x)), [None] * len(others)
    expected = slope(gradloom.grad(function), [x, *others], [change, *held], step)
    assert_close(gradloom.hvp(function, (x, *others), (change, *held))[0], expected)
