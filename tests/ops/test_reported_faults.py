"""Faults of rules, numeric edges, aliasing and bounds that users have met in MXNet and its peers."""

import numpy as np
import pytest

from gradloom import MXNetError, autograd, gluon, nd
from tests.helpers import assert_close, leaf

INF, NAN = np.inf, np.nan


def value_and_gradient(function, point, head=None):
    x = leaf(point)
    with autograd.record():
        y = function(x)
    y.backward(head and nd.array(head))
    return y, x.grad


@pytest.mark.parametrize(
    "choose",
    [
        lambda x: nd.choose_element_0index(x, nd.array([2, 0])),
        lambda x: nd.pick(x, nd.array([2, 0])),
        lambda x: nd.batch_take(x, nd.array([2, 0])),
        lambda x: nd.concat(x[0][2], x[1, 0], dim=0),
        lambda x: x[[0, 1], [2, 0]],
    ],
)
def test_a_chosen_element_has_a_gradient(choose):
    assert_close(value_and_gradient(lambda x: choose(x) ** 2, [[3, 4, 5], [6, 7, 8]])[1], [[0, 0, 10], [12, 0, 0]])


@pytest.mark.parametrize(
    "gather",
    [
        lambda x, i: nd.gather_nd(x, i.reshape(1, 4)),
        lambda x, i: nd.take(x, i),
        lambda x, i: nd.take(x, i + 3, mode="wrap"),
        lambda x, i: nd.Embedding(i, x.reshape(3, 1), 3, 1).reshape(4),
        lambda x, i: x[i],
    ],
)
def test_repeated_indices_sum_their_gradients(gather):
    gradient = value_and_gradient(lambda x: gather(x, nd.array([2, 1, 2, 2])), [1, 2, 3], [1, 10, 100, 1000])[1]
    assert_close(gradient, [0, 10, 1101])


def binary_loss(x):
    return gluon.loss.SigmoidBinaryCrossEntropyLoss()(x, nd.ones_like(x))


