import copy
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn, rnn
from tests.helpers import assert_close, leaf

from .helpers import both_ways, ready, sample, stack


class Net(gluon.HybridBlock):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        with self.name_scope():
            self.first, self.second = nn.Dense(4, "tanh"), nn.Dense(2, use_bias=False)

    def hybrid_forward(self, F, x):
        return self.second(self.first(x))


def test_names_come_from_scopes_and_counters():
    with mx.name.NameManager():
        one, two = Net(), Net()
    assert list(one.collect_params()) == ["net0_dense0_weight", "net0_dense0_bias", "net0_dense1_weight"]
    assert list(two.collect_params(".*weight")) == ["net1_dense0_weight", "net1_dense1_weight"]
    assert one(mx.sym.var("x")).list_outputs() == ["net0_dense1_fwd_output"]


@both_ways
def test_shared_parameters_sum_their_gradients(hybridized):
    first = nn.Dense(1, use_bias=False, weight_initializer=mx.init.Constant(3))
    net = ready(stack(first, nn.Dense(1, use_bias=False, params=first.params)), hybridized)
    with autograd.record():
        y = net(nd.ones((1, 1)))
    y.backward()
    assert_close(first.weight.grad(), [[6]])


def test_a_whole_network_can_share_anothers_parameters():
    one = ready(Net())
    assert_close(Net(params=one.collect_params())(sample(2, 3)), one(sample(2, 3)))


def test_misuse_of_attributes_is_refused():
    net = Net()
    with pytest.raises(TypeError, match="cannot become"):
        net.first = 3
    with pytest.raises(ValueError, match="cannot be replaced"):
        net.first.weight = gluon.Parameter("other")
    with pytest.raises(ValueError, match="HybridSequential"):
        net.third = nn.Sequential()
    net.others = [nn.Dense(1)]
    with pytest.warns(UserWarning, match="Net.others.* unregistered"):
        net.collect_params()


def test_hybridized_gives_the_same_values_and_gradients():
    net, found = ready(Net()), []
    for hybridized in (False, True):
        net.hybridize(hybridized, static_alloc=True, static_shape=True)
        x = leaf(sample(5, 3))
        with autograd.record():
            y = net(x)
        y.backward()
        found.append([y, x.grad, *[param.grad().copy() for param in net.collect_params().values()]])
    for eager, compiled in zip(*found, strict=True):
        assert_close(compiled, eager)


def test_a_graph_is_built_once_for_each_mode():
    built = []

    def by_mode(F, x):
        built.append(F)
        return x * 2 if autograd.is_training() else x * 5

    net = ready(stack(nn.HybridLambda(by_mode)), True)
    for size in (1, 2):
        with autograd.record():
            assert_close(net(nd.ones(size)), [2] * size)
        assert_close(net(nd.ones(size)), [5] * size)
    assert built == [mx.sym, mx.sym]


@both_ways
def test_inputs_and_results_may_nest_and_be_none(hybridized):
    def combine(F, pair, extra):
        total = pair[0] + pair[1] if extra is None else pair[0] * extra
        return total, [None, F.split(total, num_outputs=2, axis=0)]

    block, pair = ready(nn.HybridLambda(combine), hybridized), [nd.array([1, 2]), nd.array([3, 4])]
    for extra, expected in ((None, [4, 6]), (pair[1], [3, 8])):
        total, (nothing, halves) = block(pair, extra)
        assert nothing is None
        assert total.asnumpy().tolist() == [half.asscalar() for half in halves] == expected


@pytest.mark.parametrize("other", [1, mx.sym.var("y"), nd.ones(1, mx.cpu(1))], ids=["number", "symbol", "elsewhere"])
def test_a_graph_takes_arrays_on_one_device(other):
    block = ready(nn.HybridLambda(lambda F, x, y: x + y), True)
    assert_close(block(nd.ones(1), nd.ones(1)), [2])
    with pytest.raises(ValueError, match=block.name):
        block(nd.ones(1), other)


@both_ways
def test_a_block_runs_on_its_inputs_device(hybridized):
    net = stack(Net(), nn.HybridLambda(lambda F, x: x + F.ones((1, 2))))
    net.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    net.hybridize(hybridized)
    there, here = net(sample(1, 3).as_in_context(mx.cpu(1))), net(sample(1, 3))
    assert (here.context, there.context) == (mx.cpu(0), mx.cpu(1))
    assert_close(there, here)


