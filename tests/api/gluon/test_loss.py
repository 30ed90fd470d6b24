import functools
import itertools

import numpy as np
import pytest
from scipy.special import expit, log_softmax, rel_entr, softmax

import gradloom as mx
from gradloom import autograd, nd
from gradloom.gluon import loss, nn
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


def differentiated(block, pred, *others, dtype="float32"):
    """The loss, and its gradient for the predictions."""
    pred = leaf(pred, dtype=dtype)
    with autograd.record():
        value = block(pred, *[x if x is None else nd.array(x, dtype=dtype) for x in others])
    value.backward()
    return value.asnumpy(), pred.grad.asnumpy()


# Each with the inputs between the predictions and the sample weights.
WEIGHTED = {
    "L2": (loss.L2Loss, [Q]),
    "L1": (loss.L1Loss, [Q]),
    "Huber": (loss.HuberLoss, [Q]),
    "hinge": (loss.HingeLoss, [SIGNS]),
    "squared hinge": (loss.SquaredHingeLoss, [SIGNS]),
    "logistic": (loss.LogisticLoss, [SIGNS]),
    "binary": (loss.SigmoidBCELoss, [SHARES]),
    "classes": (loss.SoftmaxCELoss, [np.array([0.0, 2, 1, 1])]),
    "shares": (functools.partial(loss.SoftmaxCELoss, sparse_label=False), [SHARES]),
    "divergence": (functools.partial(loss.KLDivLoss, False), [SHARES]),
    "triplet": (loss.TripletLoss, [Q, SIGNS]),
    "Poisson": (loss.PoissonNLLLoss, [SHARES]),
    "cosine": (loss.CosineEmbeddingLoss, [Q, np.array([1.0, -1, 1, -1])]),
}


def spoilt(values, filler):
    return np.concatenate([values[:3], np.full_like(values[3:], filler)])


@both_ways
@pytest.mark.parametrize("name", WEIGHTED)
def test_a_sample_of_weight_zero_adds_nothing_whatever_it_holds(name, hybridized):
    (make, others), weights = WEIGHTED[name], [[1], [2], [0.5], [0]]
    block = ready(make(), hybridized)
    value, gradient = differentiated(block, P, *others, weights)
    assert np.isfinite(gradient).all() and not gradient[3].any()
    for filler in (np.nan, np.inf, -np.inf, 3e38):
        bad = [spoilt(x, filler) for x in (P, *others)]
        for inputs in (bad, [bad[0], *others], [P, *others[:-1], bad[-1]]):
            found = differentiated(block, *inputs, weights)
            assert_close(found[0], value)
            assert_close(found[1], gradient)


@pytest.mark.parametrize("name", WEIGHTED)
def test_a_loss_of_weight_zero_is_zero(name):
    make, others = WEIGHTED[name]
    assert not any(x.any() for x in differentiated(make(weight=0), spoilt(P, np.nan), *others))


@pytest.mark.parametrize("name", WEIGHTED)
def test_nan_in_a_sample_that_counts_shows(name):
    make, others = WEIGHTED[name]
    assert np.isnan(differentiated(make(), spoilt(P, np.nan), *others, [[0], [1], [1], [1]])[0].flat[-1])


def test_a_weight_or_a_target_of_zero_has_its_own_gradient():
    weights, shares = leaf(np.zeros((4, 1))), leaf(np.zeros((4, 3)))
    with autograd.record():
        total = loss.L1Loss()(nd.array(P), nd.array(Q), weights)
        total = total + loss.SoftmaxCELoss(sparse_label=False)(nd.array(P), shares)
    total.backward()
    assert_close(weights.grad, ERROR.mean(1, keepdims=True))
    assert_close(shares.grad, -log_softmax(P, 1))


@both_ways
def test_an_impossible_ctc_label_of_weight_zero_adds_nothing(hybridized):
    block, scores, labels = ready(loss.CTCLoss(), hybridized), [P[:2]] * 2, [[0, 1], [1, 1]]
    value, gradient = differentiated(block, scores, labels, None, None, [[1], [0]])
    assert_close(value, [-log_softmax(P[:2], 1).trace(), 0])
    assert np.isfinite(gradient).all() and not gradient[1].any()


