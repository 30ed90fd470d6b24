"""The tape: a node for each recorded call. An array's ``_node`` is an entry, which is a node and an output's index."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from gradloom.engine import cpu as host
from gradloom.engine.backend import Buffer
from gradloom.engine.errors import GradientWouldBeLost, MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, Spec, state
from gradloom.ops.core.gradient import Gradient
from gradloom.ops.core.ndarray import safe_to_keep
from gradloom.ops.core.plan import Plan
from gradloom.ops.core.record import Value
from gradloom.ops.core.trace import Traced
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import spread

from .pullback import Pullback, pullback_of
from .recipe import Recipe

_new = object.__new__


class Sink:
    """Where the gradient of an array is put, and whether it is written, added or left alone."""

    __slots__ = ("grad", "is_fresh", "req")

    def __init__(self, grad: NDArray, req: str) -> None:
        self.grad, self.req = grad, req
        self.is_fresh = False  # set by each backward pass that reaches it


class TapeNode:
    """A recorded call. This class itself, with no parents, is a variable."""

    __slots__ = ("clock", "freed_at", "is_live", "name", "outputs", "parents", "sinks", "wanted")
    takes_tally = False  # whether ``gradients`` may be given a ``Tally``
    recipe = Recipe()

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
        self.sinks: dict[int, Sink] | None = None  # by output

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        """Each parent's gradient in its shape, from those of the outputs. At least one of these is present."""
        return ()

    def passes_to(self, position: int) -> bool:
        """Whether some gradient may reach a parent."""
        return self.wanted[position]

    def saved_arrays(self) -> Sequence[tuple[Buffer, Spec]]:
        """The buffers that must not have been written since the call, with their specs."""
        return ()

    def check_saved(self) -> None:
        """Raise if any of them has been."""
        for buffer, spec in self.saved_arrays():
            if spec.context.backend.version(buffer) > self.clock:
                raise self.overwritten(spec)

    def overwritten(self, spec: Spec) -> MXNetError:
        """The error for that."""
        problem = f"an array of shape {spec.shape} that {self.name} saved for its gradient has been overwritten"
        return MXNetError(problem, "backward")

    def free(self, clock: int) -> None:
        """Let go of what was saved."""
        self.parents, self.wanted, self.freed_at = (), (), clock

    def as_arrays(self, heads: Sequence[Gradient]) -> list[Array]:
        """The outputs' gradients in full, with zeros for the missing ones."""
        pairs = zip(heads, self.outputs, strict=True)
        return [filled(spec) if g is None else spread(g, spec.shape) for g, spec in pairs]


Entry = tuple[TapeNode, int]


def new_variable(spec: Spec, is_wanted: bool = True) -> Entry:
    """The entry of an array that has no history."""
    node = TapeNode("a variable", (), (spec,))
    node.is_live = is_wanted
    return node, 0


def sink_of(entry: Entry | None) -> Sink | None:
    """The sink that is attached to an entry."""
    return entry[0].sinks.get(entry[1]) if entry and entry[0].sinks else None


def is_live(entry: Entry | None) -> bool:
    """Whether some variable wants a gradient through an entry."""
    return entry is not None and entry[0].is_live


def _carries_gradient(entry: Entry) -> bool:
    """Whether a gradient could still flow from an entry to a variable. A comparison's result has none, for one."""
    pending, seen = [entry], {entry}
    while pending:
        node, index = entry = pending.pop()
        if node.is_live and node.outputs[index].dtype.kind == "f":
            if sink_of(entry) or not (node.parents or node.freed_at):
                return True
            parents = {parent for i, parent in enumerate(node.parents) if parent and node.passes_to(i)} - seen
            seen |= parents
            pending += parents
    return False


