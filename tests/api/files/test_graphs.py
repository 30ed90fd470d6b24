"""Graphs in JSON, and checkpoints."""

import contextlib
import copy
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradloom as mx
from gradloom import MXNetError, cpu, nd, sym
from gradloom._support.files.attributes import as_text, literal
from tests.helpers import assert_close

from .mutations import damaged


def variable(name, **more):
    return {"op": "null", "name": name, "inputs": [], **more}


def node(op, name, inputs, **more):
    return {"op": op, "name": name, "inputs": [[number, 0] for number in inputs], **more}


def graph(*nodes, version=None):
    versioned = {"attrs": {"mxnet_version": ["int", version]}} if version else {}
    return {"nodes": list(nodes), "heads": [[len(nodes) - 1, 0]], **versioned}


OLDEST = graph(
    variable("data", param={}, attr={"ctx_group": "one"}, backward_source_id=-1),
    variable("fc_weight", param={}),
    node("FullyConnected", "fc", [0, 1], param={"num_hidden": "2", "no_bias": "True"}, attr={"weight_lr_mult": "3"}),
    variable("bn_gamma"),
    variable("bn_beta"),
    node("BatchNorm", "bn", [2, 3, 4], param={"eps": "0.001", "fix_gamma": "True"}, attr={"mood": "old"}),
    node("_MinusScalar", "less", [5], param={"scalar": "1"}),
    node("Reshape", "rows", [6], param={"target_shape": "(0,1)", "keep_highest": "False", "shape": "()"}),
    node("argmax", "best", [7], param={"axis": "-1", "keepdims": "False"}),
)
CONVOLUTION = {
    "kernel": "(3L, 3L)",
    "num_filter": "2",
    "no_bias": "1",
    "pad": "[1,1]",
    "stride": "()",
    "layout": "None",
}
NEWER = graph(
    variable("data", attrs={"__shape__": "(0, 2, 4, 4)", "__dtype__": "0", "__storage_type__": "0"}),
    variable("weight", attr=CONVOLUTION),
    node("Convolution", "conv", [0, 1], attr={**CONVOLUTION, "workspace": "512", "cudnn_tune": "limited_workspace"}),
    node("SliceChannel", "parts", [2], attrs={"num_outputs": "2"}),
    {"op": "Concat", "name": "both", "attrs": {"num_args": "2", "dim": "0"}, "inputs": [[3, 1, 0], [3, 0, 0]]},
    node("clip", "low", [4], attrs={"a_min": "-inf", "a_max": "1e+1", "__profiler_scope__": "net"}),
    node("_copy", "out", [5]),
    version=1100,
)


def test_version_0_8():
    net = sym.load_json(json.dumps(OLDEST))
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    notes = net.attr_dict()
    assert (notes["data"]["__ctx_group__"], notes["fc_weight"]["lr_mult"], notes["bn"]["__mood__"]) == (
        "one",
        "3",
        "old",
    )
    assert net.get_internals()["rows_output"].infer_shape(data=(3, 5))[1] == [(6, 1)]
    assert net.infer_shape(data=(3, 5))[1] == [(1,)]
    later = sym.load_json(json.dumps(OLDEST | {"attrs": {"mxnet_version": ["int", 905]}}))
    assert later.infer_shape(data=(3, 5))[1] == [(6,)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_later_versions(tmp_path, encoding):
    (tmp_path / "net.json").write_text(json.dumps(NEWER, indent=2), encoding, newline="\r\n")
    net = sym.load(tmp_path / "net.json")
    assert net.infer_shape_partial()[:2] == ([(0, 2, 4, 4), (2, 2, 3, 3)], [(0, 1, 4, 4)])
    (output,) = net.eval(data=nd.ones((1, 2, 4, 4)), weight=nd.ones((2, 2, 3, 3)))
    assert_close(output.asnumpy()[:, 0, 0], [[8, 10, 10, 8]] * 2)


def test_synchronised_batch_norm_loads_as_the_plain_one():
    inputs = map(variable, ["data", "gamma", "beta", "mean", "var"])
    document = graph(*inputs, node("_contrib_SyncBatchNorm", "bn", range(5), attrs={"key": "bn", "ndev": "8"}))
    assert sym.load_json(json.dumps(document)).infer_shape(data=(2, 3))[2] == [(3,), (3,)]


@given(st.none() | st.booleans() | st.floats(allow_nan=False) | st.lists(st.none() | st.integers(-(2**63), 2**63)))
def test_attributes_survive_as_text(value):
    assert literal(as_text(value), "x") == (tuple(value) if isinstance(value, list) else value)


def after_data(*nodes):
    return json.dumps(graph(variable("data"), *nodes))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(NEWER)[:-9], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "'nodes' is missing"),
        (json.dumps(NEWER | {"heads": []}), "no outputs"),
        (json.dumps(NEWER | {"heads": [[3, 2]]}), "no output 2 of node 3"),
        (after_data(node("relu", "x", [2]), node("relu", "y", [1])), r"node 1 \(x\): .* a cycle"),
        (after_data(node("relu", "x", [-1])), "no output 0 of node -1"),
        (after_data(node("relu", "x", [0, 0])), "takes the inputs data, but has 2"),
        (after_data(node("Mystery", "x", [0])), "'Mystery' is unknown"),
        (after_data(node("_setitem", "x", [0])), "'_setitem' is unknown"),
        (after_data(node("tile", "x", [0])), "reps is required"),
        (after_data(node("tile", "x", [0], attrs={"reps": 2})), "reps must be a string"),
        (after_data(node("tile", "x", [0], attrs={"reps": "(1, 1+1)"})), "reps is malformed"),
        (after_data(node("tile", "x", [0], attrs={"reps": "print('hello')"})), "reps is malformed"),
        (after_data(node("tile", "x", [0], attrs={"reps": "2", "out": "1"})), "no attribute named 'out'"),
        (after_data(node("sum", "x", [0], attrs={"keepdims": "2"})), "keepdims cannot be '2'"),
        (after_data(node("Cast", "x", [0], attrs={"dtype": "complex64"})), "complex64 is not supported"),
        (after_data(node("split", "x", [0], attrs={"num_outputs": "4000000000"})), "outputs, not 4000000000"),
        (after_data(node("Reshape", "x", [0], attrs={"shape": "(1.5,)"})), "shape must be an integer"),
        (after_data(node("RNN", "x", [0], attrs={"state_size": "1", "num_layers": "9" * 10})), "num_layers cannot"),
        (after_data(variable("x", attrs={"__shape__": "(1.5,)"})), "__shape__ cannot be"),
        (after_data(variable("x", attrs={"__dtype__": "99"})), "no supported dtype"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(MXNetError, match=f"bad.json: .*{cause}"):
        sym.load(tmp_path / "bad.json")


_TEXTS = ["", "()", "(1,", "-1", "0", "(0,0)", "1e999", "None", "True", "9" * 30, "null", "relu", "BatchNorm", "_zeros"]
_JUNK = st.sampled_from([None, True, -1, 0, 3, 2**70, 0.5, [], [[]], [[0, 0]], {}, {"a": 1}, *_TEXTS])


@st.composite
def altered(draw, document):
    """A document with a few of its values replaced or removed."""
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 2))):
        places, pending = [], [document]
        while pending:
            parent = pending.pop()
            keys = list(parent) if isinstance(parent, dict) else range(len(parent))
            places += [(parent, key) for key in keys]
            pending += [parent[key] for key in keys if isinstance(parent[key], dict | list)]
        parent, key = places[draw(st.integers(0, len(places) - 1))]
        if draw(st.integers(0, 3)):
            parent[key] = copy.deepcopy(draw(_JUNK))
        else:
            del parent[key]
    return json.dumps(document)


