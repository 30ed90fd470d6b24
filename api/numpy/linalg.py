"""Linear algebra on the matrices in an array's last two axes, real or complex, with gradients of any order."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

import gradloom.numpy as xp
from gradloom.ops.core import Call, ops
from gradloom.ops.core.spec import as_axes, as_int, one_of

from . import _factorisations as lapack
from ._array import ArrayLike, Axes, copied, is_complex, ndarray, stored, wrap
from ._conversion import DTypeLike, common, converted, inexact, into, operand
from ._declaring import BLOCK, MATRIX, OURS, SQUARE, SQUARES, TALL, VECTOR, WIDE, Numbers, function
from ._factorisations import adjoint
from ._products import matmul, tensordot, vecdot
from ._reductions import axes_of, shape_after
from ._views import matrix_transpose

__all__ = [
    *("LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv"),
    *("lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm"),
    *("outer", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensordot", "tensorinv"),
    *("tensorsolve", "trace", "vecdot", "vector_norm"),
]
OURS.update({getattr(np.linalg, each.__name__): each for each in (matmul, matrix_transpose, tensordot, vecdot)})

_THREE, _COLUMNS = Numbers((3,)), Numbers((3, 2))
_TURNING = Numbers((3, 3), -1, 1, lambda a: a + np.array([[0, -6, 0], [6, 0, 0], [0, 0, 5]]).astype(a.dtype))
_CUBE = Numbers((4, 4), -1, 1, lambda a: SQUARE.form(a).reshape(4, 2, 2))  # type: ignore[misc]


class EigResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class QRResult(NamedTuple):
    Q: ndarray
    R: ndarray


class SlogdetResult(NamedTuple):
    sign: ndarray
    logabsdet: ndarray


class SVDResult(NamedTuple):
    U: ndarray
    S: ndarray
    Vh: ndarray


def _past_float16(a: ArrayLike) -> ndarray:
    x = operand(a)
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _matrices(a: ArrayLike) -> ndarray:
    x = inexact(a)
    if x.ndim < 2:
        raise LinAlgError(f"an array of shape {x.shape} holds no matrices")
    if x.dtype == np.float16:
        raise TypeError("dtype float16 is not supported; convert it to float32")
    return x


def _squares(a: ArrayLike) -> ndarray:
    x = _matrices(a)
    if x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"the last two axes of shape {x.shape} are not square matrices")
    return x


def _real_dtype(x: ndarray) -> np.dtype[Any]:
    return np.finfo(x.dtype).dtype


def _system(a: ArrayLike, b: ArrayLike) -> tuple[ndarray, ndarray, tuple[int, ...]]:
    """Square matrices, their right-hand sides as columns, and the shape of the solutions."""
    x, y = common(_squares(a), inexact(b))
    y = y[:, None] if y.ndim == 1 else y
    if y.ndim < 2 or y.shape[-2] != x.shape[-1]:
        raise ValueError(f"shapes {x.shape} and {np.shape(b)} do not make a system of equations")
    return x, y, np.broadcast_shapes(x.shape[:-2], y.shape[:-2]) + y.shape[-2:]


@function(Call(SQUARE, _THREE), Call(SQUARES, _COLUMNS), Call(SQUARE, BLOCK), Call(SQUARES, _THREE))
def solve(a: ArrayLike, b: ArrayLike) -> ndarray:
    """``x`` with ``a @ x == b``, for one vector or for the columns of matrices. A singular ``a`` is an error."""
    x, y, shape = _system(a, b)
    (found,) = lapack.solve(x, y, results=[(shape, x.dtype)])
    return found[..., 0] if np.ndim(b) == 1 else found


@function(Call(SQUARE, _THREE), Call(SQUARE, _COLUMNS, "C", True), Call(SQUARE, MATRIX, 1, unit_diagonal=True))
def solve_triangular(
    a: ArrayLike, b: ArrayLike, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> ndarray:
    """``solve`` with one triangle of ``a``, which may be transposed ("T") or also conjugated ("C"), as in SciPy."""
    x, y, shape = _system(_past_float16(a), b)
    if one_of(trans, "trans", 0, 1, 2, "N", "T", "C") not in (0, "N"):
        x, lower = x.mT if trans in (1, "T") else adjoint(x), not lower
    x = xp.where(xp.eye(x.shape[-1], dtype=bool, device=x.device), 1, x) if unit_diagonal else x
    if is_complex(x):
        return solve(xp.tril(x) if lower else xp.triu(x), b)
    systems = stored(xp.broadcast_to(x, shape[:-2] + x.shape[-2:])), stored(xp.broadcast_to(y, shape))
    found = wrap(ops.linalg_trsm(*systems, lower=bool(lower)))
    return found[..., 0] if np.ndim(b) == 1 else found


@function(Call(SQUARE), Call(SQUARES))
def inv(a: ArrayLike) -> ndarray:
    """The inverse of each matrix. A singular one is an error."""
    x = _squares(a)
    return lapack.inv(x, results=[(x.shape, x.dtype)])[0]


@function(Call(SQUARE), Call(SQUARES))
def det(a: ArrayLike) -> ndarray:
    """The determinant of each matrix. Its gradient is exact at singular ones too."""
    x = _squares(a)
    return lapack.det(x, results=[(x.shape[:-2], x.dtype)])[0]


@function(Call(SQUARE), Call(SQUARES))
def slogdet(a: ArrayLike) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its absolute value."""
    x = _squares(a)
    return SlogdetResult(*lapack.slogdet(x, results=[(x.shape[:-2], x.dtype), (x.shape[:-2], _real_dtype(x))]))


