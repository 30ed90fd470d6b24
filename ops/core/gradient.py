"""Gradient rules. A rule is a function made of operators, and the names of its parameters say what it needs:

``g``                 the gradient of the output; with several outputs, a list
``g0``, ``g1``...     the gradient of one of several outputs, so that no zeros are made for the others
``present``           a list of the outputs' gradients, with ``None`` for those that have none
an input's name       that input
``out``, ``out0``...  the output, or one of several
``<input>_spec``      an input's shape, dtype and device, which saves nothing
an attribute's name   that attribute
``wanted``            for each input, whether its gradient is needed

It returns an array, ``None`` for no contribution, a ``Uniform`` or ``Rows``.
"""

import enum
import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from .array import Array
from .operators import ops
from .spec import Spec


class _Statement(enum.Enum):
    NO_GRADIENT = enum.auto()


NO_GRADIENT = _Statement.NO_GRADIENT
"""States that an operator's outputs are constant wherever they are differentiable."""


class Uniform:
    """A gradient that is one number for all elements, as a sum's is. It is spread out only where that is needed."""

    __slots__ = ("value",)

    def __init__(self, value: Array) -> None:
        self.value = value  # it has no axes


class Rows:
    """A matrix's gradient: zeros with each row of ``values`` added at its index. A row-sparse array can take it."""

    __slots__ = ("indices", "spec", "values")

    def __init__(self, indices: Array, values: Array, spec: Spec) -> None:
        self.indices, self.values, self.spec = indices, values, spec

    def plus(self, other: "Rows") -> "Rows":
        indices, values = ops._join(self.indices, other.indices, axis=0), ops._join(self.values, other.values, axis=0)
        return Rows(indices, values, self.spec)

    def whole(self) -> Array:
        """The dense gradient."""
        count, (size, *rest) = self.indices.size, self.spec.shape
        lines = ops._view(self.values, shape=(1, count, math.prod(rest))), ops._view(self.indices, shape=(1, count, 1))
        return ops._view(ops._scatter_add(*lines, size=size), shape=self.spec.shape)


Gradient = Array | Uniform | None
Rule = Callable[..., Any]
Rules = Rule | Sequence[Rule | None] | _Statement
"""A rule for each input (``None`` where it has no gradient), or one rule that returns them all."""


def parameter_names(rule: Rule) -> tuple[str, ...]:
    """The names that a rule asks for."""
    code = inspect.unwrap(rule).__code__
    return code.co_varnames[: code.co_argcount]


def checked_rules(rules: Rules | None, operator: str, inputs: Sequence[str], attributes: Sequence[str]) -> Rules:
    """An operator's rules, unless they are missing or ask for something that it lacks."""
    if rules is None:
        raise TypeError(f"{operator} needs a gradient rule, or grad=NO_GRADIENT")
    if isinstance(rules, Sequence) and len(rules) != len(inputs):
        raise TypeError(f"{operator} has {len(inputs)} inputs but {len(rules)} gradient rules")
    known = {"g", "present", "wanted", *inputs, *attributes, *(f"{name}_spec" for name in inputs)}
    for rule in rules if isinstance(rules, Sequence) else [rules]:
        for name in parameter_names(rule) if callable(rule) else ():
            if name not in known and not re.fullmatch(r"out\d*|g\d+", name):
                raise TypeError(f"a gradient rule of {operator} asks for {name!r}, which it does not have")
    return rules
