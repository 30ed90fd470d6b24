import itertools

import numpy as np
import pytest
from scipy.special import expit, log_softmax, rel_entr, softmax

import gradloom as mx
from gradloom import autograd, nd
from gradloom.gluon import loss
from tests.helpers import assert_close, leaf

from .helpers import both_ways, ready

P, Q = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32").astype("float64")
SHARES, SIGNS, ERROR = softmax(Q, 1), np.sign(Q), abs(P - Q)
COSINE = (P * Q).sum(1) / np.linalg.norm(P, axis=1) / np.linalg.norm(Q, axis=1)
TARGET = np.where(np.eye(4), 0.7, 0.1)

CASES = {
    "L2": (loss.L2Loss(3), [Q], 1.5 * (ERROR**2).mean(1)),
    "L1 by column": (loss.L1Loss(batch_axis=1), [Q, SHARES[:, :1]], (ERROR * SHARES[:, :1]).mean(0)),
    "Huber": (loss.HuberLoss(0.5), [Q], np.where(ERROR > 0.5, ERROR - 0.25, ERROR**2).mean(1)),
    "hinge": (loss.HingeLoss(), [SIGNS], np.maximum(1 - P * SIGNS, 0).mean(1)),
    "squared hinge": (loss.SquaredHingeLoss(2), [SIGNS], (np.maximum(2 - P * SIGNS, 0) ** 2).mean(1)),
    "logistic": (loss.LogisticLoss(), [SIGNS], np.log1p(np.exp(-P * SIGNS)).mean(1)),
    "binary": (
        loss.SigmoidBCELoss(),
        [SHARES, None, [[1, 2, 3]]],
        -(SHARES * np.log(expit(P)) * [1, 2, 3] + (1 - SHARES) * np.log(expit(-P))).mean(1),
    ),
    "classes": (loss.SoftmaxCELoss(), [[0, 2, 1, 1]], -log_softmax(P, 1)[range(4), [0, 2, 1, 1]]),
    "shares": (loss.SoftmaxCELoss(sparse_label=False), [SHARES], -(SHARES * log_softmax(P, 1)).sum(1)),
    "divergence": (loss.KLDivLoss(False), [SHARES], rel_entr(SHARES, softmax(P, 1)).sum(1)),
    "triplet": (loss.TripletLoss(), [Q, SIGNS], np.maximum((ERROR**2 - (P - SIGNS) ** 2).sum(1) + 1, 0)),
    "Poisson": (loss.PoissonNLLLoss(compute_full=True), [0 * Q], [np.exp(P).mean()]),
    "cosine": (
        loss.CosineEmbeddingLoss(),
        [Q, [1, -1, 1, -1]],
        np.where([1, 0, 1, 0], 1 - COSINE, np.maximum(COSINE, 0))[:, None],
    ),
    "metric": (loss.SDMLLoss(), [Q], rel_entr(TARGET, softmax(-((P[:, None] - Q) ** 2).sum(2), 1)).sum(1)),
}


@both_ways
@pytest.mark.parametrize("name", CASES)
def test_a_loss_follows_its_formula(name, hybridized):
    block, others, expected = CASES[name]
    assert_close(ready(block, hybridized)(*[x if x is None else nd.array(x) for x in (P, *others)]), expected)


@both_ways
def test_ctc_sums_over_all_alignments(hybridized):
    def spelt(path):
        return [symbol for symbol, _ in itertools.groupby(path) if symbol != 2]

    paths = [path for path in itertools.product(range(3), repeat=4) if spelt(path) == [1, 0]]
    expected = -np.log(sum(softmax(P, 1)[range(4), path].prod() for path in paths))
    block = ready(loss.CTCLoss(), hybridized)
    assert_close(block(nd.array(P[None]), nd.array([[1, 0, -1]])), [expected])
    assert_close(block(nd.array(P[None]), nd.array([[1, 0, 0]]), None, nd.array([2])), [expected])


def test_binary_cross_entropy_is_right_at_zero_and_far_from_it():
    scores = leaf([[0], [200], [-200]])
    with autograd.record():
        y = loss.SigmoidBCELoss()(scores, nd.zeros(3))
    y.backward()
    assert_close(y, [np.log(2), 200, 0])
    assert_close(scores.grad, [[0.5], [1], [0]])


@both_ways
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_class_out_of_range_raises_unless_its_weight_is_zero(hybridized, dtype):
    block, labels = ready(loss.SoftmaxCELoss(), hybridized), nd.array([1, -1], dtype=dtype)
    assert_close(block(nd.zeros((2, 3)), labels, nd.array([[2], [0]])), [2 * np.log(3), 0])
    with pytest.raises(mx.MXNetError, match="-1 is out of range"):
        block(nd.zeros((2, 3)), labels).asnumpy()