@function(Call(SQUARES), Call(SQUARE, upper=True))
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> ndarray:
    """The lower triangular ``L`` with ``L @ L.conj().T == a``. Only that triangle is read, and has a gradient."""
    x = _squares(a)
    return adjoint(cholesky(adjoint(x))) if upper else lapack.cholesky(x, results=[(x.shape, x.dtype)])[0]


@function(Call(SQUARES), Call(SQUARE, "U"), has_free_signs=True)
def eigh(a: ArrayLike, UPLO: str = "L") -> EigResult:
    """The ascending eigenvalues of Hermitian matrices, and the vectors as columns. One triangle is read."""
    x = _squares(a)
    return EigResult(*lapack.eigh(x, results=[(x.shape[:-1], _real_dtype(x)), (x.shape, x.dtype)], UPLO=UPLO.upper()))


@function(Call(SQUARES), Call(SQUARE, "U"))
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> ndarray:
    """The eigenvalues alone."""
    x = _squares(a)
    return lapack.eigvalsh(x, results=[(x.shape[:-1], _real_dtype(x))], UPLO=UPLO.upper())[0]


@function(Call(_TURNING), has_free_signs=True)
def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues of any square matrices, and the vectors as columns. They are always complex."""
    x = _squares(a)
    dtype = np.result_type(x.dtype, 1j)
    return EigResult(*lapack.eig(x, results=[(x.shape[:-1], dtype), (x.shape, dtype)]))


@function(Call(_TURNING))
def eigvals(a: ArrayLike) -> ndarray:
    """The eigenvalues alone."""
    return eig(a).eigenvalues


def _numpys_eig(a: ArrayLike) -> EigResult:
    """NumPy's own function gives real results where it can, and so it does for our arrays."""
    values, vectors = found = eig(a)
    is_real = not is_complex(operand(a)) and not xp.any(values.imag != 0)
    return EigResult(values.real, vectors.real) if is_real else found


OURS.update({np.linalg.eig: _numpys_eig, np.linalg.eigvals: lambda a: _numpys_eig(a).eigenvalues})


def _mirrored(x: ndarray) -> ndarray:
    return (half := lapack.halved_lower(x)) + adjoint(half)


