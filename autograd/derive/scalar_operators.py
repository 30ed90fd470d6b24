"""``gradloom.elementwise``: a function of numbers as an operator, whose gradients are such operators too."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from gradloom.engine.procedures.building import COMPARISONS, building, cast, for_each, store
from gradloom.engine.procedures.pruning import pruned
from gradloom.engine.procedures.syntax import F64, Atom, Block, Compute, Var, walk
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, Real, dtypes, ops, state
from gradloom.ops.core.gradient import Rules, parameter_names
from gradloom.ops.core.op import with_parameters
from gradloom.ops.core.primitive import as_list, operands_of
from gradloom.ops.core.sampling import Sampler
from gradloom.ops.families.composites import Composite
from gradloom.ops.families.scalar_functions import Elementwise
from gradloom.ops.shape.movement import broadcast, reshaped

from .differentiating.flow import find_regions
from .differentiating.slopes import times
from .differentiating.tangents import add_with_tangents
from .on_arrays import EngineCall
from .reading.arrays import new_array
from .reading.calls import Path, bound_arguments, read_natively
from .reading.context import NeverReturns, Reading, Unreadable, UnsupportedCode, reading_with
from .reading.source import without_wrappers
from .reading.values import Value, View, described
from .scalar_text import as_function, is_scalar
from .variants import Derivable, snapshot_of

History = tuple[tuple[int, ...], ...]  # for each gradient that has been taken, the inputs that it was for


def _numbers_from(function: Any, arguments: Sequence[Atom]) -> tuple[list[Atom], bool]:
    """A function's results, and whether they are a tuple."""
    plain = inspect.unwrap(function) if not isinstance(function, types.FunctionType) else function
    code = plain.__code__
    keywords = dict(zip(code.co_varnames[code.co_argcount :], arguments[code.co_argcount :], strict=False))
    result = read_natively(function, arguments[: code.co_argcount], keywords, ())
    results = list(result) if isinstance(result, tuple) else [result]
    if not results or not all(isinstance(y, Atom) for y in results):
        raise Unreadable(f"it must return a number or a tuple of numbers, not {described(result)}")
    return [cast(y, F64) for y in results], isinstance(result, tuple)


class _Read:
    """A function's statements, with those of some gradients. Each gradient adds the results' gradients as inputs."""

    def __init__(self, function: Any, arity: int, history: History) -> None:
        self.state = Reading(len(history), len(history), len(history) > 1, is_elementwise=True)
        self.inputs = [Var(F64) for _ in range(arity)]
        with building() as built, reading_with(self.state):
            try:
                results, self.is_tuple = _numbers_from(function, self.inputs)
            except NeverReturns:
                raise UnsupportedCode("it always raises", function.__name__) from None
            except Unreadable as error:
                raise UnsupportedCode(f"{error}\n{error.place}".strip(), function.__name__) from None
            built.block.statements[:0] = self.state.prologue.statements
            for taken, wanted in enumerate(history):
                block = built.take()
                seeds: list[dict[Atom, Atom]] = [{self.inputs[i]: cast(1, F64)} for i in wanted]
                directions = add_with_tangents(block, seeds, results, len(history) - taken)
                self.inputs += (heads := [Var(F64) for _ in results])
                shares = [[times(g, each.of(y)) for g, y in zip(heads, results, strict=True)] for each in directions]
                results = [sum(rest, first) for first, *rest in shares]
        find_regions(built.block)
        self.block = pruned(Block(built.block.statements, tuple(results)))


def _primitive(
    function: Any, arity: int, history: History = (), grad: Rules | None = None, read: _Read | None = None
) -> Elementwise:
    """One kernel gives all the wanted gradients. It is derived when it is first needed."""
    read = read or _Read(function, arity, history)
    gradient = functools.cache(lambda wanted: _primitive(function, arity, (*history, wanted)))

    def rule(g: Any, wanted: Sequence[bool], *values: Any) -> Any:
        chosen = tuple(i for i, is_wanted in enumerate(wanted) if is_wanted)
        found = dict(zip(chosen, as_list(gradient(chosen).apply([*values, *as_list(g)])), strict=True))
        return found[0] if len(values) == 1 else [found.get(i) for i in range(len(values))]

    derived = with_parameters(rule, ["g", "wanted", *(f"v{i}" for i in range(len(read.inputs)))])
    vars(derived)["is_pointwise"] = True
    compiled = as_function(read.block, read.inputs)
    primitive = Elementwise(
        compiled,
        grad=derived if grad is None else grad,
        parts=len(read.block.yields),
        name=function.__name__,
        register=False,
    )
    computed = [each.name for each in walk(read.block.statements) if isinstance(each, Compute)]
    primitive.compares = not history and any(
        name in COMPARISONS or getattr(name, "compares", False) for name in computed
    )
    return primitive


