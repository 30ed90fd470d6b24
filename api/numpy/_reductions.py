"""Sums, products and extremes over axes, and their running forms."""

from __future__ import annotations

import builtins
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.launch import DType, Shape
from gradloom.ops.core import Call, dtypes, ops
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.plan import Plan
from gradloom.ops.core.primitive import Primitive
from gradloom.ops.core.spec import around, as_axes, as_axis, with_size
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import reshaped

from ._array import ArrayLike, Axes, as_scalar, copied, is_complex, ndarray, stored, wrap, wrap_like
from ._conversion import DTypeLike, as_dtype, converted, into, operand
from ._declaring import BLOCK, EMPTY, MASK, MATRIX, SCALAR, VECTOR, function
from ._folding import as_rows, doubled, halved
from ._host import on_values
from ._ufunc import NO_ATTRIBUTES

OVER_AXES = Call(MATRIX), Call(BLOCK, 1), Call(BLOCK, (0, -1), keepdims=True), Call(SCALAR), Call(MATRIX, ())
_ALONG_AXIS = Call(MATRIX), Call(BLOCK, 1), Call(MATRIX, -1), Call(SCALAR)
_plans: Cache[Hashable, Plan] = Cache(4096)


def axes_of(x: ndarray, axis: Axes) -> tuple[int, ...]:
    """The axes that a reduction's argument names, in order."""
    if axis is None or (not x.ndim and axis in (0, -1)):
        return tuple(range(x.ndim))
    return tuple(sorted(as_axes(axis, x.ndim)))


def shape_after(x: ndarray, axes: tuple[int, ...], keepdims: bool) -> Shape:
    return tuple([1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes])


def count_over(x: ndarray, axis: Axes, keepdims: bool = False, where: ArrayLike = True) -> Any:
    """How many elements each result has: an int, or with a mask an array."""
    if where is True:
        return math.prod(x.shape[i] for i in axes_of(x, axis))
    return sum(xp.broadcast_to(where, x.shape), axis, keepdims=keepdims)


def _reduced(op: Primitive, x: ndarray, axis: Axes, keepdims: bool) -> ndarray:
    """The parts of complex numbers are reduced apart."""
    values, has_parts = (stored(x), is_complex(x)) if x._array is None else (x._array, False)
    key = op, values.spec, has_parts, axis if axis is None or type(axis) is int else axes_of(x, axis), keepdims
    if (plan := _plans.get(key)) is None:
        axes = axes_of(x, axis)
        attributes = {"axes": axes, "shape": shape_after(x, axes, keepdims) + (2,) * has_parts}
        plan = _plans.keep(key, op.plan([values.spec], attributes))
    result = op.apply((values,), NO_ATTRIBUTES, plan)
    return wrap_like(x, result) if has_parts else wrap(result)


def _for_totals(a: ArrayLike, dtype: DTypeLike, out: ndarray | None = None) -> ndarray:
    """An array in the dtype of its sums and products. Small integers have theirs in 64 bits."""
    x = operand(a)
    if dtype is not None:
        return converted(x, as_dtype(dtype))
    kind: DType = x.dtype if out is None else np.result_type(x.dtype, out.dtype)
    return converted(x, kind if kind.kind in "fc" else np.dtype("uint64" if kind.kind == "u" else "int64"))


def _masked(x: ndarray, where: ArrayLike, filler: Any) -> ndarray:
    if where is True:
        return x
    return xp.where(xp.broadcast_to(where, x.shape), x, converted(operand(filler), x.dtype))


@function(*OVER_AXES, Call(EMPTY, 0), Call(MATRIX, 1, complex, initial=2, where=MASK), Call(MASK))
def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> ndarray:
    """The sum over some axes, or over all."""
    if type(a) is ndarray and dtype is out is initial is None and where is True and a.dtype.kind == "f":
        return _reduced(ops._sum, a, axis, keepdims)
    x = _for_totals(a, dtype, out)
    if x.dtype.kind == "b":
        total = any(x, axis, keepdims=keepdims, where=where)
    else:
        total = _reduced(ops._sum, _masked(x, where, 0), axis, keepdims)
    total = total if initial is None else total + converted(operand(initial), x.dtype)
    return into(out, total, casting="unsafe")


