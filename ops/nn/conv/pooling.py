"""Pooling over windows of 1 to 3 axes."""

import math
from typing import Any

from gradloom.engine import scalar
from gradloom.engine.launch import Slot, compute_type
from gradloom.ops.core import Array, Call, Draw, Spec, dtypes, ops
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.spec import as_int, one_of
from gradloom.ops.families import composite, elementwise, kernel
from gradloom.ops.families.kernels import Lower
from gradloom.ops.families.parts import unit_of
from gradloom.ops.indexing.long_sums import dtype_for_sums
from gradloom.ops.indexing.selection import gathered
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import reshaped

from . import planewise
from . import portable_pooling as portable
from .choice import suits_vectors
from .sliding import (
    Axes,
    image_shape,
    in_layout,
    is_one_window,
    kernel_shape,
    layouts,
    options_of,
    sample_axes,
    slide,
    windows_shape,
)


def _pooled(data: Spec, axes: Axes) -> Spec:
    return data.like(data.shape[:2] + windows_shape(axes))


def _lowerings(fast: Lower, general: Lower) -> dict[str, Any]:
    def lower(*slots: Slot, axes: Axes, **options: Any) -> Any:
        return (fast if suits_vectors(axes, *slots) else general)(*slots, axes=axes, **options)

    return {"lowering": lower, "cuda": general}


@kernel(
    **_lowerings(planewise.sums, portable.sums),
    grad=lambda g, axes, scale: _sum_unpool(g, axes=axes, scale=scale),
    batch=over_rows(),
)
def _sum_pool(data: Spec, *, axes: Axes, scale: float = 1.0) -> Spec:
    return _pooled(data, axes)


@kernel(
    **_lowerings(planewise.spread, portable.spread),
    grad=lambda g, axes, scale: _sum_pool(g, axes=axes, scale=scale),
    batch=over_rows(),
)
def _sum_unpool(heads: Spec, *, axes: Axes, scale: float) -> Spec:
    return heads.like(heads.shape[:2] + image_shape(axes))


def _to_maxima(g: Array, data: Array, axes: Axes) -> Array:
    return _max_unpool(g, data, axes=axes)


@kernel(**_lowerings(planewise.maxima, portable.maxima), grad=_to_maxima, batch=over_rows())
def _max_pool(data: Spec, *, axes: Axes) -> Spec:
    return _pooled(data, axes)


@kernel(
    **_lowerings(planewise.to_maxima, portable.to_maxima),
    grad=(lambda g, data, axes: _at_maxima(g, data, axes=axes), None),
    batch=over_rows(),
)
def _max_unpool(heads: Spec, data: Spec, *, axes: Axes) -> Spec:
    """Zeros, with each window's head added where the data has that window's first maximum."""
    return data


@kernel(portable.at_maxima, grad=(_to_maxima, None), batch=over_rows())
def _at_maxima(values: Spec, data: Spec, *, axes: Axes) -> Spec:
    return _pooled(data, axes)


def _average_pool(data: Array, axes: Axes, counts_padding: bool) -> Any:
    share = 1 / math.prod(kernel_shape(axes))
    counted = tuple(a._replace(size=a.size + 2 * a.pad, pad=0) for a in axes) if counts_padding else axes
    if all(not a.pad and (a.windows - 1) * a.stride + a.taps <= a.size for a in counted):
        return _sum_pool(data, axes=axes, scale=share)
    wide, unit = ops.cast(data, compute_type(data.spec.dtype)), unit_of(share)
    counts = _sum_pool(filled(wide.spec.like((1, 1, *image_shape(counted))), 1), axes=counted, scale=unit)
    return ops.cast(_sum_pool(wide, axes=axes, scale=unit) / ops.broadcast_maximum(counts, unit), data.spec.dtype)


def _pool_whole(data: Array, pool_type: str) -> Any:
    rows = reshaped(data, (data.shape[0] * data.shape[1], math.prod(data.shape[2:]), 1))
    if pool_type == "max":
        pooled = gathered(rows, reshaped(ops.argmax(rows, 1, dtype="int64"), (len(rows), 1, 1)))
    else:
        pooled = (ops.sum if pool_type == "sum" else ops.mean)(rows, 1)
    return reshaped(pooled, data.shape[:2] + (1,) * (data.ndim - 2))


