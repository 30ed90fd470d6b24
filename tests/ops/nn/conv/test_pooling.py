import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd
from gradloom.ops import ops
from gradloom.ops.nn.conv import pooling
from tests.helpers import assert_close, leaf
from tests.ops.references.nn.conv.pooling import Pooling


@pytest.fixture(params=["vectors", "as on a GPU"])
def either_kernel(request, monkeypatch):
    if request.param != "vectors":
        monkeypatch.setattr(pooling, "suits_vectors", lambda *args: False)
        for op in (ops._sum_pool, ops._sum_unpool, ops._max_pool, ops._max_unpool):
            monkeypatch.setattr(op, "plans", {})


def pooled(values, heads=None, **options):
    """The result and the gradient."""
    x = leaf(values)
    with autograd.record():
        y = nd.Pooling(x, **options)
    y.backward(None if heads is None else nd.array(heads))
    return y.asnumpy(), x.grad.asnumpy()


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "pad"),
    [
        ((3, 7, 24, 24), 2, 2, 0),
        ((2, 5, 9, 8), 2, 2, 0),
        ((1, 3, 37, 75), 3, 2, 1),
        ((2, 3, 11, 53), 3, 1, 1),
        ((2, 3, 17, 101), 4, 3, 2),
        ((2, 3, 5, 6, 35), 2, 2, 1),
    ],
)
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_ragged_sizes(shape, kernel, stride, pad, kind, either_kernel):
    rng, ndim = np.random.default_rng(0), len(shape) - 2
    x = rng.permutation(np.prod(shape)).reshape(shape) - 1000.0
    options = {"kernel": (kernel,) * ndim, "stride": (stride,) * ndim, "pad": (pad,) * ndim, "pool_type": kind}
    expected = Pooling(x, **options, count_include_pad=False)
    heads = rng.integers(1, 9, expected.shape)
    y, gradient = pooled(x, heads, **options, count_include_pad=False)
    assert_close(y, expected)
    for _ in range(3):  # steps too small to change a winner
        step = rng.uniform(0, 0.5, shape)
        change = Pooling(x + step, **options, count_include_pad=False) - expected
        assert_close((gradient * step).sum(), (heads * change).sum(), "float32")


def test_the_first_of_tied_maxima_gets_the_gradient(either_kernel):
    for options in ({"kernel": (2, 2)}, {"global_pool": True}):
        assert_close(pooled([[[[0, 5], [5, 5]]]], **options)[1], [[[[0, 1], [0, 0]]]])
    assert_close(pooled([[[[0, 5, 5], [5, 5, 5]]]], kernel=(2, 2))[1], [[[[0, 2, 0], [0, 0, 0]]]])


def test_nan_is_a_maximum_and_padding_is_not(either_kernel):
    y, gradient = pooled([[[-3, np.nan, np.inf, -np.inf, -7]]], kernel=2, pad=1)
    assert_close(y, [[[-3, np.nan, np.nan, np.inf, -7, -7]]])
    assert_close(gradient, [[[1, 2, 1, 0, 2]]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pool_type": "max"}, [1, 3, 5, -np.inf]),
        ({"pool_type": "sum"}, [1, 5, 9, 0]),
        ({"pool_type": "avg"}, [0.5, 2.5, 4.5, 0]),
        ({"pool_type": "avg", "count_include_pad": False}, [1, 2.5, 4.5, 0]),
    ],
)
def test_a_full_window_may_miss_the_image(options, expected, either_kernel):
    y, _ = pooled([[[1, 2, 3, 4, 5]]], kernel=2, stride=2, pad=1, pooling_convention="full", **options)
    assert_close(y, [[expected]])


def test_lp_keeps_the_sign_of_odd_powers_and_is_flat_at_zero():
    y, gradient = pooled([[[0, 0, -3, 4]]], kernel=2, stride=2, pool_type="lp", p_value=2)
    assert_close(y, [[[0, 5]]])
    assert_close(gradient, [[[0, 0, -0.6, 0.8]]])
    assert_close(pooled([[[0, -2, 0]]], kernel=2, pool_type="lp", p_value=3)[0], [[[-2, -2]]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "kernel is missing"),
        ({"kernel": (5, 2)}, "exceeds an image"),
        ({"kernel": (2, 2), "pool_type": "lp"}, "p_value"),
        ({"kernel": (2, 2), "pool_type": "mean"}, "pool_type"),
        ({"kernel": (2, 2), "pad": (1, 1), "pooling_convention": "same"}, "takes no pad"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(MXNetError, match=f"Pooling.*{message}"):
        nd.Pooling(nd.ones((1, 1, 4, 4)), **options)


@pytest.mark.parametrize("options", [{}, {"pad": (1, 1), "count_include_pad": False}, {"global_pool": True}])
def test_an_average_that_fits_does_not_overflow(options):
    pooled = nd.Pooling(nd.full((1, 2, 4, 5), 3e38), (3, 3), "avg", **options)
    assert_close(pooled, np.full(pooled.shape, 3e38))


@pytest.mark.parametrize(("scale", "dtype"), [(1e30, "float32"), (1e-30, "float32"), (100, "float16")])
def test_a_root_of_powers_that_fits_does_not_overflow_or_vanish(scale, dtype):
    pooled = nd.Pooling(nd.array([[[3 * scale, 4 * scale, 0]]], dtype=dtype), 2, "lp", p_value=2)
    assert_close(pooled / scale, [[[5, 4]]])


def test_an_average_over_an_enormous_window_does_not_drift():
    assert_close(nd.Pooling(nd.full((1, 1, 401, 400), 0.1), (400, 400), "avg"), [[[[0.1], [0.1]]]])
