"""``scan``, ``while_loop``, ``cond`` and their kin. A function that cannot be traced is called by Python's own loop."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.errors import BadType, BadValue
from gradloom.graph import control
from gradloom.graph.surroundings import left_unchanged
from gradloom.ops.core import Array, dtypes, ops
from gradloom.ops.core.nesting import leaves_of, mapped
from gradloom.ops.core.unknown import NeedsValues, TracedNumber
from gradloom.ops.core.wrapper import unwrapped
from gradloom.ops.shape.movement import reshaped

from .adopting import OURS, Company, Function, objects_in, on_our_arrays, warn_not_compiled
from .forms import Forms, until_settled


def _traced_or_plain(
    caller: str, used: Sequence[Any], company: Company, traced: Callable[[], Any], plain: Callable[[], Any]
) -> Any:
    """``used`` are the user's functions, the chief one first, and what they are handed as it is."""
    try:
        with left_unchanged(*used):
            return company.handed_out(until_settled(traced))
    except NeedsValues as error:
        reason = error
    result = plain()
    warn_not_compiled(caller, used[0], reason)
    return company.handed_out(result)


def _copies(nest: Any, company: Company) -> Any:
    """What a function may write to without harm."""
    return mapped(lambda x: x.copy() if isinstance(x, OURS) else company.adopted(x), nest)


def single(x: Any, what: str, caller: str) -> Array:
    """One number as an array with no axes."""
    array = x if isinstance(x, OURS) else xp.asarray(x)
    if array.size != 1 or np.dtype(array.dtype).kind == "c":
        raise BadValue(f"{what} must be one real number, not {np.dtype(array.dtype)}{list(array.shape)}", caller)
    return reshaped(unwrapped(array), ())


def truth(x: Any, what: str, caller: str) -> Array:
    """The same as a boolean."""
    return ops._cast(single(x, what, caller), dtype=dtypes.BOOL)


def _length(stacks: Sequence[Array], length: int | None) -> int:
    if any(not x.ndim for x in stacks):
        raise BadValue("xs must be arrays that have a first axis to go along", "scan")
    lengths = {x.shape[0] for x in stacks} | (set() if length is None else {operator.index(length)})
    if len(lengths) != 1 or min(lengths) < 0:
        raise BadValue(f"xs and length must give one number of turns, not {sorted(lengths)}", "scan")
    return lengths.pop()


def _pair(result: Any) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise BadType("the function must return a pair: the next carry, and an output or None", "scan")
    return result


def scan(
    f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False, unroll: int | bool = 1
) -> tuple[Any, Any]:
    """Run ``carry, y = f(carry, x)`` for each ``x`` along the first axis of ``xs``, or ``length`` times on ``None``.

    Gives the last carry and the stacked ``y``. Each may be a nest. ``unroll`` is a hint, which changes nothing.
    """
    return _scan("scan", f, on_our_arrays(f, "scan"), init, xs, length, reverse)


