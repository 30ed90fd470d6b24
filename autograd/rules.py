"""A primitive's gradient rules, bound to a plan. ``ops/core/gradient.py`` says what their parameters mean."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradloom.ops.core.gradient import NO_GRADIENT, Gradient, Rule, Rules, parameter_names
from gradloom.ops.core.plan import Plan

ByPlace = Mapping[int, Any]  # arrays and numbers by their places: the inputs come first, and then the outputs
Getter = Callable[[Sequence[Any], ByPlace], Any]  # gives a rule's argument, from the head gradients and what was saved


class BoundRules:
    """The rules for one choice of wanted inputs, and what they ask for."""

    def __init__(self, plan: Plan, rules: Rules, wanted: tuple[bool, ...]) -> None:
        self.plan, self.wanted = plan, wanted
        self.places: set[int] = set()  # of what must be saved
        self.heads: set[int] = set()  # the outputs whose gradients they read
        self.chosen: dict[int | None, Rule] = {}  # by their inputs; under None, a rule that gives all gradients
        if isinstance(rules, Sequence):
            self.chosen = {i: rule for i, rule in enumerate(rules[: len(wanted)]) if rule and wanted[i]}
        elif rules is not NO_GRADIENT and any(wanted):
            has_one_input = len(plan.op.inputs) == 1 and not plan.op.is_variadic
            self.chosen = {0 if has_one_input else None: rules}
        self._getters = {i: list(map(self._getter, parameter_names(rule))) for i, rule in self.chosen.items()}

    def __call__(self, heads: Sequence[Any], saved: ByPlace) -> list[Gradient]:
        """Each input's gradient, perhaps still in the shape that the input was broadcast to."""
        gradients: list[Gradient] = [None] * len(self.wanted)
        for position, rule in self.chosen.items():
            result = rule(*[get(heads, saved) for get in self._getters[position]])
            if position is None:
                return list(result)[: len(gradients)]
            gradients[position] = result
        return gradients

    def _getter(self, name: str) -> Getter:
        plan, op, count = self.plan, self.plan.op, len(self.wanted)
        has_several = len(plan.outputs) > 1
        if name == "g" and has_several:
            self.heads.update(range(len(plan.outputs)))
            return lambda heads, saved: list(heads)
        if re.fullmatch(r"g\d*", name):
            self.heads.add(index := int(name[1:] or 0))
            return lambda heads, saved: heads[index]
        if name == "present":
            return lambda heads, saved: list(heads)
        if name == "wanted":
            return lambda heads, saved: self.wanted
        if name in op.attributes:
            return lambda heads, saved: plan.attributes[name]
        if name in op.inputs:
            return self._saved(*self._input_places(name))
        if name.endswith("_spec"):
            places, is_list = self._input_places(name.removesuffix("_spec"))
            return lambda heads, saved: _one_or_all([plan.inputs[place] for place in places], is_list)
        if name == "out" and has_several:
            return self._saved(range(count, count + len(plan.outputs)), True)
        return self._saved([count + int(name.removeprefix("out") or 0)], False)

    def _input_places(self, name: str) -> tuple[range, bool]:
        """Those of an input, which has none if it was left out; and whether it is a starred one."""
        op, count = self.plan.op, len(self.wanted)
        first = op.inputs.index(name)
        is_starred = op.is_variadic and name == op.inputs[-1]
        return range(first, count if is_starred else min(first + 1, count)), is_starred

    def _saved(self, places: Sequence[int], is_list: bool) -> Getter:
        self.places.update(places)
        return lambda heads, saved: _one_or_all([saved[place] for place in places], is_list)


def _one_or_all(items: list[Any], is_list: bool) -> Any:
    return items if is_list else next(iter(items), None)
