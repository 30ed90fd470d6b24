"""Linear algebra. It is ``gradloom.numpy.linalg``, but for what MXNet does otherwise."""

from typing import Any

import gradloom.numpy as xp

from ._array import adapted

cholesky, qr = adapted(xp.linalg.cholesky), adapted(xp.linalg.qr)
inv, tensorinv = adapted(xp.linalg.inv), adapted(xp.linalg.tensorinv)
det, slogdet = adapted(xp.linalg.det), adapted(xp.linalg.slogdet)
eigh, eigvalsh = adapted(xp.linalg.eigh), adapted(xp.linalg.eigvalsh)
solve, tensorsolve = adapted(xp.linalg.solve), adapted(xp.linalg.tensorsolve)
cond, matrix_rank = adapted(xp.linalg.cond), adapted(xp.linalg.matrix_rank)
matrix_power, multi_dot = adapted(xp.linalg.matrix_power), adapted(xp.linalg.multi_dot)
lstsq = adapted(xp.linalg.lstsq)


@adapted
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """A norm of vectors or matrices. The order may also be "inf" or "-inf"."""
    return xp.linalg.norm(x, float(ord) if ord in ("inf", "-inf") else ord, axis, keepdims)


@adapted
def pinv(a: Any, rcond: Any = 1e-15, hermitian: bool = False) -> Any:
    """The pseudo-inverse, without the singular values that are below ``rcond`` times the largest."""
    return xp.linalg.pinv(a, rcond, hermitian)


@adapted
def svd(a: Any) -> Any:
    """``ut``, ``s`` and ``v``, of which the last has the matrix's shape, and ``a = (ut * s) @ v``."""
    return tuple(xp.linalg.svd(a, full_matrices=False))


def _real(values: xp.ndarray) -> xp.ndarray:
    """MXNet has no complex arrays. Its results are wrong for such eigenvalues, so ours are complex then."""
    return values.real.copy() if values.dtype.kind == "c" and not values.imag.any() else values


@adapted
def eig(a: Any) -> Any:
    """The eigenvalues and the eigenvectors, as columns."""
    return tuple(map(_real, xp.linalg.eig(a)))


@adapted
def eigvals(a: Any) -> Any:
    """The eigenvalues."""
    return _real(xp.linalg.eigvals(a))


__all__ = [
    *("cholesky", "cond", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "matrix_power", "matrix_rank"),
    *("multi_dot", "norm", "pinv", "qr", "slogdet", "solve", "svd", "tensorinv", "tensorsolve"),
]
