import gc
import math
import sys
import threading

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, autograd, engine, gluon, nd
from gradloom.graph import CachedFunction
from tests.helpers import assert_close, leaf


def test_modes_nest_and_belong_to_their_thread():
    def modes():
        return autograd.is_recording(), autograd.is_training()

    seen = []
    with autograd.record():
        thread = threading.Thread(target=lambda: seen.append(modes()))
        thread.start()
        thread.join()
        for scope in (autograd.pause(), autograd.pause(True), autograd.predict_mode(), autograd.record(False)):
            with scope:
                seen.append(modes())
        seen.append(modes())
    with autograd.train_mode():
        seen.append(modes())
    no, yes = False, True
    assert [*seen, modes()] == [(no, no), (no, no), (no, yes), (yes, no), (yes, no), (yes, yes), (no, yes), (no, no)]


def test_several_heads_with_their_gradients():
    x, unused, buffer = nd.array([1, 2]), leaf([1]), nd.zeros(4)
    autograd.mark_variables([x], [buffer[2:]], "add")
    unused.grad[:] = 7
    with autograd.record():
        square = x * x
        cube = square * x
    autograd.backward([square, cube, square], [nd.array([10, 100]), None, None])
    assert_close(buffer, [0, 0, 25, 416])
    assert_close(unused.grad, [7])


def test_gradients_share_storage_with_nothing():
    a, b, head = leaf([1, 2]), leaf([3, 4]), nd.array([5, 6])
    for scale in (lambda y: y, lambda y: y * 1):
        with autograd.record():
            y = scale(a + b)
        y.backward(head)
        a.grad[:] = 0
        assert_close(b.grad, [5, 6])
        assert_close(head, [5, 6])


def test_a_head_gradient_may_be_a_gradient_that_is_being_written():
    a, b = leaf([1, 2]), leaf([3, 4])
    view = a.grad.reshape(1, 2)
    view[:] = 2
    with autograd.record():
        y = 3 * a + b
    y.backward(a.grad)
    assert_close(view, [[6, 6]])
    assert_close(b.grad, [2, 2])


@pytest.mark.parametrize("has_view", [False, True])
def test_threads_that_add_to_one_gradient_lose_nothing(has_view):
    x, interval = leaf([1], "add"), sys.getswitchinterval()
    seen = x.grad[:] if has_view else x.grad

    def work():
        for _ in range(1000):
            with autograd.record():
                y = x + 1
            y.backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert_close(seen, [4000])


def test_a_recorded_sum_of_gradients_survives_further_additions():
    x = leaf([1, 2], "add")
    with autograd.record():
        y = x * x
        y.backward(create_graph=True)
        penalty = x.grad * x.grad
    for expected in ([10, 20], [18, 36]):
        penalty.backward(retain_graph=True)
        assert_close(x.grad, expected)


def test_recorded_gradients_of_one_pass_can_be_differentiated_one_by_one():
    a, b = leaf([1, 2]), leaf([3, 4])
    with autograd.record():
        y = 2 * a + 3 * b
    for gradient in autograd.grad(y, [a, b], create_graph=True):
        for second in autograd.grad(gradient, [a, b]):
            assert_close(second, [0, 0])


def test_grad_leaves_the_buffers_alone_and_takes_intermediates():
    x = leaf([1, 2])
    with autograd.record():
        middle = x * x
        y = middle * x
    found = autograd.grad(y, [middle, x, x])
    for gradient, expected in zip(found, ([1, 2], [3, 12], [3, 12]), strict=True):
        assert_close(gradient, expected)
    assert_close(x.grad, [0, 0])


def test_any_order_and_past_the_last_nonzero_one():
    x = leaf([0.5, -2], dtype="float64")
    with autograd.record():
        y = x**4
    for order in range(1, 7):
        (y,) = autograd.grad(y, x, create_graph=True)
        assert_close(y, math.perm(4, order) * x.asnumpy() ** max(4 - order, 0))


def test_staged_passes_with_gradients_edited_between_them():
    x = leaf([0.5, 1])
    with autograd.record():
        hidden = x.tanh()
        cut = hidden.detach()
        cut.attach_grad()
        loss = (cut * cut).sum()
    for factor in (1, 3):
        loss.backward(retain_graph=True)
        cut.grad[:] *= factor
        hidden.backward(cut.grad, retain_graph=True)
        t = np.tanh([0.5, 1])
        assert_close(x.grad, factor * 2 * t * (1 - t * t))


def test_a_freed_graph_raises_and_changes_no_gradient():
    x = leaf([1, 2])
    with autograd.record():
        trunk = x + 1
        first, second = trunk * 2, trunk * x
    first.backward()
    for head in (first, second):
        with pytest.raises(MXNetError, match="retain_graph"):
            head.backward()
    assert_close(x.grad, [2, 2])


def test_saved_arrays_are_freed_as_the_walk_goes_without_the_collector():
    x, head = leaf(np.ones(1 << 16)), nd.ones(1 << 16)
    gc.collect()
    gc.disable()
    try:
        before = engine.statistics().live_bytes
        with autograd.record():
            y = x
            for _ in range(20):
                y = y.tanh()
        assert engine.statistics().live_bytes - before == 20 * 4 << 16
        y.backward(head)
        assert engine.statistics().live_bytes - before == 4 << 16
    finally:
        gc.enable()


