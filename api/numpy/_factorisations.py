"""LAPACK's routines as primitives, and their gradient rules, for real and complex matrices.

Some results are not unique: the vectors of equal values, the phase of a complex vector, and the basis that completes
another. A loss that depends on such a choice has no gradient, and gets NaN.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.linalg import elimination
from gradloom.ops.linalg.factorisations import cofactor_matrices

from ._array import is_complex, ndarray
from ._conversion import converted
from ._declaring import Values
from ._host import HostFunction
from ._products import conjugated

Head = ndarray | None
_LEAST_GAP = 64  # between two values that count as distinct, in rounding errors


def adjoint(a: ndarray) -> ndarray:
    """Each matrix's conjugate transpose."""
    return conjugated(a).mT


def _identity(a: ndarray) -> ndarray:
    return xp.eye(a.shape[-1], dtype=bool, device=a.device)


def _as_diagonal(values: ndarray) -> ndarray:
    return xp.where(_identity(values), values[..., None], 0)


def _diagonal(a: ndarray) -> ndarray:
    return xp.diagonal(a, 0, -2, -1)


def _or_zeros(g: Head, like: ndarray) -> ndarray:
    return xp.zeros_like(like) if g is None else g


def halved_lower(a: ndarray) -> ndarray:
    """The lower triangle, with half the real part of the diagonal."""
    return xp.where(_identity(a), a.real / 2, xp.tril(a))


def _to_lower_triangle(g: ndarray) -> ndarray:
    """The gradient of a Hermitian matrix, for the triangle from which it was read."""
    return halved_lower(g + adjoint(g))


def _unless_arbitrary(gradient: ndarray, change: ndarray, *heads: ndarray) -> ndarray:
    """NaN for each matrix whose loss changes, by more than rounding, with a choice that was free."""
    scale = sum(xp.max(abs(g.detach()), (-2, -1), keepdims=True, initial=0) for g in heads)
    largest = xp.max(abs(change.detach()), (-2, -1), keepdims=True, initial=0)
    return gradient * converted(
        xp.where(largest > scale * xp.finfo(gradient).eps ** 0.5, np.nan, 1), gradient.real.dtype
    )


def _is_used(g: ndarray) -> ndarray:
    """For each column of a head."""
    return xp.any(g != 0, -2)


def _over_gaps(turns: ndarray, gaps: ndarray, values: ndarray, is_used: ndarray) -> ndarray:
    """``turns / gaps`` off the diagonal. For equal values it is NaN, unless neither of their vectors is used."""
    sizes = abs(values.detach())
    noise = np.finfo(float).eps * xp.max(sizes, -1, keepdims=True, initial=0) + xp.finfo(values).eps * sizes
    is_close = abs(values[..., None, :] - values[..., None]).detach() <= _LEAST_GAP * noise[..., None]
    is_lost = is_close & ~_identity(turns) & (is_used[..., None] | is_used[..., None, :])
    return turns / xp.where(is_close, 1, gaps) * xp.where(is_lost, np.nan, converted(~is_close, sizes.dtype))


def _to_complement(rest: ndarray, g: ndarray, pseudo_inverse_adjoint: ndarray) -> ndarray:
    """The gradient through columns that complete a basis of a matrix's range."""
    turns = adjoint(rest) @ g
    return _unless_arbitrary(-rest @ (adjoint(g) @ pseudo_inverse_adjoint), turns - adjoint(turns), g)


def _solve_rule(g: ndarray, a: ndarray, b: ndarray, x: ndarray) -> list[ndarray]:
    to_b = xp.linalg.solve(adjoint(a), g)
    return [-to_b @ adjoint(x), to_b]


solve = HostFunction("solve", np.linalg.solve, _solve_rule, small=elimination.solving)
inv = HostFunction(
    "inv", np.linalg.inv, lambda g, a, out: -adjoint(out) @ g @ adjoint(out), small=elimination.inverting
)


