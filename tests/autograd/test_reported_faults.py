"""Faults of the tape and of ``grad_req`` that users have met in MXNet and its peers."""

import copy
import threading

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, autograd, gluon, nd
from tests.helpers import assert_close, leaf


def sample(*shape):
    return nd.array(np.random.default_rng(shape).uniform(-1, 1, shape))


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("uses", [2, 5, 7, 9])
def test_an_array_that_is_used_many_times_counts_each_use_once(grad_req, uses):
    x = leaf([1, -0.5, 1.25], grad_req)
    for _ in range(2):
        with autograd.record():
            power = x
            for _ in range(uses - 1):
                power = power * x
        power.backward()
    assert_close(x.grad, (2 if grad_req == "add" else 1) * uses * x.asnumpy() ** (uses - 1))


def in_stages(first, second, parameters):
    """The gradients of ``second(*first())`` from one backward pass, and from one for each array between the two."""
    with autograd.record():
        loss = second(*first())
    whole = autograd.grad(loss, [parameter.data() for parameter in parameters])
    with autograd.record():
        outputs = first()
        cuts = [leaf(output.detach()) for output in outputs]
        loss = second(*cuts)
    loss.backward(retain_graph=True)
    for parameter in parameters:
        parameter.zero_grad()
    for output, cut in zip(outputs, cuts, strict=True):
        output.backward(cut.grad, retain_graph=True)
    return zip(whole, [parameter.grad() for parameter in parameters], strict=True)


@pytest.mark.parametrize("hybridize", [False, True])
def test_two_heads_and_lstm_states_can_be_backpropagated_in_stages(hybridize):
    layers = trunk, left, right, encoder, decoder = [
        *(gluon.nn.Dense(size, "tanh", in_units=inputs) for size, inputs in ((4, 3), (2, 4), (2, 4))),
        *(gluon.rnn.LSTM(3, input_size=2) for _ in range(2)),
    ]
    for layer in layers:
        layer.initialize(mx.init.Uniform(1))
        layer.collect_params().setattr("grad_req", "add")
        layer.hybridize(hybridize)
    steps = sample(3, 2, 2)

    def heads():
        hidden = trunk(sample(2, 3))
        return left(hidden), right(hidden)

    for whole, staged in (
        *in_stages(heads, lambda a, b: (a * b).sum(), [trunk.weight, left.weight, right.weight]),
        *in_stages(
            lambda: encoder(steps, encoder.begin_state(2))[1],
            lambda *states: decoder(steps, list(states))[0].square().sum(),
            [encoder.l0_i2h_weight, encoder.l0_h2h_weight],
        ),
    ):
        assert whole.abs().max().asscalar() > 0
        assert_close(staged, whole)


def test_a_gradient_of_a_gradient_of_a_gradient():
    v = np.array([0.5, 1, -2])
    x = leaf(v)
    with autograd.record():
        first = autograd.grad(x * x * x + x.sin(), [x], create_graph=True, retain_graph=True)[0]
        second = autograd.grad(first, [x], create_graph=True, retain_graph=True)[0]
    second.backward()
    assert_close(nd.stack(first, second, x.grad), [3 * v**2 + np.cos(v), 6 * v - np.sin(v), 6 - np.cos(v)])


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


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: nd.split(x, 3)[1], [[0, 1, 0]]),
        (lambda x: nd.topk(x, k=1, ret_typ="both")[0], [[0, 1, 0]]),
        (lambda x: nd.topk(x, k=1, ret_typ="both")[1], [[0, 0, 0]]),
        (lambda x: nd.moments(x, axes=1)[0], [[1 / 3] * 3]),
        (lambda x: nd.sort(x)[:, 0], [[1, 0, 0]]),
    ],
)
def test_outputs_that_are_not_used_add_nothing(function, expected):
    x = leaf([[1, 3, 2]])
    x.grad[:] = 7
    with autograd.record():
        y = function(x)
    y.backward()
    assert_close(x.grad, expected)


def test_an_exception_or_a_pause_leaves_the_recording_as_it_was():
    x = leaf([1, 2])
    with pytest.raises(MXNetError), autograd.record():
        x + nd.ones(3)
    assert not autograd.is_recording() and not autograd.is_training()
    with autograd.record():
        y = x * x
        with autograd.pause():
            constant = y * 2
        with pytest.raises(MXNetError):
            nd.dot(y, nd.ones(3))
        y = y * constant
    y.backward()
    assert_close(x.grad, [4, 32])


def test_a_graph_may_be_recorded_in_pieces_and_walked_by_another_thread():
    x = leaf([1, 2])
    with autograd.record():
        y = x * x
    with autograd.record():
        y = y * x
    thread = threading.Thread(target=y.backward)
    thread.start()
    thread.join()
    assert_close(x.grad, [3, 12])


def test_copies_and_slices_of_a_variable_have_gradients_of_their_own():
    x = leaf([1, 2])
    twin, part = copy.deepcopy(x), x[1:]
    for array in (twin, part):
        array.attach_grad()
    with autograd.record():
        y = x + 2 * twin + 3 * part
    y.backward()
    assert_close(nd.concat(x.grad, twin.grad, part.grad, dim=0), [1, 1, 2, 2, 6])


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
