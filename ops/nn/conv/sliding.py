"""The geometry of a window that slides over 1 to 3 axes, which convolution and pooling share; im2col and col2im."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradloom.engine.launch import Launch, Shape, Slot, Write
from gradloom.ops.core import Array, Call, Draw, Spec
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.spec import as_ints, one_of
from gradloom.ops.families import composite, kernel
from gradloom.ops.shape.movement import axis_moved


class Axis(NamedTuple):
    """Tap ``t`` of window ``i`` is at ``i * stride + t * dilate - pad``. What is outside the image is padding."""

    size: int = 1  # of the image
    windows: int = 1
    taps: int = 1
    stride: int = 1
    dilate: int = 1
    pad: int = 0

    @property
    def reach(self) -> int:
        """How much of the image one window spans."""
        return (self.taps - 1) * self.dilate + 1


Axes = tuple[Axis, ...]


def image_shape(axes: Axes) -> Shape:
    return tuple(axis.size for axis in axes)


def windows_shape(axes: Axes) -> Shape:
    return tuple(axis.windows for axis in axes)


def kernel_shape(axes: Axes) -> Shape:
    return tuple(axis.taps for axis in axes)


def is_one_window(axes: Axes) -> bool:
    """Whether the only window is the whole image."""
    return all(axis.windows == 1 and axis.taps == axis.size and not axis.pad for axis in axes)


def in_three(axes: Axes) -> Axes:
    """Kernels are written for three axes: deep, down and across."""
    return (Axis(),) * (3 - len(axes)) + axes


def per_axis(value: Any, what: str, ndim: int, least: int) -> Shape:
    """An option with an integer for each axis. One integer stands for all, and the default is the least allowed."""
    values = () if value is None else as_ints(value, what)
    values = values * ndim if isinstance(value, int) else values or (least,) * ndim
    if len(values) != ndim or not all(least <= each < 2**31 for each in values):
        raise ValueError(f"{what} must be {ndim} integers from {least} to 2**31 - 1, not {value}")
    return values


def slide(image: Shape, kernel: Any, stride: Any, dilate: Any, pad: Any) -> Axes:
    """The windows that fit wholly in a padded image."""
    if not 1 <= len(image) <= 3:
        raise ValueError(f"data must have a batch axis, a channel axis and 1 to 3 others, not {len(image)} others")
    if kernel is None or not as_ints(kernel, "kernel"):
        raise ValueError("kernel is missing")
    options = (kernel, "kernel", 1), (stride, "stride", 1), (dilate, "dilate", 1), (pad, "pad", 0)
    columns = [per_axis(value, what, len(image), least) for value, what, least in options]
    axes = [Axis(size, 0, *rest) for size, *rest in zip(image, *columns, strict=True)]
    if any(axis.reach > axis.size + 2 * axis.pad for axis in axes):
        reach = tuple(axis.reach for axis in axes)
        raise ValueError(f"the kernel spans {reach}, which exceeds an image of {image} padded by {columns[-1]}")
    return tuple(axis._replace(windows=(axis.size + 2 * axis.pad - axis.reach) // axis.stride + 1) for axis in axes)


def check_images(data: Array, what: str = "data") -> None:
    """For the operators that take flat images alone."""
    if data.ndim != 4:
        raise ValueError(f"{what} must have shape (batch, channels, height, width), not {data.shape}")


def layouts(ndim: int) -> tuple[str, str]:
    """The names of the two layouts of an image with so many axes: channels first, and channels last."""
    return "NC" + "DHW"[-ndim:], "N" + "DHW"[-ndim:] + "C"


def is_channels_last(layout: str | None, shape: Shape) -> bool:
    """Checks a ``layout`` option against the data's shape."""
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"data must have a batch axis, a channel axis and 1 to 3 others, not shape {shape}")
    first, last = layouts(len(shape) - 2)
    return one_of(layout, f"the layout of shape {shape}", None, first, last) == last


