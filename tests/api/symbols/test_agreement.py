"""Random graphs give the same values, gradients and states whether they are run eagerly, bound or cached."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

import gradloom as mx
from gradloom import autograd, cpu, nd, sym
from tests.helpers import assert_close, leaf

WIDTH = 3
# Each takes two values of shape (batch, WIDTH) and the parameters, and gives another.
STEPS = {
    "add": lambda F, x, y, p: x + y,
    "multiply": lambda F, x, y, p: x * y,
    "tanh": lambda F, x, y, p: F.tanh(x),
    "scale": lambda F, x, y, p: 1 - x * 0.5,
    "block": lambda F, x, y, p: F.BlockGrad(x),
    "reshape": lambda F, x, y, p: x.reshape(-1).reshape((-1, WIDTH)),
    "centre": lambda F, x, y, p: F.broadcast_sub(x, y.mean(axis=0, keepdims=True)),
    "dense": lambda F, x, y, p: F.FullyConnected(x, p["weight"], p["beta"], num_hidden=WIDTH),
    "dropout": lambda F, x, y, p: F.Dropout(x),
    "normalise": lambda F, x, y, p: F.BatchNorm(x, p["gamma"], p["beta"], p["mean"], p["var"], fix_gamma=False),
}
DATA, STATES = ("a", "b", "c"), ("mean", "var")
ARGUMENTS = (*DATA, "weight", "gamma", "beta")

places = st.integers(0, 20)  # counted back from the newest value, and round
steps = st.lists(st.tuples(st.sampled_from(sorted(STEPS)), places, places), min_size=1, max_size=6)
programs = st.tuples(steps, st.lists(st.integers(0, 5), min_size=1, max_size=3))
requests = st.tuples(*[st.sampled_from(["write", "add", "null"])] * len(ARGUMENTS))
passes = st.lists(st.tuples(st.sampled_from([2, 5]), st.booleans()), min_size=1, max_size=3)  # batch size and mode


def symbol_of(program):
    named = {name: sym.var(name) for name in ARGUMENTS + STATES}
    values = [named[name] for name in DATA]
    for step, x, y in program[0]:
        values.append(STEPS[step](sym, values[-1 - x % len(values)], values[-1 - y % len(values)], named))
    return sym.Group([values[-1 - place % len(values)] for place in program[1]])


class Model:
    """Parameters and states that last over several passes, and data for each batch size."""

    def __init__(self, symbol, requests):
        self.symbol, self.requests, self.arrays = symbol, dict(zip(ARGUMENTS, requests, strict=True)), {}

    def inputs(self, batch):
        for name in self.symbol.list_inputs():
            shape = (batch, WIDTH) if name in DATA else (WIDTH, WIDTH) if name == "weight" else (WIDTH,)
            if (name, shape) not in self.arrays:
                values = np.random.default_rng(list(name.encode())).uniform(0.5, 1.5, shape)
                self.arrays[name, shape] = leaf(values, self.requests.get(name, "null"), "float64")
            yield self.arrays[name, shape]

    def snapshot(self):
        return [x.asnumpy() for array in self.arrays.values() for x in (array, array.grad)]


def seeds_for(outputs):
    return [nd.array(np.random.default_rng(i).normal(size=y.shape), dtype="float64") for i, y in enumerate(outputs)]


def backward(outputs, seeds):
    pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y._node]
    if pairs:
        autograd.backward(*zip(*pairs, strict=True), retain_graph=True)


def on_the_tape(model, function, passes, is_interleaved):
    """Every backward pass runs twice. If interleaved, they all come after the last forward one, in reverse."""
    results, pending = [], []
    for batch, training in passes:
        mx.random.seed(batch)
        with autograd.record(training):
            outputs = function(*model.inputs(batch))
        outputs = outputs if isinstance(outputs, list) else [outputs]
        results += [y.asnumpy() for y in outputs]
        pending.append(outputs)
        while pending and (not is_interleaved or len(results) == len(passes) * len(outputs)):
            heads = pending.pop()
            backward(heads, seeds_for(heads))
            backward(heads, seeds_for(heads))
            results += [] if is_interleaved else model.snapshot()
    return results + model.snapshot()


def bound(model, passes):
    results, executors = [], {}
    for batch, training in passes:
        if batch not in executors:
            arrays = dict(zip(model.symbol.list_inputs(), model.inputs(batch), strict=True))
            grads = {name: x.grad for name, x in arrays.items()}
            executors[batch] = model.symbol.bind(cpu(), arrays, grads, model.requests, arrays)
        mx.random.seed(batch)
        results += [y.asnumpy() for y in executors[batch].forward(training)]
        for _ in range(2):
            executors[batch].backward(seeds_for(executors[batch].outputs))
        results += model.snapshot()
    return results + model.snapshot()


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_close(one, other)


@given(programs, requests, passes)
@example(([("add", 1, 2)], [0]), ("null", "write", "write", "null", "null", "null"), [(2, True)])
@example(([("dropout", 2, 0), ("normalise", 0, 0)], [0, 0, 4]), ("add",) * 6, [(5, True), (2, False), (5, True)])
def test_eager_bound_and_cached_runs_agree(program, requests, passes):
    symbol = symbol_of(program)
    eager, cached = symbol._interpreter(), nd.CachedOp(symbol)
    expected = on_the_tape(Model(symbol, requests), eager, passes, False)
    assert_same(on_the_tape(Model(symbol, requests), cached, passes, False), expected)
    assert_same(bound(Model(symbol, requests), passes), expected)
    passes = sorted(passes, key=lambda each: not each[1])  # training would overwrite the states that prediction saved
    expected = on_the_tape(Model(symbol, requests), eager, passes, True)
    assert_same(on_the_tape(Model(symbol, requests), cached, passes, True), expected)


def test_threads_share_a_cached_op():
    symbol = symbol_of(([("dense", 2, 0), ("normalise", 0, 0), ("multiply", 0, 3)], [0, 2]))
    cached, cases = nd.CachedOp(symbol), [[(2 + i % 3, i % 2 == 0)] * 5 for i in range(12)]

    def run(function, passes):
        return on_the_tape(Model(symbol, ["add", "null", "write"] * 2), function, passes, True)

    with ThreadPoolExecutor(4) as pool:
        for passes, found in zip(cases, pool.map(run, [cached] * len(cases), cases), strict=True):
            assert_same(found, run(symbol._interpreter(), passes))
