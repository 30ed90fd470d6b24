import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, autograd, engine, gluon, nd
from tests.helpers import assert_close, leaf

X, Y, V = np.array([1.0, 2.0]), np.array([0.5, -1.0]), np.array([3.0, -2.0])


def cubic(x, y):
    return (x**3 * y).sum() + x[0] * x[1]


def test_value_and_grad():
    value, gradient = autograd.value_and_grad(cubic)(X, nd.array(Y, dtype="float64"))
    assert_close(nd.concat(value, gradient, dim=0), [-5.5, 3.5, -11])
    x = leaf(X)
    (_, aux), (dx, dy) = autograd.value_and_grad(lambda x, y: ((x * x).sum(), "aux"), (0, 1), has_aux=True)(x, x)
    assert aux == "aux" and gradient.dtype is np.float64
    assert_close(nd.stack(dx, dy, x.grad), [[2, 4], [0, 0], [0, 0]])


def test_jacobian_and_hessian():
    outer = autograd.jacobian(lambda x: x.reshape(2, 1) * x)(X)
    assert_close(outer, np.einsum("ik,j->ijk", np.eye(2), X) + np.einsum("i,jk->ijk", X, np.eye(2)))
    (xx, xy), (yx, yy) = autograd.hessian(cubic, (0, 1))(X, Y)
    assert_close(nd.stack(xx, xy, yx, yy), [[[3, 1], [1, -12]], np.diag(3 * X**2), np.diag(3 * X**2), np.zeros((2, 2))])
    assert_close(autograd.hessian(nd.sum)(X), np.zeros((2, 2)))


def test_products_with_vectors():
    def f(x, y):
        return x * y, x.sin()

    (value, _), pull_back = autograd.vjp(f, X, Y)
    assert_close(value, X * Y)
    for scale in (1, 2):
        assert_close(nd.stack(*pull_back((scale * V, V))), [scale * V * Y + V * np.cos(X), scale * V * X])
    assert_close(nd.stack(*autograd.jvp(f, (X, Y), (V, X))[1]), [V * Y + X * X, V * np.cos(X)])
    assert_close(autograd.hvp(lambda x: cubic(x, nd.array(Y, dtype="float64")), X, V), [7, 27])


def test_arguments_and_results_may_be_structures():
    def loss(p):
        return cubic(p["y"][0], p["x"])

    point, along = {"y": [X], "x": nd.array(Y, dtype="float64")}, {"x": 0 * V, "y": [V]}
    gradient = autograd.value_and_grad(loss)(point)[1]
    assert list(gradient) == ["y", "x"] and type(gradient["y"]) is list
    assert_close(nd.stack(gradient["y"][0], gradient["x"]), [[3.5, -11], X**3])
    assert_close(autograd.jvp(loss, point, along)[1], [32.5])
    assert_close(autograd.hvp(loss, point, along)["y"][0], [7, 27])
    assert_close(autograd.hessian(loss)(point)["x"]["y"][0], np.diag(3 * X**2))
    (pulled,) = autograd.vjp(lambda p: {"twice": 2 * p[1]}, (X, Y))[1]({"twice": V})
    assert_close(nd.stack(*pulled), [0 * V, 2 * V])


