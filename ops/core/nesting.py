"""Arguments and results that are nested lists, tuples, named tuples and dicts, as flat lists and back."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import MappingProxyType, NoneType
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
_NESTS = (*_SEQUENCES, *_MAPPINGS, NoneType)
_new_tuple = tuple.__new__
IsLeaf = Callable[[Any], bool] | None


@functools.lru_cache(maxsize=1024)
def _in_order(keys: tuple[Hashable, ...]) -> list[Hashable]:
    return sorted(keys, key=repr)


def flatten(value: Any, leaves: list[Any], is_leaf: IsLeaf = None) -> Nesting:
    """Append a nest's leaves to a list, and return how they were nested. A dict's come in the order of their keys."""
    kind, keys = type(value), ()
    if value is None:
        return None
    if not isinstance(value, _NESTS) or (is_leaf and is_leaf(value)):
        leaves.append(value)
        return LEAF
    if isinstance(value, _MAPPINGS):
        kind, keys = dict, tuple(value)
        value = map(value.__getitem__, _in_order(keys)) if keys else ()
    elif kind is not tuple and not hasattr(kind, "_fields"):
        kind = list if isinstance(value, list) else tuple
    items = []
    for item in value:
        if isinstance(item, _NESTS):
            items.append(flatten(item, leaves, is_leaf))
        else:  # what that call would do. Every call of a compiled function comes through here
            leaves.append(item)
            items.append(LEAF)
    return _new_tuple(Branch, (kind, tuple(items), keys))


def regroup(nesting: Nesting, leaves: Iterator[Any]) -> Any:
    """Undo ``flatten``."""
    if not isinstance(nesting, Branch):
        return None if nesting is None else next(leaves)
    kind, parts, keys = nesting
    items = []
    for part in parts:
        items.append(next(leaves) if part is LEAF else regroup(part, leaves))
    if kind is dict:
        by_key = dict.fromkeys(keys)
        by_key.update(zip(_in_order(keys), items))  # noqa: B905  (the keyword would double its time)
        return by_key
    return items if kind is list else tuple(items) if kind is tuple else kind._make(items)  # type: ignore[attr-defined]


def leaves_of(value: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """What a nest holds."""
    leaves: list[Any] = []
    flatten(value, leaves, is_leaf)
    return leaves


def outline(nesting: Nesting) -> Nesting:
    """A nesting without what does not move its leaves: the classes of its sequences, and the order of its keys."""
    if not isinstance(nesting, Branch):
        return nesting
    keys = tuple(_in_order(nesting.keys))
    return Branch(dict if nesting.kind is dict else tuple, tuple(map(outline, nesting.items)), keys)


def mapped(function: Callable[..., Any], first: Any, *others: Any, is_leaf: IsLeaf = None) -> Any:
    """A nest like the first, with a function of the leaves at each place of some nests."""
    leaves: list[Any] = []
    nesting = flatten(first, leaves, is_leaf)
    columns = zip(leaves, *(leaves_of(other, is_leaf) for other in others), strict=True)
    return regroup(nesting, iter([function(*column) for column in columns]))


Picker = Callable[[Sequence[Any]], Sequence[Any]]


def picker(places: Sequence[int]) -> Picker:
    """A quick function that takes some items from a list, however few."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
