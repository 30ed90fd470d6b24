"""MXNet loads what we write, and we load what it writes."""

import inspect
import json

import numpy as np
import pytest

import gradloom as mx
from gradloom import nd, sym
from gradloom._support.symbols.internal_names import spelling
from tests.api.sym import control_flow
from tests.api.sym.samples import OPERATORS, as_symbol, sample_calls

ITS_DTYPES = "float32", "float64", "float16", "int8", "uint8", "int32", "int64", "bool"
ARRAYS = {dtype: np.arange(6).reshape(2, 3).astype(dtype) for dtype in ITS_DTYPES}


def test_arrays_go_both_ways(mxnet, tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    nd.save(ours, {name: nd.array(x, dtype=x.dtype) for name, x in ARRAYS.items()})
    loaded = mxnet.run("result = nd.load(ours); nd.save(theirs, result)", ours=ours, theirs=theirs)
    for name, expected in ARRAYS.items():
        np.testing.assert_array_equal(loaded[name], expected, strict=True)
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


def test_its_sparse_and_numpy_shaped_arrays_load(mxnet, tmp_path):
    matrix, path = np.float32([[0, 1], [0, 0], [2, 3]]), str(tmp_path / "x")
    for values in (matrix, matrix * 0):
        mxnet.run("nd.save(path, [nd.array(x).tostype(s) for s in ('csr', 'row_sparse')])", x=values, path=path)
        np.testing.assert_array_equal([x.asnumpy() for x in nd.load(path)], [values] * 2)
    mxnet.run("with mx.np_shape(): nd.save(path, [nd.ones(()), nd.ones((0, 2))])", path=path)
    assert [x.shape for x in nd.load(path)] == [(), (0, 2)]


def network(mx):
    """Much of what public checkpoints use."""
    F = mx.sym
    with mx.name.NameManager():
        data = (F.var("data") - 0.5) / 2
        x = F.Convolution(data, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=4, num_group=4, no_bias=True)
        x = F.LeakyReLU(F.BatchNorm(x, fix_gamma=False), act_type="prelu")
        wide = F.Deconvolution(x, kernel=(4, 4), stride=(2, 2), num_filter=4)
        near = F.UpSampling(x, scale=2, sample_type="nearest")
        smooth = F.UpSampling(x, scale=2, sample_type="bilinear", num_filter=4)
        x = F.add_n(F.Crop(wide, data, center_crop=True), near, smooth)
        left, right = F.SliceChannel(F.Pad(x, mode="edge", pad_width=(0, 0, 0, 0, 1, 1, 1, 1)), num_outputs=2)
        x = F.Pooling(F.Concat(F.maximum(left, right), 1 - left * right), kernel=(3, 3), pooling_convention="full")
        steps = F.split_v2(F.Dropout(x).reshape((0, 0, -1)).swapaxes(0, 1), (1,))[1]
        steps = F.RNN(steps, state=F.zeros((1, 0, 3)), state_size=3, num_layers=1, mode="gru")
        scores = F.FullyConnected(F.SequenceLast(steps), num_hidden=3) + F.ones((0, 3))
        return F.Group([F.SoftmaxOutput(scores, name="softmax"), F.BlockGrad(x)])


def description(mx, net):
    names = [net.list_arguments(), net.list_auxiliary_states(), net.get_internals().list_outputs()]
    return [names, [[list(shape) for shape in group] for group in net.infer_shape(data=(2, 4, 6, 6))]]


def predict(mx, prefix, data):
    net, args, aux = mx.model.load_checkpoint(prefix, 0)
    bound = net.simple_bind(mx.cpu(), "null", data=data.shape)
    bound.copy_params_from(args, aux)
    mx.model.save_checkpoint(prefix, 0, net, args, aux)
    return [y.asnumpy() for y in bound.forward(data=data)]


def test_names_and_shapes_are_mxnets(mxnet):
    source = "".join(map(inspect.getsource, (network, description)))
    theirs, text = mxnet.run(f"{source}net = network(mx)\nresult = description(mx, net), net.tojson()")
    assert description(mx, network(mx)) == description(mx, sym.load_json(text)) == theirs


def test_checkpoints_go_both_ways(mxnet, tmp_path):
    net, prefix, rng = network(mx), str(tmp_path / "net"), np.random.default_rng(0)
    bound, data = net.simple_bind(mx.cpu(), "null", data=(2, 4, 6, 6)), rng.random((2, 4, 6, 6), "float32")
    args = {name: nd.array(rng.uniform(-0.5, 0.5, x.shape)) for name, x in bound.arg_dict.items()}
    aux = {name: nd.array(rng.uniform(0.5, 1, x.shape)) for name, x in bound.aux_dict.items()}
    mx.model.save_checkpoint(prefix, 0, net, args, aux)
    expected = mxnet.apply(predict, prefix, data)  # which writes the files anew
    for found, theirs in zip(predict(mx, prefix, data), expected, strict=True):
        np.testing.assert_allclose(found, theirs, rtol=0, atol=1e-5)


# These have no counterpart among MXNet's symbols.
OURS_ALONE = ("contrib_isfinite", "contrib_isinf", "contrib_isnan", "matmul", "moveaxis")


def is_ours_alone(node):
    """Whether a node uses an option that MXNet lacks."""
    values = node.get("attrs", {}).values()
    ours = {"clip": {"None"}, "_random_randint": {"int8", "uint8"}}.get(node["op"], {"NWC"})
    return not {*ours, "int16", "uint16", "uint32", "uint64"}.isdisjoint(values)


@pytest.mark.parametrize("op", [op for op in OPERATORS if op.name not in OURS_ALONE], ids=spelling)
def test_each_operator_goes_both_ways(mxnet, op):
    for call in sample_calls(op, 6):
        net, _ = as_symbol(op, call)
        ours = json.loads(net.tojson())["nodes"][-1]
        if is_ours_alone(ours):
            continue
        script = "net = mx.sym.load_json(text); result = net.tojson(), net.list_outputs(), net.list_auxiliary_states()"
        text, outputs, states = mxnet.run(script, text=net.tojson())
        assert (outputs, states) == (net.list_outputs(), net.list_auxiliary_states())
        assert json.loads(text)["nodes"][-1]["op"] == ours["op"]
        assert sym.load_json(text).tojson() == net.tojson()


def run_symbol(mx, text, arrays):
    """A graph's outputs, and then the gradients of their sum."""
    net = mx.sym.load_json(text)
    given = {name: mx.nd.array(x) for name, x in arrays.items() if name in net.list_arguments()}
    gradients = {name: mx.nd.zeros(x.shape) for name, x in arrays.items()}
    bound = net.bind(mx.cpu(), given, {name: gradients[name] for name in given})
    outputs = bound.forward(is_train=True)
    bound.backward([mx.nd.ones_like(y) for y in outputs])
    return [x.asnumpy() for x in (*outputs, *gradients.values())]


ON_ARRAYS = """
given = [nd.array(x) for x in arrays.values()]
for x in given:
    x.attach_grad()
with mx.autograd.record():
    outputs = list(program(nd, *given))
mx.autograd.backward(outputs)
result = [y.asnumpy() for y in outputs], [x.grad.asnumpy() for x in given]
"""


@pytest.mark.parametrize("name", control_flow.PROGRAMS)
def test_loops_and_branches_go_both_ways(mxnet, name):
    """MXNet's run on arrays is the judge. Its graphs lose gradients in a while loop, and cannot branch in a foreach."""
    arrays, program = control_flow.inputs_for(), control_flow.PROGRAMS[name]
    source = f"{inspect.getsource(program)}\nprogram = {name}\n"
    outputs, gradients = mxnet.run(source + ON_ARRAYS, arrays=arrays)
    built = "result = mx.sym.Group(program(mx.sym, *map(mx.sym.var, names))).tojson()"
    theirs, ours = (
        mxnet.run(source + built, names=list(arrays)),
        sym.Group(program(sym, *map(sym.var, arrays))).tojson(),
    )
    written = mxnet.run("result = mx.sym.load_json(text).tojson()", text=ours)
    runs = [(run_symbol(mx, text, arrays), [*outputs, *gradients]) for text in (theirs, written)]
    runs += [(mxnet.apply(run_symbol, ours, arrays)[: len(outputs)], outputs)] if name != "nested" else []
    for found, expected in runs:
        for actual, wanted in zip(found, expected, strict=True):
            turns = slice(2 if name == "while_loop" and actual.shape == (6, 3) else None)  # it leaves the rest unset
            np.testing.assert_allclose(actual[turns], wanted[turns], rtol=1e-5)
