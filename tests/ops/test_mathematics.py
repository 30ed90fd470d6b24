"""Elementwise functions and reductions at their ties, kinks, poles and extremes."""

import itertools

import numpy as np
import pytest
from scipy import special

from gradloom import autograd, nd
from tests.helpers import assert_close, leaf


def derivative(function, values, order=1, dtype="float32"):
    x = leaf(values, dtype=dtype)
    with autograd.record():
        y = function(x)
        for _ in range(order - 1):
            (y,) = autograd.grad(y, [x], create_graph=True)
    y.backward()
    return x.grad.asnumpy()


def test_halves_are_rounded_as_in_mxnet():
    x = nd.array([-1.5, -0.5, -0.49999997, 0.49999997, 0.5, 1.5, 2.5, 8388609])
    np.testing.assert_array_equal(x.round().asnumpy(), [-2, -1, 0, 0, 1, 2, 3, 8388609])
    np.testing.assert_array_equal(x.rint().asnumpy(), [-2, -1, 0, 0, 0, 1, 2, 8388609])


def test_rounding_leaves_large_integers_alone():
    assert nd.array([2**62 + 1], dtype="int64").round().asscalar() == 2**62 + 1


@pytest.mark.parametrize("name", ["tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arccosh", "arctanh"])
def test_float32_functions_are_accurate_at_every_magnitude(name):
    nearly_one = np.geomspace(1e-7, 1, 1000)
    sizes = [*np.geomspace(1e-45, 3e38, 20000), *np.linspace(0, 90, 20000), *(1 - nearly_one), *(1 + nearly_one)]
    values = np.outer([1, -1], [*sizes, 1, np.inf, np.nan]).astype("float32")
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values.astype("float64")).astype("float32")
    np.testing.assert_allclose(getattr(nd, name)(nd.array(values)), expected, 4 * np.finfo("float32").eps, 2e-45)


def test_exact_roots_and_logarithms():
    whole = np.arange(-100, 100)
    np.testing.assert_array_equal(nd.array(whole**3).cbrt().asnumpy(), whole)
    np.testing.assert_array_equal(nd.array(2.0**whole).log2().asnumpy(), whole)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_with_small_exponents(dtype):
    bases = np.array([-np.inf, -3, -0.0, 0, 0.3, 1, 77, 1e-4, np.inf, np.nan], dtype)
    for exponent in np.arange(-8.5, 9, 0.5):
        with np.errstate(all="ignore"):
            expected = [np.float64(base) ** exponent for base in bases]
        np.testing.assert_allclose(nd.array(bases, dtype=dtype) ** exponent, expected, 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erfinv_is_accurate_near_zero_and_in_the_tails(dtype):
    eps = np.finfo(dtype).eps
    values = np.concatenate([np.geomspace(1e-30, 0.5, 50), np.geomspace(eps / 2, 0.5, 50) - 1]).astype(dtype)
    np.testing.assert_allclose(nd.erfinv(nd.array(values, dtype=dtype)), special.erfinv(values.astype(float)), 4 * eps)


@pytest.mark.parametrize("order", [1, 2, 3, 4, 5])
def test_every_derivative_of_gammaln(order):
    points = np.array([1e-3, 0.5, 1, 7.3, 40, 1e6, -0.3, -2.7, -20.25])
    np.testing.assert_allclose(
        derivative(nd.gammaln, points, order, "float64"), special.polygamma(order - 1, points), 1e-11
    )


def test_clip_passes_the_gradient_at_its_bounds():
    assert_close(derivative(lambda x: x.clip(0, 0.1), [-1, 0, 0.05, 0.1, 2, np.inf]), [0, 1, 1, 1, 0, 0])


def test_clip_takes_bounds_beyond_an_integer_dtype():
    assert_close(nd.array([0, 9, 255], dtype="uint8").clip(-1, 300), [0, 9, 255])


def test_where_lets_no_nan_through_from_the_other_branch():
    x, y = leaf([1, np.nan]), leaf([np.nan, 2])
    with autograd.record():
        chosen = nd.where(nd.array([1e-300, 0], dtype="float64"), x, y)
    chosen.backward(nd.array([np.inf, 1]))
    assert_close(chosen, [1, 2])
    assert_close(y.grad, [0, 1])


@pytest.mark.parametrize("function", [nd.norm, lambda x: x.norm(1), lambda x: nd.broadcast_hypot(x, x)])
def test_lengths_have_no_gradient_at_zero(function):
    assert_close(derivative(function, [0, 0]), [0, 0])


@pytest.mark.parametrize(("scale", "dtype"), [(1e30, "float32"), (1e-30, "float32"), (1000, "float16"), (1, "int32")])
def test_norm_does_not_overflow_or_vanish(scale, dtype):
    length = nd.array([3 * scale, 4 * scale], dtype=dtype).norm()
    assert length.dtype == np.dtype(dtype) and float(length) == pytest.approx(5 * scale, 1e-6, 0)


@pytest.mark.parametrize("values", [[2, 0, 3, 5, 7], [2, 0, 3, 0, 7], [0, 0, 0, 5, 7]])
def test_prod_has_exact_derivatives_at_zeros(values):
    """Each further derivative is of the sum of the last, so it leaves out one more factor in every way."""
    for order in (1, 2, 3):
        expected = np.zeros(5)
        for omitted in itertools.permutations(range(5), order):
            expected[omitted[0]] += np.delete(values, omitted).prod()
        assert_close(derivative(nd.prod, values, order), expected)


def test_nan_is_left_out_of_nansum_and_nanprod():
    assert_close(derivative(nd.nansum, [2, np.nan, 3]), [1, 0, 1])
    assert_close(derivative(nd.nanprod, [2, np.nan, 3]), [3, 0, 2])


def test_long_running_sums_stay_accurate():
    values = np.random.default_rng(0).random((3001, 259), "float32")
    for axis in (None, 0, 1):
        assert_close(nd.cumsum(nd.array(values), axis), np.cumsum(values, axis, "float64"))


def test_variance_survives_a_large_mean():
    assert_close(nd.moments(nd.array([1e6 - 1, 1e6 + 1]), 0)[1], [1])


@pytest.mark.parametrize("operator", [nd.elemwise_add, nd.elemwise_div, nd.add_n, nd.stack])
def test_these_do_not_broadcast(operator):
    with pytest.raises(ValueError, match=rf"{operator.__name__}.*\(2, 3\) and \(1, 3\)"):
        operator(nd.ones((2, 3)), nd.ones((1, 3)))
