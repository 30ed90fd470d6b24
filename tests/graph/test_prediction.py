"""A plan that only predicts keeps its weights packed and its images in blocks, and gives the bits of the operators."""

import gc
import itertools
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gradloom as mx
from gradloom import autograd, engine, gluon, nd
from gradloom.engine import settings
from gradloom.gluon import nn
from gradloom.graph import CachedFunction
from tests.helpers import assert_same_bits


class Layers:
    """Makes each weight at its first use, and finds it again among a function's arguments."""

    def __init__(self, dtype):
        self.dtype, self.rng, self.arrays, self.given = dtype, np.random.default_rng(0), [], None

    def weight(self, *shape, low=-1):
        if self.given is not None:
            return next(self.given)
        self.arrays.append(nd.array(self.rng.uniform(low, 1, shape), dtype=self.dtype))
        return self.arrays[-1]

    def conv(self, x, filters, taps=1, stride=1, pad=0, dilate=1, groups=1, bias=True):
        ndim = x.ndim - 2
        weight = self.weight(filters, x.shape[1] // groups, *[taps] * ndim)
        options = {"kernel": taps, "stride": stride, "pad": pad, "dilate": dilate}
        options = {name: (value,) * ndim for name, value in options.items()}
        biases = [self.weight(filters)] if bias else []
        return nd.Convolution(x, weight, *biases, num_filter=filters, num_group=groups, no_bias=not bias, **options)

    def norm(self, x):
        size = x.shape[1]
        vectors = self.weight(size), self.weight(size), self.weight(size), self.weight(size, low=0.5)
        return nd.BatchNorm(x, *vectors, fix_gamma=False)


def check(network, shape, dtype="float32", change=lambda values: None):
    layers = Layers(dtype)
    values = np.random.default_rng(1).normal(size=shape)
    change(values)
    x = nd.array(values, dtype=dtype)
    expected = network(layers, x)

    def function(x, *weights):
        layers.given = iter(weights)
        return network(layers, x)

    graph = CachedFunction(function, parameters=range(1, 1 + len(layers.arrays)))
    for _ in range(2):
        for found, wanted in zip(graph(x, *layers.arrays), expected, strict=True):
            assert_same_bits(found, wanted)
    return graph.describe(x, *layers.arrays)


def pool(x, kind, taps, stride, pad, convention="valid"):
    options = {name: (value,) * (x.ndim - 2) for name, value in {"kernel": taps, "stride": stride, "pad": pad}.items()}
    return nd.Pooling(x, pool_type=kind, pooling_convention=convention, **options)


STEPS = {
    "norm": lambda layers, x: layers.norm(x),
    "relu": lambda layers, x: nd.relu(x),
    "clip": lambda layers, x: nd.clip(x, -0.5, 6),
    "tanh": lambda layers, x: nd.tanh(x),
    "prelu": lambda layers, x: nd.LeakyReLU(x, layers.weight(x.shape[1]), act_type="prelu"),
    "residual": lambda layers, x: layers.norm(layers.conv(x, x.shape[1], 3, pad=1, bias=False)) + x,
    "gate": lambda layers, x: x * nd.sigmoid(x.mean(tuple(range(2, x.ndim)), keepdims=True)),
    "spot": lambda layers, x: x * x.max(1, keepdims=True),
    "concat": lambda layers, x: nd.concat(layers.conv(x, 16), x, layers.conv(x, 9)),
    "depthwise": lambda layers, x: layers.conv(x, x.shape[1], 3, pad=1, groups=x.shape[1]),
    "depthwise 2": lambda layers, x: layers.conv(x, x.shape[1], 5, 2, 2, groups=x.shape[1], bias=False),
    "max": lambda layers, x: pool(x, "max", 3, 2, 1, "full"),
    "avg": lambda layers, x: pool(x, "avg", 3, 1, 1),
    "sum": lambda layers, x: pool(x, "sum", 2, 3, 1),
    "expand": lambda layers, x: layers.conv(x, 72),
    "strided": lambda layers, x: layers.conv(x, 20, 1, 2, bias=False),
    "dilated": lambda layers, x: layers.conv(x, 33, 2, 1, 3, 2),
    "narrow": lambda layers, x: layers.conv(x, 2, 3, pad=1),
    "softmax": lambda layers, x: nd.softmax(x, axis=1),
}


@given(
    names=st.lists(st.sampled_from(list(STEPS)), max_size=6),
    shape=st.sampled_from([(1, 3, 23, 30), (3, 20, 7, 7), (2, 17, 40), (2, 5, 4, 5, 6), (1, 32, 2, 1)]),
    filters=st.sampled_from([9, 16, 48, 100]),
    shown=st.integers(0, 6),
)
def test_random_networks(names, shape, filters, shown):
    def network(layers, x):
        results = [layers.conv(x, filters, 3, pad=1)]
        for name in names:
            results.append(STEPS[name](layers, results[-1]))
        return [results[-1], *results[shown : shown + 1]]

    assert "prepared" in check(network, shape)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", STEPS)
def test_each_step_between_convolutions(name, dtype):
    check(lambda layers, x: [layers.conv(STEPS[name](layers, layers.conv(x, 24)), 12)], (2, 19, 9, 15), dtype)


def spoil(values):
    values[:, :, : values.shape[2] // 2] = 0
    values[0, 1, -1, -1], values[0, 2, -6, 1], values[0, 0, -3, 5] = np.nan, np.inf, 1e20


@pytest.mark.parametrize("change", [lambda values: None, spoil])
@pytest.mark.parametrize(("shape", "filters"), [((1, 32, 30, 45), 40), ((7, 130, 13, 9), 200), ((1, 3, 150, 170), 64)])
def test_large_layers_also_with_zeros_outliers_and_nan(shape, filters, change):
    def network(layers, x):
        y = nd.relu(layers.norm(layers.conv(x, filters, 3, pad=1)))
        mobile = STEPS["depthwise 2"](layers, nd.clip(layers.conv(y, 96), 0, 6))
        return [nd.relu(STEPS["residual"](layers, y)), mobile, STEPS["max"](layers, layers.conv(x, filters, 5, 2))]

    check(network, shape, change=change)


@pytest.mark.parametrize(
    ("rows", "depth", "units"), [(2, 1000, 48), (16, 384, 384), (61, 130, 208), (300, 770, 160), (100, 9000, 64)]
)
def test_dense_layers(rows, depth, units):
    def network(layers, x):
        y = nd.FullyConnected(x, layers.weight(units, depth), layers.weight(units))
        return [nd.tanh(y), nd.FullyConnected(x, layers.weight(units, depth), no_bias=True)]

    assert "prepared" in check(network, (rows, depth))


@pytest.mark.parametrize("threads", [1, 3, 8, 64])
def test_work_that_is_cut_for_other_machines_gives_the_same(threads, monkeypatch):
    def network(layers, x):
        y = STEPS["depthwise"](layers, layers.conv(x, 136))
        dense = nd.FullyConnected(y.reshape(-1, 136), layers.weight(144, 136), no_bias=True)
        return [dense, STEPS["max"](layers, layers.conv(y, 40, 1, 2)), layers.conv(y, 200, 3, pad=1)]

    nd.waitall()  # so that the scheduler has its own count already
    monkeypatch.setattr(settings, "num_threads", lambda: threads)
    for shape in ((1, 8, 29, 31), (3, 8, 5, 3)):
        check(network, shape)


def test_a_mobile_block_is_few_kernels(monkeypatch):
    nd.waitall()
    monkeypatch.setattr(settings, "num_threads", lambda: 2)

    def network(layers, x):
        y = nd.clip(layers.norm(layers.conv(x, 96)), 0, 6)
        y = nd.clip(layers.norm(STEPS["depthwise"](layers, y)), 0, 6)
        return [layers.norm(layers.conv(y, 32)) + x]

    assert check(network, (1, 32, 14, 14)).count(" = ") == 4  # two of them change the layout


@pytest.fixture
def nets():
    """A hybridized network, the same one eager, and an input."""
    net = nn.HybridSequential()
    net.add(nn.Conv2D(32, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Conv2D(32, 3), nn.Dense(64))
    net.initialize()
    x = nd.random.normal(shape=(2, 16, 20, 20))
    net(x)
    whole = nn.HybridSequential()
    whole.add(net)
    whole._active = True
    assert_same_bits(whole(x), net(x))
    return whole, net, x


def train(net, x):
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    with autograd.record():
        y = net(x)
    y.backward()
    trainer.step(100)


NUMBERS = itertools.count(1)
CHANGES = {
    "set_data": lambda net, x: net[0].weight.set_data(net[0].weight.data() * 2),
    "a view": lambda net, x: net[4].weight.data()[3].__iadd__(1),
    "an element": lambda net, x: net[3].weight.data().__setitem__((0, 0, 0, 0), next(NUMBERS)),
    "statistics": lambda net, x: net[1].running_var.data().__imul__(3),
    "training": train,
    "initialize": lambda net, x: net.initialize(mx.init.Normal(), force_reinit=True),
    "reset_ctx": lambda net, x: (net.collect_params().reset_ctx(mx.cpu()), net[0].bias.data().__iadd__(1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_seen(nets, change):
    hybridized, eager, x = nets
    for predict in (hybridized, mx.jit(eager)):
        before = predict(x).asnumpy()
        CHANGES[change](eager, x)
        assert_same_bits(predict(x), eager(x))
        assert not np.array_equal(before, eager(x).asnumpy())


def test_a_write_by_another_library_is_seen():
    values = np.ones((64, 256), "float32")
    weight, x = nd.from_numpy(values, zero_copy=True), nd.ones((4, 256))
    graph = CachedFunction(lambda x, w: [nd.FullyConnected(x, w, no_bias=True)], parameters=[1])
    for value in (1, 2, 3):
        values.flags.writeable = True
        values[:] = value
        assert (graph(x, weight)[0].asnumpy() == 256 * value).all()


def test_an_executor_sees_new_arguments():
    symbol = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=16, no_bias=True, name="c")
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", data=(1, 16, 3, 3))
    for data, weight in ((1, 1), (2, 1), (2, 3)):
        executor.arg_dict["data"][:], executor.arg_dict["c_weight"][:] = data, weight
        assert (executor.forward()[0].asnumpy() == 16 * data * weight).all()


def test_plans_for_many_shapes_share_one_copy_which_goes_with_them():
    weight = nd.ones((1024, 1024))
    graph = CachedFunction(lambda x, w: [nd.FullyConnected(x, w, no_bias=True)], parameters=[1])
    gc.collect()
    before = engine.statistics().live_bytes
    for rows in range(2, 12):
        x = nd.ones((rows, 1024))
        assert "prepared" in graph.describe(x, weight)
        weight += 1
        assert (graph(x, weight)[0].asnumpy() == 1024 * rows).all()
    assert 4 << 20 <= engine.statistics().live_bytes - before < 5 << 20
    del graph
    gc.collect()
    assert engine.statistics().live_bytes - before < 1 << 20


def test_data_is_not_kept():
    x, graph = nd.ones((256, 256)), CachedFunction(lambda a, b: [nd.dot(a, b, transpose_b=True)])
    assert "prepared" not in graph.describe(x, x)


def test_threads_predict_together(nets):
    hybridized, eager, x = nets
    CHANGES["set_data"](eager, x)
    found = []
    threads = [threading.Thread(target=lambda: found.extend(hybridized(x) for _ in range(5))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(found) == 20
    for y in found:
        assert_same_bits(y, eager(x))
