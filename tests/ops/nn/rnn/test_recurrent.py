import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd, random
from gradloom.ops import registry
from gradloom.testing import check_gradients
from tests.helpers import assert_close, leaf
from tests.ops.references.nn.rnn.recurrent import RNN


def network(mode, steps, batch, inputs, units, layers=1, bidirectional=False):
    """Random inputs, and the options."""
    options = {"mode": mode, "state_size": units, "num_layers": layers, "bidirectional": bidirectional}
    shapes = registry["RNN"].declared["parameters"]((steps, batch, inputs), **options, projection_size=None)
    rng = np.random.default_rng(0)
    data, parameters, *states = (rng.uniform(-1, 1, shape) for shape in [(steps, batch, inputs), *shapes.values()])
    arrays = [data, parameters / np.sqrt(units), *states[: 2 if mode == "lstm" else 1]]
    return [x.astype("float32").astype("float64") for x in arrays], options


@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
@pytest.mark.parametrize(("batch", "units"), [(27, 75), (101, 17), (1, 333), (53, 521)])
def test_kernels_at_ragged_sizes_agree_with_numpy_and_with_the_twin(mode, batch, units):
    """Some are shared between threads by sequences, and some by units."""
    values, options = network(mode, 3, batch, 5, units, bidirectional=True)
    arrays, rng = [leaf(x) for x in values], np.random.default_rng(1)
    with autograd.record():
        outputs = nd.RNN(*arrays, **options, state_outputs=True)
    for found, expected in zip(outputs, RNN(*values, **options, state_outputs=True), strict=True):
        assert_close(found, expected)
    heads = [nd.array(rng.standard_normal(y.shape)) for y in outputs]
    fused, again, twin = (autograd.grad(outputs, arrays, heads, True, create) for create in (False, False, True))
    for first, second, third in zip(fused, again, twin, strict=True):
        np.testing.assert_array_equal(first, second)
        assert_close(first, third)


@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
def test_a_gradient_penalty_with_dropout_and_constant_states(mode):
    (data, parameters, *states), options = network(mode, 3, 2, 2, 2, layers=2, bidirectional=True)

    def run(*arrays):
        random.seed(0)
        return nd.RNN(*arrays, *(nd.array(x, dtype="float64") for x in states), **options, p=0.3)

    check_gradients(run, data, parameters)


@pytest.mark.parametrize(("layers", "training", "drops"), [(2, True, True), (2, False, False), (1, True, False)])
def test_dropout_is_between_layers_and_in_training(layers, training, drops):
    values, options = network("lstm", 4, 3, 2, 5, layers)
    with autograd.pause(training):
        found = nd.RNN(*map(nd.array, values), **options, p=0.5).asnumpy()
    assert found.all() and np.allclose(found, RNN(*values, **options), atol=1e-5) != drops


def test_padding_is_never_read_and_lengths_may_follow_the_state():
    (data, *rest), options = network("gru", 3, 2, 2, 3, bidirectional=True)
    data[1:, 0] = np.nan
    arrays = [leaf(x) for x in (data, *rest)]
    with autograd.record():
        out = nd.RNN(*arrays, nd.array([1, 3]), **options, use_sequence_length=True)
    out.backward()
    assert_close(out[:1, :1], RNN(data[:1, :1], rest[0], rest[1][:, :1], **options))
    assert not out.asnumpy()[1:, 0].any() and all(np.isfinite(x.grad.asnumpy()).all() for x in arrays)


@pytest.mark.parametrize(("clip_nan", "expected"), [(True, -0.5), (False, np.nan)])
def test_clipping_a_nan_cell_state(clip_nan, expected):
    values, options = network("lstm", 1, 1, 1, 2)
    values[3][:] = np.nan
    options |= {"lstm_state_clip_min": -0.5, "lstm_state_clip_max": 0.5, "lstm_state_clip_nan": clip_nan}
    assert_close(nd.RNN(*map(nd.array, values), **options, state_outputs=True)[2], np.full((1, 1, 2), expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state_size": 3}, r"parameters must have shape \(63,\)"),
        ({"state": np.zeros((1, 3, 2))}, r"state must have shape \(1, 2, 2\)"),
        ({"mode": "elman"}, "mode must be one of"),
        ({"num_layers": 0}, "num_layers must be positive"),
        ({"projection_size": 1}, "only an LSTM"),
        ({"p": 2}, "p must be"),
        ({"use_sequence_length": True}, "sequence_length must have shape"),
        ({"use_sequence_length": True, "sequence_length": np.array([1, 3])}, "index 3"),
    ],
)
def test_bad_arguments(change, message):
    values, options = network("gru", 2, 2, 2, 2)
    arguments = dict(zip(("data", "parameters", "state"), values, strict=True)) | options | change
    with pytest.raises(MXNetError, match=f"RNN: {message}"):
        nd.RNN(**{k: nd.array(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}).asnumpy()
