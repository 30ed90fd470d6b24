"""Sums, products, means and extremes over axes."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gradloom.engine import scalar
from gradloom.engine.compiler.builtin import Builtin, Target
from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Scratch, Shape, Slot, Write, compute_type
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.codegen.layout import column_block
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Op, Spec, dtypes, ops
from gradloom.ops.core.batching import along_axes, over_rows
from gradloom.ops.core.gradient import Uniform
from gradloom.ops.core.spec import as_axes
from gradloom.ops.core.window import Window
from gradloom.ops.families import Fused, composite, kernel, reduction
from gradloom.ops.families.reducing import kept_shape
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import broadcast, divided, permuted, reshaped, sliced

from .arithmetic import truncated_quotient

_COLUMNS = 256  # of an item


def reduced_axes(ndim: int, axis: Any, exclude: bool = False) -> tuple[int, ...]:
    """The axes that a reduction's arguments name, in order. Naming none means all."""
    named = () if axis is None else as_axes(axis, ndim)
    return tuple(i for i in range(ndim) if not named or (i in named) != bool(exclude))


def reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    """The shape of a reduction's result. As in MXNet, reducing every axis leaves ``(1,)``."""
    if keepdims:
        return kept_shape(shape, axes)
    return tuple(size for axis, size in enumerate(shape) if axis not in axes) or (1,)


def unreduced(data: Array, shape: Shape, axes: tuple[int, ...]) -> Any:
    """A reduction's result or its gradient, seen so that it broadcasts against the input."""
    return reshaped(data, kept_shape(shape, axes))


def sample_reduction(draw: Draw, low: float = -3, high: float = 3, special: tuple[float, ...] = (np.nan,)) -> Call:
    """A call with the arguments that reductions share."""
    shape = draw.shape(1, 4)
    return Call(draw.array(shape, low, high, special), draw.axes(len(shape)), draw.flag(), draw.flag())


