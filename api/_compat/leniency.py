"""What MXNet lets pass, and libraries therefore do.

Its operators without options ignore any keyword: GluonCV has ``broadcast_mul(axis=)``, and GluonTS
``zeros_like(dtype=)``. Its losses broadcast terms and sample weights both ways, as in GluonCV's R-CNN recipes.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from gradloom import nd, sym
from gradloom.gluon import _terms
from gradloom.ops.core import Op
from gradloom.ops.core.operators import OperatorMethods
from gradloom.sym._methods import OperatorMethods as SymbolMethods

Function = Callable[..., Any]
_ALWAYS_MEANT = ("out", "name", "attr", "lr_mult", "wd_mult", "ctx_group")


@functools.cache
def _has_no_options(op: Op) -> bool:
    return not op.is_variadic and inspect.signature(op.function).parameters.keys() <= {*op.inputs, "out"}


def _ignoring_strays(function: Function, op: Op, is_symbolic: bool) -> Function:
    meant = {*op.inputs, *(_ALWAYS_MEANT if is_symbolic else _ALWAYS_MEANT[:2])}

    def is_meant(name: str, value: object) -> bool:
        """An array under a wrong name is a mistake that must be reported."""
        return name in meant or isinstance(value, nd.NDArray | sym.Symbol) or (is_symbolic and name.startswith("__"))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{name: x for name, x in kwargs.items() if is_meant(name, x)} if kwargs else kwargs)

    return call


def install() -> None:
    vars(_terms)["_unmixed"] = lambda F, full, weights, terms: full
    on_arrays, on_symbols = (
        (nd, nd.op, nd.contrib, nd.sparse, OperatorMethods),
        (sym, sym.op, sym.contrib, sym.sparse, SymbolMethods),
    )
    for namespace in (*on_arrays, *on_symbols):
        for name, member in list(vars(namespace).items()):
            op = vars(member).get("__wrapped__") if inspect.isfunction(member) else None
            if isinstance(op, Op) and _has_no_options(op):
                setattr(namespace, name, _ignoring_strays(member, op, namespace in on_symbols))