@pytest.mark.parametrize("is_walked", [True, False])
def test_a_very_long_chain(is_walked):
    x = leaf([1.0])
    with autograd.record():
        y = x
        for _ in range(100_000):
            y = y + x
    if is_walked:
        y.backward()
    del y
    assert_close(x.grad, [100_001 * is_walked])


def test_attach_grad_on_an_intermediate_keeps_the_graph_and_outlives_it():
    x = leaf([1, 2])
    with autograd.record():
        middle = x * x
        middle.attach_grad()
    for factor in (3, 5):
        with autograd.record():
            y = middle * factor
        y.backward()
        assert_close(middle.grad, [factor] * 2)
        assert_close(x.grad, [6, 12])


@pytest.mark.parametrize("write", [lambda y: y.__setitem__(0, 9), lambda y: y.reshape(2, 1).__imul__(2)])
def test_overwriting_a_saved_array_raises_and_names_the_operator(write):
    x, factor, unsaved = leaf([[1, 2]]), nd.ones(2), nd.ones(1)
    with autograd.record():
        y = nd.dot(x, factor) + unsaved
    unsaved[:] = 0
    y.backward(retain_graph=True)
    write(factor)
    with pytest.raises(MXNetError, match=r"dot saved.*overwritten"):
        y.backward()


def test_recorded_writes_are_differentiated():
    x = leaf([1, 2, 3])
    with autograd.record():
        y = x.exp()
        y *= x
        y[0] = 5
        table = nd.zeros((2, 3))
        table[1] = y
        table[0, :2] = x[2]
    table.backward()
    assert_close(x.grad, [0, 3 * math.exp(2), 4 * math.exp(3) + 2])


def test_recorded_writes_that_would_lose_a_gradient_are_refused():
    x, table = leaf([1, 2]), nd.zeros((2, 2))
    with autograd.record():
        y = x * 2
        views = y[:1], table[0]
        for target in (x, y, *views):
            with pytest.raises(MXNetError, match="record"):
                target += x[:1]
    assert_close(nd.concat(x, y, table[0], dim=0), [1, 2, 2, 4, 0, 0])


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (nd.max, [5, 1, 5], [0.5, 0, 0.5]),
        (nd.relu, [-1, 0, 1], [0, 0, 1]),
        (nd.abs, [-1, 0, 1], [-1, 0, 1]),
        (lambda x: x**0 + x**2 + 0 ** (x + 2), [0, -1], [0, -2]),
        (lambda x: nd.maximum(x, 1) + 10 * nd.minimum(1, x), [0, 1, 2], [10, 1, 1]),
        (lambda x: x > 0, [1, 2], [0, 0]),
        (lambda x: x.astype("float64") * x.detach().astype("float64"), [3], [3]),
    ],
)
def test_kinks_and_ties(function, point, expected):
    x = leaf(point)
    x.grad[:] = 7
    with autograd.record():
        y = function(x)
    y.backward()
    assert_close(x.grad, expected)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x, y: y.backward(nd.ones(1)), ValueError, r"\(1,\).*\(2,\)"),
        (lambda x, y: y.backward(nd.ones(2, dtype="float64")), TypeError, "float64"),
        (lambda x, y: autograd.backward([y], [None, None]), ValueError, "1 heads and 2"),
        (lambda x, y: (x * 2).backward(), MXNetError, "record"),
        (lambda x, y: autograd.grad(y, nd.ones(2)), MXNetError, "attach_grad"),
        (lambda x, y: x.attach_grad("sum"), ValueError, "'sum'"),
        (lambda x, y: autograd.mark_variables(x, nd.ones(3)), ValueError, r"\(3,\)"),
    ],
)
def test_bad_input_leaves_the_graph_usable(call, kind, words):
    x = leaf([1, 2])
    with autograd.record():
        y = x * x
    with pytest.raises(kind, match=words):
        call(x, y)
    y.backward()
    assert_close(x.grad, [2, 4])


@pytest.mark.parametrize("finish", [lambda y: y, nd.sum, nd.mean, lambda y: y.sum() + (y * y).mean() + y.sum()])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, b: x + b,
        lambda x, b: (-x * b).exp() + b.sum(),
        lambda x, b: nd.InstanceNorm(x.reshape(2, 256, 256), b, b),
        lambda x, b: nd.split(x * 2, 2, axis=0)[0].reshape(-1),
        lambda x, b, graph=CachedFunction(lambda x, b: [x * x + b]): graph(x, b)[0],  # noqa: B008
    ],
)
def test_large_uniform_gradients_equal_spread_ones(function, finish):
    found = []
    for create_graph in (False, True):  # which spreads every gradient
        x, b = leaf(np.linspace(0, 1, 1 << 17).reshape(512, 256), dtype="float64"), leaf(np.ones(256), dtype="float64")
        with autograd.record():
            middle = function(x, b)
            middle.attach_grad()
            y = finish(middle)
        y.backward(nd.ones_like(y) if create_graph else None, create_graph=create_graph)
        found.append([x.grad, b.grad, middle.grad])
    for actual, expected in zip(*found, strict=True):
        assert_close(actual, expected.asnumpy())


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
