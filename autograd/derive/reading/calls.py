"""Reads calls. A user's function is read in its caller's place, once for each call."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from gradloom.engine.compiler.declarations import Declarations
from gradloom.engine.compiler.extensions import is_overloaded
from gradloom.engine.compiler.references import is_foreign, numbas_types
from gradloom.engine.procedures.building import builder, cast
from gradloom.engine.procedures.syntax import F64, Atom
from gradloom.ops.families.scalar_functions import Elementwise

from .arrays import applied, as_dtype, mapped, settled, write, write_result
from .context import Unreadable, UnsupportedCode, reading
from .expressions import from_python
from .frames import Closure, Frame
from .library import FUNCTIONS, MAKING_LISTS, METHODS
from .numbers import OF_NUMBERS, UFUNCS, converted
from .outlining import call_numba
from .sequences import as_operand
from .source import definition_of, without_wrappers
from .statements import StatementReader
from .values import Array, ListOf, Method, Value, View, described, like_tuple

Path = tuple[Hashable, ...]
Keywords = dict[str, Value]


def read_call(function: Value, arguments: Sequence[Value], keywords: Keywords, path: Path) -> Value:
    """The result of a call. What cannot be read is left to Numba."""
    try:
        with builder().attempt():
            return read_natively(function, arguments, keywords, path)
    except Unreadable as error:
        if reading().is_elementwise or isinstance(function, Closure):
            raise
        try:
            return call_numba(function, *arguments, refusal=f"{error}\n{error.place}".strip(), **keywords)
        except Unreadable as second:
            raise (error if error.place else second) from None


def read_natively(function: Value, arguments: Sequence[Value], keywords: Keywords, path: Path) -> Value:
    """The result of a call that is itself read, whatever it leaves to Numba inside."""
    if isinstance(function, Method):
        if not isinstance(function.owner, Array | ListOf | Atom) or function.name not in METHODS:
            raise Unreadable(f"no gradient is known for the method {function.name} of {described(function.owner)}")
        return _of_library(METHODS[function.name], [function.owner, *arguments], keywords)
    if isinstance(function, Closure):
        return _of_closure(function, arguments, keywords, path)
    function = without_wrappers(function)
    if hasattr(function, "read_call"):  # one of our own operators, or a function with a rule of its own
        return function.read_call(list(map(settled, arguments)), keywords, path)
    if isinstance(function, Elementwise) and reading().is_elementwise:
        numbers = bound_arguments(function.function, arguments, keywords).values()
        return mapped(lambda *given: builder().compute(function, [cast(x, F64) for x in given], F64), *numbers)
    if not isinstance(function, Hashable):
        raise Unreadable(f"{described(function)} cannot be called")
    if function in FUNCTIONS:
        return _of_library(FUNCTIONS[function], [path, *arguments] if function in MAKING_LISTS else arguments, keywords)
    if isinstance(function, np.ufunc) and function in UFUNCS:
        return _of_ufunc(function, arguments, keywords)
    if function in OF_NUMBERS:
        if not keywords and [isinstance(x, Atom) for x in arguments] == [True] * OF_NUMBERS[function].arity:
            return OF_NUMBERS[function](*arguments)
    elif isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
        return tuple.__new__(function, bound_arguments(function, arguments, keywords).values())
    elif _is_number_type(function) and len(arguments) == 1 and isinstance(arguments[0], Atom | Array):
        dtype = as_dtype(function)
        return mapped(lambda x: converted(x, dtype), arguments[0])
    elif parts := _vectorized(function):
        return _of_vectorized(*parts, arguments, keywords, path)
    elif _is_users(function):
        return _of_function(function, arguments, keywords, path)
    raise Unreadable(
        f"no gradient is known for {getattr(function, '__name__', described(function))} with these arguments"
    )


def _is_users(function: object) -> bool:
    plain = getattr(function, "py_func", function)
    return isinstance(plain, types.FunctionType) and not is_foreign(plain) and not is_overloaded(function)


def _vectorized(function: object) -> tuple[Callable[..., object], list[str]] | None:
    if not type(function).__module__.startswith("numba."):
        return None
    from gradloom.engine.compiler.internals import is_vectorized, parts_of_vectorized

    return parts_of_vectorized(function) if is_vectorized(function) else None


def _is_number_type(function: object) -> bool:
    numbas = numbas_types()
    is_numbas = numbas is not None and isinstance(function, numbas.Number | numbas.Boolean)
    return is_numbas or (isinstance(function, type) and issubclass(function, np.number | np.bool_))


def _of_library(implementation: Callable[..., Value], arguments: Sequence[Value], keywords: Keywords) -> Value:
    try:
        inspect.signature(implementation).bind(*arguments, **keywords)
    except TypeError as error:
        raise Unreadable(f"no gradient is known for {implementation.__name__.strip('_')} like this: {error}") from None
    return implementation(*arguments, **keywords)


def _of_ufunc(ufunc: np.ufunc, arguments: Sequence[Value], keywords: Keywords) -> Value:
    function = UFUNCS[ufunc]
    operands, outs = arguments[: function.arity], [*arguments[function.arity :], *keywords.values()]
    if len(operands) < function.arity or len(outs) > 1 or keywords.keys() - {"out"}:
        raise Unreadable(f"{ufunc.__name__} takes {function.arity} operands and out")
    operands = list(map(as_operand, operands))
    return write_result(outs[0], function, *operands) if outs else applied(function, *operands, is_ufunc=True)


def bound_arguments(
    function: Callable[..., object], arguments: Sequence[Value], keywords: Keywords
) -> dict[str, Value]:
    """A call's arguments by name, with the defaults."""
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise Unreadable(f"{function.__name__}: {error}") from None
    found = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            raise Unreadable(f"{function.__name__} takes **{name}")
        is_starred = parameter.kind == parameter.VAR_POSITIONAL
        found[name] = settled(given[name]) if name in given else () if is_starred else from_python(parameter.default)
    return found


