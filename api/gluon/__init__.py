"""Gluon: networks as blocks that own their parameters, and what trains them."""

from gradloom._lazy import lazy_attributes

from .parameter import Constant, DeferredInitializationError, Parameter, ParameterDict

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict"]
__getattr__ = lazy_attributes(__name__, {"Trainer": "gradloom.gluon.trainer:Trainer"}, {})
