"""Functions that differentiate functions. They touch no ``grad``, and nest.

An argument is an array, or a list, tuple or dict of them. Its gradient has the same structure and kind. An array of
NumPy's own is handed to the function as an NDArray.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom.engine.errors import BadType, BadValue
from gradloom.ops.core import Array, dtypes, ops, state
from gradloom.ops.core.nesting import flatten, leaves_of, mapped, regroup
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.core.wrapper import Wrapper, rewrapper, unwrapped
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import reshaped

from .batching import for_each
from .closures import own_variable
from .gradients import gradients_or_zeros
from .modes import is_recording, record
from .walk import reachable

Function = Callable[..., Any]

_MOST_ELEMENTS = 1 << 22  # in one array of a backward pass for many rows


def _as_array(value: Any, like: Array | None = None) -> Array:
    if isinstance(value, Array | Wrapper):
        return unwrapped(value)
    if like is not None:
        return ops._array(value, like.context, like.dtype)
    is_float = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"
    return ops._array(value, dtype=value.dtype if is_float else dtypes.FLOAT64)  # what a Python number is


def _is_one_array(value: Any) -> bool:
    """Lists of plain numbers are no nest."""
    return isinstance(value, list | tuple) and all(isinstance(x, dtypes.REAL) or _is_one_array(x) for x in value)


def mapped_arrays(change: Function, nest: Any) -> Any:
    """A nest with a function of each array, number or list of numbers."""
    return mapped(change, nest, is_leaf=_is_one_array)


def _leaves(nests: Sequence[Any]) -> list[Any]:
    return [leaf for nest in nests for leaf in leaves_of(nest, _is_one_array)]


def _filled_with(nest: Any, leaves: Sequence[Any]) -> Any:
    return regroup(flatten(nest, [], _is_one_array), iter(leaves))


def _filled_alike(nest: Any, arrays: Sequence[Array]) -> Any:
    """A nest like another, with some arrays as the kinds that it has."""
    return _filled_with(nest, [rewrapper(x)(array) for x, array in zip(_leaves([nest]), arrays, strict=True)])


def _variable(value: Any, caller: str) -> Array:
    x = _as_array(value)
    if x.spec.dtype not in dtypes.FLOATS:
        raise BadType(f"only floats can be differentiated, not {x.spec.dtype}", caller)
    return own_variable(x)


def _is_complex(x: Any) -> bool:
    return np.dtype(x.dtype).kind == "c"


def _many(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def _like(pattern: Any, items: Sequence[Any]) -> Any:
    return tuple(items) if isinstance(pattern, list | tuple) else items[0]


class _Linearised:
    """A function's recorded call."""

    def __init__(self, f: Function, args: Sequence[Any], positions: Any, caller: str, **kwargs: Any) -> None:
        self.is_nested, self.caller, given = is_recording(), caller, list(args)
        variables = {}
        for i in set(_many(positions)):
            if not 0 <= i < len(given):
                raise BadValue(f"argument {i} is to be differentiated, but there are {len(given)}", caller)
            variables[i] = [_variable(x, caller) for x in _leaves([given[i]])]
        self.variables = [x for i in _many(positions) for x in variables[i]]
        with record(state.training):
            for i, own in variables.items():  # a wrapper may be written to, which would change its history
                pairs = zip(_leaves([given[i]]), own, strict=True)
                given[i] = _filled_alike(given[i], [x.copy() if isinstance(old, Wrapper) else x for old, x in pairs])
            self.arguments = _like(positions, [given[i] for i in _many(positions)])
            self.result = f(*given, **kwargs)

    def outputs(self, result: Any) -> list[Array]:
        """A number stands for a constant, as in a branch that returns 0."""
        if result is None or not all(isinstance(y, (Array, Wrapper, *dtypes.REAL)) for y in _leaves([result])):
            raise BadType(f"the function must return gradloom's arrays, not {type(result).__name__}", self.caller)
        with record():  # a wrapper that is a view is read only now
            return list(map(_as_array, _leaves([result])))

    def pull(
        self, outputs: Sequence[Array], seeds: Sequence[Any], retain: bool = True, nests: bool = False
    ) -> list[Any]:
        create_graph = nests or self.is_nested
        return gradients_or_zeros(outputs, self.variables, seeds, retain or create_graph, create_graph, self.caller)

    def largest_behind(self, output: Array) -> int:
        """The size of the largest array between the variables and an output."""
        if not (output._node and self.variables):
            return 0
        nodes = reachable([output._node], min(x._node[0].clock for x in self.variables), 0)
        return max(spec.size for node in nodes for spec in node.outputs)

    def handed_out(self, value: Any) -> Any:
        """A result without the history that only this transform needed."""
        return (
            value
            if self.is_nested
            else mapped_arrays(lambda x: x.detach() if isinstance(x, Array | Wrapper) else x, value)
        )