@function(*OVER_AXES, Call(EMPTY, 0), Call(MATRIX, 1, initial=2, where=MASK))
def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> ndarray:
    """The product over some axes, or over all. Its gradient is exact at zeros."""
    x = _masked(_for_totals(a, dtype, out), where, 1)
    if x.dtype.kind == "b":
        total = all(x, axis, keepdims=keepdims)
    elif not is_complex(x):
        total = _reduced(ops._prod, x, axis, keepdims)
    else:
        rows = as_rows(x, axes_of(x, axis), keepdims)
        total = halved(xp.multiply, rows) if len(rows) else as_scalar(xp.ones_like(x, shape=rows.shape[1:]))
    return into(out, total if initial is None else total * converted(operand(initial), x.dtype), casting="unsafe")


@function(*OVER_AXES, Call(MATRIX, 1, where=MASK), Call(MATRIX, 0, complex))
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> ndarray:
    """The mean over some axes, or over all. That of integers is float64."""
    x = operand(a)
    if dtype is not None or x.dtype.kind not in "fc":
        x = converted(x, as_dtype(dtype))
    if where is True and x.dtype.kind in "fc" and x.size:
        result = _reduced(ops._plain_mean, x, axis, keepdims)
    else:
        total = sum(x, axis, np.result_type(x.dtype, np.float32), keepdims=keepdims, where=where)
        result = converted(total / count_over(x, axis, keepdims, where), x.dtype)
    return result if out is None else into(out, result, casting="unsafe")


def _extreme(is_largest: bool, a: ArrayLike, axis: Axes, keepdims: bool, initial: Any, where: ArrayLike) -> ndarray:
    x = operand(a)
    if initial is None and where is True and x.size and not is_complex(x):
        return _reduced(ops._max if is_largest else ops._min, x, axis, keepdims)
    if initial is None and (where is not True or not count_over(x, axis)):
        raise ValueError(f"an empty axis or a mask needs initial; the shape is {x.shape}")
    rows = as_rows(_masked(x, where, initial), axes_of(x, axis), keepdims)
    rows = rows if initial is None else xp.concatenate([xp.full_like(x, initial, shape=(1, *rows.shape[1:])), rows])
    if is_complex(x) or not rows.size:
        return halved(xp.maximum if is_largest else xp.minimum, rows)
    return _extreme(is_largest, rows, 0, False, None, True)


_EXTREMES = *OVER_AXES, Call(EMPTY, 0, initial=1), Call(MATRIX, 1, initial=0, where=MASK), Call(EMPTY, 1)


