"""Makes ``import mxnet`` give gradloom."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import gradloom
from gradloom._support.lazy import StandIn
from gradloom.engine.errors import MXNetError


class _Alias:
    """Finds ``mxnet.a.b`` at the attribute ``gradloom.a.b``, so each module is loaded once, under its own name."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, last = name.rpartition(".")
        if name.partition(".")[0] != "mxnet" or not package:
            return None
        module = _module_in(sys.modules[package], last)
        if not isinstance(module, ModuleType | StandIn):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return ModuleSpec(name, self, loader_state=module)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The import system makes a blank module, and would rename ours if it were given that."""

    def exec_module(self, blank: Any) -> None:
        name, module = blank.__name__, blank.__spec__.loader_state
        sys.modules[name] = module
        if isinstance(module, StandIn):
            module._is_part = True
        if not hasattr(module, "__path__"):  # MXNet has some of these as packages, such as mxnet.io with mxnet.io.io
            sys.modules[f"{name}.{name.rpartition('.')[2]}"] = module


def _module_in(parent: ModuleType, name: str) -> Any:
    try:
        return getattr(parent, name)
    except AttributeError:
        own_name = f"{parent.__name__}.{name}"
        return importlib.util.find_spec(own_name) and importlib.import_module(own_name)


_ALIAS = _Alias()


def alias_mxnet() -> None:
    """From now on, ``mxnet`` and its submodules are gradloom's in this process. Call it before they are imported."""
    if sys.modules.setdefault("mxnet", gradloom) is not gradloom:
        raise MXNetError("another mxnet has been imported already; call this first", "alias_mxnet")
    if _ALIAS not in sys.meta_path:
        sys.meta_path.insert(0, _ALIAS)
