"""Margins around an array."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gradloom.engine.compiler.kernel_types import Span
from gradloom.engine.launch import Launch, Slot, Write
from gradloom.ops.core import Array, Call, Draw, Spec, dtypes, ops
from gradloom.ops.core.batching import along_axes
from gradloom.ops.core.spec import around, as_ints, one_of, with_size
from gradloom.ops.families import composite, kernel
from gradloom.ops.indexing.long_sums import summed_into
from gradloom.ops.indexing.selection import gather_launch, scatter_launches

from .creation import filled
from .movement import Window, embedded


def _source(place: int, last: int, mirrors: bool) -> int:
    """The index whose element is shown at a place that may lie in the margins."""
    return last - abs(last - abs(place)) if mirrors else max(min(place, last), 0)


def _extend_rows(start: int, stop: int, data: Any, out: Any, inner: int, before: int, mirrors: bool) -> None:
    """A row holds the padded axis and the ``inner`` elements of each of its steps."""
    size, margins = data.shape[1] // inner, (out.shape[1] - data.shape[1]) // inner
    for row in range(start, stop):
        for i in range(data.shape[1]):
            out[row, before * inner + i] = data[row, i]
        for margin in range(margins):
            place = margin if margin < before else margin + size
            source = _source(place - before, size - 1, mirrors)
            for k in range(inner):
                out[row, place * inner + k] = data[row, source * inner + k]


def _fold_rows(start: int, stop: int, data: Any, out: Any, inner: int, before: int, mirrors: bool) -> None:
    size, margins = out.shape[1] // inner, (data.shape[1] - out.shape[1]) // inner
    for row in range(start, stop):
        for i in range(out.shape[1]):
            out[row, i] = data[row, before * inner + i]
        for margin in range(margins):
            place = margin if margin < before else margin + size
            source = _source(place - before, size - 1, mirrors)
            for k in range(inner):
                out[row, source * inner + k] += data[row, place * inner + k]


def _list_sources(start: int, stop: int, out: Span, before: int, last: int, mirrors: bool) -> None:
    out[start] = _source(start - before, last, mirrors)


def _margins_on_gpu(
    data: Slot, out: Slot, *, axis: int, before: int, after: int, mirrors: bool, folds: bool
) -> Iterator[Launch]:
    """As a choice of slices, or its adjoint."""
    data, out = (x.reshape(*around(x.shape, axis)) for x in (data, out))
    padded = (data if folds else out).shape[1]
    sources, last = out.temporary(1, padded, 1, dtype=dtypes.INT64), padded - before - after - 1
    yield Launch(_list_sources, Write(sources.flat), before, last, mirrors, over=padded, cost=1)
    yield from scatter_launches(data, sources, out) if folds else [gather_launch(data, sources, out)]


def _lower_margins(
    data: Slot, out: Slot, *, axis: int, before: int, after: int, mirrors: bool, folds: bool
) -> Iterable[Launch]:
    rows, _, inner = around(data.shape, axis)
    data, out = (x.reshape(rows, x.size // rows) for x in (data, out))

    def lower(body: Callable[..., None], source: Slot, target: Slot) -> list[Launch]:
        return [Launch(body, source, Write(target), inner, before, mirrors, over=rows, cost=10 + 0.1 * out.shape[1])]

    if folds:
        return summed_into(out, before + after, lambda totals: lower(_fold_rows, data, totals))
    return lower(_extend_rows, data.as_bits(), out.as_bits())


def _margins_gradient(g: Array, axis: int, before: int, after: int, mirrors: bool, folds: bool) -> Array:
    return _margins(g, axis=axis, before=before, after=after, mirrors=mirrors, folds=not folds)


@kernel(_lower_margins, cuda=_margins_on_gpu, grad=_margins_gradient, dtypes=dtypes.ALL, batch=along_axes)
def _margins(data: Spec, *, axis: int, before: int, after: int, mirrors: bool, folds: bool = False) -> Spec:
    """An axis extended by its own elements; or the adjoint, which adds the margins back to where they came from."""
    size = data.shape[axis]
    if not folds and size <= (max(before, after) if mirrors else 0):
        raise ValueError(f"axis {axis} of size {size} is too short for margins of {before} and {after}")
    return data.like(with_size(data.shape, axis, size - before - after if folds else size + before + after))


def _framed(data: Array, margins: list[tuple[int, int]], value: float) -> Array:
    shape = tuple(before + size + after for size, (before, after) in zip(data.shape, margins, strict=True))
    window = Window.whole(shape)
    for axis, (before, _) in enumerate(margins):
        window = window.sliced(axis, slice(before, before + data.shape[axis]))
    if value == 0 and not np.signbit(value):
        return embedded(data, window, shape)
    return ops._overwrite(filled(data.spec.like(shape), value), data, window=window)


def _sample_pad(draw: Draw) -> Call:
    mode, sizes = draw.choice("constant", "edge", "reflect"), [draw.integer(1, 3) for _ in range(draw.integer(2, 3))]
    widths = [draw.integer(0, size - 1 if mode == "reflect" else 2) for size in sizes for _ in range(2)]
    data = draw.array((draw.size(2), draw.size(2), *sizes))
    return Call(data, mode, (0, 0, 0, 0, *widths), draw.choice(0, draw.number()))


@composite(dtypes=dtypes.ALL, sample=_sample_pad, method=True, aliases=["Pad"])
def pad(data: Array, mode: str, pad_width: Any, constant_value: float = 0) -> Array:
    """The array with margins, whose widths before and after each axis in turn are ``pad_width``.

    They hold ``constant_value`` ("constant"), the nearest element ("edge"), or the mirror image about it ("reflect").
    """
    widths = as_ints(pad_width, "pad_width")
    if len(widths) != 2 * data.ndim or min(widths, default=0) < 0:
        raise ValueError(f"pad_width {widths} must have two widths, none negative, for each axis of {data.shape}")
    margins = list(zip(widths[::2], widths[1::2], strict=True))
    if one_of(mode, "mode", "constant", "edge", "reflect") == "constant":
        return _framed(data, margins, constant_value)
    for axis, (before, after) in enumerate(margins):
        if before or after:
            data = _margins(data, axis=axis, before=before, after=after, mirrors=mode == "reflect")
    return data
