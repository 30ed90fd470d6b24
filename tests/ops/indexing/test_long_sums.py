"""Many terms that are added into one element must not drift."""

import numpy as np
import pytest

from gradloom import autograd, nd
from tests.helpers import assert_close, leaf

COUNT = 200_000
USES = {
    "Embedding": ((2, 3), lambda x, zeros: nd.Embedding(zeros, x)),
    "take": ((2,), lambda x, zeros: x.take(zeros)),
    "gather_nd": ((2,), lambda x, zeros: nd.gather_nd(x, zeros.reshape(1, -1))),
    "subscript": ((2, 2), lambda x, zeros: x[:, zeros.astype("int64")]),
    "pad": ((1, 1, 1, 1), lambda x, zeros: nd.pad(x, "edge", (0,) * 7 + (COUNT - 1,))),
    "sampler": ((1, 1, 3, 3), lambda x, zeros: nd.BilinearSampler(x, nd.zeros((1, 2, 1, COUNT)))),
    "ROIAlign": ((1, 1, 1, 1), lambda x, zeros: nd.contrib.ROIAlign(x, nd.zeros((COUNT, 5)), (1, 1), 1)),
    "bias": ((2,), lambda x, zeros: nd.FullyConnected(zeros.reshape(-1, 1), nd.ones((2, 1)), x)),
}


@pytest.mark.parametrize("name", USES)
def test_the_gradient_of_an_element_that_is_used_very_often(name):
    shape, use = USES[name]
    x = leaf(np.zeros(shape))
    with autograd.record():
        y = use(x, nd.zeros(COUNT)) * 0.1
    y.backward()
    assert_close(x.grad.max(), [COUNT / 10])


@pytest.mark.parametrize("width", [1, 150])
def test_rare_and_frequent_ids_together(width):
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(np.arange(9), [0, 1, 127, 128, 129, 256, 257, 300, 1000]))
    heads, weight, expected = rng.normal(size=(len(ids), width)), leaf(np.zeros((9, width))), np.zeros((9, width))
    heads[np.argmax(ids == 7), 0] = np.inf
    with autograd.record():
        y = nd.Embedding(nd.array(ids), weight)
    y.backward(nd.array(heads))
    np.add.at(expected, ids, heads)
    assert_close(weight.grad, expected)


def test_a_bin_over_a_large_image():
    assert_close(
        nd.contrib.ROIAlign(nd.full((1, 1, 500, 500), 0.1), nd.array([[0, 0, 0, 499, 499]]), (1, 1), 1), [[[[0.1]]]]
    )
