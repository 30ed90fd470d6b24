"""Module and its relatives. ``tests/mxnet`` compares their numbers with MXNet's."""

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, nd, sym
from tests.helpers import assert_close

X = np.random.default_rng(0).normal(size=(30, 4)).astype("float32")
Y = (X[:, 0] > X[:, 1]).astype("float32")


def network():
    return sym.SoftmaxOutput(sym.FullyConnected(sym.var("data"), num_hidden=2, name="scores"), name="softmax")


def bound(**options):
    module = mx.mod.Module(network(), **options)
    module.bind([("data", (10, 4))], [("softmax_label", (10,))])
    return module


def batches(size=10):
    return mx.io.NDArrayIter(X, Y, size)


def test_fit_learns_and_predict_drops_the_padding():
    module = mx.mod.Module(network())
    module.fit(batches(), num_epoch=30, optimizer_params={"learning_rate": 0.5})
    assert module.score(batches(), "acc")[0][1] > 0.9
    assert_close(module.predict(batches(7)), module.predict(batches()).asnumpy())


@pytest.mark.parametrize("devices", [1, 2])
def test_a_checkpoint_resumes_exactly(devices, tmp_path):
    prefix, context = str(tmp_path / "net"), [mx.cpu(i) for i in range(devices)]
    options = {"optimizer_params": {"momentum": 0.9}, "initializer": mx.init.Constant(0.1)}
    whole, first = (mx.mod.Module(network(), context=context) for _ in range(2))
    whole.fit(batches(), num_epoch=2, **options)
    first.fit(batches(), num_epoch=1, **options)
    first.save_checkpoint(prefix, 1, save_optimizer_states=True)
    second = mx.mod.Module.load(prefix, 1, load_optimizer_states=True, context=context)
    second.fit(batches(), begin_epoch=1, num_epoch=2, **options)
    assert_close(second.get_params()[0]["scores_weight"], whole.get_params()[0]["scores_weight"].asnumpy())


def test_mistakes_are_named():
    with pytest.raises(MXNetError, match="'x' is in data_names"):
        mx.mod.Module(network(), data_names=["x"])
    with pytest.raises(MXNetError, match="train on zeros"), pytest.warns(UserWarning, match="labels are named"):
        mx.mod.Module(network()).fit(mx.io.NDArrayIter(X, Y, 10, label_name="y"), num_epoch=1)
    with pytest.raises(MXNetError, match="init_params"):
        bound().forward(next(batches()))
    with pytest.raises(MXNetError, match="scores_bias"):
        bound().set_params({"scores_weight": nd.ones((2, 4))}, {})


def test_a_monitor_reports_outputs_weights_and_their_gradients():
    module, monitor = bound(), mx.mon.Monitor(1, lambda x: x.max(), "scores.*", sort=True)
    module.install_monitor(monitor)
    module.init_params(mx.init.Constant(2))
    monitor.tic()
    module.forward_backward(next(batches()))
    found = {name: float(value) for _, name, value in monitor.toc()}
    assert found["scores_weight"] == 2
    assert found["scores_output"] == pytest.approx(2 * X[:10].sum(1).max())


def test_a_loss_in_python_trains_the_module_before_it():
    scores = mx.mod.Module(sym.FullyConnected(sym.var("data"), num_hidden=1), label_names=[])
    loss = mx.mod.PythonLossModule(grad_func=lambda scores, labels: scores - labels.reshape(-1, 1))
    module = mx.mod.SequentialModule().add(scores).add(loss, take_labels=True, auto_wiring=True)
    data = mx.io.NDArrayIter(X, X[:, 0], 10)
    module.fit(data, num_epoch=40, eval_metric="mse", optimizer_params={"learning_rate": 0.3})
    np.testing.assert_allclose(module.predict(data).asnumpy(), X[:, :1], atol=1e-3)


def test_fused_and_unfused_cells_share_their_weights():
    fused, x = mx.rnn.FusedRNNCell(3, 2, "gru", prefix="rnn_"), nd.array(X[:6].reshape(2, 3, 4))
    symbols = [cell.unroll(3, sym.var("data"), merge_outputs=True)[0] for cell in (fused, fused.unfuse())]
    packed = {"rnn_parameters": nd.random.uniform(shape=symbols[0].infer_shape(data=x.shape)[0][1])}
    weights = fused.unfuse().pack_weights(fused.unpack_weights(packed))
    assert_close(symbols[1].eval(data=x, **weights)[0], symbols[0].eval(data=x, **packed)[0].asnumpy())
