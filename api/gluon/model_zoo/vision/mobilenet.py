"""MobileNets, whose convolutions are split into one within each channel and one across the channels."""

from functools import partial
from typing import Any

from gradloom.gluon import nn
from gradloom.gluon.block import HybridBlock

from ._parts import Classifier
from ._weights import with_weights

# Runs of equal blocks: their channels, their number, and the first one's stride.
_RUNS_V1 = (64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)
_RUNS_V2 = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)


def _blocks(runs: Any, multiplier: float) -> list[tuple[int, int]]:
    """Each block's channels and stride."""
    return [(int(width * multiplier), 1 if i else stride) for width, count, stride in runs for i in range(count)]


def _conv(channels: int, size: int = 1, stride: int = 1, groups: int = 1) -> tuple[HybridBlock, HybridBlock]:
    return nn.Conv2D(channels, size, stride, size // 2, groups=groups, use_bias=False), nn.BatchNorm()


class RELU6(HybridBlock):
    """Clips to the range from 0 to 6."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


class LinearBottleneck(HybridBlock):
    """Widens the channels ``t`` times, convolves each, and narrows them; with a shortcut if the shape is kept."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut, wide = stride == 1 and in_channels == channels, in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(*_conv(wide), RELU6(), *_conv(wide, 3, stride, wide), RELU6(), *_conv(channels))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNet(Classifier):
    """The first MobileNet. ``multiplier`` scales its numbers of channels."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features, before = nn.HybridSequential(prefix=""), int(32 * multiplier)
            self.features.add(*_conv(before, 3, 2), nn.Activation("relu"))
            for channels, stride in _blocks(_RUNS_V1, multiplier):
                self.features.add(*_conv(before, 3, stride, before), nn.Activation("relu"))
                self.features.add(*_conv(channels), nn.Activation("relu"))
                before = channels
            self.features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class MobileNetV2(Classifier):
    """A network of ``LinearBottleneck``. ``multiplier`` scales its numbers of channels."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features, self.output = nn.HybridSequential("features_"), nn.HybridSequential("output_")
        with self.features.name_scope():
            before = int(32 * multiplier)
            self.features.add(*_conv(before, 3, 2), RELU6())
            for i, (channels, stride) in enumerate(_blocks(_RUNS_V2, multiplier)):
                self.features.add(LinearBottleneck(before, channels, 6 if i else 1, stride))
                before = channels
            self.features.add(*_conv(int(1280 * max(multiplier, 1))), RELU6(), nn.GlobalAvgPool2D())
        with self.output.name_scope():
            self.output.add(nn.Conv2D(classes, 1, use_bias=False, prefix="pred_"), nn.Flatten())


def get_mobilenet(
    multiplier: float, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> MobileNet:
    """A MobileNet of the first version."""
    return with_weights(MobileNet(multiplier, **kwargs), f"mobilenet{float(multiplier)}", pretrained, ctx, root)


def get_mobilenet_v2(
    multiplier: float, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> MobileNetV2:
    """``get_mobilenet`` for the second version."""
    return with_weights(MobileNetV2(multiplier, **kwargs), f"mobilenetv2_{float(multiplier)}", pretrained, ctx, root)


mobilenet1_0 = partial(get_mobilenet, 1.0)
mobilenet0_75 = partial(get_mobilenet, 0.75)
mobilenet0_5 = partial(get_mobilenet, 0.5)
mobilenet0_25 = partial(get_mobilenet, 0.25)
mobilenet_v2_1_0 = partial(get_mobilenet_v2, 1.0)
mobilenet_v2_0_75 = partial(get_mobilenet_v2, 0.75)
mobilenet_v2_0_5 = partial(get_mobilenet_v2, 0.5)
mobilenet_v2_0_25 = partial(get_mobilenet_v2, 0.25)