@pytest.mark.parametrize(
    ("function", "point", "value", "gradient"),
    [
        (nd.softmax, [-1e30, -1e30, -2e30], [0.5, 0.5, 0], [0, 0, 0]),
        (nd.softmax, [-5000, -5000, -INF], [0.5, 0.5, 0], [0, 0, 0]),
        (nd.log_softmax, [1e30, 0], [0, -1e30], [-1, 1]),
        (lambda x: nd.log_softmax(x)[0], [0, -INF], [0], [0, 0]),
        (lambda x: nd.softmax_cross_entropy(x, nd.ones(1)), [[1000, 0]], [1000], [[1, -1]]),
        (nd.sigmoid, [-1000, 1000, -INF], [0, 1, 0], [0, 0, 0]),
        (nd.tanh, [-1000, INF], [-1, 1], [0, 0]),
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
        (nd.max, [-INF, -INF], [-INF], [0.5, 0.5]),
        (lambda x: nd.L2Normalization(x, eps=1), [[0, 0]], [[0, 0]], [[1, 1]]),
        (lambda x: nd.Pooling(x, kernel=(2,), pool_type="max"), [[[-INF, -3e38]]], [[[-3e38]]], [[[0, 1]]]),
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
    assert np.isnan(function(nd.array(np.roll([NAN, 1, -1], place))).asnumpy()).any()


def test_integer_division_never_traps():
    least = np.iinfo("int32").min
    a, b = nd.array([7, least], dtype="int32"), nd.array([0, -1], dtype="int32")
    assert_close(nd.stack(a / b, a % b), [[0, least], [0, 0]])


def test_long_float16_sums_neither_stall_nor_overflow():
    x = nd.full(70_000, 2, dtype="float16")
    assert_close(nd.concat(x.mean(), x[:5000].sum(), x.norm(), dim=0), [2, 10_000, 280_000**0.5])


@pytest.mark.parametrize(
    "write",
    [
        lambda F, x: x.__setitem__(0, x[2]),
        lambda F, x: x.__setitem__(slice(None), x[::-1]),
        lambda F, x: x.__setitem__(slice(None), x.T),
        lambda F, x: x.__setitem__([1, 2, 0], x[:3]),
        lambda F, x: x.__iadd__(x.T),
        lambda F, x: x.__isub__(x[0]),
        lambda F, x: x[1:].__iadd__(x[:-1]),
        lambda F, x: x.__itruediv__(x[0, 0]),
        lambda F, x: F.dot(x, x, out=x),
        lambda F, x: F.cumsum(x[:-1], axis=0, out=x[1:]),
        lambda F, x: F.sum(x, axis=1, out=x[0]),
    ],
)
def test_a_write_from_its_own_target_reads_before_it_writes(write):
    expected = np.random.default_rng(0).uniform(1, 2, (40, 40)).astype("float32")
    x = nd.array(expected)
    write(nd, x)
    write(np, expected)
    assert_close(x, expected)


def test_numpy_arrays_are_copied_in_and_out_at_the_call():
    source = np.ones(1 << 20, "float32")
    made, assigned = nd.array(source), nd.zeros(source.shape).exp()
    assigned[:] = source
    source[:] = 5
    made.asnumpy()[:] = 6
    assert (made + assigned).max().asscalar() == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x[[0, 7]],
        lambda x: x[2],
        lambda x: x[0, -4],
        lambda x: x[0, 0, 0],
        lambda x: nd.take(x[:0], nd.zeros(1)),
        lambda x: nd.take(x[:0], nd.zeros(1), mode="wrap"),
        lambda x: nd.pick(x[:, :0], nd.zeros(2)),
        lambda x: nd.pick(x, nd.zeros(3)),
        lambda x: nd.gather_nd(x, nd.array([[2], [0]])),
        lambda x: nd.gather_nd(x, nd.zeros((3, 1))),
        lambda x: nd.scatter_nd(x[0], nd.array([[0, 1, 9]]), (3,)),
        lambda x: nd.SequenceLast(x, nd.array([1, 2, 3]), use_sequence_length=True),
        lambda x: nd.topk(x, k=4),
        lambda x: x[:0].max(),
        lambda x: x[:0].argmax(0),
        lambda x: nd.reshape(x, (5,)),
        lambda x: x.reshape(-1, -1),
        lambda x: x.reshape(4, -1),
        lambda x: x.transpose((0, 0)),
        lambda x: x.sum(2),
        lambda x: x.expand_dims(4),
        lambda x: x.squeeze(0),
        lambda x: x.split(2, axis=1),
        lambda x: x.split(0),
        lambda x: x.repeat(-1),
        lambda x: x.tile((-1,)),
        lambda x: x.broadcast_to((2, 6)),
        lambda x: x.slice((0,), (2,), (0,)),
        lambda x: nd.concat(x, x.T),
        lambda x: nd.one_hot(x, -1),
        lambda x: nd.zeros((2, -3)),
        lambda x: nd.arange(0, 1, 0),
        lambda x: nd.pad(x.reshape(1, 1, 2, 3), "reflect", (0, 0, 0, 0, 2, 2, 0, 0)),
        lambda x: nd.Pooling(x.reshape(1, 1, 2, 3), kernel=(3, 3)),
        lambda x: nd.Pooling(x.reshape(1, 1, 2, 3), kernel=(1, 1), stride=(0, 0)),
        lambda x: nd.Convolution(
            x.reshape(1, 1, 2, 3), nd.ones((1, 1, 3, 3)), kernel=(3, 3), num_filter=1, no_bias=True
        ),
        lambda x: nd.FullyConnected(x, x, nd.ones(3), 2),
        lambda x: nd.LayerNorm(x, nd.ones(2), nd.ones(2)),
        lambda x: nd.Dropout(x, p=1.5, mode="always"),
        lambda x: nd.exp(x, out=nd.zeros(5)),
        lambda x: x.copyto(nd.zeros(5)),
    ],
)
def test_what_would_leave_an_array_raises(call):
    with pytest.raises(MXNetError):
        call(nd.ones((2, 3))).asnumpy()
