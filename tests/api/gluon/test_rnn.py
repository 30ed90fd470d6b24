import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import rnn
from tests.helpers import assert_close, leaf

from .helpers import both_ways, ready, sample

X, LENGTHS = sample(2, 3, 4), [2, 3]  # NTC


def stacked(*cells, kind=rnn.SequentialRNNCell):
    stack = kind()
    stack.add(*cells)
    return stack


@both_ways
@pytest.mark.parametrize(
    ("layer", "cell"),
    [(rnn.LSTM, rnn.LSTMCell), (rnn.GRU, rnn.GRUCell), (rnn.RNN, lambda size, **kw: rnn.RNNCell(size, "relu", **kw))],
    ids=["lstm", "gru", "rnn"],
)
def test_a_layer_equals_its_cells_unrolled(layer, cell, hybridized):
    fused = layer(5, 2, layout="NTC", bidirectional=True)
    pairs = [[cell(5, prefix=f"{side}{i}_") for side in "lr"] for i in range(2)]
    cells = stacked(*[rnn.BidirectionalCell(*pair) for pair in pairs])
    fused.initialize(mx.init.Uniform(0.5)), fused.hybridize(hybridized), ready(cells, hybridized)
    with autograd.record():
        outputs, states = fused(X, fused.begin_state(2))
    outputs.backward()
    for name, param in cells.collect_params().items():
        param.set_data(getattr(fused, name).data())
    with autograd.record():
        expected, last = cells.unroll(3, X, merge_outputs=True)
    expected.backward()
    assert_close(outputs, expected)
    assert_close(fused(X), expected)
    assert_close(nd.stack(*states, axis=1).reshape(-1, 2, 5), nd.stack(*last))
    for name, param in cells.collect_params().items():
        assert_close(getattr(fused, name).grad(), param.grad())


@pytest.mark.parametrize("merge", [None, True, False])
def test_valid_length_equals_unrolling_each_sample_alone(merge):
    cell = ready(stacked(rnn.BidirectionalCell(rnn.GRUCell(2), rnn.LSTMCell(2)), rnn.ResidualCell(rnn.GRUCell(4))))
    outputs, states = cell.unroll(3, X, merge_outputs=merge, valid_length=nd.array(LENGTHS))
    assert isinstance(outputs, list) == (merge is False)
    outputs = nd.stack(*outputs, axis=1) if merge is False else outputs
    for i, length in enumerate(LENGTHS):
        alone, last = cell.unroll(length, X[i : i + 1, :length], merge_outputs=True)
        assert_close(outputs[i], np.pad(alone[0].asnumpy(), [(0, 3 - length), (0, 0)]))
        assert_close(nd.concat(*states)[i], nd.concat(*last)[0])


@both_ways
def test_a_layer_can_take_sequence_lengths(hybridized):
    layer = ready(rnn.LSTM(2, layout="NTC", bidirectional=True, use_sequence_length=True), hybridized)
    outputs = layer(X, sequence_length=nd.array(LENGTHS))
    plain = rnn.LSTM(2, layout="NTC", bidirectional=True, params=layer.params)
    assert_close(outputs[:1, :2], plain(X[:1, :2]))
    with pytest.raises(ValueError, match="use_sequence_length"):
        plain(X, sequence_length=nd.array(LENGTHS))


