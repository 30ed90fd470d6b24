"""Runs a body for only some items of a batch, as a branch or a loop must where the items disagree."""

from collections.abc import Sequence
from typing import Any

from gradloom.autograd.batching import batched
from gradloom.ops.core import Array, dtypes, modes, ops
from gradloom.ops.core.body import Body, Flags
from gradloom.ops.indexing.selection import taken
from gradloom.ops.shape.movement import reshaped


def _as_numbers(flags: Array) -> Array:
    return ops._cast(flags, dtype=dtypes.FLOAT32)


def any_of(flags: Array) -> Array:
    """Whether any of a vector of booleans is true."""
    return ops._cast(ops._max(_as_numbers(flags), axes=(0,), shape=()), dtype=dtypes.BOOL)


def _chosen(is_active: Array, ours: Array, theirs: Array) -> Array:
    return ops._choice.apply((ours, theirs, reshaped(is_active, (is_active.size, *[1] * (ours.ndim - 1)))))


def merged(is_active: Array, new: Sequence[Array], old: Sequence[Array]) -> list[Array]:
    """The new values for the active items, and the old ones for the rest."""
    return [_chosen(is_active, *pair) for pair in zip(new, old, strict=True)]


def where_active(body: Body, is_active: Array, inputs: Sequence[Any], mapped: Flags) -> list[Array]:
    """A body's outputs for all items, of which at least one is active. The others' are to be dropped.

    Those run on an active item's inputs. Their own might be out of range, or put a NaN in a gradient.
    """
    size = is_active.size
    first = reshaped(ops._find_extreme(reshaped(_as_numbers(is_active), (1, size, 1)), largest=True), (1,))

    def harmless(x: Array) -> Array:
        with modes(recorder=None):
            borrowed = taken(x, first, 0)
        return _chosen(is_active, x, borrowed)

    given = [harmless(x) if flag and isinstance(x, Array) else x for x, flag in zip(inputs, mapped, strict=True)]
    return [item.for_all(size) for item in batched(body, given, mapped, size)]
