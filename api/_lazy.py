"""Names that are imported when they are first used, which keeps ``import gradloom`` quick; and those that it lacks."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from gradloom.engine.errors import Unsupported


class Absent(Unsupported, AttributeError):
    """A part of MXNet that gradloom lacks. It is an AttributeError too, so that ``hasattr`` answers."""


class StandIn(type):
    """A module, class or function that gradloom lacks. It can be imported and named, and raises when it is called."""

    _lacking: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if cls.__name__.endswith((".npx", ".numpy_extension")):  # MXNet's switches are there too
            util = importlib.import_module("gradloom.util")
            if hasattr(util, name):
                return getattr(util, name)
        return missing(cls._lacking, f"{cls.__name__}.{name}")

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise Absent(f"gradloom has no {cls._lacking}", cls.__name__)


def missing(what: str, name: str) -> StandIn:
    """Raises. Programs that import ``mxnet`` get a stand-in, since they often import more than they use."""
    if sys.modules.get("mxnet") is not sys.modules["gradloom"]:
        raise Absent(f"gradloom has no {what}", name)
    return StandIn(name, (), {"_lacking": what, "__path__": [], "__spec__": None})


def lazy_attributes(package: str, places: Mapping[str, str], absent: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's ``__getattr__``, which finds its submodules and the names in ``places``: "module" or "module:name"."""

    def find(name: str) -> Any:
        if name in absent:
            return missing(absent[name], f"{package}.{name}")
        has_submodules = "__path__" in vars(sys.modules[package]) and name.isidentifier()
        if name not in places and not (has_submodules and importlib.util.find_spec(f"{package}.{name}")):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, _, member = places.get(name, f"{package}.{name}").partition(":")
        found = importlib.import_module(module)
        value = getattr(found, member) if member else found
        setattr(importlib.import_module(package), name, value)
        return value

    return find
