"""Backward passes that repeat. A training loop walks the same tape at every step, and most of that is deciding.

A **route** is what ``walk`` would do for one form of tape, written out as a function. It first checks that a tape has
that form, and then makes the same native calls in the same order. On any other tape it does nothing.
"""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from gradloom.engine.backend import Buffer
from gradloom.ops.core import Array, NDArray, Spec, modes, ops, state
from gradloom.ops.core.gradient import Gradient, Uniform
from gradloom.ops.core.thread_state import State
from gradloom.ops.shape.movement import spread

from .recipe import LONGEST_WAIT, Leg, Route
from .tape import Entry, Sink, TapeNode
from .walk import reachable

_MOST_NODES, _MOST_ROUTES = 2000, 4  # of a route, and from one recipe


def follow(head: Entry, seed: Gradient, clock: int) -> dict[Entry, Array | None] | None:
    """Run and free the tape behind a head, if a route fits it. Gives the gradients that are still to be delivered."""
    active = state.__dict__
    if active["observer"] or active["operator"] or type(state) is not State:  # those would miss the nodes' names
        return None
    if active["recorder"] is not None:
        with modes(recorder=None):
            return follow(head, seed, clock)
    recipe = head[0].recipe
    for route in recipe.routes:
        if (left := route(head, seed, clock)) is not None:
            return left
    recipe.walks_left -= 1
    if recipe.walks_left <= 0:
        recipe.wait = recipe.walks_left = min(2 * recipe.wait, LONGEST_WAIT)
        if written := _route_of(head, seed):
            recipe.routes = [written, *recipe.routes[: _MOST_ROUTES - 1]]
    return None


def _is_taken(sink: Sink, buffer: Buffer, spec: Spec, clock: int) -> bool:
    """Deliver a gradient, if that is only to put its new storage in the place of the old."""
    grad, backend, nbytes = sink.grad, spec.context.backend, spec.nbytes
    if sink.req != "write" or type(grad) is not NDArray or grad._node:
        return False
    if not (
        backend.is_sole(buffer, nbytes) and backend.is_sole(grad._data, nbytes) and backend.version(buffer) > clock
    ):
        return False
    grad._data, sink.is_fresh = buffer, True
    return True


class _Gradient(NamedTuple):
    """A variable of a route, which holds a buffer."""

    name: str
    spec: Spec
    is_uniform: bool


class _NoRoute(Exception):
    pass


def _route_of(head: Entry, seed: Gradient) -> Route | None:
    nodes = reachable([head], 0, 0)[::-1]
    if len(nodes) > _MOST_NODES or not head[0].parents:
        return None
    try:
        writer = _Writer(nodes, head, seed)
    except _NoRoute:
        return None
    exec(_compiled(writer.source()), writer.scope)
    route: Route = writer.scope.pop("route")
    return route


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> CodeType:
    return compile(source, "<route>", "exec")


