"""The transforms that differentiate. They take a Numba function as it is, and give NumPy's arrays for NumPy's.

Any other function is differentiated on the tape. It gets NumPy's arrays as those of ``gradloom.numpy``.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.autograd import transforms as on_tape
from gradloom.autograd.derive import on_numpy
from gradloom.autograd.derive.direct import DirectCall
from gradloom.autograd.derive.variants import derivable_of
from gradloom.ops.core import Array, dtypes, state
from gradloom.ops.core.nesting import leaves_of, mapped

from .adopting import OURS, Function, as_numpy, as_operator, is_numbas, numbas_as_operators

Positions = int | Sequence[int]


def _transformed(
    f: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Positions,
    directly: Callable[[DirectCall], Any],
    on_arrays: Function,
) -> Any:
    """``on_arrays`` takes a function and then its arguments."""
    ours = [x for x in leaves_of((args, kwargs)) if isinstance(x, OURS)]
    if is_numbas(f) and not ours:
        return directly(DirectCall(derivable_of(f), args, kwargs))
    if not any(isinstance(x, Array) for x in ours):
        args, kwargs = _adopted(args, kwargs, _several(argnums))
    operator = as_operator(f)
    is_inner = ours or state.recorder is not None or state.tracer is not None  # its results may be differentiated
    with numbas_as_operators(operator) as calls_numba:
        result = on_arrays(on_copies(operator) if calls_numba or is_numbas(f) else operator, *args, **kwargs)
    return result if is_inner else as_numpy(result)


def _adopted(args: Sequence[Any], kwargs: dict[str, Any], differentiated: Sequence[int]) -> Any:
    """Arguments with our arrays for NumPy's, and for the numbers that are differentiated."""

    def constant(x: Any) -> Any:
        return xp.asarray(x) if type(x) is np.ndarray and x.dtype.kind in "biufc" else x

    def variable(x: Any) -> Any:
        array = xp.asarray(x)
        return array if array is x or array.dtype.kind in "fc" else array.astype(dtypes.FLOAT64)

    args = [
        on_tape.mapped_arrays(variable, x) if i in differentiated else mapped(constant, x) for i, x in enumerate(args)
    ]
    return args, mapped(constant, kwargs)


def on_copies(f: Function) -> Function:
    """Numba functions often write to their arguments. An array that is passed twice is copied once."""

    def function(*args: Any, **kwargs: Any) -> Any:
        arrays = {id(x): x for x in leaves_of((args, kwargs)) if isinstance(x, OURS)}
        copies = {key: x.copy() for key, x in arrays.items()}
        args, kwargs = mapped(lambda x: copies.get(id(x), x), (args, kwargs))
        return f(*args, **kwargs)

    return function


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
            f, args, kwargs, argnums,
            lambda call: on_numpy.value_and_grad(call, argnums, has_aux, caller),
            lambda g, /, *given, **named: on_tape.value_and_grad(g, argnums, has_aux)(*given, **named),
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
        argnums,
        lambda call: on_numpy.jacobian(call, argnums),
        lambda g, /, *given, **named: on_tape.jacobian(g, argnums)(*given, **named),
    )


def hessian(f: Function, argnums: Positions = 0) -> Function:
    """A function for the second derivatives of the one number that ``f`` returns, with the argument's axes twice."""
    return lambda *args, **kwargs: _transformed(
        f,
        args,
        kwargs,
        argnums,
        lambda call: on_numpy.hessian(call, argnums),
        lambda g, /, *given, **named: on_tape.hessian(g, argnums)(*given, **named),
    )


def vjp(f: Function, *primals: Any) -> tuple[Any, Function]:
    """``f(*primals)``, and a function from gradients of that to a tuple with the gradient of each primal."""
    return _transformed(f, primals, {}, _all(primals), on_numpy.vjp, on_tape.vjp)


def _several(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple) else [values]


def _all(primals: Any) -> list[int]:
    return list(range(len(_several(primals))))


def jvp(f: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """``f(*primals)``, and its derivative along the tangents. A tangent of ``None`` holds its argument still."""
    return _transformed(
        f,
        _several(primals),
        {},
        _all(primals),
        lambda call: on_numpy.jvp(call, _several(tangents)),
        lambda g, *given: on_tape.jvp(g, given, _several(tangents)),
    )


def hvp(f: Function, primals: Any, tangents: Any) -> Any:
    """The Hessian of the one number that ``f`` returns, times the tangents, without forming the Hessian."""
    products = _transformed(
        f,
        _several(primals),
        {},
        _all(primals),
        lambda call: on_numpy.hvp(call, _several(tangents)),
        lambda g, *given: on_tape.hvp(g, given, _several(tangents)),
    )
    return products if isinstance(primals, list | tuple) else products[0]
