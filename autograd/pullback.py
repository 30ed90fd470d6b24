"""How a primitive's call gives its inputs' gradients from those of its outputs."""

from collections.abc import Callable, Sequence
from typing import Any

from gradloom.ops.core import Array, NDArray, Spec, modes
from gradloom.ops.core.gradient import Gradient, Rows, Uniform
from gradloom.ops.core.lowering import compile_steps
from gradloom.ops.core.plan import Plan
from gradloom.ops.core.record import Graph
from gradloom.ops.core.trace import Trace
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.families.fused import Pointwise
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import broadcast, spread, sum_to

from .recipe import Leg, Recipe
from .rules import BoundRules

_new = object.__new__


class Pullback(Recipe):
    """The gradient of a plan, for one choice of wanted inputs.

    ``by_operators`` calls the rules, for a pass that is itself recorded or traced. Any other pass runs a ``program``,
    which is ``by_operators`` traced once.
    """

    def __init__(self, plan: Plan, wanted: tuple[bool, ...]) -> None:
        super().__init__()
        self.plan, self.wanted = plan, wanted
        self.exact = BoundRules(plan, plan.op.grad, wanted)  # these can be differentiated again
        self.fused = BoundRules(plan, plan.op.fused_grad, wanted)
        self.places = sorted(self.exact.places | self.fused.places)  # of what the tape saves
        operands = [(*plan.inputs, *plan.outputs)[place] for place in self.places]
        self.specs = [of if isinstance(of, Spec) else None for of in operands]  # a number has none
        self.watched = [(i, spec) for i, spec in enumerate(self.specs) if spec]
        self.versions = [(i, spec.context.backend.version) for i, spec in self.watched]
        self.programs: dict[tuple[type, ...], PullbackProgram | None] = {}  # by the head gradients' classes

    def passes_to(self, position: int) -> bool:
        """Whether some gradient may reach an input."""
        of, has_rule = self.plan.inputs[position], not self.exact.chosen.keys().isdisjoint((position, None))
        return has_rule and isinstance(of, Spec) and of.dtype.kind == "f"

    def by_operators(self, heads: Sequence[Gradient], saved: Sequence[Any], is_exact: bool) -> list[Gradient]:
        """Each input's gradient in its shape, from each output's and the saved arrays and numbers."""
        rules, outputs = self.exact if is_exact else self.fused, self.plan.outputs
        # Fused rules of a formula are formulas too, so one number does for a whole gradient.
        broadcasts = isinstance(self.plan.op, Pointwise) and all(
            hasattr(r, "is_pointwise") for r in rules.chosen.values()
        )
        arrays: list[Array | None] = []
        for i, (g, spec) in enumerate(zip(heads, outputs, strict=True)):
            if g is None:
                arrays.append(filled(spec) if i in rules.heads else None)
            else:
                arrays.append(g.value if broadcasts and isinstance(g, Uniform) else spread(g, spec.shape))
        gradients = rules(arrays, dict(zip(self.places, saved, strict=True)))
        for i, (g, of) in enumerate(zip(gradients, self.plan.inputs, strict=True)):
            if not (self.wanted[i] and isinstance(of, Spec)):
                gradients[i] = None
            elif isinstance(g, Array) and (g.shape != of.shape or (broadcasts and of.size != outputs[0].size)):
                is_uniform = broadcasts and not g.ndim and of.size == outputs[0].size
                whole = broadcast(g, outputs[0].shape) if broadcasts and not is_uniform else g
                gradients[i] = Uniform(g) if is_uniform else sum_to(whole, of.shape)
        return gradients

    def program(self, heads: Sequence[Gradient]) -> "PullbackProgram | None":
        """The program for such head gradients. There is none if the rules need Python, as NumPy's or a user's do."""
        key = (type(heads[0]),) if len(heads) == 1 else (*map(type, heads),)
        try:
            return self.programs[key]
        except KeyError:
            return self.programs.setdefault(key, None if self.plan.op.calls_user else self._traced(heads))

    def leg(self, heads: tuple[type, ...]) -> Leg | None:
        if not (program := self.programs.get(heads)):
            return None
        return Leg(program if program.run else None, program.made, program.passed, True, len(program.made) > 1)

    def _traced(self, heads: Sequence[Gradient]) -> "PullbackProgram | None":
        trace = Trace()
        stand_ins = [stand_in_for(g, trace) for g in heads]
        saved = [
            trace.variable(spec) if spec else trace.number(self.plan.number_kind(place))
            for place, spec in zip(self.places, self.specs, strict=True)
        ]
        try:
            with modes(tracer=trace, recorder=None):
                gradients = self.by_operators(stand_ins, saved, is_exact=False)
        except NeedsValues:
            return None
        if any(isinstance(g, Rows) for g in gradients):
            return None
        graph = trace.graph(map(array_of, [g for g in gradients if g is not None])).pruned()
        if graph.writes or trace.captured or trace.fresh:
            return None
        return PullbackProgram.of(graph, stand_ins, gradients)


