"""Executors and CachedOp."""

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, autograd, cpu, nd, sym
from tests.helpers import assert_close, leaf

a, b = sym.var("a"), sym.var("b")


def test_bound_arrays_are_the_callers_own():
    x, y, grad = nd.array([1, 2]), leaf([3, 4]), nd.zeros(2)
    bound = (a * b).bind(cpu(), [x, y], {"a": grad})
    output = bound.outputs[0]
    view = output[:1]
    for value in (1, 5):
        x[:] = value
        assert bound.forward(is_train=True)[0] is output
        assert_close(view, [3 * value])
    bound.backward(nd.array([1, 10]))
    assert_close(grad, [3, 40])
    assert bound.grad_dict == {"a": grad, "b": None} and list(bound.output_dict) == ["_mul0_output"]
    assert x.grad is None and not y.grad.asnumpy().any()


@pytest.mark.parametrize("second", ["write", "add", "null"])
@pytest.mark.parametrize("first", ["write", "add", "null"])
def test_each_request_leaves_the_other_operand_alone(first, second):
    for requests in ([first, second], {"a": first, "b": second}):
        grads = [nd.full(2, 10), nd.full(2, 10)]
        bound = (a + b).bind(cpu(), [nd.ones(2), nd.ones(2)], grads, requests)
        bound.forward(True)
        bound.backward()
        bound.backward(nd.full(2, 2))
        for grad, request in zip(grads, (first, second), strict=True):
            assert_close(grad, [{"write": 2, "add": 13, "null": 10}[request]] * 2)


def test_an_argument_without_a_gradient_is_written_zeros():
    for net in (sym.BlockGrad(a) + b, sym.BlockGrad(a + b)):
        grads = [nd.ones(2), nd.ones(2)]
        bound = net.bind(cpu(), [nd.ones(2), nd.ones(2)], grads)
        bound.forward(True)
        bound.backward()
        assert_close(grads[0], [0, 0])


def test_trailing_losses_need_no_head_gradient():
    bound = sym.Group([a * 2, sym.MakeLoss(a)]).simple_bind(cpu(), a=(1,))
    bound.forward(True)
    bound.backward(nd.array([5]))
    assert_close(bound.grad_dict["a"], [11])
    with pytest.raises(MXNetError, match="out_grads has 1 items, for the 2"):
        sym.Group([a * 2, a]).simple_bind(cpu(), a=(1,)).backward(nd.array([5]))


def test_two_variables_of_one_name_sum_their_gradients():
    bound = (a * sym.var("a")).simple_bind(cpu(), a=(1,))
    bound.forward(True, a=np.array([3]))
    bound.backward()
    assert_close(bound.grad_dict["a"], [6])


@pytest.mark.parametrize("is_train", [False, True])
@pytest.mark.parametrize("make", [lambda: sym.Dropout(a), lambda: a * sym.random.uniform(shape=100)])
def test_backward_sees_the_forward_pass_that_ran(make, is_train):
    bound = make().simple_bind(cpu(), a=(100,))
    output = bound.forward(is_train, a=nd.ones(100))[0].asnumpy()
    bound.backward()
    assert_close(bound.grad_dict["a"], output)


def test_states_move_once_in_each_training_pass():
    bound = sym.BatchNorm(a, momentum=0.5, name="bn").simple_bind(cpu(), a=(2, 1))
    bound.forward(a=nd.array([[2], [6]]))
    bound.backward()
    assert_close(bound.aux_dict["bn_moving_mean"], [0])
    bound.forward(is_train=True)
    bound.backward()
    assert_close(bound.aux_dict["bn_moving_mean"], [2])


def test_a_failed_pass_leaves_no_stale_output():
    bound = sym.Embedding(a, input_dim=2, output_dim=1).simple_bind(cpu(), "null", a=(1,))
    bound.forward()
    output = bound.forward(a=nd.array([7]))[0]
    for _ in range(2):
        with pytest.raises(MXNetError, match="Embedding"):
            output.asnumpy()
    assert_close(bound.forward(a=nd.array([1]))[0], [[0]])


def test_shapes_that_depend_on_data():
    bound = (sym.contrib.boolean_mask(a, b) * 2).simple_bind(cpu(), {"a": "write"}, a=(3,), b=(3,))
    for mask in ([1, 0, 1], [0, 1, 0]):
        assert_close(bound.forward(True, a=nd.ones(3), b=nd.array(mask))[0], [2] * sum(mask))
        bound.backward()
        assert_close(bound.grad_dict["a"], np.multiply(mask, 2))


