"""Parameters, and dictionaries of them."""

from ._errors import DeferredInitializationError
from ._parameter import Constant, Parameter
from ._parameter_dict import ParameterDict

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict"]
