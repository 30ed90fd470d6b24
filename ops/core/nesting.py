"""Arguments and results that are nested lists, tuples, named tuples and dicts, as flat lists and back."""

from collections.abc import Callable, Hashable, Iterator
from types import MappingProxyType
from typing import Any, NamedTuple


class Branch(NamedTuple):
    """One container of a nest."""

    kind: type
    items: tuple["Nesting", ...]
    keys: tuple[Hashable, ...] = ()  # a dict's, in its own order


Nesting = Branch | bool | None
"""How leaves are nested: ``LEAF`` for one alone, and ``None`` for ``None``, which holds no leaf."""

LEAF = True
_SEQUENCES, _MAPPINGS = (list, tuple), (dict, MappingProxyType)  # a test against ``Mapping`` would be slow
IsLeaf = Callable[[Any], bool] | None


def flatten(value: Any, leaves: list[Any], is_leaf: IsLeaf = None) -> Nesting:
    """Append a nest's leaves to a list, and return how they were nested. A dict's come in the order of their keys."""
    if value is None:
        return None
    if isinstance(value, _SEQUENCES) and not (is_leaf and is_leaf(value)):
        kind = type(value) if hasattr(value, "_fields") else list if isinstance(value, list) else tuple
        return Branch(kind, tuple([flatten(item, leaves, is_leaf) for item in value]))
    if isinstance(value, _MAPPINGS):
        items = [flatten(value[key], leaves, is_leaf) for key in sorted(value, key=repr)]
        return Branch(dict, tuple(items), tuple(value))
    leaves.append(value)
    return LEAF


def regroup(nesting: Nesting, leaves: Iterator[Any]) -> Any:
    """Undo ``flatten``."""
    if not isinstance(nesting, Branch):
        return None if nesting is None else next(leaves)
    items = [regroup(item, leaves) for item in nesting.items]
    if nesting.kind is dict:
        by_key = dict(zip(sorted(nesting.keys, key=repr), items, strict=True))
        return {key: by_key[key] for key in nesting.keys}
    return getattr(nesting.kind, "_make", nesting.kind)(items)


def leaves_of(value: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """What a nest holds."""
    leaves: list[Any] = []
    flatten(value, leaves, is_leaf)
    return leaves


def outline(nesting: Nesting) -> Nesting:
    """A nesting without what does not move its leaves: the classes of its sequences, and the order of its keys."""
    if not isinstance(nesting, Branch):
        return nesting
    keys = tuple(sorted(nesting.keys, key=repr))
    return Branch(dict if nesting.kind is dict else tuple, tuple(map(outline, nesting.items)), keys)


def mapped(function: Callable[..., Any], first: Any, *others: Any, is_leaf: IsLeaf = None) -> Any:
    """A nest like the first, with a function of the leaves at each place of some nests."""
    leaves: list[Any] = []
    nesting = flatten(first, leaves, is_leaf)
    columns = zip(leaves, *(leaves_of(other, is_leaf) for other in others), strict=True)
    return regroup(nesting, iter([function(*column) for column in columns]))