def _cofactors_rule(g: ndarray, a: ndarray, out: ndarray) -> ndarray:
    inverse, cofactors = adjoint(xp.linalg.inv(a)), conjugated(out)
    return xp.sum(g * cofactors, (-2, -1), keepdims=True) * inverse - cofactors @ g.mT @ inverse


_cofactors = HostFunction("det", cofactor_matrices, _cofactors_rule)
det = HostFunction(
    "det",
    np.linalg.det,
    lambda g, a, out: g[..., None, None] * conjugated(_cofactors(a, results=[(a.shape, a.dtype)])[0]),
    small=elimination.determining,
)


def _slogdet_rule(to_sign: Head, to_size: Head, a: ndarray, sign: ndarray, size: ndarray) -> ndarray:
    g = _or_zeros(to_size, size)
    if to_sign is not None and is_complex(a):
        g = g + 1j * (conjugated(sign) * to_sign).imag
    return g[..., None, None] * adjoint(xp.linalg.inv(a))


slogdet = HostFunction("slogdet", np.linalg.slogdet, _slogdet_rule, small=elimination.determining)


def _cholesky_rule(g: ndarray, a: ndarray, lower: ndarray) -> ndarray:
    upper = adjoint(lower)
    half = xp.linalg.solve_triangular(upper, halved_lower(upper @ g))
    return _to_lower_triangle(xp.linalg.solve_triangular(upper, adjoint(half)))


cholesky = HostFunction("cholesky", np.linalg.cholesky, _cholesky_rule, small=elimination.taking_cholesky_factors)


def _eigh_rule(to_values: Head, to_vectors: Head, a: ndarray, values: ndarray, vectors: ndarray, UPLO: str) -> ndarray:
    inner = _as_diagonal(_or_zeros(to_values, values))
    if to_vectors is not None:
        turns = adjoint(vectors) @ to_vectors
        gaps = values[..., None, :] - values[..., None]
        inner = inner + _over_gaps((turns - adjoint(turns)) / 2, gaps, values, _is_used(to_vectors))
        inner = _unless_arbitrary(inner, _diagonal(turns).imag[..., None], to_vectors) if is_complex(a) else inner
    to_lower = _to_lower_triangle(vectors @ inner @ adjoint(vectors))
    return to_lower if UPLO == "L" else adjoint(to_lower)


eigh = HostFunction("eigh", np.linalg.eigh, _eigh_rule)
eigvalsh = HostFunction(
    "eigvalsh",
    np.linalg.eigvalsh,
    lambda g, a, out, UPLO: _eigh_rule(g, None, a, out, xp.linalg.eigh(a, UPLO).eigenvectors, UPLO),
)


def _eig_rule(to_values: Head, to_vectors: Head, a: ndarray, values: ndarray, vectors: ndarray) -> ndarray:
    inner, rows = _as_diagonal(_or_zeros(to_values, values)), adjoint(vectors)
    if to_vectors is not None:
        turns = rows @ to_vectors
        along, gaps = _diagonal(turns)[..., None, :], conjugated(values[..., None, :] - values[..., None])
        inner = inner + _over_gaps(turns - rows @ vectors * along.real, gaps, values, _is_used(to_vectors))
        inner = _unless_arbitrary(inner, along.imag, to_vectors)
    return xp.linalg.solve(rows, inner @ rows)


eig = HostFunction("eig", np.linalg.eig, _eig_rule)


