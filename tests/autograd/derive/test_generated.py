"""Random programs of loops, branches, views, writes and calls, against finite differences."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numba import njit

from gradloom.engine import settings as engine_settings

from .checking import check_derivatives, check_second_derivatives, flat, numbers, slope
from .test_elementwise import defined

# Every array in a program has 4 elements, and what is stored is bounded, so that differences stay accurate.
PROGRAM = """
@njit
def mix(p, q, s):
    for k in range(4):
        p[k] = math.sin(p[k] * q[k - 1] + s)
        if p[k] > 0.83:
            return p[k]
    return q[0] * 0.5

@njit
def other(p, q, s):
    return p if s > 0.1 else np.tanh(p + q)

@njit
def f(x, m):
    a, b, i, j = x[0], 0.3, 1, 2
    u, v, w = x.copy(), m[1], m[:, 2]
    {}
    return a * b + np.sum(u * v * x) + np.sum(np.sin(m)) + w[1] * a
"""


def forms(texts, *parts):
    return st.builds(str.format, st.sampled_from(texts), *parts)


numbers_, arrays_ = st.sampled_from("ab"), st.sampled_from("uvw")
indices = st.sampled_from(["i", "j", "0", "-1", "i - 1", "(i + j) % 4"])
views = arrays_ | forms(["x", "{0}[::-1]", "m[{1}]", "m.T[{1}]", "m.reshape(-1)[5:13:2]"], arrays_, indices)
elements = forms(["{0}[{1}]", "m[{1}, j]"], views, indices)
scalars = st.recursive(
    numbers_ | elements | forms(["np.sum({0} * {1}) / 4", "{0}.mean()", "np.cumsum({0} * {1})[2]"], views, views),
    lambda inner: forms(["({} - 0.6 * {})", "({} * {})", "({0} if {1} > 0.17 else math.cos({1}))"], inner, inner),
    max_leaves=3,
)
vectors = forms(["np.sin({0} * {2} + {1})", "np.tanh(m @ {0} + {2})", "(np.cos({0}) * {1})"], views, views, scalars)
simple = st.one_of(
    forms(["{} = math.sin({})", "{} += math.tanh({}) / 2"], numbers_, scalars),
    forms(["{} = math.sin({})", "{} *= math.cos({})"], elements, scalars),
    forms(["{}[:] = {}", "{0}[1:] = {1}[:-1]", "{0}[{0} > 0.31] = {1}[0]"], views, vectors),
    forms(["{} = {}"], arrays_, views | vectors),
    forms(["{0}, {1} = {1}, {0}", "{0} *= np.cos({1})"], arrays_, arrays_),
    forms(["{0} = mix({2}, {3}, {4})", "{1} = other({2}, {3}, {4})"], numbers_, arrays_, views, views, scalars),
)
COMPOUND = [
    "if {0} > 0.23:{1}\nelse:{2}",
    "for i in range(4):{1}{2}",
    "for j in range(i, -1, -1):{1}\n    if {0} > 0.67: break{2}",
    "for i in range(1, 4):{1}\n    if {0} < -0.29: continue{2}",
    "if {0} < -0.61:{1}\n    return a * u[0]",
    "for b in u[:3]:{1}",
]


def compound(inner):
    body = st.lists(inner, min_size=1, max_size=2).map(lambda lines: "\n".join(["", *lines]).replace("\n", "\n    "))
    counted = forms(["n = 0\nwhile n < 3 and {0} < 0.93:{1}\n    n += 1"], scalars, simple.map("\n    {}".format))
    return forms(COMPOUND, scalars, body, body) | counted


programs = st.lists(st.recursive(simple, compound, max_leaves=5), min_size=2, max_size=5).map("\n".join)


def check_program(body, order):
    scope, args = {"math": math, "np": np, "njit": njit}, (numbers(4), numbers(4, 4))
    source = PROGRAM.format(body.replace("\n", "\n    "))
    exec(defined(source, f"<program {hash(source)}>"), scope)
    exec(source, plain := {**scope, "njit": lambda function: function})
    changes = [np.ones(4), np.cos(np.arange(16.0)).reshape(4, 4)]
    fine, coarse = (slope(lambda *given: flat(plain["f"](*given)), args, changes, step) for step in (1e-6, 1e-4))
    assume(abs(fine - coarse) < 1e-6)  # or else it lies at a jump, or is too steep for differences to judge
    if order == 1:
        check_derivatives(scope["f"], *args, plain=plain["f"], step=1e-6)
    else:
        check_second_derivatives(scope["f"], *args, step=1e-6)


@given(programs)
def test_first_derivatives(body):
    check_program(body, 1)


@pytest.mark.slow
@given(programs)
def test_second_derivatives(body):
    check_program(body, 2)


@settings(max_examples=settings().max_examples * 2 // 3)
@given(programs)
def test_with_every_turn_run_again(body):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine_settings, "tape_limit", lambda: 0)
        check_program("for t in range(5):\n    " + body.replace("\n", "\n    "), 1)
