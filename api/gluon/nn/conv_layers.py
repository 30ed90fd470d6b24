"""Convolutions."""

from typing import Any, ClassVar

import numpy as np

from gradloom.gluon._errors import Refused
from gradloom.gluon.block import HybridBlock

from ._windows import Sizes, checked_layout, per_axis
from .activations import Activation


class _Conv(HybridBlock):
    """Each size is one number for all spatial axes, or one for each. ``layout`` has the channels first by default."""

    _rank: ClassVar[int]
    _op_name: ClassVar[str] = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if groups < 1 or channels % groups or in_channels % groups:
            raise Refused(f"groups, {groups}, must divide channels, {channels}, and in_channels, {in_channels}")
        self._channels, self._in_channels = channels, in_channels
        kernel, layout = per_axis("kernel_size", kernel_size, self._rank), checked_layout(layout, self._rank)
        self._kwargs: dict[str, Any] = {
            "kernel": kernel,
            "stride": per_axis("strides", strides, self._rank),
            "dilate": per_axis("dilation", dilation, self._rank),
            "pad": per_axis("padding", padding, self._rank),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": layout,
        }
        whole, grouped = (channels, in_channels) if self._op_name == "Convolution" else (in_channels, channels)
        shape = (whole, grouped // groups, *kernel) if layout[1] == "C" else (whole, *kernel, grouped // groups)
        self.weight = self.params.get("weight", shape=shape, init=weight_initializer, allow_deferred_init=True)
        self.bias = None
        if use_bias:
            self.bias = self.params.get("bias", shape=(channels,), init=bias_initializer, allow_deferred_init=True)
        with self.name_scope():
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        options, shape = self._kwargs, self.weight.shape
        inputs = (
            shape[options["layout"].index("C")] * options["num_group"] if self._op_name == "Convolution" else shape[0]
        )
        parts = [
            f"{inputs or None} -> {self._channels}, kernel_size={options['kernel']}, stride={options['stride']}",
            any(options["pad"]) and f"padding={options['pad']}",
            any(options.get("adj", ())) and f"output_padding={options['adj']}",
            max(options["dilate"]) > 1 and f"dilation={options['dilate']}",
            options["num_group"] > 1 and f"groups={options['num_group']}",
            options["no_bias"] and "bias=False",
            self.act,
        ]
        return f"{type(self).__name__}({', '.join(str(part) for part in parts if part)})"


class _ConvTranspose(_Conv):
    """``output_padding`` lengthens the output at the far end of each axis. The rest is as in a convolution."""

    _op_name = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self._kwargs["adj"] = self.outpad = per_axis("output_padding", output_padding, self._rank)


class Conv1D(_Conv):
    """A convolution of sequences."""

    _rank = 1


class Conv1DTranspose(_ConvTranspose):
    """The transpose of a convolution of sequences."""

    _rank = 1


class Conv2D(_Conv):
    """A convolution of images."""

    _rank = 2


class Conv2DTranspose(_ConvTranspose):
    """The transpose of a convolution of images."""

    _rank = 2


class Conv3D(_Conv):
    """A convolution of volumes."""

    _rank = 3


class Conv3DTranspose(_ConvTranspose):
    """The transpose of a convolution of volumes."""

    _rank = 3


class ReflectionPad2D(HybridBlock):
    """Pads images with their mirror images: by one width on all sides, or by the eight widths of ``nd.pad``."""

    def __init__(self, padding: Sizes = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = per_axis("padding", padding, 8) if np.ndim(padding) else (0, 0, 0, 0, *[padding] * 4)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
