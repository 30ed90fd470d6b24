"""Arguments and results that are nested lists of arrays, as flat lists and back."""

from collections.abc import Iterator
from typing import Any

# How leaves are nested: True for a leaf, None for None, and for a list or tuple, its class and its items' nestings.
Nesting = Any


def flatten(value: Any, leaves: list[Any]) -> Nesting:
    """Append what is in nested lists and tuples to ``leaves``, but for ``None``, and return how it was nested."""
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple, *[flatten(item, leaves) for item in value])
    if value is None:
        return None
    leaves.append(value)
    return True


def leaves_of(value: Any) -> list[Any]:
    """What is in nested lists and tuples, but for ``None``."""
    leaves: list[Any] = []
    flatten(value, leaves)
    return leaves


def regroup(nesting: Nesting, leaves: Iterator[Any]) -> Any:
    """Undo ``flatten``."""
    if nesting is True:
        return next(leaves)
    return nesting and nesting[0]([regroup(item, leaves) for item in nesting[1:]])
