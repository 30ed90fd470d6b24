"""Lowers a graph's groups in order, and chooses where their results go so that few have to be copied."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from gradloom.engine.launch import Launch, Slot
from gradloom.ops.core.lowering import Lowering
from gradloom.ops.core.record import Value

from .fusion import Group
from .lowering import launches_of


class Placement:
    """A view and its source are one storage, which goes by its **root**: the value that is no view."""

    def __init__(self, groups: Sequence[Group], lowering: Lowering, kept: Iterable[Value]) -> None:
        """``kept`` are the values that are needed after the last group."""
        self.groups, self.lowering = groups, lowering
        self._roots: dict[Value, Value] = {}
        self._last_read: dict[Value, float] = {}  # for each root, the position of that group
        self._made: set[Value] = set()
        for position, group in enumerate(groups):
            if group.steps[0].op.is_view:
                self._roots[group.outputs[0]] = self.root(group.sources[0])
            else:
                self._last_read.update(dict.fromkeys(map(self.root, group.sources), position))
                self._made.update(group.outputs)
        self._last_read.update(dict.fromkeys(map(self.root, kept), math.inf))

    def root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def launches(
        self,
        wishes: Iterable[tuple[Value, Slot]] = (),
        spare: Collection[Value] = (),
        writes: Mapping[Value, Value] | None = None,
    ) -> list[Launch]:
        """Values are computed in the slots that are wished for them, if they can be.

        A part of an array is overwritten in place if nothing reads the old one again, and if that is the graph's own or
        one of the ``spare`` inputs. Likewise an input that the graph ``writes`` may be given its new contents directly.
        """
        slots, launches = self.lowering.slots, []
        wished = {self.root(value): slot for value, slot in wishes if self.root(value).spec.size == value.spec.size}
        contents = list(map(self.root, (writes or {}).values()))
        targets = {value: target for target, value in (writes or {}).items() if contents.count(value) == 1}
        free = {*spare, *self._made} - slots.keys() | set(spare)
        for position, group in enumerate(self.groups):
            overwritten = self._overwritten(position, contents)
            for value in () if group.steps[0].op.is_view else group.outputs:
                if value in slots:
                    continue
                if value in targets and self._can_update(position, targets[value], value, contents):
                    slots[value] = slots[targets[value]]
                elif value in overwritten and (old := self.root(overwritten[value])) in free:
                    slots[value] = slots[overwritten[value]]
                    free.discard(old)
                elif value in wished:
                    slots[value] = wished[value].reshape(*value.spec.shape)
            launches += launches_of(group, self.lowering)
        return launches

    def _is_dead_after(self, position: int, root: Value, contents: Collection[Value]) -> bool:
        return self._last_read.get(root, -1) <= position and root not in contents

    def _can_update(self, position: int, target: Value, value: Value, contents: Collection[Value]) -> bool:
        """Nothing may read the new contents: if the write were skipped for a failure, that would go unnoticed."""
        group = self.groups[position]
        if group.shape is None or group.reduces or group.head or value in self._last_read:
            return False
        is_read_otherwise = any(self.root(load.source) is target for load in group.loads.values()) or any(
            self.root(source) is target and source is not target for source in group.sources
        )
        return not is_read_otherwise and self._is_dead_after(position, target, contents)

    def _overwritten(self, position: int, contents: Collection[Value]) -> dict[Value, Value]:
        """A group's results that are its sources but for some elements, where it is the last to read those."""
        group = self.groups[position]
        if group.shape is not None:
            return {}
        step, found = group.steps[0], {}
        roots = list(map(self.root, step.arrays))
        for output, source in step.op.updates(step.plan).items():
            if isinstance(old := step.inputs[source], Value):
                root, new = self.root(old), step.outputs[output]
                is_whole = old.spec.like() is new.spec.like() and root.spec.size == old.spec.size
                if is_whole and roots.count(root) == 1 and self._is_dead_after(position, root, contents):
                    found[new] = old
        return found
