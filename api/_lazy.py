"""Names that are imported when they are first used, which keeps ``import gradloom`` quick."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

from gradloom.engine.errors import Unsupported


class Absent(Unsupported, AttributeError):
    """A part of MXNet that gradloom lacks. It is an AttributeError too, so that ``hasattr`` answers."""


def lazy_attributes(package: str, places: Mapping[str, str], absent: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's ``__getattr__``, which finds its submodules and the names in ``places``: "module" or "module:name"."""

    def find(name: str) -> Any:
        if name in absent:
            raise Absent(f"gradloom has no {absent[name]}", f"{package}.{name}")
        if name not in places and (not name.isidentifier() or not importlib.util.find_spec(f"{package}.{name}")):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, _, member = places.get(name, f"{package}.{name}").partition(":")
        found = importlib.import_module(module)
        value = getattr(found, member) if member else found
        setattr(importlib.import_module(package), name, value)
        return value

    return find
