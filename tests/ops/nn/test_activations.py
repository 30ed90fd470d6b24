import numpy as np
import pytest
from scipy import special

from gradloom import MXNetError, autograd, nd, random
from tests.helpers import assert_close, leaf


def gradient(function, values):
    x = leaf(values)
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad


@pytest.mark.parametrize(
    ("function", "points", "slopes"),
    [
        (nd.LeakyReLU, [0, -np.inf, np.inf], [0.25, 0.25, 1]),
        (lambda x: nd.LeakyReLU(x, slope=-1), [-1, 1], [-1, 1]),
        (lambda x: nd.LeakyReLU(x, act_type="elu"), [0, -np.inf, 1e30], [0.25, 0, 1]),
        (lambda x: nd.LeakyReLU(x, act_type="gelu"), [0, -1e30, 1e30, -np.inf, np.inf], [0.5, 0, 1, 0, 1]),
        (lambda x: nd.Activation(x, "softrelu"), [0, -np.inf, np.inf], [0.5, 0, 1]),
        (nd.softsign, [0, np.inf], [1, 0]),
        (nd.hard_sigmoid, [-2.5, 2.5, 0], [0, 0, 0.2]),
        (lambda x: nd.smooth_l1(x, 2), [-0.25, 0.125, 0, np.inf], [-1, 0.5, 0, 1]),
    ],
)
def test_slopes_at_kinks_and_far_away(function, points, slopes):
    assert_close(gradient(function, points), np.array(slopes))


def test_softrelu_is_accurate_in_its_tail():
    np.testing.assert_allclose(nd.Activation(nd.array([-20, -80]), "softrelu"), np.exp([-20, -80]), 1e-6)


def test_gelu_is_accurate_in_its_tail():
    x = np.linspace(-10, 10, 4001, dtype="float32")
    np.testing.assert_allclose(nd.LeakyReLU(nd.array(x), act_type="gelu"), x * special.ndtr(x.astype("float64")), 1e-5)


def test_rrelu_backward_uses_the_slopes_that_forward_drew():
    x = leaf(-np.ones(100))
    with autograd.record():
        y = nd.LeakyReLU(x, act_type="rrelu")
    y.backward()
    assert_close(x.grad, -y.asnumpy())


def test_dropout_keeps_its_share_and_backward_has_its_mask():
    random.seed(1)
    x = leaf(np.ones((300, 1001)))
    with autograd.record():
        y, other = nd.Dropout(x, 0.3), nd.Dropout(x, 0.3)
    y.backward()
    kept = y.asnumpy() != 0
    assert_close(x.grad, kept / 0.7)
    assert abs(kept.mean() - 0.7) < 0.004
    assert abs((kept & (other.asnumpy() != 0)).mean() - 0.49) < 0.004
    assert abs((kept[:, 1:] & kept[:, :-1]).mean() - 0.49) < 0.004


def test_dropout_draws_nothing_in_prediction_and_returns_a_copy():
    x = nd.ones(3)
    random.seed(0)
    expected = nd.random.uniform(shape=3)
    random.seed(0)
    nd.Dropout(x)[:] = 5
    assert_close(nd.random.uniform(shape=3), expected)
    assert_close(x, np.ones(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.Activation(x, "swish"), "Activation: act_type must be one of"),
        (lambda x: nd.LeakyReLU(x, act_type="prelu"), "LeakyReLU: gamma is missing"),
        (lambda x: nd.LeakyReLU(x, nd.ones(4), act_type="prelu"), r"LeakyReLU: shape \(4,\)"),
        (lambda x: nd.LeakyReLU(x, act_type="rrelu", lower_bound=1), "LeakyReLU: lower_bound"),
        (lambda x: nd.Dropout(x, 1.5), "Dropout: p must be"),
        (lambda x: nd.Dropout(x, axes=(3,)), "Dropout: axis 3"),
        (lambda x: nd.Dropout(x.astype("int32")), "Dropout: dtype int32"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(MXNetError, match=message):
        call(nd.ones((2, 3, 4)))


def test_a_low_temperature_does_not_overflow():
    scores = nd.array([3e37, 0])
    assert_close(nd.stack(nd.softmax(scores, temperature=1e-3), nd.softmin(-scores, temperature=1e-3)), [[1, 0]] * 2)
