"""Norms, moments, running sums and histograms."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradloom.engine.launch import Launch, Scratch, Shape, Slot, Write
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.codegen.layout import column_block
from gradloom.ops.codegen.loops import convert_launch
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Fixed, Spec, dtypes, ops
from gradloom.ops.core.batching import along_axes
from gradloom.ops.core.spec import around, as_axis, as_int, one_of
from gradloom.ops.core.window import Window
from gradloom.ops.families import Fused, composite, elementwise, kernel, on_host
from gradloom.ops.families.reducing import kept_shape
from gradloom.ops.shape.movement import reshaped

from .cuda_scans import running_sum_launches
from .reductions import reduced_axes, reduced_shape, unreduced

_COLUMNS = 256  # that are summed side by side


def _sample_norm(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape), draw.choice(2, 1), draw.axes(len(shape)), draw.choice(None, "float64"), draw.flag())


@composite(sample=_sample_norm, method=True)
def norm(data: Array, ord: int = 2, axis: Any = None, out_dtype: Any = None, keepdims: bool = False) -> Array:
    """The Euclidean length (``ord=2``) or the sum of magnitudes (``ord=1``) over axes.

    At zero its gradient is 0, and a second derivative through the Euclidean length is NaN.
    """
    axes, dtype = reduced_axes(data.ndim, axis), dtypes.as_dtype(out_dtype, data.spec.dtype)
    shape = reduced_shape(data.shape, axes, keepdims)
    data = data if data.spec.dtype.kind == "f" else ops.cast(data, dtypes.FLOAT64)
    real = np.result_type(data.dtype, dtype)
    if one_of(ord, "ord", 1, 2) == 1:
        return ops.cast(ops._sum(abs(ops.cast(data, real)), axes=axes, shape=shape), dtype)
    return ops.cast(ops._euclidean_length(data, axes=axes, shape=shape, dtype=real), dtype)


@elementwise(grad=NO_GRADIENT)
def _squared_distance(data: float, mean: float) -> float:
    return (data - mean) * (data - mean)


def _lower_moments(data: Slot, mean: Slot, variance: Slot, *, axes: tuple[int, ...], shape: Shape) -> Iterator[Launch]:
    """In float64, where a narrower float's square fits, and the rounding of a huge mean makes no variance."""
    wide, average = dtypes.FLOAT64, ops._plain_mean.reduce
    centres = mean.temporary(*kept_shape(data.shape, axes), dtype=wide)
    values = [Window.over(x, data.shape) for x in (data, centres)]
    yield from average(Formula.identity(wide), data.shape, values[:1], axes, centres)
    yield from average(_squared_distance.formula(wide), data.shape, values, axes, variance)
    yield convert_launch(centres, mean)


# Halves, since the distance between two floats need not be one.
_spread_moments = Fused(
    lambda to_mean, to_variance, data, mean, share: (
        to_mean * share + to_variance * (data * 0.5 - mean * 0.5) * share * 4
    )
)


def _moments_gradient(g: list[Array], data: Array, out0: Array, axes: tuple[int, ...]) -> Array:
    to_mean, to_variance, mean = (unreduced(x, data.shape, axes) for x in (*g, out0))
    return _spread_moments(to_mean, to_variance, data, mean, out0.size / max(data.size, 1))


@kernel(_lower_moments, grad=_moments_gradient, batch=along_axes)
def _moments(data: Spec, *, axes: tuple[int, ...], shape: Shape) -> list[Spec]:
    return [data.like(shape)] * 2


def _sample_moments(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape), draw.axes(len(shape)), draw.flag())


@composite(sample=_sample_moments, outputs=2)
def moments(data: Array, axes: Any = None, keepdims: bool = False) -> list[Array]:
    """The mean and the biased variance over axes, or over all."""
    chosen, wide = reduced_axes(data.ndim, axes), ops.cast(data, np.result_type(data.dtype, dtypes.FLOAT32))
    shape = reduced_shape(data.shape, chosen, keepdims)
    return [ops.cast(x, data.dtype) for x in _moments(wide, axes=chosen, shape=shape)]