def _of_function(called: Any, arguments: Sequence[Value], keywords: Keywords, path: Path) -> Value:
    """A plain function, or a dispatcher with what it was told of types and of arithmetic."""
    function = getattr(called, "py_func", called)
    if function in path:
        raise Unreadable(f"{function.__name__} calls itself, which has no gradient; write a loop")
    try:
        node = definition_of(function)
    except UnsupportedCode as error:
        raise Unreadable(f"{function.__name__}: {error.args[0]}" if path else error.args[0]) from None
    given, returned = bound_arguments(function, arguments, keywords), None
    declared = Declarations.of(called) if hasattr(called, "py_func") else Declarations([], {}, {})
    if declared.signatures:
        signature = _chosen_signature(called, list(given.values()))
        given, returned = (
            dict(zip(given, map(_as_declared, given.values(), signature.args), strict=True)),
            signature.return_type,
        )
    frame = Frame(function, node, given, (*path, function))
    frame.declared = {name: as_dtype(kind) for name, kind in declared.locals.items() if _is_number_type(kind)}
    was_fast = builder().is_fast
    builder().is_fast = declared.options.get("fastmath", was_fast) is True
    try:
        return _as_declared(StatementReader(frame, read_call).result(), returned)
    finally:
        builder().is_fast = was_fast


def _as_declared(value: Value, kind: Any) -> Value:
    if isinstance(value, tuple) and hasattr(kind, "types"):
        return like_tuple(value, list(map(_as_declared, value, kind.types)))
    return converted(value, as_dtype(kind)) if isinstance(value, Atom) and _is_number_type(kind) else value


def _chosen_signature(dispatcher: Any, values: Sequence[Value]) -> Any:
    """Of those whose arrays fit, the one that changes the fewest numbers' types."""

    def distance(value: Value, kind: Any) -> float:
        if isinstance(value, View):
            return (
                0
                if (str(getattr(kind, "dtype", "")), getattr(kind, "ndim", 0)) == (value.dtype.name, len(value.shape))
                else np.inf
            )
        if not isinstance(value, Atom) or not _is_number_type(kind) or value.type == as_dtype(kind):
            return 0
        return 1 if np.can_cast(value.type, as_dtype(kind)) else 100

    costs = {each: sum(map(distance, values, each.args)) for each in dispatcher.nopython_signatures}
    if min(costs.values()) == np.inf:
        raise Unreadable(f"no signature of {dispatcher.__name__} fits these arguments")
    return min(costs, key=costs.__getitem__)


def _of_vectorized(
    function: Any, limited_to: list[str], arguments: Sequence[Value], keywords: Keywords, path: Path
) -> Value:
    count = function.__code__.co_argcount
    operands, outs = list(map(settled, arguments[:count])), [*arguments[count:], *keywords.values()]
    types = [x.dtype if isinstance(x, Array) else getattr(x, "type", F64) for x in operands]
    loops = [loop.replace("->", "") for loop in limited_to]
    fitting = [loop for loop in loops if all(map(np.can_cast, types, loop[:-1]))] or loops[-1:]

    def element(*numbers: Atom) -> Atom:
        given = (
            [converted(x, np.dtype(code)) for x, code in zip(numbers, fitting[0], strict=False)] if fitting else numbers
        )
        result = _of_function(function, given, {}, path)
        return converted(result, np.dtype(fitting[0][-1])) if fitting else result

    result = settled(mapped(element, *operands))
    for out in outs:
        write(out, result)
    return outs[0] if outs else result


def _of_closure(closure: Closure, arguments: Sequence[Value], keywords: Keywords, path: Path) -> Value:
    parameters = closure.node.args
    names = [each.arg for each in (*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs)]
    given = {**closure.defaults, **dict(zip(names, arguments, strict=False)), **keywords}
    if closure.node in path or parameters.vararg or len(arguments) > len(names) or given.keys() != set(names):
        raise Unreadable("an inner function cannot call itself, and needs one argument for each parameter")
    given = {name: settled(value) for name, value in given.items()}
    frame = Frame(closure.frame.function, closure.node, given, (*path, closure.node), closure.frame)
    return StatementReader(frame, read_call).result()
