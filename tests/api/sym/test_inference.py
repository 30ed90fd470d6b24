"""Shapes and dtypes, forwards and backwards."""

import numpy as np
import pytest

from gradloom import MXNetError, cpu, nd, sym, util
from tests.helpers import assert_close

a, b, c = sym.var("a"), sym.var("b"), sym.var("c")


def dense(data, units=4, **options):
    return sym.FullyConnected(data, num_hidden=units, **options)


def network():
    x = sym.Convolution(a, kernel=(3, 3), num_filter=4, num_group=2, name="conv")
    x = sym.Pooling(sym.BatchNorm(x, name="bn"), kernel=(2, 2), stride=(2, 2))
    return sym.SoftmaxOutput(dense(x, 5, name="fc"), name="softmax")


def test_parameters_follow_from_the_data():
    expected = [(7, 2, 8, 8), (4, 1, 3, 3), (4,), (4,), (4,), (5, 36), (5,), (7,)], [(7, 5)], [(4,), (4,)]
    assert network().infer_shape(a=(7, 2, 8, 8)) == network().infer_shape((7, 2, 8, 8)) == expected
    assert network().infer_shape(a=(0, 2, 8, 8), softmax_label=(7,)) == expected


def test_what_is_unknown_stays_so():
    arguments, outputs, states = network().infer_shape_partial(a=(0, 2, 0, 8))
    assert arguments == [(0, 2, 0, 8), (4, 1, 3, 3), (4,), (4,), (4,), (5, 0), (5,), (0,)]
    assert (outputs, states) == ([(0, 5)], [(4,), (4,)])
    assert dense(a).infer_shape_partial() == ([(), (), ()], [()], [])
    with pytest.warns(UserWarning, match=r"Cannot decide shape for a: \(0, 3\)"):
        assert dense(a).infer_shape(a=(0, 3)) == (None, None, None)


@pytest.mark.parametrize(
    ("make", "given", "expected"),
    [
        (lambda: a + b, {"a": (0, 3), "b": (2, 0)}, {"a": (2, 3), "b": (2, 3)}),
        (lambda: sym.tanh(a * 2).astype("float32") > b, {"b": (2, 3)}, {"a": (2, 3)}),
        (lambda: sym.add_n(a.transpose((1, 2, 0)), b), {"b": (2, 3, 4)}, {"a": (4, 2, 3)}),
        (lambda: a.flatten() + b, {"b": (2, 3)}, {"a": ()}),
        (lambda: a.sum(axis=0, keepdims=True) + b, {"b": (1, 3)}, {"a": ()}),
        (lambda: sym.broadcast_add(a, b) + c, {"a": (0, 3), "b": (2, 1)}, {"a": (0, 3), "c": (2, 3)}),
        (lambda: dense(a) + b, {"a": (0, 3), "b": (6, 0)}, {"a": (6, 3), "b": (6, 4)}),
        (lambda: dense(a, weight=sym.relu(b)), {"a": (2, 3)}, {"b": (4, 3)}),
        (lambda: dense(a, weight=b), {"a": (2, 0), "b": (4, 3)}, {"a": (2, 3)}),
        (lambda: sym.split(a, 3)[2] * b, {"a": (0, 9, 0), "b": (2, 3, 7)}, {"a": (2, 9, 7)}),
        (lambda: sym.concat(a, b) + c, {"a": (0, 3), "c": (2, 8)}, {"a": (2, 3), "b": (2, 5)}),
        (lambda: sym.stack(a, b), {"b": (2, 8)}, {"a": (2, 8)}),
        (lambda: sym.where(c, a, b), {"c": (2,), "b": (2, 8)}, {"a": (2, 8)}),
        (lambda: a.reshape(-1) + b, {"a": (4, 0), "b": (12,)}, {"a": (4, 3)}),
        (lambda: sym.LinearRegressionOutput(a, b), {"a": (4, 1), "b": (4, 1)}, {"b": (4, 1)}),
        (
            lambda: sym.Convolution(a, kernel=(3,), pad=(1,), num_filter=2) - b,
            {"a": (0, 3, 0), "b": (5, 2, 9)},
            {"a": (5, 3, 9)},
        ),
    ],
)
def test_shapes_flow_backwards(make, given, expected):
    symbol = make()
    found = dict(zip(symbol.list_arguments(), symbol.infer_shape_partial(**given)[0], strict=True))
    assert {name: found[name] for name in expected} == expected


