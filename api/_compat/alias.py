"""Makes ``import mxnet`` give gradloom."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import gradloom
from gradloom._support.lazy import StandIn
from gradloom.engine.errors import MXNetError

from . import leniency, old_numpy, pickles, private_names


class _Root(ModuleType):
    """``mxnet``. It has gradloom's attributes, but for the two that mean something else there."""

    _is_gradloom, __version__ = True, "1.9.1"

    def __getattr__(self, name: str) -> Any:
        return getattr(gradloom, "np" if name == "numpy" else name)

    def __dir__(self) -> list[str]:
        return dir(gradloom)


class _Alias:
    """Finds ``mxnet.a.b`` at the attribute ``a.b``, so each module is loaded once, under its own name."""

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


def _module_in(parent: ModuleType, name: str) -> Any:
    try:
        return getattr(parent, name)
    except AttributeError:
        own_name = f"{'gradloom' if isinstance(parent, _Root) else parent.__name__}.{name}"
        return importlib.util.find_spec(own_name) and importlib.import_module(own_name)


def alias_mxnet() -> None:
    """From now on, ``mxnet`` and its submodules are gradloom's in this process. Call it before they are imported.

    What libraries need of MXNet's private names, its pickles and its leniency then holds for ``gradloom`` too.
    """
    if isinstance(sys.modules.get("mxnet"), _Root):
        return
    if "mxnet" in sys.modules:
        raise MXNetError("another mxnet has been imported already; call this first", "alias_mxnet")
    root = sys.modules["mxnet"] = _Root("mxnet", gradloom.__doc__)
    root.__path__, root.__file__, root.__spec__ = [], gradloom.__file__, ModuleSpec("mxnet", None, is_package=True)
    sys.meta_path.insert(0, _Alias())
    for part in (old_numpy, private_names, leniency, pickles):
        part.install()