def test_a_projection_narrows_the_hidden_state_alone():
    layer = ready(rnn.LSTM(5, 2, projection_size=2))
    outputs, states = layer(X, layer.begin_state(3))
    assert [x.shape for x in (outputs, *states)] == [(2, 3, 2), (2, 3, 2), (2, 3, 5)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cells_unroll_inside_a_hybridized_block(dtype):
    class Unrolled(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            cells = rnn.LSTMCell(4), rnn.DropoutCell(0.5), rnn.ZoneoutCell(rnn.GRUCell(2), 0.5, 0.5)
            self.cell = stacked(*cells, kind=rnn.HybridSequentialRNNCell)

        def hybrid_forward(self, F, x):
            return self.cell.unroll(3, x, merge_outputs=True)[0]

    net, x = ready(Unrolled(), True), X.astype(dtype)
    net.cast(dtype)
    compiled = net(x), net(x[:1])
    net.hybridize(False)
    assert_close(compiled[0], net(x))
    assert_close(compiled[1], net(x)[:1])


@both_ways
def test_zoneout_keeps_earlier_outputs_in_training(hybridized):
    cell, x = ready(rnn.ZoneoutCell(rnn.RNNCell(64), zoneout_outputs=0.5), hybridized), sample(1, 4)
    first, states = cell(x, cell.begin_state(batch_size=1))
    with autograd.train_mode():
        second, (new,) = cell(x, states)
    is_kept = second.asnumpy() == first.asnumpy()
    assert is_kept.any() and not is_kept.all()
    assert_close(second, np.where(is_kept, first.asnumpy(), new.asnumpy()))


def test_unrolled_symbols_are_named_by_step():
    outputs, _ = rnn.LSTMCell(5, prefix="rnn_").unroll(2, [mx.sym.var("a"), mx.sym.var("b")])
    group = mx.sym.Group(outputs)
    assert group.list_outputs() == ["rnn_t0_out_output", "rnn_t1_out_output"]
    assert group.infer_shape(a=(7, 3), b=(7, 3))[1] == [(7, 5), (7, 5)]


def test_wrong_sequences_and_states_are_refused():
    with pytest.raises(ValueError, match="3 steps, but length is 2"):
        ready(rnn.GRUCell(2)).unroll(2, X)
    layer = ready(rnn.LSTM(2, input_size=4))
    with pytest.raises(ValueError, match="2 states, but was given 1"):
        layer(X, nd.zeros((1, 3, 2)))
    with pytest.raises(ValueError, match=r"state must have shape \(1, 3, 2\)"):
        layer(X, layer.begin_state(2))


class Logarithmic(rnn.RNNCell):
    """Zeros would be no safer for it than NaN."""

    def hybrid_forward(self, F, inputs, states, **params):
        return super().hybrid_forward(F, F.log(F.abs(inputs)), states, **params)


class Padded(gluon.HybridBlock):
    def __init__(self, cell, length=3):
        super().__init__()
        self.cell, self.length = cell, length

    def hybrid_forward(self, F, x, lengths):
        outputs, states = self.cell.unroll(self.length, x, merge_outputs=True, valid_length=lengths)
        return F.add_n(*map(F.sum, [outputs, *states]))


def value_and_gradients(net, x, lengths):
    mx.random.seed(0)
    x = leaf(x)
    with autograd.record():
        total = net(x, nd.array(lengths, dtype="int32"))
    total.backward()
    return [y.asnumpy() for y in (total, x.grad, *(param.grad() for param in net.collect_params().values()))]


@both_ways
@pytest.mark.parametrize(
    "make",
    [
        lambda: rnn.LSTMCell(2),
        lambda: Logarithmic(2),
        lambda: rnn.BidirectionalCell(rnn.GRUCell(2), rnn.RNNCell(2)),
        lambda: stacked(rnn.DropoutCell(0.5), rnn.ResidualCell(rnn.GRUCell(4)), kind=rnn.HybridSequentialRNNCell),
        lambda: rnn.ZoneoutCell(rnn.GRUCell(2), 0.5, 0.5),
        lambda: gluon.contrib.rnn.VariationalDropoutCell(gluon.contrib.rnn.LSTMPCell(3, 2), 0.5, 0.5, 0.5),
    ],
    ids=["lstm", "own", "bidirectional", "residual", "zoneout", "variational"],
)
def test_padding_reaches_no_value_and_no_gradient(make, hybridized):
    net, x = ready(Padded(make()), hybridized), X.asnumpy()
    net(X, nd.array(LENGTHS, dtype="int32"))
    expected = value_and_gradients(net, x, LENGTHS)
    assert all(np.isfinite(values).all() for values in expected)
    for x[0, 2] in (np.nan, np.inf, 0):
        for found, values in zip(value_and_gradients(net, x, LENGTHS), expected, strict=True):
            np.testing.assert_array_equal(found, values)


def test_a_state_does_not_overflow_in_the_padding():
    net = ready(Padded(rnn.RNNCell(1, "relu", "ones", mx.init.Constant(1e15), input_size=1), 6))
    total, *gradients = value_and_gradients(net, np.ones((1, 6, 1)), [1])
    assert total == 2 and all(np.isfinite(values).all() for values in gradients)