def _run_along(start: int, stop: int, data: Any, out: Any, totals: Any, backward: bool) -> None:
    """An item is a block of columns of one row."""
    _, length, columns = data.shape
    for item in range(start, stop):
        i, first, width = column_block(item, columns, len(totals))
        for k in range(width):
            totals[k] = 0
        if width == 1:  # a total in a register is several times faster
            total = totals[0]
            for step in range(length):
                j = length - 1 - step if backward else step
                total += data[i, j, first]
                out[i, j, first] = total
            continue
        for step in range(length):
            j = length - 1 - step if backward else step
            for k in range(width):
                totals[k] += data[i, j, first + k]
                out[i, j, first + k] = totals[k]


def _lower_running(data: Slot, out: Slot, *, axis: int, backward: bool) -> Launch:
    rows, length, columns = sizes = around(data.shape, axis)
    block = min(columns, _COLUMNS)
    totals = Scratch((block,), dtypes.FLOAT64 if out.dtype.kind == "f" else dtypes.INT64)
    arguments = data.reshape(*sizes), Write(out.reshape(*sizes)), totals, backward
    return Launch(_run_along, *arguments, over=rows * -(-columns // block), cost=5 + length * (1 + 0.2 * block))


def _running_on_gpu(data: Slot, out: Slot, *, axis: int, backward: bool) -> Iterator[Launch]:
    sizes = around(data.shape, axis)
    return running_sum_launches(data.reshape(*sizes), out.reshape(*sizes), backward)


@kernel(
    _lower_running,
    cuda=_running_on_gpu,
    grad=lambda g, axis, backward: _running_sum(g, axis=axis, backward=not backward),
    dtypes=dtypes.NUMBERS,
    takes_half=True,
    batch=along_axes,
)
def _running_sum(data: Spec, *, axis: int, backward: bool) -> Spec:
    return data


def _sample_cumsum(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape), draw.choice(None, draw.axis(len(shape))), draw.choice(None, "float64"))


@composite(dtypes=dtypes.NUMBERS, sample=_sample_cumsum)
def cumsum(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    """The running sums along an axis or of the flattened array, in ``dtype`` if one is given."""
    a = ops.cast(a, dtypes.as_dtype(dtype, dtypes.INT64 if a.dtype == dtypes.BOOL else a.spec.dtype))
    if axis is None:
        a, axis = reshaped(a, (a.size,)), 0
    return _running_sum(a, axis=as_axis(axis, a.ndim), backward=False)


def _count_in_bins(data: Any, edges: Any = None, *, count: int, bounds: Any) -> Any:
    real = np.float32 if data.dtype in (np.float16, np.float32) else np.float64
    return np.histogram(data.astype(real), count if edges is None else edges, bounds)


@on_host(_count_in_bins, grad=NO_GRADIENT, dtypes=dtypes.NUMBERS, any_dtype=["edges"])
def _histogram(data: Spec, edges: Spec | None = None, *, count: int, bounds: Any) -> list[Spec]:
    if count < 1 or (edges and edges.ndim != 1):
        raise ValueError(f"bins must be a positive number or a vector of two edges or more, not {edges or count}")
    real = data.dtype if data.dtype.kind == "f" else dtypes.FLOAT64
    return [data.like((count,), dtypes.INT64), edges or data.like((count + 1,), real)]


def _sample_histogram(draw: Draw) -> Call:
    data, edges = Fixed(draw.array(draw.shape())), Fixed(np.array([-2, 0, 0.5, 2], "float32"))
    return Call(data, *draw.choice((4,), (8, (-2, 2)), (edges,)))


@composite(dtypes=dtypes.NUMBERS, sample=_sample_histogram, outputs=2)
def histogram(a: Array, bins: Any = 10, range: Any = None) -> list[Array]:
    """The int64 count of the elements in each bin, and the bins' edges. The last bin includes its upper edge.

    ``bins`` is an array of edges, or the number of equal bins over ``range``, which is by default that of the data.
    """
    if isinstance(bins, list | tuple | np.ndarray):
        bins = ops._array(bins, a.context, dtypes.FLOAT64)
    if isinstance(bins, Array):
        return _histogram(a, bins, count=bins.size - 1, bounds=None)
    return _histogram(a, count=as_int(bins, "bins"), bounds=None if range is None else tuple(range))
