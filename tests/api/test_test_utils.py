"""MXNet's helpers for tests: each must pass what is right and fail what is wrong."""

import os

import numpy as np
import pytest
from scipy import stats

import gradloom as mx
from gradloom import nd, sym
from gradloom import test_utils as utils

A, B = np.array([[1.0, 2.0], [3.0, -1.0]]), np.array([[0.5, -2.0], [1.5, 4.0]])
PRODUCT = sym.var("a") * sym.var("b")


@pytest.mark.parametrize(("dtype", "near", "far"), [("float16", 0.1, 0.2), ("float32", 1e-3, 2e-3), ("int32", 0, 1)])
def test_tolerances_are_those_of_the_narrower_dtype(dtype, near, far):
    x = nd.ones((2, 3), dtype=dtype)
    utils.assert_almost_equal(x, np.full(3, 1.0 + near))
    assert not utils.almost_equal(x, 1.0 + far) and utils.almost_equal(x, 1.0 + far, atol=1.1 * far)
    with pytest.raises(AssertionError, match=r"(?s)1 of 6.*\(1, 2\): mine = 1"):
        utils.assert_almost_equal(x, [[1, 1, 1], [1, 1, 1.0 + far]], names=("mine", "theirs"))


def test_nan_shapes_and_allowed_errors():
    x = np.array([1, np.nan])
    assert not utils.almost_equal(x, x) and utils.almost_equal(x, x, equal_nan=True)
    assert utils.same(nd.array(A), A) and not utils.same(A[:1], A[0])
    utils.assert_almost_equal_ignore_nan(x, [1, 5])
    utils.assert_almost_equal_with_err([1, 2], [1, 3], etol=0.5)
    for check in (
        lambda: utils.assert_almost_equal_with_err([1, 2], [1, 3], etol=0.4),
        lambda: utils.assert_almost_equal(A[:1], A[0], use_broadcast=False),
        lambda: utils.assert_exception(lambda: None, AssertionError),
        lambda: utils.compare_ndarray_tuple((A, (None, A)), (A, (None, B))),
    ):
        with pytest.raises(AssertionError):
            check()


def test_symbolic_forward():
    np.testing.assert_array_equal(utils.simple_forward(PRODUCT, a=A, b=B), A * B)
    (y,) = utils.check_symbolic_forward(PRODUCT, {"b": B, "a": A}, [A * B], dtype="asnumpy")
    assert y.dtype is np.float64
    with pytest.raises(AssertionError):
        utils.check_symbolic_forward(PRODUCT, [A, B], [A + B])


@pytest.mark.parametrize("grad_req", ["write", "add", {"a": "write", "b": "null"}, ["add", "write"]])
def test_symbolic_backward(grad_req):
    assert list(utils.check_symbolic_backward(PRODUCT, [A, B], [A], [A * B, A * A], grad_req=grad_req)) == ["a", "b"]
    with pytest.raises(AssertionError, match="gradient of a"):
        utils.check_symbolic_backward(PRODUCT, [A, B], [A], {"a": B}, grad_req=grad_req)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numeric_gradient_with_states_and_random_numbers(dtype):
    net = sym.Dropout(sym.BatchNorm(sym.var("x"), fix_gamma=False, name="n"))
    location, states = [np.r_[A, B], A[0], B[0]], [np.zeros(2), np.ones(2)]
    mx.random.seed(1)
    following = nd.random.uniform().asscalar()
    mx.random.seed(1)
    utils.check_numeric_gradient(net, location, states, dtype=dtype, grad_nodes={"x": "add", "n_gamma": "write"})
    assert nd.random.uniform().asscalar() == following
    blocked = sym.BlockGrad(sym.var("a")) * sym.var("b")
    utils.check_numeric_gradient(blocked, [A, B], grad_nodes=["b"], dtype=dtype)
    with pytest.raises(AssertionError, match="gradient of a"):
        utils.check_numeric_gradient(blocked, [A, B], dtype=dtype)


def test_numeric_grad_of_an_executor():
    found = utils.numeric_grad(PRODUCT.simple_bind(mx.cpu(), a=(2, 2), b=(2, 2)), {"a": A, "b": B}, eps=0.01)
    utils.assert_almost_equal(found["a"], B)


def test_consistency():
    contexts = [{"ctx": mx.cpu(), "a": (2, 2), "type_dict": {"a": dtype}} for dtype in ("float32", "float64")]
    a = sym.var("a")
    assert utils.check_consistency(a * a, contexts)["a"].dtype is np.float64
    with pytest.raises(AssertionError, match="a in context 0"):
        utils.check_consistency([a * sym.BlockGrad(a), a * a], contexts)
    assert utils.same_symbol_structure(a * a, a * a) and not utils.same_symbol_structure(a * a, a + a)


def test_optimizers_are_compared():
    def sgd(momentum, lr=0.1):
        return mx.optimizer.SGD(momentum=momentum, learning_rate=lr)

    utils.compare_optimizer(sgd(0.9), sgd(0.9), (30,), "float32")
    with pytest.raises(AssertionError):
        utils.compare_optimizer(sgd(0.9), sgd(0.9, 0.2), (30,), "float32")


def test_generators_are_verified():
    rng, (buckets, probs) = np.random.default_rng(0), utils.gen_buckets_probs_with_ppf(stats.norm.ppf, 5)
    utils.verify_generator(rng.standard_normal, buckets, probs, 10_000)
    assert utils.mean_check(rng.standard_normal, 0, 1, 10_000) and not utils.var_check(rng.standard_normal, 2, 10_000)
    with pytest.raises(AssertionError):
        utils.verify_generator(lambda n: rng.integers(2, size=n), [0, 1], [0.4, 0.6], 10_000)


def test_makers_of_arrays():
    assert {utils.rand_shape_3d(1, 1, 2) for _ in range(99)} == {(1, 1, 1), (1, 1, 2)}
    assert utils.rand_ndarray((2, 3), dtype="float16").dtype is np.float16
    assert [x.shape for x in utils.random_arrays((), (2,))] == [(), (2,)]
    assert utils.create_2d_tensor(2, 2).asnumpy().tolist() == [[0, 0], [1, 1]]
    assert utils.np_reduce(np.ones((2, 3, 4)), (-1, 0), True, np.sum).tolist() == [[[8], [8], [8]]]
    assert utils.collapse_sum_like(np.ones((2, 3, 4)), (3, 1)).tolist() == [[8], [8], [8]]
    assert utils.rand_ndarray((2, 3), "csr", 1).data.shape == (6,)
    assert utils.create_sparse_array((4, 1), "row_sparse", 2, [3, 1]).asnumpy().tolist() == [[0], [2], [0], [2]]


def test_same_array_leaves_its_arguments_alone():
    x = nd.array(A / 3)
    assert utils.same_array(x, x.reshape(2, 2)) and not utils.same_array(x, x.copy())
    assert utils.same(x, (A / 3).astype("float32"))


def test_scopes_and_retries():
    with mx.cpu(1), utils.environment("GRADLOOM_TEST", "1"):
        utils.set_default_context(mx.cpu(2))
        assert (nd.ones(1).context, os.environ["GRADLOOM_TEST"]) == (mx.cpu(2), "1")
    assert utils.default_context().device_id == 0 and "GRADLOOM_TEST" not in os.environ
    tries = iter([1, 1, 0, 1, 1, 1])
    flaky = utils.retry(3)(lambda: utils.assert_allclose(next(tries), 0))
    flaky()
    with pytest.raises(AssertionError):
        flaky()
