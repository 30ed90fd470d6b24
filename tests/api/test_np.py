"""What ``mx.np`` adds to ``gradloom.numpy``. ``tests/mxnet`` compares each function with MXNet's."""

import copy
import pickle

import numpy
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd, np, npx
from tests.helpers import assert_close


@pytest.fixture(autouse=True)
def in_numpys_style():
    npx.set_np()
    yield
    npx.reset_np()


def test_floats_are_float32_unless_an_operand_is_wider():
    whole = np.array([1, 2], dtype="int32")
    for x in (np.array([1, 2]), np.zeros(2), np.arange(2), whole / 2, np.sqrt(whole), np.random.normal(size=2)):
        assert (type(x), x.dtype) == (np.ndarray, numpy.float32)
    assert (np.ones(2, "float64") * whole).dtype == numpy.float64
    assert repr(np.array([[1, 2]])) == "array([[1., 2.]])"
    assert (int(np.array([[3]])), float(np.array([2.5]))) == (3, 2.5)


def test_contiguous_parts_are_views_and_the_rest_copies():
    x = np.zeros((2, 2))
    x[0][:] = 1
    x[:, 0][:] = 5
    x.as_nd_ndarray()[1, 1] = 2
    assert x.asnumpy().tolist() == [[1, 1], [0, 2]]
    assert x[np.array([1.0])].asnumpy().tolist() == [[0, 2]]


def test_copies_and_files_keep_the_class(tmp_path):
    x = np.array(3)
    npx.save(tmp_path / "x", {"x": x})
    for twin in (npx.load(tmp_path / "x")["x"], pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert (type(twin), twin.shape, float(twin)) == (np.ndarray, (), 3)


class Scaled(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense, self.scale = gluon.nn.Dense(2), self.params.get("scale", shape=(), init="ones")

    def hybrid_forward(self, F, x, scale):
        return F.np.tanh(self.dense(x)) * scale + x[:, :1].mean()


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_block_trains_on_a_loader_and_is_exported(hybridized, tmp_path):
    x, net, loss = np.random.normal(size=(8, 3)), Scaled(), gluon.loss.L2Loss()
    net.initialize()
    net.hybridize(hybridized)
    trainer, before = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}), loss(net(x), x[:, 1:]).sum()
    for data, label in gluon.data.DataLoader(gluon.data.ArrayDataset(x, x[:, 1:]), 8, num_workers=1):
        with autograd.record():
            losses = loss(net(data), label)
        losses.backward()
        trainer.step(8)
    assert {type(y) for y in (data, losses, net.scale.data(), net.scale.grad())} == {np.ndarray}
    assert loss(net(x), x[:, 1:]).sum() < before
    net.hybridize()
    expected = net(x)
    net.export(tmp_path / "net")
    twin = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
    assert_close(twin(x), expected.asnumpy())
    assert gluon.loss.PoissonNLLLoss()(x, x).shape == ()


class Doubled(autograd.Function):
    def forward(self, x):
        return np.concatenate([x, x])

    def backward(self, g):
        assert type(g) is np.ndarray
        return g[:2] + g[2:]


def test_autograd_takes_and_gives_these_arrays():
    x = np.array([1, 2])
    x.attach_grad()
    with autograd.record():
        (slope,) = autograd.grad((x**3).sum(), [x], create_graph=True)
        y = Doubled()(slope)
    y.backward()
    assert {type(each) for each in (slope, y, x.grad)} == {np.ndarray}
    assert_close(x.grad, [12, 24])


def test_the_switches_leave_nd_alone():
    assert type(nd.ones(2) + 1) is nd.NDArray
    with mx.np_array(False):
        param = gluon.Parameter("p", shape=2)
        param.initialize()
        assert type(param.data()) is nd.NDArray


def test_what_has_no_symbol_says_so():
    with pytest.raises(AttributeError, match=r"mx\.np\.median takes arrays alone"):
        mx.sym.np.median(mx.sym.var("x"))
