"""Optimizers, which turn gradients into new weights."""

from gradloom._support.lazy import lazy_attributes

from .algorithms import FTML, NAG, SGD, AdaDelta, AdaGrad, Adam, Adamax, AdamW, Ftrl, Nadam, RMSProp, Signum
from .optimizer import Optimizer, create, register
from .stepwise import DCASGD, LAMB, LARS, SGLD
from .updater import Updater, get_updater

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LARS",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Updater",
    "create",
    "get_updater",
    "register",
]
__getattr__ = lazy_attributes(__name__, {}, {"LBSGD": "LBSGD; use LARS"})
