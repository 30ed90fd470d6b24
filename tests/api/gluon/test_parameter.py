import copy
import pickle

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn
from tests.helpers import assert_close

from .helpers import both_ways, ready, sample


def ones(**kwargs):
    param = gluon.Parameter("weight", shape=(2,), **kwargs)
    param.initialize("ones")
    return param


def backward(param):
    with autograd.record():
        y = param.data() * 3
    y.backward()


def test_each_context_has_a_copy_and_a_gradient():
    param, contexts = gluon.Parameter("weight", shape=(2, 3)), [mx.cpu(0), mx.cpu(1)]
    param.initialize("xavier", contexts)
    assert param.list_ctx() == [x.context for x in param.list_grad()] == contexts
    assert_close(param.data(mx.cpu(1)), param.data(mx.cpu(0)))
    with mx.cpu(1):
        assert param.grad() is param.list_grad()[1]
    with pytest.raises(mx.MXNetError, match=r"not initialized on cpu\(2\).*reset_ctx"):
        param.data(mx.cpu(2))
    before = param.data().asnumpy()
    param.reset_ctx([mx.cpu(1), mx.cpu(2), mx.cpu(3)])
    param.reset_ctx(mx.cpu(2))
    np.testing.assert_array_equal(param.data(mx.cpu(2)).asnumpy(), before)


@both_ways
def test_errors_say_what_to_do(hybridized):
    layer = nn.Dense(2, prefix="layer_")
    layer.hybridize(hybridized)
    with pytest.raises(mx.MXNetError, match=r"'layer_weight' has not been initialized. Call initialize\(\)"):
        layer(sample(1, 3))
    layer.initialize()
    with pytest.raises(gluon.DeferredInitializationError, match="Pass a batch"):
        layer.weight.data()
    assert layer(sample(1, 3)).shape == (1, 2)


def test_an_unknown_shape_needs_leave_to_wait():
    with pytest.raises(ValueError, match="cannot be initialized"):
        gluon.Parameter("weight", shape=(2, 0)).initialize()


def test_grad_req_can_change():
    param = ones(grad_req="add")
    backward(param), backward(param)
    assert_close(param.grad(), [6, 6])
    param.zero_grad()
    assert_close(param.grad(), [0, 0])
    param.grad_req = "null"
    with pytest.raises(mx.MXNetError, match="grad_req is 'null'"):
        param.grad()
    param.grad_req = "write"
    backward(param), backward(param)
    assert_close(param.grad(), [3, 3])


def test_a_second_initialize_changes_nothing_unless_forced():
    param = ones()
    with pytest.warns(UserWarning, match="force_reinit"):
        param.initialize("zeros")
    assert_close(param.data(), [1, 1])
    param.initialize("zeros", force_reinit=True)
    assert_close(param.data(), [0, 0])


def test_own_initializer_comes_before_the_blocks():
    layer = nn.Dense(1, in_units=1, bias_initializer=mx.init.Constant(2))
    layer.initialize(mx.init.Constant(5))
    assert (layer.weight.data().asscalar(), layer.bias.data().asscalar()) == (5, 2)


def test_set_data_copies_and_checks_the_shape():
    param, source = ones(), nd.array([4, 5])
    held = param.data()
    param.set_data(source)
    source[:] = 0
    assert_close(held, [4, 5])
    with pytest.raises(ValueError, match=r"shape \(2,\), but the data has \(1,\)"):
        param.set_data(nd.ones(1))


def test_set_data_settles_a_deferred_shape():
    layer = ready(nn.Dense(2))
    layer.weight.set_data(np.ones((2, 3)))
    assert_close(layer(nd.ones((1, 3))), [[3, 3]])


def test_cast_keeps_the_gradient_attached():
    param = ones()
    param.cast("float64")
    backward(param)
    assert param.grad().dtype == np.float64
    assert_close(param.grad(), [3, 3])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"])
def test_a_copy_has_its_own_gradient(clone):
    param = ones()
    twin = clone(param)
    backward(twin)
    assert_close(twin.grad(), [3, 3])
    assert_close(param.grad(), [0, 0])


@both_ways
def test_a_constant_keeps_its_value_and_has_no_gradient(hybridized):
    class Shift(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.offset = self.params.get_constant("offset", [1, 2])

        def hybrid_forward(self, F, x, offset):
            return x + offset

    block = ready(Shift(), hybridized)
    with pytest.warns(UserWarning, match="does not support grad_req"):
        block.collect_params().setattr("grad_req", "write")
    assert block.offset.grad_req == "null"
    assert_close(block(nd.ones(2)), [2, 3])
    with pytest.raises(ValueError, match="another value"):
        block.params.get_constant("offset", [1, 3])


def test_get_merges_shapes_and_refuses_conflicts():
    params = gluon.ParameterDict("net_")
    first = params.get("weight", shape=(2, 0))
    assert params.get("weight", shape=(0, 3), dtype="float32") is first is params["net_weight"]
    assert first.shape == (2, 3)
    for conflict in ({"shape": (2, 4)}, {"dtype": "float64"}, {"lr_mult": 2}):
        with pytest.raises(ValueError, match="net_weight"):
            params.get("weight", **conflict)


def test_an_unknown_storage_type_is_refused():
    with pytest.raises(ValueError, match="grad_stype must be one of"):
        gluon.Parameter("weight", grad_stype="coo")
