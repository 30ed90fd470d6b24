"""Loops and branches in the form that MXNet's graphs need.

On real arrays they are Python's own. In a trace they are the primitives of ``gradloom.scan`` and its kin, wherever
those give the same results.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from gradloom.autograd.closures import closure_of
from gradloom.engine.errors import BadValue
from gradloom.graph import control
from gradloom.graph.surroundings import left_unchanged
from gradloom.ops import Array, NDArray, ops
from gradloom.ops.core import Spec, dtypes, state
from gradloom.ops.core.nesting import Nesting, flatten, leaves_of, mapped, regroup
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import reshaped


def _stacked(join: Callable[..., Any], steps: Sequence[Any]) -> Any:
    """The turns' outputs, joined place by place. As in MXNet, several come as a list, and none as an empty one."""
    return _listed(mapped(join, *steps))


def _listed(joined: Any) -> Any:
    return [] if joined is None else list(joined) if isinstance(joined, tuple) else joined


class _Nest:
    """The arrays of a nest, which a primitive needs to be alike each time."""

    def __init__(self) -> None:
        self.nesting: Nesting = None
        self.specs: list[Spec] | None = None

    def arrays_of(self, nest: Any) -> list[Array]:
        arrays: list[Any] = []
        self.nesting = flatten(nest, arrays)
        specs = [x.spec.like() for x in arrays if isinstance(x, Array)]
        if len(specs) < len(arrays) or self.specs not in (None, specs):
            raise NeedsValues("a loop or a branch gives other things than arrays of fixed shapes")
        self.specs = specs
        return arrays

    def nest_of(self, arrays: Sequence[Array]) -> Any:
        return regroup(self.nesting, iter(arrays))


def _called(function: Callable[..., Any], *args: Any) -> Any:
    """A primitive would draw other numbers than Python's loop does, and would keep writes to its carries to itself."""
    before = [x._data for x in leaves_of(args)]
    result = function(*args)
    if getattr(state.tracer, "fresh", None) or before != [x._data for x in leaves_of(args)]:
        raise NeedsValues("a loop or a branch draws random numbers, or writes to its variables")
    return result


def _truth(x: Any) -> Array:
    if not isinstance(x, Array) or x.size != 1:
        raise NeedsValues("a condition is not one element of an array")
    return reshaped(ops._cast(x, dtype=dtypes.BOOL), ())


def _scanned(body: Callable[..., Any], data: Any, init_states: Any, length: int) -> tuple[Any, Any]:
    rows, states, outputs = _Nest(), _Nest(), _Nest()
    stacks, first = rows.arrays_of(data), states.arrays_of(init_states)

    def turn(given: Sequence[Array]) -> list[Array]:
        row = rows.nest_of([reshaped(x, x.shape or (1,)) for x in given[len(first) :]])
        made, following = _called(body, row, states.nest_of(given[: len(first)]))
        return [*states.arrays_of(following), *outputs.arrays_of(made)]

    results = control.scan(turn, first, stacks, length=length)
    return _listed(outputs.nest_of(results[len(first) :])), states.nest_of(results[: len(first)])


def _looped(cond: Callable[..., Any], func: Callable[..., Any], loop_vars: Any, most: int) -> tuple[Any, Any]:
    """With outputs it is a scan whose spare turns give zeros. Without, it stops at once."""
    states, outputs = _Nest(), _Nest()
    first = states.arrays_of(loop_vars)

    def on_states(function: Callable[..., Any], given: Sequence[Array]) -> Any:
        nest = states.nest_of(given)
        return _called(function, *([nest] if isinstance(nest, Array) else nest))

    def work(given: Sequence[Array]) -> list[Array]:
        made, following = on_states(func, given)
        return [*states.arrays_of(following), *outputs.arrays_of(made)]

    def turn(given: Sequence[Array]) -> list[Array]:
        cases = [work, lambda same: [*same, *map(filled, outputs.specs or ())]]
        return control.branch(_truth(on_states(cond, given)) == 0, cases, given)

    def counted(given: Sequence[Array]) -> list[Array]:
        _, count, *rest = given
        goes_on = _truth(on_states(cond, rest))
        return [goes_on * _truth(count < most - 1), count + 1, *control.branch(goes_on, [list, work], rest)]

    specs = [x.spec for x in first]
    closure_of(work, specs)  # to see its outputs
    if outputs.specs:
        results = control.scan(turn, first, (), length=most)
    else:
        start = [filled(specs[0].like((), dtypes.BOOL), most > 0), filled(specs[0].like((), dtypes.INT64))]
        results = control.while_loop(counted, [*start, *first])[2:-1]
    return _listed(outputs.nest_of(results[len(first) :])), states.nest_of(results[: len(first)])


def foreach(body: Callable[..., Any], data: Any, init_states: Any) -> tuple[Any, Any]:
    """Run ``outputs, states = body(row, states)`` down the first axis. Gives the stacked outputs and the last states.

    The data, the outputs and the states are each an array or nested lists of arrays.
    """
    lengths = set(map(len, leaves_of(data)))
    if len(lengths) != 1 or 0 in lengths:
        raise BadValue(f"the data must have one length above 0, not {sorted(lengths)}", "foreach")
    steps, states, length = [], init_states, lengths.pop()
    if state.tracer is not None:
        with contextlib.suppress(NeedsValues), left_unchanged(body):
            return _scanned(body, data, init_states, length)
    for i in range(length):
        outputs, states = body(mapped(lambda x, i=i: x[i], data), states)
        steps.append(outputs)
    return _stacked(ops.stack, steps), states


def while_loop(
    cond: Callable[..., Any], func: Callable[..., Any], loop_vars: Any, max_iterations: int | None = None
) -> tuple[Any, Any]:
    """Run ``outputs, loop_vars = func(*loop_vars)`` while ``cond(*loop_vars)``, at most ``max_iterations`` times.

    Gives the outputs, stacked and padded with zeros to that many rows, and the last variables.
    """
    if max_iterations is None or (isinstance(loop_vars, Sequence) and not loop_vars):
        raise BadValue("it needs max_iterations, and at least one variable", "while_loop")
    steps: list[Any] = []
    most = int(max_iterations)
    if state.tracer is not None:
        with left_unchanged(cond, func):
            return _looped(cond, func, loop_vars, most)
    while len(steps) < most and cond(*(given := [loop_vars] if isinstance(loop_vars, Array) else loop_vars)):
        outputs, loop_vars = func(*given)
        steps.append(outputs)

    def padded(*rows: NDArray) -> NDArray:
        rest = ops.zeros((most - len(rows), *rows[0].shape), rows[0].context, rows[0].dtype)
        return ops.concat(ops.stack(*rows), rest, dim=0)

    return _stacked(padded, steps) if steps else [], loop_vars


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    """``then_func()`` if the one element of ``pred`` is nonzero, and otherwise ``else_func()``."""
    if state.tracer is None or not isinstance(pred, Array):
        return then_func() if pred else else_func()
    results = _Nest()
    cases = [lambda _, function=function: results.arrays_of(_called(function)) for function in (else_func, then_func)]
    with left_unchanged(then_func, else_func):
        return results.nest_of(control.branch(_truth(pred), cases, []))