def test_reshape_shares_memory():
    bound = sym.FullyConnected(a, num_hidden=1, name="f").simple_bind(cpu(), a=(3, 2))
    bound.copy_params_from({"f_weight": nd.ones((1, 2)), "other": nd.ones(1)}, allow_extra_params=True)
    smaller = bound.reshape(a=(2, 2))
    assert_close(smaller.forward(a=np.ones((2, 2)))[0], [[2], [2]])
    assert_close(bound.arg_dict["a"], [[1, 1], [1, 1], [0, 0]])
    assert smaller.arg_dict["f_weight"] is bound.arg_dict["f_weight"]
    with pytest.raises(MXNetError, match="allow_up_sizing"):
        bound.reshape(a=(4, 2))
    with pytest.raises(MXNetError, match=r"f_weight would go from .* partial_shaping"):
        bound.reshape(a=(3, 1))
    assert bound.reshape(True, True, a=(4, 3)).grad_dict["f_weight"].shape == (1, 3)


def test_simple_bind_shares_what_it_is_told_to():
    net, buffer = sym.BatchNorm(a, name="bn"), {}
    first = net.simple_bind(cpu(), a=(4, 2), shared_buffer=buffer, type_dict={"a": "float64"})
    options = {"shared_exec": first, "shared_arg_names": ["bn_beta"], "type_dict": {"a": "float64"}}
    second = net.simple_bind(cpu(), a=(2, 2), shared_buffer=buffer, **options)
    assert second.aux_arrays[0] is first.aux_arrays[0] and second.grad_dict["bn_beta"] is first.grad_dict["bn_beta"]
    second.arg_dict["a"][:] = 1
    assert first.arg_dict["a"].sum().asscalar() == 4 and first.outputs[0].dtype == np.float64


def test_groups_may_name_other_cpus():
    with mx.AttrScope(ctx_group="far"):
        net = a + sym.var("c")
    bound = net.simple_bind(cpu(), group2ctx={"far": cpu(1)}, a=(1,))
    assert [x.context for x in bound.arg_arrays] == [cpu(), cpu(1)]
    assert_close(bound.forward(c=nd.ones(1))[0], [1])


def test_monitors():
    net, seen = sym.relu(a * 2, name="r"), []
    bound = net.bind(cpu(), [nd.ones(1)])
    bound.set_monitor_callback(lambda name, array: seen.append((name, array.asscalar())), monitor_all=True)
    bound.forward()
    assert seen == [("_mulscalar0_data", 1), ("_mulscalar0_output", 2), ("r_data", 2), ("r_output", 2)]
    cached = nd.CachedOp(net)
    cached._register_op_hook(lambda name, op, array: seen.append(op))
    cached(nd.ones(1))
    assert seen[4:] == ["_mul_scalar", "relu"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: (a + b).bind(cpu(), {"a": x}), "no array for b"),
        (lambda x: (a + b).bind(cpu(), [x]), "1 items, for the 2"),
        (lambda x: (a + b).bind(cpu(), [x, np.ones(2)]), "must be an NDArray"),
        (lambda x: (a + b).bind(cpu(), [x, x[:1]]), "in node _plus"),
        (lambda x: (a + b).bind(cpu(), [x, x], [x[:1], None]), "its gradient is"),
        (lambda x: (a + b).bind(cpu(), [x, x], grad_req="sum"), "not 'sum'"),
        (lambda x: (a + b).bind("cpu", [x, x]), "must be a Context"),
        (lambda x: sym.BatchNorm(a, a, a).bind(cpu(), [x]), "aux_states has no array"),
        (lambda x: sym.dot(a, b).simple_bind(cpu(), a=(2, 2)), r"shapes of b \(\) are not known"),
        (lambda x: a.bind(cpu(), [x]).forward(z=x), "no input named z"),
        (lambda x: a.bind(cpu(), [x]).forward(a=x[:1]), "see reshape"),
        (lambda x: a.bind(cpu(), [x], [x.copy()]).backward(x[:1]), "head gradient has shape"),
        (lambda x: nd.CachedOp(a + b)(x), r"2 inputs \(a, b\), but 1"),
        (lambda x: nd.CachedOp(a + b)(x, 1), "NDArray"),
        (lambda x: nd.CachedOp(a, [("fast", 1)]), "no flag 'fast'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(MXNetError, match=message):
        call(nd.ones(2))


def test_a_refused_copy_changes_nothing():
    bound = (a + b).simple_bind(cpu(), a=(2,))
    with pytest.raises(MXNetError, match="b is bound to shape"):
        bound.copy_params_from({"a": nd.ones(2), "b": nd.ones(3)})
    assert_close(bound.arg_dict["a"], [0, 0])


def test_cached_op_is_differentiable_to_any_order():
    cube, x, target = nd.CachedOp(a * a * a, [("static_alloc", True)]), leaf([2]), nd.zeros(1)
    with autograd.record():
        y = cube(x)
        for expected in (12, 12, 6):
            (y,) = autograd.grad(y, x, create_graph=True)
            assert_close(y, [expected])
    assert cube(x, out=target) is target and target.asscalar() == 8
    assert cube.describe(x)


def test_a_head_gradient_takes_its_outputs_dtype():
    executor = (sym.var("a") * 2).simple_bind(cpu(), a=(2,))
    executor.forward(is_train=True)
    executor.backward(nd.array([1, 2], dtype="float64"))
    assert executor.grad_arrays[0].asnumpy().tolist() == [2, 4]