class PullbackProgram:
    """Gives a pullback's gradients in one native call."""

    __slots__ = ("__weakref__", "count", "made", "passed", "run")

    def __init__(self, count: int) -> None:
        self.count = count
        self.passed: list[tuple[int, int]] = []  # the inputs whose gradient is an output's, with that output
        self.made: list[tuple[int, Spec, bool]] = []  # those whose gradient ``run`` returns, and if it is uniform
        self.run: Callable[..., Any] | None = None

    @staticmethod
    def of(graph: Graph, heads: Sequence[Gradient], gradients: Sequence[Gradient]) -> "PullbackProgram | None":
        """The graph takes the heads that are present and then what was saved, and has made the gradients."""
        program, outputs = PullbackProgram(len(gradients)), []
        places = {(type(g), array_of(g)._data): i for i, g in enumerate(heads) if g is not None}
        for position, g in enumerate(gradients):
            if g is not None and (type(g), array_of(g)._data) in places:
                program.passed.append((position, places[type(g), array_of(g)._data]))
            elif g is not None:
                program.made.append((position, array_of(g).spec, isinstance(g, Uniform)))
                outputs.append(array_of(g)._data)
        if outputs:
            program.run = compile_steps(Graph(graph.inputs, graph.steps, outputs))
        return program if program.run or not outputs else None

    def __call__(self, heads: Sequence[Any], saved: Sequence[Any]) -> list[Gradient]:
        """``saved`` holds buffers and numbers."""
        gradients: list[Gradient] = [None] * self.count
        for position, output in self.passed:
            gradients[position] = heads[output]
        if self.run is None:
            return gradients
        buffers = []
        for g in heads:
            if g is not None:
                buffers.append(g.value._data if type(g) is Uniform else g._data)
        results = self.run(*buffers, *saved)
        for i, (position, spec, is_uniform) in enumerate(self.made):
            g = _new(NDArray)  # NDArray.wrap, without the cost of calling it
            g._data, g.spec, g._node = results[i] if type(results) is tuple else results, spec, None
            gradients[position] = Uniform(g) if is_uniform else g
        return gradients


def pullback_of(plan: Plan, wanted: tuple[bool, ...]) -> Pullback:
    """The pullback, which is kept with its plan."""
    return plan.pullbacks.get(wanted) or plan.pullbacks.setdefault(wanted, Pullback(plan, wanted))


def array_of(g: Array | Uniform | Rows) -> Array:
    """The array that holds a gradient's numbers."""
    return g.value if isinstance(g, Uniform) else g.values if isinstance(g, Rows) else g


def stand_in_for(g: Gradient, trace: Trace) -> Gradient:
    """A gradient of the same kind, whose array is a trace's next input."""
    if g is None:
        return None
    variable = trace.variable(array_of(g).spec.like())
    return Uniform(variable) if isinstance(g, Uniform) else variable
