"""Image classifiers, with MXNet's layers and parameter names, so that its weight files load."""

from functools import partial
from typing import Any

from gradloom.gluon._errors import check_choice
from gradloom.gluon.block import HybridBlock

from . import mobilenet, resnet
from .mobilenet import *  # noqa: F403
from .resnet import *  # noqa: F403

MODELS = {f"resnet{depth}_v{v}": partial(resnet.get_resnet, v, depth) for v in (1, 2) for depth in resnet.STAGES} | {
    f"mobilenet{version}{multiplier}": partial(get, multiplier)
    for version, get in (("", mobilenet.get_mobilenet), ("v2_", mobilenet.get_mobilenet_v2))
    for multiplier in (1.0, 0.75, 0.5, 0.25)
}


def get_model(name: str, **kwargs: Any) -> HybridBlock:
    """A network by a name such as "resnet18_v1", "mobilenet0.5" or "mobilenetv2_1.0"."""
    check_choice("name", name.lower(), *MODELS)
    return MODELS[name.lower()](**kwargs)
