"""Loops and branches in the form that MXNet's graphs need. On arrays they are Python's own."""

from collections.abc import Callable, Sequence
from typing import Any

from gradloom.engine.errors import BadValue
from gradloom.ops import NDArray, ops


def _mapped(function: Callable[..., Any], *nests: Any) -> Any:
    """A function of the arrays at each place of equally nested lists."""
    if isinstance(nests[0], list | tuple):
        return [_mapped(function, *items) for items in zip(*nests, strict=True)]
    return [] if nests[0] is None else function(*nests)


def foreach(body: Callable[..., Any], data: Any, init_states: Any) -> tuple[Any, Any]:
    """Run ``outputs, states = body(row, states)`` down the first axis. Gives the stacked outputs and the last states.

    The data, the outputs and the states are each an array or nested lists of arrays.
    """
    lengths: set[int] = set()
    _mapped(lambda x: lengths.add(len(x)), data)
    if len(lengths) != 1 or 0 in lengths:
        raise BadValue(f"the data must have one length above 0, not {sorted(lengths)}", "foreach")
    steps, states = [], init_states
    for i in range(lengths.pop()):
        outputs, states = body(_mapped(lambda x, i=i: x[i], data), states)
        steps.append(outputs)
    return _mapped(ops.stack, *steps), states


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
    while len(steps) < most and cond(*(given := [loop_vars] if isinstance(loop_vars, NDArray) else loop_vars)):
        outputs, loop_vars = func(*given)
        steps.append(outputs)

    def padded(*rows: NDArray) -> NDArray:
        rest = ops.zeros((most - len(rows), *rows[0].shape), rows[0].context, rows[0].dtype)
        return ops.concat(ops.stack(*rows), rest, dim=0)

    return _mapped(padded, *steps) if steps else [], loop_vars


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    """``then_func()`` if the one element of ``pred`` is nonzero, and otherwise ``else_func()``."""
    return then_func() if pred else else_func()
