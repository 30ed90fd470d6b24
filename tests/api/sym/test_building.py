"""Making symbols: names, inputs, attributes and composition."""

import copy
import importlib
import json
import operator
import pickle
import threading

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, nd, sym
from gradloom._support.symbols.internal_names import BINARY, find, internal_operators, spelling
from gradloom._support.symbols.ports import Ports
from gradloom.ops.core import Array, registry
from gradloom.ops.families import composite, elementwise
from tests.helpers import assert_close

a, b = sym.var("a"), sym.var("b")


def test_missing_inputs_become_variables():
    net = sym.SoftmaxOutput(sym.BatchNorm(sym.FullyConnected(a, num_hidden=3), name="bn"), name="softmax")
    weights = ["fullyconnected0_weight", "fullyconnected0_bias", "bn_gamma", "bn_beta"]
    assert net.list_arguments() == ["a", *weights, "softmax_label"]
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.list_inputs() == ["a", *weights, "bn_moving_mean", "bn_moving_var", "softmax_label"]
    assert net.list_outputs() == ["softmax_output"]
    assert net.attr_dict()["bn_moving_var"] == {"__init__": '["one", {}]'}


@pytest.mark.parametrize(
    ("make", "inputs", "outputs"),
    [
        (lambda: sym.FullyConnected(a, b, None, 2, True), "a b", "fullyconnected0_output"),
        (lambda: sym.FullyConnected(bias=b, num_hidden=2, name="f"), "f_data f_weight b", "f_output"),
        (lambda: sym.LeakyReLU(a, act_type="prelu", name="p"), "a p_gamma", "p_output"),
        (lambda: sym.LeakyReLU(a), "a", "leakyrelu0_output"),
        (lambda: sym.concat(num_args=2, name="c"), "c_arg0 c_arg1", "c_output"),
        (lambda: sym.Crop(crop_like=b, data=a), "a b", "crop0_output"),
        (lambda: sym.SliceChannel(a, 2), "a", "slicechannel0_output0 slicechannel0_output1"),
        (lambda: sym.split(a, num_outputs="1"), "a", "split0_output0"),
        (lambda: sym.LayerNorm(a, a, b, output_mean_var=True, name="n"), "a b", "n_output n_mean n_std"),
        (lambda: 1 - a * 2 + b, "a b", "_plus0_output"),
        (lambda: sym.random.uniform(shape=2), "", "_random_uniform0_output"),
        (lambda: a.flatten(inplace=True).reshape(1, 2).astype("int32"), "a", "cast0_output"),
    ],
)
def test_inputs_and_outputs(make, inputs, outputs):
    symbol = make()
    assert (symbol.list_inputs(), symbol.list_outputs()) == (inputs.split(), outputs.split())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sym.FullyConnected(a), "FullyConnected: the attribute num_hidden is required"),
        (lambda: sym.FullyConnected(a, bias=b, num_hidden=2, no_bias=True), "bias cannot be a Symbol"),
        (lambda: sym.FullyConnected(a, num_hiden=2), "no attribute named 'num_hiden'"),
        (lambda: sym.FullyConnected(a, nd.ones(2), num_hidden=2), "weight must be a Symbol, not NDArray"),
        (lambda: sym.FullyConnected(a, num_hidden="two"), "num_hidden is malformed"),
        (lambda: sym.concat([a, b]), "must be a Symbol, not list"),
        (lambda: sym.relu(sym.Group([a, b])), "must have one output"),
        (lambda: sym.relu(a, data=b), "given twice"),
        (lambda: sym.relu(a, out=b), "cannot be written to out"),
        (lambda: sym.split(a, 10**9), "outputs, not 1000000000"),
        (lambda: a + nd.ones(2), "symbols and numbers"),
        (lambda: nd.ones(2) + a, "rhs must be an NDArray, not Symbol"),
        (lambda: bool(a > 0), "has no values"),
        (lambda: a[1], "out of range"),
        (lambda: a[0, 1], "use slice for values"),
        (lambda: a["z"], "no outputs are named 'z'"),
        (lambda: sym.var("v", colour="red"), "__colour__"),
        (lambda: sym.var("v", stype="coo"), "stype"),
        (lambda: sym.Group([]), "one or more symbols"),
        (lambda: (a + b)(z=a), "no variable named 'z'"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(MXNetError, match=message):
        make()


def test_groups_internals_and_children():
    parts = sym.split(a + b, 3, name="s")
    assert len(parts) == len(list(parts)) == 3 and parts.name == "s"
    assert parts[-1].list_outputs() == parts["s_output2"].list_outputs() == ["s_output2"]
    assert parts[::2].list_outputs() == ["s_output0", "s_output2"]
    assert parts.get_internals().list_outputs()[:4] == ["a", "b", "_plus0_output", "s_output0"]
    assert parts.get_children().list_outputs() == ["_plus0_output"] and a.get_children() is None
    group = sym.Group([a, parts[1]])
    assert (group.name, group.attr("x"), repr(group)) == (None, None, "<Symbol group [a, s]>")
    assert "Op:SliceChannel, Name=s" in parts.debug_str()


def test_composition_leaves_the_original_alone():
    head = sym.FullyConnected(a, num_hidden=2, name="head")
    whole = head(a=b * 2, name="whole")
    assert (whole.name, whole.list_arguments()) == ("whole", ["b", "head_weight", "head_bias"])
    assert (head.name, head.list_arguments()[0]) == ("head", "a")
    assert_close((a - b)(b, a).eval(a=nd.ones(1), b=nd.zeros(1))[0], [-1])


def test_annotations():
    with mx.AttrScope(group="outer", mood="calm"), mx.AttrScope(group="inner"):
        data = sym.var("data", attr={"mood": "own"}, lr_mult=2, shape=(0, 3), dtype="float16", init=mx.init.One())
        layer = sym.FullyConnected(data, num_hidden=2, name="f", wd_mult=0)
    assert sym.var("later").list_attr() == {}
    assert data.list_attr() == {
        **{"group": "inner", "mood": "own", "lr_mult": "2", "__lr_mult__": "2"},
        **{"__shape__": "(0, 3)", "__dtype__": "2", "__init__": '["one", {}]'},
    }
    assert [layer.attr(key) for key in ("num_hidden", "group", "wd_mult", "absent")] == ["2", "inner", "0", None]
    assert layer.attr_dict()["f_weight"]["__wd_mult__"] == "0"
    twin = copy.deepcopy(layer)
    twin._set_attr(mirror_stage="True")
    assert (twin.attr("__mirror_stage__"), layer.attr("mirror_stage")) == ("True", None)
    assert pickle.loads(pickle.dumps(layer)).attr_dict() == layer.attr_dict()


def test_scopes_belong_to_their_thread():
    seen = []
    with mx.name.Prefix("main_"), mx.AttrScope(k="v"):
        thread = threading.Thread(target=lambda: seen.append(sym.relu(a)))
        thread.start()
        thread.join()
        seen += [sym.relu(a), sym.relu(a, name="r")]
    assert [(s.name, s.attr("k")) for s in seen] == [("relu0", None), ("main_relu0", "v"), ("main_r", "v")]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "mod", "pow", "eq", "ne", "lt", "le", "gt", "ge"])