def public_reduction(primitive: Op, **declared: Any) -> Op:
    """Declare the operator that applies a reduction with MXNet's arguments."""

    def reduce(data: Array, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Array:
        axes = reduced_axes(data.ndim, axis, exclude)
        return primitive(data, axes=axes, shape=reduced_shape(data.shape, axes, keepdims))

    reduce.__name__ = reduce.__qualname__ = primitive.name.removeprefix("_")
    reduce.__module__ = primitive.__module__
    reduce.__doc__ = (
        f"{primitive.__doc__}\n\n``axis`` is one axis, several, or by default all; ``exclude`` takes the others."
    )
    return composite(**{"dtypes": primitive.dtypes, "sample": sample_reduction, "method": True, **declared})(reduce)


def _spread(g: Array, data_spec: Spec, axes: tuple[int, ...]) -> Array | Uniform:
    if g.size == 1:
        return Uniform(reshaped(g, ()))
    return broadcast(unreduced(g, data_spec.shape, axes), data_spec.shape)


@reduction(identity=0, grad=_spread, dtypes=dtypes.NUMBERS)
def _sum(total: float, x: float) -> float:
    """The sum over axes. Integers keep their dtype, and wrap."""
    return scalar.accumulate(total, x)


@Builtin
def _average(target: Target) -> Callable[[Any, Any], Any]:
    return (lambda total, count: total / count) if target.real.kind == "f" else truncated_quotient


def _mean_gradient(g: Array, data_spec: Spec, axes: tuple[int, ...]) -> Array | Uniform:
    return _spread(g / max(math.prod(data_spec.shape[axis] for axis in axes), 1), data_spec, axes)


def _unit_for_sums(mean: float) -> float:
    return 1.0 if abs(mean) < math.inf else 2.0**-16  # which leaves room for the longest segment


@reduction(identity=0, finish=_average, grad=_mean_gradient, rescue=_unit_for_sums, dtypes=dtypes.NUMBERS)
def _plain_mean(total: float, x: float) -> float:
    return scalar.accumulate(total, x)


def _unwrap_means(start: int, stop: int, wrapped: Span, rough: Span, out: Span, count: int) -> None:
    """What the exact sum has beyond ``count`` times a near guess is small, so its last 64 bits tell it."""
    for i in range(start, stop):
        guess = np.int64(rough[i] / count * (1.0 - 2.0**-48))  # a mean rounded to 2**63 would not fit
        rest = np.int64(np.uint64(wrapped[i]) - np.uint64(guess) * np.uint64(count))
        floor = guess + rest // count
        out[i] = floor + 1 if floor < 0 and rest % count else floor


def _lower_int64_mean(data: Slot, out: Slot, *, axes: tuple[int, ...], shape: Shape) -> Iterator[Launch]:
    sums = [out.temporary(out.size, dtype=dtype) for dtype in (dtypes.INT64, dtypes.FLOAT64)]
    for totals in sums:
        values = [Window.over(data, data.shape)]
        yield from _sum.reduce(Formula.identity(totals.dtype), data.shape, values, axes, totals)
    count = max(data.size // out.size, 1)
    yield Launch(_unwrap_means, *sums, Write(out.flat), count, over=out.size, cost=5)


@kernel(_lower_int64_mean, grad=_mean_gradient, dtypes=(dtypes.INT64,), batch=along_axes)
def _int64_mean(data: Spec, *, axes: tuple[int, ...], shape: Shape) -> Spec:
    return data.like(shape)


@composite(dtypes=dtypes.NUMBERS)
def _mean(data: Array, axes: tuple[int, ...], shape: Shape) -> Array:
    """The mean over axes. Integers keep their dtype, and are rounded toward zero."""
    return (_int64_mean if data.dtype == dtypes.INT64 else _plain_mean)(data, axes=axes, shape=shape)


_is_extreme = Fused(lambda data, extreme: (data == extreme) + (data != data))


def _share_among_ties(g: Array, data: Array, out: Array, axes: tuple[int, ...]) -> Array:
    ties = _is_extreme(data, unreduced(out, data.shape, axes))
    wide = compute_type(g.spec.dtype)  # float16 counts only to 65504
    share = ops.cast(ops.cast(g, wide) / _sum(ops.cast(ties, wide), axes=axes, shape=g.shape), g.dtype)
    return ops._keep(unreduced(share, data.shape, axes), ties)


@reduction(identity=-math.inf, grad=_share_among_ties, dtypes=dtypes.ALL)
def _max(total: float, x: float) -> float:
    """The largest element over axes, or NaN if there is one. Ties share the gradient."""
    return scalar.maximum(total, x)


@reduction(identity=math.inf, grad=_share_among_ties, dtypes=dtypes.ALL)
def _min(total: float, x: float) -> float:
    """The smallest element over axes, or NaN if there is one. Ties share the gradient."""
    return scalar.minimum(total, x)


def _times_the_others(g: Array, factors: Array) -> Array:
    """For each row of a matrix, ``g`` times all the other rows. With no division, it is exact at zeros to any order."""
    count, half = len(factors), (len(factors) + 1) // 2
    if count <= 1:
        return sliced(g, 0, 0, count)
    if count % 2:
        factors = ops._join(factors, filled(g.spec, 1), axis=0)
    upper, lower = divided(factors, 0, (half, half))
    rest = _times_the_others(g, upper * lower)
    return sliced(ops._join(rest * lower, rest * upper, axis=0), 0, 0, count)


def _product_gradient(g: Array, data: Array, axes: tuple[int, ...]) -> Array:
    order = (*axes, *(axis for axis in range(data.ndim) if axis not in axes))
    factors = permuted(data, order)
    rows = reshaped(factors, (math.prod(factors.shape[: len(axes)]), g.size))
    found = reshaped(_times_the_others(reshaped(g, (1, g.size)), rows), factors.shape)
    return permuted(found, tuple(map(order.index, range(data.ndim))))


def _others_in_rows(start: int, stop: int, g: Span, data: Span, out: Span) -> None:
    """Each element gets the product of those before it and that of those after, from two ends at once."""
    for row in range(start, stop):
        before, after, last = 1.0, scalar.real(g[row]), data.shape[1] - 1
        for i in range(last + 1):
            has_met = i > last - i
            out[row, i] = before * out[row, i] if has_met else before
            out[row, last - i] = after * out[row, last - i] if has_met or i == last - i else after
            before, after = before * data[row, i], after * data[row, last - i]


def _others_in_columns(start: int, stop: int, g: Span, data: Span, out: Span, running: Span) -> None:
    """An item is some columns of one matrix."""
    _, count, columns = data.shape
    for item in range(start, stop):
        n, first, some = column_block(item, columns, len(running))
        for j in range(some):
            running[j] = 1.0
        for i in range(count):
            for j in range(some):
                out[n, i, first + j] = running[j]
                running[j] *= data[n, i, first + j]
        for j in range(some):
            running[j] = g[n, first + j]
        for i in range(count - 1, -1, -1):
            for j in range(some):
                out[n, i, first + j] *= running[j]
                running[j] *= data[n, i, first + j]


def _lower_others(g: Slot, data: Slot, out: Slot) -> Launch:
    (outer, count, inner), wide = data.shape, dtypes.FLOAT64
    if inner == 1:
        arrays = g.flat, data.reshape(outer, count), Write(out.reshape(outer, count))
        return Launch(_others_in_rows, *arrays, over=outer, cost=5 + 1.5 * count, real=wide)
    items, cost = outer * -(-inner // _COLUMNS), 20 + count * min(inner, _COLUMNS)
    return Launch(_others_in_columns, g, data, Write(out), Scratch((_COLUMNS,), wide), over=items, cost=cost, real=wide)


@kernel(_lower_others, grad=NO_GRADIENT, batch=over_rows())
def _prod_backward(g: Spec, data: Spec) -> Spec:
    """For the product along the middle one of three axes."""
    return data


def _fused_product_gradient(g: Array, data: Array, axes: tuple[int, ...]) -> Array:
    if data.context.is_gpu or not axes or axes[-1] - axes[0] >= len(axes):
        return _product_gradient(g, data, axes)
    outer, inner = math.prod(data.shape[: axes[0]]), math.prod(data.shape[axes[-1] + 1 :])
    lines = reshaped(data, (outer, math.prod(data.shape[axes[0] : axes[-1] + 1]), inner))
    return reshaped(_prod_backward(reshaped(g, (outer, inner)), lines), data.shape)


@reduction(identity=1, grad=_product_gradient, fused_grad=_fused_product_gradient, dtypes=dtypes.NUMBERS)
def _prod(total: float, x: float) -> float:
    """The product over axes. Integers keep their dtype, and wrap."""
    return total * x


_nan_replaced = Fused(lambda data, value: ops._select(data == data, data, value))


@composite(dtypes=dtypes.NUMBERS)
def _nansum(data: Array, axes: tuple[int, ...], shape: Shape) -> Array:
    """The sum over axes of the elements that are not NaN."""
    return _sum(_nan_replaced(data, 0), axes=axes, shape=shape)


@composite(dtypes=dtypes.NUMBERS)
def _nanprod(data: Array, axes: tuple[int, ...], shape: Shape) -> Array:
    """The product over axes of the elements that are not NaN."""
    return _prod(_nan_replaced(data, 1), axes=axes, shape=shape)


def _sample_product(draw: Draw) -> Call:
    """Few factors, so that no dtype overflows."""
    shape = tuple(draw.size(3) for _ in range(draw.integer(1, 3)))
    return Call(draw.array(shape, -1.4, 1.4, [np.nan]), draw.axes(len(shape)), draw.flag(), draw.flag())


public_reduction(_prod, sample=_sample_product)
public_reduction(_nanprod, sample=_sample_product)
public_reduction(_nansum)
public_reduction(_sum, aliases=["sum_axis"])
public_reduction(_mean)
public_reduction(_max, aliases=["max_axis"])
public_reduction(_min, aliases=["min_axis"])
