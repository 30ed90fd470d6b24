"""Sorting, searching in sorted arrays, and sets. Ties always keep their order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Call, dtypes, ops, state
from gradloom.ops.core.spec import as_axis, one_of
from gradloom.ops.shape.movement import reshaped

from ._array import ArrayLike, has_history, is_complex, ndarray, stored, wrap
from ._conversion import common, operand
from ._declaring import BLOCK, EMPTY, GAPPY, MATRIX, SCALAR, SERIES, Numbers, Values, function
from ._host import HostFunction, by_numpy, on_values

_KINDS = None, "quicksort", "mergesort", "heapsort", "stable"
_SORTED = Numbers((6,), form=np.sort)
_LONG = np.where(np.arange(600) % 7, np.arange(600) % 5, np.nan).reshape(300, 2)
_REPEATS = np.array([[3, 1, 3], [0, 1, 1], [3, 1, 3]])


def _stable_order(values: Values, axis: int) -> Values:
    """NumPy's unstable sort is several times faster, even with a second one that puts ties in order."""
    length = values.shape[axis]
    if values.dtype.kind == "c" or values.itemsize <= 2 or length <= 256:
        return np.argsort(values, axis, stable=True)
    order, ordered = np.argsort(values, axis), np.moveaxis(np.sort(values, axis), axis, 0)
    is_new = (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])  # all NaN are alike
    if not is_new.all():
        ranks = np.moveaxis(np.cumulative_sum(is_new, axis=0, include_initial=True), 0, axis) * length
        order = np.sort(order + ranks, axis) - ranks
    return order


_order_on_host = HostFunction("argsort", _stable_order)
_sort_on_host = HostFunction("sort", np.sort)


def _lines(a: ArrayLike, axis: int | None, kind: str | None) -> tuple[ndarray, int]:
    """The axis is counted from the end."""
    one_of(kind, "kind", *_KINDS)
    x = operand(a).reshape(-1) if axis is None else operand(a)
    return x, as_axis(axis or 0, x.ndim) - x.ndim


def _suits_host(x: ndarray) -> bool:
    """A graph and a GPU are better off with our own kernel."""
    return is_complex(x) or (state.tracer is None and not x.device.is_gpu)


@function(Call(SERIES, stable=True), Call(BLOCK, 1, "stable"), Call(_REPEATS, None, "stable"), Call(_LONG, 0, "stable"))
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = True,
    descending: bool = False,
) -> ndarray:
    """The positions from which ``sort`` takes its elements."""
    x, axis = _lines(xp.atleast_1d(operand(a)), axis, kind)
    if descending:
        return x.shape[axis] - 1 - xp.flip(argsort(xp.flip(x, axis), axis), axis)
    if _suits_host(x):
        return _order_on_host(x, results=[(x.shape, dtypes.INT64)], axis=axis)[0]
    return wrap(ops.argsort(stored(x), axis, dtype=dtypes.INT64))


@function(Call(SERIES), Call(BLOCK, 1), Call(MATRIX, None), Call(GAPPY, 0), Call(EMPTY))
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = True,
    descending: bool = False,
) -> ndarray:
    """The elements in order along an axis, or flattened if it is ``None``. NaN counts as the largest."""
    x, axis = _lines(a, axis, kind)
    if has_history(x) or descending or not _suits_host(x):
        return xp.take_along_axis(x, argsort(x, axis, descending=descending), axis)
    return _sort_on_host(x, results=[(x.shape, x.dtype)], axis=axis)[0]


argpartition = by_numpy("argpartition", Call(SERIES, 3), Call(MATRIX, [0, 2], 0), is_stepped=True)


@function(Call(Numbers((3,)), 1), Call(MATRIX, 1, 0))
def partition(a: ArrayLike, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect") -> ndarray:
    """A copy in which the elements at some positions are those of ``sort``, with none that is larger before them."""
    return xp.take_along_axis(a, argpartition(a, kth, axis, kind), axis)


@function(Call(_SORTED, MATRIX), Call(_SORTED, SCALAR, "right"), Call([3, 1, 2], [2, 0.5], sorter=[1, 2, 0]))
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None) -> ndarray:
    """Where values would go in a sorted vector: before equal ones, or with ``side="right"`` after them."""
    ordered, values = common(a if sorter is None else xp.take(a, sorter), operand(v))
    if ordered.ndim != 1:
        raise ValueError(f"it searches a vector, not shape {ordered.shape}")
    if is_complex(ordered):
        return on_values(np.searchsorted, (ordered, values, side), {}, True)
    is_right = one_of(side, "side", "left", "right") == "right"
    places = ops._insertion_places(stored(ordered), stored(values.reshape(-1)), is_right=is_right)
    return wrap(reshaped(places, values.shape))


@function(Call(MATRIX), Call(_REPEATS, True, True, True), Call(_REPEATS, return_counts=True, axis=0), Call(EMPTY))
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices of an axis, in order. The first of each gets the gradient."""
    x = operand(ar)
    flags = return_index or has_history(x), return_inverse, return_counts
    found = on_values(np.unique, (x, *flags, axis), {"equal_nan": equal_nan}, True)
    values, *rest = found if any(flags) else [found]
    if has_history(x):
        values = xp.take(x, rest[0] if return_index else rest.pop(0), axis)
    return (values, *rest) if rest else values


class UniqueAllResult(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCountsResult(NamedTuple):
    values: ndarray
    counts: ndarray


class UniqueInverseResult(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


@function(Call(_REPEATS), Call(MATRIX))
def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """``unique`` with all its results. Each NaN is distinct."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@function(Call(_REPEATS))
def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """``unique`` with the counts. Each NaN is distinct."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@function(Call(_REPEATS))
def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """``unique`` with the indices that give the array back. Each NaN is distinct."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@function(Call([2.0, 2.0]))
def unique_values(x: ArrayLike, /) -> ndarray:
    """``unique``, but each NaN is distinct."""
    return unique(x, equal_nan=False)


@function(Call(SERIES, MATRIX))
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> ndarray:
    """The distinct elements of two arrays, in order."""
    return unique(xp.concatenate([ar1, ar2], axis=None))


lexsort = by_numpy("lexsort", Call(MATRIX), is_stepped=True)
isin = by_numpy("isin", Call(_REPEATS, [0, 3]), Call(MATRIX, SERIES, invert=True), is_stepped=True)
intersect1d = by_numpy("intersect1d", Call(_REPEATS, [0, 3, 5]))
setdiff1d = by_numpy("setdiff1d", Call(_REPEATS, [0, 5]))
setxor1d = by_numpy("setxor1d", Call(_REPEATS, [0, 5]))
