"""Views and writes mean in a trace what they mean on real arrays."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import gradloom as mx
from gradloom import autograd, nd
from gradloom.graph import CachedFunction
from gradloom.optimizer.fused import FusedOptimizer
from tests.helpers import assert_close, assert_same_bits, leaf


def like(a, b):
    """Some of ``b``'s elements in ``a``'s shape: a view of them if it has enough."""
    flat = b.reshape(-1)
    return (flat if b.size >= a.size else flat.tile(a.size))[: a.size].reshape(a.shape)


VIEWS = {
    "tail": lambda a, b: a[len(a) // 2 :],
    "head": lambda a, b: a[: (len(a) + 1) // 2],
    "row": lambda a, b: a[-1],
    "flat": lambda a, b: a.reshape(-1),
    "detached": lambda a, b: a.detach(),
    "itself": lambda a, b: a.astype(a.dtype, copy=False),
}
COPIES = {
    "copy": lambda a, b: a.copy(),
    "reshaped copy": lambda a, b: nd.reshape(a, (-1,)),
    "every other": lambda a, b: a.reshape(-1)[::2],
    "sum": lambda a, b: a + like(a, b),
    "literal": lambda a, b: nd.array([[1, 2], [3, 4]]),
}
WRITES = {
    "subtract": lambda a, b: a.__isub__(like(a, b)),
    "scale": lambda a, b: a.__imul__(0.5),
    "fill": lambda a, b: a.__setitem__(0, 7),
    "assign": lambda a, b: a.__setitem__(np.s_[:], like(a, b)),
    "reverse": lambda a, b: a.__setitem__(np.s_[::-1], a),
    "scatter": lambda a, b: a.__setitem__([-1], like(a[:1], b)),
    "out": lambda a, b: nd.sort(like(a, b), out=a),
    "copyto": lambda a, b: like(a, b).copyto(a),
    "update": lambda a, b: nd.sgd_update(a, like(a, b), lr=0.25, out=a),
}
picks = st.integers(0, 20)


class ViewsAndWrites(RuleBasedStateMachine):
    """Grows a program. After each step it is run twice as it is, and twice as a graph, on equal arrays."""

    @initialize(aliased=st.sampled_from([False, False, False, True]))
    def start(self, aliased):
        self.program, self.aliased = [], aliased

    @rule(step=st.sampled_from([*VIEWS.items(), *COPIES.items()]), a=picks, b=picks)
    def derive(self, step, a, b):
        self.program.append((step[1], a, b, True))

    @rule(step=st.sampled_from(list(WRITES.items())), a=picks, b=picks)
    def write(self, step, a, b):
        self.program.append((step[1], a, b, False))

    def two_calls(self, wrap):
        x, captured = nd.arange(12).reshape(4, 3), nd.arange(6) * 10
        y = x[1:3] if self.aliased else nd.arange(4) - 9

        def function(x, y):
            arrays = [x, y, captured]
            for step, a, b, is_kept in self.program:
                result = step(arrays[-1 - a % len(arrays)], arrays[-1 - b % len(arrays)])
                arrays += [result] * is_kept
            return arrays

        run = wrap(function)
        seen = [array.asnumpy() for _ in range(2) for array in (*run(x, y), x, y, captured)]
        assert run is function or "no plan" not in run.describe(x, y)
        return seen

    @invariant()
    def traced_equals_eager(self):
        for actual, expected in zip(self.two_calls(CachedFunction), self.two_calls(lambda f: f), strict=True):
            assert_same_bits(actual, expected)


TestViewsAndWrites = ViewsAndWrites.TestCase
TestViewsAndWrites.settings = settings(max_examples=3 * settings().max_examples, stateful_step_count=12)


def both_ways(function, *values):
    """The outputs, the inputs afterwards and their gradients, as a graph and as it is."""
    for run in (CachedFunction(function), function):
        inputs = [leaf(x) for x in values]
        with autograd.record():
            outputs = run(*inputs)
        autograd.backward(outputs)
        yield [array.asnumpy() for array in (*outputs, *inputs, *(x.grad for x in inputs))]


def clipped_then_used(w, x):
    with autograd.pause():
        w[:] = w.clip(-1, 1)
    return [w * w * x]


def written_while_recording(w, x):
    y = w * 2
    y *= x
    y[0] = x[1]
    return [y * y]


def written_through_a_detached_view(w, x):
    y = w + x
    y.detach()[1:] = 5
    return [y * x]


@pytest.mark.parametrize("function", [clipped_then_used, written_while_recording, written_through_a_detached_view])
def test_gradients_follow_writes_as_they_do_eagerly(function):
    for actual, expected in zip(*both_ways(function, [3, -0.5], [2, 7]), strict=True):
        assert_same_bits(actual, expected)


def test_a_recorded_write_to_an_argument_reaches_the_callers_history():
    x = leaf([1, 2])
    with autograd.record():
        y = x * 1
        CachedFunction(lambda y: [y.__imul__(3)])(y)
    y.backward()
    assert_close(x.grad, [3, 3])


def test_a_function_that_reads_a_captured_array_sees_its_present_values():
    factor = nd.ones(1)
    graph = CachedFunction(lambda x: [x * float(factor)])
    graph(nd.ones(1))
    factor[:] = 4
    assert graph(nd.ones(1))[0].asscalar() == 4


@pytest.mark.parametrize(("dtype", "has_master"), [("float32", False), ("float16", False), ("float16", True)])
@pytest.mark.parametrize("name", ["sgd", "adam", "nadam", "rmsprop", "lamb"])
def test_an_optimizers_update_is_replayed_with_its_counts_and_its_schedule(name, dtype, has_master):
    def trained(wrap):
        schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)
        updater = mx.optimizer.get_updater(
            mx.optimizer.create(name, learning_rate=0.1, lr_scheduler=schedule, multi_precision=has_master)
        )
        weight, calls = nd.array([1, -2, 3], dtype=dtype), []

        def step(x):
            calls.append(1)
            updater(0, weight * x, weight)
            return [weight * 2]

        run = wrap(step)
        results = [run(nd.full(3, i, dtype=dtype))[0] for i in range(1, 7)]
        return nd.stack(*results, weight), updater.optimizer.num_update, len(calls)

    (actual, count, calls), (expected, _, _) = trained(CachedFunction), trained(lambda step: step)
    assert_same_bits(actual, expected)
    assert count == 6
    assert calls <= 3 or not isinstance(mx.optimizer.create(name), FusedOptimizer)
