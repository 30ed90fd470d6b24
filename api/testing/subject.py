"""The function that is being checked, as one from NumPy's real arrays to more of them."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradloom.ops.random import keys as random_keys

from .calls import Values
from .dialects import Arrays, Dialect, Flat

Points = Sequence[Values]


@dataclass(frozen=True)
class Subject:
    dialect: Dialect
    function: Flat
    seed: int
    has_strided_heads: bool = False

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Each call sees the same random numbers, and no stream moves."""
        numpys, pythons = np.random.get_state(), random.getstate()
        np.random.seed(self.seed % 2**32)
        random.seed(self.seed)
        try:
            with random_keys.seeded(self.seed), self.dialect.scope(self.seed), np.errstate(all="ignore"):
                yield
        finally:
            np.random.set_state(numpys)
            random.setstate(pythons)

    def variables(self, points: Points) -> list[Any]:
        return [self.dialect.variable(np.asarray(x)) for x in points]

    def heads(self, values: Points) -> list[Any]:
        return [self.dialect.head(np.asarray(g), self.has_strided_heads) for g in values]

    def values_of(self, arrays: Arrays) -> list[Values]:
        return list(map(self.dialect.values_of, arrays))

    def evaluate(self, points: Points) -> list[Values]:
        with self.scope():
            return self.values_of(self.dialect.call(self.function, self.variables(points)))

    def gradients(self, points: Points, heads: Points, nests: bool = False) -> list[Values]:
        with self.scope():
            _, pull = self.dialect.pullback(self.function, self.variables(points), nests, False)
            return self.values_of(pull(self.heads(heads)))

    def derivative(self, count: int) -> Subject:
        """The gradients of so many inputs, as a function of those and the head gradients."""

        def gradients(arrays: Arrays) -> list[Any]:
            return self.dialect.pullback(self.function, arrays[:count], True, False).pull(arrays[count:])

        return replace(self, function=gradients)


def joined(arrays: Points) -> Values:
    """All their elements in one vector."""
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])


def largest(x: Values) -> float:
    """The magnitude of the largest finite element, or 0."""
    return float(np.max(np.abs(x), initial=0, where=np.isfinite(x)))


def split(vector: Values, like: Points) -> list[Values]:
    """Undo ``joined``."""
    parts = np.split(vector, np.cumsum([x.size for x in like], dtype=int))
    return [part.reshape(x.shape).astype(x.dtype) for part, x in zip(parts, like, strict=False)]
