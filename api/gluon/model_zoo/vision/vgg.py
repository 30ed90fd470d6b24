"""VGG networks: stages of 3x3 convolutions, each of which ends by halving the image."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from gradloom.gluon import nn
from gradloom.gluon._errors import check_choice
from gradloom.initializer import Xavier

from ._parts import Classifier, sequence
from ._weights import with_weights

# For each depth, the number of convolutions in each stage.
LAYERS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class VGG(Classifier):
    """``layers`` counts each stage's convolutions, and ``filters`` gives their channels."""

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = sequence()
            for count, channels in zip(layers, filters, strict=True):
                for _ in range(count):
                    self.features.add(
                        nn.Conv2D(channels, 3, padding=1, weight_initializer=Xavier("gaussian", "out", 2))
                    )
                    self.features.add(*([nn.BatchNorm()] if batch_norm else []), nn.Activation("relu"))
                self.features.add(nn.MaxPool2D(strides=2))
            for _ in range(2):
                self.features.add(nn.Dense(4096, "relu", weight_initializer="normal"), nn.Dropout(0.5))
            self.output = nn.Dense(classes, weight_initializer="normal")


def get_vgg(num_layers: int, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any) -> VGG:
    """A VGG network of one of the usual depths."""
    check_choice("num_layers", num_layers, *LAYERS)
    net = VGG(LAYERS[num_layers], (64, 128, 256, 512, 512), **kwargs)
    return with_weights(net, f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}", pretrained, ctx, root)


vgg11, vgg13, vgg16, vgg19 = (partial(get_vgg, depth) for depth in LAYERS)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (partial(get_vgg, depth, batch_norm=True) for depth in LAYERS)
