"""Fills ``sym``, its submodules and Symbol's methods from the registry."""

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from gradloom.engine.errors import BadValue
from gradloom.nd._exports import operators_under
from gradloom.ops import registry

from ._methods import OperatorMethods
from .functions import as_function, call
from .symbol import Symbol

Functions = Mapping[str, Callable[..., Any]]


def functions_under(prefix: str) -> Functions:
    """The functions for the operators with a prefix, such as "linalg_"."""
    return {name: as_function(op, name) for name, op in operators_under(prefix).items()}


def submodule(name: str, functions: Functions) -> ModuleType:
    """An importable module of ``sym``."""
    module = ModuleType(f"{__package__}.{name}", f"The symbolic forms of the operators in ``nd.{name}``.")
    vars(module).update(functions, __all__=list(functions))
    sys.modules[module.__name__] = module
    return module


def _reshape(self: Symbol, *sizes: Any, **kwargs: Any) -> Symbol:
    """``sym.reshape``. The shape may also be given as separate sizes."""
    if not sizes and "shape" not in kwargs:
        raise BadValue("give the new shape", "reshape")
    shape = (sizes,) if sizes and hasattr(sizes[0], "__index__") else sizes
    return self._viewed_as(call("reshape", self, *shape, **kwargs))


def _astype(self: Symbol, dtype: Any, copy: bool = True, **kwargs: Any) -> Symbol:
    """``sym.cast``."""
    return call("cast", self, dtype, **kwargs)


def _never_in_place(function: Callable[..., Symbol]) -> Callable[..., Symbol]:
    """An array's method chooses between a view and a copy, which for a symbol are the same."""

    def method(*args: Any, inplace: bool = False, **kwargs: Any) -> Symbol:
        return function(*args, **kwargs)

    method.__name__, method.__doc__ = function.__name__, function.__doc__
    return method


def install_methods(functions: Functions) -> None:
    """Give symbols the operators that arrays have as methods."""
    declared = ((op.name, op.declared.get("method")) for op in registry.values())
    names = {name if method is True else method for name, method in declared if method}
    methods = {name: functions[name] for name in functions.keys() & names}
    methods |= {
        name: _never_in_place(functions[name]) for name in functions.keys() & {"flatten", "expand_dims", "squeeze"}
    }
    for name, method in {**methods, "reshape": _reshape, "astype": _astype}.items():
        setattr(OperatorMethods, name, method)