@function(Call(SQUARE), Call(TALL), Call(WIDE, False), Call(WIDE), Call(TALL, compute_uv=False), has_free_signs=True)
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> SVDResult:
    """``U``, the descending singular values and ``Vh``. Without ``full_matrices``, just the vectors of those."""
    x = _mirrored(_squares(a)) if hermitian else _matrices(a)
    if not compute_uv:
        return svdvals(x)  # type: ignore[return-value]
    (*batch, rows, columns), count = x.shape, min(x.shape[-2:])
    left, right = (rows, columns) if full_matrices else (count, count)
    results = ((*batch, rows, left), x.dtype), ((*batch, count), _real_dtype(x)), ((*batch, right, columns), x.dtype)
    return SVDResult(*lapack.svd(x, results=results, full_matrices=bool(full_matrices)))


@function(Call(TALL), Call(WIDE))
def svdvals(x: ArrayLike, /) -> ndarray:
    """The singular values alone."""
    a = _matrices(x)
    return lapack.svdvals(a, results=[((*a.shape[:-2], min(a.shape[-2:])), _real_dtype(a))])[0]


@function(Call(SQUARE), Call(TALL), Call(WIDE), Call(TALL, "r"), Call(TALL, "complete"), has_free_signs=True)
def qr(a: ArrayLike, mode: str = "reduced") -> QRResult:
    """Orthonormal columns ``Q`` and an upper triangular ``R``. "complete" makes ``Q`` square, and "r" leaves it out."""
    x = _matrices(a)
    if one_of(mode, "mode", "reduced", "complete", "r") == "r":
        return qr(x).R  # type: ignore[return-value]
    *batch, rows, columns = x.shape
    count = rows if mode == "complete" else min(rows, columns)
    return QRResult(
        *lapack.qr(x, results=[((*batch, rows, count), x.dtype), ((*batch, count, columns), x.dtype)], mode=mode)
    )


def _is_rounding(cutoff: Any, x: ndarray) -> bool:
    """Whether the singular values below a share of the largest are as good as zero."""
    return not np.ndim(cutoff) and bool(cutoff <= xp.finfo(x).eps ** 0.5)


@function(Call(TALL), Call(WIDE), Call(SQUARE, 0.5), Call(SQUARE, hermitian=True))
def pinv(
    a: ArrayLike, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | None = 1e-15
) -> ndarray:
    """The pseudo-inverse. Singular values up to a share ``rcond`` or ``rtol`` of the largest count as zero."""
    x = _mirrored(_squares(a)) if hermitian else _matrices(a)
    cutoff: Any = rcond if rcond is not None else rtol if rtol is not None else max(x.shape[-2:]) * xp.finfo(x).eps
    if _is_rounding(cutoff, x):
        return lapack.pinv(x, results=[(x.mT.shape, x.dtype)], rcond=float(cutoff))[0]
    u, s, vh = svd(x, False)
    is_kept = s > operand(cutoff)[..., None] * s[..., :1]
    return adjoint(vh) @ (adjoint(u) * (is_kept / xp.where(is_kept, s, 1))[..., None])


@function(
    Call(TALL, VECTOR),
    Call(TALL, Numbers((4, 2))),
    Call(Numbers((3, 4), -1, 1, SQUARE.form), _THREE),
    Call(SQUARE, _THREE, 0.5),
)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """The shortest ``x`` that brings ``a @ x`` nearest to ``b``; the squared residuals, rank and singular values."""
    x, y = common(_matrices(a), inexact(b))
    columns = y[:, None] if y.ndim == 1 else y
    if x.ndim != 2 or columns.ndim != 2 or len(x) != len(y):
        raise LinAlgError(f"shapes {x.shape} and {y.shape} do not make a system of equations")
    cutoff = max(x.shape) * xp.finfo(x).eps if rcond is None else xp.finfo(x).eps if rcond < 0 else float(rcond)
    results = ((x.shape[1], columns.shape[1]), x.dtype), ((), np.dtype("int32")), ((min(x.shape),), _real_dtype(x))
    solution, rank, values = lapack.lstsq(x, columns, results=results, rcond=cutoff)
    solution = solution if _is_rounding(cutoff, x) else pinv(x, cutoff) @ columns
    errors = columns - x @ solution if len(x) > x.shape[1] and rank == x.shape[1] else columns[:, :0]
    return solution[:, 0] if y.ndim == 1 else solution, vecdot(errors, errors, axis=0).real, rank, values


