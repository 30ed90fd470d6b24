"""The operators. Beside ``core``, ``codegen`` and ``families``, each module is a topic that declares some."""

import importlib
import pkgutil

from .core import Array, NDArray, ops, registry
from .core.array import install_methods

__all__ = ["Array", "NDArray", "ops", "registry"]

for _topic in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_topic.name)
install_methods()
