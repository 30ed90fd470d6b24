"""Shapes that keep changing get few plans, and shapes that stay get theirs."""

import pytest

import gradloom as mx
from gradloom import autograd, nd
from gradloom.graph import CachedFunction
from gradloom.ops.core import NDArray
from tests.helpers import assert_close


@pytest.fixture(params=[CachedFunction, mx.jit])
def counted(request):
    """A compiled function, and for each time that its Python has run, whether that was a trace."""
    runs = []

    def function(x):
        note(type(x) is not NDArray)
        return [nd.tanh(x) * 2]

    note = runs.append
    return request.param(function), runs


def test_ever_new_shapes_are_seldom_planned(counted):
    function, runs = counted
    for size in range(1, 200):
        assert_close(function(nd.zeros(size) + 20)[0], [2] * size)
    assert sum(runs) == 1


def test_a_few_frequent_shapes_are_planned_soon_and_the_next_in_the_end(counted):
    function, runs = counted
    for size in (1, *[2, 3, 4] * 8, *[5] * 8):
        function(nd.ones(size))
    assert sum(runs) == 4 and not runs[-1]
    for _ in range(3000):
        function(nd.ones(5))
    assert runs[-1] and 1800 < len(runs) < 2200  # calls have paid for one plan on credit, and for this one


def test_shapes_that_come_only_twice_get_one_plan_on_credit(counted):
    function, runs = counted
    for size in range(1, 700):
        function(nd.ones(size % 76 + 1)), function(nd.ones(size % 76 + 1))
    assert sum(runs) == 2


def test_another_dtype_or_mode_is_planned_at_once(counted):
    function, runs = counted
    function(nd.ones(2))
    function(nd.ones(3, dtype="float64"))
    with autograd.train_mode():
        function(nd.ones(4))
    assert runs == [True] * 3


def test_replays_pay_for_the_next_shapes(counted):
    function, runs = counted
    for size in (*range(1, 5), *[1] * 1000, 5, 6, 7):
        function(nd.ones(size))
    assert runs[-3:] == [True] * 3


def test_large_arrays_are_planned_soon(counted):
    function, runs = counted
    for size in range(8):
        function(nd.ones(4_000_000 + size))
    assert all(runs)


def test_gradients_do_not_depend_on_a_plan(counted):
    function, runs = counted
    for size in range(1, 9):
        x = nd.zeros(size)
        x.attach_grad()
        with autograd.record():
            (y,) = function(x)
        y.backward()
        assert_close(x.grad, [2] * size)
    assert runs[0] and not runs[-1]
