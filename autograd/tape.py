"""The tape: a node for each recorded call. An array's ``_node`` is an entry, which is a node and an output's index."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from gradloom.engine.errors import MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, Spec, state
from gradloom.ops.core.primitive import Plan
from gradloom.ops.creation import filled

from .recipe import Recipe


class Sink:
    """Where the gradient of an array is put, and whether it is written, added or left alone."""

    __slots__ = ("grad", "is_fresh", "req")

    def __init__(self, grad: NDArray, req: str) -> None:
        self.grad, self.req = grad, req
        self.is_fresh = False  # set by each backward pass that reaches it


class Node:
    """A step of a recorded computation. This class itself, with no parents, is a variable."""

    __slots__ = ("clock", "freed_at", "is_live", "name", "outputs", "parents", "sinks", "wanted")

    def __init__(
        self,
        name: str,
        parents: tuple[Entry | None, ...],
        outputs: Sequence[Spec],
        wanted: tuple[bool, ...] | None = None,
    ) -> None:
        self.name, self.parents, self.outputs = name, parents, outputs
        self.clock: int = native.tick()  # orders nodes, and dates them against writes to what they saved
        self.wanted = tuple(map(is_live, parents)) if wanted is None else wanted
        self.freed_at = 0
        self.is_live = True in self.wanted or not parents  # False if all the variables behind it have grad_req 'null'
        self.sinks: dict[int, Sink] | None = None

    def gradients(self, heads: list[Any], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Any]:
        """The gradient or ``None`` for each parent, in its shape, from the gradient or ``None`` of each output."""
        return ()

    @property
    def takes_uniform(self) -> bool:
        """Whether the gradient of its one output may be a single number for all elements."""
        return False

    def saved_arrays(self) -> Sequence[tuple[Any, Spec]]:
        """The buffers that must not have been written since the call, with their specs."""
        return ()

    def check_saved(self) -> None:
        """Raise if any of them has been."""
        for buffer, spec in self.saved_arrays():
            if spec.context.backend.version(buffer) > self.clock:
                problem = f"an array of shape {spec.shape} that {self.name} saved for its gradient has been overwritten"
                raise MXNetError(problem, "backward")

    def free(self, clock: int) -> None:
        """Let go of what was saved."""
        self.parents, self.wanted, self.freed_at = (), (), clock

    def with_zeros(self, heads: list[Any]) -> list[Any]:
        """The outputs' gradients, with zeros for the missing ones."""
        return [filled(spec) if g is None else g for g, spec in zip(heads, self.outputs, strict=True)]


Entry = tuple[Node, int]


def sink_of(entry: Entry | None) -> Sink | None:
    """The sink that is attached to an entry."""
    return entry[0].sinks.get(entry[1]) if entry and entry[0].sinks else None


def is_live(entry: Entry | None) -> bool:
    """Whether some variable wants a gradient through an entry."""
    return entry is not None and entry[0].is_live


@contextlib.contextmanager
def read_only(arrays: Sequence[Any], name: str) -> Iterator[None]:
    """Raises if a user's unrecorded code writes to one of some arrays, whose history would no longer fit it."""
    start = native.tick()
    yield
    if any(isinstance(x, NDArray) and x.context.backend.version(x._data) > start for x in arrays):
        raise MXNetError("its forward wrote to an input that needs a gradient; write to a copy", name)


class PrimitiveNode(Node):
    """A primitive's call. It saves buffers and not arrays, so that it is in no reference cycle."""

    __slots__ = ("classes", "recipe", "saved")

    recipe: Recipe
    saved: list[Any]  # the data of an array, or a number
    classes: list[Any] | None  # of the arrays, in a trace

    def gradients(self, heads: list[Any], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Any]:
        recipe = self.recipe
        is_usual = not create_graph and wanted == recipe.wanted and state.tracer is None and state.observer is None
        if is_usual and recipe.shortcut and (len(heads) == 1 or recipe.present == [g is not None for g in heads]):
            return recipe.shortcut(heads, self.saved)
        if is_usual:
            recipe.note_call(heads)
        values, count = {}, len(wanted)
        for i, (place, spec, data) in enumerate(zip(recipe.places, recipe.specs, self.saved, strict=True)):
            entry = None if not create_graph else self.parents[place] if place < count else (self, place - count)
            values[place] = (self.classes[i] if self.classes else NDArray).wrap(data, spec, entry) if spec else data
        recipe = recipe_for(recipe.plan, wanted)
        return recipe.apply(recipe.exact if create_graph else recipe.fast, heads, [values[i] for i in recipe.places])

    @property
    def takes_uniform(self) -> bool:
        return self.recipe.takes_uniform

    def saved_arrays(self) -> Sequence[tuple[Any, Spec]]:
        return [(data, spec) for data, spec in zip(self.saved, self.recipe.specs, strict=True) if spec]

    def check_saved(self) -> None:
        for i, version in () if self.classes else self.recipe.versions:
            if version(self.saved[i]) > self.clock:
                super().check_saved()

    def free(self, clock: int) -> None:
        self.parents, self.wanted, self.freed_at, self.saved = (), (), clock, []


def recipe_for(plan: Plan, wanted: tuple[bool, ...]) -> Recipe:
    """The recipe, which is kept with its plan."""
    return plan.recipes.get(wanted) or plan.recipes.setdefault(wanted, Recipe(plan, wanted))


class Tape:
    """The recorder that ``record`` installs."""

    def record(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        """See ``Recorder``. Every recorded call comes through here, so it spares itself comprehensions."""
        parents, flags = [], []
        for x in inputs:
            entry = getattr(x, "_node", None)
            parents.append(entry)
            flags.append(entry is not None and entry[0].is_live)
        if not any(parents):
            return
        node = object.__new__(PrimitiveNode)
        node.name, node.parents, node.outputs = state.operator or plan.op.label, tuple(parents), plan.outputs
        node.clock, node.freed_at, node.sinks, node.is_live = native.tick(), 0, None, True in flags
        node.wanted = wanted = tuple(flags)
        node.recipe = recipe = plan.recipes.get(wanted) or recipe_for(plan, wanted)
        node.saved, node.classes = [], None
        if recipe.places:
            values = (*inputs, *outputs)
            for place in recipe.places:
                node.saved.append(getattr(values[place], "_data", values[place]))
            if type(outputs[0]) is not NDArray:
                node.classes = [type(values[place]) for place in recipe.places]
        for i, output in enumerate(outputs):
            output._node = node, i

    def check_overwrite(self, target: Array) -> None:
        """See ``Recorder``."""
        if sink_of(target._node):
            raise MXNetError(
                "an array with a gradient attached cannot be written while recording; use autograd.pause()"
            )
        if isinstance(target, NDArray) and not target.context.backend.is_sole(target._data, target.spec.nbytes):
            raise MXNetError(
                "a write to a view, or to an array that has one, cannot be recorded: the other would lose its gradient."
                " Compute a new array, or assign with x[...] = value to an array that has no views"
            )


TAPE = Tape()
