"""Gradient rules. A rule is a function made of operators, and the names of its parameters say what it needs:

``g``                 the gradient of the output; with several outputs, a list
``g0``, ``g1``...     the gradient of one of several outputs, so that no zeros are made for the others
an input's name       that input
``out``, ``out0``...  the output, or one of several
``<input>_spec``      an input's shape, dtype and device, which saves nothing
an attribute's name   that attribute
``wanted``            for each input, whether its gradient is needed

A large gradient that is the same everywhere, as a sum's is, may travel as an array with no axes; see ``uniform``.
"""

from __future__ import annotations

import enum
import inspect
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .primitive import Plan, Primitive


class _Statement(enum.Enum):
    NO_GRADIENT = enum.auto()


NO_GRADIENT = _Statement.NO_GRADIENT
"""States that an operator's outputs are constant wherever they are differentiable."""

Rule = Callable[..., Any]
Rules = Rule | Sequence[Rule | None] | _Statement
"""A rule for each input (``None`` where it has no gradient), or one rule that returns them all."""


def parameter_names(rule: Rule) -> tuple[str, ...]:
    """The names that a rule asks for."""
    code = inspect.unwrap(rule).__code__
    return code.co_varnames[: code.co_argcount]


def check_rules(op: Primitive, rules: Rules | None) -> None:
    """Refuse a declaration whose rules are missing or ask for something that the operator lacks."""
    if rules is None:
        raise TypeError(f"{op.name} needs a gradient rule, or grad=NO_GRADIENT")
    if isinstance(rules, Sequence) and len(rules) != len(op.inputs):
        raise TypeError(f"{op.name} has {len(op.inputs)} inputs but {len(rules)} gradient rules")
    known = {"g", "wanted", *op.inputs, *op.attributes, *(f"{name}_spec" for name in op.inputs)}
    for rule in rules if isinstance(rules, Sequence) else [rules]:
        for name in parameter_names(rule) if callable(rule) else ():
            if name not in known and not re.fullmatch(r"out\d*|g\d+", name):
                raise TypeError(f"a gradient rule of {op.name} asks for {name!r}, which it does not have")


class Backward:
    """The rules of one plan for one choice of wanted inputs. Values are numbered inputs first, then outputs."""

    def __init__(self, plan: Plan, rules: Rules, wanted: tuple[bool, ...]) -> None:
        self.plan, self.wanted = plan, wanted
        self.saved: set[int] = set()
        self.heads: set[int] = set()  # the outputs whose gradients it reads
        chosen: list[tuple[int | None, Any]] = []
        if isinstance(rules, Sequence):
            chosen = [(i, rule) for i, rule in enumerate(rules[: len(wanted)]) if rule and wanted[i]]
        elif rules is not NO_GRADIENT and any(wanted):
            chosen = [(0 if len(plan.op.inputs) == 1 and not plan.op.is_variadic else None, rules)]
        self.steps = [(i, rule, [self._getter(name) for name in parameter_names(rule)]) for i, rule in chosen]

    def __call__(self, g: Any, values: Any) -> list[Any]:
        """A gradient or ``None`` for each input, from the saved values by number."""
        gradients: list[Any] = [None] * len(self.wanted)
        for position, rule, getters in self.steps:
            result = rule(*[get(g, values) for get in getters])
            if position is None:
                return list(result)[: len(gradients)]
            gradients[position] = result
        return gradients

    def _getter(self, name: str) -> Callable[[Any, Any], Any]:
        plan, count = self.plan, len(self.wanted)
        if name == "g":
            self.heads.update(range(len(plan.outputs)))
            return lambda g, values: g
        if re.fullmatch(r"g\d+", name):
            self.heads.add(head := int(name[1:]))
            return lambda g, values: g[head]
        if name == "wanted" or name in plan.op.attributes:
            constant = self.wanted if name == "wanted" else plan.attributes[name]
            return lambda g, values: constant
        if name in plan.op.inputs or name.endswith("_spec"):
            first = plan.op.inputs.index(name if name in plan.op.inputs else name.removesuffix("_spec"))
            is_list = plan.op.is_variadic and first == len(plan.op.inputs) - 1
            numbers = range(first, count if is_list else min(first + 1, count))
        else:
            is_list = name == "out" and len(plan.outputs) > 1
            first = count + int(name.removeprefix("out") or 0)
            numbers = range(first, first + (len(plan.outputs) if is_list else 1))
        if name.endswith("_spec") and name not in plan.op.inputs:
            specs = [plan.inputs[i] for i in numbers]
            return lambda g, values: specs if is_list else specs[0] if specs else None
        self.saved.update(numbers)
        if is_list:
            return lambda g, values: [values[i] for i in numbers]
        return (lambda g, values: values[first]) if numbers else lambda g, values: None
