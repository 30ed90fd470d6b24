"""The operators. Each module here is a topic, and importing it declares its operators."""

import importlib
import pkgutil

from .core import Array, NDArray, ops, registry
from .core.array import install_methods

__all__ = ["Array", "NDArray", "ops", "registry"]

for _topic in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_topic.name}", __name__)
install_methods(Array)
