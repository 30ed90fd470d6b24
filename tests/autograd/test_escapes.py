"""A recorded array keeps its gradient through a conversion, or the conversion raises."""

import copy
import math
import pickle

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, autograd, gluon, nd
from tests.helpers import assert_close, leaf


@pytest.mark.parametrize(
    "escape",
    [
        lambda p: float(p[0]),
        lambda p: math.exp(p[0]),
        lambda p: np.dot(p, p),
        lambda p: np.array([p[0], p[1]]),
        lambda p: np.from_dlpack(p * 2),
        lambda p: pickle.dumps(p),
        lambda p: nd.random.normal(scale=2) * float(p.sum()),
    ],
)
def test_a_conversion_that_would_lose_a_gradient_raises(escape):
    p = leaf([1, 2])
    with autograd.record(), pytest.raises(MXNetError, match=r"no gradient.*asnumpy"):
        escape(p)
    with autograd.record():
        escape(p.detach())
    escape(p)


@pytest.mark.parametrize(
    ("convert", "gradient"),
    [
        (copy.copy, [2, 4]),
        (lambda p: copy.deepcopy({"p": p})["p"], [2, 4]),
        (nd.from_dlpack, [2, 4]),
        (lambda p: nd.array([[p[0], p[1]], (p[1], nd.ones(1))]), [2, 8]),
        (lambda p: nd.array([p, [3, 4], np.ones(2)], dtype="float64"), [2, 4]),
    ],
)
def test_copies_and_lists_are_differentiated(convert, gradient):
    p = leaf([1, 2])
    with autograd.record():
        converted = convert(p)
        y = (converted**2).sum()
    y.backward()
    assert_close(p.grad, gradient)
    assert converted.shape == convert(p).shape


def test_a_list_of_recorded_arrays_can_be_assigned():
    p = leaf([1, 2])
    with autograd.record():
        y = nd.zeros((2, 2))
        y[:] = [p * 3, p]
    y.backward()
    assert_close(p.grad, [4, 4])


def test_what_has_no_gradient_to_lose_may_be_read():
    p, frozen = leaf([1, 2]), leaf([3], "null")
    with autograd.record():
        loss = (p * p).sum()
        assert loss.asscalar() == loss.asnumpy()[0] == int(loss) == 5 and loss > 0
        assert float((p > 1).mean()) == 0.5 and float(p.argmax(0)) == 1 and float(frozen * 2) == 6
        assert np.asarray(p.astype("int32")).tolist() == [1, 2]
        loss.backward()
        assert float(loss) == 5


def test_a_block_that_is_copied_while_recording_has_parameters_of_its_own():
    net = gluon.nn.Dense(1, in_units=1, use_bias=False)
    net.initialize()
    with autograd.record():
        twin = copy.deepcopy(net)
        y = twin(nd.ones((1, 1)))
    y.backward()
    assert (net.weight.grad().asscalar(), twin.weight.grad().asscalar()) == (0, 1)


def test_the_gradient_of_one_variable_is_still_a_list():
    x = leaf([[1, 2], [3, 4]])
    with autograd.record():
        y = x * x
    (gradient,) = autograd.grad(y, x)
    assert_close(gradient, [[2, 4], [6, 8]])


@pytest.mark.parametrize(
    "route",
    [
        lambda x: x,
        nd.NDArray.copy,
        lambda x: x.copyto(nd.zeros((2, 2))),
        lambda x: x.as_in_context(mx.cpu(1)),
        lambda x: x.astype("float64").astype("float32"),
        lambda x: x.reshape(-1).reshape_like(x),
        lambda x: x.expand_dims(0)[0],
        lambda x: x[:],
        lambda x: x[..., None].squeeze(2),
        lambda x: x.T.T,
        lambda x: nd.stack(*x),
        lambda x: sum(x[i : i + 1] * nd.eye(2)[:, i : i + 1] for i in range(2)),
        lambda x: nd.concat(*nd.split(x, 2)),
        lambda x: nd.add(x, 0, out=nd.zeros((2, 2))),
        lambda x: x.broadcast_to((2, 2)),
        lambda x: x.tostype("default"),
        lambda x: +x,
    ],
)
def test_no_way_of_passing_an_array_on_loses_its_gradient(route):
    x = leaf([[1, 2], [3, 4]])
    with autograd.record():
        y = route(x) ** 2
    y.backward()
    assert_close(x.grad, [[2, 4], [6, 8]])


def test_copies_and_slices_of_a_variable_have_gradients_of_their_own():
    x = leaf([1, 2])
    twin, part = copy.deepcopy(x), x[1:]
    for array in (twin, part):
        array.attach_grad()
    with autograd.record():
        y = x + 2 * twin + 3 * part
    y.backward()
    assert_close(nd.concat(x.grad, twin.grad, part.grad, dim=0), [1, 1, 2, 2, 6])