def test_a_given_shape_overrides_a_declared_one():
    net = sym.var("x", shape=(2, 3)) + b
    assert net.infer_shape()[1] == [(2, 3)] and net.infer_shape(x=(5,))[1] == [(5,)]


def test_a_first_state_takes_its_batch_size_from_the_data():
    state, weight, bias = sym.zeros((0, 4)), sym.var("weight"), sym.var("bias")
    for step in sym.split(a, 3, squeeze_axis=True):
        state = sym.tanh(dense(step) + dense(state, weight=weight, bias=bias))
    for batch in (2, 5):
        bound = state.simple_bind(cpu(), a=(batch, 3, 6))
        bound.arg_dict["bias"][:] = 1
        assert_close(bound.forward()[0], np.full((batch, 4), np.tanh(1)))


def test_created_arrays_take_their_shapes_from_their_use():
    assert_close((sym.arange(1, step=2, infer_range=True) * a).eval(a=nd.ones(3))[0], [1, 3, 5])
    assert (sym.random.uniform() + a).eval(a=nd.ones((2, 3)))[0].shape == (2, 3)
    assert sym.random.uniform().eval()[0].shape == (1,)
    with pytest.raises(MXNetError, match=r"nothing decides .* \(0, 2\) \(in node z\)"):
        sym.zeros((0, 2), name="z").eval()


@pytest.mark.parametrize(
    ("make", "given", "message"),
    [
        (lambda: a + b, {"a": (2, 3), "b": (1, 3)}, r"elemwise_add: .*\(in node _plus0\)"),
        (lambda: a % b, {"a": (0, 3), "b": (1, 4)}, r"\(1, 4\) and \(0, 3\) must be equal"),
        (lambda: dense(a, weight=b), {"a": (2, 3), "b": (4, 5)}, r"weight must have shape \(4, 3\)"),
        (lambda: dense(a), {"z": (1,)}, "no variable named 'z'"),
        (lambda: dense(a), {"a": (1.5,)}, "must be an integer"),
    ],
)
def test_contradictions_are_errors(make, given, message):
    with pytest.raises(MXNetError, match=message):
        make().infer_shape(**given)


def test_dtypes():
    half, single, double = np.float16, np.float32, np.float64
    arguments = [half] * 3 + [single] * 2 + [half] * 3
    assert network().infer_type(a="float16") == (arguments, [half], [single] * 2)
    assert network().infer_type(fc_bias=double)[0] == [double] * 8
    assert dense(a.astype("float64")).infer_type_partial() == ([None, double, double], [double], [])
    assert sym.Embedding(a, input_dim=2, output_dim=2).infer_type(a="int32")[:2] == ([np.int32, single], [single])
    assert sym.take(a, b).infer_type(half, np.int64)[1] == [half]
    with pytest.warns(UserWarning, match="Cannot decide type"):
        assert dense(a).infer_type() == (None, None, None)
    with pytest.raises(MXNetError, match="rhs is float64, but the other inputs are float32"):
        (a + b).infer_type(a=single, b=double)


def test_under_np_shape_zero_is_a_size():
    double = sym.var("a") * 2
    with util.np_shape():
        assert double.infer_shape(a=(0, 2))[1] == [(0, 2)] and double.infer_shape(a=())[1] == [()]
        assert double.infer_shape_partial(a=(-1, 0))[1] == [(-1, 0)] and double.infer_shape_partial()[1] == [None]
        assert sym.ones((0, 2)).eval()[0].shape == (0, 2)
    assert double.infer_shape_partial()[1] == [()]


def test_pick_implies_its_index_and_argmax_keeps_the_dtype():
    assert sym.pick(sym.var("a"), axis=0).infer_shape(a=(2, 3))[0] == [(2, 3), (3,)]
    assert sym.argmax(sym.var("a"), axis=0).infer_type(a="float64")[1] == [np.float64]
