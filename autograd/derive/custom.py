"""``gradloom.custom_vjp``: a function with a gradient rule of its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradloom.engine.errors import BadType, BadValue
from gradloom.ops.core import Array, modes, state
from gradloom.ops.core.gradient import Gradient
from gradloom.ops.core.nesting import Nesting, flatten, leaves_of, mapped, regroup
from gradloom.ops.core.primitive import is_recorded
from gradloom.ops.core.wrapper import Wrapper, rewrapper, unwrapped

from ..ruled import with_rule
from ..tape import TapeNode
from .on_arrays import call_on_arrays, has_arrays
from .reading.calls import Path, bound_arguments
from .reading.rules import read_with_rule
from .reading.values import Value
from .variants import derivable_of

Function = Callable[..., Any]


class custom_vjp:
    """A decorator. ``defvjp`` then gives the function's rule, which is used wherever the function is differentiated.

    The function may be a Numba function, which others may call, or any function of gradloom's arrays.
    """

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.rule: tuple[Function, Function] | None = None

    def defvjp(self, forward: Function, backward: Function) -> None:
        """``forward(*args)`` gives the result and any residuals. ``backward(residuals, g)`` gives a tuple with each
        argument's gradient, or ``None`` for one that has none."""
        self.rule = forward, backward

    @property
    def rule_parts(self) -> tuple[Function, ...]:
        return self.function, *(self.rule or ())

    @property
    def is_numbas(self) -> bool:
        return hasattr(self.function, "py_func")

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """What Numba calls in its place."""
        import numba

        return numba.typeof(self.function if self.is_numbas else numba.njit(self.function))

    def _checked_rule(self) -> tuple[Function, Function]:
        if self.rule is None:
            raise BadType("it has no rule yet; call defvjp", self.function.__name__)
        return self.rule

    def read_call(self, arguments: Sequence[Value], keywords: dict[str, Value], path: Path) -> Value:
        """As a part of a function that is being read."""
        given = bound_arguments(getattr(self.function, "py_func", self.function), arguments, keywords)
        return read_with_rule(self.function, *self._checked_rule(), list(given.values()), path)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_numbas and has_arrays(args, kwargs):
            return call_on_arrays(derivable_of(self), args, kwargs)
        if not is_recorded(_arrays((args, kwargs))):
            return self.function(*args, **kwargs)
        (bound := inspect.signature(self.function).bind(*args, **kwargs)).apply_defaults()
        with modes(recorder=None):
            result, residuals = self._checked_rule()[0](*bound.args)
            result = mapped(lambda y: rewrapper(y)(unwrapped(y).copy()) if _is_array(y) else y, result)
        outputs, name = _arrays(result), self.function.__name__
        rule = _Rule(name, *self._checked_rule(), flatten(result, []), list(map(_remaker, leaves_of(result))))
        if state.tracer is not None:

            def backward(arrays: Sequence[Array], heads: Sequence[Array]) -> list[Array | None]:
                arguments = _with_arrays(bound.args, arrays)
                return rule.gradients(arguments, rule.forward(*arguments)[1], heads)

            return _with_arrays(result, with_rule(outputs, _arrays(bound.args), backward))
        node = _RuleNode(name, tuple(x._node for x in _arrays(bound.args)), [y.spec for y in outputs])
        node.rule, node.args, node.residuals = rule, bound.args, residuals
        for i, y in enumerate(outputs):
            y._node = node, i
        return result


def _is_array(x: object) -> bool:
    return isinstance(x, Array | Wrapper)


def _arrays(nest: Any) -> list[Array]:
    return [unwrapped(x) for x in leaves_of(nest) if _is_array(x)]


def _remaker(x: object) -> Function | None:
    return rewrapper(x) if _is_array(x) else None


def _with_arrays(nest: Any, arrays: Sequence[Array]) -> Any:
    """A nest with other arrays in the places of its own."""
    rest = iter(arrays)
    return mapped(lambda x: rewrapper(x)(next(rest)) if _is_array(x) else x, nest)


class _Rule(NamedTuple):
    """A rule, and the form of one call's result."""

    name: str
    forward: Function
    backward: Function
    nesting: Nesting
    rewrappers: list[Function | None]  # for each leaf that is an array

    def gradients(self, args: Sequence[Any], residuals: Any, heads: Sequence[Array]) -> list[Array | None]:
        """One for each array among the arguments."""
        seeds = iter(heads)
        given = self.backward(
            residuals, regroup(self.nesting, (wrap and wrap(next(seeds).copy()) for wrap in self.rewrappers))
        )
        if not isinstance(given, tuple | list) or len(given) != len(args):
            raise BadValue(f"its backward function must give a tuple of {len(args)} gradients", self.name)
        found: list[Array | None] = []
        for argument, gradient in zip(args, given, strict=True):
            inputs = _arrays(argument)
            if isinstance(argument, Wrapper) and gradient is not None:  # it may be a number, or NumPy's
                gradient = argument._adopt(gradient)
            for x, g in zip(
                inputs, _arrays(gradient) if inputs and gradient is not None else [None] * len(inputs), strict=True
            ):
                if g is not None and (g.shape, g.dtype) != (x.shape, x.dtype):
                    raise BadValue(
                        f"its backward function gave a gradient of {g.spec} for an input of {x.spec}", self.name
                    )
                found.append(g)
        return found


class _RuleNode(TapeNode):
    __slots__ = ("args", "residuals", "rule")

    rule: _Rule
    args: tuple[Any, ...]
    residuals: Any

    def saved_arrays(self) -> Sequence[tuple[Any, Any]]:
        kept = [x._memory() if isinstance(x, Wrapper) else x for x in leaves_of(self.residuals) if _is_array(x)]
        return [(x._data, x.spec) for x in kept]

    def free(self, clock: int) -> None:
        super().free(clock)
        self.args, self.residuals = (), None

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        residuals = self.rule.forward(*self.args)[1] if create_graph else self.residuals  # with their history
        return self.rule.gradients(self.args, residuals, self.as_arrays(heads))
