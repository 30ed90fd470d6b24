"""How the gradients of one primitive's plan are computed, for one choice of wanted inputs."""

from collections.abc import Callable, Sequence
from typing import Any

from gradloom.ops.core import Array, NDArray, Spec
from gradloom.ops.core.elementwise import Elementwise, Fused
from gradloom.ops.core.gradient import Backward
from gradloom.ops.core.primitive import Plan
from gradloom.ops.core.script import HOT, Script
from gradloom.ops.creation import filled
from gradloom.ops.movement import LARGE_GRADIENT, broadcast, sum_to


class Recipe:
    """``places`` are the values to save, numbered inputs first. ``specs`` are theirs, with ``None`` for a number."""

    def __init__(self, plan: Plan, wanted: tuple[bool, ...]) -> None:
        self.plan, self.wanted = plan, wanted
        self.exact, self.fast = (Backward(plan, rules, wanted) for rules in (plan.op.grad, plan.op.fused_grad))
        self.places = sorted(self.exact.saved | self.fast.saved)
        known = (*plan.inputs, *plan.outputs)
        self.specs = [of if isinstance(of := known[place], Spec) else None for place in self.places]
        self.versions = [(i, spec.context.backend.version) for i, spec in enumerate(self.specs) if spec]
        # Fused rules are elementwise themselves, so they take any gradient that broadcasts, and numbers as they come.
        is_elementwise = isinstance(plan.op, Elementwise)
        self.takes_uniform = is_elementwise and all(isinstance(rule, Fused) for _, rule, _ in self.fast.steps)
        # Beside large arrays a script would save nothing, and their gradients may be uniform.
        self.calls = HOT if any(isinstance(of, Spec) and of.size >= LARGE_GRADIENT for of in known) else 0
        self.present: list[bool] = []  # the outputs whose gradients the shortcut takes
        # Once it is hot: a function from the head gradients and the saved data to the gradients, in one native call.
        self.shortcut: Callable[[list[Any], list[Any]], list[Any]] | None = None

    def apply(self, rules: Backward, heads: Sequence[Any], saved: Sequence[Any]) -> list[Any]:
        """The gradient or ``None`` for each input, in its shape."""
        if len(heads) > 1:
            heads = [filled(self.plan.outputs[i]) if g is None and i in rules.heads else g for i, g in enumerate(heads)]
        gradients = rules(heads[0] if len(heads) == 1 else heads, dict(zip(self.places, saved, strict=True)))
        for i, (g, of) in enumerate(zip(gradients, self.plan.inputs, strict=True)):
            if g is not None and g.spec is not of:
                gradients[i] = self._fitted(g, of) if self.wanted[i] and isinstance(of, Spec) else None
        return gradients

    def _fitted(self, g: Array, of: Spec) -> Array:
        """Undo broadcasting. After a uniform gradient, a rule's result may be smaller than the output."""
        output = self.plan.outputs[0]
        if not g.ndim and of.size >= LARGE_GRADIENT and (of.size == output.size or not self.takes_uniform):
            return g
        return sum_to(broadcast(g, output.shape) if self.takes_uniform else g, of.shape)

    def note_call(self, heads: Sequence[Any]) -> None:
        """Count a call of the fast rules on real arrays, and make the shortcut when it is time."""
        self.calls += 1
        if self.calls != HOT or (None in self.specs and not self.takes_uniform):
            return
        present = [i for i, g in enumerate(heads) if g is not None]
        script, count = Script([*(self.plan.outputs[i] for i in present), *self.specs]), len(present)

        def function(*values: Array) -> list[Any]:
            given = dict(zip(present, values, strict=False))
            return self.apply(self.fast, [given.get(i) for i in range(len(heads))], values[count:])

        if (
            script.write(function)
            and script.is_one_program
            and all(p is None or p < count or p >= script.arity for p in script.results)
        ):
            self.present, self.shortcut = [g is not None for g in heads], _shortcut(script, present)


def _shortcut(script: Script, present: list[int]) -> Callable[[list[Any], list[Any]], list[Any]]:
    passed = [
        (i, present[place]) for i, place in enumerate(script.results) if place is not None and place < len(present)
    ]
    made = [(i, place) for i, place in enumerate(script.results) if place is not None and place >= script.arity]
    run = script.compile([place for _, place in made]) if made else None
    outputs = [(n, i, script.specs[place]) for n, (i, place) in enumerate(made)]
    count, new = len(script.results), object.__new__

    def shortcut(heads: list[Any], saved: list[Any]) -> list[Any]:
        gradients: list[Any] = [None] * count
        for i, head in passed:
            gradients[i] = heads[head]
        if run:
            buffers = (
                run(heads[0]._data, *saved) if len(heads) == 1 else run(*[heads[i]._data for i in present], *saved)
            )
            for n, i, spec in outputs:
                gradients[i] = g = new(NDArray)
                g._data, g.spec, g._node = buffers if len(outputs) == 1 else buffers[n], spec, None
        return gradients

    return shortcut
