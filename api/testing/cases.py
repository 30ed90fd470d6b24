"""The inputs of a check: as they were given, changed to where gradients tend to break, and made smaller."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradloom.ops.core import Fixed
from gradloom.ops.core.nesting import Nesting

from .calls import Values

_MOST_ALONE = 4  # inputs that are each changed while the others stay
_OVERFLOWING, _OVERFLOWING_FLOAT32 = 1000, 100  # as arguments of exp

Change = Callable[[Values], Values]


@dataclass(frozen=True)
class Case:
    """A leaf is NumPy's array, which is differentiated; a ``Fixed`` one; or anything else, which is passed on."""

    nesting: Nesting
    leaves: Sequence[Any]
    label: str = ""  # how it differs from what was given
    is_strided: bool = False
    aliases: tuple[int, int] | None = None  # the places of two leaves that are one array
    has_lone_kinks: bool = True
    is_thorough: bool = True  # whether more than the first derivative is checked
    is_for_float32: bool = False
    widened: Case | None = None  # if it relies on broadcasting, a case that must give the same values

    @property
    def places(self) -> list[int]:
        """Those of the leaves that are differentiated."""
        second = self.aliases and self.aliases[1]
        return [i for i, x in enumerate(self.leaves) if isinstance(x, np.ndarray) and i != second]

    @property
    def points(self) -> list[Values]:
        return [as_pairs(self.leaves[i]) for i in self.places]

    def with_leaves(self, new: dict[int, Any], **changes: Any) -> Case:
        return replace(self, leaves=[new.get(i, x) for i, x in enumerate(self.leaves)], **changes)

    def changed(self, change: Change, places: Sequence[int], **changes: Any) -> Case:
        return self.with_leaves({i: np.asarray(change(self.leaves[i])) for i in places}, **changes)

    def arrays(self) -> dict[int, Values]:
        """The fixed ones too."""
        plain = (x.values if isinstance(x, Fixed) else x for x in self.leaves)
        return {i: x for i, x in enumerate(plain) if isinstance(x, np.ndarray)}

    def cut(self, size: int, part: slice) -> Case:
        """Axes of one size are cut together, so that the inputs still fit one another."""
        cut = {
            i: np.array(x[tuple(part if n == size else slice(n) for n in x.shape)]) for i, x in self.arrays().items()
        }
        leaves = {i: Fixed(x) if isinstance(self.leaves[i], Fixed) else x for i, x in cut.items()}
        return self.with_leaves(leaves, widened=self.widened and self.widened.cut(size, part))

    def sizes(self) -> list[int]:
        return sorted({size for x in self.arrays().values() for size in x.shape if size > 1}, reverse=True)


def as_pairs(x: Values) -> Values:
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def _with_element(x: Values, place: int, value: Any) -> Values:
    changed = x.copy()
    changed.flat[place % max(x.size, 1) : place % max(x.size, 1) + 1] = value
    return changed


def _with_tie(x: Values, find: Callable[[Values], Any]) -> Values:
    """The element that is found is repeated beside itself."""
    if x.size < 2:
        return x
    place = int(find(x.real))
    return _with_element(x, place - 1 if place % x.shape[-1] else place + 1, x.flat[place])


def _changes_of_values(rng: np.random.Generator) -> Iterator[tuple[str, Change, bool]]:
    """Each with whether it puts just one element on a kink."""
    place = int(rng.integers(1 << 30))
    for value in (0, 1, -1, 0.5, 2):
        yield f"an element that is {value}", lambda x, value=value: _with_element(x, place, value), True  # type: ignore[misc]
    yield "a tie for the largest element", lambda x: _with_tie(x, np.argmax), True
    yield "a tie for the smallest element", lambda x: _with_tie(x, np.argmin), True
    yield "some zeros", lambda x: np.where(rng.random(x.shape) < 0.5, 0, x), False
    yield "only zeros", np.zeros_like, False
    yield "equal elements", lambda x: np.full_like(x, x.flat[0]) if x.size else x, False
    yield "the other signs", np.negative, False
    yield "larger elements", lambda x: 8 * x, False
    yield "smaller elements", lambda x: x / 8, False
    yield from ((label, change, False) for label, change in _overflows(_OVERFLOWING))


def _overflows(size: float) -> Iterator[tuple[str, Change]]:
    yield f"elements near {size}", lambda x: x + size
    yield f"elements near -{size}", lambda x: x - size
    yield f"elements near {size} and -{size}", lambda x: x + size * np.sign(x.real)


def _of_shapes(base: Case) -> Iterator[Case]:
    for size in base.sizes():
        yield replace(base.cut(size, slice(1)), label="an axis of one element")
        yield replace(base.cut(size, slice(0)), label="an empty axis")
    for i in base.places[:_MOST_ALONE] if len(base.arrays()) > 1 else ():
        x = base.leaves[i]
        parts = [x[(slice(None),) * axis + (slice(1),)] for axis in range(x.ndim) if x.shape[axis] > 1]
        for part in [*parts, *([x[0]] if x.ndim and x.size else [])]:
            widened = base.with_leaves({i: np.array(np.broadcast_to(part, x.shape))})
            yield base.with_leaves({i: np.array(part)}, label="an input that is broadcast", widened=widened)


def variants(given: Case, has_strides: bool, rng: np.random.Generator) -> Iterator[Case]:
    """Other inputs that the function may well take."""

    def nudged(x: Values) -> Values:
        return x * rng.uniform(0.95, 1, x.shape) + 0.01 * rng.uniform(0.5, 1, x.shape) * (x == 0)

    yield (nearby := given.changed(nudged, given.places, label="inputs near those given"))
    base, places = replace(nearby, is_thorough=False), given.places
    groups = [places, *([[i] for i in places[:_MOST_ALONE]] if len(places) > 1 else [])]
    for (label, change, is_lone), group in itertools.product(_changes_of_values(rng), groups):
        yield base.changed(change, group, label=label, has_lone_kinks=is_lone and len(group) == 1)
    extremes: list[tuple[str, Change]] = [*_overflows(_OVERFLOWING_FLOAT32), ("only zeros", np.zeros_like)]
    for label, change in extremes:
        yield base.changed(change, places, label=label, is_for_float32=True)
    for i, j in itertools.combinations(places[:_MOST_ALONE], 2):
        x, y = base.leaves[i], base.leaves[j]
        if (x.shape, x.dtype) == (y.shape, y.dtype):
            yield base.with_leaves({j: x}, label="two equal inputs", has_lone_kinks=False)
            yield base.with_leaves({j: x}, label=f"one array as inputs {i} and {j}", aliases=(i, j))
    for i, x in base.arrays().items():
        if x.dtype.kind in "iu" and x.size > 1:
            yield base.with_leaves({i: Fixed(_with_element(x, 1, x.flat[0]))}, label="a repeated index")
    yield from _of_shapes(base)
    if has_strides:
        yield replace(base, label="arrays that are not contiguous", is_strided=True)


def smaller(case: Case) -> Iterator[Case]:
    """With half of an axis, or with rounder numbers."""
    for size in case.sizes():
        yield from (case.cut(size, part) for part in (slice(size // 2), slice(size // 2, size)))
    for digits in range(3) if case.widened is None else ():
        rounded = case.with_leaves(
            {i: np.asarray(np.round(x, digits)) for i, x in case.arrays().items() if x is case.leaves[i]}
        )
        if all(np.array_equal(x, y, equal_nan=True) for x, y in zip(rounded.points, case.points, strict=True)):
            return
        yield rounded
