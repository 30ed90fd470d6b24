"""Convolutions whose taps are moved by offsets that are data, and read between the pixels."""

import math
from typing import Any

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Call, Draw, dtypes, ops
from gradloom.ops.core.spec import as_int, one_of
from gradloom.ops.families import composite
from gradloom.ops.indexing.selection import gathered
from gradloom.ops.nn.normalisation import widened
from gradloom.ops.shape.creation import positions
from gradloom.ops.shape.movement import divided, permuted, reshaped

from .convolution import checked_bias, convolution_shapes
from .sliding import Axes, Axis, check_images, kernel_shape, options_of, slide, windows_shape


def _neighbours(places: Array, size: int, fades: bool) -> list[tuple[Array, Array]]:
    """The pixels before and after some places on an axis, each with its weights.

    If the image ``fades``, it has zeros around it. If not, it ends sharply at 0 and at its size.
    """
    is_inside = (places > -1 if fades else places >= 0) * (places < size)
    before = ops.floor(ops._keep(places, is_inside))
    share, found = ops._keep(places - before, is_inside) + 0 * (places - places).detach(), []  # NaN passes on
    for pixel, weight in ((before, is_inside - share), (before + 1, share)):
        exists = (pixel >= 0) * (pixel < size) if fades else 1
        found.append((ops.cast(ops.clip(pixel, 0, size - 1), dtypes.INT64), weight * exists))
    return found


def _usual_places(axis: Axis, like: Array, taps: Shape, windows: Shape) -> Array:
    """Where each tap of each window is along an axis, without an offset."""
    along = [positions(shape, like.context, like.spec.dtype) for shape in (taps, windows)]
    return along[0] * axis.dilate + (along[1] * axis.stride - axis.pad)


