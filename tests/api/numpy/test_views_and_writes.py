"""A state machine plays views, writes and arithmetic against NumPy. At the end, the program is differentiated."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import gradloom as mx
import gradloom.numpy as xp
from gradloom import autograd

START = np.random.default_rng(0).uniform(0.5, 1.5, (3, 4))
which = st.integers(0, 99)


def play(steps, x):
    arrays = [x.copy()]
    for step in steps:
        step(arrays)
    return arrays


def loss_of(arrays):
    return sum(np.sum(np.sin(x + i) * np.arange(1, 1 + x.size).reshape(x.shape)) for i, x in enumerate(arrays))


def resized(source, shape):
    """Values of a shape from a source, which is itself, with all its overlaps, where that is possible."""
    return source if source.shape in (shape, ()) else np.resize(source, shape)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.steps, self.theirs, self.ours = [], play([], START), play([], xp.asarray(START))

    def do(self, step):
        self.steps.append(step)
        step(self.theirs)
        step(self.ours)

    def pick(self, number):
        """An array that can be written to."""
        places = [i for i, x in enumerate(self.theirs) if isinstance(x, np.ndarray) and x.ndim]
        return places[number % len(places)]

    @rule(n=which, data=st.data())
    def index(self, n, data):
        i = self.pick(n)
        key = data.draw(hnp.basic_indices(self.theirs[i].shape, allow_newaxis=True, max_dims=3))
        self.do(lambda arrays: arrays.append(arrays[i][key]))

    @rule(n=which, how=st.sampled_from([np.transpose, np.ravel, np.flip, np.squeeze, lambda x: x.reshape(-1, 1)]))
    def rearrange(self, n, how):
        i = self.pick(n)
        self.do(lambda arrays: arrays.append(how(arrays[i])))

    @rule(n=which, m=which)
    def compute(self, n, m):
        i, j = self.pick(n), m % len(self.theirs)
        self.do(lambda arrays: arrays.append(np.tanh(arrays[i] * resized(arrays[j], arrays[i].shape)).copy()))

    @rule(n=which, m=which, how=st.sampled_from(["=", "+=", "*="]), data=st.data())
    def write(self, n, m, how, data):
        i, j = self.pick(n), m % len(self.theirs)
        shape = self.theirs[i].shape
        keys = [hnp.basic_indices(shape), hnp.arrays(bool, shape)]
        key = data.draw(st.one_of(*keys, *[hnp.integer_array_indices(shape, result_shape=st.just((3,)))] * all(shape)))

        def step(arrays):
            target = arrays[i]
            values = resized(arrays[j], target[key].shape)
            if how == "=":
                target[key] = values.copy() if isinstance(target, np.ndarray) else values  # NumPy misses some overlaps
            elif how == "+=":
                target[key] += values
            else:
                target[key] *= np.cos(values)

        self.do(step)

    @rule(n=which, m=which)
    def write_as_out(self, n, m):
        i, j = self.pick(n), m % len(self.theirs)
        self.do(lambda arrays: np.multiply(arrays[i], np.sin(resized(arrays[j], arrays[i].shape)), out=arrays[i]))

    @invariant()
    def agree(self):
        for ours, theirs in zip(self.ours, self.theirs, strict=True):
            np.testing.assert_allclose(ours.asnumpy(), theirs, rtol=1e-12, atol=1e-14, strict=True)

    def teardown(self):
        def loss(x):
            return loss_of(play(self.steps, x))

        direction = np.random.default_rng(1).normal(size=START.shape)
        value, gradient = mx.value_and_grad(loss)(START)
        assert value == pytest.approx(loss(START), rel=1e-10, abs=1e-10)
        slope = loss(START + 1e-30j * direction).imag / 1e-30  # NumPy's, exact to rounding
        assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-9, abs=1e-9)
        ahead, behind = (mx.grad(loss)(START + step * direction) for step in (1e-7, -1e-7))
        expected = (ahead - behind) / 2e-7
        np.testing.assert_allclose(mx.hvp(loss, START, direction), expected, atol=1e-5 * max(abs(expected).max(), 1))


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=max(settings().max_examples, 100), stateful_step_count=10)


def test_a_recurrence_and_a_stencil_while_recording():
    a, w = xp.array(0.5), xp.arange(5.0)
    for x in (a, w):
        x.attach_grad()
    with autograd.record():
        x, u = xp.ones(4), w.copy()
        for i in range(1, 4):
            x[i] = x[i - 1] * a
        u[1:-1] += u[2:] * u[:-2]
        loss = x.sum() + u.sum()
    loss.backward()
    assert a.grad == 1 + 2 * 0.5 + 3 * 0.25 and w.grad.tolist() == [3, 4, 5, 2, 3]


def test_what_backward_needs_is_not_overwritten_unnoticed():
    x, factor = xp.ones(3), xp.ones(3)
    x.attach_grad()
    with autograd.record():
        y = (x * factor).sum()
    factor[0] = 5
    with pytest.raises(mx.MXNetError, match="written"):
        y.backward()


def test_the_callers_arrays_are_left_alone():
    def f(x, scratch):
        x *= 2
        scratch[:] = x
        return scratch.sum()

    x, scratch = np.ones(2), np.zeros(2)
    assert mx.grad(f)(x, scratch).tolist() == [2, 2] and x.tolist() == [1, 1]
