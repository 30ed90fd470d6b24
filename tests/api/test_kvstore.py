import pytest

import gradloom as mx
from gradloom import nd


def on_two(*values):
    return [nd.full(3, value, mx.cpu(i)) for i, value in enumerate(values)]


def firsts(arrays):
    return [array.asnumpy()[0] for array in arrays]


@pytest.mark.parametrize("name", ["local", "device"])
def test_push_sums_and_pull_spreads(name):
    store, given, out = mx.kv.create(name), [on_two(1, 2), on_two(10, 20)], [on_two(0, 0), on_two(0, 0)]
    assert (store.type, store.rank, store.num_workers) == (name, 0, 1)
    store.broadcast(["a", "b"], on_two(5, 6), out)
    assert firsts(out[0] + out[1]) == [5, 5, 6, 6]
    store.push(["a", "b"], given)
    store.pull(["a", "b"], out)
    assert firsts(out[0] + out[1] + given[0]) == [3, 3, 30, 30, 1, 2]
    store.pushpull("a", given[1])
    assert firsts(given[1]) == [30, 30]


def test_an_optimizer_takes_the_sum_as_a_gradient(tmp_path):
    store, out = mx.kv.create(), on_two(0, 0)
    store.init(7, nd.ones(3))
    store.set_optimizer(mx.optimizer.SGD(momentum=0.5, learning_rate=1))
    store.push(7, on_two(1, 3))
    store.save_optimizer_states(tmp_path / "states")
    store.set_optimizer(mx.optimizer.SGD(momentum=0.5, learning_rate=1))
    store.load_optimizer_states(tmp_path / "states")
    store.pushpull(7, on_two(0, 0), out)
    assert firsts(out) == [-5, -5]


def test_a_trainer_uses_a_registered_store():
    @mx.kv.KVStoreBase.register
    class Tenfold(mx.kv.KVStoreBase):
        num_workers = 10

        def broadcast(self, key, value, out, priority=0):
            out[0][:] = 100

        def pushpull(self, key, value, out=None, priority=0):
            value[0] *= 10

    param = mx.gluon.Parameter("w", shape=(1,))
    param.initialize("zeros")
    trainer = mx.gluon.Trainer([param], "sgd", {"learning_rate": 1}, kvstore="tenfold")
    param.data().backward()
    trainer.step(1)
    assert param.data().asscalar() == 90


def test_bad_input():
    store = mx.kv.create()
    store.init("a", nd.ones(3))
    for call, message in [
        (lambda: store.init("a", nd.ones(3)), "already"),
        (lambda: store.push("b", nd.ones(3)), "call init"),
        (lambda: store.pushpull("a", nd.zeros(3), nd.ones(1)), r"shape \(3,\), not \(1,\)"),
        (lambda: store.pull(["a", "a"], [nd.ones(3)]), "2 keys"),
        (lambda: mx.kv.create("dist_async"), "no store"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    store.pull("a", out := nd.zeros(3))
    assert firsts([out]) == [1]
