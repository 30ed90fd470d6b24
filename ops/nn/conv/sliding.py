"""The geometry of a window that slides over 1 to 3 axes, which convolution and pooling share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradloom.engine.launch import Shape, Slot
from gradloom.ops.core import Array, Draw
from gradloom.ops.core.spec import as_ints, one_of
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


def planes(slot: Slot) -> Slot:
    """An array of images as a matrix with a row for each channel of each."""
    return slot.reshape(slot.shape[0] * slot.shape[1], math.prod(slot.shape[2:]))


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
