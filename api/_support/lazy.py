"""Names that are imported when they are first used, which keeps ``import gradloom`` quick; and those that it lacks."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from gradloom.engine.errors import Unsupported

_VALUES = (int, float, complex, str, bytes, tuple, list, set, dict, np.generic, np.ndarray, np.dtype)
# The values in absent modules that programs test. These are MXNet's for as long as the module is not used.
_CONSTANTS: dict[str, dict[str, object]] = {
    "amp": {"_amp_initialized": False, "_amp_loss_scale_initialized": False, "_loss_scaler": None},
}


class Absent(Unsupported, AttributeError):
    """A part of MXNet that gradloom lacks. It is an AttributeError too, so that ``hasattr`` answers."""


class StandIn(type):
    """A module, class or function that gradloom lacks. It can be imported and named, and raises when it is used."""

    _lacking: str
    _is_part: bool  # whether it is known to be a module, class or function, and so not a flag or a number

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        last = cls.__name__.rpartition(".")[2]
        if name in (known := _CONSTANTS.get(last, {})):
            return known[name]
        member = _stand_in(cls._lacking, f"{cls.__name__}.{name}", is_part=name in _CONSTANTS)
        setattr(cls, name, member)
        return member

    def _refuse(cls, *args: object, **kwargs: object) -> NoReturn:
        raise Absent(f"gradloom has no {cls._lacking}", cls.__name__)

    __call__ = __float__ = __index__ = __getitem__ = __contains__ = __array__ = _refuse

    def __bool__(cls) -> bool:
        if "_lacking" not in vars(cls):  # a program's own subclass
            return True
        return False if cls._is_part else cls._refuse()

    def __eq__(cls, other: object) -> bool:
        return cls._refuse() if isinstance(other, _VALUES) and not cls._is_part else cls is other

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    __hash__ = type.__hash__

    def __repr__(cls) -> str:
        return f"<{cls.__name__}, which is absent>"


def _stand_in(what: str, name: str, is_part: bool) -> StandIn:
    return StandIn(name, (), {"_lacking": what, "_is_part": is_part, "__path__": [], "__spec__": None})


_part = functools.cache(functools.partial(_stand_in, is_part=True))  # one object for each, as isinstance needs


def missing(what: str, name: str) -> StandIn:
    """Raises. Programs that import ``mxnet`` get a stand-in, since they often import more than they use."""
    if not getattr(sys.modules.get("mxnet"), "_is_gradloom", False):
        raise Absent(f"gradloom has no {what}", name)
    return _part(what, name)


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


_ABSENT_CONTRIB = {
    "quantization": ("quantize", "dequantize", "requantize", "calibrate_entropy"),
    "operators for graph sampling": ("dgl_", "edge_id"),
    "contrib.fft; use gradloom.numpy.fft": ("fft", "ifft"),
    "such operator": ("DeformablePSROIPooling", "PSROIPooling", "RROIAlign", "count_sketch", "hawkesll"),
}


def absent_operators(module: str) -> Callable[[str], Any]:
    """The ``__getattr__`` of a ``contrib`` module."""

    def find(name: str) -> Any:
        for what, beginnings in _ABSENT_CONTRIB.items():
            if name.startswith(beginnings):
                return missing(what, f"{module}.{name}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
