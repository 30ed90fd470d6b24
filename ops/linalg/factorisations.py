"""Factorisations, inverses and determinants. LAPACK computes large ones on the host; gradients are operators."""

import math
from typing import Any

import numpy as np

from gradloom.ops.codegen.loops import convert_launch
from gradloom.ops.core import Array, Call, Draw, Fixed, Spec, ops
from gradloom.ops.core.batching import over_leading_axes
from gradloom.ops.families import composite, kernel, on_host
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import reshaped

from . import elimination
from .elimination import factorisation
from .matrices import PRECISE, order_of, sample_square, transposed, triangle
from .products import product

_LEAST_GAP = 64  # between two eigenvalues that count as distinct, in rounding errors


def _square(a: Spec) -> Spec:
    order_of(a)
    return a


def _one_for_each(a: Spec) -> Spec:
    return a.like(_square(a).shape[:-2] or (1,))


def _beside(numbers: Array, matrices: Array) -> Any:
    """A number for each matrix, seen so that it broadcasts."""
    return reshaped(numbers, (*matrices.shape[:-2], 1, 1))


def _mirrored(a: Array) -> Any:
    """The symmetric matrices that have the lower triangles of these."""
    return triangle(a) + transposed(triangle(a, diagonal=False))


def _sample_symmetric(draw: Draw) -> Call:
    """The gradient is that among symmetric matrices, so moving one element at a time does not measure it."""
    a = sample_square(draw)
    a = (a + a.mT) / 2 + np.diag(np.array(draw.permutation(a.shape[-1]), a.dtype)) * 3
    return Call(Fixed(a) if draw.purpose == "gradients" else a)


def _sample_invertible(draw: Draw) -> Call:
    a = sample_square(draw)
    return Call(a[..., draw.permutation(a.shape[-1]), :])


def _cholesky_gradient(g: Array, out: Array) -> Array:
    inner = ops.linalg_trsm(out, _mirrored(product(out, g, True)), transpose=True)
    return ops.linalg_trsm(out, inner, rightside=True, alpha=0.5)


@factorisation(
    np.linalg.cholesky,
    elimination.taking_cholesky_factors,
    grad=_cholesky_gradient,
    dtypes=PRECISE,
    batch=over_leading_axes,
)
def _cholesky(a: Spec) -> Spec:
    return _square(a)


@composite(dtypes=PRECISE, sample=lambda draw: Call(*_sample_symmetric(draw).args, lower=draw.choice(True, False)))
def linalg_potrf(A: Array, lower: bool = True) -> Array:
    """The Cholesky factor of positive definite matrices: the lower triangular ``L`` with ``L @ L.T = A``.

    Only the lower triangle is read, and the gradient is symmetric. Without ``lower``, both triangles are the upper one.
    """
    order_of(A)
    return _cholesky(A) if lower else transposed(_cholesky(transposed(A)))


@composite(dtypes=PRECISE, sample=lambda draw: Call(sample_square(draw), lower=draw.choice(True, False)))
def linalg_potri(A: Array, lower: bool = True) -> Array:
    """The inverse of the matrices whose Cholesky factor is ``A``. Only one triangle is read."""
    order_of(A)
    inverse = ops.linalg_trsm(A, ops.linalg_makediag(filled(A.spec.like(A.shape[:-1]), 1)), lower=lower)
    return ops.linalg_syrk(inverse, transpose=lower)


@factorisation(
    np.linalg.inv,
    elimination.inverting,
    grad=lambda g, out: -product(product(out, g, True), out, False, True),
    dtypes=PRECISE,
    sample=_sample_invertible,
    batch=over_leading_axes,
)
def linalg_inverse(A: Spec) -> Spec:
    """The inverse of each square matrix. A singular one is an error."""
    return _square(A)


def _determinants(a: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.linalg.det(a)


def cofactor_matrices(a: Any) -> Any:
    """``det(a) * inv(a).T``, which a singular matrix has too: it comes from the singular values."""
    a = a.reshape(-1, *a.shape[-2:]).astype(np.result_type(a, np.float64)) if a.size else a
    determinants, result = _determinants(a), np.empty_like(a)
    regular = determinants != 0
    u, values, v = np.linalg.svd(a[~regular])
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[:, None, :]).prod(-1)
    with np.errstate(all="ignore"):
        result[regular] = determinants[regular][:, None, None] * np.linalg.inv(a[regular]).mT
        result[~regular] = np.sign(np.linalg.det(u @ v))[:, None, None] * np.conj((u * others[:, None, :]) @ v)
    return result


def _cofactors_gradient(g: Array, a: Array, out: Array) -> Array:
    inverse = transposed(linalg_inverse(a))
    return ops.sum(g * out, axis=(-2, -1), keepdims=True) * inverse - product(product(out, g, False, True), inverse)


@on_host(cofactor_matrices, grad=_cofactors_gradient, dtypes=PRECISE, batch=over_leading_axes)
def _cofactors(a: Spec) -> Spec:
    return a


@factorisation(
    _determinants,
    elimination.determining,
    grad=lambda g, A: _beside(g, A) * _cofactors(A),
    dtypes=PRECISE,
    sample=_sample_invertible,
    batch=over_leading_axes,
)
def linalg_det(A: Spec) -> Spec:
    """The determinant of each square matrix. Its gradient is exact at singular matrices too."""
    return _one_for_each(A)


