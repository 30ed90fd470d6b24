import json

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd, sym
from tests.helpers import assert_close, leaf

from .control_flow import PROGRAMS, inputs_for


def outcome(function):
    arrays = {name: leaf(values) for name, values in inputs_for().items()}
    with autograd.record():
        outputs = function(arrays)
        loss = nd.add_n(*[(y * y).sum() for y in outputs])
    loss.backward()
    return [*outputs, *(x.grad for x in arrays.values())]


def as_symbol(name):
    return sym.Group(PROGRAMS[name](sym, *map(sym.var, inputs_for())))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loaded_symbol_equals_the_program_on_arrays(name):
    text = as_symbol(name).tojson()
    net, arrays = sym.load_json(text), inputs_for()
    operator, expected = nd.CachedOp(net), outcome(lambda named: PROGRAMS[name](nd, *named.values()))
    assert net.tojson() == text
    for actual, wanted in zip(
        outcome(lambda named: operator(*map(named.get, net.list_inputs()))), expected, strict=True
    ):
        assert_close(actual, wanted.asnumpy())
    given = {key: arrays[key] for key in net.list_inputs()}
    assert "body:" in operator.describe(*map(nd.array, given.values()))
    assert net.infer_shape(**{key: x.shape for key, x in given.items()})[1] == [y.shape for y in expected[: len(net)]]
    assert set(net.infer_type(**dict.fromkeys(given, "float64"))[1]) == {np.float64}


class Recurrent(gluon.HybridBlock):
    def __init__(self, rate):
        super().__init__()
        with self.name_scope():
            self.cell, self.norm, self.drop = gluon.rnn.GRUCell(4), gluon.nn.BatchNorm(), gluon.nn.Dropout(rate)

    def hybrid_forward(self, F, data):
        def turn(x, states):
            y, states = self.cell(self.drop(x), states)
            return self.norm(y), states

        return F.contrib.foreach(turn, data, self.cell.begin_state(2, F.zeros))[0]


@pytest.mark.parametrize("rate", [0, 0.5])
def test_a_block_is_hybridized_exported_and_imported(rate, tmp_path):
    def run(is_hybrid):
        mx.random.seed(0)
        net = Recurrent(rate)
        net.initialize()
        net.hybridize(is_hybrid)
        with autograd.record():
            y = net(data) ** 3
        y.backward()
        params = net.collect_params().values()
        return net, [y, *(p.data() if p.grad_req == "null" else p.grad() for p in params)]

    data = nd.array(np.random.default_rng(0).normal(size=(5, 2, 3)))
    (eager, expected), (net, found) = run(False), run(True)
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual.asnumpy(), wanted.asnumpy(), 1e-3, 1e-4)
    net.export(str(tmp_path / "net"))
    loaded = gluon.SymbolBlock.imports(str(tmp_path / "net-symbol.json"), ["data"], str(tmp_path / "net-0000.params"))
    assert_close(loaded(data), eager(data).asnumpy())
    assert len(sym.load(str(tmp_path / "net-symbol.json")).list_auxiliary_states()) == 2


def test_a_loop_that_never_turns_gives_zeros():
    outputs, _ = sym.contrib.while_loop(
        lambda x: x < 0, lambda x: (x + sym.random.uniform(shape=1), x), sym.var("x"), 2
    )
    assert outputs.eval(x=nd.ones(1))[0].asnumpy().tolist() == [[0], [0]]


@pytest.mark.parametrize(
    ("attribute", "text"),
    [
        ("in_data_locs", "[9]"),
        ("in_state_locs", "[]"),
        ("num_outputs", "7"),
        ("num_out_data", "-1"),
        ("remain_locs", "x"),
    ],
)
def test_a_file_whose_wiring_is_wrong_is_refused(attribute, text):
    graph = json.loads(as_symbol("foreach").tojson())
    next(node for node in graph["nodes"] if node["op"] == "_foreach")["attrs"][attribute] = text
    with pytest.raises(ValueError, match="_foreach"):
        sym.load_json(json.dumps(graph))
