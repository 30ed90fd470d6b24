import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn, rnn
from tests.helpers import assert_close

from .helpers import both_ways, ready, sample, stack, values

X = sample(4, 2, 3)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def network(**kwargs):
    net = nn.HybridSequential(**kwargs)
    with net.name_scope():
        net.add(rnn.GRU(3, layout="NTC"), nn.Dense(4), nn.BatchNorm(), nn.Dropout(0.5))
    return net


def trained(hybridized=False, **kwargs):
    net = ready(network(**kwargs), hybridized)
    with autograd.train_mode():
        net(X)
    return net


@pytest.mark.parametrize("start", [network, lambda: ready(network()), trained], ids=["new", "deferred", "trained"])
def test_parameters_load_into_a_block_at_any_stage(start):
    net, other = trained(), start()
    net.save_parameters("net.params")
    other.load_parameters("net.params")
    assert_close(other(X), net(X))


def test_files_that_go_by_name_load_too():
    net = trained(True, prefix="net_")
    net.export("net")
    with pytest.warns(UserWarning, match="deprecated"):
        net.save_params("stripped.params")
    for filename, other in (("net-0000.params", network(prefix="net_")), ("stripped.params", network())):
        other.load_parameters(filename)
        assert_close(other(X), net(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.beta": None}, r"missing: '2.beta'"),
        ({"9.weight": nd.ones(1)}, r"extra: '9.weight'"),
        ({"2.running_var": nd.ones(5)}, r"'2.running_var' has shape \(4,\), but the saved one has \(5,\)"),
        ({"2.running_var": nd.ones(4, dtype="float64")}, r"'2.running_var' is float32.*cast_dtype"),
    ],
)
def test_a_faulty_file_is_explained_and_changes_nothing(change, message):
    trained().save_parameters("net.params")
    nd.save("net.params", {name: x for name, x in (nd.load("net.params") | change).items() if x is not None})
    net = trained()
    before = values(net)
    with pytest.raises(ValueError, match=message):
        net.load_parameters("net.params")
    np.testing.assert_equal(values(net), before)


def test_missing_and_extra_parameters_can_be_allowed():
    layer = ready(nn.Dense(1, in_units=1))
    nd.save("part.params", {"bias": nd.array([7]), "other": nd.ones(1)})
    layer.load_parameters("part.params", allow_missing=True, ignore_extra=True)
    assert_close(layer(nd.zeros((1, 1))), [[7]])


@pytest.mark.parametrize(("source", "dtype"), [("current", np.float32), ("saved", np.float64)])
def test_dtype_source_chooses_the_dtype(source, dtype):
    ready(nn.Dense(1, in_units=1, dtype="float64")).save_parameters("wide.params")
    layer = nn.Dense(1)
    layer.load_parameters("wide.params", cast_dtype=True, dtype_source=source)
    assert layer.weight.data().dtype == layer.weight.grad().dtype == dtype


def test_a_shared_parameter_can_be_written_once():
    def tied():
        first = nn.Dense(3)
        return stack(first, nn.Dense(3, params=first.params))

    net, other, x = ready(tied()), tied(), sample(1, 3)
    net(x)
    net.save_parameters("tied.params", deduplicate=True)
    other.load_parameters("tied.params")
    assert len(nd.load("tied.params")) == 2
    assert_close(other(x), net(x))


def test_a_failed_save_leaves_the_earlier_files(monkeypatch):
    net = trained(True)
    net.save_parameters("net.params"), net.export("net")
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    net[1].bias.set_data(nd.ones(4))
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=OSError("the disk is full")))
    for save in (lambda: net.save_parameters("net.params"), lambda: net.export("net")):
        with pytest.raises(OSError, match="disk is full"):
            save()
    with pytest.raises(mx.MXNetError, match="not been initialized"):
        network().save_parameters("net.params")
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


@both_ways
def test_an_export_runs_and_trains_as_a_symbol_block(hybridized):
    net = trained(True)
    net.export("net", epoch=3)
    loaded = gluon.SymbolBlock.imports("net-symbol.json", "data", "net-0003.params")
    outer = stack(loaded)
    outer.hybridize(hybridized)
    assert_close(outer(X), net(X))
    for block in (net, outer):
        with autograd.record(train_mode=False):
            y = block(X)
        y.backward()
    assert_close(loaded.params[net[1].weight.name].grad(), net[1].weight.grad())
    assert loaded.params[net[2].running_mean.name].grad_req == "null"
    loaded.export("again")
    assert_close(gluon.SymbolBlock.imports("again-symbol.json", "data", "again-0000.params")(X), net(X))


def test_export_needs_a_graph_and_writes_the_one_for_prediction():
    block = ready(nn.HybridLambda(lambda F, x, y: x + y if autograd.is_training() else x - y), True)
    with pytest.raises(mx.MXNetError, match="call the block once"):
        block.export("block")
    with autograd.record():
        block(X, X)
    block.export("block")
    loaded = gluon.SymbolBlock.imports("block-symbol.json", ["data0", "data1"], "block-0000.params")
    assert_close(loaded(nd.array([5]), nd.array([3])), [2])


def test_save_and_load_go_by_position():
    net, other = trained(True), gluon.nn.HybridSequential()
    for name, layer in zip("abcd", network(), strict=True):
        other.register_child(layer, name)
    net.save("net")
    other.load("net")
    assert_close(other(X), net(X))
    with pytest.raises(ValueError, match="does not describe this block"):
        nn.Dense(1).load("net")


@pytest.mark.parametrize("way", ["parameters", "whole", "dictionary", "kinds"])
def test_a_shared_parameter_takes_equal_values_alone(tmp_path, way):
    def chain(is_tied):
        first = nn.Dense(1, in_units=1, use_bias=False)
        return ready(stack(first, nn.Dense(1, in_units=1, use_bias=False, params=first.params if is_tied else None)))

    def load(first, second):
        source[0].weight.set_data([[first]]), source[1].weight.set_data([[second]])
        source.save(tmp_path / "net")
        arrays, params = [layer.weight.data() for layer in source], gluon.ParameterDict()
        params.update(dict.fromkeys("ab" if way == "dictionary" else "a", tied[0].weight))
        match way:
            case "parameters":
                tied.load_parameters(tmp_path / "net-model.params")
            case "whole":
                tied.load(tmp_path / "net")
            case _:
                params.load_dict(dict(zip("ab" if way == "dictionary" else ["arg:a", "aux:a"], arrays, strict=True)))

    source, tied = chain(False), chain(True)
    load(np.nan, np.nan)
    load(5, 5)
    with pytest.raises(ValueError, match="differ"):
        load(2, 3)
    assert tied[1].weight.data().asscalar() == 5
