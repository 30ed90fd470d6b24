"""How the scheduler's functions are compiled.

Numba optimises a callee again inside each caller. So large functions get an
object file of their own, which halves the time of a cold start.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import types

from ..compiler import compiling
from ..compiler.store import Compiled

F = TypeVar("F", bound=Callable[..., Any])

_routines: list[Compiled] = []


def _compiled(function: Any, inline: bool) -> Any:
    dispatcher = compiling.jit(function, inline)
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    dispatcher.compile(tuple({int: types.int64, bool: types.boolean}[hint] for hint in hints))
    dispatcher.disable_compile()
    return dispatcher


def inline(function: F) -> F:
    """A small function, which is copied into its callers."""
    return cast(F, _compiled(function, True))


def routine(function: F) -> F:
    """A function that is called by its symbol."""
    (result,) = _compiled(function, False).overloads.values()
    _routines.append(compiling.package(result, result.fndesc.llvm_func_name))
    return cast(F, compiling.caller_of(result))


def c_function(function: Any) -> Compiled:
    """A function from int64s to an int64, with C's calling convention and all the routines."""
    parts = [compiling.compile_c_function(compiling.jit(function, False), function.__code__.co_argcount), *_routines]
    imports = {name for part in parts for name in part.imports} - {part.entry for part in parts}
    return Compiled([code for part in parts for code in part.objects], parts[0].entry, sorted(imports))
