"""Finds ``out = ...`` in a user's kernel, which makes a new array and leaves the output as it was."""

import types
from collections.abc import Callable, Collection

from ..errors import BadType
from .internals import frontend, run_frontend
from .references import is_foreign, plain

# The attributes, methods and NumPy functions that give a view of an array.
_VIEWS = {"T", "reshape", "ravel", "view", "transpose", "swapaxes", "moveaxis", "expand_dims", "asarray", "atleast_2d"}


def refuse_rebinding(function: Callable[..., object], outputs: Collection[str], depth: int = 4) -> None:
    """Raise if a function, or a helper that is handed an output, gives that name to anything but a view of it."""
    assignments = [
        step for block in run_frontend(function).blocks.values() for step in block.find_insts(frontend.Assign)
    ]
    definitions = {step.target.name: step.value for step in assignments}

    def is_view(value: object) -> bool:
        if isinstance(value, frontend.Var):
            return value.unversioned_name in outputs or (value.is_temp and is_view(definitions.get(value.name)))
        if not isinstance(value, frontend.Expr):
            return isinstance(value, frontend.Arg)
        if value.op == "call":
            called = definitions.get(value.func.name)
            return getattr(called, "attr", None) in _VIEWS and any(map(is_view, [value.func, *value.args[:1]]))
        if value.op == "getattr":
            return value.attr in _VIEWS and is_view(value.value)
        if value.op == "inplace_binop":
            return is_view(value.lhs)
        return value.op in ("getitem", "static_getitem") and is_view(value.value)

    for step in assignments:
        name, value = step.target.unversioned_name, step.value
        if name in outputs and not is_view(value):
            raise BadType(
                f"'{name} = ...' in {function.__name__}, line {step.loc.line}, makes a new array and leaves the output"
                f" as it was; write '{name}[:] = ...'"
            )
        if depth and isinstance(value, frontend.Expr) and value.op == "call":
            helper = plain(getattr(definitions.get(value.func.name), "value", None))
            if isinstance(helper, types.FunctionType) and not is_foreign(helper):
                passed = [*zip(helper.__code__.co_varnames, value.args, strict=False), *value.kws]
                if handed := [parameter for parameter, argument in passed if argument.unversioned_name in outputs]:
                    refuse_rebinding(helper, handed, depth - 1)
