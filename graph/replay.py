"""A graph as a function on buffers. Each run of native groups is one program, which one native call pushes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradloom.engine.launch import Number, Program, Slot, named
from gradloom.ops.core.kernel import OnHost
from gradloom.ops.core.loops import convert_launch

from .bundle import Bundle
from .fusion import Group, fuse
from .lowering import Lowering, name_of
from .node import Edge, Node
from .trace import Key, edges_of, spec_of

Run = Callable[..., tuple[Any, ...]]


class Replay:
    """``run`` takes a buffer for each input and then the random keys, and returns a buffer for each output.

    ``writes`` gives new values for some inputs. The first ``owned`` outputs share their storage with nothing else.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Edge],
        key_count: int,
        outputs: Sequence[Edge],
        writes: Mapping[Edge, Edge],
        owned: int,
        bundle: Bundle | None,
    ) -> None:
        self.inputs, self.key_count, self.outputs, self.writes, self.owned = inputs, key_count, outputs, writes, owned
        self.bundle = bundle
        self.groups = fuse(nodes, [*outputs, *writes.values(), *(bundle.offsets if bundle else ())])
        self.run: Run = self._first_run

    def _first_run(self, *values: Any) -> tuple[Any, ...]:
        segments = [(place, list(groups)) for place, groups in itertools.groupby(self.groups, _place)]
        ends = {spec_of(edge).context.backend for edge in (*self.inputs, *self.outputs)}
        if len(ends | {place for place, _ in segments}) == 1:
            self.run = self._program(ends.pop(), self.groups, self.inputs, self.outputs, self.writes, self.owned)
        else:
            self.run = self._in_segments(segments)
        return self.run(*values)

    def _program(
        self,
        backend: Any,
        groups: Sequence[Group],
        inputs: Sequence[Edge],
        outputs: Sequence[Edge],
        writes: Mapping[Edge, Edge],
        owned: int,
    ) -> Run:
        given, keys = [spec_of(edge).slot() for edge in inputs], [Number(int) for _ in range(self.key_count)]
        lowering = Lowering(dict(zip(inputs, given, strict=True)), keys)
        if self.bundle:
            whole = lowering.slots.setdefault(self.bundle.edge, spec_of(self.bundle.edge).slot())
            lowering.slots |= self.bundle.slots_in(whole)
        for group in groups:
            lowering.add(group)
        slots, launches = lowering.slots, lowering.launches
        taken, overwritten = {slot.region for slot in given}, {slots[edge].region for edge in writes}

        def copied(slot: Slot) -> Slot:
            copy = slot.temporary(*slot.shape)
            launches.extend(named("copy", [convert_launch(slot, copy)]))
            return copy

        results = []
        for i, slot in enumerate(slots[edge] for edge in outputs):
            must_copy = slot.region in taken if i < owned else slot.region in overwritten
            results.append(copied(slot) if must_copy else slot)
            taken.add(slot.region)
        values = [copied(slots[edge]) if slots[edge].region in overwritten else slots[edge] for edge in writes.values()]
        targets = [spec_of(edge).slot() for edge in writes]
        launches += named("state update", map(convert_launch, values, targets))
        run = backend.compile(Program(launches, [*given, *keys], targets, results))
        positions = {edge: i for i, edge in enumerate(inputs)}
        written = [positions[edge] for edge in writes]
        pushes = (lambda *args: run(*args, *[args[i] for i in written])) if written else run
        return (lambda *args: (pushes(*args),)) if len(results) == 1 else pushes

    def _in_segments(self, segments: list[tuple[Any, list[Group]]]) -> Run:
        """Python runs between the programs, and holds the buffers that pass from one to another."""
        finals = list(dict.fromkeys([*self.outputs, *self.writes, *self.writes.values()]))
        needed, steps = set(finals), []
        for place, groups in reversed(segments):
            made = dict.fromkeys(edge for group in groups for node in group.nodes for edge in edges_of(node))
            inputs = list(dict.fromkeys(edge for group in groups for edge in group.sources if edge not in made))
            outputs = list(made) if isinstance(place, Node) else [edge for edge in made if edge in needed]
            step = (
                _python_step(place, inputs)
                if isinstance(place, Node)
                else self._program(place, groups, inputs, outputs, {}, 0)
            )
            steps.append((step, inputs, outputs, [edge for edge in (*inputs, *outputs) if edge not in needed]))
            needed.update(inputs)
        # Last, the copies and the writes. What a segment hands on may be a view of anything.
        for backend in {spec_of(edge).context.backend for edge in finals}:
            ours = dict.fromkeys(edge for edge in finals if spec_of(edge).context.backend is backend)
            places = [i for i, edge in enumerate(self.outputs) if edge in ours]
            writes = {target: value for target, value in self.writes.items() if target in ours}
            step = self._program(
                backend, [], list(ours), [self.outputs[i] for i in places], writes, sum(i < self.owned for i in places)
            )
            steps.insert(0, (step, list(ours), places, []))  # type: ignore[arg-type]

        def run(*args: Any) -> tuple[Any, ...]:
            held: dict[Any, Any] = dict(zip(self.inputs, args, strict=False))
            for step, inputs, outputs, finished in reversed(steps):
                held.update(
                    zip(outputs, step(*[held[edge] for edge in inputs], *args[len(self.inputs) :]), strict=True)
                )
                for edge in finished:
                    del held[edge]
            return tuple(held[i] for i in range(len(self.outputs)))

        return run

    def describe(self) -> list[str]:
        """A line for each group that does work."""
        names = {edge: f"x{i}" for i, edge in enumerate(self.inputs)}
        if self.bundle:
            names |= dict.fromkeys([*self.bundle.offsets, self.bundle.edge], names.get(self.bundle.edge, "saved"))
        numbers, lines = itertools.count(), []
        for group in self.groups:
            results = [edge for node in group.nodes for edge in edges_of(node) if edge in group.results]
            if group.nodes[0].notes.op.name == "_view":
                names[results[0]] = names[group.sources[0]]
                continue
            names.update((edge, f"t{next(numbers)}") for edge in results)
            made = ", ".join(f"{names[edge]}: {spec_of(edge).dtype}{list(spec_of(edge).shape)}" for edge in results)
            lines.append(
                f"{made} = {name_of(group)} of {', '.join(names[edge] for edge in group.sources) or 'nothing'}"
            )
        lines += [f"{names[target]} is set to {names[value]}" for target, value in self.writes.items()]
        return [*lines, f"return {', '.join(names[edge] for edge in self.outputs)}"]


def _place(group: Group) -> Any:
    """The back end that runs a group, or its node if Python does."""
    node = group.nodes[0]
    return node if isinstance(node.op, OnHost) else spec_of(Edge(node)).context.backend


def _python_step(node: Node, inputs: Sequence[Edge]) -> Run:
    def step(*args: Any) -> tuple[Any, ...]:
        values, keys = dict(zip(inputs, args, strict=False)), args[len(inputs) :]
        made = node.notes.run(
            *[values[x] if isinstance(x, Edge) else keys[x] if type(x) is Key else x for x in node.inputs]
        )
        return made if len(node.notes.outputs) > 1 else (made,)

    return step
