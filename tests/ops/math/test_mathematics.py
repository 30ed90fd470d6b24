"""Elementwise functions and reductions at their ties, kinks, poles and extremes."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy import special

from gradloom import autograd, gluon, nd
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


@pytest.mark.parametrize(
    "function",
    [
        nd.norm,
        lambda x: x.norm(1),
        abs,
        lambda x: nd.Pooling(x.reshape(1, 1, 2), 2, "lp", p_value=2),
    ],
)
def test_a_squared_length_has_no_false_curvature_at_zero(function):
    assert_close(derivative(lambda x: function(x) ** 2, [0, 0]), [0, 0])
    assert np.isnan(derivative(lambda x: function(x) ** 2, [0, 0], 2)).all()


def test_a_kink_that_is_not_hidden_keeps_its_derivatives():
    assert_close(derivative(abs, [0, -1], 2), [0, 0])
    assert_close(derivative(lambda x: nd.where(abs(x) > 1, abs(x), x * x), [0, -2], 2), [2, 0])
    assert_close(autograd.jvp(abs, nd.array([0, -1]), nd.ones(2))[1], [0, -1])


@pytest.mark.parametrize(("scale", "dtype"), [(1e200, "float64"), (1e-200, "float64"), (1e20, "float32")])
def test_lengths_of_many_magnitudes_side_by_side(scale, dtype):
    sizes = np.array([scale, 1, 0, 1 / scale])
    x = nd.array(np.ones((10_000, 1)) * sizes, dtype=dtype)
    for lengths in (x.norm(axis=0), x.T.norm(axis=1)):
        np.testing.assert_allclose(lengths, 100 * sizes, 100 * np.finfo(dtype).eps)
    assert_close(derivative(nd.norm, [3 * scale, 4 * scale], dtype=dtype), [0.6, 0.8])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [3, 9000])
def test_a_mean_that_fits_does_not_overflow_or_vanish(count, dtype):
    limits = np.finfo(dtype)
    means = np.array([limits.max, -limits.max / 3, 1, 2 * limits.tiny, np.inf, np.nan], dtype)
    x = nd.array(np.ones((count, 1)) * means, dtype=dtype)
    for found in (x.mean(0), x.T.mean(1), nd.stack(x.T, x.T).mean((0, 2))):
        np.testing.assert_allclose(found, means, 100 * limits.eps)
    assert nd.array(np.repeat([limits.max, -limits.max], 4096), dtype=dtype).mean().asscalar() == 0


@pytest.mark.parametrize("axis", [0, 1])
def test_a_fused_mean_does_not_overflow(axis):
    block = gluon.nn.HybridLambda(lambda F, x: F.mean(x * 3, axis))
    x = nd.array(np.random.default_rng(0).uniform(0, 1e38, (200, 30)))
    eager = block(x).asnumpy()
    block.hybridize()
    np.testing.assert_array_equal(block(x), eager)
    np.testing.assert_allclose(eager, 3 * x.asnumpy().mean(axis, "float64"), 1e-5)


@pytest.mark.parametrize("count", [1, 6, 5000])
def test_the_mean_of_int64_is_exact(count):
    rng, most = np.random.default_rng(0), 2**63 - 1
    ranges = [(most, most), (-most - 1, -most - 1), (-most, most), (17 * 10**17, 18 * 10**17), (-most, 0), (-9, 2)]
    rows = np.array([rng.integers(low, high, count, endpoint=True) for low, high in ranges])
    expected = [int(Fraction(sum(row), count)) for row in rows.tolist()]
    x = nd.array(rows, dtype="int64")
    assert x.mean(1).asnumpy().tolist() == x.T.mean(0).asnumpy().tolist() == expected


def test_moments_that_fit_do_not_overflow():
    assert [x.asscalar() for x in nd.moments(nd.full(9001, 3e38))] == [np.float32(3e38), 0]
    outlier = np.r_[1e20, np.zeros(999)]
    assert_close(nd.moments(nd.array(outlier))[1], [outlier.var()])


@pytest.mark.parametrize("extreme", [nd.max, nd.min])
def test_float16_shares_a_gradient_among_more_ties_than_it_can_count(extreme):
    shares = derivative(lambda x: extreme(x) * 1024, np.ones(100_000), dtype="float16")
    np.testing.assert_array_equal(shares, np.float16(1024 / 100_000))


@pytest.mark.parametrize(("end", "dtype"), [(np.float32(3e38), "float32"), (1.5e308, "float64")])
def test_sequences_wider_than_the_largest_float(end, dtype):
    assert_close(nd.linspace(-end, end, 5, dtype=dtype), np.linspace(-1, 1, 5) * end)
    assert_close(nd.linspace(-end, end, 2, dtype=dtype), [-end, end])
    assert_close(nd.arange(-end, end, end / 2, dtype=dtype), np.arange(-1, 1, 0.5) * end)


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


def value_and_gradient(function, point, head=None):
    x = leaf(point)
    with autograd.record():
        y = function(x)
    y.backward(head and nd.array(head))
    return y, x.grad


def binary_loss(x):
    return gluon.loss.SigmoidBinaryCrossEntropyLoss()(x, nd.ones_like(x))


@pytest.mark.parametrize(
    ("function", "point", "value", "gradient"),
    [
        (nd.softmax, [-1e30, -1e30, -2e30], [0.5, 0.5, 0], [0, 0, 0]),
        (nd.softmax, [-5000, -5000, -np.inf], [0.5, 0.5, 0], [0, 0, 0]),
        (nd.log_softmax, [1e30, 0], [0, -1e30], [-1, 1]),
        (lambda x: nd.log_softmax(x)[0], [0, -np.inf], [0], [0, 0]),
        (lambda x: nd.softmax_cross_entropy(x, nd.ones(1)), [[1000, 0]], [1000], [[1, -1]]),
        (nd.sigmoid, [-1000, 1000, -np.inf], [0, 1, 0], [0, 0, 0]),
        (nd.tanh, [-1000, np.inf], [-1, 1], [0, 0]),
        (lambda x: nd.Activation(x, "softrelu"), [-1000, 1000], [0, 1000], [0, 1]),
        (lambda x: nd.LeakyReLU(x, act_type="elu", slope=1), [-1000, 1000], [-1, 1000], [0, 1]),
        (lambda x: nd.LeakyReLU(x, act_type="gelu"), [-1e30, 1e30], [0, 1e30], [0, 1]),
        (binary_loss, [[-1000], [1000], [0]], [1000, 0, np.log(2)], [[-1], [0], [-0.5]]),
        (lambda x: gluon.loss.LogisticLoss()(x, nd.ones_like(x)), [[-1000], [0]], [1000, np.log(2)], [[-1], [-0.5]]),
        (lambda x: x**3, [-2, 0], [-8, 0], [12, 0]),
        (lambda x: x**1, [0], [0], [1]),
        (lambda x: 1 / x, [1e-15, 1e25], [1e15, 1e-25], [-1e30, 0]),
        (lambda x: x / x.detach(), [1e-30, 1e30], [1, 1], [1e30, 1e-30]),
        (lambda x: x.detach() / x, [1e-30, 1e30], [1, 1], [-1e30, -1e-30]),
        (nd.arcsinh, [-1e30], [-np.log(2e30)], [0]),
        (nd.max, [-np.inf, -np.inf], [-np.inf], [0.5, 0.5]),
        (lambda x: nd.L2Normalization(x, eps=1), [[0, 0]], [[0, 0]], [[1, 1]]),
        (lambda x: nd.Pooling(x, kernel=(2,), pool_type="max"), [[[-np.inf, -3e38]]], [[[-3e38]]], [[[0, 1]]]),
    ],
)
def test_extreme_values_give_exact_results_and_gradients(function, point, value, gradient):
    for found, expected in zip(value_and_gradient(function, point), (value, gradient), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize(
    "function",
    [
        nd.max,
        nd.min,
        nd.norm,
        nd.softmax,
        lambda x: nd.maximum(x, 0),
        lambda x: nd.minimum(0, x),
        lambda x: nd.clip(x, 0, 1),
        lambda x: nd.LeakyReLU(x),
        nd.hard_sigmoid,
        lambda x: nd.Pooling(x.reshape(1, 1, 1, 3), kernel=(1, 3)),
        lambda x: nd.dot(x, nd.zeros(3)),
    ],
)
@pytest.mark.parametrize("place", range(3))
def test_nan_is_never_hidden(function, place):
    assert np.isnan(function(nd.array(np.roll([np.nan, 1, -1], place))).asnumpy()).any()


def test_integer_division_never_traps():
    least = np.iinfo("int32").min
    a, b = nd.array([7, least], dtype="int32"), nd.array([0, -1], dtype="int32")
    assert_close(nd.stack(a / b, a % b), [[0, least], [0, 0]])


def test_long_float16_sums_neither_stall_nor_overflow():
    x = nd.full(70_000, 2, dtype="float16")
    assert_close(nd.concat(x.mean(), x[:5000].sum(), x.norm(), dim=0), [2, 10_000, 280_000**0.5])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_sign_of_either_zero_is_plus_zero(dtype):
    values = np.array([-0.0, 0.0, np.nan, -np.inf, 2], dtype)
    found = nd.sign(nd.array(values, dtype=dtype)).asnumpy()
    np.testing.assert_array_equal(found, np.sign(values))
    assert not np.signbit(found[:2]).any()


@pytest.mark.parametrize(
    ("shape", "axes"), [((5, 33), 1), ((3, 4, 300), 1), ((2, 3, 4, 5), (1, 2)), ((2, 3, 4), (0, 2))]
)
def test_the_gradient_of_a_product_is_exact_at_zeros(shape, axes):
    values = np.random.default_rng(0).choice([0, 0.5, 1, 2, -1], shape, p=[0.04, 0.24, 0.24, 0.24, 0.24])
    expected = np.zeros(shape)
    for index in np.ndindex(shape):
        others, marks = values.copy(), np.zeros(shape)
        others[index] = marks[index] = 1
        expected[index] = (others.prod(axes) * marks.sum(axes)).sum()
    x = leaf(values)
    with autograd.record():
        y = x.prod(axes)
    y.backward()
    np.testing.assert_array_equal(x.grad.asnumpy(), expected)
