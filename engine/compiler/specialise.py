"""Makes a copy of a plain function, and of all that it calls, for one device and one compute type.

This is why kernels and their helpers need no decorators, and why ``0.5 * x`` stays in float32.
"""

import dis
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..launch import DType
from .builtin import Builtin, Scalar, Shared, Target
from .declarations import Declarations
from .extensions import is_overloaded
from .fingerprint import fingerprint
from .references import globals_used, is_foreign, members_used, plain


class Specialiser:
    """Specialises functions for one target, each once. ``for_scalars`` gives the one for a ``Scalar``'s type."""

    def __init__(
        self,
        target: Target,
        jit: Callable[[types.FunctionType], Any],
        for_scalars: Callable[[DType], "Specialiser"],
        link: Callable[[Shared, Target], Any] | None = None,
        jit_declared: Callable[[types.FunctionType, Declarations], object] | None = None,
    ) -> None:
        self.target, self.jit, self.for_scalars = target, jit, for_scalars
        self.link, self.jit_declared = link, jit_declared
        self.done: dict[str, Any] = {}
        self.begun: set[int] = set()  # the ids of users' dispatchers that are being copied

    def value(self, value: Any) -> Any:
        """What a kernel sees in place of a global, a captured variable or a compiled-in argument."""
        if type(value) is float:
            return self._typed(value, False)
        if not _is_helper(value):
            return value
        key = fingerprint(value)
        if key not in self.done:
            self.done[key] = self._callable(value)
        return self.done[key]

    def function(self, function: Any, whole_numbers: bool = False) -> types.FunctionType:
        """The specialised copy, still plain Python."""
        code, copy = function.__code__, _Copier(self, function.__code__)
        code = _with_integers_as_constants(code) if whole_numbers else code
        referred = {name: copy.named(value) for name, value in globals_used(function).items()}
        cells = tuple(types.CellType(copy.named(cell.cell_contents)) for cell in function.__closure__ or ())
        constants = tuple(self._typed(constant, whole_numbers) for constant in code.co_consts)
        referred |= {"__name__": function.__module__ or __name__, "__builtins__": function.__builtins__}
        # Launches pass every argument by position.
        code = code.replace(
            co_consts=constants, co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0
        )
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        return types.FunctionType(code, referred, function.__name__, copy.held(defaults) or None, cells)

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
        if self.jit_declared and plain(value) is not value:
            return self._declared(value, self.jit_declared)
        return self.jit(self.function(plain(value)))

    def _declared(self, dispatcher: Any, jit: Callable[[types.FunctionType, Declarations], object]) -> object:
        """Where a function calls itself, the copy calls the user's own dispatcher."""
        if id(dispatcher) in self.begun:
            return dispatcher
        self.begun.add(id(dispatcher))
        try:
            return jit(self.function(plain(dispatcher)), Declarations.of(dispatcher))
        finally:
            self.begun.remove(id(dispatcher))

    def _typed(self, constant: Any, whole_numbers: bool) -> Any:
        is_literal = type(constant) is float or (whole_numbers and type(constant) is int)
        if is_literal and self.target.real.kind == "u" and type(constant) is int and constant >= 0:
            return np.uint64(constant)  # or else Numba would take a float for what may be of either type
        if not is_literal or self.target.real.kind != "f":
            return constant
        # Numba's array expressions take only Python's own constants.
        return float(constant) if self.target == ("cpu", np.float64) else self.target.real.type(constant)


class _Copier:
    """Copies the modules, tuples and arrays that some code refers to, so that it sees just what was fingerprinted."""

    def __init__(self, specialiser: Specialiser, code: types.CodeType) -> None:
        self.specialiser, self.code = specialiser, code
        self.modules: dict[types.ModuleType, types.ModuleType] = {}

    def named(self, value: object) -> object:
        """A global, a captured variable or a module's member."""
        return self.specialiser.value(value) if type(value) is float else self.held(value)

    def held(self, value: Any) -> Any:
        """An item of a tuple, or a default. A float keeps its type there."""
        if _is_helper(value):
            return self.specialiser.value(value)
        if isinstance(value, np.ndarray):  # Numba would read a large one in place, whenever the kernel came to run
            return value.copy(order="A")
        if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
            return tuple.__new__(type(value), map(self.held, value))
        if not isinstance(value, types.ModuleType) or is_foreign(value):
            return value
        if value not in self.modules:
            self.modules[value] = copy = types.ModuleType(value.__name__)
            vars(copy).update({name: self.named(x) for name, x in members_used(value, self.code).items()})
        return self.modules[value]


def _with_integers_as_constants(code: types.CodeType) -> types.CodeType:
    """From Python 3.14 on, a small integer is part of its instruction, where it could not be given another type."""
    instructions, constants = bytearray(code.co_code), code.co_consts
    places: dict[int, int] = {}
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT") and type(step.argval) is int:
            place = places.setdefault(step.argval, len(constants) + len(places))
            if place > 255:
                raise ValueError(f"{code.co_name} has too many different constants; split it into smaller functions")
            instructions[step.offset : step.offset + 2] = dis.opmap["LOAD_CONST"], place
    return code.replace(co_code=bytes(instructions), co_consts=(*constants, *places))


def _is_helper(value: object) -> bool:
    if isinstance(value, Builtin | Shared | Scalar):
        return True
    return isinstance(plain(value), types.FunctionType) and not is_foreign(plain(value)) and not is_overloaded(value)


def has_loop(function: Callable[..., object]) -> bool:
    """Whether a function jumps backwards."""
    return any("BACKWARD" in step.opname for step in dis.get_instructions(function))