@both_ways
def test_a_users_deferred_shape_is_inferred(hybridized):
    class Scale(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.factor = self.params.get("factor", shape=(0, 0), init="ones", allow_deferred_init=True)

        def hybrid_forward(self, F, x, factor):
            return x * factor

    net = ready(stack(nn.Dense(4, flatten=False), rnn.GRU(3), nn.Flatten(), Scale(), nn.Dense(1)), hybridized)
    assert net(sample(5, 2, 6)).shape == (5, 1)
    assert (net[1].l0_i2h_weight.shape, net[3].factor.shape, net[4].weight.shape) == ((9, 4), (5, 6), (1, 6))


@both_ways
def test_the_first_call_may_come_from_many_threads(hybridized):
    x, count = sample(2, 3), 8
    for _ in range(10):
        net, barrier = ready(stack(Net(), nn.BatchNorm(), Net()), hybridized), threading.Barrier(count)

        def call(_, net=net, barrier=barrier):
            barrier.wait()
            return net(x).asnumpy()

        with ThreadPoolExecutor(count) as pool:
            for result in pool.map(call, range(count)):
                np.testing.assert_array_equal(result, net(x).asnumpy())


def test_a_new_child_or_dtype_rebuilds_the_graph():
    net = ready(stack(nn.Dense(2), nn.BatchNorm()), True)
    net(sample(1, 3))
    net.add(nn.HybridLambda("sum"))
    assert net(sample(1, 3)).shape == (1,)
    net.cast("float16")
    assert net(sample(1, 3).astype("float16")).dtype == np.float16
    assert net[1].running_mean.data().dtype == np.float32


def test_a_hybridized_block_can_be_copied():
    net = ready(Net(), True)
    before, twin = net(sample(2, 3)), copy.deepcopy(net)
    net.second.weight.set_data(nd.zeros((2, 4)))
    assert_close(twin(sample(2, 3)), before)


@both_ways
def test_a_block_is_freed_without_the_cycle_collector(hybridized):
    gc.disable()
    try:
        net = ready(stack(rnn.GRU(3), Net()), hybridized)
        net(sample(2, 1, 3))
        weights = [weakref.ref(param.data()) for param in net.collect_params().values()]
        del net
        assert [weight() is None for weight in weights] == [True] * 7
    finally:
        gc.enable()


def test_hooks_run_until_they_are_detached():
    layer, seen = ready(nn.Dense(2, in_units=3)), []
    with layer.register_forward_pre_hook(lambda block, inputs: seen.append(inputs[0].shape)):
        handle = layer.register_forward_hook(lambda block, inputs, output: seen.append(output.shape))
        layer(sample(1, 3))
    layer(sample(4, 3))
    handle.detach()
    layer(sample(5, 3))
    assert seen == [(1, 3), (1, 2), (4, 2)]


def test_an_op_hook_sees_each_operator():
    net, seen = ready(Net(prefix=""), True), []
    net.register_op_hook(lambda name, operator, array: seen.append((operator, array.shape)))
    net(sample(1, 3))
    assert seen == [("FullyConnected", (1, 4)), ("Activation", (1, 4)), ("FullyConnected", (1, 2))]


def test_summary_counts_parameters(capsys):
    net = ready(stack(nn.Dense(2, "relu"), nn.BatchNorm()))
    net.summary(sample(5, 3))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[3:7] == ["Input (5, 3) 0", "Activation-1 (5, 2) 0", "Dense-2 (5, 2) 8", "BatchNorm-3 (5, 2) 8"]
    assert {"Total params: 16", "Trainable params: 12"} <= set(lines)
    net.hybridize()
    with pytest.raises(ValueError, match="before hybridize"):
        net.summary(sample(5, 3))


def test_sequences_can_be_sliced_and_walked():
    net, order = stack(nn.Dense(1), nn.Flatten(), nn.Dense(2)), []
    assert list(net[1:]) == [net[1], net[-1]] and len(net) == 3
    assert net.apply(order.append) is net and order == [*net, net]


@both_ways
def test_a_symbol_block_exposes_inner_layers_and_nests(hybridized):
    net, x, data = ready(Net(prefix="net_")), sample(2, 3), mx.sym.var("data")
    expected = net.first(x), net(x)
    inner = net(data).get_internals()["net_dense0_tanh_fwd_output"]
    features = gluon.SymbolBlock([inner, net(data)], data, params=net.collect_params())
    outer = stack(features, nn.HybridLambda(lambda F, pair: F.concat(*pair)))
    outer.hybridize(hybridized)
    assert_close(outer(x), nd.concat(*expected))


def test_infer_shape_and_type_come_before_initialize():
    net = Net()
    net.infer_shape(sample(1, 7))
    net.infer_type(sample(1, 7).astype("float64"))
    net.initialize()
    assert (net.first.weight.data().shape, net.second.weight.data().dtype) == ((4, 7), np.float64)
