"""im2col and col2im, which lay an image's windows out as columns and add them back."""

import math
from collections.abc import Iterator
from typing import Any

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.cuda.teams import divided_by
from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.engine.scalar import real
from gradloom.ops.core import Array, Call, Draw, Spec
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.spec import as_ints
from gradloom.ops.families import composite, kernel
from gradloom.ops.families.parts import in_parts

from .sliding import (
    Axes,
    image_shape,
    in_three,
    kernel_shape,
    options_of,
    per_axis,
    planes,
    sample_axes,
    slide,
    windows_shape,
)
from .taps import pixel_under, shares_of, walking, window_over

_PLANES = 16  # for which a GPU's thread works out one position


def _unfold_rows(start: int, stop: int, data: Any, out: Any, deep: Shape, down: Shape, across: Shape) -> None:
    """An item is one tap of a row of windows."""
    size, windows, _, stride, dilate, pad = across
    _, taps, count = out.shape
    rows, column = count // windows, (size, windows, across[2], 0, 0, 0)
    for item in range(start, stop):
        plane, tap, first = item // rows // taps, item // rows % taps, item % rows * windows
        row, shift = pixel_under(first, tap, deep, down, column), tap % across[2] * dilate - pad
        for i in range(windows):
            at = i * stride + shift
            out[plane, tap, first + i] = data[plane, row + at] if row >= 0 and 0 <= at < size else 0.0


def _fold_rows(start: int, stop: int, columns: Any, out: Any, deep: Shape, down: Shape, across: Shape) -> None:
    """An item is a row of the image."""
    size, windows, _, stride, dilate, pad = across
    rows, column = out.shape[1] // size, (size, windows, across[2], 1, 0, 0)
    for item in range(start, stop):
        plane, first = item // rows, item % rows * size
        for i in range(size):
            out[plane, first + i] = 0.0
        for tap in range(columns.shape[1]):
            row, shift = window_over(first, tap, deep, down, column), tap % across[2] * dilate - pad
            if row >= 0:
                for i in range(max(-(shift // stride), 0), min(-((shift - size) // stride), windows)):
                    out[plane, first + i * stride + shift] += columns[plane, tap, row + i]


def _by_tap(columns: Slot, image: Slot, axes: Axes) -> Slot:
    return columns.reshape(planes(image).shape[0], math.prod(kernel_shape(axes)), columns.shape[2])


def _lower_unfold(data: Slot, out: Slot, *, axes: Axes) -> Launch:
    arguments, length = (planes(data), Write(_by_tap(out, data, axes)), *in_three(axes)), axes[-1].windows
    return Launch(_unfold_rows, *arguments, over=out.size // length, cost=20 + 0.5 * length)


def _lower_fold(columns: Slot, out: Slot, *, axes: Axes) -> Launch:
    arguments, length = (_by_tap(columns, out, axes), Write(planes(out)), *in_three(axes)), axes[-1].size
    return Launch(_fold_rows, *arguments, over=out.size // length, cost=math.prod(kernel_shape(axes)) * (20 + length))


def _unfold_elements(start: int, stop: int, data: Span, out: Span, deep: Shape, down: Shape, across: Shape) -> None:
    """An item is one tap of one window, in some planes."""
    line, window = divided_by(start, out.shape[2])
    block, tap = divided_by(line, out.shape[1])
    pixel = pixel_under(window, tap, deep, down, across)
    for plane in range(block * _PLANES, min((block + 1) * _PLANES, len(out))):
        out[plane, tap, window] = data[plane, pixel] if pixel >= 0 else 0.0


def unfold_on_gpu(data: Slot, out: Slot, *, axes: Axes) -> Launch:
    count, taps, windows = (out := _by_tap(out, data, axes)).shape
    items = -(-count // _PLANES) * taps * windows
    return Launch(_unfold_elements, planes(data), Write(out), *in_three(axes), over=items, cost=1)


def _add_column(total: float, columns: Span, window: int, tap: int) -> float:
    return total + columns[tap, window]


_sum_columns = walking(_add_column, from_pixel=True)


def _fold_elements(
    start: int, stop: int, columns: Span, out: Span, shares: Shape, deep: Shape, down: Shape, across: Shape
) -> None:
    line, pixel = divided_by(start, out.shape[2])
    part, plane = (0, line) if len(out) == 1 else divided_by(line, len(columns))
    out[part, plane, pixel] = _sum_columns(real(0), columns[plane], pixel, part, shares, deep, down, across)


def fold_on_gpu(columns: Slot, out: Slot, *, axes: Axes) -> Iterator[Launch]:
    shares = shares_of(out, axes)
    sums, finish = in_parts(planes(out), math.prod(shares))
    yield Launch(
        _fold_elements, _by_tap(columns, out, axes), Write(sums), shares, *in_three(axes), over=sums.size, cost=1
    )
    yield from finish


@kernel(_lower_unfold, cuda=unfold_on_gpu, grad=lambda g, axes: _fold(g, axes=axes), batch=over_rows())
def _unfold(data: Spec, *, axes: Axes) -> Spec:
    return data.like((data.shape[0], data.shape[1] * math.prod(kernel_shape(axes)), math.prod(windows_shape(axes))))


@kernel(_lower_fold, cuda=fold_on_gpu, grad=lambda g, axes: _unfold(g, axes=axes), batch=over_rows())
def _fold(columns: Spec, *, axes: Axes) -> Spec:
    taps, windows = math.prod(kernel_shape(axes)), math.prod(windows_shape(axes))
    if columns.ndim != 3 or columns.shape[1] % taps or columns.shape[2] != windows:
        raise ValueError(f"data must have shape (batch, channels * {taps}, {windows}), not {columns.shape}")
    return columns.like((columns.shape[0], columns.shape[1] // taps, *image_shape(axes)))


def _sample_im2col(draw: Draw) -> Call:
    axes = sample_axes(draw)
    return Call(draw.array((draw.size(2), draw.size(2), *image_shape(axes))), **options_of(axes))


@composite(sample=_sample_im2col)
def im2col(data: Array, kernel: Any, stride: Any = None, dilate: Any = None, pad: Any = None) -> Array:
    """Each window of a convolution as a column, in shape ``(batch, channels * kernel size, windows)``."""
    return _unfold(data, axes=slide(data.shape[2:], kernel, stride, dilate, pad))


def _sample_col2im(draw: Draw) -> Call:
    axes = sample_axes(draw)
    shape = draw.size(2), draw.size(2) * math.prod(kernel_shape(axes)), math.prod(windows_shape(axes))
    return Call(draw.array(shape), image_shape(axes), **options_of(axes))


@composite(sample=_sample_col2im)
def col2im(
    data: Array, output_size: Any, kernel: Any, stride: Any = None, dilate: Any = None, pad: Any = None
) -> Array:
    """The adjoint of ``im2col``: images of ``output_size`` in which each column is added to its window."""
    image = per_axis(output_size, "output_size", len(as_ints(kernel, "kernel")), 0)
    return _fold(data, axes=slide(image, kernel, stride, dilate, pad))
