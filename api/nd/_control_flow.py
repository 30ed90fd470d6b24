"""Loops and branches in the form that MXNet's graphs need. On arrays they are Python's own."""

from collections.abc import Callable, Sequence
from typing import Any

from gradloom.engine.errors import BadValue
from gradloom.ops import NDArray, ops
from gradloom.ops.core.nesting import leaves_of, mapped


def _stacked(join: Callable[..., Any], steps: Sequence[Any]) -> Any:
    """The turns' outputs, joined place by place. As in MXNet, several come as a list, and none as an empty one."""
    joined = mapped(join, *steps)
    return [] if joined is None else list(joined) if isinstance(joined, tuple) else joined


def foreach(body: Callable[..., Any], data: Any, init_states: Any) -> tuple[Any, Any]:
    """Run ``outputs, states = body(row, states)`` down the first axis. Gives the stacked outputs and the last states.

    The data, the outputs and the states are each an array or nested lists of arrays.
    """
    lengths = set(map(len, leaves_of(data)))
    if len(lengths) != 1 or 0 in lengths:
        raise BadValue(f"the data must have one length above 0, not {sorted(lengths)}", "foreach")
    steps, states = [], init_states
    for i in range(lengths.pop()):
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
    while len(steps) < most and cond(*(given := [loop_vars] if isinstance(loop_vars, NDArray) else loop_vars)):
        outputs, loop_vars = func(*given)
        steps.append(outputs)

    def padded(*rows: NDArray) -> NDArray:
        rest = ops.zeros((most - len(rows), *rows[0].shape), rows[0].context, rows[0].dtype)
        return ops.concat(ops.stack(*rows), rest, dim=0)

    return _stacked(padded, steps) if steps else [], loop_vars


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    """``then_func()`` if the one element of ``pred`` is nonzero, and otherwise ``else_func()``."""
    return then_func() if pred else else_func()
