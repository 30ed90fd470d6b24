"""Keeps many small saved values in one buffer, since a handle for each would cost more than computing it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradloom.engine.launch import Slot
from gradloom.ops.core.elementwise import Elementwise
from gradloom.ops.core.kernel import OnHost

from .node import Edge, Node
from .trace import spec_of

_LARGEST = 4096  # bytes
_FEWEST = 8


class Bundle(NamedTuple):
    """A variable of bytes, and where each value is in it."""

    edge: Edge
    offsets: dict[Edge, int]

    def slots_in(self, whole: Slot) -> dict[Edge, Slot]:
        """The values' slots, given the bundle's."""
        parts = {edge: (spec_of(edge), offset) for edge, offset in self.offsets.items()}
        return {edge: Slot(whole.region, of.shape, of.dtype, whole.on_gpu, at) for edge, (of, at) in parts.items()}


def bundle_of(saved: Sequence[Edge], nodes: Sequence[Node]) -> Bundle | None:
    """The bundle for the saved values that small loops make, if there are many and each pass is one program."""
    small = [edge for edge in saved if isinstance(edge.node.op, Elementwise) and 0 < spec_of(edge).nbytes <= _LARGEST]
    contexts = {spec.context for node in nodes for spec in node.notes.outputs}
    if len(small) < _FEWEST or len(contexts) > 1 or any(isinstance(node.op, OnHost) for node in nodes):
        return None
    ends = np.cumsum([-(-spec_of(edge).nbytes // 64) * 64 for edge in small]).tolist()
    whole = spec_of(small[0]).like((ends[-1],), np.dtype(np.uint8))
    return Bundle(Edge(Node(None, (), {}, notes=whole)), dict(zip(small, [0, *ends], strict=False)))
