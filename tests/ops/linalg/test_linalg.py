import numpy as np
import pytest

from gradloom import MXNetError, autograd, gluon, nd
from gradloom.nd import linalg
from gradloom.testing import check_gradients
from gradloom.testing.gradients import check_derivatives
from tests.helpers import assert_close, leaf
from tests.ops.references.linalg import matrices


def positive_definite(*shape):
    a = np.random.default_rng(0).standard_normal((*shape, shape[-1]))
    return a @ a.mT / shape[-1] + np.eye(shape[-1])


def gradient(function, values):
    x = leaf(values, dtype="float64")
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad.asnumpy()


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("op", [linalg.potrf, lambda a: linalg.potrf(a, lower=False), linalg.syevd])
def test_symmetric_factorisations_have_three_derivatives(op, size):
    check_gradients(lambda a: op(a + a.transpose((0, 2, 1))), positive_definite(2, size), order=3)


@pytest.mark.parametrize("function", [linalg.potrf, lambda a: linalg.syevd(a)[0]])
def test_symmetric_factorisations_read_the_lower_triangle_and_have_symmetric_gradients(function):
    a = positive_definite(4)
    assert_close(function(leaf(np.tril(a))), function(leaf(a)))
    assert_close(gradient(function, a), gradient(function, a).T)


@pytest.mark.parametrize("op", [linalg.det, linalg.slogdet, linalg.inverse, linalg.gelqf, linalg.potri])
def test_third_derivatives(op):
    check_gradients(op, positive_definite(3) + np.tri(3) / 3, order=3)


def test_repeated_eigenvalues_have_a_finite_gradient():
    assert_close(gradient(lambda a: linalg.syevd(a)[1], np.eye(3)), np.eye(3))


def of_spectrum(function):
    """One element of a function of a symmetric matrix."""

    def element(a):
        rows, values = linalg.syevd(a)
        return nd.dot(rows.T * function(values), rows)[0, 1]

    return element


def turned(*values):
    q = np.linalg.qr(positive_definite(len(values)))[0]
    return q * values @ q.T


@pytest.mark.parametrize("function", [nd.sqrt, nd.log])
@pytest.mark.parametrize("a", [np.eye(2), np.diag([1, 1, 2]), turned(3, 3, 7), turned(3, 3 + 1e-14, 7)])
def test_a_gradient_through_the_vectors_of_equal_eigenvalues_is_nan(a, function):
    assert np.isnan(gradient(of_spectrum(function), a)[0, 1])


def test_equal_eigenvalues_spoil_only_what_depends_on_their_vectors():
    a = turned(3, 3, 7)
    assert_close(gradient(lambda a: linalg.syevd(a)[1].log(), a), np.linalg.inv(a))
    block = gluon.nn.HybridLambda(lambda F, a: tuple(F.linalg.syevd(a)))
    block.hybridize()
    assert_close(gradient(lambda a: block(a)[1] ** 2, np.eye(3)), 2 * np.eye(3))
    assert np.isfinite(gradient(lambda a: linalg.syevd(a)[0], [np.eye(3), turned(1, 2, 3)])[1]).all()
    # In float64 alone, since float32 makes the two values equal.
    check_derivatives(lambda a: linalg.syevd(a + a.T)[0][2], turned(3, 3 + 1e-14, 7), order=1, training=True)


def test_singular_matrices_have_a_determinant_with_a_gradient():
    batch = [[[1, 2], [2, 4]], [[0, 0], [0, 0]], [[1, 2], [3, 4]], [[0, 1], [0, -5]]]
    assert_close(gradient(linalg.det, batch), [[[d, -c], [-b, a]] for (a, b), (c, d) in batch])
    assert [x.asscalar() for x in linalg.slogdet(nd.ones((2, 2)))] == [0, -np.inf]


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("rightside", [True, False])
def test_large_triangular_systems(lower, rightside):
    a, b = positive_definite(2, 203), np.random.default_rng(1).standard_normal((2, 203, 150))
    b, options = b.mT if rightside else b, (False, rightside, lower, 2.0)
    found = linalg.trsm(nd.array(a, dtype="float64"), nd.array(b, dtype="float64"), *options)
    assert_close(found, matrices.linalg_trsm(a, b, *options))
    check_gradients(lambda a, b: linalg.trsm(a, b, *options), a, b, order=1)


def test_what_is_not_read_may_be_nan():
    a, ones, nans = nd.array([[2, np.nan], [1, 1]]), nd.ones((2, 2)), nd.full((2, 2), np.nan)
    assert_close(linalg.trmm(a, ones), np.full((2, 2), 2))
    assert_close(linalg.trsm(a, ones), np.full((2, 2), 0.5))
    assert_close(linalg.gemm(ones, ones, nans, beta=0), np.full((2, 2), 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.potrf(-nd.ones((2, 2))), "linalg_potrf: .*not positive definite"),
        (lambda: linalg.inverse(nd.ones((2, 2))), "linalg_inverse: Singular"),
        (lambda: linalg.det(nd.ones((2, 3))), "not square"),
        (lambda: linalg.gelqf(nd.ones((3, 2))), "as many columns"),
        (lambda: linalg.syevd(nd.ones((2, 2), dtype="int32")), "int32 is not supported"),
        (lambda: linalg.trsm(nd.ones((2, 2)), nd.ones((3, 2))), "system of equations"),
        (lambda: linalg.gemm(nd.ones((2, 2)), nd.ones((2, 2)), nd.ones((1, 2))), "product's shape"),
        (lambda: linalg.gemm2(nd.ones((2, 2)), nd.ones((2, 2)), axis=-1), "along axis -1"),
        (lambda: linalg.extractdiag(nd.ones((2, 2)), 2), "outside"),
        (lambda: linalg.maketrian(nd.ones(4)), "do not fill a triangle"),
        (lambda: nd.khatri_rao(nd.ones((2, 2)), nd.ones((2, 1))), "one width"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(MXNetError, match=message):
        call()
