"""The transforms and the other kinds of array on a GPU, beside the CPU."""

import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import nd
from tests.helpers import assert_close

from .comparing import CPU, GPU, needs_gpu

pytestmark = needs_gpu


def layer(x):
    return xp.tanh(x @ x.T / 4 + 1).sum(0)


def written(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] = y[i - 1] * y[i, ::-1]
    y[y > 1] = 0.5
    return y


def attention(x):
    x = nd.array(np.ones((1, 40, 3)), dtype=x.dtype) * x[0]._stored()
    return xp.asarray(nd.batch_dot(nd.batch_dot(x, x, transpose_b=True).softmax(), x))


def halved(x):
    return mx.while_loop(lambda y: y.sum() > 1, lambda y: y * xp.cos(y) / 2, x)


PROGRAMS = {
    "jit": mx.jit(layer),
    "vmap": mx.vmap(lambda row: xp.sort(xp.outer(row, row).cumsum(1))),
    "scan": lambda x: mx.scan(lambda carry, row: (xp.sin(carry) + row, carry), x[0], x)[1],
    "while_loop": halved,
    "cond": lambda x: mx.cond(x.sum() > 0, layer, lambda y: y[:, 0], x),
    "jacobian": mx.jacobian(layer),
    "jvp": lambda x: mx.jvp(layer, [x], [x])[1],
    "writes": written,
    "attention": attention,
    "complex": lambda x: abs(xp.fft.fft(x * (1 + 2j)) @ x.T),
    "linalg": lambda x: xp.linalg.solve(x.T @ x + xp.eye(3), x.T),
    "sparse": lambda x: xp.asarray(nd.dot(nd.array([[0, 1, 0, 2]], dtype=x.dtype).tostype("csr"), x._stored())),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_value_and_gradient(name, is_compiled):
    function, found = mx.value_and_grad(lambda x: (PROGRAMS[name](x) ** 2).sum()), []
    function = mx.jit(function) if is_compiled else function
    for context in (CPU, GPU):
        with context:
            x = xp.asarray(np.random.default_rng(0).uniform(0.5, 1.5, (4, 3)))
            found.append([function(x) for _ in range(3)][-1])
            assert all(y.device is context for y in found[-1])
    for expected, actual in zip(*found, strict=True):
        assert_close(actual.asnumpy(), expected.asnumpy())
