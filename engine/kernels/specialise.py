"""Makes a copy of a plain function, and of all that it calls, for one device and one compute type.

This is why kernels and their helpers need no decorators, and why ``0.5 * x`` stays in float32.
"""

import dis
import types
from collections.abc import Callable
from typing import Any

from ..launch import DType
from .builtin import Builtin, Scalar, Shared, Target
from .fingerprint import fingerprint, global_names, is_foreign, is_own_module, members_used, plain


class Specialiser:
    """Specialises functions for one target, each once. ``for_scalars`` gives the one for a ``Scalar``'s type."""

    def __init__(
        self,
        target: Target,
        jit: Callable[[types.FunctionType], Any],
        for_scalars: Callable[[DType], "Specialiser"],
        link: Callable[[Shared, Target], Any] | None = None,
    ) -> None:
        self.target, self.jit, self.for_scalars, self.link = target, jit, for_scalars, link
        self.done: dict[str, Any] = {}

    def value(self, value: Any) -> Any:
        """What a kernel sees in place of a global, a captured variable or a compiled-in argument."""
        value = plain(value)
        if type(value) is float:
            return self._typed(value, False)
        if not isinstance(value, types.FunctionType | Builtin | Shared | Scalar) or is_foreign(value):
            return value
        key = fingerprint(value)
        if key not in self.done:
            self.done[key] = self._callable(value)
        return self.done[key]

    def function(self, function: Any, whole_numbers: bool = False) -> types.FunctionType:
        """The specialised copy, still plain Python."""
        code, scope = function.__code__, function.__globals__
        referred = {name: self.value(scope[name]) for name in global_names(code) if name in scope}
        for name, module in list(referred.items()):
            if is_own_module(module):
                referred[name] = types.ModuleType(module.__name__)
                vars(referred[name]).update({key: self.value(x) for key, x in members_used(module, code).items()})
        cells = tuple(types.CellType(self.value(cell.cell_contents)) for cell in function.__closure__ or ())
        constants = tuple(self._typed(constant, whole_numbers) for constant in code.co_consts)
        referred |= {"__name__": function.__module__ or __name__, "__builtins__": function.__builtins__}
        # Launches pass every argument by position.
        code = code.replace(
            co_consts=constants, co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0
        )
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        return types.FunctionType(code, referred, function.__name__, defaults or None, cells)

    def _callable(self, value: Any) -> Any:
        if isinstance(value, Builtin):
            return self.value(value.define(self.target))
        if isinstance(value, Shared):
            return self.link(value, self.target) if self.link else self.value(value.function)
        if isinstance(value, Scalar):
            exact = self.for_scalars(self.target.real if value.real is None else value.real)
            if exact is not self:
                return exact.value(value)
            return self.jit(self.function(value.function, whole_numbers=True))
        return self.jit(self.function(value))

    def _typed(self, constant: Any, whole_numbers: bool) -> Any:
        is_literal = type(constant) is float or (whole_numbers and type(constant) is int)
        return self.target.real.type(constant) if is_literal and self.target.real.kind == "f" else constant


def has_loop(function: types.FunctionType) -> bool:
    """Whether a function jumps backwards."""
    return any("BACKWARD" in step.opname for step in dis.get_instructions(function))
