"""A test for each row of the first table in docs/mxnet.md, where MXNet is silently wrong."""

import numpy as np
import pytest

from gradloom import MXNetError, autograd, gluon, nd

from .helpers import assert_close, leaf


def gradient(function, point):
    x = leaf(point)
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad


def test_overwriting_a_saved_array_makes_backward_raise():
    x, factor = leaf([1, 2]), nd.ones(2)
    with autograd.record():
        y = x * factor
    factor[:] = 100
    with pytest.raises(MXNetError, match="broadcast_mul saved"):
        y.backward()


def test_a_recorded_write_is_differentiated_or_refused():
    def write(x, take):
        table = nd.zeros((2, 2))
        take(table)[0] = x * 3
        return table

    assert_close(gradient(lambda x: write(x, lambda table: table), [1, 2]), [3, 3])
    with pytest.raises(MXNetError, match="record"):
        gradient(lambda x: write(x, lambda table: table[1:]), [1, 2])


def test_an_overlapping_assignment_reads_first():
    x = nd.arange(100)
    x[1:] = x[:-1]
    assert_close(x, [0, *range(99)])


def test_attach_grad_keeps_the_graph_and_detach_cuts_it():
    middles = []

    def through(x, cut):
        middles.append(cut(x * x))
        middles[-1].attach_grad()
        return middles[-1] * 3 + x

    assert_close(gradient(lambda x: through(x, lambda y: y), [1, 2]), [7, 13])
    assert_close(gradient(lambda x: through(x, nd.NDArray.detach), [1, 2]), [1, 1])
    assert_close(nd.concat(*(middle.grad for middle in middles), dim=0), [3] * 4)


@pytest.mark.parametrize("training", [False, True])
def test_backward_follows_the_mode_of_forward(training):
    x = leaf(np.ones(64))
    with autograd.record(train_mode=training):
        y = nd.Dropout(x)
    y.backward(train_mode=not training)
    assert_close(x.grad, y)
    assert set(x.grad.asnumpy()) == ({0, 2} if training else {1})


@pytest.mark.parametrize(("function", "sign"), [(nd.max, 1), (nd.min, -1)])
def test_tied_extremes_share_the_gradient(function, sign):
    assert_close(gradient(lambda x: function(x * sign, axis=1), [[5, 5, 1, 5]]), sign * np.array([[1, 1, 0, 1]]) / 3)


def test_zeros_give_no_nan_and_nan_gives_no_zero():
    assert_close(gradient(lambda x: x.prod(axis=1), [[2, 0, 3], [0, 5, 0]]), [[0, 6, 0], [0, 0, 0]])
    assert_close(gradient(lambda x: x**0, [0, 1]), [0, 0])
    assert_close(gradient(nd.norm, [0, 0]), [0, 0])
    x = nd.array([[np.nan, -2, 3]])
    assert_close(nd.concat(nd.relu(x), nd.Activation(x, act_type="relu"), dim=0), [[np.nan, 0, 3]] * 2)


@pytest.mark.parametrize("backwards", [0, 1, 2])
def test_batch_norm_moves_its_statistics_once_and_leaves_gamma(backwards):
    x, gamma, mean, variance = leaf([[8], [12]]), nd.full(1, 5), nd.zeros(1), nd.ones(1)
    with autograd.record():
        y = nd.BatchNorm(x, gamma, nd.zeros(1), mean, variance, eps=0, fix_gamma=True)
    for _ in range(backwards):
        y.backward(retain_graph=True)
    assert_close(nd.concat(y.reshape(2), gamma, mean, variance, dim=0), [-1, 1, 5, 1, 1.3])


def test_ids_and_labels_out_of_range_raise_unless_they_are_ignored():
    table, wild, loss = nd.ones((2, 3)), nd.array([1, 7]), gluon.loss.SoftmaxCrossEntropyLoss()
    for call in (
        lambda: nd.Embedding(wild, table, 2, 3),
        lambda: loss(table, wild),
        lambda: gradient(lambda x: nd.SoftmaxOutput(x, wild), table),
    ):
        with pytest.raises(IndexError, match="7"):
            call().asnumpy()
    assert_close(loss(table, wild, nd.array([[1], [0]])), [np.log(3), 0])
    assert_close(gradient(lambda x: nd.SoftmaxOutput(x, wild, use_ignore=True, ignore_label=7), table)[1], [0, 0, 0])
    assert_close(nd.take(nd.arange(3), wild), [1, 2])
    assert_close(nd.pick(nd.arange(6).reshape(2, 3), wild, mode="wrap"), [1, 4])


def test_integers_are_never_rounded_silently():
    large = (1 << 24) + 1
    with pytest.raises(MXNetError, match=r"0\.5"):
        nd.ones(1, dtype="int32") * 0.5
    with pytest.raises(MXNetError, match="dtype"):
        nd.array([large])
    flags = nd.zeros(large + 1, dtype="uint8")
    flags[large] = 1
    with pytest.raises(MXNetError, match="dtype"):
        flags.argmax(0).asnumpy()
    assert flags.argmax(0, dtype="int64").asscalar() == large
    assert (nd.ones(1, dtype="int64") * (2**53 + 1)).asscalar() == 2**53 + 1


def test_a_comparison_is_no_index():
    x = nd.array([5, -1, 7])
    with pytest.raises(MXNetError, match="boolean_mask"):
        x[x > 0]
    assert_close(nd.contrib.boolean_mask(x, x > 0), [5, 7])


def test_a_head_gradient_of_the_wrong_shape_raises():
    x = leaf(np.ones((2, 3)))
    with autograd.record():
        y = x * x
    with pytest.raises(MXNetError, match=r"\(2, 1\).*\(2, 3\)"):
        y.backward(nd.ones((2, 1)))


def test_a_failed_array_raises_at_every_read():
    failed = nd.take(nd.ones(2), nd.array([99]), mode="raise") + 1
    for _ in range(3):
        with pytest.raises(IndexError, match="take"):
            failed.asnumpy()


def test_zero_is_a_size_but_in_reshape_codes_and_deferred_shapes():
    assert (nd.zeros((0, 3)).sum(0).shape, nd.zeros(()).shape) == ((3,), ())
    assert nd.ones((2, 3, 4)).reshape(0, -1).shape == (2, 12)
    layer = gluon.nn.Dense(2, in_units=0)
    layer.initialize()
    layer(nd.ones((1, 5)))
    assert layer.weight.shape == (2, 5)
