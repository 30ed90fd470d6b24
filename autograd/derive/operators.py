"""Scalar programs as operators."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from gradloom.engine.compiler.references import is_foreign
from gradloom.engine.compiler.snapshot import Snapshot
from gradloom.ops.core import NO_GRADIENT, Call, Draw, Real, dtypes, state
from gradloom.ops.core.gradient import Rules, parameter_names
from gradloom.ops.core.op import with_parameters
from gradloom.ops.core.primitive import as_list
from gradloom.ops.core.sampling import Sampler
from gradloom.ops.families import Fused
from gradloom.ops.families.composites import Composite
from gradloom.ops.families.scalar_functions import Elementwise

from .program import Assign, Program, as_function, statements
from .reader import Reader
from .source import UnsupportedCode, without_wrappers
from .tangents import partial_derivative


def _primitive(name: str, program: Program, result: int, grad: Rules | None = None) -> Elementwise:
    """One result of a program. Each derivative is such an operator too, and is derived when it is first needed."""
    inputs = [f"v{i}" for i in range(program.arity)]

    @functools.cache
    def slope(argument: int) -> Elementwise:
        return _primitive(name, partial_derivative(program, argument), result)

    def rule(argument: int) -> Callable[..., Any]:
        return with_parameters(lambda g, *values: g * slope(argument)(*values), ["g", *inputs])

    rules = [rule(i) for i in range(program.arity)] if grad is None else grad
    primitive = Elementwise(as_function(program, result), grad=rules, name=name, register=False)
    primitive.compares = any(isinstance(s, Assign) and s.op and s.op.compares for s in statements(program.body))
    return primitive


class Derived(Composite):
    """The operator that ``elementwise`` returns. It is read again if anything that it refers to is redefined."""

    def __init__(self, function: Callable[..., Any], grad: Rules | None, domain: Real | Sequence[Real] | None) -> None:
        self.source, self.grad = without_wrappers(function), grad
        if not isinstance(self.source, types.FunctionType):
            raise UnsupportedCode(f"expected a Python function, not {type(function).__name__}", "elementwise")
        self.name, parameters = self.source.__name__, inspect.signature(self.source, follow_wrapped=False).parameters
        if not parameters or {"out", "name"} & parameters.keys():
            raise UnsupportedCode("it needs a parameter, and none can be called out or name", self.name)
        for each in parameters.values():
            if each.default is not each.empty and not isinstance(each.default, dtypes.REAL):
                raise UnsupportedCode(f"the default of {each.name} must be a number", self.name)
        self._read()
        code, names = self.source.__code__, list(parameters)
        public = with_parameters(self._call, names[: code.co_argcount], names[code.co_argcount :], like=self.source)
        public.__annotations__ = dict.fromkeys(names, "Array")
        super().__init__(public, views=True, name=self.name, register=False, outputs=len(self.results))
        if domain is not None:
            self.declared["sample"] = self.sampler(domain)

    def sampler(self, domain: Real | Sequence[Real]) -> Sampler:
        """Generates calls in a domain. NaN and the infinities must be asked for, since a loop may not end on them."""
        given = [domain] * len(self.inputs) if isinstance(domain, Real) else domain
        if len(given) != len(self.inputs) or not all(isinstance(each, Real) for each in given):
            raise UnsupportedCode("domain= takes a testing.Real, or a list with one for each argument", self.name)
        domains = [each._replace(special=()) if each.special is Real().special else each for each in given]
        function = self.results[0].function
        operands = Elementwise(function, grad=NO_GRADIENT, domain=domains, register=False).declared["sample"]
        count = len(self.positional)

        def sample(draw: Draw) -> Call:
            values = operands(draw).args
            return Call(*values[:count], **dict(zip(self.inputs[count:], values[count:], strict=True)))

        return sample

    def takes_number(self, name: str) -> bool:
        return True

    def _read(self) -> None:
        """Make the primitives, and those of the functions that it calls."""
        sources: list[Any] = []
        attributes, active = [], []

        @functools.cache
        def resolve(called: Any) -> tuple[list[Elementwise], bool] | None:
            called = without_wrappers(called)
            if isinstance(called, Elementwise):
                return [called], False
            function, grad = (called.source, called.grad) if isinstance(called, Derived) else (called, None)
            if not isinstance(function, types.FunctionType) or is_foreign(function):
                return None
            if function in active:
                raise UnsupportedCode("a function cannot call itself; write a loop", function.__name__)
            active.append(function)
            reader = Reader(function, lambda callee: resolve(callee) if callable(callee) else None)
            sources.extend([active.pop(), *filter(callable, as_list(grad))])
            attributes.extend(reader.attributes)
            if grad not in (None, NO_GRADIENT) and reader.width:
                raise UnsupportedCode("grad= needs a function with one result", function.__name__)
            rules = grad and _positional_rules(function, grad)
            count = reader.width or 1
            return [_primitive(self.name, reader.program, i, rules) for i in range(count)], bool(reader.width)

        resolved = resolve(self)
        assert resolved
        results, self.returns_tuple = resolved
        self.results, self.together = results, Fused(lambda *values: [op(*values) for op in results])
        self.snapshot = Snapshot(*sources)
        self.snapshot.attributes += attributes

    def _call(self, *values: Any) -> Any:
        if not self.snapshot.is_current():
            self._read()
        if state.tracer is not None:
            state.tracer.depends_on(self.snapshot.is_current)
        if not self.returns_tuple:
            return self.results[0](*values)
        is_fusable = len(self.results) > 1 and any(hasattr(x, "spec") for x in values)
        self.results[0].check_inputs([getattr(x, "spec", type(x)) for x in values])
        return self.together(*values) if is_fusable else [op(*values) for op in self.results]


def _positional_rules(function: types.FunctionType, grad: Rules) -> Rules:
    """A user's rules, one for each argument, with the arguments under the names that the primitive has for them."""
    names = {name: f"v{i}" for i, name in enumerate(inspect.signature(function, follow_wrapped=False).parameters)}

    def renamed(rule: Callable[..., Any], call: Callable[..., Any]) -> Callable[..., Any]:
        first, *rest = parameter_names(rule)
        return with_parameters(
            call, [first if first == "g" else names.get(first, first), *(names.get(n, n) for n in rest)]
        )

    if isinstance(grad, Sequence):
        return [rule and renamed(rule, rule) for rule in grad]
    if not callable(grad):
        return grad
    joint = grad
    picks = [lambda *values, i=i: joint(*values)[i] for i in range(len(names))] if len(names) > 1 else [joint]
    return [renamed(joint, pick) for pick in picks]


def elementwise(
    function: Callable[..., Any] | None = None,
    *,
    grad: Rules | None = None,
    domain: Real | Sequence[Real] | None = None,
) -> Any:
    """Make an operator of a function of numbers. It takes arrays, symbols and numbers, and has gradients of any order.

    ``grad`` replaces the derived gradient: a rule such as ``lambda g, x, out: ...`` for each argument, or one that
    returns them all. ``domain`` is where ``testing.check_op`` draws each argument from.
    """
    if function is None:
        return lambda function: Derived(function, grad, domain)
    return Derived(function, grad, domain)
