"""Convolution and its transpose.

The three primitives are the derivatives of one trilinear form in the data, the weight and the result's gradient, so
the gradients of each are the other two.
"""

from typing import Any

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Call, Draw, Spec, ops
from gradloom.ops.core.batching import over_rows
from gradloom.ops.core.spec import as_int, as_ints
from gradloom.ops.families import composite, kernel
from gradloom.ops.shape.movement import reshaped, sum_to

from . import choice, cuda_convolution
from .sliding import (
    Axes,
    Axis,
    image_shape,
    in_layout,
    is_channels_last,
    is_one_window,
    kernel_shape,
    layouts,
    options_of,
    per_axis,
    sample_axes,
    slide,
    windows_shape,
)


def _bias_gradient(g: Array) -> Array:
    return reshaped(sum_to(g, (g.shape[1],) + (1,) * (g.ndim - 2)), g.shape[1:2])


@kernel(
    choice.forward,
    cuda=cuda_convolution.forward,
    grad=(
        lambda g, weight, axes, groups: _deconvolve(g, weight, axes=axes, groups=groups),
        lambda g, data, axes, groups: _convolution_weights(data, g, axes=axes, groups=groups),
        _bias_gradient,
    ),
    batch=over_rows("data"),
)
def _convolve(
    data: Spec, weight: Spec, bias: Spec | None = None, *, axes: Axes, groups: int, rectify: bool = False
) -> Spec:
    """``rectify`` applies relu too. The gradient rules ignore it: it is for graphs that are already differentiated."""
    return data.like((data.shape[0], weight.shape[0], *windows_shape(axes)))


_convolve.takes_epilogue = True


@kernel(
    choice.transposed,
    cuda=cuda_convolution.transposed,
    grad=(
        lambda g, weight, axes, groups: _convolve(g, weight, axes=axes, groups=groups),
        lambda g, data, axes, groups: _convolution_weights(g, data, axes=axes, groups=groups),
        _bias_gradient,
    ),
    batch=over_rows("data"),
)
def _deconvolve(data: Spec, weight: Spec, bias: Spec | None = None, *, axes: Axes, groups: int) -> Spec:
    return data.like((data.shape[0], weight.shape[1] * groups, *image_shape(axes)))