def _pooling_axes(data: Array, kernel: Any, stride: Any, pad: Any, convention: str) -> Axes:
    image = data.shape[2:]
    if convention == "same":
        if pad is not None and any(pad if isinstance(pad, tuple | list) else [pad]):
            raise ValueError(f"pooling_convention 'same' takes no pad, but it is {pad}")
        axes = slide((2**31,) * len(image), kernel, stride, None, None)
        return tuple(a._replace(size=size, windows=-(-size // a.stride)) for a, size in zip(axes, image, strict=True))
    axes = slide(image, kernel, stride, None, pad)
    if convention == "full":
        return tuple(a._replace(windows=1 - (a.taps - a.size - 2 * a.pad) // a.stride) for a in axes)
    return axes


@elementwise(grad=(lambda g, total, power, out: g * ops._direction(out, total) / power, None))
def _signed_root(total: float, power: float) -> float:
    """Its gradient at zero is zero."""
    return math.copysign(scalar.sqrt(abs(total)) if power == 2 else scalar.power(abs(total), 1 / power), total)


def _power_pool(data: Array, axes: Axes, power: int) -> Any:
    if power < 1:
        raise ValueError(f"p_value must be at least 1, not {power}")
    if power == 1:
        return _sum_pool(data, axes=axes)
    powers = ops.cast(data, dtypes.FLOAT64) ** power  # they outgrow a narrow dtype long before the result does
    return ops.cast(_signed_root(_sum_pool(powers, axes=axes), power), data.dtype)


def _sample(draw: Draw) -> Call:
    axes, kind = sample_axes(draw, dilates=False), draw.choice("max", "avg", "sum", "lp")
    layout, convention = draw.choice(None, *layouts(len(axes))), draw.choice("valid", "full", "same")
    image, channels = image_shape(axes), draw.size(3)
    shape = (draw.size(2), *((*image, channels) if layout == layouts(len(axes))[1] else (channels, *image)))
    return Call(
        draw.array(shape, 0.5 if kind == "lp" else -3),
        **options_of(axes, ["stride"] if convention == "same" else ["stride", "pad"]),
        pool_type=kind,
        global_pool=draw.choice(False, False, False, True),
        pooling_convention=convention,
        p_value=draw.integer(1, 3),
        count_include_pad=draw.choice(None, False, True),
        layout=layout,
    )


@composite(sample=_sample, aliases=["Pooling_v1"])
def Pooling(
    data: Array,
    kernel: Any = None,
    pool_type: str = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: str = "valid",
    stride: Any = None,
    pad: Any = None,
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
) -> Array:
    """The "max", "avg" or "sum" of each window of each channel, or with "lp" the root of its sum of powers.

    The "valid" convention takes the windows that fit in the padded image, "full" also one that overhangs its end, and
    "same" one at each ``stride``, which is 1 by default. ``global_pool`` makes the whole image one window. An average
    counts the padding unless ``count_include_pad`` is false, and never the overhang. The gradient of a maximum goes
    to the first of any ties.
    """
    one_of(pool_type, "pool_type", "max", "avg", "sum", "lp")
    one_of(pooling_convention, "pooling_convention", "valid", "full", "same")

    def pool(x: Array) -> Any:
        if global_pool:
            axes = slide(x.shape[2:], x.shape[2:], None, None, None)
        else:
            axes = _pooling_axes(x, kernel, stride, pad, pooling_convention)
        if pool_type == "lp":
            return _power_pool(x, axes, as_int(p_value, "p_value"))
        if is_one_window(axes):
            return _pool_whole(x, pool_type)
        if pool_type == "max":
            return _max_pool(x, axes=axes)
        terms = ops.cast(x, dtype_for_sums(x.spec.dtype, math.prod(kernel_shape(axes))))
        if pool_type == "sum":
            return ops.cast(_sum_pool(terms, axes=axes), x.dtype)
        return ops.cast(_average_pool(terms, axes, count_include_pad is None or bool(count_include_pad)), x.dtype)

    return in_layout(pool, layout, data)
