"""Where factorisations are not unique, a gradient is right or NaN."""

import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp

RNG = np.random.default_rng(0)


def assert_right(f, a):
    direction = RNG.normal(size=a.shape)
    expected = (f(a + 1e-6 * direction) - f(a - 1e-6 * direction)) / 2e-6
    assert np.vdot(mx.grad(f)(a), direction).real == pytest.approx(expected, rel=1e-6, abs=1e-7)


def test_functions_of_equal_values():
    assert_right(lambda a: np.sum(np.linalg.eigh(a)[0] ** 3), np.eye(3))
    assert_right(lambda a: np.linalg.norm(a, "nuc"), np.eye(3))
    assert_right(lambda a: np.linalg.pinv(a)[0, 1], np.eye(3))


def test_vectors_of_a_distinct_value_beside_equal_ones():
    assert_right(lambda a: np.linalg.eigh(a)[1][:, -1].sum() ** 2, np.diag([1.0, 1, 3]))
    assert_right(lambda a: np.linalg.svd(a)[0][:, 0].sum() ** 2, np.diag([3.0, 0, 0, 0])[:, :3])


def test_a_null_vector_and_a_null_space():
    assert_right(lambda a: np.linalg.svd(a)[2][-1].sum() ** 2, RNG.normal(size=(3, 4)))
    assert_right(lambda a: np.sum(np.linalg.svd(a)[2][2:, 0] ** 2), RNG.normal(size=(2, 4)))


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: np.linalg.eigh(a)[1][0, 0], np.eye(2)),
        (lambda a: np.linalg.eigh(a)[1][1, 0].real, np.array([[1, 1 - 1j], [1 + 1j, 3]])),
        (lambda a: np.linalg.svd(a)[2][-1, 0] ** 2, RNG.normal(size=(2, 4))),
        (lambda a: np.linalg.qr(a, "complete")[0][0, -1] ** 2, RNG.normal(size=(4, 2))),
    ],
)
def test_a_loss_that_depends_on_a_free_choice(f, a):
    assert np.isnan(mx.grad(f)(a)).any()


def test_a_singular_matrix():
    singular = np.array([[1.0, 2], [2, 4]])
    assert_right(np.linalg.det, singular)
    assert_right(lambda a: np.linalg.det(a * (1 + 2j)).imag, singular)
    for function in (xp.linalg.inv, lambda a: xp.linalg.solve(a, [1, 1]), lambda a: xp.linalg.cholesky(-a)):
        with pytest.raises(np.linalg.LinAlgError, match="linalg"):
            function(singular)


@pytest.mark.parametrize("p", [None, -2, 1, "fro"])
def test_the_condition_of_singular_matrices(p):
    matrices = np.array([[[1.0, 2], [0, 0]], [[0, 0], [0, 0]], [[1, 2], [3, 5]]])
    np.testing.assert_allclose(xp.linalg.cond(matrices, p), np.linalg.cond(matrices, p), 1e-12)


def test_numpys_own_eig_stays_real_where_it_can():
    a = xp.array([[1.0, 2], [0, 3]])
    assert xp.linalg.eigvals(a).dtype == complex and np.linalg.eigvals(a).dtype == float
    assert_right(lambda a: np.sum(np.linalg.eig(a)[1] ** 3), np.array([[1.0, 2], [0.5, 3]]))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("size", [1, 16, 17, 75, 513])
def test_every_size_of_block_agrees_with_lapack(size, dtype):
    rng, tolerance = np.random.default_rng(size), 200 * np.finfo(dtype).eps
    a = (np.linalg.qr(rng.normal(size=(2, size, size))).Q * rng.uniform(0.9, 1.1, size)).astype(dtype)
    b, positive = rng.normal(size=(size, 70)).astype(dtype), a @ a.mT
    calls = [("solve", a, b), ("solve", a[0], a), ("inv", a), ("det", a), ("slogdet", a), ("cholesky", positive)]
    for name, *arrays in calls:
        found = getattr(xp.linalg, name)(*map(xp.asarray, arrays))
        np.testing.assert_allclose(
            found, getattr(np.linalg, name)(*arrays), tolerance, tolerance, strict=name != "slogdet"
        )
    for triangle, lower in ((np.tril(positive[0]), True), (np.triu(positive[0]), False)):
        found = xp.linalg.solve_triangular(xp.asarray(positive[0]), b, lower=lower)
        np.testing.assert_allclose(found, np.linalg.solve(triangle, b), tolerance, tolerance)
