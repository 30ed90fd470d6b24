"""A backward pass that repeats takes a route. That must give the walk's very bits, and fit no other tape."""

import gc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gradloom as mx
from gradloom import MXNetError, autograd, gluon, nd
from gradloom.autograd import gradients, recipe, routes
from tests.helpers import assert_close, leaf


@pytest.fixture(autouse=True)
def walks(monkeypatch):
    """The walks that are made. A route is written at each, and used from the next pass on."""
    made, walk, follow = [], gradients.walk, routes.follow

    def follow_eagerly(head, *arguments):
        head[0].recipe.walks_left = 0
        return follow(head, *arguments)

    monkeypatch.setattr(gradients, "walk", lambda *arguments: made.append(arguments) or walk(*arguments))
    monkeypatch.setattr(gradients, "follow", follow_eagerly)
    return made


def backward_of(function, *arrays, head=None, **options):
    with autograd.record():
        y = function(*arrays)
    y.backward(head, **options)
    return y


def learn(walks, function, *arrays, **options):
    """Repeat a pass until it needs no walk."""
    for _ in range(3):
        walks.clear()
        backward_of(function, *arrays, **options)
    assert not walks


def hybridized(function):
    block = gluon.nn.HybridLambda(function)
    block.hybridize()
    return block


PAIR = hybridized(lambda F, a, b: [F.tanh(a) * b, a + b])
STEPS = [
    *(
        lambda a, b: a + b,
        lambda a, b: a * b,
        lambda a, b: a - b.sum(),
        lambda a, b: nd.sin(a),
        lambda a, b: a * (b > 0),
    ),
    *(lambda a, b: nd.dot(a, b), lambda a, b: a.reshape((4,)).reshape((2, 2)), lambda a, b: a * b.detach()),
    *(lambda a, b: PAIR(a, b)[0], lambda a, b: PAIR(a, b)[1], lambda a, b: nd.add_n(*PAIR(a, b))),
    *(lambda a, b: nd.split(a, 2)[0] * b, lambda a, b: nd.concat(*nd.split(a, 2)[::-1])),
]
programs = st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=6)


def run(program, *values):
    values = list(values)
    for step, i, j in program:
        values.append(step(values[i % len(values)], values[j % len(values)]))
    return (values[-1] + values[len(values) // 2]).sum()


@given(
    st.lists(programs, min_size=2, max_size=3),
    st.lists(st.sampled_from(["write", "add", "null"]), min_size=2, max_size=2),
)
def test_tapes_in_turn_give_the_bits_of_the_walk(some, requests):
    found = []
    for retains in (True, False):  # a pass that keeps its graph always walks
        arrays = [nd.array(x) for x in np.random.default_rng(0).normal(size=(3, 2, 2))]
        for x, request in zip(arrays, ["write", *requests], strict=True):
            x.attach_grad(request)
        for turn in range(4):
            for program in some:
                given = arrays if turn < 3 else [arrays[0], arrays[0], arrays[2]]
                backward_of(lambda *xs: run(program, *xs), *given, retain_graph=retains)  # noqa: B023
                found.append([x.grad.asnumpy().tobytes() for x in arrays])
    assert found[: len(found) // 2] == found[len(found) // 2 :]


def test_a_training_loop_stops_walking(walks, monkeypatch):
    monkeypatch.setattr(gradients, "follow", routes.follow)
    net, loss, x = gluon.nn.Dense(2), gluon.loss.L2Loss(), nd.ones((3, 5))
    net.initialize()
    for block in (net, loss):
        block.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    for _ in range(2 * recipe.FIRST_WAIT + 2):
        with autograd.record():
            error = loss(net(x), x[:, :2])
            error.backward()
        trainer.step(3)
    assert len(walks) <= recipe.FIRST_WAIT + 1 and error.sum().asscalar() < 1.5


def test_an_overwritten_array_and_a_freed_tape_are_still_errors(walks):
    x, w = leaf([1, 2]), nd.ones(2)
    learn(walks, lambda: nd.sin(x * w))
    with autograd.record():
        inner = x * w
        first, second = nd.sin(inner), nd.sin(inner)
    first.backward()
    for head in (first, second):
        with pytest.raises(MXNetError, match="freed"):
            head.backward()
    with autograd.record():
        y = nd.sin(x * w)
    w += 1
    with pytest.raises(MXNetError, match="overwritten"):
        y.backward()


def test_an_inner_array_with_a_gradient_gets_it(walks):
    x, kept = leaf([1, 2]), []

    def function(attaches):
        kept.append(inner := x * 3)
        if attaches:
            inner.attach_grad()
        return inner * 2

    learn(walks, function, False)
    backward_of(function, True)
    assert_close(nd.stack(kept[-1].grad, x.grad), [[2, 2], [6, 6]])


def test_no_gradient_shares_its_memory(walks):
    a, b, head = leaf([1, 2]), leaf([3, 4]), nd.array([5, 6])
    for function, factor in ((lambda: a + b, 1), (lambda: (a + b) * 2, 2)):
        learn(walks, function, head=head)
        a.grad[:] = 0
        assert_close(nd.stack(b.grad / factor, head), [[5, 6]] * 2)


def test_a_view_of_a_gradient_sees_the_new_values(walks):
    x = leaf([1, 2])
    learn(walks, lambda: x * x)
    view = x.grad[1:]
    x[:] = 5
    backward_of(lambda: x * x)
    assert not walks and view.asscalar() == 10


def test_observers_still_see_each_node(walks):
    x = leaf([0.0])
    learn(walks, lambda: nd.sqrt(x) * 0)
    with pytest.raises(MXNetError, match="sqrt"), mx.autograd.detect_anomaly():
        backward_of(lambda: nd.sqrt(x) * 0)


def test_a_route_keeps_no_plan_alive(walks):
    block, x = hybridized(lambda F, a: F.cos(a) * a), leaf([1, 2])
    learn(walks, lambda f: f(x).sum(), block)
    with autograd.record():
        plan = weakref.ref(block(x)._node[0].recipe)
    del block
    gc.collect()
    assert plan() is None
