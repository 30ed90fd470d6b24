"""Eager, bound, cached and fused runs of generated graphs must agree, under every mix of gradient requests."""

import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import gradloom as mx
from gradloom import autograd, nd, sym
from tests.helpers import leaf

WIDTH, INPUTS = 4, 3
NAMES = [*(f"x{i}" for i in range(INPUTS)), "weight", "gamma", "beta"]

# Every value has the shape (rows, WIDTH).
STEPS = {
    "add": lambda F, a, b, p: a + b,
    "mul": lambda F, a, b, p: a * b,
    "tanh": lambda F, a, b, p: F.tanh(a),
    "scale": lambda F, a, b, p: 1 - 0.5 * a,
    "copy": lambda F, a, b, p: F.reshape(F.reshape(a, (-1,)), (-1, WIDTH)),
    "blocked": lambda F, a, b, p: F.stop_gradient(a) + b,
    "constant": lambda F, a, b, p: F.broadcast_add(
        a * F.ones_like(b), F.arange(WIDTH, dtype="float64").reshape((1, -1))
    ),
    "centre": lambda F, a, b, p: F.broadcast_sub(a, F.mean(a * b, axis=1, keepdims=True)),
    "dense": lambda F, a, b, p: F.FullyConnected(a, p["weight"], p["beta"], num_hidden=WIDTH),
    "turned": lambda F, a, b, p: F.dot(a, F.transpose(p["weight"])),
    "swap": lambda F, a, b, p: F.concat(F.split(a, num_outputs=2)[1], F.slice_axis(b, axis=1, begin=0, end=2) * 2),
    "softmax": lambda F, a, b, p: F.softmax(a),
    "dropout": lambda F, a, b, p: F.Dropout(a, p=0.5),
    "norm": lambda F, a, b, p: F.BatchNorm(a, p["gamma"], p["beta"], p["mean"], p["var"], fix_gamma=False),
}


@st.composite
def graphs(draw):
    """Steps and outputs. Every random or stateful step feeds an output, as a symbol holds no others."""
    steps = []
    for count in range(INPUTS, INPUTS + draw(st.integers(0, 6))):
        earlier = st.integers(0, count - 1).map(lambda back, count=count: count - 1 - back)
        kinds = [kind for kind in STEPS if kind not in {"norm", "dropout"} & {step[0] for step in steps}]
        steps.append((draw(st.sampled_from(kinds)), draw(earlier), draw(earlier)))
    last = INPUTS + len(steps) - 1
    stateful = [i for i, step in enumerate(steps, INPUTS) if step[0] == "norm"]
    return steps, [last, *stateful, *draw(st.lists(st.integers(0, last), max_size=2))]


def build(F, graph, named):
    values = [named[name] for name in NAMES[:INPUTS]]
    for kind, a, b in graph[0]:
        values.append(STEPS[kind](F, values[a], values[b], named))
    return [values[i] for i in graph[1]]


def symbol_of(graph):
    return sym.Group(build(sym, graph, {name: sym.var(name) for name in [*NAMES, "mean", "var"]}))


def make_arrays(rows, requests):
    rng = np.random.default_rng(rows)
    shapes = [(rows, WIDTH)] * INPUTS + [(WIDTH, WIDTH), (WIDTH,), (WIDTH,)]
    named = {n: leaf(rng.uniform(-1, 1, s), r, "float64") for n, s, r in zip(NAMES, shapes, requests, strict=True)}
    for array, request in zip(named.values(), requests, strict=True):
        array.grad[:] = 0 if request == "write" else 7
    return named | {"mean": nd.zeros(WIDTH, dtype="float64"), "var": nd.ones(WIDTH, dtype="float64")}


def heads_for(outputs):
    return [nd.array(np.random.default_rng(i).uniform(-1, 1, y.shape), dtype="float64") for i, y in enumerate(outputs)]


def observed(named, *arrays):
    return [x.asnumpy() for x in (*arrays, *(named[name].grad for name in NAMES), named["mean"], named["var"])]


def assert_agree(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-9, 1e-9)


def eager(graph):
    return lambda named: build(nd, graph, named)


def cached(graph):
    symbol = symbol_of(graph)
    operator = nd.CachedOp(symbol)

    def run(named):
        result = operator(*(named[name] for name in symbol.list_inputs()))
        return result if isinstance(result, list) else [result]

    return run


def interleaved(run, requests):
    """Forwards of two shapes and a prediction come before any backward; then passes from all outputs and from one."""
    small, large, results = make_arrays(3, requests), make_arrays(5, requests), []
    for seed, named in enumerate((small, large, small)):
        mx.random.seed(seed)
        with autograd.record():
            results.append(run(named))
    predicted = run(large)
    autograd.backward(results[2], heads_for(results[2]), retain_graph=True)
    first = observed(small)
    autograd.backward(results[2] + results[0], heads_for(results[2] + results[0]))
    results[1][-1].backward()
    return [*first, *observed(small, *results[0], *results[2]), *observed(large, *results[1], *predicted)]


requests = st.lists(st.sampled_from(["write", "add", "null"]), min_size=len(NAMES), max_size=len(NAMES))


@given(graphs(), requests)
def test_cached_and_fused_runs_equal_eager_ones(graph, requests):
    expected = interleaved(eager(graph), requests)
    assert_agree(interleaved(cached(graph), requests), expected)
    with mock.patch.dict(os.environ, GRADLOOM_FUSE="0"):
        assert_agree(interleaved(cached(graph), requests), expected)


@given(graphs(), requests)
def test_bound_runs_equal_eager_ones(graph, requests):
    ours, theirs, symbol = make_arrays(3, requests), make_arrays(3, requests), symbol_of(graph)
    names = symbol.list_arguments()
    executor = symbol.bind(
        mx.cpu(),
        {name: ours[name].detach() for name in names},
        {name: ours[name].grad for name in names},
        {name: requests[NAMES.index(name)] for name in names},
        {name: ours[name] for name in symbol.list_auxiliary_states()},
    )
    for seed, training in enumerate((True, False, True)):
        mx.random.seed(seed)
        found = executor.forward(is_train=training)
        mx.random.seed(seed)
        with autograd.record(training):
            expected = build(nd, graph, theirs)
        for _ in range(2 * training):
            executor.backward(heads_for(found))
            autograd.backward(expected, heads_for(expected), retain_graph=True)
        assert_agree(observed(ours, *found), observed(theirs, *expected))


@given(graphs())
def test_second_derivatives_equal_eager_ones(graph):
    def penalised(run):
        named = make_arrays(3, ["write"] * len(NAMES))
        mx.random.seed(0)
        with autograd.record():
            given = named | {"x1": named["x0"] * named["x1"]}  # one input is computed from another
            loss = nd.add_n(*[(y * y).sum() for y in [*run(given), given["x1"]]])
            penalty = (autograd.grad(loss, named["x0"], create_graph=True)[0] ** 2).sum()
        penalty.backward()
        return observed(named, penalty)

    assert_agree(penalised(cached(graph)), penalised(eager(graph)))


@given(graphs(), requests)
def test_threads_share_one_cached_graph(graph, requests):
    def step(run, rows):
        named = make_arrays(rows, requests)
        with autograd.record(train_mode=False):
            outputs = run(named)
        autograd.backward(outputs, heads_for(outputs))
        return observed(named, *outputs)

    shared, sizes = cached(graph), [3, 5] * 4
    with ThreadPoolExecutor(4) as pool:
        for rows, found in zip(sizes, pool.map(lambda rows: step(shared, rows), sizes), strict=True):
            assert_agree(found, step(eager(graph), rows))
