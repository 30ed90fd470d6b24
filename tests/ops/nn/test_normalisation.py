import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd
from gradloom.testing import check_gradients
from tests.helpers import assert_close, leaf
from tests.ops.references.nn.normalisation import along, moments


def check_against_numpy(function, shape, axes, axis, offset=0.0, scale=1.0):
    """Values and all three gradients in float32."""
    rng = np.random.default_rng(0)
    x, g = (
        (rng.standard_normal(shape) * a + b).astype("float32").astype("float64") for a, b in ((scale, offset), (1, 0))
    )
    gamma, beta = rng.uniform(0.5, 2, (2, shape[axis])).astype("float32")
    arrays = [leaf(values) for values in (x, gamma, beta)]
    with autograd.record():
        y = function(*arrays)
    y.backward(nd.array(g))
    mean, variance = moments(x, axes)
    deviation, others = np.sqrt(variance + 1e-5), tuple(i for i in range(len(shape)) if i != axis)
    scores, pulled = (x - mean) / deviation, g * along(gamma, axis, x.ndim)
    d_x = pulled - pulled.mean(axes, keepdims=True) - scores * (pulled * scores).mean(axes, keepdims=True)
    assert_close(y, scores * along(gamma, axis, x.ndim) + along(beta, axis, x.ndim))
    assert_close(arrays[0].grad.asnumpy() * np.float32(scale), d_x / deviation * scale)
    assert_close(arrays[1].grad, (g * scores).sum(others))
    assert_close(arrays[2].grad, g.sum(others))


def batch_norm(x, gamma, beta, axis=1):
    return nd.BatchNorm(x, gamma, beta, nd.zeros(gamma.shape), nd.ones(gamma.shape), 1e-5, fix_gamma=False, axis=axis)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((7, 3, 61, 67), 1),
        ((1, 1, 70001), 1),
        ((517, 1031), 1),
        ((131, 37, 5, 3), 1),
        ((9, 15, 15, 13), 3),
        ((5, 99), 0),
    ],
)
def test_batch_norm_at_ragged_sizes(shape, axis):
    axes = tuple(i for i in range(len(shape)) if i != axis)
    check_against_numpy(lambda *arrays: batch_norm(*arrays, axis), shape, axes, axis)


@pytest.mark.parametrize(("shape", "axis"), [((531, 77), 1), ((3, 30011), 1), ((9001, 9), 1), ((11, 19, 23), 1)])
def test_layer_norm_at_ragged_sizes(shape, axis):
    check_against_numpy(lambda *arrays: nd.LayerNorm(*arrays, axis), shape, (axis,), axis)


def test_squares_beyond_float32_do_not_overflow():
    check_against_numpy(batch_norm, (50, 3, 70), (0, 2), 1, scale=1e25)
    check_against_numpy(nd.LayerNorm, (5, 300), (1,), 1, scale=1e25)


@pytest.mark.parametrize("shape", [(4000, 2), (2, 2, 2000)])
def test_a_large_mean_costs_the_variance_no_accuracy(shape):
    x = (np.random.default_rng(0).standard_normal(shape) + 1e5).astype("float32")
    variance = nd.ones(2)
    with autograd.train_mode():
        nd.BatchNorm(nd.array(x), nd.ones(2), nd.ones(2), nd.ones(2), variance, momentum=0)
    assert_close(variance, x.astype("float64").swapaxes(0, 1).reshape(2, -1).var(1))
    row = nd.array(x.ravel())
    assert_close(nd.LayerNorm(row, row, row, eps=0, output_mean_var=True)[2], [x.astype("float64").std()])


def test_statistics_move_once_in_each_training_forward_and_gamma_is_left_alone():
    x, gamma, beta = leaf([[1, 0], [3, 4]]), leaf([5, 5]), leaf([0, 0])
    mean, variance = leaf([10, 10], "null"), nd.ones(2)
    with autograd.record():
        y = nd.BatchNorm(x, gamma, beta, mean, variance, eps=0, momentum=0.75)
    for _ in range(2):
        assert_close(mean, [8.0, 8.0])
        assert_close(variance, [1, 1.75])
        y.backward(y.detach(), retain_graph=True)
    assert_close(y, [[-1.0, -1.0], [1.0, 1.0]])
    assert_close(gamma, [5.0, 5.0])
    assert_close(gamma.grad, [0.0, 0.0])


def test_statistics_stay_in_prediction_when_frozen_and_for_an_empty_batch():
    parameters = [nd.ones(2) for _ in range(4)]
    nd.BatchNorm(nd.zeros((3, 2)), *parameters)
    with autograd.train_mode():
        nd.BatchNorm(nd.zeros((3, 2)), *parameters, use_global_stats=True)
        nd.BatchNorm(nd.zeros((0, 2)), *parameters)
    assert_close(nd.stack(*parameters), np.ones((4, 2)))


