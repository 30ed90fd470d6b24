"""Attention in a plan is one kernel, with the values and gradients of its operators."""

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, engine, nd
from gradloom.graph import CachedFunction


def arrays(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [nd.array(rng.normal(size=shape), dtype=dtype) for shape in shapes]


def outcome(function, inputs, wanted):
    for x in inputs[:wanted]:
        x.attach_grad()
    with autograd.record():
        (out, *_) = function(*inputs)
    out.backward(arrays(out.dtype, out.shape)[0])
    return [out.asnumpy(), *(x.grad.asnumpy() for x in inputs[:wanted])]


def check(function, inputs, wanted=3, is_fused=True):
    graph, tolerance = CachedFunction(function), 2e-5 if inputs[0].dtype == np.float32 else 1e-13
    pairs = list(zip(outcome(graph, inputs, wanted), outcome(function, inputs, wanted), strict=True))
    for found, expected in [*pairs, (graph(*inputs)[0].asnumpy(), pairs[0][1])]:
        largest = np.abs(expected[np.isfinite(expected)]).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * largest)
    with autograd.record():
        plan = graph.describe(*inputs)
    assert ("softmax" not in plan) == is_fused
    return plan


def attend(q, k, v, change=lambda scores: scores * 0.3):
    return [nd.batch_dot(nd.softmax(change(nd.batch_dot(q, k, transpose_b=True))), v)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("batch", "queries", "keys", "size", "depth"),
    [(1, 32, 32, 1, 1), (3, 70, 201, 5, 19), (1, 333, 97, 80, 7), (9, 129, 33, 16, 72)],
)
def test_any_sizes(dtype, batch, queries, keys, size, depth):
    check(attend, arrays(dtype, (batch, queries, size), (batch, keys, size), (batch, keys, depth)))


@pytest.mark.parametrize("change", [lambda s: s, lambda s: s / 4, lambda s: -2 * s, lambda s: s * 30])
def test_scalings(change):
    check(lambda *x: attend(*x, change), arrays("float64", *[(2, 40, 8)] * 3))


@pytest.mark.parametrize("shape", [(2, 3, 70, 100), (2, 1, 1, 100), (70, 100), (1, 3, 70, 1), (1,)])
@pytest.mark.parametrize("masked", [-np.inf, -1e9])
def test_masks(shape, masked):
    mask = np.where(np.random.default_rng(1).random(shape) < 0.4, masked, 0.5) if shape[-1] > 1 else np.ones(shape)
    mask[..., :97] = masked if shape == (2, 1, 1, 100) else mask[..., :97]  # a whole block of keys
    mask[..., -1] = 0

    def function(q, k, v, mask):
        return attend(q, k, v, lambda s: (mask + s.reshape(2, 3, 70, 100) * 0.5).reshape(6, 70, 100))

    check(function, [*arrays("float32", (6, 70, 8), (6, 100, 8), (6, 100, 4)), nd.array(mask)])


def test_heads_are_read_where_they_lie():
    def function(*inputs):
        q, k, v = (x.reshape(0, 0, 3, -1).transpose((0, 2, 1, 3)).reshape(-3, 0, 0) for x in inputs)
        return [attend(q, k, v)[0].reshape(-4, -1, 3, 0, 0).transpose((0, 2, 1, 3)).reshape(0, 0, -1)]

    inputs = arrays("float32", (2, 150, 15), (2, 40, 15), (2, 40, 51))
    assert "transpose" not in check(function, inputs)
    check(lambda *x: [function(*x)[0].reshape(2, 3, 150, 17).transpose((0, 2, 1, 3))], inputs)


def test_keys_that_come_transposed():
    check(lambda q, k, v: [nd.dot(nd.softmax(nd.dot(q, k)), v)], arrays("float32", (40, 8), (8, 50), (50, 3)))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_query_without_finite_weights_spoils_only_itself(bad):
    mask = np.zeros((40, 40))
    mask[7] = bad
    inputs = [*arrays("float32", *[(1, 40, 8)] * 3), nd.array(mask)]
    (out,) = CachedFunction(lambda q, k, v, mask: attend(q, k, v, lambda s: s + mask))(*inputs)
    assert np.isnan(out.asnumpy()[0]).any(1).tolist() == [i == 7 for i in range(40)]


@pytest.mark.parametrize(
    "change",
    [lambda s, b: s + b * 2, lambda s, b: s * b, lambda s, b: 3 / (s * s + 1), lambda s, b: s + s, lambda s, b: s + 1],
)
def test_what_else_is_done_to_the_scores_is_kept(change):
    inputs = arrays("float64", *[(2, 40, 8)] * 3, (40, 40))
    check(lambda q, k, v, b: [attend(q, k, v, lambda s: change(s, b))[0] + b.sum()], inputs, 4, is_fused=False)


def test_weights_that_are_wanted_or_paused_are_kept():
    def both(q, k, v):
        weights = nd.softmax(nd.batch_dot(q, k, transpose_b=True))
        return [nd.batch_dot(weights, v), weights]

    def paused(q, k, v):
        with autograd.pause():
            weights = nd.softmax(nd.batch_dot(q, k, transpose_b=True))
        return [nd.batch_dot(weights, v) + q + k]

    for function in (both, paused):
        check(function, arrays("float64", *[(2, 40, 8)] * 3), is_fused=False)


def test_second_derivatives_and_jit():
    q, k, v = arrays("float64", *[(2, 40, 8)] * 3)
    found = []
    for function in (attend, CachedFunction(attend), mx.jit(attend)):
        q.attach_grad()
        with autograd.record():
            (slope,) = autograd.grad(function(q, k, v)[0].square(), [q], create_graph=True)
            loss = slope.square().sum()
        loss.backward()
        found.append(q.grad.asnumpy())
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-11)


def test_memory_is_linear_in_the_length():
    inputs, graph = arrays("float32", *[(1, 2048, 4)] * 3), CachedFunction(attend)
    inputs[0].attach_grad()
    nd.waitall()
    before = engine.statistics().live_bytes
    with autograd.record():
        (out,) = graph(*inputs)
        assert "2048, 2048" not in graph.describe(*inputs)
    assert engine.statistics().live_bytes - before < 2048 * 100
    out.backward()
