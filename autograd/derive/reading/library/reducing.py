"""Sums, extremes, running totals and sorting."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from gradloom.engine.launch import DType
from gradloom.engine.procedures.building import (
    call,
    cast,
    equal,
    fold,
    fold_over,
    for_each,
    larger,
    product_of,
    require,
    select,
    smaller,
    store,
    value_of,
    whole,
)
from gradloom.engine.procedures.syntax import BOOL, F64, I64, ONE, ZERO, Atom

from ..arrays import applied, as_dtype, computed, mapped, new_array, settled, stored, write
from ..context import Unreadable, reading
from ..indexing import get_item
from ..numbers import ADD, DIVIDE, MULTIPLY, SUBTRACT, absolute, is_nan, known_integer
from ..outlining import call_numba
from ..sequences import as_array, clear, extend, new_list
from ..values import Array, ListOf, Position, Value, View
from .builtin import unravelled
from .shaping import diagonal, diff, ravel
from .tables import MAKING_LISTS, as_axis, stands_for

Combine = Callable[[Atom, Atom], Atom]


def _accumulated(total: Atom, x: Atom) -> Atom:
    return call("accumulate", total, x)


def _total_type(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else np.dtype(np.uint64) if dtype.kind == "u" else I64


def _axes(array: Array, axis: Value) -> list[int]:
    given = range(len(array.shape)) if axis is None else axis if isinstance(axis, tuple) else [axis]
    return sorted(as_axis(each, len(array.shape)) for each in given)


def _by_lines(array: Array, axis: Value, keepdims: Value, dtype: DType, result: Callable[[Array], Atom]) -> Value:
    """A number from each part of an array that lies along some axes."""
    axes = _axes(array, axis)
    kept = [i for i in range(len(array.shape)) if i not in axes]

    def of_line(outer: Position) -> Atom:
        def element(inner: Position) -> Atom:
            index = dict(zip((*kept, *axes), (*outer, *inner), strict=True))
            return array.at([index[i] for i in range(len(index))])

        return result(computed(tuple(array.shape[i] for i in axes), array.dtype, element))

    found = computed(tuple(array.shape[i] for i in kept), dtype, of_line)
    return _finished(stored(found) if kept or _is_set(keepdims) else found.at(()), array, axes, keepdims)


def _is_set(flag: Value) -> bool:
    return flag is not None and bool(known_integer(flag, "keepdims"))


def _finished(result: Value, array: Array, axes: Sequence[int], keepdims: Value) -> Value:
    shape = tuple(ONE if i in axes else size for i, size in enumerate(array.shape))
    return replace(result, shape=shape) if _is_set(keepdims) else result


def _reduced(array: Array, axis: Value, keepdims: Value, start: Atom, combine: Combine) -> Value:
    def total(line: Array) -> Atom:
        return fold_over(
            line.shape, [start], lambda index, so_far: [combine(so_far, cast(line.at(index), start.type))]
        )[0]

    return _by_lines(array, axis, keepdims, start.type, total)


@stands_for(np.sum, method="sum")
def sum_(a: Value, axis: Value = None, dtype: Value = None, keepdims: Value = None) -> Value:
    array = as_array(a)
    axes, zero = _axes(array, axis), cast(0, as_dtype(dtype, _total_type(array.dtype)))
    if not axes or axes[-1] == len(array.shape) - 1:
        return _reduced(array, axis, keepdims, zero, _accumulated)
    # Whole rows are added at a time, which goes through memory in its own order.
    totals = new_array(tuple(size for i, size in enumerate(array.shape) if i not in axes), zero.type, is_zeroed=True)

    def add(index: Position) -> None:
        kept = [i for axis, i in enumerate(index) if axis not in axes]
        store(totals.buffer, totals.place(kept), totals.at(kept) + cast(array.at(index), zero.type))

    for_each(array.shape, add)
    return _finished(totals, array, axes, keepdims)


@stands_for(np.prod, method="prod")
def prod(a: Value, axis: Value = None, keepdims: Value = None) -> Value:
    return _reduced(a := as_array(a), axis, keepdims, cast(1, _total_type(a.dtype)), lambda total, x: total * x)


@stands_for(np.any, method="any")
def any_(a: Value, axis: Value = None) -> Value:
    return _reduced(as_array(a), axis, None, cast(False, BOOL), lambda total, x: total | x)


@stands_for(np.all, method="all")
def all_(a: Value, axis: Value = None) -> Value:
    return _reduced(as_array(a), axis, None, cast(True, BOOL), lambda total, x: total & x)


@stands_for(np.nansum)
def nansum(a: Value) -> Value:
    return sum_(mapped(lambda x: select(is_nan(x), 0, x), as_array(a)))


@stands_for(np.trace, method="trace")
def trace(a: Value, offset: Value = ZERO) -> Value:
    return sum_(diagonal(a, offset))


@stands_for(np.mean, method="mean")
def mean(a: Value, axis: Value = None, keepdims: Value = None) -> Value:
    array = as_array(a)
    total = sum_(array, axis, array.dtype if array.dtype.kind == "f" else F64, keepdims)
    return applied(DIVIDE, total, product_of([array.shape[i] for i in _axes(array, axis)]), is_ufunc=True)


@stands_for(np.average)
def average(a: Value, axis: Value = None, weights: Value = None) -> Value:
    if weights is None:
        return mean(a, axis)
    if axis is not None:
        raise Unreadable("a weighted average has a gradient over all axes")
    weights = settled(as_array(weights))
    return applied(DIVIDE, sum_(applied(MULTIPLY, as_array(a), weights)), sum_(weights))


@stands_for(np.var, method="var")
def var(a: Value, axis: Value = None, keepdims: Value = None) -> Value:
    array = settled(as_array(a))
    distances = applied(SUBTRACT, array, mean(array, axis, None if axis is None else 1))
    return mean(mapped(lambda x: cast(x, F64) * cast(x, F64), distances), axis, keepdims)


def _root(x: Atom) -> Atom:
    """That of a sum of squares. Its gradient at 0 is 0, and higher ones are NaN."""
    return call("sqrt", x) if reading().is_higher_order else select(equal(x, 0), 0, call("sqrt", x))


@stands_for(np.std, method="std")
def std(a: Value, axis: Value = None, keepdims: Value = None) -> Value:
    return mapped(_root, var(a, axis, keepdims))


def _best_position(line: Array, is_largest: bool) -> Atom:
    """The first extreme, or the first NaN, in C order. Finding it needs no tape."""
    require(product_of(line.shape) > 0, ValueError, "an empty array has no extreme")
    strides = View(ZERO, ZERO, line.shape, line.dtype)

    def turn(index: Position, best: Atom, position: Atom) -> list[Atom]:
        x = call("stop", line.at(index))
        wins = (x > best if is_largest else x < best) | (is_nan(x) & ~is_nan(best))
        return [select(wins, x, best), select(wins, strides.place(index), position)]

    return fold_over(line.shape, [call("stop", line.at([ZERO] * len(line.shape))), ZERO], turn)[1]


def _extremes(is_largest: bool) -> tuple[Callable[..., Value], Callable[..., Value]]:
    def extreme(a: Value, axis: Value = None, keepdims: Value = None) -> Value:
        def of_line(line: Array) -> Atom:
            return line.at(unravelled(_best_position(line, is_largest), line.shape))

        return _by_lines(a := as_array(a), axis, keepdims, a.dtype, of_line)

    def position(a: Value, axis: Value = None) -> Value:
        return _by_lines(as_array(a), axis, None, I64, lambda line: _best_position(line, is_largest))

    return extreme, position


(max_, argmax), (min_, argmin) = _extremes(True), _extremes(False)
stands_for(np.max, np.amax, method="max")(max_)
stands_for(np.min, np.amin, method="min")(min_)
stands_for(np.argmax, method="argmax")(argmax)
stands_for(np.argmin, method="argmin")(argmin)


@stands_for(np.ptp)
def ptp(a: Value) -> Value:
    return applied(SUBTRACT, max_(a := settled(as_array(a))), min_(a))


def _running(a: Value, axis: Value, start: int, combine: Combine) -> View:
    array = ravel(a) if axis is None else as_array(a)
    result, moving = (
        new_array(array.shape, _total_type(array.dtype)),
        0 if axis is None else as_axis(axis, len(array.shape)),
    )

    def line(others: Position) -> None:
        def turn(i: Atom, total: Atom) -> list[Atom]:
            index = (*others[:moving], i, *others[moving:])
            store(result.buffer, result.place(index), total := combine(total, cast(array.at(index), total.type)), True)
            return [total]

        fold(array.shape[moving], [cast(start, result.dtype)], turn)

    for_each([size for i, size in enumerate(array.shape) if i != moving], line)
    return result


@stands_for(np.cumsum, method="cumsum")
def cumsum(a: Value, axis: Value = None) -> View:
    return _running(a, axis, 0, lambda total, x: total + x)


@stands_for(np.cumprod, method="cumprod")
def cumprod(a: Value, axis: Value = None) -> View:
    return _running(a, axis, 1, lambda total, x: total * x)


@stands_for(np.sort)
def sort(a: Value) -> View:
    array = settled(as_array(a))
    result = new_array(array.shape, array.dtype)

    def line(index: Position) -> None:
        values = get_item(array, index) if index else array
        write(get_item(result, index) if index else result, get_item(values, call_numba(np.argsort, values)))

    for_each(array.shape[:-1], line)
    return result


@stands_for(method="sort")
def sort_in_place(a: Value) -> None:
    ordered = sort(a)
    if isinstance(a, ListOf) and len(ordered.shape) != 1:
        raise Unreadable("only a list of numbers can be sorted")
    if isinstance(a, ListOf):
        clear(a)
        extend(a, ordered)
    else:
        write(a, ordered)


@stands_for(sorted)
def sorted_(origin: Hashable, items: Value) -> ListOf:
    sort_in_place(made := extend(new_list(origin), items))
    return made


MAKING_LISTS.add(sorted)


@stands_for(np.median)
def median(a: Value) -> Value:
    ordered = sort(ravel(a))
    lower, upper = (get_item(ordered, call("quotient", ordered.shape[0] - shift, 2)) for shift in (1, 0))
    last = get_item(ordered, whole(-1))
    return cast(select(is_nan(last), last, lower), F64) / 2 + cast(upper, F64) / 2


@stands_for(np.trapezoid)
def trapezoid(y: Value, x: Value = None, dx: Value = None) -> Value:
    later, earlier = (get_item(y := settled(as_array(y)), (..., part)) for part in (slice(ONE, None), slice(whole(-1))))
    widths = diff(x) if x is not None else cast(1, F64) if dx is None else dx
    return sum_(applied(MULTIPLY, applied(DIVIDE, applied(ADD, later, earlier), cast(2, F64)), widths), -1)


@stands_for(np.interp)
def interp(x: Value, xp: Value, fp: Value) -> Value:
    knots, heights = (stored(as_array(each), F64) for each in (xp, fp))
    count = knots.shape[0]
    require(
        equal(count, heights.shape[0]) & (count > 0),
        ValueError,
        "there are {} points and {} values",
        count,
        heights.shape[0],
    )

    def between(point: Atom, above: Atom) -> Atom:
        point, ends = cast(point, F64), [larger(above - 1, 0), smaller(above, count - 1)]
        (left, right), (low, high) = ([array.at([i]) for i in ends] for array in (knots, heights))
        return select(
            is_nan(point), point, select(equal(*ends), low, (high - low) / (right - left) * (point - left) + low)
        )

    return mapped(between, x := settled(x), call_numba(np.searchsorted, knots, x, side="right"))


@stands_for(np.convolve)
def convolve(a: Value, v: Value, mode: Value = "full") -> View:
    left, right = settled(as_array(a)), settled(as_array(v))
    (n,), (m,) = left.shape, right.shape
    require((n > 0) & (m > 0), ValueError, "an empty array cannot be convolved")
    full = new_array((n + m - 1,), np.result_type(left.dtype, right.dtype), is_zeroed=True)

    def add(index: Position) -> None:
        at = index[0] + index[1]
        store(
            full.buffer,
            at,
            full.at([at]) + cast(right.at(index[:1]), full.dtype) * cast(left.at(index[1:]), full.dtype),
        )

    for_each((m, n), add)
    spare = smaller(n, m) - 1
    first, count = {"full": (ZERO, n + m - 1), "valid": (spare, n + m - 1 - 2 * spare)}.get(
        mode, (call("quotient", spare, 2), larger(n, m))
    )
    return replace(full, offset=first, shape=(count,))


@stands_for(np.linalg.norm)
def norm(x: Value, ord: Value = None) -> Value:
    array = settled(as_array(x))
    order, magnitudes = value_of(ord), mapped(absolute, array)
    if ord is None or (order == 2 and len(array.shape) == 1):
        # At a scale that keeps the squares in range, as BLAS's does.
        sizes = as_array(mapped(lambda y: call("abs", call("stop", y)), array))
        largest = _reduced(sizes, None, None, cast(0, array.dtype), larger)
        limit = 1e15 if array.dtype.itemsize == 4 else 1e140
        unit = select(
            (largest > limit) & (largest < math.inf), largest, select((largest > 0) & (largest < 1 / limit), largest, 1)
        )
        return _root(sum_(mapped(lambda y: (y / unit) * (y / unit), array))) * unit
    if len(array.shape) == 2 and order in (1, -1, math.inf, -math.inf):
        return (max_ if order > 0 else min_)(sum_(magnitudes, 0 if abs(order) == 1 else 1))
    if len(array.shape) != 1 or order in (None, 0):
        raise Unreadable("no gradient is known for this norm")
    if abs(order) == math.inf:
        return (max_ if order > 0 else min_)(magnitudes)
    return (
        sum_(magnitudes)
        if order == 1
        else call("pow", sum_(mapped(lambda y: call("pow", y, order), magnitudes)), 1 / order)
    )
