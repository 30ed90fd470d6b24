"""Keeps many small saved values in one buffer, since a handle for each would cost more than computing it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradloom.engine.launch import Slot
from gradloom.ops.core.record import Graph, Value
from gradloom.ops.families.fused import Pointwise

_LARGEST = 4096  # bytes
_FEWEST = 8
_CACHE_LINE = 64


class Bundle(NamedTuple):
    """A value of bytes, and where each of the others is in it."""

    whole: Value
    offsets: dict[Value, int]

    def slots_in(self, whole: Slot) -> dict[Value, Slot]:
        """The values' slots, given the bundle's."""
        return {
            value: Slot(whole.region, value.spec.shape, value.spec.dtype, whole.on_gpu, offset)
            for value, offset in self.offsets.items()
        }


def bundle_of(saved: Sequence[Value], graph: Graph) -> Bundle | None:
    """The bundle for the saved values that small loops make, if there are many and each pass is one program."""
    makers = graph.makers()
    small = [x for x in saved if x in makers and isinstance(makers[x].op, Pointwise) and 0 < x.spec.nbytes <= _LARGEST]
    contexts = {value.spec.context for value in makers}
    if len(small) < _FEWEST or len(contexts) > 1 or any(step.plan.runs_in_python for step in graph.steps):
        return None
    sizes = [-(-value.spec.nbytes // _CACHE_LINE) * _CACHE_LINE for value in small]
    *offsets, total = itertools.accumulate(sizes, initial=0)
    return Bundle(Value(small[0].spec.like((total,), np.dtype(np.uint8))), dict(zip(small, offsets, strict=True)))