@function(Call(WIDE), Call(np.ones((3, 3))), Call(VECTOR), Call(SQUARE, rtol=0.5))
def matrix_rank(
    A: ArrayLike, tol: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | None = None
) -> ndarray:
    """How many singular values exceed ``tol``, or a share ``rtol`` of the largest."""
    if np.ndim(A) < 2:
        return converted(xp.any(A), np.dtype(int))
    x = _matrices(A).detach()
    values = svdvals(_mirrored(x) if hermitian else x)
    share = operand(max(x.shape[-2:]) * xp.finfo(x).eps if rtol is None else rtol)[..., None]
    return xp.count_nonzero(values > (values[..., :1] * share if tol is None else operand(tol)[..., None]), -1)


@function(Call(SQUARE, 3), Call(SQUARES, 0), Call(SQUARE, -2), Call(SQUARE, 1))
def matrix_power(a: ArrayLike, n: int) -> ndarray:
    """Each matrix to a whole power."""
    shape, exponent = _squares(_past_float16(a)).shape, abs(as_int(n, "n"))
    square, factors = operand(a) if n >= 0 else inv(a), []
    if not exponent:
        return copied(xp.broadcast_to(xp.eye(shape[-1], dtype=square.dtype, device=square.device), shape))
    for bit in range(exponent.bit_length()):
        square = square @ square if bit else square
        factors += [square] * (exponent >> bit & 1)
    return functools.reduce(matmul, factors)


@function(Call([VECTOR, TALL, MATRIX, VECTOR]), Call([MATRIX, TALL]))
def multi_dot(arrays: Sequence[ArrayLike], *, out: ndarray | None = None) -> ndarray:
    """The product of several matrices, in a cheap order. The first and the last may be vectors."""
    factors = list(map(operand, arrays))
    if len(factors) < 2:
        raise ValueError("it needs at least two arrays")
    while len(factors) > 1:
        i = min(range(len(factors) - 1), key=lambda i: math.prod(factors[i].shape[:-1] + factors[i + 1].shape[1:]))
        factors[i : i + 2] = [xp.dot(*factors[i : i + 2])]
    return into(out, factors[0])


@function(Call(_CUBE, 1))
def tensorinv(a: ArrayLike, ind: int = 2) -> ndarray:
    """The inverse for ``tensordot`` over ``ind`` axes."""
    x = operand(a)
    return inv(x.reshape(math.prod(x.shape[:ind]), -1)).reshape(x.shape[ind:] + x.shape[:ind])


@function(Call(_CUBE, VECTOR), Call(_CUBE, VECTOR, [1]))
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Axes = None) -> ndarray:
    """``x`` with ``tensordot(a, x, x.ndim) == b``, after some axes of ``a`` have been moved to the end."""
    x, y = operand(a), operand(b)
    moved = as_axes(() if axes is None else axes, x.ndim)
    x = xp.moveaxis(x, moved, range(-len(moved), 0))
    return solve(x.reshape(y.size, -1), y.reshape(-1)).reshape(x.shape[y.ndim :])


@function(
    *[Call(BLOCK, axis=(0, 2), ord=order) for order in (2, 1, 0, 3, -1.5, np.inf, -np.inf)], Call(MATRIX, keepdims=True)
)
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> ndarray:
    """``sum(abs(x) ** ord) ** (1 / ord)`` over some axes, or over all. At zero, the gradient of a length is 0."""
    a = inexact(x)
    axes = axes_of(a, axis)
    if ord == 2:
        shape, all_axes = shape_after(a, axes, keepdims), axes + (a.ndim,) * is_complex(a)
        return wrap(ops._euclidean_length(stored(a), axes=all_axes, shape=shape, dtype=_real_dtype(a)))
    if isinstance(ord, str):
        raise ValueError(f"ord {ord!r} is for matrices")
    if math.isinf(ord):
        return (
            xp.max(abs(a), axes, None, keepdims, None if a.size else 0)
            if ord > 0
            else xp.min(abs(a), axes, None, keepdims)
        )
    if ord in (0, 1):
        return xp.sum(abs(a) if ord else a != 0, axes, _real_dtype(a), None, keepdims)
    return xp.sum(abs(a) ** float(ord), axes, None, None, keepdims) ** (1 / float(ord))


