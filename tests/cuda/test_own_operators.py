"""Users' operators on the GPU, beside the CPU. It runs on hardware or in the simulator."""

import math

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, nd
from tests.helpers import assert_close

from .test_device import GPU, compare, pytestmark  # noqa: F401


@mx.elementwise
def soft_root(x, floor):
    """With a branch, a loop that ends by the data, and a function of ``math``."""
    if x < floor:
        return floor * math.exp(x - floor)
    root = x
    while abs(root * root - x) > 1e-6 * x:
        root = 0.5 * (root + x / root)
    return root


def running_sum_backward(g, dx, *, scale):
    for i in range(g.shape[1]):
        dx[:, i] = scale * g[:, i:].sum(axis=1)


def running_sum_on_gpu(start, stop, x, out, *, scale):
    total = 0.0
    for i in range(x.shape[1]):
        total += x[start, i]
        out[start, i] = scale * total


def running_sum(cuda):
    @mx.kernel(over=lambda x: x.shape[0], backward=running_sum_backward, cuda=cuda)
    def running_sum(start, stop, x, out, *, scale=2.0):
        for row in range(start, stop):
            out[row] = scale * x[row].cumsum()

    return running_sum


def test_an_elementwise_operator():
    compare(soft_root, (5, 37), (37,))


TABLE = np.array([0.5, -1.0, 2.0])


@mx.elementwise
def tabled(x, y):
    total = 0.0
    for c in (1.0, -0.5):
        total = total * x + c
    return total * TABLE[int(abs(y)) % 3], math.atan2(x, y)


def test_an_elementwise_operator_with_a_table_and_two_results():
    compare(lambda x, y: nd.add_n(*tabled(x, y)), (5, 37), (37,))


@mx.njit
def running_product(x):
    for i in range(1, len(x)):
        x[i] *= x[i - 1]
    return x


def test_a_numba_function_and_a_derived_kernel_gradient():
    @mx.kernel
    def squares(x, out):
        out[:] = x * x

    compare(lambda x: running_product(squares(x)), (4, 5))


@pytest.mark.parametrize("twin", [None, running_sum_on_gpu])
def test_a_kernel_with_and_without_a_twin(twin):
    compare(lambda x: running_sum(twin)(x * x, scale=0.5), (70, 5))


def test_the_twin_is_what_runs_and_states_stay_on_the_device():
    def twin(start, stop, x, seen, out):
        seen[start] += x[start]
        out[start] = 2

    def host(start, stop, x, seen, out):
        seen[start:stop] += x[start:stop]
        out[start:stop] = 1

    x, seen = nd.ones(3, GPU), nd.zeros(3, GPU)
    options = {"over": lambda x: x.shape[0], "states": ["seen"], "grad": mx.NO_GRADIENT}
    with autograd.record():
        results = [mx.kernel(cuda=cuda, **options)(host)(x, seen) for cuda in (None, twin)]
    assert_close(nd.stack(*results, seen), [[1] * 3, [2] * 3, [2] * 3])
