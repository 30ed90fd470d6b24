"""How work that is done once for each kind of call is looked up, and how it is forgotten."""

from collections.abc import Hashable
from typing import TypeVar

import numpy as np

K = TypeVar("K")
V = TypeVar("V")

OWN_KEYS = frozenset({int, str, type(None)})  # the classes whose values equal nothing else that is a key


class Cache(dict[K, V]):
    """A dict that drops its oldest item to stay within a size. A look-up costs what a dict's does."""

    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        self.size = size

    def keep(self, key: K, value: V) -> V:
        """Add an item, and give its value."""
        if len(self) >= self.size:
            for oldest in list(self)[: 1 + self.size // 8]:  # from a copy, since other threads may be adding too
                self.pop(oldest, None)
        self[key] = value
        return value


def exact_key(value: object) -> Hashable:
    """A key for an attribute. Python's equality would confuse 2 with 2.0, 1 with True, and 0.0 with -0.0."""
    kind: type = type(value)
    if kind in OWN_KEYS:
        return value
    if isinstance(value, tuple | list):
        return kind, *(value if OWN_KEYS.issuperset(map(type, value)) else map(exact_key, value))
    if isinstance(value, float | np.floating):
        return kind, float(value).hex()
    return kind, value