@settings(max_examples=settings().max_examples * 40)
@given(altered(OLDEST) | altered(NEWER) | damaged(json.dumps(NEWER).encode()))
def test_damage_gives_a_usable_symbol_or_an_error(text):
    try:
        net = sym.load_json(text)
    except MXNetError as error:
        assert str(error).startswith("the JSON text: ")
        return
    assert sym.load_json(net.tojson()).list_outputs() == net.list_outputs()
    for shape in ((2, 2, 4, 4), (0, 2, 4, 4)):
        with contextlib.suppress(MXNetError):
            net.infer_shape_partial(shape)


def test_checkpoints(tmp_path):
    net, prefix = sym.BatchNorm(sym.var("data"), name="bn"), tmp_path / "net"
    mx.model.save_checkpoint(prefix, 3, net, {"bn_beta": nd.ones(2)}, {"bn_moving_var": nd.zeros(2)})
    assert sorted(os.listdir(tmp_path)) == ["net-0003.params", "net-symbol.json"]
    loaded, args, aux = mx.model.load_checkpoint(prefix, 3)
    assert (loaded.tojson(), list(args), list(aux)) == (net.tojson(), ["bn_beta"], ["bn_moving_var"])
    nd.save(tmp_path / "net-0004.params", {"0.weight": nd.ones(1)})
    with pytest.raises(MXNetError, match=r"0004\.params: it is no checkpoint"):
        mx.model.load_params(prefix, 4)


# A folder of public checkpoints. Beside each lies PREFIX-golden.npz, with an input and MXNet's outputs out0, out1...
if CHECKPOINTS := os.environ.get("GRADLOOM_CHECKPOINTS"):

    @pytest.mark.parametrize("path", sorted(Path(CHECKPOINTS).rglob("*.params")), ids=lambda path: path.stem)
    def test_a_public_model_gives_its_expected_outputs(path):
        prefix, _, epoch = str(path.with_suffix("")).rpartition("-")
        (net, args, aux), golden = mx.model.load_checkpoint(prefix, int(epoch)), np.load(f"{prefix}-golden.npz")
        bound = net.simple_bind(cpu(), "null", data=golden["input"].shape)
        bound.copy_params_from(args, aux)
        for i, output in enumerate(bound.forward(data=golden["input"])):
            np.testing.assert_allclose(output.asnumpy(), golden[f"out{i}"], rtol=0, atol=1e-4)

    def test_every_public_file_loads():
        for path in Path(CHECKPOINTS).rglob("*.json"):
            assert sym.load_json(sym.load(path).tojson()).list_arguments()
        for path in Path(CHECKPOINTS).rglob("*.v0"):
            assert nd.load(path)