class _Writer:
    """Writes a route. Its text has only names of our own making, and it keeps no plan alive."""

    def __init__(self, nodes: Sequence[TapeNode], head: Entry, seed: Gradient) -> None:
        """The nodes are those behind the head, newest first."""
        self.scope: dict[str, Any] = {"TapeNode": TapeNode, "is_taken": _is_taken, "wrap": NDArray.wrap}
        self.scope |= {"Uniform": Uniform, "spread": spread}
        self.names = {node: f"node{i}" for i, node in enumerate(nodes)}
        self.calls = [node for node in nodes if node.parents]
        self.variables = [node for node in nodes if not node.parents]
        self.checks: list[str] = []
        self.steps: list[tuple[str, list[str]]] = []  # each with the gradients that it reads or makes
        self._check_tape(head, type(seed))
        array = seed.value if isinstance(seed, Uniform) else seed
        if type(array) is not NDArray:
            raise _NoRoute
        self.steps.append((f"first = seed{'.value' * isinstance(seed, Uniform)}._data", ["first"]))
        self.totals: dict[Entry, _Gradient | None] = {head: _Gradient("first", array.spec, isinstance(seed, Uniform))}
        for node in self.calls:
            self._pass_back(node)
        self.deliveries = self._deliveries()

    def _named(self, value: object) -> str:
        self.scope[name := f"known{len(self.scope)}"] = value
        return name

    def _require(self, condition: str) -> None:
        self.checks.append(f"if not ({condition}): return None")

    def _check_tape(self, head: Entry, seed_class: type) -> None:
        self._require(f"type(seed) is {self._named(seed_class)}")
        met: set[TapeNode] = set()
        self._check_entry("head", head, met)
        for node in self.calls:
            name = self.names[node]
            self._require(f"{name}.recipe is {self._named(weakref.ref(node.recipe))}()")
            self._require(f"{name}.parents and not {name}.sinks")
            if node.sinks or node.recipe is TapeNode.recipe:
                raise _NoRoute
            for position, parent in enumerate(node.parents):
                if parent and node.wanted[position]:
                    self._check_entry(f"{name}.parents[{position}]", parent, met)
            for i, spec in node.recipe.watched:
                self._require(f"{self._named(spec.context.backend.version)}({name}.saved[{i}]) <= {name}.clock")
        for node in self.variables:
            if type(node) is not TapeNode or not node.sinks:
                raise _NoRoute
            self._require("type({0}) is TapeNode and {0}.sinks and not {0}.parents".format(self.names[node]))
        # The same order gives the same sums, and shows that no two are one.
        if len(self.calls) > 1:
            self._require(" > ".join(f"{self.names[node]}.clock" for node in self.calls))
        if len(self.variables) > 1:
            self._require(f"len({{{', '.join(map(self.names.__getitem__, self.variables))}}}) == {len(self.variables)}")

    def _check_entry(self, place: str, entry: Entry, met: set[TapeNode]) -> None:
        node, index = entry
        if node not in self.names:
            raise _NoRoute
        if node in met:
            self._require(f"{place}[0] is {self.names[node]}")
        else:
            self.checks.append(f"{self.names[node]} = {place}[0]")
            met.add(node)
        if len(node.outputs) > 1:
            self._require(f"{place}[1] == {index}")

    def _pass_back(self, node: TapeNode) -> None:
        heads = [self.totals.pop((node, i), None) for i in range(len(node.outputs))]
        gradients: list[_Gradient | None] = [None] * len(node.parents)
        if any(heads):
            leg = node.recipe.leg(tuple([type(None) if not g else Uniform if g.is_uniform else NDArray for g in heads]))
            if leg is None:
                raise _NoRoute
            for position, output in leg.passed:
                gradients[position] = heads[output]
            for (position, _, _), made in zip(leg.made, self._run(node, leg, heads), strict=True):
                gradients[position] = made
        for parent, g, is_wanted in zip(node.parents, gradients, node.wanted, strict=True):
            if parent and is_wanted:
                self.totals[parent] = self._added(self.totals.get(parent), g)
        self.steps.append((f"{self.names[node]}.free(clock)", []))

    def _run(self, node: TapeNode, leg: Leg, heads: Sequence[_Gradient | None]) -> list[_Gradient]:
        made = [_Gradient(f"g{len(self.steps)}_{at}", spec, is_uniform) for at, spec, is_uniform in leg.made]
        if leg.runner is not None:
            given, saved, results = [g.name for g in heads if g], f"*{self.names[node]}.saved", [g.name for g in made]
            arguments = ", ".join([*given, saved] if leg.takes_heads_first else [saved, *given])
            call = f"{self._named(weakref.ref(leg.runner))}().run({arguments})"
            self.steps.append((f"{', '.join(results)}{',' * leg.gives_tuple} = {call}", given + results))
        return made

    def _added(self, a: _Gradient | None, b: _Gradient | None) -> _Gradient | None:
        if not (a and b):
            return a or b
        plan, name = ops.broadcast_add.plan([a.spec, b.spec], {}), f"g{len(self.steps)}"
        self.steps.append((f"{name} = {self._named(plan)}.run({a.name}, {b.name})", [a.name, b.name, name]))
        return _Gradient(name, plan.outputs[0], a.is_uniform and b.is_uniform)

    def _deliveries(self) -> list[str]:
        gradients = {self.names[node]: self.totals[node, 0] for node in self.variables}
        buffers = [g.name for g in gradients.values() if g]
        are_apart = f"len({{{', '.join(buffers)}}}) == {len(buffers)}" if len(buffers) > 1 else "True"
        lines = [f"left, are_apart = {{}}, {are_apart}"]
        for node, g in gradients.items():
            arguments, leave = g and f"{g.name}, {self._named(g.spec)}", f"left[{node}, 0] ="
            if g is None:
                lines.append(f"{leave} None")
            elif g.is_uniform:
                lines.append(f"{leave} spread(Uniform(wrap({arguments})), {node}.outputs[0].shape)")
            else:
                is_taken = f"are_apart and is_taken({node}.sinks[0], {arguments}, clock)"
                lines.append(f"if not ({is_taken}): {leave} wrap({arguments})")
        return [*lines, "return left"]

    def source(self) -> str:
        """Each gradient is dropped after its last use, so that the next call can reuse its memory."""
        last_use = {name: i for i, (_, names) in enumerate(self.steps) for name in names}
        kept = {g.name for g in self.totals.values() if g}
        dropped: dict[int, list[str]] = collections.defaultdict(list)
        for name, i in last_use.items():
            dropped[i] += [f"del {name}"] * (name not in kept)
        steps = [line for i, (text, _) in enumerate(self.steps) for line in (text, *dropped[i])]
        return "\n    ".join(["def route(head, seed, clock):", *self.checks, *steps, *self.deliveries])