@function(*_EXTREMES)
def max(
    a: ArrayLike,
    axis: Axes = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> ndarray:
    """The largest element over some axes, or NaN if there is one. Ties share the gradient."""
    return into(out, _extreme(True, a, axis, keepdims, initial, where), casting="unsafe")


@function(*_EXTREMES)
def min(
    a: ArrayLike,
    axis: Axes = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> ndarray:
    """The smallest element over some axes, or NaN if there is one. Ties share the gradient."""
    return into(out, _extreme(False, a, axis, keepdims, initial, where), casting="unsafe")


amax, amin = max, min


@function(Call(MATRIX), Call(BLOCK, 1, keepdims=True))
def ptp(a: ArrayLike, axis: Axes = None, out: ndarray | None = None, keepdims: bool = False) -> ndarray:
    """The largest element less the smallest."""
    return into(out, max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims))


def _truth(is_any: bool, a: ArrayLike, axis: Axes, keepdims: bool, where: ArrayLike) -> ndarray:
    x = _masked(converted(operand(a), dtypes.BOOL), where, not is_any)
    return _extreme(is_any, x, axis, keepdims, None if x.size else not is_any, True)


_TRUTHS = Call(MATRIX), Call(MASK, 1), Call(EMPTY, 0), Call(MASK, 0, keepdims=True, where=MASK[::-1])


@function(*_TRUTHS)
def any(
    a: ArrayLike, axis: Axes = None, out: ndarray | None = None, keepdims: bool = False, *, where: ArrayLike = True
) -> ndarray:
    """Whether some element is nonzero."""
    return into(out, _truth(True, a, axis, keepdims, where))


@function(*_TRUTHS)
def all(
    a: ArrayLike, axis: Axes = None, out: ndarray | None = None, keepdims: bool = False, *, where: ArrayLike = True
) -> ndarray:
    """Whether every element is nonzero."""
    return into(out, _truth(False, a, axis, keepdims, where))


@function(Call(MASK, 1), Call(MATRIX, 0, keepdims=True), Call(MATRIX))
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> ndarray:
    """How many elements are nonzero."""
    return sum(converted(operand(a), dtypes.BOOL), axis, keepdims=keepdims)


def _position(is_largest: bool, x: ndarray, axis: int | None, keepdims: bool) -> ndarray:
    if is_complex(x):
        return on_values(np.argmax if is_largest else np.argmin, (x, axis), {"keepdims": keepdims}, True)
    axes = axes_of(x, axis if axis is None else as_axis(axis, builtins.max(x.ndim, 1)))
    sizes = around(x.shape, axes[0]) if len(axes) == 1 else (1, x.size, 1)
    if not sizes[1]:
        raise ValueError(f"axis {axis} of shape {x.shape} is empty, so there is no result")
    found = ops._find_extreme(reshaped(stored(x), sizes), largest=is_largest)
    return wrap(reshaped(found, shape_after(x, axes, keepdims)))


@function(*_ALONG_AXIS, Call(BLOCK, keepdims=True))
def argmax(a: ArrayLike, axis: int | None = None, out: ndarray | None = None, *, keepdims: bool = False) -> ndarray:
    """The position of the first largest element, or of the first NaN, along an axis or in the flattened array."""
    return into(out, _position(True, operand(a), axis, keepdims))


@function(*_ALONG_AXIS, Call(BLOCK, 0, keepdims=True))
def argmin(a: ArrayLike, axis: int | None = None, out: ndarray | None = None, *, keepdims: bool = False) -> ndarray:
    """The position of the first smallest element, or of the first NaN, along an axis or in the flattened array."""
    return into(out, _position(False, operand(a), axis, keepdims))


def _series(a: ArrayLike, axis: int | None, dtype: DTypeLike, out: ndarray | None) -> tuple[ndarray, int]:
    x = _for_totals(a, dtype, out)
    x = x.reshape(-1) if (axis is None and x.ndim > 1) or not x.ndim else x
    return x, as_axis(axis or 0, x.ndim)


@function(*_ALONG_AXIS, Call(EMPTY, 0), Call(MASK, 1, bool))
def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: ndarray | None = None) -> ndarray:
    """The running sums along an axis, or of the flattened array."""
    x, axis = _series(a, axis, dtype, out)
    if x.dtype.kind == "b":
        return into(out, cumsum(x, axis) > 0)
    return into(out, wrap_like(x, ops._running_sum(stored(x), axis=axis, backward=False)), casting="unsafe")


@function(*_ALONG_AXIS, Call(EMPTY, 0))
def cumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: ndarray | None = None) -> ndarray:
    """The running products along an axis, or of the flattened array. Their gradient is exact at zeros."""
    x, axis = _series(a, axis, dtype, out)
    if x.dtype.kind in "bc":
        return into(out, copied(xp.moveaxis(doubled(xp.multiply, xp.moveaxis(x, axis, 0)), 0, axis)), casting="unsafe")
    factors = reshaped(stored(x), around(x.shape, axis))
    nothing = filled(factors.spec.like(), -0.0)  # which, unlike 0, leaves the sign of a zero alone
    return into(
        out, wrap(reshaped(ops._recurrence(factors, nothing, first=1, backward=False), x.shape)), casting="unsafe"
    )


def _cumulative(name: str, running: Any, identity: int) -> Any:
    def accumulate(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        out: ndarray | None = None,
        include_initial: bool = False,
    ) -> ndarray:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("an array with several axes needs axis")
        totals = running(x, axis, dtype)
        axis = as_axis(axis or 0, totals.ndim)
        if include_initial:
            totals = xp.concatenate(
                [xp.full_like(totals, identity, shape=with_size(totals.shape, axis, 1)), totals], axis
            )
        return into(out, totals)

    accumulate.__doc__ = f"``{running.__name__}``, which with ``include_initial`` begins with {identity}."
    return function(Call(VECTOR), Call(MATRIX, axis=-1, include_initial=True), name=name)(accumulate)


cumulative_sum = _cumulative("cumulative_sum", cumsum, 0)
cumulative_prod = _cumulative("cumulative_prod", cumprod, 1)