def value_and_grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the one number that ``f`` returns, and its gradient for the chosen argument or arguments.

    With ``has_aux``, ``f`` returns that number and anything else, and the result is ``((value, aux), gradient)``.
    """

    def function(*args: Any, **kwargs: Any) -> Any:
        call = _Linearised(f, args, argnums, "value_and_grad", **kwargs)
        values = call.outputs(call.result[0] if has_aux else call.result)
        if [y.size for y in values] != [1]:
            if any(map(_is_complex, _leaves([call.result[0] if has_aux else call.result]))):
                raise BadType("the function must return a real number, not a complex one", call.caller)
            raise BadValue(f"the function must return one number, not {[y.shape for y in values]}", call.caller)
        gradients = call.pull(values, [None], retain=False)
        return call.handed_out(call.result), _filled_alike(call.arguments, gradients)

    return function


def jacobian(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that gives the derivatives of the array that ``f`` returns, with its axes and then the argument's."""

    def function(*args: Any, **kwargs: Any) -> Any:
        call = _Linearised(f, args, argnums, "jacobian", **kwargs)
        if any(map(_is_complex, _leaves([call.result]))):
            raise BadType("the function must return real numbers; return the real and imaginary parts", call.caller)
        rows = [_filled_alike(call.arguments, _blocks(call, y)) for y in call.outputs(call.result)]
        return _filled_with(call.result, rows)

    return function


def _blocks(call: _Linearised, y: Array) -> list[Array]:
    """One backward pass gives many rows. All at once would take the pass's memory as many times."""
    places = ops.arange(y.size, ctx=y.context, dtype="int64")
    largest = max([y.size, *(x.size for x in call.variables), call.largest_behind(y)])
    at_once = max(_MOST_ELEMENTS // max(largest, 1), 1)
    parts = [_rows(call, y, places[start : start + at_once], places) for start in range(0, y.size, at_once)]
    return [
        reshaped(ops._join(*[part[i] for part in parts], axis=0) if len(parts) > 1 else parts[0][i], y.shape + x.shape)
        if parts
        else filled(x.spec.like(y.shape + x.shape))
        for i, x in enumerate(call.variables)
    ]


def _rows(call: _Linearised, y: Array, chosen: Array, places: Array) -> list[Array]:
    """The gradients of some of a result's elements, along a first axis."""
    seeds = reshaped(ops.cast(reshaped(chosen, (chosen.size, 1)) == places, y.dtype), (chosen.size, *y.shape))
    try:
        return for_each(lambda seed: call.pull([y], seed), [seeds], [True], chosen.size)
    except NeedsValues:  # a user's backward function reads values
        rows = [call.pull([y], [reshaped(seeds[i], y.shape)]) for i in range(chosen.size)]
        return [ops.stack(*column) for column in zip(*rows, strict=True)]


def _gradient(f: Function, argnums: Any) -> Function:
    return lambda *args, **kwargs: value_and_grad(f, argnums)(*args, **kwargs)[1]


def hessian(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function for the second derivatives of the one number that ``f`` returns, with the argument's axes twice."""
    return jacobian(_gradient(f, argnums), argnums)


def vjp(f: Function, *primals: Any) -> tuple[Any, Function]:
    """``f(*primals)``, and a function from gradients of that to a tuple with the gradient of each primal."""
    call = _Linearised(f, primals, list(range(len(primals))), "vjp")
    outputs = call.outputs(call.result)

    def pull_back(cotangents: Any) -> tuple[Any, ...]:
        given = _many(cotangents) if isinstance(call.result, list | tuple) else [cotangents]
        seeds = _matching(given, call.result, outputs, "vjp")
        return _filled_alike(call.arguments, call.pull(outputs, seeds, nests=is_recording()))

    return call.handed_out(call.result), pull_back


def _matching(values: Sequence[Any], nest: Any, arrays: Sequence[Array], caller: str) -> list[Array]:
    """Some vectors, like the arrays that hold a nest's values."""
    values = _leaves(values)
    found = [
        unwrapped(kind._adopt(value).astype(kind.dtype, copy=False))
        if isinstance(kind, Wrapper)
        else _as_array(value, x)
        for value, kind, x in zip(values, _leaves([nest]), arrays, strict=False)
    ]
    if len(values) != len(arrays) or any(v.shape != x.shape for v, x in zip(found, arrays, strict=True)):
        raise BadValue(
            f"the vectors must have shapes {[x.shape for x in arrays]}, not {[v.shape for v in found]}", caller
        )
    return found


def jvp(f: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """``f(*primals)``, and its derivative along the tangents. Each of the two is an array or a tuple of them."""
    call = _Linearised(f, _many(primals), list(range(len(_many(primals)))), "jvp")
    outputs, directions = call.outputs(call.result), _matching(_many(tangents), call.arguments, call.variables, "jvp")
    # The backward pass is linear in its seeds, so its own backward pass is the forward derivative.
    seeds = [_variable(filled(y.spec), "jvp") for y in outputs]
    pulled = call.pull(outputs, seeds, nests=True)
    pushed = gradients_or_zeros(pulled, seeds, directions, True, call.is_nested, "jvp")
    return call.handed_out(call.result), _filled_alike(call.result, pushed)


def hvp(f: Function, primals: Any, tangents: Any) -> Any:
    """The Hessian of the one number that ``f`` returns, times the tangents, without forming the Hessian."""
    count = list(range(len(_many(primals))))
    call = _Linearised(_gradient(f, count), _many(primals), count, "hvp")
    products = call.pull(
        call.outputs(call.result), _matching(_many(tangents), call.arguments, call.variables, "hvp"), retain=False
    )
    return _like(primals, _filled_alike(call.arguments, products))