def _svd_rule(
    to_u: Head, to_s: Head, to_vh: Head, a: ndarray, u: ndarray, s: ndarray, vh: ndarray, full_matrices: bool
) -> ndarray:
    if a.shape[-2] < a.shape[-1]:
        to_v, to_uh = (g if g is None else adjoint(g) for g in (to_vh, to_u))
        return adjoint(_svd_rule(to_v, to_s, to_uh, adjoint(a), adjoint(vh), s, adjoint(u), full_matrices))
    count, inner = s.shape[-1], _as_diagonal(_or_zeros(to_s, s))
    basis, across, down = u[..., :count], s[..., None, :], s[..., None]
    if to_u is None and to_vh is None:
        return basis @ inner @ vh
    to_basis, to_v = _or_zeros(to_u, u)[..., :count], adjoint(_or_zeros(to_vh, vh))
    left, right = adjoint(basis) @ to_basis, vh @ to_v
    turns = (left - adjoint(left)) * across + down * (right - adjoint(right))
    inner = inner + _over_gaps(turns, across * across - down * down, s, _is_used(to_basis) | _is_used(to_v))
    divisors = xp.where((across == 0) & ~_is_used(to_basis)[..., None, :], 1, across)
    if is_complex(a):
        inner = inner + 1j * _as_diagonal(_diagonal(left).imag) / divisors
        inner = _unless_arbitrary(inner, _diagonal(left + right).imag[..., None], to_basis, to_v)
    gradient = basis @ inner
    if to_u is not None and a.shape[-2] > count:
        gradient = gradient + (to_basis - basis @ left) / divisors
        if full_matrices:
            is_used = xp.any(to_u[..., count:] != 0, (-2, -1), keepdims=True)
            gradient = gradient + _to_complement(
                u[..., count:], to_u[..., count:], basis / xp.where((across == 0) & ~is_used, 1, across)
            )
    return gradient @ vh


def _singular_values_rule(g: ndarray, a: ndarray, *outputs: ndarray) -> ndarray:
    u, _, vh = xp.linalg.svd(a, full_matrices=False)
    return (u * g[..., None, :]) @ vh


svd = HostFunction("svd", np.linalg.svd, _svd_rule)
svdvals = HostFunction("svdvals", np.linalg.svdvals, _singular_values_rule)


def _qr_rule(to_q: Head, to_r: Head, a: ndarray, q: ndarray, r: ndarray, mode: str) -> ndarray:
    count, to_q, to_r = min(a.shape[-2:]), _or_zeros(to_q, q), _or_zeros(to_r, r)
    basis, square, beside = q[..., :count], r[..., :count, :count], to_r[..., :count, count:]
    to_basis = to_q[..., :count] + a[..., count:] @ adjoint(beside)
    half = halved_lower(square @ adjoint(to_r[..., :count, :count]) - adjoint(to_basis) @ basis)
    gradient = to_basis + basis @ (half + adjoint(half))
    if q.shape[-1] > count:
        gradient = gradient + _to_complement(q[..., count:], to_q[..., count:], basis)
    return xp.concatenate([adjoint(xp.linalg.solve_triangular(square, adjoint(gradient))), basis @ beside], -1)


qr = HostFunction("qr", np.linalg.qr, _qr_rule)


def _pinv_rule(g: ndarray, a: ndarray, out: ndarray, rcond: float) -> ndarray:
    """Among matrices of the same rank."""
    left, right = adjoint(g) @ out @ adjoint(out), adjoint(out) @ out @ adjoint(g)
    return -adjoint(out) @ (g @ adjoint(out)) + (left - a @ (out @ left)) + (right - right @ out @ a)


pinv = HostFunction("pinv", np.linalg.pinv, _pinv_rule)


def _least_squares(a: Values, b: Values, rcond: float) -> Any:
    x, _, rank, values = np.linalg.lstsq(a, b, rcond)
    return x, rank, values


def _lstsq_rule(
    to_x: Head, to_rank: Head, to_values: Head, a: ndarray, b: ndarray, x: ndarray, *outputs: ndarray, rcond: float
) -> list[Head]:
    to_a = xp.zeros_like(a) if to_values is None else _singular_values_rule(to_values, a)
    if to_x is None:
        return [to_a, None]
    inverse = pinv(a, results=[(a.shape[::-1], a.dtype)], rcond=rcond)[0]
    to_b = adjoint(inverse) @ to_x
    in_range = (b - a @ x) @ adjoint(inverse @ to_b) - to_b @ adjoint(x)
    return [to_a + in_range + (adjoint(inverse) @ x) @ adjoint(to_x - adjoint(a) @ to_b), to_b]


lstsq = HostFunction("lstsq", _least_squares, _lstsq_rule, stacks=False)
