"""What earlier releases saved opens whole. These files are never written again; a new format gets a new folder.

v1/ has every kind of file. v2/ has the states of optimizers, saved at the same point of the same training.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd, recordio
from gradloom.gluon import nn
from gradloom.lr_scheduler import CosineScheduler, FactorScheduler, MultiFactorScheduler, PolyScheduler
from tests.helpers import assert_close

V1, V2 = (Path(__file__).with_name(name) for name in ("v1", "v2"))
both_versions = pytest.mark.parametrize("folder", [V1, V2], ids=["v1", "v2"])
DTYPES = "float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"
INPUT = [[1, -2], [0.5, 3]]
RECORDS = {3: b"plain", 7: b"with" + bytes.fromhex("0a23d7ce") + b"the magic number"}

# Each was saved after five steps, and expected.json has its weights after three more.
TRAINERS = {
    "adam": lambda: ("adam", "float32", {"wd": 0.1, "lr_scheduler": FactorScheduler(2, 0.5, base_lr=0.1)}),
    "sgd": lambda: ("sgd", "float32", {"momentum": 0.9, "lr_scheduler": MultiFactorScheduler([2, 6], 0.5, 0.1)}),
    "nadam": lambda: ("nadam", "float32", {"lr_scheduler": CosineScheduler(10, 0.1, warmup_steps=2)}),
    "lars": lambda: ("lars", "float32", {"momentum": 0.5, "eta": 1, "lr_scheduler": PolyScheduler(10, 0.1)}),
    "half-adam": lambda: ("adam", "float16", {}),
    "half-master": lambda: ("sgd", "float16", {"momentum": 0.9, "multi_precision": True}),
}


def expected(name):
    return json.loads((V1 / "expected.json").read_text())[name]


def network(dtype="float32"):
    net = nn.HybridSequential()
    net.add(nn.Dense(2, "tanh", in_units=2, dtype=dtype), nn.Dense(2, in_units=2, dtype=dtype))
    return net


def train(net, trainer, steps):
    """The weights in one list, after steps in which each parameter has a gradient of its own."""
    params = list(net.collect_params().values())
    for _ in range(steps):
        with autograd.record():
            heads = [param.data() * slope for param, slope in zip(params, (1, -0.5, -2, 0.25), strict=True)]
        autograd.backward(heads)
        trainer.step(1)
    return np.concatenate([param.data().asnumpy().ravel() for param in params]).tolist()


@pytest.mark.parametrize("name", ["arrays.params", "arrays.safetensors"])
def test_named_arrays(name):
    found = {key: (x.spec.dtype.name, x.asnumpy().tolist()) for key, x in nd.load(V1 / name).items()}
    matrices = {dtype: (dtype, np.array([[0, 1, 2], [3, 4, 5]], dtype).tolist()) for dtype in DTYPES}
    assert found == matrices | {"scalar": ("float32", 2.5), "empty": ("float32", [])}


def test_a_list_of_arrays():
    assert [x.asnumpy().tolist() for x in nd.load(V1 / "list.params")] == [[1.5], [[2], [3]]]


def test_a_block_in_each_of_its_forms():
    by_path, by_position = network(), network()
    by_path.load_parameters(V1 / "net.params")
    by_position.load(V1 / "net")
    exported = gluon.SymbolBlock.imports(V1 / "net-symbol.json", "data", V1 / "net-0000.params")
    for net in (by_path, by_position, exported):
        assert_close(net(nd.array(INPUT)), expected("net"))


def test_a_checkpoint():
    symbol, args, aux = mx.model.load_checkpoint(str(V1 / "checkpoint"), 1)
    executor = symbol.bind(mx.cpu(), args | {"data": nd.array(INPUT)}, aux_states=aux)
    assert_close(executor.forward()[0], expected("checkpoint"))


@both_versions
@pytest.mark.parametrize("has_settings", [False, True])
@pytest.mark.parametrize("case", TRAINERS)
def test_training_resumes(case, has_settings, folder):
    name, dtype, settings = TRAINERS[case]()
    net = network(dtype)
    net.load_parameters(folder / f"{case}.params")
    trainer = gluon.Trainer(net.collect_params(), name, {"learning_rate": 0.1, **settings} if has_settings else None)
    trainer.load_states(folder / f"{case}.states")
    assert_close(np.array(train(net, trainer, 3), dtype), expected(case))
    if schedule := TRAINERS[case]()[2].get("lr_scheduler"):
        assert_close([trainer.optimizer.lr_scheduler(t) for t in range(12)], list(map(schedule, range(12))))


@both_versions
def test_a_store_resumes(folder):
    store, weight = mx.kv.create(), nd.zeros(2)
    store.init("w", weight)
    store.set_optimizer(mx.optimizer.SGD())
    store.load_optimizer_states(folder / "store.states")  # a rate of 1, a momentum of 0.5, and one gradient of [2, -4]
    store.pushpull("w", nd.zeros(2), weight)
    assert weight.asnumpy().tolist() == [-1, 2]


def test_records():
    with recordio.MXIndexedRecordIO(V1 / "records.idx", V1 / "records.rec", "r") as reader:
        found = {key: recordio.unpack(reader.read_idx(key)) for key in reader.keys}
    assert {key: payload for key, (_, payload) in found.items()} == RECORDS
    assert [(header.id, header.label.tolist()) for header, _ in found.values()] == [(3, [3, 0.5]), (7, [7, 0.5])]
