"""A user's kernel sees what its names mean at the time of each call."""

import numpy as np

import gradloom as mx
from gradloom import nd


def kernel_in(scope, source):
    exec(source, scope)
    operator = mx.kernel(scope["k"], grad=mx.NO_GRADIENT)
    return lambda: operator(nd.ones(1)).asscalar()


def test_an_array_in_a_tuple_a_default_and_a_hidden_builtin():
    scope = {"tables": ((np.ones(1),),), "__name__": "user"}
    run = kernel_in(scope, "def h(a=1): return a\ndef k(x, out): out[0] = tables[0][0][0] + h() + abs(1)")
    assert run() == 3
    scope["tables"][0][0][0] = 2
    assert run() == 4
    scope["h"].__defaults__ = (2,)
    assert run() == 5
    scope["abs"] = lambda x: 2
    assert run() == 6


def test_a_large_array_is_read_as_it_was_at_the_call():
    first = np.zeros(1 << 18)
    scope = {"table": first, "__name__": "user"}
    run = kernel_in(scope, "def k(x, out): out[0] = table[int(x[0])]")
    assert run() == 0
    scope["table"] = first.copy()
    first[:] = 1
    assert run() == 0
