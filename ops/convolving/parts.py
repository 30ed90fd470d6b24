"""Sums that several items of a launch contribute to."""

from gradloom.engine.launch import Launch, Slot

from ..core import ops
from ..core.formula import Formula
from ..core.layout import Strided


def in_parts(out: Slot, parts: int) -> tuple[Slot, list[Launch]]:
    """A matrix with a row for each partial sum, and the launches that add its rows into ``out``."""
    if parts == 1:
        return out.reshape(1, out.size), []
    sums = out.temporary(parts, out.size)
    whole = [Strided.broadcast(sums, sums.shape)]
    return sums, list(ops._sum.reduce(Formula.identity(out.dtype), sums.shape, whole, (0,), out))
