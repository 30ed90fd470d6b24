"""Which of a trainer's parameters each saved state belongs to.

Names hold counters, so a network that is built again has ``dense7_`` where it had ``dense0_``, and it may have another
prefix. What is left of a name without those is its stem. Parameters are matched by stem; within a stem, by their
values if these are the saved ones, and else by the order of their counters.
"""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from gradloom.engine.errors import BadValue

from ._loading import listed
from ._parameter import Parameter, merged_shape

_COUNTER = re.compile("[0-9]+")


class Traits(NamedTuple):
    """What a file says of a parameter. The first format has no checksum."""

    name: str
    shape: tuple[int, ...] | None
    checksum: int | None = None


def traits_of(param: Parameter) -> Traits:
    return Traits(param.name, param.shape, zlib.crc32(param._data[0].asnumpy().data) if param._data else None)


def _stems(params: Sequence[Traits]) -> list[str]:
    names = [_COUNTER.sub("#", param.name) for param in params]
    prefix = "".join(letters[0] for letters in takewhile(lambda each: len(set(each)) == 1, zip(*names, strict=False)))
    return [name.removeprefix(prefix) for name in names]


def _keys(params: Sequence[Traits], by_name: bool, by_value: bool) -> list[tuple[object, ...]]:
    """Keys that sort the parameters of two copies of a network alike."""
    values = [param.checksum or 0 if by_value else 0 for param in params]
    if not by_name:
        return [(value, param.shape or ()) for value, param in zip(values, params, strict=True)]
    counters = [tuple(map(int, _COUNTER.findall(param.name))) for param in params]
    return list(zip(_stems(params), values, counters, strict=True))


def matched(saved: Sequence[Traits], params: Sequence[Parameter]) -> list[int]:
    """For each saved parameter, the position of its own among ``params``. It raises rather than guess."""
    if len(saved) != len(params):
        raise BadValue(f"the states are for {len(saved)} parameters, but the trainer has {len(params)}")
    ours = list(map(traits_of, params))
    by_name = Counter(_stems(saved)) == Counter(_stems(ours))
    by_value = Counter(param.checksum for param in saved) == Counter(param.checksum for param in ours)
    saved_keys, our_keys = (_keys(side, by_name, by_value) for side in (saved, ours))
    if not by_name and len(set(saved_keys)) < len(saved):
        raise BadValue(
            f"the states are for {listed(param.name for param in saved)}, which cannot be told apart among"
            f" {listed(param.name for param in ours)}. Give the parameters the names that they had, or load the values"
            " that were saved with these states first"
        )
    orders = (sorted(range(len(keys)), key=keys.__getitem__) for keys in (saved_keys, our_keys))
    positions = [position for _, position in sorted(zip(*orders, strict=True))]
    for theirs, position in zip(saved, positions, strict=True):
        name, shape, _ = ours[position]
        if theirs.shape is not None and merged_shape(shape, theirs.shape) is None:
            raise BadValue(f"parameter {name!r} has shape {shape}, but its states are for {theirs.shape}")
    return positions