INF, LOG2 = np.inf, np.log(2)
ZERO_TARGETS = {
    "shares": (loss.SoftmaxCELoss(sparse_label=False), [[-INF, 0, 0]], [[[0, 1, 0]]], LOG2, [[0, -0.5, 0.5]]),
    "no shares": (loss.SoftmaxCELoss(sparse_label=False), [[-INF, -INF]], [[[0, 0]]], 0, [[0, 0]]),
    "divergence": (loss.KLDivLoss(), [[-INF, -LOG2]], [[[0, 1]]], LOG2, [[0, -1]]),
    "divergence of scores": (loss.KLDivLoss(False), [[-INF, 0, 0]], [[[0, 1, 0]]], LOG2, [[0, -0.5, 0.5]]),
    "binary": (loss.SigmoidBCELoss(), [[-INF, INF]], [[[0, 1]]], 0, [[0, 0]]),
    "pos_weight": (loss.SigmoidBCELoss(), [[-INF, 0]], [[[1, 0]], None, [[0, INF]]], LOG2 / 2, [[0, 0.25]]),
    "logistic": (loss.LogisticLoss(), [[-INF, INF]], [[[-1, 1]]], 0, [[0, 0]]),
    "Poisson": (loss.PoissonNLLLoss(), [[-INF]], [[[0]]], 0, [[0]]),
    "Poisson rate": (loss.PoissonNLLLoss(from_logits=False), [[-1e-8]], [[[0]]], 0, [[1]]),
    "a batch of one": (loss.SDMLLoss(), [[1, 2]], [[[3, 4]]], 0, [[0, 0]]),
}


@both_ways
@pytest.mark.parametrize("name", ZERO_TARGETS)
def test_a_target_of_zero_adds_nothing(name, hybridized):
    block, pred, others, value, gradient = ZERO_TARGETS[name]
    found = differentiated(ready(block, hybridized), pred, *others)
    assert_close(found[0], [value])
    assert_close(found[1], gradient)


@both_ways
def test_weights_may_enlarge_the_terms(hybridized):
    pred, weights = P[:, :1], np.abs(Q)
    value, gradient = differentiated(ready(loss.L2Loss(), hybridized), pred, 0 * pred, weights)[:2]
    assert_close(value, (pred**2 / 2 * weights).mean(1))
    assert_close(gradient, pred * weights.mean(1, keepdims=True))
    scores, classes = nd.array(P), nd.zeros(4)
    plain = loss.SoftmaxCELoss()(scores, classes).asnumpy()
    weights[:, 0] = 0
    assert_close(ready(loss.SoftmaxCELoss(), hybridized)(scores, classes, nd.array(weights)), plain * weights.mean(1))


@both_ways
def test_weights_do_not_broadcast_against_the_samples(hybridized):
    with pytest.raises(ValueError, match=r"sample_weight.*broadcast"):
        ready(loss.SoftmaxCELoss(), hybridized)(nd.array(P), nd.zeros(4), nd.arange(4))
    block, weights = ready(loss.TripletLoss(), hybridized), np.arange(4)
    for shaped in (weights, weights[:, None]):
        assert_close(block(*map(nd.array, (P, Q, SIGNS, shaped))), CASES["triplet"][2] * weights)


HALVES = {
    "L2": (loss.L2Loss(), [[300, 0]], [[0, 0]]),
    "L1": (loss.L1Loss(), [[6e4, 0]], [[-6e4, 0]]),
    "Huber": (loss.HuberLoss(), [[6e4, 0]], [[-6e4, 0]]),
    "squared hinge": (loss.SquaredHingeLoss(), [[300, 1]], [[-1, 1]]),
    "probabilities": (loss.SigmoidBCELoss(True), [[0, 1, 0.5]], [[0, 1, 1]]),
    "shares": (loss.SoftmaxCELoss(sparse_label=False), [[6e4, -6e4]], [[0.75, 0.25]]),
    "divergence": (loss.KLDivLoss(), [[-1, -2]], [[0, 1]]),
    "triplet": (loss.TripletLoss(), [[0, 0]], [[300, 8]], [[300, 0]]),
    "Poisson": (loss.PoissonNLLLoss(from_logits=False, compute_full=True), [[0, 2e4]], [[0, 2e4]]),
    "cosine": (loss.CosineEmbeddingLoss(), [[300, 400], [0, 0]], [[400, 300], [1, 1]], [1, 1]),
    "metric": (loss.SDMLLoss(0), [[0, 0], [300, 0]], [[1, 0], [300, 1]]),
}


