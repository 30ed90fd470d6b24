"""AlexNet."""

from typing import Any

from gradloom.gluon import nn

from ._parts import Classifier, sequence
from ._weights import with_weights


class AlexNet(Classifier):
    """Five convolutions and three dense layers."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = sequence(
                *(nn.Conv2D(64, 11, 4, 2, activation="relu"), nn.MaxPool2D(3, 2)),
                *(nn.Conv2D(192, 5, padding=2, activation="relu"), nn.MaxPool2D(3, 2)),
                *[nn.Conv2D(channels, 3, padding=1, activation="relu") for channels in (384, 256, 256)],
                *(nn.MaxPool2D(3, 2), nn.Flatten()),
            )
            for _ in range(2):
                self.features.add(nn.Dense(4096, "relu"), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def alexnet(pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any) -> AlexNet:
    """An AlexNet."""
    return with_weights(AlexNet(**kwargs), "alexnet", pretrained, ctx, root)
