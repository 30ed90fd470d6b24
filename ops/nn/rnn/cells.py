"""The recurrent cells, step by step in operators: for GPUs, for the rarer options and for higher derivatives.

The functions that give a cell's slopes are plain arithmetic, so the CPU's kernels call them too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from gradloom.ops.core import Array, ops
from gradloom.ops.linalg.products import product
from gradloom.ops.shape.movement import divided, reshaped

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


class Weights(NamedTuple):
    """The parameters of one layer in one direction. The matrices are ``(outputs, inputs)``."""

    input: Array
    recurrent: Array
    input_bias: Array
    recurrent_bias: Array
    projection: Array | None = None


class Turn(NamedTuple):
    """The state before a step and after it, which is ``[h]`` or ``[h, c]``, and what its slopes need."""

    time: int
    before: list[Array]
    after: list[Array]
    gates: list[Array]


def lstm_output_slopes(d_h: Any, d_c: Any, squashed: Any, o: Any) -> Any:
    """The gradient of the output gate's sum, and all of the new cell state's. ``squashed`` is that state's tanh."""
    return d_h * squashed * o * (1.0 - o), d_c + d_h * o * (1.0 - squashed * squashed)


def lstm_cell_slopes(d_c: Any, old_c: Any, i: Any, f: Any, g: Any) -> Any:
    """The gradients of the other three gates' sums, and of the old cell state."""
    return d_c * g * i * (1.0 - i), d_c * old_c * f * (1.0 - f), d_c * i * (1.0 - g * g), d_c * f


def gru_slopes(d_h: Any, old_h: Any, recalled: Any, r: Any, z: Any, n: Any) -> Any:
    """The gradients of the three gates' sums. ``recalled`` is the recurrent term that the reset gate scales."""
    d_n = d_h * (1.0 - z) * (1.0 - n * n)
    return d_n * recalled * r * (1.0 - r), d_h * (old_h - n) * z * (1.0 - z), d_n


def _gates(sums: Array, count: int) -> list[Array]:
    return divided(sums, 1, (sums.shape[1] // count,) * count)


def _advance(mode: str, given: Array, recurrent: Array, state: list[Array], clip: Callable[[Array], Array]) -> Any:
    """The new state and the gates."""
    if mode == "lstm":
        i, f, g, o = _gates(given + recurrent, 4)
        i, f, g, o = ops.sigmoid(i), ops.sigmoid(f), ops.tanh(g), ops.sigmoid(o)
        c = clip(f * state[1] + i * g)
        squashed = ops.tanh(c)
        return [o * squashed, c], [squashed, o, i, f, g]
    if mode == "gru":
        (r, z, n), (old_r, old_z, recalled) = _gates(given, 3), _gates(recurrent, 3)
        r, z = ops.sigmoid(r + old_r), ops.sigmoid(z + old_z)
        n = ops.tanh(n + r * recalled)
        return [n + z * (state[0] - n)], [recalled, r, z, n]
    return [(ops.tanh if mode == "rnn_tanh" else ops.relu)(given + recurrent)], []


def unstacked(data: Array) -> list[Array]:
    """The items along the first axis, of which there is at least one."""
    return [reshaped(part, data.shape[1:]) for part in divided(data, 0, (1,) * len(data))]


def stacked(parts: list[Array]) -> Array:
    """The inverse of ``unstacked``."""
    whole = parts[0] if len(parts) == 1 else ops._join(*parts, axis=0)
    return reshaped(whole, (len(parts), *parts[0].shape))


def as_rows(data: Array) -> Array:
    """``(time, batch, size)`` with its first two axes merged."""
    return reshaped(data, (data.shape[0] * data.shape[1], data.shape[2]))


def unrolled(
    mode: str,
    data: Array,
    weights: Weights,
    state: list[Array],
    reverse: bool,
    clip: Callable[[Array], Array] = lambda c: c,
    is_live: list[Array] | None = None,
) -> list[Turn]:
    """A layer's steps in the order that they run. A sequence keeps its state at the times when it is not live."""
    given = product(as_rows(data), weights.input, False, True, weights.input_bias)
    inputs, steps = divided(given, 0, data.shape[1:2] * len(data)), []
    for time in range(len(data))[:: -1 if reverse else 1]:
        recurrent = product(state[0], weights.recurrent, False, True, weights.recurrent_bias)
        after, gates = _advance(mode, inputs[time], recurrent, state, clip)
        if weights.projection is not None:
            after[0] = product(after[0], weights.projection, False, True)
        if is_live is not None:
            after = [ops._select(is_live[time], new, old) for new, old in zip(after, state, strict=True)]
        steps.append(Turn(time, state, after, gates))
        state = after
    return steps


def through_time(mode: str, steps: list[Turn], recurrent: Array, d_out: Array, d_state: list[Array]) -> Any:
    """For a layer without options, the gradients of each step's input sums, its recurrent sums and the first state."""
    heads, d_given, d_recurrent = unstacked(d_out), {}, {}
    for time, before, after, gates in reversed(steps):
        d_h = d_state[0] + heads[time]
        if mode == "lstm":
            d_o, d_c = lstm_output_slopes(d_h, d_state[1], *gates[:2])
            *slopes, d_c = lstm_cell_slopes(d_c, before[1], *gates[2:])
            d_given[time] = d_recurrent[time] = ops._join(*slopes, d_o, axis=1)
            d_state = [product(d_recurrent[time], recurrent), d_c]
        elif mode == "gru":
            d_r, d_z, d_n = gru_slopes(d_h, before[0], *gates)
            d_given[time] = ops._join(d_r, d_z, d_n, axis=1)
            d_recurrent[time] = ops._join(d_r, d_z, d_n * gates[1], axis=1)
            d_state = [product(d_recurrent[time], recurrent) + d_h * gates[2]]
        else:
            h = after[0]
            d_given[time] = d_recurrent[time] = d_h * (1 - h * h) if mode == "rnn_tanh" else ops._keep(d_h, h)
            d_state = [product(d_recurrent[time], recurrent)]
    return *(stacked([each[time] for time in range(len(steps))]) for each in (d_given, d_recurrent)), stacked(d_state)