def test_they_nest_and_are_recorded_without_confusing_their_variables():
    def slope(f):
        return lambda x: autograd.value_and_grad(f)(x)[1]

    assert slope(lambda x: x * slope(lambda y: x + y)(x))([3.0]).asscalar() == 1
    x = leaf([2.0])
    with autograd.record():
        y = autograd.jvp(slope(lambda x: x**4), x, nd.ones(1))[1]
    y.backward()
    assert (y.asscalar(), x.grad.asscalar()) == (48, 48)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: autograd.value_and_grad(nd.exp)(X), "one number"),
        (lambda: autograd.value_and_grad(float)(X[:1]), "gradloom's arrays"),
        (lambda: autograd.jacobian(nd.exp, 1)(X), "argument 1"),
        (lambda: autograd.jvp(nd.exp, X, np.ones(3)), r"\(3,\)"),
        (lambda: autograd.vjp(nd.abs, nd.ones(1, dtype="int32")), "int32"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(MXNetError, match=words):
        call()


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("order", [1, 2])
def test_checkpoint_changes_no_gradient_statistic_or_random_number(hybridize, order):
    def train(wrap):
        mx.random.seed(3)
        net = gluon.nn.HybridSequential()
        net.add(gluon.nn.Dense(4, in_units=4), gluon.nn.BatchNorm(in_channels=4), gluon.nn.Dropout(0.5))
        net.initialize(mx.init.Uniform(1))
        net.hybridize(hybridize)
        x = leaf(nd.random.normal(shape=(6, 4)))
        with autograd.record():
            captured = x * x
            loss = wrap(lambda x: wrap(net)(net(x).tanh()) * captured)(x).sum()
            loss = loss if order == 1 else autograd.grad(loss, x, create_graph=True)[0].square().sum()
        loss.backward()
        arrays = [p.data() if p.grad_req == "null" else p.grad() for p in net.collect_params().values()]
        return loss, x.grad, *arrays, nd.random.uniform(shape=3)

    for found, expected in zip(train(autograd.checkpoint), train(lambda f: f), strict=True):
        np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), 1e-4, 1e-4)


def test_checkpoint_keeps_no_activations_and_notices_changed_inputs():
    x, shift = leaf(np.zeros(1 << 16)), nd.ones(1)
    before = engine.statistics().live_bytes
    with autograd.record():
        y = autograd.checkpoint(lambda x: (x + shift).tanh().tanh().tanh().tanh(), x)
    assert engine.statistics().live_bytes - before <= 4 << 16
    shift += 1
    with pytest.raises(MXNetError, match="checkpoint saved"):
        y.backward()


@pytest.mark.parametrize("hybridize", [False, True])
def test_detect_anomaly_names_the_operator_and_the_line(hybridize):
    block = gluon.nn.HybridLambda(lambda F, x: F.log(x) * 2)
    block.hybridize(hybridize)
    x = leaf([0, 1])
    with autograd.detect_anomaly(), autograd.record():
        with pytest.raises(MXNetError, match=r"(?s)log: it produced NaN in the forward pass.*test_transforms.py"):
            block(x - 1)
        y = x.sqrt() * x
        with pytest.raises(MXNetError, match=r"(?s)sqrt: .*backward pass.*y = x.sqrt\(\) \* x"):
            y.backward()
    assert np.isnan(block(x - 1)[0].asscalar())


def test_python_numbers_keep_their_precision():
    assert float(autograd.value_and_grad(lambda x: x * x)(0.1)[1]) == 0.2
    assert autograd.jvp(lambda x: x * x, ([0.1, 3],), ([1, 0.1],))[1].asnumpy().tolist() == [0.2, 0.1 * 6]


def test_checkpoint_repeats_the_draws_of_numpy_and_leaves_its_stream_as_it_was():
    def gradient_and_next_draw(wrap):
        np.random.seed(0)
        x = leaf([1, 1, 1])
        with autograd.record():
            y = wrap(lambda x: x * nd.array(np.random.rand(3)))(x)
        between = np.random.rand()
        y.backward()
        return [*x.grad.asnumpy(), between, np.random.rand()]

    assert gradient_and_next_draw(autograd.checkpoint) == gradient_and_next_draw(lambda f: f)


@pytest.mark.parametrize("size", [0, 1, 5])
def test_a_sum_reaches_an_array_without_axes_once_for_each_element(size):
    shift = nd.array(1.0).reshape(())
    for f in (lambda s: (nd.ones(size) + s).sum(), lambda s: -(nd.ones(size) - s).sum()):
        assert autograd.value_and_grad(f)(shift)[1].asscalar() == size
