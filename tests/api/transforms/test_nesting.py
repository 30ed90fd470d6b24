"""Random nestings of the transforms equal the same program in Python's own loops and branches."""

import types

from hypothesis import given, settings
from hypothesis import strategies as st

import gradloom as mx
import gradloom.numpy as xp

from .helpers import assert_alike, normal, python_scan, python_while

WIDTH = 3


@mx.njit
def smoothed(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] += 0.5 * y[i - 1]
    return y


def written(T, x, w):
    y = x.copy()
    y[1:] = y[:-1] * w[0, 0]
    return y


def python_jacobian(f):
    return lambda x: xp.stack([mx.grad(lambda x, i=i: f(x)[i])(x) for i in range(WIDTH)])


OURS = types.SimpleNamespace(
    **{name: getattr(mx, name) for name in ("jit", "vmap", "scan", "while_loop", "cond", "jacobian")}
)
PYTHONS = types.SimpleNamespace(
    jit=lambda f: f,
    vmap=lambda f: lambda xs: xp.stack([f(x) for x in xs]),
    scan=python_scan,
    while_loop=python_while,
    cond=lambda pred, yes, no: yes() if pred else no(),
    jacobian=python_jacobian,
)

# Each function takes a vector and a matrix, and gives a vector.
LEAVES = {
    "dense": lambda T, x, w: xp.tanh(w @ x),
    "product": lambda T, x, w: xp.sin(x) * w[0] + x[::-1] / 2,
    "centre": lambda T, x, w: x - (x * w[1]).mean(),
    "solve": lambda T, x, w: xp.linalg.solve(w + 5 * xp.eye(WIDTH) + xp.sin(x), x),
    "pick": lambda T, x, w: w[xp.argmax(x)] * x,
    "numba": lambda T, x, w: smoothed(xp.cos(x)),
    "written": written,
}
WRAPPERS = {
    "jit": lambda T, f, g, x, w: T.jit(lambda x: f(x, w))(x),
    "both": lambda T, f, g, x, w: g(f(x, w), w),
    "grad": lambda T, f, g, x, w: mx.grad(lambda y: xp.sin(f(y, w)).sum())(x),
    "grad of the matrix": lambda T, f, g, x, w: mx.grad(lambda v: (f(x, v) * x).sum())(w).sum(0) + x,
    "jvp": lambda T, f, g, x, w: mx.jvp(lambda y: f(y, w), x, w[2])[1],
    "jacobian": lambda T, f, g, x, w: T.jacobian(lambda y: f(y, w))(x) @ w[0],
    "vmap": lambda T, f, g, x, w: T.vmap(lambda y: f(y, w))(w + x).mean(0),
    "vmap of the matrix": lambda T, f, g, x, w: T.vmap(lambda v: f(x, v))(xp.stack([w, w.T])).mean(0),
    "scan": lambda T, f, g, x, w: T.scan(lambda c, row: (f(c, w) + row, g(c, w)), x, w[:2], reverse=True)[1].mean(0),
    "cond": lambda T, f, g, x, w: T.cond(x[0] > x[1] + 0.01, lambda: f(x, w), lambda: g(x, w)),
    "while": lambda T, f, g, x, w: T.while_loop(
        lambda s: s[0] < 1.1 + xp.sin(3 * x[0]), lambda s: (s[0] + 1, xp.tanh(f(s[1], w))), (0, x)
    )[1],
}


def programs(depth):
    leaves = st.sampled_from(list(LEAVES))
    return st.tuples(st.sampled_from(list(WRAPPERS)), programs(depth - 1), leaves) if depth else leaves


def function_of(program, T):
    if isinstance(program, str):
        return lambda x, w: LEAVES[program](T, x, w)
    kind, first, second = program
    return lambda x, w: WRAPPERS[kind](T, function_of(first, T), function_of(second, T), x, w)


@settings(max_examples=3 * settings().max_examples)
@given(st.integers(1, 3).flatmap(programs), st.integers(0, 9))
def test_a_nesting_and_its_gradient_equal_pythons_loops(program, seed):
    def outcome(T):
        f = function_of(program, T)
        return T.jit(mx.value_and_grad(lambda x, w: (f(x, w) * normal(WIDTH)).sum(), (0, 1)))

    x, w = normal(WIDTH, seed=seed), normal(WIDTH, WIDTH, seed=seed) / 2
    expected = outcome(PYTHONS)(x, w)
    assert_alike(outcome(OURS)(x, w), expected, 1e-8)
    assert_alike(outcome(OURS).__wrapped__(x, w), expected, 1e-8)
