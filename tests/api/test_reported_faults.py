"""Faults of layers, custom operators and files that users have met in MXNet and its peers."""

import pickle

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd, sym
from gradloom.gluon import nn
from tests.helpers import assert_close, leaf


def sample(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).uniform(0, 2, shape))


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    "make",
    [nn.BatchNorm, nn.LayerNorm, nn.PReLU, lambda: nn.Embedding(2, 3), lambda: nn.Conv1DTranspose(2, 2)],
)
def test_a_layer_adds_to_all_its_gradients(make, hybridize):
    layer, x = make(), leaf(sample(4, 2, 3), "add")
    layer.initialize()
    layer.hybridize(hybridize)
    layer.collect_params().setattr("grad_req", "add")
    seen = []
    for _ in range(2):
        with autograd.record():
            y = layer(x - 1 if make is nn.PReLU else x)
        y.backward(sample(*y.shape, seed=1))
        learned = [p for p in layer.collect_params().values() if p.grad_req != "null"]
        seen.append(nd.concat(*(g.reshape(-1) for g in (x.grad, *(p.grad() for p in learned))), dim=0).asnumpy())
    assert seen[0][x.size :].any()
    assert_close(seen[1], 2 * seen[0])


class Square(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] ** 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        if (in_data[0].asnumpy() < 0).any():
            raise KeyError("negative")
        in_grad[0][:] = 2 * in_data[0] * out_grad[0]
        out_grad[0][:] = 0


@mx.operator.register("careless_square")
class SquareProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Square()


def test_one_custom_symbol_serves_several_executors_and_shapes():
    symbol = sym.Custom(sym.var("x") + 1, op_type="careless_square") * 3
    executors = [symbol.bind(mx.cpu(), [nd.arange(size)], [nd.ones(size)], "add") for size in (3, 2)]
    for executor in executors:
        executor.forward(is_train=True)
    for executor in executors:
        executor.backward()
    assert_close(nd.concat(*(executor.grad_arrays[0] for executor in executors), dim=0), [7, 13, 19, 7, 13])


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_custom_backward_that_edits_its_head_gradient_harms_no_other(hybridize):
    block = nn.HybridLambda(lambda F, x: x * 5 + F.Custom(x, op_type="careless_square"))
    block.hybridize(hybridize)
    x, head = leaf([1, 2]), nd.ones(2)
    with autograd.record():
        y = block(x)
    y.backward(head)
    assert_close(nd.stack(x.grad, head), [[7, 9], [1, 1]])


def test_an_exception_in_a_custom_backward_leaves_the_library_usable():
    def gradient(values):
        return autograd.value_and_grad(lambda x: nd.Custom(x, op_type="careless_square").sum())(values)[1]

    with pytest.raises(KeyError, match="negative"):
        gradient([-1])
    assert not autograd.is_recording() and gradient([3]).asscalar() == 6


def test_arrays_of_any_shape_and_views_survive_a_file_and_a_pickle(tmp_path):
    whole = nd.arange(6).reshape(3, 2)
    arrays = {"scalar": nd.array(2.5), "empty": nd.zeros((0, 2)), "row": whole[1], "größe/a:b": whole, "": whole[2:]}
    nd.save(tmp_path / "arrays", arrays)
    for loaded in (nd.load(tmp_path / "arrays"), pickle.loads(pickle.dumps(arrays))):
        assert list(loaded) == list(arrays)
        for name, array in arrays.items():
            assert_close(loaded[name], array)


@pytest.mark.parametrize("optimizer", ["adam", "nadam", "sgd"])
def test_training_that_is_resumed_equals_training_that_went_on(optimizer, tmp_path):
    def start():
        net = nn.HybridSequential()
        net.add(nn.Dense(2, use_bias=False), nn.BatchNorm())
        net.initialize()
        schedule = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.1)
        return net, gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.1, "lr_scheduler": schedule})

    def train(net, trainer):
        for seed in range(3):
            with autograd.record():
                y = net(sample(4, 3, seed=seed))
            y.backward(sample(4, 2))
            trainer.step(4)
        return net(sample(4, 3))

    first, second = start(), start()
    train(*first)
    first[0].save_parameters(str(tmp_path / "net"))
    first[1].save_states(str(tmp_path / "trainer"))
    second[0].load_parameters(str(tmp_path / "net"))
    second[1].load_states(str(tmp_path / "trainer"))
    assert_close(train(*second), train(*first))
