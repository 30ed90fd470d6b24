"""The methods of ufuncs, for any of them. One whose order does not matter takes a logarithmic number of steps."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core.spec import as_axes, as_axis
from gradloom.ops.indexing.selection import scattered
from gradloom.ops.shape.movement import reshaped

from ._array import ArrayLike, Axes, as_scalar, copied, ndarray, stored, wrap_like
from ._conversion import DTypeLike, as_dtype, assign, converted, operand, written_through

if TYPE_CHECKING:
    from ._ufunc import ufunc

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_ORDERLESS = {*_REDUCTIONS, "fmax", "fmin", "hypot", "gcd", "lcm", "logaddexp", "logaddexp2"}
_ORDERLESS |= {f"{family}_{name}" for family in ("logical", "bitwise") for name in ("and", "or", "xor")}


def _in_own_dtype(op: ufunc, array: ArrayLike, dtype: DTypeLike) -> ndarray:
    x = operand(array)
    return converted(x, op.numpys.reduce(np.ones(1, x.dtype)).dtype if dtype is None else as_dtype(dtype))


def halved(op: ufunc, rows: ndarray) -> ndarray:
    """Some rows combined into one, in pairs."""
    while len(rows) > 1:
        half = len(rows) // 2
        rows = xp.concatenate([op(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    return as_scalar(copied(rows[0]))


def as_rows(x: ndarray, axes: tuple[int, ...], keepdims: bool) -> ndarray:
    """An array with some axes merged into the first. Each row has the shape of a reduction's result."""
    rest = [1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes]
    return xp.moveaxis(x, axes, range(len(axes))).reshape(math.prod(x.shape[i] for i in axes), *rest)


def reduce(
    op: ufunc, array: ArrayLike, axis: Axes, dtype: DTypeLike, keepdims: bool, initial: Any, where: ArrayLike
) -> ndarray:
    x = _in_own_dtype(op, array, dtype)
    if op.__name__ in _REDUCTIONS:
        own: dict[str, Any] = {"dtype": x.dtype} if op.identity is not None else {}
        return getattr(xp, _REDUCTIONS[op.__name__])(x, axis, keepdims=keepdims, initial=initial, where=where, **own)
    axes = tuple(range(x.ndim)) if axis is None or not x.ndim else as_axes(axis, x.ndim)
    if len(axes) > 1 and op.__name__ not in _ORDERLESS:
        raise ValueError("its order matters, so it takes one axis at a time")
    rows, start = as_rows(x, axes, keepdims), op.identity if initial is None else initial
    if start is None and (where is not True or not len(rows)):
        raise ValueError("it has no identity, so an empty axis or a mask needs initial")
    kept = None if where is True else as_rows(xp.broadcast_to(where, x.shape), axes, keepdims)
    if op.__name__ in _ORDERLESS and initial is None and kept is None and len(rows):
        return halved(op, rows)
    total = None if start is None else xp.broadcast_to(converted(operand(start), x.dtype), rows.shape[1:])
    for i, row in enumerate(rows):
        total = row if total is None else op(total, row) if kept is None else xp.where(kept[i], op(total, row), total)
    assert total is not None
    return as_scalar(copied(total))


def doubled(op: ufunc, rows: ndarray, runs: ndarray | None = None) -> ndarray:
    """The running results down some rows. They begin anew wherever the vector ``runs`` changes."""
    step = 1
    while step < len(rows):
        later = op(rows[:-step], rows[step:])
        if runs is not None:
            is_joined = runs[:-step] == runs[step:]
            later = xp.where(is_joined.reshape(-1, *[1] * (rows.ndim - 1)), later, rows[step:])
        rows, step = xp.concatenate([rows[:step], later]), 2 * step
    return copied(rows) if step == 1 else rows


def accumulate(op: ufunc, array: ArrayLike, axis: int, dtype: DTypeLike) -> ndarray:
    x = _in_own_dtype(op, array, dtype)
    if op.__name__ in ("add", "multiply"):
        return (xp.cumsum if op.__name__ == "add" else xp.cumprod)(x, as_axis(axis, x.ndim), x.dtype)
    rows = xp.moveaxis(x, axis, 0)
    if op.__name__ in _ORDERLESS:
        return xp.moveaxis(doubled(op, rows), 0, axis)
    rows = copied(rows)
    for i in range(1, len(rows)):
        rows[i] = op(rows[i - 1], rows[i])
    return xp.moveaxis(rows, 0, axis)


def reduceat(op: ufunc, array: ArrayLike, indices: ArrayLike, axis: int, dtype: DTypeLike) -> ndarray:
    rows, starts = xp.moveaxis(_in_own_dtype(op, array, dtype), axis, 0), np.asarray(indices, np.int64)
    if ((starts < 0) | (starts >= len(rows))).any():
        raise IndexError(f"the indices must be from 0 to {len(rows) - 1}")
    counts = np.maximum(np.diff(starts, append=len(rows)), 1)
    if op.__name__ not in _ORDERLESS and starts.size:
        totals = xp.stack([op.reduce(rows[first : first + count]) for first, count in zip(starts, counts, strict=True)])
        return xp.moveaxis(totals, 0, axis)
    runs, ends = np.repeat(np.arange(starts.size), counts), np.cumsum(counts)
    places = np.arange(runs.size) + (starts + counts - ends)[runs]
    return xp.moveaxis(doubled(op, rows[places], operand(runs))[ends - 1], 0, axis)


def summed_at(values: ndarray, places: ndarray, size: int) -> ndarray:
    """A vector of zeros with each of some values added at its place, which is in range."""
    terms = stored(values)
    lines = reshaped(terms, (1, values.size, math.prod(terms.shape[1:])))
    sums = scattered(lines, reshaped(stored(places), (1, places.size, 1)), size)
    return wrap_like(values, reshaped(sums, (size, *terms.shape[1:])))


def update_at(op: ufunc, target: Any, key: object, other: ArrayLike | None) -> None:
    if (other is None) != (op.nin == 1):
        raise ValueError(f"it takes {op.nin} operands")
    if not isinstance(target, ndarray):
        with written_through(target) as own:
            update_at(op, own, key, other)
        return
    named = xp.arange(target.size, device=target.device).reshape(target.shape)[key]
    places, flat = named.ravel(), target.flatten()
    if not places.size:
        return
    values = None if other is None else xp.broadcast_to(other, named.shape).ravel()
    if values is not None and op.__name__ in ("add", "subtract"):
        terms = converted(values, xp.result_type(target, other if isinstance(other, int | float) else values))
        if terms.dtype.kind == flat.dtype.kind:
            assign(target, op(flat, summed_at(terms, places, flat.size)).reshape(target.shape))
            return
    order = xp.argsort(places)
    places, values = places[order], None if values is None else values[order]
    if values is not None and op.__name__ in _ORDERLESS and np.can_cast(values.dtype, flat.dtype, "same_kind"):
        is_last = xp.append(places[1:] != places[:-1], True)
        flat[places[is_last]] = op(flat[places[is_last]], doubled(op, values, places)[is_last])
    else:
        turns = xp.arange(places.size, device=target.device) - xp.searchsorted(places, places)
        for turn in range(int(turns.max()) + 1):
            is_due = turns == turn
            flat[places[is_due]] = op(flat[places[is_due]], *([] if values is None else [values[is_due]]))
    assign(target, flat.reshape(target.shape))
