"""SqueezeNets, whose modules narrow the channels and then widen them with 1x1 and 3x3 convolutions side by side."""

from functools import partial
from typing import Any

from gradloom.gluon import nn
from gradloom.gluon._errors import check_choice
from gradloom.gluon.block import HybridBlock

from ._parts import Classifier, sequence, side_by_side
from ._weights import with_weights

# For each version: the first convolution's channels and size, and the modules that the image is halved before.
_VERSIONS = {"1.0": (96, 7, (0, 3, 7)), "1.1": (64, 3, (0, 2, 4))}


def _conv(channels: int, size: int) -> HybridBlock:
    return sequence(nn.Conv2D(channels, size, padding=size // 2), nn.Activation("relu"))


class SqueezeNet(Classifier):
    """``version`` is "1.0" or "1.1"."""

    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        check_choice("version", version, *_VERSIONS)
        super().__init__(**kwargs)
        channels, size, halvings = _VERSIONS[version]
        with self.name_scope():
            self.features = sequence(nn.Conv2D(channels, size, 2), nn.Activation("relu"))
            for i, narrow in enumerate((16, 16, 32, 32, 48, 48, 64, 64)):
                if i in halvings:
                    self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True))
                self.features.add(sequence(_conv(narrow, 1), side_by_side(_conv(4 * narrow, 1), _conv(4 * narrow, 3))))
            self.features.add(nn.Dropout(0.5))
            self.output = sequence(nn.Conv2D(classes, 1), nn.Activation("relu"), nn.AvgPool2D(13), nn.Flatten())


def get_squeezenet(
    version: str, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> SqueezeNet:
    """A SqueezeNet."""
    return with_weights(SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, ctx, root)


squeezenet1_0, squeezenet1_1 = (partial(get_squeezenet, version) for version in _VERSIONS)