def _columns(data: Array, offset: Array, mask: Array | None, axes: Axes, groups: int) -> Array:
    """What each tap reads, in the shape (batch, channels, taps, windows)."""
    (batch, channels, height, width), (down, across) = data.shape, axes
    taps, windows, sets = down.taps * across.taps, down.windows * across.windows, batch * groups
    moves = divided(reshaped(offset, (sets, down.taps, across.taps, 2, down.windows, across.windows)), 3, (1, 1))
    y = moves[0] + _usual_places(down, offset, (down.taps, 1, 1, 1, 1), (down.windows, 1))
    x = moves[1] + _usual_places(across, offset, (across.taps, 1, 1, 1), (across.windows,))
    y, x = (reshaped(places, (sets, taps * windows, 1)) for places in (y, x))
    pixels = permuted(reshaped(data, (sets, channels // groups, height * width)), (0, 2, 1))
    factor, sides = 1 if mask is None else reshaped(mask, y.shape), _neighbours(x, width, mask is not None)
    terms = [
        gathered(pixels, row * width + column) * (factor * row_weight * column_weight)
        for row, row_weight in _neighbours(y, height, mask is not None)
        for column, column_weight in sides
    ]
    return reshaped(permuted(ops.add_n(*terms), (0, 2, 1)), (batch, channels, taps, windows))


def _shapes(
    data: Shape, kernel: Any, stride: Any, dilate: Any, pad: Any, num_filter: Any, num_group: int, groups: int
) -> dict[str, Shape]:
    axes = slide(data[2:], kernel, stride, dilate, pad)
    if as_int(groups, "num_deformable_group") < 1 or data[1] % groups:
        raise ValueError(f"num_deformable_group {groups} must divide the {data[1]} channels")
    taps = groups * math.prod(kernel_shape(axes))
    moves = {name: (data[0], count * taps, *windows_shape(axes)) for name, count in (("offset", 2), ("mask", 1))}
    return moves | convolution_shapes(data, kernel, num_filter, num_group, None)


def _deformed(
    arrays: tuple[Array, Array, Array | None, Array, Array | None], options: tuple[Any, ...], no_bias: bool, layout: Any
) -> Array:
    (data, offset, mask, weight, bias), (*window, filters, groups, offset_groups) = arrays, options
    check_images(data)
    one_of(layout, "layout", None, "NCHW")
    shapes, axes = _shapes(data.shape, *options), slide(data.shape[2:], *window)
    checked_bias(shapes, data, weight, bias, no_bias)
    for name, x in (("offset", offset), ("mask", mask)):
        if x is not None and x.shape != shapes[name]:
            raise ValueError(f"{name} must have shape {shapes[name]} for data of shape {data.shape}, not {x.shape}")
    columns = _columns(widened(data), widened(offset), None if mask is None else widened(mask), axes, offset_groups)
    depth = math.prod(weight.shape[1:])
    by_group = reshaped(columns, (data.shape[0], groups, depth, columns.shape[3]))
    product = ops.matmul(reshaped(widened(weight), (groups, filters // groups, depth)), by_group)
    result = reshaped(product, (data.shape[0], filters, *windows_shape(axes)))
    return ops.cast(result if bias is None else result + reshaped(widened(bias), (filters, 1, 1)), data.dtype)


def _sample(draw: Draw, *moves: str) -> Call:
    taps, groups, offset_groups = (draw.integer(1, 2), draw.integer(1, 2)), draw.choice(1, 2), draw.choice(1, 2)
    data = draw.size(2), 2 * draw.integer(1, 2), draw.integer(3, 4), 3
    axes = slide(data[2:], taps, draw.choice(1, 2), draw.choice(1, 2), draw.choice(0, 1))
    window, no_bias = options_of(axes), draw.flag()
    shapes = _shapes(
        data, window["kernel"], window["stride"], window["dilate"], window["pad"], 2, groups, offset_groups
    )
    arrays = [draw.array(shapes[name], -1.5, 1.5) for name in (*moves, "weight", "bias")[: 2 + len(moves) - no_bias]]
    counts = {"num_filter": 2, "num_group": groups, "num_deformable_group": offset_groups}
    return Call(draw.array(data), *arrays, **window, **counts, no_bias=no_bias)


def _parameters(
    data: Shape,
    kernel: Any,
    stride: Any,
    dilate: Any,
    pad: Any,
    num_filter: Any,
    num_group: int,
    num_deformable_group: int,
) -> dict[str, Shape]:
    return _shapes(data, kernel, stride, dilate, pad, num_filter, num_group, num_deformable_group)


_USES_BIAS = {"bias": lambda no_bias: not no_bias}


@composite(sample=lambda draw: _sample(draw, "offset"), uses=_USES_BIAS, parameters=_parameters)
def contrib_DeformableConvolution(
    data: Array,
    offset: Array,
    weight: Array,
    bias: Array | None = None,
    kernel: Any = None,
    stride: Any = None,
    dilate: Any = None,
    pad: Any = None,
    num_filter: int | None = None,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: str | None = None,
) -> Array:
    """``Convolution`` of flat images, with each tap of each window moved, and read by bilinear interpolation.

    The channels of ``offset`` are, for each of ``num_deformable_group`` groups of the data's channels and each tap,
    the move down and the move across. A tap outside the image reads 0.
    """
    options = kernel, stride, dilate, pad, num_filter, num_group, num_deformable_group
    return _deformed((data, offset, None, weight, bias), options, no_bias, layout)


@composite(sample=lambda draw: _sample(draw, "offset", "mask"), uses=_USES_BIAS, parameters=_parameters)
def contrib_ModulatedDeformableConvolution(
    data: Array,
    offset: Array,
    mask: Array,
    weight: Array,
    bias: Array | None = None,
    kernel: Any = None,
    stride: Any = None,
    dilate: Any = None,
    pad: Any = None,
    num_filter: int | None = None,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: str | None = None,
) -> Array:
    """``DeformableConvolution`` in which ``mask`` multiplies what each tap reads, and the image has zeros around it.

    ``im2col_step``, like ``workspace``, is a hint about memory.
    """
    options = kernel, stride, dilate, pad, num_filter, num_group, num_deformable_group
    return _deformed((data, offset, mask, weight, bias), options, no_bias, layout)