@both_ways
@pytest.mark.parametrize("name", HALVES)
def test_float16_gives_the_rounded_float32_result(name, hybridized):
    block, *inputs = HALVES[name]
    halves, singles = (differentiated(ready(block, hybridized), *inputs, dtype=t) for t in ("float16", "float32"))
    for half, single in zip(halves, singles, strict=True):
        assert np.isfinite(half).all()
        np.testing.assert_array_equal(half, single.astype("float16"), strict=True)


@both_ways
def test_float64_keeps_its_precision(hybridized):
    value, _ = differentiated(ready(loss.L1Loss(), hybridized), [[1 + 2**-40]], [[1]], dtype="float64")
    assert value.tolist() == [2**-40]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("name", ["L2", "shares", "divergence", "cosine"])
def test_shapes_are_inferred_through_a_loss(name, dtype):
    make, others = WEIGHTED[name]
    pred = mx.sym.FullyConnected(mx.sym.var("x"), mx.sym.var("weight", dtype=dtype), num_hidden=3)
    shapes = {f"input{i}": x.shape for i, x in enumerate([*others, SHARES[:, :1]])}
    total = make()(pred, *map(mx.sym.var, shapes))
    assert total.infer_shape(x=(4, 2), **shapes)[1][0][0] == 4
    assert total.infer_type()[1] == [np.dtype(dtype)]


@pytest.mark.parametrize("scale", [1e-10, 1e20])
def test_a_cosine_does_not_depend_on_the_lengths(scale):
    assert_close(loss.CosineEmbeddingLoss()(*map(nd.array, (scale * P, scale * Q, np.ones(4)))), 1 - COSINE[:, None])


@both_ways
@pytest.mark.parametrize(
    ("block", "pred", "others", "slope", "curvature"),
    [
        (loss.HuberLoss(0.5), [2], [[2]], [0], [[2]]),
        (loss.HuberLoss(0.5), [INF], [[2]], [1], [[0]]),
        (loss.L2Loss(), [2], [[2]], [0], [[1]]),
        (loss.SquaredHingeLoss(), [0], [[1]], [-2], [[2]]),
        (loss.LogisticLoss(), [0], [[1]], [-0.5], [[0.25]]),
        (loss.SigmoidBCELoss(), [0], [[0]], [0.5], [[0.25]]),
        (loss.SigmoidBCELoss(), [-INF], [[0]], [0], [[0]]),
        (loss.SigmoidBCELoss(True), [0], [[0]], [1], [[1]]),
        (loss.PoissonNLLLoss(), [0], [[0]], [1], [[1]]),
        (loss.SoftmaxCELoss(), [0, 0], [0], [-0.5, 0.5], [[0.25, -0.25], [-0.25, 0.25]]),
        (loss.KLDivLoss(False), [0, -INF], [[1, 0]], [0, 0], [[0, 0], [0, 0]]),
        (loss.TripletLoss(), [0], [[0], [0.5]], [1], [[0]]),
        (loss.CosineEmbeddingLoss(), [1, 0], [[2, 0], 1], [0, 0], [[0, 0], [0, 1]]),
    ],
    ids=lambda x: type(x).__name__ if isinstance(x, loss.Loss) else "",
)
def test_derivatives_at_special_points(block, pred, others, slope, curvature, hybridized):
    def total(x):
        return block(x.reshape(1, -1), *[nd.array([other]) for other in others]).sum()

    ready(block, hybridized)
    assert_close(autograd.value_and_grad(total)(nd.array(pred))[1], slope)
    assert_close(autograd.hessian(total)(nd.array(pred)), curvature)


@both_ways
def test_a_loss_of_ones_own_can_use_the_weighting(hybridized):
    block = ready(nn.HybridLambda(lambda F, x, weights: loss._apply_weighting(F, x, 2, weights)), hybridized)
    assert_close(block(nd.array([[1, 2], [INF, 3]]), nd.array([[3], [0]])), [[6, 12], [0, 0]])
