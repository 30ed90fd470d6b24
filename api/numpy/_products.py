"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Array, Call, dtypes, ops
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.plan import MOST_PLANS, Plan
from gradloom.ops.core.spec import as_axes
from gradloom.ops.linalg.products import product
from gradloom.ops.shape.movement import broadcast, reshaped

from ._array import ArrayLike, as_scalar, is_complex, ndarray, stored, window_of, wrap
from ._conversion import DTypeLike, as_dtype, common, converted, from_parts, into, operand
from ._declaring import BLOCK, EMPTY, MATRIX, SCALAR, TALL, VECTOR, Numbers, function
from ._ufunc import NO_ATTRIBUTES

_THREE, _TRIPLES, _STACKED = Numbers((3,)), Numbers((2, 3)), Numbers((2, 4, 3))
_plans: Cache[Hashable, Plan] = Cache(MOST_PLANS)  # of the calls that are just one of the primitive


def _as_stored(x: ndarray) -> tuple[Array, bool]:
    """Matrices for the primitive, and whether it must transpose them. That spares a copy of ``a.T``."""
    if x._array is None and x.ndim > 1 and not window_of(x).is_contiguous and window_of(x.mT).is_contiguous:
        return stored(x.mT), True
    return stored(x), False


def _real_product(a: ndarray, b: ndarray) -> ndarray:
    """Of two stacks of matrices."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if a.dtype.kind != "f":
        wide = [stored(xp.broadcast_to(converted(x, dtypes.INT64), batch + x.shape[-2:])) for x in (a, b.mT)]
        sums = ops._whole_product(*[reshaped(x, (math.prod(batch), *x.shape[-2:])) for x in wide])
        return converted(wrap(reshaped(sums, shape)), a.dtype)
    if batch and math.prod(b.shape[:-2]) == 1:  # one product of tall matrices
        a, b, batch = a.reshape(math.prod(shape[:-1]), a.shape[-1]), b.reshape(b.shape[-2:]), ()
    (left, flips_left), (right, flips_right) = _as_stored(a), _as_stored(b)
    left, right = (broadcast(x, batch + x.shape[-2:]) for x in (left, right))
    return wrap(reshaped(product(left, right, flips_left, flips_right), shape))


def multiplied(a: ArrayLike, b: ArrayLike) -> ndarray:
    """``a @ b``."""
    left, right = a._array if type(a) is ndarray else None, b._array if type(b) is ndarray else None
    if left is not None and right is not None and (plan := _plans.get((left.spec, right.spec))) is not None:
        return wrap(ops._product.apply((left, right), NO_ATTRIBUTES, plan))
    a, b = common(operand(a), operand(b))
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied as matrices")
    if is_complex(a):
        return from_parts(a.real @ b.real - a.imag @ b.imag, a.real @ b.imag + a.imag @ b.real)
    if a.dtype.kind == "f" and max(a.ndim, b.ndim) <= 2:
        (left, flips_left), (right, flips_right) = _as_stored(a), _as_stored(b)
        plan = ops._product.plan([left.spec, right.spec], {"transpose_a": flips_left, "transpose_b": flips_right})
        if not (flips_left or flips_right):
            _plans.keep((left.spec, right.spec), plan)
        return wrap(ops._product.apply((left, right), NO_ATTRIBUTES, plan))
    result = _real_product(a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None])
    return wrap(reshaped(stored(result), result.shape[:-2] + a.shape[-2:-1] + b.shape[1:][-1:]))


_PAIRS = (MATRIX, TALL), (VECTOR, VECTOR), (MATRIX, VECTOR), (VECTOR, TALL), (BLOCK, TALL), (VECTOR, _STACKED)


@function(
    *[Call(*pair) for pair in _PAIRS], Call(MATRIX, _STACKED), Call(BLOCK, _STACKED), Call(Numbers((2, 0)), EMPTY)
)
def matmul(x1: ArrayLike, x2: ArrayLike, /, out: ndarray | None = None, *, dtype: DTypeLike = None) -> ndarray:
    """``x1 @ x2``: the products of the matrices in the last two axes. A vector is a row or a column, as fits."""
    if dtype is not None:
        x1, x2 = (converted(operand(x), as_dtype(dtype)) for x in (x1, x2))
    return multiplied(x1, x2) if out is None else into(out, multiplied(x1, x2))


@function(Call(BLOCK, MATRIX), Call(BLOCK, TALL, 1), Call(BLOCK, _STACKED, ([0, 2], [0, 1])), Call(VECTOR, _THREE, 0))
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> ndarray:
    """The sum of products over the last so many axes of ``a`` and the first of ``b``, or over two lists of axes."""
    x, y = operand(a), operand(b)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    ours, theirs = as_axes(first, x.ndim), as_axes(second, y.ndim)
    if (summed := [x.shape[i] for i in ours]) != [y.shape[i] for i in theirs]:
        raise ValueError(f"axes {ours} of shape {x.shape} do not match axes {theirs} of shape {y.shape}")
    x, y = xp.moveaxis(x, ours, range(-len(ours), 0)), xp.moveaxis(y, theirs, range(len(theirs)))
    rows, depth, columns = x.shape[: x.ndim - len(ours)], math.prod(summed), y.shape[len(theirs) :]
    return multiplied(x.reshape(math.prod(rows), depth), y.reshape(depth, math.prod(columns))).reshape(rows + columns)


@function(*[Call(*pair) for pair in _PAIRS], Call(BLOCK, _STACKED), Call(SCALAR, MATRIX))
def dot(a: ArrayLike, b: ArrayLike, out: ndarray | None = None) -> ndarray:
    """The sum of products over the last axis of ``a`` and the last but one of ``b``, or its only one."""
    x, y = operand(a), operand(b)
    result = x * y if not (x.ndim and y.ndim) else multiplied(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))
    return result if out is None else into(out, result)


def conjugated(x: ndarray) -> ndarray:
    """The complex conjugate, or a real array itself."""
    return xp.conj(x) if is_complex(x) else x


@function(Call(MATRIX, TALL))
def vdot(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    """The dot product of two flattened arrays, of which the first is conjugated."""
    return multiplied(conjugated(operand(a)).reshape(-1), operand(b).reshape(-1))


@function(Call(VECTOR, VECTOR), Call(BLOCK, MATRIX), Call(SCALAR, VECTOR))
def inner(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    """The sum of products over both last axes."""
    x, y = operand(a), operand(b)
    return as_scalar(tensordot(x, y, (-1, -1))) if x.ndim and y.ndim else x * y


@function(Call(VECTOR, _THREE), Call(_TRIPLES, SCALAR))
def outer(a: ArrayLike, b: ArrayLike, out: ndarray | None = None) -> ndarray:
    """The product of each element of one array with each of another, as a matrix."""
    return into(out, operand(a).reshape(-1, 1) * operand(b).reshape(-1))


@function(Call(MATRIX, VECTOR), Call(MATRIX, MATRIX, axis=0))
def vecdot(x1: ArrayLike, x2: ArrayLike, /, out: ndarray | None = None, *, axis: int = -1) -> ndarray:
    """The dot products along an axis, with the first vector conjugated. The other axes broadcast."""
    x, y = (xp.moveaxis(operand(z), axis, -1) for z in (x1, x2))
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"the vectors have different lengths, {x.shape[-1]} and {y.shape[-1]}")
    terms = conjugated(x) * y
    return into(out, xp.sum(terms, -1, terms.dtype))


@function(Call(BLOCK, VECTOR))
def matvec(x1: ArrayLike, x2: ArrayLike, /, out: ndarray | None = None) -> ndarray:
    """Each matrix times each vector, as they broadcast."""
    return into(out, multiplied(x1, operand(x2)[..., None])[..., 0])


@function(Call(_TRIPLES, BLOCK))
def vecmat(x1: ArrayLike, x2: ArrayLike, /, out: ndarray | None = None) -> ndarray:
    """Each conjugated vector times each matrix, as they broadcast."""
    return into(out, multiplied(conjugated(operand(x1))[..., None, :], x2)[..., 0, :])


@function(Call(MATRIX, _TRIPLES), Call(VECTOR, _TRIPLES), Call(SCALAR, VECTOR))
def kron(a: ArrayLike, b: ArrayLike) -> ndarray:
    """The Kronecker product: a block for each element of ``a``, which is that times ``b``."""
    x, y = operand(a), operand(b)
    outside, inside = ((1,) * (max(x.ndim, y.ndim) - z.ndim) + z.shape for z in (x, y))
    blocks = x.reshape([n for size in outside for n in (size, 1)]) * y.reshape(
        [n for size in inside for n in (1, size)]
    )
    return blocks.reshape([m * n for m, n in zip(outside, inside, strict=True)])


@function(Call(_THREE, _THREE), Call(_TRIPLES, _THREE, axisc=0), Call(MATRIX, MATRIX, axis=0))
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> ndarray:
    """The cross products of vectors with three elements. A missing third is 0, and of two such only that is given."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = (list(xp.moveaxis(operand(x), at, 0)) for x, at in ((a, axisa), (b, axisb)))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"the vectors must have 2 or 3 elements, not {len(u)} and {len(v)}")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = ([*each, xp.zeros_like(each[0])][:3] for each in (u, v))
    return xp.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@function(Call(MATRIX), Call(BLOCK, 1, -1, 1))
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None, out: ndarray | None = None
) -> ndarray:
    """The sum along a diagonal."""
    return xp.sum(xp.diagonal(operand(a), offset, axis1, axis2), -1, dtype, out)
