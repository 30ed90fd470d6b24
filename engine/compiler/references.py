"""What a function refers to, and which of that is Numba's to compile and not ours."""

import dis
import os
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .builtin import OnArrays, Scalar, Shared

_TOOLCHAIN = {"numba", "llvmlite", "numpy"}
_STANDARD_FOLDER = os.path.dirname(os.__file__)
_LOAD_GLOBAL = dis.opmap["LOAD_GLOBAL"]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def globals_read(code: CodeType) -> list[str]:
    """The global names that code and its inner functions look up. ``dis`` would take ten times as long."""
    names: list[str] = []
    for each in _with_inner(code):
        if len(each.co_names) > 128:  # an index may not fit in its instruction
            names += each.co_names
        else:
            steps = zip(each.co_code[::2], each.co_code[1::2], strict=True)
            names += [each.co_names[operand >> 1] for operation, operand in steps if operation == _LOAD_GLOBAL]
    return list(dict.fromkeys(names))


def globals_used(function: FunctionType) -> dict[str, object]:
    """The globals and built-ins that a function looks up."""
    names, scopes = globals_read(function.__code__), (function.__builtins__, function.__globals__)
    return {name: scope[name] for scope in scopes for name in names if name in scope}


def members_used(module: ModuleType, code: CodeType) -> dict[str, object]:
    """The members of a module that code may look up."""
    members = vars(module)
    return {name: members[name] for each in _with_inner(code) for name in each.co_names if name in members}


def held_by(function: FunctionType) -> list[object]:
    """What a function has captured, and its defaults."""
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    return [*captured, function.__defaults__, tuple((function.__kwdefaults__ or {}).items())]


def is_foreign(value: object) -> bool:
    """Whether a module, function or class is from a library that Numba has its own version of, or that is Numba."""
    if isinstance(value, FunctionType):
        scope = value.__globals__  # a decorator may have given it another function's __module__
    else:
        module = value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", ""))
        scope = getattr(module, "__dict__", {})
    package = scope.get("__name__", "").partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _TOOLCHAIN
    # A user's module may have a standard one's name.
    origin = getattr(scope.get("__spec__"), "origin", None) or ""
    is_shipped = origin.startswith(_STANDARD_FOLDER + os.sep) or "lib-dynload" in origin
    return origin in ("built-in", "frozen") or (is_shipped and "site-packages" not in origin)


def numbas_types() -> Any:
    """``numba.types``, or ``None`` while nothing has imported Numba, when no value can be one of them."""
    return getattr(sys.modules.get("numba"), "types", None)


def plain(value: Any) -> Any:
    """The Python function behind one that ``njit`` has wrapped; anything else as it is."""
    return value.py_func if type(value).__name__ == "CPUDispatcher" and not is_foreign(value.py_func) else value


def reachable(*roots: object) -> Iterator[tuple[object, CodeType | None]]:
    """All that some functions lead to, short of foreign code. A module comes once for each code that looks into it."""
    pending: list[tuple[object, CodeType | None]] = [(root, None) for root in roots]
    seen: dict[tuple[int, int], object] = {}
    while pending:
        value, code = pending.pop()
        value = plain(value)
        key = id(value), id(code) if isinstance(value, ModuleType | tuple) else 0
        if key in seen or (isinstance(value, FunctionType | ModuleType) and is_foreign(value)):
            continue
        seen[key] = value
        yield value, code
        if isinstance(value, FunctionType):
            pending += [(part, value.__code__) for part in (*globals_used(value).values(), *held_by(value))]
        elif isinstance(value, Shared | Scalar | OnArrays):
            pending.append((value.function, code))
        elif isinstance(value, ModuleType) and code:
            pending += [(member, code) for member in members_used(value, code).values()]
        elif isinstance(value, tuple):
            pending += [(item, code) for item in value]


def refers_to_random(*functions: object) -> bool:
    """Whether functions, or any that they lead to, name Python's or NumPy's random module or one of its functions."""
    for function, _ in reachable(*functions):
        if isinstance(function, FunctionType):
            if any("random" in code.co_names for code in _with_inner(function.__code__)):
                return True
            named = [*globals_used(function).values(), *held_by(function)]
        else:
            named = list(vars(function).values() if isinstance(function, ModuleType) else ())
        if any(_home(value).removeprefix("numpy.").partition(".")[0] == "random" for value in named):
            return True
    return False


def _home(value: object) -> str:
    """A module's name, or that of the module of a function or of a method's owner."""
    if isinstance(value, ModuleType):
        return value.__name__
    owner = getattr(value, "__self__", None) if callable(value) else None
    return str(getattr(value if owner is None else type(owner), "__module__", ""))