def _signs_and_logarithms(a: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.linalg.slogdet(a)


@factorisation(
    _signs_and_logarithms,
    elimination.determining,
    grad=lambda g, A: _beside(g[1], A) * transposed(linalg_inverse(A)),
    dtypes=PRECISE,
    sample=_sample_invertible,
    outputs=2,
    batch=over_leading_axes,
)
def linalg_slogdet(A: Spec) -> list[Spec]:
    """The sign of each square matrix's determinant, and the logarithm of its absolute value."""
    return [_one_for_each(A)] * 2


def _lq_gradient(g: list[Array], out: list[Array]) -> Array:
    (to_q, to_lower), (q, lower) = g, out
    inner = _mirrored(product(lower, to_lower, True) - product(to_q, q, False, True))
    return ops.linalg_trsm(lower, to_q + product(inner, q), transpose=True)


def _sample_wide(draw: Draw) -> Call:
    a = sample_square(draw)
    return Call(np.concatenate([a, draw.array((*a.shape[:-1], draw.integer(0, 3)), -1, 1)], -1))


@on_host(
    lambda a: [factor.mT for factor in np.linalg.qr(a.mT)],
    grad=_lq_gradient,
    dtypes=PRECISE,
    sample=_sample_wide,
    outputs=2,
    batch=over_leading_axes,
)
def linalg_gelqf(A: Spec) -> list[Spec]:
    """``Q`` with orthonormal rows and a lower triangular ``L`` with ``L @ Q = A``, for matrices no taller than wide."""
    if A.ndim < 2 or A.shape[-2] > A.shape[-1]:
        raise ValueError(f"the last two axes of shape {A.shape} are not matrices with at least as many columns as rows")
    return [A, A.like((*A.shape[:-1], A.shape[-2]))]


def _eigensystems(a: Any) -> tuple[Any, Any]:
    values, columns = np.linalg.eigh(a)
    if not a.size:
        return columns, values
    rows = columns.mT
    return rows * np.sign(np.take_along_axis(rows, np.abs(rows).argmax(-1, keepdims=True), -1)), values


def _by_pairs(values: Array) -> tuple[Array, Array]:
    """Vectors seen as the rows and as the columns of matrices."""
    return reshaped(values, (*values.shape[:-1], 1, values.shape[-1])), reshaped(values, (*values.shape, 1))


def _undetermined(values: Array, to_rows: Array) -> Array:
    """The pairs of vectors whose share of the gradient is a limit that the head gradients do not tell.

    It is 0 / 0 at equal values. At values that only rounding parts it is noise, unless neither vector has a gradient.
    """
    values, is_used = values.detach(), ops.max(to_rows.detach() != 0, -1)
    (across, down), (used_across, used_down) = _by_pairs(values), _by_pairs(is_used)
    # LAPACK works in float64, to a share of the largest value; then each is rounded to its own dtype.
    largest = reshaped(ops.max(abs(values), -1), (*values.shape[:-1], 1, 1))
    noise = float(np.finfo(np.float64).eps) * largest + float(np.finfo(values.dtype).eps) * abs(across)
    is_close = abs(across - down) <= _LEAST_GAP * noise * ops.maximum(used_across, used_down)
    return triangle(is_close, diagonal=False)


def _eigenvectors_gradient(g0: Array, A: Array, out0: Array, out1: Array) -> Array:
    if not A.size:
        return g0
    across, down = _by_pairs(_eigenvalues(A, out0, out1))
    gaps = across - down
    turns = ops._keep(product(out0, g0, False, True), gaps) / (2 * gaps + (gaps == 0))
    turns = turns * ops._select(_undetermined(out1, g0), math.nan, 1)
    return product(product(out0, turns + transposed(turns), True), out0)


@on_host(_eigensystems, grad=_eigenvectors_gradient, dtypes=PRECISE, batch=over_leading_axes)
def _eigensystem(A: Spec) -> list[Spec]:
    """Only the vectors have a gradient. The values get theirs from ``_eigenvalues``."""
    return [_square(A), A.like(A.shape[:-1])]


@kernel(
    lambda A, rows, values, out: convert_launch(values, out),
    grad=(lambda g, rows: product(rows * _by_pairs(g)[1], rows, True), None, None),
    dtypes=PRECISE,
    batch=over_leading_axes,
)
def _eigenvalues(A: Spec, rows: Spec, values: Spec) -> Spec:
    """A copy of the values. It is a step of its own, so that a function of them alone never divides by their gaps."""
    return values


@composite(dtypes=PRECISE, sample=_sample_symmetric, outputs=2)
def linalg_syevd(A: Array) -> list[Array]:
    """The eigenvectors of symmetric matrices, as rows, and their eigenvalues in ascending order.

    The largest element of each vector is positive. Only the lower triangle is read, and the gradient is symmetric.
    Where eigenvalues are equal, a gradient through the vectors is NaN.
    """
    rows, values = _eigensystem(A)
    return [rows, _eigenvalues(A, rows, values)]
