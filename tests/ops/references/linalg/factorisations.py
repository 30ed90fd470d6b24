"""The operators call ``numpy.linalg``, so these check the defining equations or use the definitions."""

import itertools

import numpy as np

from tests.helpers import assert_close
from tests.ops.references import judge


def _identities(a):
    return np.broadcast_to(np.eye(a.shape[-2]), (*a.shape[:-1], a.shape[-2]))


@judge
def linalg_potrf(found, A, lower):
    factor = found if lower else found.mT
    assert not np.triu(factor, 1).any() and np.all(np.diagonal(factor, 0, -2, -1) > 0)
    assert_close(factor @ factor.mT, A)


def linalg_potri(A, lower):
    factor = np.tril(A if lower else A.mT)
    return np.linalg.inv(factor @ factor.mT)


@judge
def linalg_inverse(found, A):
    assert_close(found @ A.astype(found.dtype), _identities(A))


def linalg_det(A):
    rows, total = list(range(A.shape[-1])), 0
    for columns in itertools.permutations(rows):
        swaps = sum(a > b for a, b in itertools.combinations(columns, 2))
        total = total + (-1) ** swaps * A[..., rows, list(columns)].prod(-1)
    return np.atleast_1d(total)


def linalg_slogdet(A):
    return [np.sign(linalg_det(A)), np.log(np.abs(linalg_det(A)))]


@judge
def linalg_gelqf(found, A):
    q, lower = found
    assert not np.triu(lower, 1).any()
    assert_close(lower @ q, A)
    assert_close(q @ q.mT, _identities(A))


@judge
def linalg_syevd(found, A):
    rows, values = found
    assert np.all(np.diff(values) >= 0) and np.all(rows.max(-1, initial=0) >= -rows.min(-1, initial=0))
    assert_close(rows.mT * values[..., None, :] @ rows, A)
    assert_close(rows @ rows.mT, _identities(A))
