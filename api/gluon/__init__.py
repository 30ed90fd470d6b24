"""Gluon: networks as blocks that own their parameters, and what trains them."""

from gradloom._support.lazy import lazy_attributes

from . import block, loss, nn, parameter, rnn, utils
from .block import Block, HybridBlock, SymbolBlock
from .parameter import Constant, DeferredInitializationError, Parameter, ParameterDict

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "block",
    "loss",
    "nn",
    "parameter",
    "rnn",
    "utils",
]
__getattr__ = lazy_attributes(__name__, {"Trainer": "gradloom.gluon.trainer:Trainer"}, {})
