"""Residual networks: version 1 activates after each sum, and version 2 before each convolution."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from gradloom.gluon import nn
from gradloom.gluon._errors import Refused, check_choice
from gradloom.gluon.block import HybridBlock

from ._parts import Classifier, sequence
from ._weights import with_weights


def _conv(channels: int, size: int, stride: int = 1, in_channels: int = 0) -> nn.Conv2D:
    return nn.Conv2D(channels, size, stride, size // 2, use_bias=False, in_channels=in_channels)


def _relu(F: Any, x: Any) -> Any:
    """Programs take inner outputs by the names that this operator gives them."""
    return F.Activation(x, act_type="relu")


class _BlockV1(HybridBlock):
    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.body = self._body(channels, stride, in_channels)
        self.downsample = sequence(_conv(channels, 1, stride, in_channels), nn.BatchNorm()) if downsample else None

    def _body(self, channels: int, stride: int, in_channels: int) -> nn.HybridSequential:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return _relu(F, self.body(x) + (x if self.downsample is None else self.downsample(x)))


class BasicBlockV1(_BlockV1):
    """Two 3x3 convolutions beside a shortcut, which ``downsample`` makes a convolution too."""

    def _body(self, channels: int, stride: int, in_channels: int) -> nn.HybridSequential:
        return sequence(
            *(_conv(channels, 3, stride, in_channels), nn.BatchNorm(), nn.Activation("relu")),
            *(_conv(channels, 3, 1, channels), nn.BatchNorm()),
        )


class BottleneckV1(_BlockV1):
    """A 3x3 convolution on a quarter of the channels, between two 1x1 ones, beside a shortcut."""

    def _body(self, channels: int, stride: int, in_channels: int) -> nn.HybridSequential:
        return sequence(
            *(nn.Conv2D(channels // 4, 1, stride), nn.BatchNorm(), nn.Activation("relu")),
            *(_conv(channels // 4, 3, 1, channels // 4), nn.BatchNorm(), nn.Activation("relu")),
            *(nn.Conv2D(channels, 1), nn.BatchNorm()),
        )


class BasicBlockV2(HybridBlock):
    """``BasicBlockV1`` in version 2's order."""

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.bn1, self.conv1 = nn.BatchNorm(), _conv(channels, 3, stride, in_channels)
        self.bn2, self.conv2 = nn.BatchNorm(), _conv(channels, 3, 1, channels)
        self.downsample = _conv(channels, 1, stride, in_channels) if downsample else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        active = _relu(F, self.bn1(x))
        y = self.conv2(_relu(F, self.bn2(self.conv1(active))))
        return y + (x if self.downsample is None else self.downsample(active))


class BottleneckV2(HybridBlock):
    """``BottleneckV1`` in version 2's order."""

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.bn1, self.conv1 = nn.BatchNorm(), _conv(channels // 4, 1)
        self.bn2, self.conv2 = nn.BatchNorm(), _conv(channels // 4, 3, stride, channels // 4)
        self.bn3, self.conv3 = nn.BatchNorm(), _conv(channels, 1)
        self.downsample = _conv(channels, 1, stride, in_channels) if downsample else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        active = _relu(F, self.bn1(x))
        y = self.conv3(_relu(F, self.bn3(self.conv2(_relu(F, self.bn2(self.conv1(active)))))))
        return y + (x if self.downsample is None else self.downsample(active))


class _ResNet(Classifier):
    """``layers`` counts each stage's blocks. ``channels`` are the stem's and then each stage's.

    With ``thumbnail``, for small images, the stem keeps their size.
    """

    def __init__(
        self,
        block: type[HybridBlock],
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        if len(channels) != len(layers) + 1:
            raise Refused(f"{len(layers)} stages need {len(layers) + 1} numbers of channels, not {len(channels)}")
        super().__init__(**kwargs)
        is_v2 = isinstance(self, ResNetV2)
        with self.name_scope():
            self.features = sequence(nn.BatchNorm(scale=False, center=False)) if is_v2 else sequence()
            if thumbnail:
                self.features.add(_conv(channels[0], 3))
            else:
                self.features.add(_conv(channels[0], 7, 2), nn.BatchNorm(), nn.Activation("relu"))
                self.features.add(nn.MaxPool2D(3, 2, 1))
            for stage, count in enumerate(layers, 1):
                self.features.add(_stage(block, stage, count, channels[stage - 1], channels[stage]))
            if is_v2:
                self.features.add(nn.BatchNorm(), nn.Activation("relu"), nn.GlobalAvgPool2D(), nn.Flatten())
            else:
                self.features.add(nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])


def _stage(block: Any, number: int, count: int, before: int, channels: int) -> nn.HybridSequential:
    stage, stride = nn.HybridSequential(prefix=f"stage{number}_"), min(number, 2)
    with stage.name_scope():
        stage.add(block(channels, stride, channels != before or stride > 1, in_channels=before, prefix=""))
        stage.add(*[block(channels, 1, False, in_channels=channels, prefix="") for _ in range(count - 1)])
    return stage


class ResNetV1(_ResNet):
    """A network of ``BasicBlockV1`` or ``BottleneckV1``."""


class ResNetV2(_ResNet):
    """A network of ``BasicBlockV2`` or ``BottleneckV2``."""


# For each depth, the number of blocks in each stage.
STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_VERSIONS = {1: (ResNetV1, BasicBlockV1, BottleneckV1), 2: (ResNetV2, BasicBlockV2, BottleneckV2)}


def get_resnet(
    version: int, num_layers: int, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> HybridBlock:
    """A ResNet of one of the usual depths."""
    check_choice("version", version, *_VERSIONS)
    check_choice("num_layers", num_layers, *STAGES)
    kind, basic, bottleneck = _VERSIONS[version]
    block, channels = (basic, (64, 64, 128, 256, 512)) if num_layers < 50 else (bottleneck, (64, 256, 512, 1024, 2048))
    net = kind(block, STAGES[num_layers], channels, **kwargs)
    return with_weights(net, f"resnet{num_layers}_v{version}", pretrained, ctx, root)


resnet18_v1 = partial(get_resnet, 1, 18)
resnet34_v1 = partial(get_resnet, 1, 34)
resnet50_v1 = partial(get_resnet, 1, 50)
resnet101_v1 = partial(get_resnet, 1, 101)
resnet152_v1 = partial(get_resnet, 1, 152)
resnet18_v2 = partial(get_resnet, 2, 18)
resnet34_v2 = partial(get_resnet, 2, 34)
resnet50_v2 = partial(get_resnet, 2, 50)
resnet101_v2 = partial(get_resnet, 2, 101)
resnet152_v2 = partial(get_resnet, 2, 152)
