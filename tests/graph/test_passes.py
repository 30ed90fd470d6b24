"""What each pass does to a plan, and that the results stay the same."""

import gc
import tracemalloc

import numpy as np
import pytest

from gradloom import MXNetError, autograd, engine, nd
from gradloom.engine.compiler import loader
from gradloom.graph import CachedFunction, cached
from tests.helpers import assert_close, leaf, run_python


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [leaf(rng.uniform(0.1, 1, shape)) for shape in shapes]


def kernels(function, *shapes, record=False):
    """The plan's lines that do work, once it has given the same values and gradients as the function."""
    graph, found = CachedFunction(lambda *inputs: [function(*inputs)]), []
    for run in (function, lambda *inputs: graph(*inputs)[0]):
        inputs = arrays(*shapes)
        with autograd.record() if record else autograd.pause():
            result, plan = run(*inputs), graph.describe(*inputs)
        if record:
            result.backward()
        found.append([result, *(x.grad for x in inputs)])
    for actual, expected in zip(*found, strict=True):
        assert_close(actual, expected.asnumpy())
    return [line.strip() for line in plan.splitlines() if " = " in line]


def pointwise(x):
    return 0.5 * x * (1 + nd.tanh(0.79788456 * (x + 0.044715 * x * x * x))) * nd.sigmoid(x)


def test_a_chain_is_one_kernel_each_way_and_fuses_into_its_reduction():
    assert len(kernels(pointwise, 5000, record=True)) == 2
    assert len(kernels(lambda x: pointwise(x).sum(), 5000, record=True)) == 2
    assert len(kernels(lambda x, y: ((x - y) * x).mean(axis=(0, 2)), (200, 3, 5), (3, 1))) == 1


def test_fusion_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("GRADLOOM_FUSE", "0")
    assert len(kernels(lambda x: (x * x + x).sum(), 9)) == 3


def test_dead_repeated_and_constant_nodes_cost_nothing():
    def function(x):
        nd.dot(x, x)
        return nd.softmax(x).copy() + nd.softmax(x) * nd.softmax(nd.arange(3))

    softmax, rest = kernels(function, (3, 3))
    assert "= softmax" in softmax and "fused(broadcast_mul, broadcast_add)" in rest


@pytest.mark.parametrize("sizes", [(5, 7, 3), (150, 300, 200), (4, 6000, 5)])
def test_transpositions_and_what_follows_fold_into_a_product(sizes):
    m, k, n = sizes
    (line,) = kernels(lambda a, b, c: (nd.dot(a.T, b.T) / k).tanh() + c, (k, m), (n, k), n)
    assert "fused(dot, broadcast_div, tanh, broadcast_add)" in line


@pytest.mark.parametrize(
    ("shape", "filters", "groups"),
    [
        ((2, 3, 9, 11), 3, 1),
        ((37, 4, 3, 4), 26, 2),
        ((1, 3, 7, 700), 5, 1),
        ((2, 2, 3, 21, 30), 4, 1),
        ((9, 32, 13, 10), 70, 1),
        ((1, 16, 22, 301), 32, 1),
        ((2, 4, 5, 5), 4, 4),
    ],
    ids=["small", "many images", "wide", "volume", "Winograd", "wide Winograd", "depthwise"],
)
@pytest.mark.parametrize("after", [nd.relu, lambda y: y * 3 + 1], ids=["relu", "chain"])
def test_what_follows_a_convolution_fuses_into_it(shape, filters, groups, after):
    kernel = (3,) * (len(shape) - 2)

    def function(x, w):
        options = {"pad": (1,) * len(kernel), "num_filter": filters, "num_group": groups, "no_bias": True}
        return after(nd.Convolution(x, w - 0.55, kernel=kernel, **options))

    _, line = kernels(function, shape, (filters, shape[1] // groups, *kernel))
    assert "fused(Convolution, " in line


def test_batch_norm_in_prediction_fuses_into_the_layer_before_it():
    def function(x, w, *statistics):
        y = nd.Convolution(x, w, kernel=(1, 1), num_filter=3, no_bias=True)
        return nd.BatchNorm(y, *statistics, fix_gamma=False)

    plan = kernels(function, (2, 2, 9, 9), (3, 2, 1, 1), 3, 3, 3, 3)
    assert sum("[2, 3, 9, 9]" in line for line in plan) == 1 and "fused(Convolution, BatchNorm)" in plan[-1]


def test_ties_are_found_although_the_maximum_is_of_a_fused_value():
    kernels(lambda x: (x * 0.1 + x * x * 0.3).max(axis=1), (50, 37), record=True)


def test_operators_on_the_host_and_on_values_run_inside_a_graph():
    assert len(kernels(lambda x: nd.linalg.inverse(x + nd.eye(3) * 3) * x, (3, 3), record=True)) > 3
    assert not kernels(lambda x: nd.contrib.boolean_mask(x * 2, x[:, 0] > 0.5), (9, 3), record=True)


def test_outputs_share_storage_with_nothing():
    x = nd.ones(3)
    outputs = CachedFunction(lambda x: [x, x[1:], *[x + 1] * 2])(x)
    for i, y in enumerate(outputs):
        y[:] = 10 + i
    assert [y.max().asscalar() for y in (x, *outputs)] == [1, 10, 11, 12, 13]


def test_an_overwritten_input_or_a_bad_index_names_its_operator():
    graph, x, indices = CachedFunction(lambda x, i: [nd.take(x * x, i, mode="raise")]), leaf([1, 2]), nd.zeros(1)
    with autograd.record():
        (y,) = graph(x, indices)
    x[:] = 0
    with pytest.raises(MXNetError, match="CachedOp saved"):
        y.backward()
    with pytest.raises(IndexError, match="take: index 2"):
        graph(x, indices + 2)[0].asnumpy()


def test_a_deep_chain_in_prediction_holds_a_constant_number_of_buffers():
    code = """
        from gradloom.graph import CachedFunction

        def deep(x):
            for _ in range(3000):
                x = nd.softmax(x)
            return [x]

        CachedFunction(deep)(nd.ones((8, 1024)))[0].wait_to_read()
        print(engine.statistics().peak_bytes // (8 * 1024 * 4))
    """
    assert int(run_python(code)) <= 3


def test_ever_new_shapes_compile_nothing_and_keep_memory_bounded():
    graph = CachedFunction(lambda x: [(x * x).sum(1) + nd.arange(len(x))])

    def stream(sizes):
        for rows in sizes:
            graph.describe(x := nd.ones((rows, 3)))  # which makes its plan at once
            graph(x)
        nd.waitall()
        gc.collect()
        return len(loader._addresses), engine.statistics().live_bytes, tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (compiled, live, held), (compiled_later, live_later, held_later) = (
            stream(range(2, 514)),
            stream(range(514, 1026)),
        )
    finally:
        tracemalloc.stop()
    assert compiled_later == compiled and live_later - live <= cached.MOST_PLANS * 4096 and held_later < 1.5 * held