def _scan(caller: str, f: Function, function: Function, init: Any, xs: Any, length: int | None, reverse: bool) -> Any:
    """``function`` makes a turn by calling the user's ``f``."""
    company = Company(leaves_of((init, xs)))
    carries, rows = Forms(caller, "the carries", company), Forms(caller, "xs", company)
    stacks = rows.arrays_of(xs)
    count = _length(leaves_of(rows.nest_of(stacks)), length)

    def traced() -> tuple[Any, Any]:
        first, outputs = carries.arrays_of(init), Forms("scan", "the outputs", company)

        def turn(given: Sequence[Array]) -> list[Array]:
            carry, y = _pair(function(carries.nest_of(given[: len(first)]), rows.nest_of(given[len(first) :])))
            return [*carries.arrays_of(carry), *outputs.arrays_of(y)]

        results = control.scan(turn, first, stacks, length=count, reverse=bool(reverse))
        return carries.nest_of(results[: len(first)], True), outputs.nest_of(results[len(first) :], True)

    def plain() -> tuple[Any, Any]:
        carry, outputs, turns = _copies(init, company), Forms("scan", "the outputs", company), {}
        for i in range(count)[:: -1 if reverse else 1]:
            carry, y = _pair(function(carry, rows.nest_of([reshaped(x[i], x.shape[1:]).copy() for x in stacks])))
            turns[i] = _copies(y, company)
        columns = until_settled(lambda: [outputs.arrays_of(turns[i]) for i in range(count)])
        return carry, outputs.nest_of([ops.stack(*column) for column in zip(*columns, strict=True)], True)

    return _traced_or_plain(caller, [f], company, traced, plain)


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Run ``value = body_fun(value)`` while ``cond_fun(value)``, and give the last value, which may be a nest."""
    goes_on, function = on_our_arrays(cond_fun, "while_loop"), on_our_arrays(body_fun, "while_loop")
    company = Company(leaves_of(init_val))
    carries = Forms("while_loop", "the values", company)

    def with_flag(arrays: Sequence[Array]) -> list[Array]:
        value = carries.nest_of([x.copy() for x in arrays])
        return [truth(goes_on(value), "the condition", "while_loop"), *arrays]

    def turn(given: Sequence[Array]) -> list[Array]:
        return with_flag(carries.arrays_of(function(carries.nest_of(given[1:]))))

    def traced() -> Any:
        _, *results, _ = control.while_loop(turn, with_flag(carries.arrays_of(init_val)))
        return carries.nest_of(results, True)

    def plain() -> Any:
        value = _copies(init_val, company)
        while goes_on(value):
            value = function(value)
        return value

    return _traced_or_plain("while_loop", [body_fun, cond_fun], company, traced, plain)


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: int | bool | None = None) -> Any:
    """Run ``value = body_fun(i, value)`` for ``lower <= i < upper``. The bounds may be arrays."""
    function = on_our_arrays(body_fun, "fori_loop")

    def turn(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        return carry[0] + 1, function(*carry)

    if any(isinstance(bound, (*OURS, TracedNumber)) for bound in (lower, upper)):
        return while_loop(lambda carry: carry[0] < upper, turn, (lower, init_val))[1]
    count = max(operator.index(upper) - operator.index(lower), 0)
    return _scan("fori_loop", body_fun, lambda carry, _: (turn(carry), None), (lower, init_val), None, count, False)[0][
        1
    ]


def _chosen(caller: str, index: Any, branches: Sequence[Function], operands: tuple[Any, ...], company: Company) -> Any:
    """The operands are captured, so that those which are no arrays reach the branches as they are."""
    functions, results = [on_our_arrays(f, caller) for f in branches], Forms(caller, "the branches' results", company)

    def case(function: Function, nothing: Sequence[Array]) -> list[Array]:
        return results.arrays_of(function(*_copies(operands, company)))

    def traced() -> Any:
        return results.nest_of(control.branch(index, [functools.partial(case, f) for f in functions], []), True)

    def plain() -> Any:
        return functions[min(max(int(index), 0), len(functions) - 1)](*_copies(operands, company))

    if not isinstance(index, Array):
        return company.handed_out(plain())
    return _traced_or_plain(caller, [*branches[::-1], *objects_in(operands)], company, traced, plain)


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """``true_fun(*operands)`` if ``pred`` holds, and else ``false_fun(*operands)``. Only that one is run."""
    index = pred if isinstance(pred, bool | np.bool_) else truth(pred, "pred", "cond")
    return _chosen("cond", index, [false_fun, true_fun], operands, Company(leaves_of((pred, operands))))


def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """``branches[index](*operands)``. An index that is out of range counts as the nearest."""
    number = single(index, "index", "switch")
    if not branches or (number.spec.dtype.kind == "f" and not isinstance(index, Array)):
        raise BadValue("it needs an integer, and at least one branch", "switch")
    return _chosen("switch", number, list(branches), operands, Company(leaves_of((index, operands))))