def _drive_over_elements(function: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    """For a function that makes arrays of its own. Its arguments are flat arrays of one size, and numbers."""
    like = next(x for x in arguments if isinstance(x, View))
    with reading_with(Reading(is_elementwise=True)), building():
        count = len(_numbers_from(function, [Var(F64) for _ in arguments])[0])
    outputs = [new_array(like.shape, like.dtype) for _ in range(count)]

    def element(index: tuple[Atom, ...]) -> None:
        numbers = [cast(x.at(index) if isinstance(x, View) else x, F64) for x in arguments]
        for output, y in zip(outputs, _numbers_from(function, numbers)[0], strict=True):
            store(output.buffer, index[0], cast(y, output.dtype), is_first=True)

    for_each(like.shape, element)
    return tuple(outputs)


class Derived(Composite):
    """The operator that ``elementwise`` returns. It is read again if anything that it refers to is redefined."""

    def __init__(self, function: Callable[..., Any], grad: Rules | None, domain: Real | Sequence[Real] | None) -> None:
        self.callee, self.grad = without_wrappers(function), grad
        self.source = self.callee if isinstance(self.callee, types.FunctionType) else inspect.unwrap(self.callee)
        if not isinstance(self.source, types.FunctionType):
            raise UnsupportedCode(f"expected a Python function, not {type(function).__name__}", "elementwise")
        self.name, parameters = self.source.__name__, inspect.signature(self.source, follow_wrapped=False).parameters
        if not parameters or {"out", "name"} & parameters.keys():
            raise UnsupportedCode("it needs a parameter, and none can be called out or name", self.name)
        for each in parameters.values():
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise UnsupportedCode("each parameter must have a name of its own", self.name)
            if each.default is not each.empty and not isinstance(each.default, dtypes.REAL):
                raise UnsupportedCode(f"the default of {each.name} must be a number", self.name)
        self.arity = len(parameters)
        self._read()
        code, names = self.source.__code__, list(parameters)
        public = with_parameters(self._call, names[: code.co_argcount], names[code.co_argcount :], like=self.source)
        public.__annotations__ = dict.fromkeys(names, "Array")
        super().__init__(public, views=True, name=self.name, register=False, outputs=self.count)
        if domain is not None:
            self.declared["sample"] = self.sampler(domain)

    def sampler(self, domain: Real | Sequence[Real]) -> Sampler:
        """Generates calls in a domain. NaN and the infinities must be asked for, since a loop may not end on them."""
        given = [domain] * len(self.inputs) if isinstance(domain, Real) else domain
        if len(given) != len(self.inputs) or not all(isinstance(each, Real) for each in given):
            raise UnsupportedCode("domain= takes a testing.Real, or a list with one for each argument", self.name)
        domains = [each._replace(special=()) if each.special is Real().special else each for each in given]
        operands = Elementwise(self.first.function, grad=NO_GRADIENT, domain=domains, register=False).declared["sample"]
        count = len(self.positional)

        def sample(draw: Draw) -> Call:
            values = operands(draw).args
            return Call(*values[:count], **dict(zip(self.inputs[count:], values[count:], strict=True)))

        return sample

    def takes_number(self, name: str) -> bool:
        return True

    @property
    def rule_parts(self) -> list[Any]:
        """What a function that calls this one depends on."""
        return [self.callee, *filter(callable, as_list(self.grad))]

    def _read(self) -> None:
        self.snapshot, _ = snapshot_of(*self.rule_parts)
        read = _Read(self.callee, self.arity, ())
        self.snapshot.attributes += read.state.attributes
        self.count, self.returns_tuple = len(read.block.yields), read.is_tuple
        if self.grad not in (None, NO_GRADIENT) and (read.is_tuple or not is_scalar(read.block)):
            raise UnsupportedCode("grad= needs a function with one result, that makes no arrays", self.name)
        self.on_host = (
            None if is_scalar(read.block) else Derivable(self.callee, _drive_over_elements, is_elementwise=True)
        )
        if self.on_host:
            stand_in = with_parameters(lambda *values: values[0], [f"v{i}" for i in range(self.arity)])
            self.first = Elementwise(stand_in, grad=NO_GRADIENT, name=self.name, register=False)
        else:
            rules = self.grad and _positional_rules(self.source, self.grad)
            self.first = _primitive(self.callee, self.arity, (), rules, read)

    def read_call(self, arguments: Sequence[Value], keywords: dict[str, Value], path: Path) -> Value:
        """As a part of a function that is being read."""
        if self.grad is None:
            return read_natively(self.callee, arguments, keywords, path)
        if not self.snapshot.is_current():
            self._read()
        return read_natively(self.first, list(bound_arguments(self.source, arguments, keywords).values()), {}, path)

    def _call(self, *values: Any) -> Any:
        if not self.snapshot.is_current():
            self._read()
        if state.tracer is not None:
            state.tracer.depends_on(self.snapshot.is_current)
        results = self._on_host(values) if self.on_host else as_list(self.first(*values))
        return list(results) if self.returns_tuple else results[0]

    def _on_host(self, values: Sequence[Any]) -> Sequence[Any]:
        """A function that makes arrays cannot be part of a formula, so it is a loop of its own."""
        assert self.on_host
        if not any(isinstance(x, Array) for x in values):
            return [float(y.asscalar()) for y in self._on_host([ops._array(values[0], dtype=F64), *values[1:]])]
        (spec,) = self.first.plan(operands_of(values), {}).outputs
        flat = [reshaped(broadcast(x, spec.shape), (spec.size,)) if isinstance(x, Array) else float(x) for x in values]
        return [reshaped(y, spec.shape) for y in EngineCall(self.on_host, flat, {}).result()]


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