@kernel(
    choice.weights,
    cuda=cuda_convolution.weights,
    grad=(
        lambda g, heads, axes, groups: _deconvolve(heads, g, axes=axes, groups=groups),
        lambda g, data, axes, groups: _convolve(data, g, axes=axes, groups=groups),
    ),
)
def _convolution_weights(data: Spec, heads: Spec, *, axes: Axes, groups: int) -> Spec:
    return data.like((heads.shape[1], data.shape[1] // groups, *kernel_shape(axes)))


def _parameter_shapes(
    data: Shape, kernel: Any, num_filter: Any, num_group: int, layout: str | None, is_transposed: bool
) -> dict[str, Shape]:
    is_last = is_channels_last(layout, data)
    channels, filters, groups = data[-1 if is_last else 1], as_int(num_filter, "num_filter"), num_group
    if as_int(groups, "num_group") < 1 or channels % groups or filters % groups:
        raise ValueError(f"num_group {groups} must divide both the {channels} channels and the {filters} filters")
    first, second = (channels, filters // groups) if is_transposed else (filters, channels // groups)
    taps = per_axis(kernel, "kernel", len(data) - 2, 1)
    return {"weight": (first, *taps, second) if is_last else (first, second, *taps), "bias": (filters,)}


def convolution_shapes(data: Shape, kernel: Any, num_filter: Any, num_group: int, layout: Any) -> dict[str, Shape]:
    return _parameter_shapes(data, kernel, num_filter, num_group, layout, False)


def _deconvolution_shapes(data: Shape, kernel: Any, num_filter: Any, num_group: int, layout: Any) -> dict[str, Shape]:
    return _parameter_shapes(data, kernel, num_filter, num_group, layout, True)


def checked_bias(shapes: dict[str, Shape], data: Array, weight: Array, bias: Array | None, no_bias: bool) -> list[Any]:
    """Checks the parameters, and gives the bias as the primitives' optional input."""
    if (bias is None) != bool(no_bias):
        raise ValueError(
            "bias is given, so pass no_bias=False" if no_bias else "bias is missing; pass it, or no_bias=True"
        )
    for name, x in (("weight", weight), ("bias", bias)):
        if x is not None and x.shape != shapes[name]:
            raise ValueError(f"{name} must have shape {shapes[name]} for data of shape {data.shape}, not {x.shape}")
    return [] if bias is None else [bias]


def _sample(draw: Draw, is_transposed: bool) -> tuple[Axes, Call]:
    axes, groups, no_bias = sample_axes(draw), draw.choice(1, 2, 3), draw.flag()
    layout, most = draw.choice(None, *layouts(len(axes))), 9 if draw.purpose == "values" else 2
    channels, filters = groups * draw.size(most), groups * max(draw.size(most), 1)
    image = windows_shape(axes) if is_transposed else image_shape(axes)
    shape = (draw.size(2), *((*image, channels) if layout == layouts(len(axes))[1] else (channels, *image)))
    shapes = _parameter_shapes(shape, kernel_shape(axes), filters, groups, layout, is_transposed)
    arrays = [draw.array(each) for each in (shape, *shapes.values())][: 3 - no_bias]
    return axes, Call(*arrays, **options_of(axes), num_filter=filters, num_group=groups, no_bias=no_bias, layout=layout)


@composite(
    sample=lambda draw: _sample(draw, False)[1],
    aliases=["Convolution_v1"],
    uses={"bias": lambda no_bias: not no_bias},
    parameters=convolution_shapes,
)
def Convolution(
    data: Array,
    weight: Array,
    bias: Array | None = None,
    kernel: Any = None,
    stride: Any = None,
    dilate: Any = None,
    pad: Any = None,
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: str | None = None,
) -> Array:
    """The cross-correlation of images of 1 to 3 axes with ``num_filter`` filters, plus a bias for each.

    ``data`` is ``(batch, channels, *image)`` and ``weight`` is ``(num_filter, channels / num_group, *kernel)``. With a
    ``layout`` such as "NHWC", the second axis of both, and of the result, comes last. Each group of filters sees its
    own group of channels. An axis of the result has ``(size + 2 * pad - dilate * (kernel - 1) - 1) // stride + 1``
    elements.
    """
    shapes = convolution_shapes(data.shape, kernel, num_filter, num_group, layout)
    rest = checked_bias(shapes, data, weight, bias, no_bias)

    def convolve(x: Array, w: Array) -> Any:
        axes = slide(x.shape[2:], w.shape[2:], stride, dilate, pad)
        if num_group == 1 and is_one_window(axes):
            return reshaped(
                ops.FullyConnected(x, ops.flatten(w), bias, no_bias=no_bias),
                (x.shape[0], w.shape[0], *windows_shape(axes)),
            )
        return _convolve(x, w, *rest, axes=axes, groups=int(num_group))

    return in_layout(convolve, layout, data, weight)


def _transposed_axes(windows: Shape, taps: Shape, stride: Any, dilate: Any, pad: Any, adj: Any, target: Any) -> Axes:
    options = (stride, "stride", 1), (dilate, "dilate", 1), (pad, "pad", 0), (adj, "adj", 0)
    columns = [per_axis(value, what, len(windows), least) for value, what, least in options]
    has_target = target is not None and any(as_ints(target, "target_shape"))
    goals, axes = per_axis(target if has_target else None, "target_shape", len(windows), 1), []
    for count, length, step, gap, margin, extra, goal in zip(windows, taps, *columns, goals, strict=True):
        whole = (count - 1) * step + (length - 1) * gap + 1
        if has_target and goal > whole:
            raise ValueError(f"target_shape {target} is too large: an axis of size {count} gives at most {whole}")
        if not has_target and extra >= step:
            raise ValueError(f"adj {adj} must be less than stride {columns[0]}")
        size, margin = (goal, (whole - goal + 1) // 2) if has_target else (whole - 2 * margin + extra, margin)
        if size < 1 or count < 1:
            raise ValueError(f"an image of {windows} with kernel {taps} and pad {columns[2]} leaves no result")
        axes.append(Axis(size, count, length, step, gap, margin))
    return tuple(axes)


def _sample_deconvolution(draw: Draw) -> Call:
    axes, call = _sample(draw, True)
    if draw.flag():
        call.kwargs["adj"] = tuple((axis.size + 2 * axis.pad - axis.reach) % axis.stride for axis in axes)
    else:
        call.kwargs["target_shape"] = tuple(draw.integer(1, (a.windows - 1) * a.stride + a.reach) for a in axes)
    return call


@composite(sample=_sample_deconvolution, uses={"bias": lambda no_bias: not no_bias}, parameters=_deconvolution_shapes)
def Deconvolution(
    data: Array,
    weight: Array,
    bias: Array | None = None,
    kernel: Any = None,
    stride: Any = None,
    dilate: Any = None,
    pad: Any = None,
    adj: Any = None,
    target_shape: Any = None,
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: str | None = None,
) -> Array:
    """The transpose of ``Convolution``. ``weight`` is ``(channels, num_filter / num_group, *kernel)``.

    An axis of the result has ``(size - 1) * stride + dilate * (kernel - 1) + 1 - 2 * pad + adj`` elements. A
    ``target_shape`` replaces ``pad`` and ``adj`` with the values that give it.
    """
    shapes = _deconvolution_shapes(data.shape, kernel, num_filter, num_group, layout)
    rest = checked_bias(shapes, data, weight, bias, no_bias)

    def deconvolve(x: Array, w: Array) -> Any:
        axes = _transposed_axes(x.shape[2:], w.shape[2:], stride, dilate, pad, adj, target_shape)
        return _deconvolve(x, w, *rest, axes=axes, groups=int(num_group))

    return in_layout(deconvolve, layout, data, weight)
