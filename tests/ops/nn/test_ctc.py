import math

import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd
from tests.helpers import assert_close, leaf


def loss_and_gradient(data, label, create_graph=False, dtype="float32", **options):
    x = leaf(data, dtype=dtype)
    with autograd.record():
        loss = nd.CTCLoss(x, nd.array(label), **options)
    return loss.asnumpy(), autograd.grad(loss, [x], create_graph=create_graph)[0].asnumpy()


def test_even_scores_count_the_alignments_of_a_long_sequence():
    time, symbols, classes = 600, 70, 5
    loss, _ = loss_and_gradient(np.zeros((time, 1, classes)), [1 + np.arange(symbols) % 4])
    assert_close(loss, [time * math.log(classes) - math.log(math.comb(time + symbols, 2 * symbols))])


def test_float32_stays_accurate_over_a_long_sequence():
    rng = np.random.default_rng(0)
    data, label = rng.standard_normal((200, 3, 9)).astype("float32"), rng.integers(1, 9, (3, 37))
    for narrow, wide in zip(
        loss_and_gradient(data, label), loss_and_gradient(data, label, dtype="float64"), strict=True
    ):
        np.testing.assert_allclose(narrow, wide, 1e-5, 1e-5)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_label_that_cannot_fit_has_infinite_loss_and_no_gradient(create_graph):
    loss, gradient = loss_and_gradient(np.zeros((2, 2, 2)), [[1, 1], [0, 0]], create_graph)
    assert_close(loss, [np.inf, 2 * math.log(2)])
    assert_close(gradient, [[[0, 0], [-0.5, 0.5]]] * 2)


@pytest.mark.parametrize("create_graph", [False, True])
def test_forbidden_classes_and_nan_in_the_padding(create_graph):
    data = [[[0, 0, -np.inf]], [[-np.inf, 0, 0]], [[np.nan] * 3]]
    loss, gradient = loss_and_gradient(data, [[1]], create_graph, data_lengths=nd.array([2]), use_data_lengths=True)
    assert_close(loss, [math.log(2)])
    assert_close(gradient, [[[0, 0, 0]], [[0, -0.5, 0.5]], [[0, 0, 0]]])


def test_label_lengths_may_follow_the_label_and_what_is_past_them_is_not_read():
    data = nd.arange(12).reshape(3, 1, 4)
    found = nd.ctc_loss(data, nd.array([[2, 99]]), nd.array([1]), use_label_lengths=True)
    assert_close(found, nd.ctc_loss(data, nd.array([[2]])))


@pytest.mark.parametrize(
    ("label", "lengths", "message"),
    [
        ([[4]], [3], "index 4"),
        ([[-1]], [3], "index -1"),
        ([[1]], [4], "index 4"),
        ([1], [3], "must be"),
        ([[1]], [], "needs"),
    ],
)
def test_bad_labels_and_lengths(label, lengths, message):
    with pytest.raises(MXNetError, match=f"CTCLoss: .*{message}"):
        nd.CTCLoss(nd.ones((3, 1, 4)), nd.array(label), nd.array(lengths), use_data_lengths=True).asnumpy()
