"""What the tests of Gluon share."""

import numpy as np
import pytest

from gradloom import nd
from gradloom.gluon import nn

both_ways = pytest.mark.parametrize("hybridized", [False, True], ids=["eager", "hybridized"])


def sample(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).normal(size=shape))


def ready(block, hybridized=False):
    block.initialize()
    block.hybridize(hybridized)
    return block


def stack(*layers, **kwargs):
    net = nn.HybridSequential(**kwargs)
    net.add(*layers)
    return net


def values(block):
    return {name: param.data().asnumpy() for name, param in block._collect_params_with_prefix().items()}
