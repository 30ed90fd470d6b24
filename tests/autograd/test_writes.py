"""Random programs of views and writes: the gradient is that of the values they compute, or they are refused."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradloom import MXNetError, autograd, gluon, nd
from gradloom.graph import CachedFunction
from tests.helpers import leaf

squashed = CachedFunction(lambda a, b: [(a * b).tanh().reshape(2, 3)])
order = [1, 0]

# Each returns a new value of the shape (2, 3), or else writes to `a`.
STEPS = {
    "product": lambda a, b: a * b.cos(),
    "tanh": lambda a, b: a.tanh(),
    "constant": lambda a, b: nd.full((2, 3), 0.5, dtype="float64"),
    "view": lambda a, b: a.reshape(2, 3),
    "cached": lambda a, b: squashed(a.reshape(-1), b.reshape(-1))[0],
    "add": lambda a, b: nd.broadcast_add(a, b, out=a),
    "scale": lambda a, b: a.__imul__(0.5),
    "out": lambda a, b: nd.softmax(b, out=a),
    "copy": lambda a, b: b.copyto(a),
    "row": lambda a, b: a.__setitem__(0, b[1]),
    "through a view": lambda a, b: a[1].__imul__(b[0]),
    "shift": lambda a, b: a.__setitem__(np.s_[:, 1:], b[:, :-1]),
    "scatter": lambda a, b: a.__setitem__(order, b),
    "fill": lambda a, b: a.__setitem__(np.s_[:, 1], 2),
}
MAKERS = {"product", "tanh", "constant", "view", "cached"}

programs = st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 2), st.integers(0, 3)), max_size=8)


def loss_of(program, x):
    values = [x * 1, x.sin(), nd.ones_like(x.detach()), x + 1]
    for kind, a, b in program:
        result = STEPS[kind](values[-1 - a], values[-1 - b])
        values += [result] * (kind in MAKERS)
    return nd.add_n(x, *[value * (i + 1) for i, value in enumerate(values)]).sin().sum()


@settings(max_examples=20 * settings().max_examples)
@given(programs)
def test_a_recorded_write_is_differentiated_or_refused(program):
    point, direction = np.random.default_rng(0).uniform(-1, 1, (2, 2, 3))
    x = leaf(point, dtype="float64")
    try:
        with autograd.record():
            loss = loss_of(program, x)
        loss.backward()
    except MXNetError as error:
        assert "cannot be recorded" in str(error) or "overwritten" in str(error)
        assert {kind for kind, _, _ in program} - MAKERS
        return
    below, at, above = (float(loss_of(program, nd.array(point + h * direction, dtype="f8"))) for h in (-1e-7, 0, 1e-7))
    np.testing.assert_allclose(float(loss), at, 1e-12, 1e-12)
    np.testing.assert_allclose((x.grad.asnumpy() * direction).sum(), (above - below) / 2e-7, 1e-5, 1e-5)


def test_a_step_between_forward_and_backward_raises():
    layer, x = gluon.nn.Dense(1, in_units=2), leaf([[1, 2]])
    layer.initialize()
    with autograd.record():
        first, second = layer(x), layer(x)
    first.backward()
    gluon.Trainer(layer.collect_params(), "sgd").step(1)
    with pytest.raises(MXNetError, match="overwritten"):
        second.backward()


def test_editing_a_result_that_its_own_gradient_needs_raises():
    x = leaf([1, 2])
    with autograd.record():
        y = x.exp()
        total = y.sum()
    y.detach()[:] = 0
    with pytest.raises(MXNetError, match="exp saved"):
        total.backward()
