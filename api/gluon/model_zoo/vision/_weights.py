"""Trained weights for the zoo's networks."""

from typing import Any, TypeVar

from gradloom.gluon.block import HybridBlock
from gradloom.gluon.model_zoo.model_store import get_model_file

Net = TypeVar("Net", bound=HybridBlock)


def with_weights(net: Net, name: str, pretrained: bool, ctx: Any, root: Any) -> Net:
    """The network, and if it is ``pretrained`` with the weights of its name from the folder ``root``, on ``ctx``."""
    if pretrained:
        net.load_parameters(get_model_file(name, root), ctx)
    return net
