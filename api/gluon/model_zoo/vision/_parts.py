"""What the zoo's networks are put together with. These add nothing to the names of the layers in them."""

from typing import Any

from gradloom.gluon import nn
from gradloom.gluon.block import HybridBlock
from gradloom.gluon.contrib.nn import HybridConcurrent


def sequence(*layers: HybridBlock) -> nn.HybridSequential:
    """Layers one after another."""
    block = nn.HybridSequential(prefix="")
    block.add(*layers)
    return block


def side_by_side(*branches: HybridBlock) -> HybridConcurrent:
    """Branches from one input, whose channels are joined."""
    block = HybridConcurrent(1, prefix="")
    block.add(*branches)
    return block


class Classifier(HybridBlock):
    """A network of two parts."""

    features: nn.HybridSequential
    output: HybridBlock

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))
