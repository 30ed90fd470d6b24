"""The transforms at the top level. They take a Numba function as it is, and give NumPy's arrays for NumPy's.

Any other function gets gradloom's arrays, and is differentiated on the tape.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gradloom.autograd import transforms as on_tape
from gradloom.ops.core import Array, state
from gradloom.ops.core.nesting import leaves_of, mapped

from . import on_numpy
from .direct import DirectCall
from .on_arrays import call_on_arrays, has_arrays
from .variants import derivable_of

Function = Callable[..., Any]
Positions = int | Sequence[int]


def _is_numbas(f: Function) -> bool:
    return hasattr(f, "py_func") or getattr(f, "is_numbas", False)


def _transformed(
    f: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    directly: Callable[[DirectCall], Any],
    on_arrays: Callable[[Function], Any],
) -> Any:
    is_ours = has_arrays(args, kwargs)
    if _is_numbas(f) and not is_ours:
        return directly(DirectCall(derivable_of(f), args, kwargs))
    operator = (lambda *given, **named: call_on_arrays(derivable_of(f), given, named)) if _is_numbas(f) else f
    is_inner = is_ours or state.recorder is not None or state.tracer is not None  # its results may be differentiated
    with _numbas_as_operators(operator) as calls_numba:
        result = on_arrays(_on_copies(operator) if calls_numba or _is_numbas(f) else operator)
    return result if is_inner else _as_numpy(result)


def _numbas_as_operators(f: Function) -> AbstractContextManager[bool]:
    """For ``lambda x: loss(x, data)``. A program without Numba functions need not import Numba."""
    if "numba" not in sys.modules:
        return nullcontext(False)
    from .dispatcher import as_operators

    return as_operators(f)


def _on_copies(f: Function) -> Function:
    """Numba functions often write to their arguments. An array that is passed twice is copied once."""

    def function(*args: Any, **kwargs: Any) -> Any:
        arrays = {id(x): x for x in leaves_of((args, kwargs)) if isinstance(x, Array)}
        copies = {key: x.copy() for key, x in arrays.items()}
        args, kwargs = mapped(lambda x: copies.get(id(x), x), (args, kwargs))
        return f(*args, **kwargs)

    return function


def _as_numpy(nest: Any) -> Any:
    def convert(x: Any) -> Any:
        if isinstance(x, Array):
            return x.asnumpy()[()]
        return (lambda *args: _as_numpy(x(*args))) if callable(x) else x

    return mapped(convert, nest)


def _as_scalar(pair: tuple[Any, Any], has_aux: bool) -> tuple[Any, Any]:
    """A reduction of ``nd`` has the shape ``(1,)``."""
    value, gradient = pair
    number = value[0] if has_aux else value
    if not isinstance(number, Array) and getattr(number, "shape", ()) != ():
        number = number.reshape(())[()]
    return (number, value[1]) if has_aux else number, gradient


def _value_and_grad(f: Function, argnums: Positions, has_aux: bool, caller: str) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        pair = _transformed(
            f, args, kwargs,
            lambda call: on_numpy.value_and_grad(call, argnums, has_aux, caller),
            lambda g: on_tape.value_and_grad(g, argnums, has_aux)(*args, **kwargs),
        )  # fmt: skip
        return _as_scalar(pair, has_aux)

    return function


def value_and_grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the one number that ``f`` returns, and its gradient for the chosen argument or arguments.

    With ``has_aux``, ``f`` returns that number and anything else, and the result is ``((value, aux), gradient)``.
    """
    return _value_and_grad(f, argnums, has_aux, "value_and_grad")


def grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function for the gradient of the one number that ``f`` returns; with ``has_aux``, ``(gradient, aux)``."""
    both = _value_and_grad(f, argnums, has_aux, "grad")

    def function(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return function


def jacobian(f: Function, argnums: Positions = 0) -> Function:
    """A function that gives the derivatives of what ``f`` returns, with its axes and then the argument's."""
    return lambda *args, **kwargs: _transformed(
        f,
        args,
        kwargs,
        lambda call: on_numpy.jacobian(call, argnums),
        lambda g: on_tape.jacobian(g, argnums)(*args, **kwargs),
    )


def hessian(f: Function, argnums: Positions = 0) -> Function:
    """A function for the second derivatives of the one number that ``f`` returns, with the argument's axes twice."""
    return lambda *args, **kwargs: _transformed(
        f,
        args,
        kwargs,
        lambda call: on_numpy.hessian(call, argnums),
        lambda g: on_tape.hessian(g, argnums)(*args, **kwargs),
    )


def vjp(f: Function, *primals: Any) -> tuple[Any, Function]:
    """``f(*primals)``, and a function from gradients of that to a tuple with the gradient of each primal."""
    return _transformed(f, primals, {}, on_numpy.vjp, lambda g: on_tape.vjp(g, *primals))


def _several(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple) else [values]


def jvp(f: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """``f(*primals)``, and its derivative along the tangents. A tangent of ``None`` holds its argument still."""
    return _transformed(
        f,
        _several(primals),
        {},
        lambda call: on_numpy.jvp(call, _several(tangents)),
        lambda g: on_tape.jvp(g, primals, tangents),
    )


def hvp(f: Function, primals: Any, tangents: Any) -> Any:
    """The Hessian of the one number that ``f`` returns, times the tangents, without forming the Hessian."""

    def directly(call: DirectCall) -> Any:
        products = on_numpy.hvp(call, _several(tangents))
        return products if isinstance(primals, list | tuple) else products[0]

    return _transformed(f, _several(primals), {}, directly, lambda g: on_tape.hvp(g, primals, tangents))
