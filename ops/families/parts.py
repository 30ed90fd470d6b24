"""Cutting work into items, and sums that several items contribute to."""

import math

from gradloom.engine.launch import LONGEST_CHUNK, Launch, Slot
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.core import ops
from gradloom.ops.core.window import Window


def wanted_items(cost: float) -> int:
    """How many items work of so many nanoseconds deserves, when each repeats some preparation. A power of two."""
    return 1 << int(math.log2(max(min(math.sqrt(cost / 6_000), 64), cost / LONGEST_CHUNK * 2, 1)))


def even_step(total: int, most: int, multiple: int = 1) -> int:
    """A step of about ``most`` or less that cuts a range into nearly equal parts."""
    parts = -(-total // max(most, 1))
    return min(-(-total // (parts * multiple)) * multiple, total)


def unit_of(scale: float) -> float:
    """The power of two in a sum's scale. Applied to each term, it keeps an average in range and rounds nothing."""
    return 2.0 ** math.floor(math.log2(scale))


def in_parts(out: Slot, parts: int) -> tuple[Slot, list[Launch]]:
    """An array with a new first axis for partial sums, and the launches that add those into ``out``."""
    if parts == 1:
        return out.reshape(1, *out.shape), []
    sums = out.temporary(parts, *out.shape)
    whole = [Window.over(sums, sums.shape)]
    return sums, list(ops._sum.reduce(Formula.identity(out.dtype), sums.shape, whole, (0,), out))
