"""Image classifiers, with MXNet's layers and parameter names, so that its weight files load.

Each function gives a network that is not initialized; or with ``pretrained=True``, one on ``ctx`` with the weights in
the folder ``root``. Other keywords, such as ``classes``, go to the network's class.
"""

from functools import partial
from typing import Any

from gradloom.gluon._errors import check_choice
from gradloom.gluon.block import HybridBlock

from . import densenet, inception, mobilenet, resnet, squeezenet, vgg
from ._alexnet import AlexNet, alexnet
from .densenet import *  # noqa: F403
from .inception import Inception3, inception_v3
from .mobilenet import *  # noqa: F403
from .resnet import *  # noqa: F403
from .squeezenet import *  # noqa: F403
from .vgg import *  # noqa: F403

MODELS = {
    "alexnet": alexnet,
    "inceptionv3": inception_v3,
    **{f"densenet{depth}": partial(densenet.get_densenet, depth) for depth in densenet.SIZES},
    **{f"resnet{depth}_v{v}": partial(resnet.get_resnet, v, depth) for v in (1, 2) for depth in resnet.STAGES},
    **{f"squeezenet{version}": partial(squeezenet.get_squeezenet, version) for version in ("1.0", "1.1")},
    **{f"vgg{depth}": partial(vgg.get_vgg, depth) for depth in vgg.LAYERS},
    **{f"vgg{depth}_bn": partial(vgg.get_vgg, depth, batch_norm=True) for depth in vgg.LAYERS},
    **{
        f"mobilenet{version}{multiplier}": partial(get, multiplier)
        for version, get in (("", mobilenet.get_mobilenet), ("v2_", mobilenet.get_mobilenet_v2))
        for multiplier in (1.0, 0.75, 0.5, 0.25)
    },
}


def get_model(name: str, **kwargs: Any) -> HybridBlock:
    """A network by a name such as "resnet18_v1", "vgg16_bn", "mobilenet0.5" or "mobilenetv2_1.0"."""
    check_choice("name", name.lower(), *MODELS)
    return MODELS[name.lower()](**kwargs)
