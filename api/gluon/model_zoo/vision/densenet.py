"""DenseNets, in whose stages each layer adds some channels to all that came before."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from gradloom.gluon import nn
from gradloom.gluon._errors import check_choice
from gradloom.gluon.block import HybridBlock
from gradloom.gluon.contrib.nn import Identity

from ._parts import Classifier, sequence, side_by_side
from ._weights import with_weights

# For each depth: the first channels, how many each layer adds, and the number of layers in each stage.
SIZES = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (64, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


def _conv(channels: int, size: int) -> list[HybridBlock]:
    return [nn.BatchNorm(), nn.Activation("relu"), nn.Conv2D(channels, size, padding=size // 2, use_bias=False)]


class DenseNet(Classifier):
    """``block_config`` counts each stage's layers. One adds ``growth_rate`` channels, via ``bn_size`` times those."""

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            stem, channels = nn.Conv2D(num_init_features, 7, 2, 3, use_bias=False), num_init_features
            self.features = sequence(stem, nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1))
            for number, count in enumerate(block_config, 1):
                if number > 1:
                    channels //= 2
                    self.features.add(sequence(*_conv(channels, 1), nn.AvgPool2D(2, 2)))
                stage = nn.HybridSequential(prefix=f"stage{number}_")
                with stage.name_scope():
                    for _ in range(count):
                        layers = [*_conv(bn_size * growth_rate, 1), *_conv(growth_rate, 3)]
                        stage.add(
                            side_by_side(Identity(), sequence(*layers, *([nn.Dropout(dropout)] if dropout else [])))
                        )
                self.features.add(stage)
                channels += count * growth_rate
            self.features.add(nn.BatchNorm(), nn.Activation("relu"), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> DenseNet:
    """A DenseNet of one of the usual depths."""
    check_choice("num_layers", num_layers, *SIZES)
    return with_weights(DenseNet(*SIZES[num_layers], **kwargs), f"densenet{num_layers}", pretrained, ctx, root)


densenet121, densenet161, densenet169, densenet201 = (partial(get_densenet, depth) for depth in SIZES)
