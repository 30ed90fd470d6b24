"""A cached graph follows its inputs, modes and parameters from call to call."""

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn
from tests.helpers import assert_close, leaf


def sample(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def hybridized(function):
    block = nn.HybridLambda(function)
    block.hybridize(static_alloc=True, static_shape=True)
    return block


def network(hybridize, *layers):
    net = nn.HybridSequential()
    net.add(*layers)
    mx.random.seed(0)
    net.initialize(mx.init.Uniform(1))
    net.hybridize(hybridize, static_alloc=True, static_shape=True)
    return net


def test_which_inputs_want_gradients_may_change_from_call_to_call():
    block = hybridized(lambda F, a, b: F.elemwise_add(a, b))
    for requests in (("write", "null"), ("null", "write"), ("add", "write"), ("null", "add")):
        operands = [leaf([1, 1], request) for request in requests]
        for head in ([2, 3], [7, 11]):
            with autograd.record():
                total = block(*operands)
            total.backward(nd.array(head))
        for x, request in zip(operands, requests, strict=True):
            assert_close(x.grad, {"write": [7, 11], "add": [9, 14], "null": [0, 0]}[request])


def test_inputs_and_outputs_may_be_repeated_passed_through_or_unused():
    block, x, unused = hybridized(lambda F, a, b, c: (a, (y := a * b), y)), leaf([1, 2]), leaf([1])
    with autograd.record():
        outputs = block(x, x, unused)
    autograd.backward(outputs)
    assert_close(nd.concat(x.grad, unused.grad, dim=0), [5, 9, 0])


def test_python_sees_each_change_of_mode():
    block, x = hybridized(lambda F, x: x * 2 if autograd.is_training() else x * 5), nd.ones(1)
    for scope, expected in [(autograd.record, 2), (autograd.pause, 5), (autograd.train_mode, 2)] * 2:
        with scope():
            assert block(x).asscalar() == expected


def test_interleaved_modes_and_shapes_keep_their_own_activations():
    net = network(True, nn.Dense(3, "tanh", use_bias=False, in_units=2), nn.HybridLambda(lambda F, h: h * h))
    weight = net[0].weight.data().asnumpy()
    for rows in ((2, 2), (2, 5), (1, 2)):
        inputs = [leaf(sample(count, 2, seed=seed)) for seed, count in enumerate(rows)]
        with autograd.record():
            outputs = [net(x) for x in inputs]
        assert_close(net(nd.ones((2, 2))), np.tanh(np.ones((2, 2)) @ weight.T) ** 2)
        autograd.backward(outputs)
        for x, y in zip(inputs, outputs, strict=True):
            h = np.tanh(x.asnumpy() @ weight.T)
            assert_close(y, h * h)
            assert_close(x.grad, (2 * h * (1 - h * h)) @ weight)


def change_request(net, _):
    net.collect_params(".*weight").setattr("grad_req", "null")
    net.collect_params(".*weight|.*gamma|.*beta").setattr("grad_req", "add")


def reload(net, folder):
    net.save_parameters(str(folder / "net.params"))
    net.initialize(mx.init.One(), force_reinit=True)
    net(nd.ones((2, 3)))
    net.load_parameters(str(folder / "net.params"))


@pytest.mark.parametrize(
    "change",
    [
        change_request,
        reload,
        lambda net, _: net[0].weight.set_data(nd.arange(12).reshape(4, 3)),
        lambda net, _: net[1].running_var.data().__imul__(4),
        lambda net, _: net[1].gamma.data()[1:].__imul__(4),
        lambda net, _: net.initialize(mx.init.Uniform(2), force_reinit=True),
        lambda net, _: net.collect_params().reset_ctx(mx.cpu()),
        lambda net, _: gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}).step(1),
    ],
)
def test_a_cached_graph_sees_each_change_to_its_parameters(change, tmp_path):
    def history(hybridize):
        net = network(hybridize, nn.Dense(4, in_units=3, use_bias=False), nn.BatchNorm(in_channels=4))
        x, seen = nd.array(sample(5, 3)), []
        for turn in range(3):
            seen.append(net(x))
            with autograd.record(train_mode=turn != 2):
                y = net(x)
            y.backward(nd.array(sample(5, 4)))
            seen += [net[0].weight.grad().copy(), net[1].gamma.grad().copy(), net[1].running_mean.data().copy(), net(x)]
            if turn == 0:
                change(net, tmp_path)
        return seen

    for found, expected in zip(history(True), history(False), strict=True):
        np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), 1e-4, 1e-4)


def test_statistics_move_for_each_use_of_a_layer_even_if_its_result_is_dropped():
    class Twice(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm(in_channels=1, momentum=0.5)

        def hybrid_forward(self, F, x):
            return self.norm(x) + self.norm(x)

    net = network(True, Twice())
    with autograd.train_mode():
        net(nd.array([[7], [9]]))
    assert net[0].norm.running_mean.data().asscalar() == 6


def test_each_random_node_and_each_call_draws_anew_as_in_eager_mode():
    def draws(F, x):
        noise = [F.random.uniform(shape=(64,)) for _ in range(2)]
        return *noise, F.Dropout(x, mode="always"), F.Dropout(x, mode="always"), F.random.normal_like(x)

    def two_calls(run):
        mx.random.seed(1)
        return nd.stack(*run(nd.ones(64)), *run(nd.ones(64))).asnumpy()

    found = two_calls(hybridized(draws))
    assert len(np.unique(found, axis=0)) == 10
    assert_close(found, two_calls(lambda x: draws(nd, x)))


def test_each_backward_pass_has_the_mask_of_its_own_forward_pass():
    block, inputs = hybridized(lambda F, x: F.Dropout(x) * 3), [leaf(np.ones(64)) for _ in range(2)]
    with autograd.record():
        outputs = [block(x) for x in inputs]
    for x, y in [*zip(inputs, outputs, strict=True)] * 2:
        y.backward(retain_graph=True)
        assert_close(x.grad, y)


def test_prediction_draws_no_random_numbers():
    net = network(True, nn.Dropout(0.5), gluon.rnn.GRU(2, 2, dropout=0.5, input_size=2))

    def following(predictions):
        mx.random.seed(11)
        for _ in range(predictions):
            net(nd.ones((1, 1, 2)))
        return nd.random.uniform().asscalar()

    assert following(0) == following(1) == following(3)