def test_a_frozen_call_can_be_differentiated_after_the_statistics_have_moved():
    x, gamma, others = nd.array([[3], [5]]), leaf([1]), (nd.zeros(1), nd.ones(1), nd.ones(1))
    with autograd.record():
        y = nd.BatchNorm(x, gamma, *others, eps=0, fix_gamma=False, use_global_stats=True)
        nd.BatchNorm(x, gamma, *others)
    y.backward()
    assert_close(gamma.grad, [6.0])


def test_half_data_with_float32_parameters():
    x = nd.array([[1000, 2], [3000, 4]], dtype="float16")
    with autograd.train_mode():
        results = batch_norm(x, nd.ones(2), nd.zeros(2)), nd.LayerNorm(x, nd.ones(2), nd.zeros(2), axis=0)
    for y in results:
        assert y.dtype == np.float16
        assert_close(y, [[-1.0, -1.0], [1.0, 1.0]])


def test_constant_channels_give_beta_and_nan_stays_in_its_channel():
    with autograd.train_mode():
        y = batch_norm(nd.array([[0.1, 1], [0.1, np.nan], [0.1, 2]]), nd.ones(2), nd.full(2, 7))
    np.testing.assert_array_equal(y, [[7, np.nan]] * 3)


def test_third_derivatives():
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((4, 3)), *rng.standard_normal((2, 3))
    check_gradients(batch_norm, *inputs, order=3)
    check_gradients(nd.LayerNorm, *inputs, order=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, v: nd.BatchNorm(x, v, v, v, nd.ones(2)), r"BatchNorm: moving_var must have shape \(3,\)"),
        (lambda x, v: nd.BatchNorm(x, v, v, v, v, min_calib_range=0), "BatchNorm: .* no quantization"),
        (lambda x, v: nd.BatchNorm(x.astype("int32"), v, v, v, v), "BatchNorm: dtype int32"),
        (lambda x, v: nd.LayerNorm(x, v, v), r"LayerNorm: gamma must have shape \(4,\)"),
        (lambda x, v: nd.InstanceNorm(x[0], v, v), "InstanceNorm: data must have at least 3 axes"),
        (lambda x, v: nd.GroupNorm(x, v, v, 2), "GroupNorm: 3 channels cannot be divided into 2"),
        (lambda x, v: nd.L2Normalization(x, mode="row"), "L2Normalization: mode"),
        (lambda x, v: nd.LRN(x, nsize=4), "LRN: nsize must be positive and odd"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(MXNetError, match=message):
        call(nd.ones((2, 3, 4)), nd.ones(3))


HUGE = [(1e20, "float32"), (3e38, "float32"), (1e200, "float64"), (1.7e308, "float64")]


@pytest.mark.parametrize(("scale", "dtype"), [*HUGE, (1e-30, "float32"), (1e-200, "float64"), (6e4, "float16")])
def test_a_direction_does_not_depend_on_the_scale(scale, dtype):
    x = nd.array(np.array([[0.75, 1], [0, -1]]) * scale, dtype=dtype)
    assert_close(nd.L2Normalization(x, eps=0), [[0.6, 0.8], [0, -1]])


def test_a_direction_is_smooth_at_zero_and_has_a_gradient_far_from_it():
    assert_close(autograd.hessian(lambda x: nd.L2Normalization(x, eps=4).square().sum())(nd.zeros((1, 1))), [[[[0.5]]]])
    x = leaf([[3e20, 4e20]])
    with autograd.record():
        y = nd.L2Normalization(x)[0, 0]
    y.backward()
    assert_close(x.grad * 5e20, [[0.64, -0.48]])


@pytest.mark.parametrize(("scale", "dtype"), HUGE)
@pytest.mark.parametrize("layer", ["BatchNorm", "LayerNorm", "InstanceNorm", "GroupNorm"])
def test_standardising_huge_data(layer, scale, dtype):
    values = np.array([1, -1, -1, -0.5])
    x, size = leaf(values.reshape(1, 1, 4) * scale, dtype=dtype), 4 if layer == "LayerNorm" else 1
    parameters = [nd.full(size, value, dtype=dtype) for value in (1, 0, 0, 1)[: 4 if layer == "BatchNorm" else 2]]
    with autograd.record():
        y = getattr(nd, layer)(x, *parameters)
    y.backward(nd.array([[[0, 0.5, 0, 0]]], dtype=dtype))
    scores = (values - values.mean()) / values.std()
    assert_close(y[0, 0], scores)
    if scale > 1e308 and np.isnan(x.grad.asnumpy()).all():  # there is no wider float for the gradient's sums
        return
    assert_close(x.grad[0, 0] * scale, (np.eye(4)[1] - (1 + scores * scores[1]) / 4) / values.std() / 2)


def test_a_huge_deviation_is_returned():
    _, mean, deviation = nd.LayerNorm(nd.array([[1e30, 3e30]]), nd.ones(2), nd.zeros(2), output_mean_var=True)
    assert_close(nd.concat(mean, deviation), [[2e30, 1e30]])


def test_a_local_response_to_huge_data():
    x = np.array([[[3e30], [4e30]]])
    np.testing.assert_allclose(nd.LRN(nd.array(x), 3, nsize=3), x / 5e30**1.5, 1e-5)