@contextlib.contextmanager
def read_only(arrays: Sequence[Any], name: str) -> Iterator[None]:
    """Raises if a user's unrecorded code writes to one of some arrays, whose history would no longer fit it."""
    real = [x for x in arrays if isinstance(x, NDArray)]
    before = [x.context.backend.version(x._data) for x in real]
    yield
    if before != [x.context.backend.version(x._data) for x in real]:
        raise MXNetError("its forward wrote to an input that needs a gradient; write to a copy", name)


class PrimitiveNode(TapeNode):
    """A primitive's call. It saves buffers and not arrays, so that it is in no reference cycle."""

    __slots__ = ("recipe", "saved")

    recipe: Pullback
    saved: Sequence[Any]  # for each of the pullback's places, an array's data or a number

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        pullback, saved = self.recipe, self.saved
        if wanted != pullback.wanted:  # ``grad`` asks for fewer than were recorded
            by_place = dict(zip(pullback.places, saved, strict=True))
            pullback = pullback_of(pullback.plan, wanted)
            saved = [by_place[place] for place in pullback.places]
        if not create_graph and state.tracer is None and (program := pullback.program(heads)):
            return program(heads, saved)
        arrays = [
            self._as_array(data, spec, place, create_graph) if spec else data
            for data, spec, place in zip(saved, pullback.specs, pullback.places, strict=True)
        ]
        return pullback.by_operators(heads, arrays, is_exact=create_graph)

    def _as_array(self, data: Buffer | Value, spec: Spec, place: int, with_history: bool) -> Array:
        output = place - len(self.parents)
        entry = None if not with_history else self.parents[place] if output < 0 else (self, output)
        return (Traced if isinstance(data, Value) else NDArray).wrap(data, spec, entry)

    def passes_to(self, position: int) -> bool:
        return self.recipe.passes_to(position)

    def check_saved(self) -> None:
        for i, version in self.recipe.versions:
            data = self.saved[i]
            if type(data) is not Value and version(data) > self.clock:  # a trace's values are never written
                raise self.overwritten(self.recipe.specs[i])  # type: ignore[arg-type]

    def free(self, clock: int) -> None:
        self.parents = self.wanted = self.saved = ()
        self.freed_at = clock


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
        wanted = tuple(flags)
        pullback, saved = plan.pullbacks.get(wanted) or pullback_of(plan, wanted), []
        if pullback.places:
            operands = (*inputs, *outputs)
            for place in pullback.places:
                saved.append(getattr(operands[place], "_data", operands[place]))
            if host.has_shared and state.tracer is None:
                saved = [safe_to_keep(x, of) if of else x for x, of in zip(saved, pullback.specs, strict=True)]
        node = _new(PrimitiveNode)  # and what its __init__ would do, without the cost of calling it
        node.name, node.parents, node.outputs = state.operator or plan.op.label, tuple(parents), plan.outputs
        node.clock, node.wanted, node.is_live = native.tick(), wanted, True in wanted
        node.freed_at, node.sinks = 0, None  # more than three at once would make a tuple
        node.recipe, node.saved = pullback, saved
        outputs[0]._node = node, 0
        if len(outputs) > 1:
            for i, output in enumerate(outputs):
                output._node = node, i

    def check_overwrite(self, target: Array) -> None:
        """See ``Recorder``."""
        if sink_of(target._node):
            raise MXNetError(
                "an array with a gradient attached cannot be written while recording; use autograd.pause()"
            )
        if not target._is_sole():
            raise MXNetError(
                "a write to a view, or to an array that has one, cannot be recorded: the other would lose its gradient."
                " Compute a new array, or assign with x[...] = value to an array that has no views"
            )

    def check_escape(self, array: Array, route: str) -> None:
        """See ``Recorder``."""
        if _carries_gradient(array._node):
            raise GradientWouldBeLost(
                "the array is being recorded, and what is computed from its values outside gradloom would have no"
                " gradient. Keep to gradloom's arrays and functions: an array that is to hold it can come from"
                " zeros_like or gradloom.numpy. To log it or to make it a constant, use asnumpy() or detach()",
                route,
            )


TAPE = Tape()
