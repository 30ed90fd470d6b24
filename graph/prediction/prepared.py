"""What a plan works out from its weights alone. It is kept between calls, until one of those weights is written."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from gradloom.engine import cpu as host
from gradloom.engine.backend import Buffer
from gradloom.ops.core import NDArray
from gradloom.ops.core.body import Body
from gradloom.ops.core.nesting import picker
from gradloom.ops.core.record import Graph, Step, Value
from gradloom.ops.core.thread_state import for_real

from ..replay import Replay
from .rewriting import rewritten


class _Prepared:
    """A body's result on some buffers. All plans that need it share it, whatever the shapes of their data."""

    def __init__(self, body: Body, sources: Sequence[Buffer]) -> None:
        self.body, self.sources = body, sources
        self.latest: tuple[list[int], Buffer] = [], None  # with its sources' versions; one field, for other threads

    def refresh(self) -> None:
        """Another library may write to memory that it shares, unseen."""
        is_shared = host.has_shared and any(map(host.is_shared, self.sources))
        versions = [] if is_shared else list(map(host.version, self.sources))
        if is_shared or versions != self.latest[0] or self.latest[1] is None:
            specs = [x.spec for x in self.body.graph.inputs if isinstance(x, Value)]
            with for_real():
                self.latest = versions, self.body(list(map(NDArray.wrap, self.sources, specs)))[0]._data


# An item holds its sources, so no other buffer can come to have their ids.
_in_use: weakref.WeakValueDictionary[Hashable, _Prepared] = weakref.WeakValueDictionary()


class Prediction:
    """A replay whose last inputs are prepared."""

    def __init__(self, graph: Graph, prepared: Sequence[Value]) -> None:
        self._replay = Replay(replace(graph, inputs=[*graph.inputs, *prepared]).pruned(), len(graph.outputs))
        positions = {x: i for i, x in enumerate([*graph.inputs, *graph.held])}
        self._held = tuple(array._data for array in graph.held.values())
        makers = graph.makers()
        self._bodies = [_body_of(value, makers) for value in prepared]
        self._positions = [[positions[x] for x in body.graph.inputs] for body in self._bodies]
        self._watched = picker(sorted({i for each in self._positions for i in each if i < len(graph.inputs)}))
        self._seen: tuple[Sequence[Buffer], list[int], list[_Prepared]] | None = None  # at the last call

    def run(self, *arguments: Buffer) -> tuple[Buffer, ...]:
        sources, seen = self._watched(arguments), self._seen
        is_shared = host.has_shared and any(map(host.is_shared, sources))
        versions = [] if is_shared else list(map(host.version, sources))
        if is_shared or seen is None or seen[0] != sources or seen[1] != versions:
            self._seen = seen = sources, versions, self._refreshed((*arguments, *self._held))
        return self._replay.run(*arguments, *[each.latest[1] for each in seen[2]])

    def _refreshed(self, buffers: Sequence[Buffer]) -> list[_Prepared]:
        found = []
        for body, positions in zip(self._bodies, self._positions, strict=True):
            sources = [buffers[i] for i in positions]
            found.append(_in_use.setdefault((body, *map(id, sources)), _Prepared(body, sources)))
            found[-1].refresh()
        return found

    def describe(self) -> list[str]:
        count = len(self._replay.graph.inputs)
        return [f"x{count - len(self._bodies)} to x{count - 1} are prepared from the weights", *self._replay.describe()]


def _body_of(value: Value, makers: dict[Value, Step]) -> Body:
    """All that computes a value."""
    inputs: dict[Value, None] = {}
    steps: dict[Step, None] = {}

    def add(needed: Value) -> None:
        if needed not in makers:
            inputs[needed] = None
        elif (step := makers[needed]) not in steps:
            for x in step.arrays:
                add(x)
            steps[step] = None

    add(value)
    return Body(list(inputs), list(steps), [value])


def prediction_of(graph: Graph, steady: Collection[Value]) -> Prediction | None:
    """For a graph that writes nothing, if any of the inputs that seldom change is worth preparing."""
    graph, prepared = rewritten(graph, steady)
    return Prediction(graph, prepared) if prepared else None
