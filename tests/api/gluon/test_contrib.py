import numpy as np
import pytest

from gradloom import autograd, gluon, nd, random, util
from gradloom.gluon import contrib
from tests.helpers import assert_close


@pytest.mark.parametrize("kind", [contrib.nn.Concurrent, contrib.nn.HybridConcurrent])
def test_concurrent_joins_its_childrens_outputs(kind):
    block = kind(axis=0)
    block.add(contrib.nn.Identity(), gluon.nn.Activation("relu"))
    assert_close(block(nd.array([-1, 2])), [-1, 2, 0, 2])


def test_pixel_shuffle():
    x, block = np.arange(48).reshape(1, 12, 2, 2), contrib.nn.PixelShuffle2D((2, 3))
    block.hybridize()
    assert_close(block(nd.array(x)), x.reshape(2, 2, 3, 2, 2).transpose(0, 3, 1, 4, 2).reshape(1, 2, 4, 6))


def test_variational_dropout_keeps_its_mask_for_one_sequence():
    random.seed(0)
    cell = contrib.rnn.VariationalDropoutCell(gluon.rnn.DropoutCell(0), drop_outputs=0.5)
    cell.hybridize()
    with autograd.train_mode():
        first, second = (cell.unroll(2, nd.ones((1, 2, 40)), merge_outputs=True)[0].asnumpy()[0] for _ in range(2))
    assert set(first.flat) == {0, 2} and (first[0] == first[1]).all() and (first != second).any()


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
def test_a_convolutional_cell_on_one_pixel_is_the_plain_one(kind):
    plain, cell = getattr(gluon.rnn, f"{kind}Cell")(2), getattr(contrib.rnn, f"Conv1D{kind}Cell")((3, 1), 2, 1, 1)
    plain.initialize("xavier")
    x = nd.arange(6).reshape(1, 2, 3) / 6
    expected = plain.unroll(2, x, merge_outputs=True)[0].asnumpy()
    for ours, theirs in zip(cell.params.values(), plain.params.values(), strict=True):
        ours._load_init(theirs.data().reshape(ours.shape))
    assert_close(cell.unroll(2, x.expand_dims(3), merge_outputs=True)[0], expected[..., None])


def test_an_identity_projection_changes_nothing():
    plain = gluon.rnn.LSTMCell(2, input_size=3)
    cell = contrib.rnn.LSTMPCell(2, 2, h2r_weight_initializer="zeros", params=plain.params)
    cell.initialize("xavier")
    cell.h2r_weight.set_data(nd.eye(2))
    x = nd.arange(6).reshape(1, 2, 3) / 6
    assert_close(cell.unroll(2, x)[0][1], plain.unroll(2, x)[0][1].asnumpy())


def test_deferred_shapes_are_found_under_np_shape():
    block = contrib.nn.SyncBatchNorm(num_devices=1)
    block.initialize()
    with util.np_shape():
        assert block(nd.ones((2, 3))).shape == (2, 3) and block.gamma.shape == (3,)


def test_interval_sampler():
    assert list(contrib.data.IntervalSampler(5, 3)) == [0, 3, 1, 4, 2]
    assert list(contrib.data.IntervalSampler(5, 3, rollover=False)) == [0, 3]
