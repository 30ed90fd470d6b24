"""A fused graph gives the very bits of its steps run one by one, forwards and backwards."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import gradloom as mx
from gradloom import autograd, nd
from gradloom.graph import CachedFunction
from tests.helpers import assert_same_bits, leaf

STEPS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "scale": lambda a, b: a * 0.3 + 0.1,
    "square": lambda a, b: a**2,
    "root": lambda a, b: a.sqrt(),
    "exp": lambda a, b: a.exp(),
    "log1p": lambda a, b: a.log1p(),
    "tanh": lambda a, b: a.tanh(),
    "sigmoid": lambda a, b: a.sigmoid(),
    "compare": lambda a, b: (a > 0.3) * b,
    "half": lambda a, b: a.astype("float16").astype(a.dtype),
    "whole": lambda a, b: (a.clip(-3, 3) * 9).detach().astype("int8").astype(a.dtype) + b,
    "centre": lambda a, b: a - (a * b).mean(axis=-1, keepdims=True),
    "columns": lambda a, b: a - (a * b).sum(axis=0, keepdims=True),
    "total": lambda a, b: a + (a * b[:1]).sum(),
    "dropout": lambda a, b: nd.Dropout(a, 0.3),
}
earlier = st.integers(1, 3)
programs = st.lists(st.tuples(st.sampled_from(list(STEPS)), earlier, earlier), min_size=2, max_size=6)


def outcome(function, shape, dtype):
    rng = np.random.default_rng(0)
    inputs = [leaf(rng.uniform(0.1, 1.5, shape), dtype=dtype) for _ in range(3)]
    mx.random.seed(0)
    with autograd.record():
        (y,) = function(*inputs)
    y.backward()
    return [y, *(x.grad for x in inputs)]


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@given(programs, st.sampled_from([(3, 7), (5, 203), (2, 9001)]))
@example([("mul", 1, 1), ("mul", 2, 2), ("sub", 1, 2), ("root", 1, 1)], (3, 7))
@example([("exp", 1, 1), ("log1p", 1, 1), ("total", 1, 2), ("centre", 1, 2)], (2, 9001))
def test_a_fused_program_equals_the_eager_one(dtype, program, shape):
    def function(*values):
        for kind, a, b in program:
            values = (*values, STEPS[kind](values[-a], values[-b]))
        return [values[-1]]

    fused, eager = outcome(CachedFunction(function), shape, dtype), outcome(function, shape, dtype)
    for actual, expected in zip(fused, eager, strict=True):
        assert_same_bits(actual, expected)


def test_a_long_chain_of_products_keeps_its_bits_among_the_subnormals():
    def function(x):
        y = x
        for _ in range(40):
            y = y * x
        return [y]

    x = nd.array(np.append(np.linspace(-0.13, 0.13, 999), [np.inf, 9, np.nan, -0.0]))
    assert_same_bits(CachedFunction(function)(x)[0], function(x)[0])


def test_casts_and_booleans_fuse_with_their_neighbours():
    def function(x, ids):
        return [nd.where(ids.astype("int8"), x.astype("float64") / 3, ids.astype("float64")).astype("float16") + 1]

    graph, inputs = CachedFunction(function), (nd.array([1, 2, 3]), nd.array([256, 0, 7], dtype="int32"))
    assert graph.describe(*inputs).count(" = ") == 1
    assert_same_bits(graph(*inputs)[0], np.float16([257, 1, 2]))