def in_layout(function: Callable[..., Array], layout: str | None, *arrays: Array) -> Any:
    """Apply a function of arrays that have their channels first to arrays in some layout."""
    if not is_channels_last(layout, arrays[0].shape):
        return function(*arrays)
    return axis_moved(function(*(axis_moved(x, x.ndim - 1, 1) for x in arrays)), 1, arrays[0].ndim - 1)


def _pixel_along(window: int, tap: int, axis: Shape) -> int:
    size, _, _, stride, dilate, pad = axis
    at = window * stride + tap * dilate - pad
    return at if at < size else -1


def pixel_under(window: int, tap: int, deep: Shape, down: Shape, across: Shape) -> int:
    """In a kernel: the pixel under a tap of a window, or -1 for padding. All three are flat indices."""
    row, tap_row = window // across[1], tap // across[2]
    z = _pixel_along(row // down[1], tap_row // down[2], deep)
    y = _pixel_along(row % down[1], tap_row % down[2], down)
    x = _pixel_along(window % across[1], tap % across[2], across)
    return (z * down[0] + y) * across[0] + x if min(z, y, x) >= 0 else -1


def _window_along(pixel: int, tap: int, axis: Shape) -> int:
    _, windows, _, stride, dilate, pad = axis
    at = pixel + pad - tap * dilate
    return at // stride if 0 <= at < windows * stride and at % stride == 0 else -1


def window_over(pixel: int, tap: int, deep: Shape, down: Shape, across: Shape) -> int:
    """In a kernel: the window that has a tap on a pixel, or -1."""
    row, tap_row = pixel // across[0], tap // across[2]
    z = _window_along(row // down[0], tap_row // down[2], deep)
    y = _window_along(row % down[0], tap_row % down[2], down)
    x = _window_along(pixel % across[0], tap % across[2], across)
    return (z * down[1] + y) * across[1] + x if min(z, y, x) >= 0 else -1


def planes(slot: Slot) -> Slot:
    """An array of images as a matrix with a row for each channel of each."""
    return slot.reshape(slot.shape[0] * slot.shape[1], math.prod(slot.shape[2:]))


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


@kernel(_lower_unfold, grad=lambda g, axes: _fold(g, axes=axes), batch=over_rows())
def _unfold(data: Spec, *, axes: Axes) -> Spec:
    return data.like((data.shape[0], data.shape[1] * math.prod(kernel_shape(axes)), math.prod(windows_shape(axes))))


@kernel(_lower_fold, grad=lambda g, axes: _unfold(g, axes=axes), batch=over_rows())
def _fold(columns: Spec, *, axes: Axes) -> Spec:
    taps, windows = math.prod(kernel_shape(axes)), math.prod(windows_shape(axes))
    if columns.ndim != 3 or columns.shape[1] % taps or columns.shape[2] != windows:
        raise ValueError(f"data must have shape (batch, channels * {taps}, {windows}), not {columns.shape}")
    return columns.like((columns.shape[0], columns.shape[1] // taps, *image_shape(axes)))


def sample_axes(draw: Draw, dilates: bool = True) -> Axes:
    """Windows that fit, on few enough pixels for numerical derivatives unless values are being tested."""
    ndim, axes = draw.choice(2, 1, 3), list[Axis]()
    for i in range(ndim):
        most = 2 if ndim == 3 else 3
        taps, stride, dilate = draw.integer(1, most), draw.choice(1, 2, 3), draw.choice(1, 1 + dilates)
        reach, pad = (taps - 1) * dilate + 1, draw.integer(0, min(taps - 1 + dilates, 2))
        size = max(reach - 2 * pad, 1) + (draw.length() if i == ndim - 1 else draw.integer(0, most))
        axes += slide((size,), taps, stride, dilate, pad)
    return tuple(axes)


def options_of(axes: Axes, names: Sequence[str] = ("stride", "dilate", "pad")) -> dict[str, Any]:
    """The keyword arguments that give such windows."""
    return {"kernel": kernel_shape(axes), **{name: tuple(getattr(axis, name) for axis in axes) for name in names}}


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
