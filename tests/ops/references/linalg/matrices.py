import functools

import numpy as np


def _turned(a, transpose):
    return a.mT if transpose else a


def _half(a, lower):
    return np.tril(a) if lower else np.triu(a)


def linalg_gemm2(A, B, transpose_a, transpose_b, alpha, axis):
    product = _turned(np.moveaxis(A, axis, -2), transpose_a) @ _turned(np.moveaxis(B, axis, -2), transpose_b)
    return np.moveaxis(alpha * product, -2, axis)


def linalg_gemm(A, B, C, transpose_a, transpose_b, alpha, beta, axis):
    return linalg_gemm2(A, B, transpose_a, transpose_b, alpha, axis) + beta * C


def linalg_syrk(A, transpose, alpha):
    return alpha * (A.mT @ A if transpose else A @ A.mT)


def linalg_trmm(A, B, transpose, rightside, lower, alpha):
    a = _turned(_half(A, lower), transpose)
    return alpha * (B @ a if rightside else a @ B)


def linalg_trsm(A, B, transpose, rightside, lower, alpha):
    inverse = np.linalg.inv(_turned(_half(A, lower), transpose))
    return alpha * (B @ inverse if rightside else inverse @ B)


def linalg_extractdiag(A, offset):
    return np.diagonal(A, offset, -2, -1)


def linalg_makediag(A, offset):
    size = A.shape[-1] + abs(offset)
    result = np.zeros((*A.shape[:-1], size, size))
    result[..., np.eye(size, k=offset, dtype=bool)] = A
    return result


def linalg_sumlogdiag(A):
    return np.atleast_1d(np.log(linalg_extractdiag(A, 0)).sum(-1))


def _places(size, offset, lower):
    rows, columns = np.tril_indices(size, -abs(offset))
    return (rows, columns) if offset < 0 or (lower and not offset) else (columns, rows)


def linalg_extracttrian(A, offset, lower):
    return A[..., *_places(A.shape[-1], offset, lower)]


def linalg_maketrian(A, offset, lower):
    size = next(n for n in range(A.shape[-1] + 1) if n * (n + 1) == 2 * A.shape[-1]) + abs(offset)
    result = np.zeros((*A.shape[:-1], size, size))
    result[..., *_places(size, offset, lower)] = A
    return result


def khatri_rao(*matrices):
    result = np.zeros((np.prod([len(x) for x in matrices]), matrices[0].shape[1]), matrices[0].dtype)
    for j in range(result.shape[1]):
        result[:, j] = functools.reduce(np.kron, [x[:, j] for x in matrices])
    return result
