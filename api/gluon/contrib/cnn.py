"""Deformable convolutions, which learn where their taps read."""

import math
from typing import Any, ClassVar

from gradloom.gluon._errors import Refused, check_choice
from gradloom.gluon.block import HybridBlock
from gradloom.gluon.nn import Activation
from gradloom.gluon.nn._windows import Sizes, per_axis


class DeformableConvolution(HybridBlock):
    """``Conv2D`` whose taps are moved by the results of another convolution, which starts at zero."""

    _channels_for_each_tap: ClassVar[int] = 2

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes = (1, 1),
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        check_choice("layout", layout, "NCHW")
        super().__init__(**kwargs)
        kernel = per_axis("kernel_size", kernel_size, 2)
        self._taps = math.prod(kernel) * num_deformable_group
        moves = self._taps * self._channels_for_each_tap
        if groups < 1 or channels % groups or in_channels % groups or moves % groups:
            raise Refused(f"groups, {groups}, must divide the {channels} channels, the inputs' and the {moves} offsets")
        window = {"kernel": kernel, "stride": per_axis("strides", strides, 2), "pad": per_axis("padding", padding, 2)}
        common = {**window, "dilate": per_axis("dilation", dilation, 2), "num_group": groups, "layout": layout}
        self._kwargs_offset = {**common, "num_filter": moves, "no_bias": not offset_use_bias}
        self._kwargs = {
            **common,
            "num_filter": channels,
            "no_bias": not use_bias,
            "num_deformable_group": num_deformable_group,
        }

        def parameters(name: str, filters: int, has_bias: bool, weight_init: Any, bias_init: Any) -> list[Any]:
            kinds = [
                ("weight", (filters, in_channels // groups, *kernel), weight_init),
                ("bias", (filters,), bias_init),
            ]
            made = [
                self.params.get(f"{name}_{kind}", shape=shape, init=init, allow_deferred_init=True)
                for kind, shape, init in kinds[: 1 + has_bias]
            ]
            return [*made, None][:2]

        self.offset_weight, self.offset_bias = parameters(
            "offset", moves, offset_use_bias, offset_weight_initializer, offset_bias_initializer
        )
        self.deformable_conv_weight, self.deformable_conv_bias = parameters(
            "deformable_conv", channels, use_bias, weight_initializer, bias_initializer
        )
        with self.name_scope():
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")

    def _alias(self) -> str:
        return "deformable_conv"

    def _deformed(self, F: Any, x: Any, moves: Any, weight: Any, bias: Any) -> Any:
        return F.contrib.DeformableConvolution(x, moves, weight, bias, name="fwd", **self._kwargs)

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        moves = F.Convolution(x, offset_weight, offset_bias, **self._kwargs_offset)
        y = self._deformed(F, x, moves, deformable_conv_weight, deformable_conv_bias)
        return y if self.act is None else self.act(y)


class ModulatedDeformableConvolution(DeformableConvolution):
    """``DeformableConvolution`` that also learns a factor between 0 and 2 for each tap."""

    _channels_for_each_tap = 3

    def _alias(self) -> str:
        return "modulated_deformable_conv"

    def _deformed(self, F: Any, x: Any, moves: Any, weight: Any, bias: Any) -> Any:
        offset = F.slice_axis(moves, axis=1, begin=0, end=2 * self._taps)
        mask = F.sigmoid(F.slice_axis(moves, axis=1, begin=2 * self._taps, end=None)) * 2
        return F.contrib.ModulatedDeformableConvolution(x, offset, mask, weight, bias, name="fwd", **self._kwargs)
