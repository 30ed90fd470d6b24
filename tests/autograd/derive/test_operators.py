"""``gradloom.njit`` on gradloom's arrays, and the derived gradient of a ``kernel``."""

import numba
import numpy as np
import pytest

import gradloom
from gradloom import autograd, gluon, nd
from gradloom.testing import check_gradients
from tests.helpers import assert_close, leaf, run_python

from .checking import numbers


@gradloom.njit
def smoothed(x, rate, passes=1):
    y = x.copy()
    for _ in range(passes):
        for i in range(1, len(y)):
            y[i] = rate * np.tanh(y[i - 1]) + y[i]
    return y[1:]


@gradloom.njit
def relax(state, source):
    for i in range(len(state)):
        state[i] = state[i] * source[i - 1] + 1


@gradloom.njit
def positives(x):
    return x[x > 0] ** 2, x.sum()


def test_on_numpy_arrays_it_is_numbas_function():
    assert isinstance(smoothed, numba.core.dispatcher.Dispatcher)
    assert_close(numba.njit(lambda x: smoothed(x, 0.5))(numbers(5)), smoothed.py_func(numbers(5), 0.5))
    assert isinstance(smoothed(numbers(5), 0.5), np.ndarray)


def test_it_is_recorded_to_any_order():
    y = smoothed(nd.array(numbers(5, 2)), 0.5, passes=2)
    assert y.dtype == np.float32
    assert_close(y, smoothed.py_func(numbers(5, 2), 0.5, 2), "float32")
    check_gradients(lambda x, rate: smoothed(x, rate, 2), numbers(5), np.array(0.7), order=3)


def test_a_write_is_an_update_with_a_gradient():
    def twice(x, source):
        state = x * 1
        assert relax(state, source) is None
        relax(state, state)
        return state

    expected = numbers(4)
    for pair in ((expected, numbers(4, seed=1)), (expected, expected)):
        relax.py_func(*pair)
    assert_close(twice(*(nd.array(numbers(4, seed=i), dtype="float64") for i in (0, 1))), expected)
    check_gradients(twice, numbers(4), numbers(4, seed=1), order=2)


def test_a_shape_may_depend_on_values():
    squares, total = positives(nd.array([1, -2, 3]))
    assert (squares.asnumpy().tolist(), float(total)) == ([1, 9], 2)
    check_gradients(lambda x: list(positives(x)), numbers(6))


class Net(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        state = x * 2
        relax(state, x)
        return smoothed(state, 0.5) + 1


def test_inside_a_hybridized_block():
    found = []
    for is_hybrid in (False, True):
        net = Net()
        net.hybridize(is_hybrid)
        for size in (4, 4, 6):
            x = leaf(numbers(size))
            with autograd.record():
                y = net(x)
            y.backward()
            found.append([y.asnumpy(), x.grad.asnumpy()])
    np.testing.assert_equal(found[:3], found[3:])


def test_a_failure_names_the_line_and_leaves_the_argument():
    state = nd.ones(5)
    with pytest.raises(IndexError, match=r"(?s)relax: index 2 .*state\[i\] = "):
        relax(state, nd.ones(2))
        state.wait_to_read()


def test_draws_follow_the_seed_and_the_way_back_sees_them():
    noisy = gradloom.njit(lambda x: x * np.random.random(len(x)))
    found = []
    for seed in (1, 1, 2):
        gradloom.random.seed(seed)
        with autograd.record():
            y = noisy(x := leaf(np.ones(5)))
        y.backward()
        assert_close(x.grad, y)
        found.append(y.asnumpy().tolist())
    assert found[0] == found[1] != found[2]


@gradloom.kernel(outputs=2, shape=lambda x: [x.shape, (1,)])
def running_product(x, out, last, *, power=1):
    total = 1.0
    for i in range(len(x)):
        total *= x[i] ** power
        out[i] = total
    last[0] = total


@gradloom.kernel(shape=lambda x, weights: (x.shape[0], weights.shape[0]), over=lambda x: x.shape[0], cost=lambda: 1e6)
def distances(start, stop, x, weights, out):
    for i in range(start, stop):
        for j in range(len(weights)):
            out[i, j] = np.sqrt(np.sum((x[i] - weights[j]) ** 2))


def test_a_kernel_derives_its_gradient():
    check_gradients(lambda x: running_product(x, power=2), numbers(5), order=2)
    check_gradients(distances, numbers(37, 3), numbers(4, 3), order=2, explore=False)  # sqrt has a pole at 0


def test_a_kernels_draws_are_those_of_its_forward_pass():
    @gradloom.kernel(over=lambda x: x.size, cost=lambda: 1e5)
    def noisy(start, stop, x, out):
        for i in range(start, stop):
            out[i] = x[i] * np.random.normal()

    with autograd.record():
        y = noisy(x := leaf(np.ones(1001)))
    y.backward()
    assert_close(x.grad, y)


@pytest.mark.slow
def test_a_kernels_gradient_has_the_same_bits_on_any_threads():
    code = """
        from tests.autograd.derive.test_operators import distances, numbers, leaf, autograd
        x, weights = leaf(numbers(500, 8)), leaf(numbers(30, 8))
        with autograd.record():
            y = distances(x, weights)
        y.backward()
        print(x.grad.asnumpy().tobytes().hex(), weights.grad.asnumpy().tobytes().hex())
    """
    assert len({run_python(code, GRADLOOM_NUM_THREADS=count) for count in "125"}) == 1


def test_a_derived_gradient_sees_a_state_as_it_was():
    @gradloom.kernel(states=["memory"])
    def gated(x, memory, out):
        for i in range(x.size):
            memory[i] = memory[i] / 2 + x[i]
            out[i] = x[i] * memory[i]

    x, memory = leaf([1, 2]), nd.array([2, 4])
    with autograd.record():
        y = gated(x, memory)
    y.backward()
    assert_close(nd.stack(y, memory, x.grad), [[2, 8], [2, 4], [3, 6]])


def test_a_transform_leaves_an_argument_that_is_written():
    @numba.njit
    def doubling(x):
        x *= 2
        return x @ x

    for f in (doubling, lambda x: doubling(x)):
        for x in (nd.ones(2), np.ones(2)):
            assert_close(gradloom.grad(f)(x), [8, 8])
            assert_close(x, [1, 1])