_MATRIX_NORMS = "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf


@function(*[Call(WIDE, ord=order) for order in _MATRIX_NORMS], Call(TALL, keepdims=True))
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> ndarray:
    """The Frobenius or nuclear norm, or the largest or least column sum (1), singular value (2) or row sum (inf)."""
    a = inexact(x)
    if one_of(ord, "ord", *_MATRIX_NORMS) == "fro":
        return vector_norm(a, axis=(-2, -1), keepdims=keepdims)
    sizes = svdvals(a) if ord in ("nuc", 2, -2) else xp.sum(abs(a), -2 if ord in (1, -1) else -1)
    found = (
        sizes.sum(-1)
        if isinstance(ord, str)
        else sizes.min(-1)
        if ord < 0
        else sizes.max(-1, initial=None if a.size else 0)
    )
    return found[..., None, None] if keepdims else found


@function(Call(BLOCK), Call(VECTOR, 1), Call(TALL, 2), Call(BLOCK, None, 1, True), Call(BLOCK, np.inf, (2, 0), True))
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> ndarray:
    """``vector_norm`` over one axis and ``matrix_norm`` over two. By default, the length of the flattened array."""
    a = operand(x)
    axes = tuple(range(a.ndim)) if axis is None else as_axes(axis, a.ndim)
    if len(axes) == 1 or (ord is None and (axis is None or len(axes) == 2)):
        return vector_norm(a, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"a norm is over one axis or two, not {len(axes)}")
    found = matrix_norm(xp.moveaxis(a, axes, (-2, -1)), ord="fro" if ord == "f" else ord)
    return found.reshape(shape_after(a, axes, True)) if keepdims else found


@function(Call(TALL), Call(SQUARES, 1), Call(SQUARE, -2))
def cond(x: ArrayLike, p: Any = None) -> ndarray:
    """The condition number: by default, the largest singular value over the least. Singular matrices give infinity."""
    if p in (None, 2, -2):
        values = svdvals(x)
        largest, least = values[..., 0], values[..., -1]
        return xp.where(largest == 0, np.inf, least / largest if p == -2 else largest / least)[()]
    a = _squares(x)
    is_singular = slogdet(a.detach()).sign == 0
    a = xp.where(is_singular[..., None, None], xp.eye(a.shape[-1], dtype=a.dtype, device=a.device), a)
    return xp.where(is_singular, np.inf, matrix_norm(a, ord=p) * matrix_norm(inv(a), ord=p))[()]


@function(Call(_THREE, _THREE), Call(MATRIX, MATRIX, axis=0))
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> ndarray:
    """The cross products of vectors with three elements."""
    if (lengths := (xp.size(x1, axis), xp.size(x2, axis))) != (3, 3):
        raise ValueError(f"the vectors must have 3 elements, not {lengths[0]} and {lengths[1]}")
    return xp.cross(x1, x2, axis=axis)


@function(Call(VECTOR, _THREE))
def outer(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """The outer product of two vectors."""
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError(f"it takes vectors, not shapes {np.shape(x1)} and {np.shape(x2)}")
    return xp.outer(x1, x2)


@function(Call(BLOCK, offset=1))
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> ndarray:
    """A read-only view of a diagonal of each matrix."""
    return xp.diagonal(x, offset, -2, -1)


@function(Call(BLOCK, offset=-1))
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> ndarray:
    """The sum along a diagonal of each matrix."""
    return xp.trace(x, offset, -2, -1, dtype)
