"""What a program has taught Numba through ``numba.extending``. No function's references lead to that code."""

import functools
import sys
from collections.abc import Callable

from .references import is_foreign


def _is_added(implementation: object) -> bool:
    return not is_foreign(implementation) and not implementation.__module__.startswith("gradloom.")


def _overloads() -> dict[int, Callable[..., object]]:
    """The overloads that are not Numba's own, by the id of what they replace."""
    registry = getattr(sys.modules.get("numba.core.typing.templates"), "builtin_registry", None)
    return _overloads_among(len(registry.functions)) if registry else {}


@functools.lru_cache(maxsize=1)
def _overloads_among(count: int) -> dict[int, Callable[..., object]]:
    templates = sys.modules["numba.core.typing.templates"].builtin_registry.functions[:count]
    # That of ``register_jitable`` is Numba's own, and only gives back the function.
    return {id(t.key): t._overload_func for t in templates if _is_added(getattr(t, "_overload_func", len))}


def is_overloaded(function: object) -> bool:
    """Whether Numba has been given other code to compile in a function's place."""
    return id(function) in _overloads()


def are_present() -> bool:
    """Whether any function, operator, method or attribute has been given code that is neither Numba's nor ours."""
    from numba.core.imputils import builtin_registry as lowered

    entries = (*lowered.functions, *lowered.getattrs, *lowered.setattrs, *lowered.casts, *lowered.constants)
    return bool(_overloads()) or any(_is_added(entry[0]) for entry in entries)
