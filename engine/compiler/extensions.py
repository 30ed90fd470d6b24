"""What a program has taught Numba through ``numba.extending``. No function's references lead to that code."""

import functools
import sys

from .references import is_foreign


def _is_added(implementation: object) -> bool:
    return not is_foreign(implementation) and not implementation.__module__.startswith("gradloom.")


def _overloads() -> set[int]:
    """The ids of the functions that have overloads which are not Numba's own."""
    if "numba" not in sys.modules:
        return set()
    from .internals import count_of_templates

    return _overloads_among(count_of_templates())


@functools.lru_cache(maxsize=1)
def _overloads_among(count: int) -> set[int]:
    from .internals import overloads

    # That of ``register_jitable`` is Numba's own, and only gives back the function.
    return {id(function) for function, implementation in overloads() if _is_added(implementation)}


def is_overloaded(function: object) -> bool:
    """Whether Numba has been given other code to compile in a function's place."""
    return id(function) in _overloads()


def are_present() -> bool:
    """Whether any function, operator, method or attribute has been given code that is neither Numba's nor ours."""
    from .internals import lowerings

    return bool(_overloads()) or any(map(_is_added, lowerings()))