def test_python_operators(name):
    function, x, y = getattr(operator, name), np.float32([1, 2, 3]), np.float32([3, 2, 0.5])
    group = sym.Group([function(a, b), function(a, 2), function(np.float32(2), a)])
    results = sym.load_json(group.tojson())._interpreter()(nd.array(x), nd.array(y))
    for result, expected in zip(results, [function(x, y), function(x, 2), function(2, x)], strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize("target", BINARY)
def test_internal_binary_forms(target):
    x, y = nd.array([1, 2, 0]), nd.array([3, 2, 0.5])
    equal, right, left = ([getattr(nd._internal, name) for name in names.split()] for names in BINARY[target])
    for function in equal:
        assert_close(function(x, y), registry[target](x, y))
        with pytest.raises(MXNetError):
            function(x, y[:1])
    for function in right:
        assert_close(function(x, scalar=2), registry[target](x, 2))
    for function in left:
        assert_close(function(x, scalar=2), registry[target](2, x))


def test_other_internal_operators():
    x, internal = nd.array([[1, 2], [3, 4]]), nd._internal
    assert_close(internal._slice_assign(x, nd.zeros((1, 2)), (1,), (2,)), [[1, 2], [0, 0]])
    assert_close(internal._slice_assign_scalar(x, 9, begin=(0, 1), end=(None, 2)), [[1, 9], [3, 9]])
    assert_close(internal._square_sum(x, axis=1), [5, 25])
    assert_close(x, [[1, 2], [3, 4]])
    assert all(find(spelling(op)) is op for op in internal_operators().values())


def test_mixed_precision_casts_can_be_left_out_of_a_file():
    net = sym.elemwise_add(*sym.amp_multicast(sym.amp_cast(a, "float16"), b, num_outputs=2))
    assert net.infer_type(a="float32", b="float64")[1] == [np.float64]
    assert net.eval(a=nd.ones(1), b=nd.ones(1, dtype="float64"))[0].dtype == np.float64
    assert [node["op"] for node in json.loads(net.tojson())["nodes"]] == ["null", "null", "elemwise_add"]
    assert "amp_multicast" in sym.load_json(net.tojson(remove_amp_cast=False)).debug_str()


def test_an_operator_outside_the_registry_builds_a_node():
    @elementwise(grad=(lambda g, scale: g * scale, lambda g, x: g * x), register=False)
    def scaled(x: float, scale: float) -> float:
        return x * scale

    net = scaled(scaled(a, 3.0), scale=b, name="twice")
    assert net.list_outputs() == ["twice_output"] and net.infer_shape(a=(2,), b=(1,))[1] == [(2,)]
    assert_close(net.eval(a=nd.ones(2), b=nd.array([2]))[0], [6, 6])
    with pytest.raises(MXNetError, match="scaled is not in the registry"):
        net.tojson()


def test_an_operator_can_have_ports_of_its_own():
    class Named(Ports):
        def inputs(self, attributes, count):
            return attributes["names"].split()

        def states(self, attributes):
            return ["memory"]

    @composite(register=False)
    def total(*data: Array, names: str) -> Array:
        return sum(data)

    total.ports = Named(total)
    net = total(a, names="x y memory", name="t")
    assert (net.list_arguments(), net.list_auxiliary_states()) == (["a", "t_y"], ["t_memory"])


def test_submodules_can_be_imported():
    assert importlib.import_module("gradloom.sym.op").relu is mx.symbol.relu
    assert sym.maximum(2, 3) == 3 and sym.pow(2, 3) == 8
    assert not hasattr(sym, "nothing")


def test_a_deep_graph_needs_no_recursion():
    net = sym.zeros((0, 2))
    for _ in range(5000):
        net = net * 2
    net = sym.load_json(copy.deepcopy(net + a)(a=b).tojson())
    assert net.infer_shape(b=(3, 2))[1] == [(3, 2)] and net.infer_type()[0] == [np.float32]
    assert len(net.get_internals()) == 5003
