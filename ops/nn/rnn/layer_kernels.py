"""One recurrent layer in one direction, on the CPU.

All that does not depend on the previous step is a few large products. The recurrent weights are packed once for all
steps, gate by gate, and a step's gates are computed while its sums are in the cache.
"""

from collections.abc import Callable, Iterator
from typing import Any

from gradloom.engine.devices import cpu
from gradloom.engine.launch import LONGEST_CHUNK, Launch, Scratch, Shape, Slot, Update, Write
from gradloom.engine.scalar import sigmoid, tanh
from gradloom.engine.simd import gemm
from gradloom.ops.codegen.loops import convert_launch
from gradloom.ops.core import NO_GRADIENT, Array, Spec, ops
from gradloom.ops.families import kernel
from gradloom.ops.linalg.products import product
from gradloom.ops.shape.movement import reshaped, sliced

from .cells import (
    GATES,
    Weights,
    as_rows,
    gru_slopes,
    lstm_cell_slopes,
    lstm_output_slopes,
    stacked,
    through_time,
    unrolled,
    unstacked,
)

_DEPTH = 512  # of one pass over a panel
_MOST_ROWS = 48  # of the batch in one item
_CACHED_BYTES = 1 << 20  # of weights that a thread can go through at every step without waiting for memory
_SHARED_STEP = 10_000  # nanoseconds; threads that meet after every step gain nothing on a shorter one


# Each cell does ``count`` units of one sequence. Arrays with gates hold them ``size`` apart. ``memory`` is an LSTM's
# cell state, or the recurrent term of a GRU's new gate.


def _lstm(count: int, size: int, sums: Any, gates: Any, old_h: Any, old_memory: Any, h: Any, memory: Any) -> None:
    for gate in range(4):
        given, recurrent = gates[gate * size :], sums[gate * size :]
        if gate == 2:
            for u in range(count):
                given[u] = tanh(given[u] + recurrent[u])
        else:
            for u in range(count):
                given[u] = sigmoid(given[u] + recurrent[u])
    for u in range(count):
        c = gates[size + u] * old_memory[u] + gates[u] * gates[2 * size + u]
        memory[u], h[u] = c, gates[3 * size + u] * tanh(c)


def _gru(count: int, size: int, sums: Any, gates: Any, old_h: Any, old_memory: Any, h: Any, memory: Any) -> None:
    for gate in range(2):
        given, recurrent = gates[gate * size :], sums[gate * size :]
        for u in range(count):
            given[u] = sigmoid(given[u] + recurrent[u])
    for u in range(count):
        recalled = sums[2 * size + u]
        n = tanh(gates[2 * size + u] + gates[u] * recalled)
        gates[2 * size + u], memory[u], h[u] = n, recalled, n + gates[size + u] * (old_h[u] - n)


def _tanh(count: int, size: int, sums: Any, gates: Any, old_h: Any, old_memory: Any, h: Any, memory: Any) -> None:
    for u in range(count):
        gates[u] = h[u] = tanh(gates[u] + sums[u])


def _relu(count: int, size: int, sums: Any, gates: Any, old_h: Any, old_memory: Any, h: Any, memory: Any) -> None:
    for u in range(count):
        total = gates[u] + sums[u]
        gates[u] = h[u] = 0.0 if total <= 0.0 else total


# Backward, a cell writes the gradients of its sums. In ``d_h`` and ``d_c`` it leaves what goes round the product.
# The loops are short of arrays on purpose: checking every pair for overlap would cost more than the arithmetic.


def _lstm_back(count: int, size: int, gates: Any, old_h: Any, old_memory: Any, memory: Any, head: Any, d: Any) -> None:
    d_h, d_c, d_sums, _ = d
    for u in range(count):
        d_sums[3 * size + u], d_c[u] = lstm_output_slopes(
            d_h[u] + head[u], d_c[u], tanh(memory[u]), gates[3 * size + u]
        )
    for u in range(count):
        slopes = lstm_cell_slopes(d_c[u], old_memory[u], gates[u], gates[size + u], gates[2 * size + u])
        d_sums[u], d_sums[size + u], d_sums[2 * size + u], d_c[u] = slopes
    for u in range(count):
        d_h[u] = 0.0


def _gru_back(count: int, size: int, gates: Any, old_h: Any, old_memory: Any, memory: Any, head: Any, d: Any) -> None:
    d_h, _, d_sums, d_given = d
    for u in range(count):
        d_h[u] += head[u]
    for u in range(count):
        slopes = gru_slopes(d_h[u], old_h[u], memory[u], gates[u], gates[size + u], gates[2 * size + u])
        d_given[u], d_given[size + u], d_given[2 * size + u] = slopes
    for u in range(count):
        d_sums[u], d_sums[size + u] = d_given[u], d_given[size + u]
    for u in range(count):
        d_sums[2 * size + u] = d_given[2 * size + u] * gates[u]
        d_h[u] *= gates[size + u]


def _tanh_back(count: int, size: int, gates: Any, old_h: Any, old_memory: Any, memory: Any, head: Any, d: Any) -> None:
    d_h, _, d_sums, _ = d
    for u in range(count):
        d_sums[u], d_h[u] = (d_h[u] + head[u]) * (1.0 - gates[u] * gates[u]), 0.0


def _relu_back(count: int, size: int, gates: Any, old_h: Any, old_memory: Any, memory: Any, head: Any, d: Any) -> None:
    d_h, _, d_sums, _ = d
    for u in range(count):
        total = d_h[u] + head[u]
        d_sums[u], d_h[u] = total if gates[u] != 0.0 else 0.0, 0.0


_FORWARD = {"lstm": _lstm, "gru": _gru, "rnn_tanh": _tanh, "rnn_relu": _relu}
_BACKWARD = {"lstm": _lstm_back, "gru": _gru_back, "rnn_tanh": _tanh_back, "rnn_relu": _relu_back}


def _pack(start: int, stop: int, weight: Any, packed: Any, size: int, step: int, column: int) -> None:
    """An item is one panel of one gate's square matrix."""
    _, width = gemm.vector_sizes()
    for item in range(start, stop):
        panel, gate = item // packed.shape[1], item % packed.shape[1]
        source = weight[gate * size * size + panel * width * column :]
        gemm.pack(size, min(width, size - panel * width), source, step, column, packed[panel, gate])


def _packing(weight: Slot, transposed: bool) -> tuple[Slot, Launch]:
    size, width = weight.shape[1], gemm.panel_width(weight.dtype)
    packed = weight.temporary(-(-size // width), weight.shape[0] // size, size * width)
    arguments = weight.flat, Write(packed), size, *((1, size) if transposed else (size, 1))
    launch = Launch(_pack, *arguments, over=packed.shape[0] * packed.shape[1], cost=0.3 * size * width)
    return packed.reshape(packed.shape[0], weight.shape[0] * width), launch


def _multiply(
    rows: int,
    columns: int,
    depth: int,
    a: Any,
    a_row: int,
    panel: Any,
    addend: Any,
    addend_row: int,
    c: Any,
    c_row: int,
) -> None:
    """The product with one packed panel. Two tiles of 4 rows end it where one of 2 would wait for the panel."""
    _, width = gemm.vector_sizes()
    done = 0
    while done < rows:
        count = 4 if 6 < rows - done <= 8 else min(rows - done, gemm.ROWS)
        left, extra, out = a[done * a_row :], addend[done * addend_row :], c[done * c_row :]
        gemm.multiply_packed(count, columns, depth, left, a_row, 1, panel, width, 0, extra, addend_row, out, c_row)
        done += count


def _block_at(item: int, block: Shape, batch: int, size: int) -> tuple[int, int, int, int]:
    """An item's first sequence and how many it has, and the same for its units."""
    down = (batch + block[0] - 1) // block[0]
    row, unit = item % down * block[0], item // down * block[1]
    return row, min(block[0], batch - row), unit, min(block[1], size - unit)


def _sweep(body: Callable[..., None], *arguments: Any, steps: int, batch: int, weight: Slot) -> Iterator[Launch]:
    """Launch ``body(start, stop, first step, last step, block, *arguments)`` over all steps.

    Sequences are independent, so an item with all the units of some runs many steps on its own. Where that would
    leave threads idle or make each stream all of a large matrix, an item is a panel of units, and a launch one step.
    """
    size, width = weight.shape[1], gemm.panel_width(weight.dtype)
    row_cost = weight.size * gemm.flop_cost(weight.dtype) + weight.shape[0] * 0.5 + 20
    is_large = weight.nbytes > _CACHED_BYTES or batch < 2 * gemm.ROWS
    by_units = is_large and size > width and max(batch, gemm.ROWS) * row_cost > _SHARED_STEP
    groups = -(-batch // _MOST_ROWS) if by_units else 2 * -(-batch // (2 * _MOST_ROWS))
    rows = -(-batch // (2 * groups)) * 2
    block = rows, width if by_units else size
    cost = max(rows, gemm.ROWS) * row_cost * block[1] / size
    stride = 1 if by_units else max(int(LONGEST_CHUNK // cost), 1)
    arguments = tuple(Scratch((rows * weight.shape[0],), weight.dtype) if x is Scratch else x for x in arguments)
    for first in range(0, steps, stride):
        last, items = min(first + stride, steps), -(-batch // rows) * -(-size // block[1])
        yield Launch(body, first, last, block, *arguments, over=items, cost=cost * (last - first))


def _forward(
    start: int,
    stop: int,
    first: int,
    last: int,
    block: Shape,
    cell: Any,
    reverse: int,
    packed: Any,
    bias: Any,
    gates: Any,
    history: Any,
    out: Any,
    sums: Any,
) -> None:
    """``history`` is ``(time + 1, batch * size)`` for h, and then for the memory if the cell has one."""
    _, width = gemm.vector_sizes()
    steps, batch, size = out.shape
    wide, hs, memories = gates.shape[2], history[0], history[len(history) - 1]
    for item in range(start, stop):
        row, rows, unit, units = _block_at(item, block, batch, size)
        for step in range(first, last):
            time = steps - 1 - step if reverse else step
            old, new = time + reverse, time + 1 - reverse
            for u in range(unit, unit + units, width):
                for gate in range(wide // size):
                    at, panel = gate * size + u, packed[u // width][gate * size * width :]
                    left, columns = hs[old][row * size :], min(width, size - u)
                    _multiply(rows, columns, size, left, size, panel, bias[at:], 0, sums[at:], wide)
            for n in range(row, row + rows):
                at = n * size + unit
                h, y = hs[new][at:], out[time, n][unit:]
                cell(
                    units, size, sums[(n - row) * wide + unit :], gates[time, n][unit:],
                    hs[old][at:], memories[old][at:], h, memories[new][at:],
                )  # fmt: skip
                for u in range(units):
                    y[u] = h[u]


def _lower_forward(
    data: Slot,
    input_weight: Slot,
    weight: Slot,
    input_bias: Slot,
    bias: Slot,
    initial: Slot,
    *outputs: Slot,
    mode: str,
    reverse: bool,
) -> Iterator[Launch]:
    out, final, gates, history = outputs
    steps, batch, size = out.shape
    given = data.reshape(steps * batch, data.shape[2]), input_weight, input_bias
    specs = [Spec(x.shape, x.dtype, cpu()) for x in given]
    plan = ops._product.plan(specs, {"transpose_a": False, "transpose_b": True})
    yield from plan.launches(given, [gates.reshape(steps * batch, gates.shape[2])])
    packed, packing = _packing(weight, True)
    yield packing
    area, states = batch * size, range(initial.shape[0])
    for i in states:
        yield convert_launch(
            initial.part(i * area, area), history.part((i * (steps + 1) + steps * reverse) * area, area)
        )
    arguments = _FORWARD[mode], int(reverse), packed, bias, Update(gates), Update(history), Write(out), Scratch
    yield from _sweep(_forward, *arguments, steps=steps, batch=batch, weight=weight)
    for i in states:
        last = i * (steps + 1) + (0 if reverse else steps)
        yield convert_launch(history.part(last * area, area), final.part(i * area, area))


def _backward(
    start: int,
    stop: int,
    first: int,
    last: int,
    block: Shape,
    cell: Any,
    reverse: int,
    packed: Any,
    gates: Any,
    history: Any,
    heads: Any,
    d_state: Any,
    d_sums: Any,
    d_given: Any,
) -> None:
    """A step begins with the product that ends the one before, since that needs all units. So there is one more."""
    _, width = gemm.vector_sizes()
    steps, batch, size = heads.shape
    wide, hs, memories = gates.shape[2], history[0], history[len(history) - 1]
    d_h, d_c = d_state[0], d_state[len(d_state) - 1]
    for item in range(start, stop):
        row, rows, unit, units = _block_at(item, block, batch, size)
        for step in range(first, last):
            time = step if reverse else steps - 1 - step
            old, new = time + reverse, time + 1 - reverse
            for u in range(unit, unit + units if step else unit, width):
                for k in range(0, wide, _DEPTH):
                    left, panel = d_sums[new - reverse][row * wide + k :], packed[u // width][k * width :]
                    total, columns = d_h[row * size + u :], min(width, size - u)
                    _multiply(rows, columns, min(_DEPTH, wide - k), left, wide, panel, total, size, total, size)
            for n in range(row, row + rows if step < steps else row):
                at, gate_at = n * size + unit, n * wide + unit
                cell(
                    units, size, gates[time, n][unit:], hs[old][at:], memories[old][at:], memories[new][at:],
                    heads[time, n][unit:], (d_h[at:], d_c[at:], d_sums[time][gate_at:], d_given[time][gate_at:]),
                )  # fmt: skip


def _lower_backward(
    heads: Slot,
    d_final: Slot,
    weight: Slot,
    gates: Slot,
    history: Slot,
    *outputs: Slot,
    mode: str,
    reverse: bool,
    to_start: bool,
) -> Iterator[Launch]:
    d_state, (steps, batch, size) = outputs[0], heads.shape
    d_sums, d_given = (x.reshape(steps, batch * weight.shape[0]) for x in (outputs[1], outputs[-1]))
    packed, packing = _packing(weight, False)
    yield packing
    yield convert_launch(d_final, d_state)
    written = Update(d_state.reshape(d_state.shape[0], batch * size)), Write(d_sums), Write(d_given)
    arguments = _BACKWARD[mode], int(reverse), packed, gates, history, heads, *written
    yield from _sweep(_backward, *arguments, steps=steps + to_start, batch=batch, weight=weight)


@kernel(_lower_backward, grad=NO_GRADIENT)
def _scan_backward(
    heads: Spec, d_final: Spec, weight: Spec, gates: Spec, history: Spec, *, mode: str, reverse: bool, to_start: bool
) -> list[Spec]:
    """The gradients of the first state (with ``to_start``), of the recurrent sums, and of a GRU's input sums."""
    return [d_final, gates, gates][: 3 if mode == "gru" else 2]


def _input_gradients(
    d_given: Array, d_sums: Array, d_state: Array, old_h: Array, data: Array, input_weight: Array, wanted: Any
) -> Any:
    given, sums = as_rows(d_given), as_rows(d_sums)
    d_bias = ops.sum(sums, 0) if wanted[3] or wanted[4] else None
    return (
        reshaped(product(given, input_weight), data.shape) if wanted[0] else None,
        product(given, as_rows(data), True) if wanted[1] else None,
        product(sums, reshaped(old_h, (len(sums), d_state.shape[2])), True) if wanted[2] else None,
        d_bias if d_given is d_sums or not wanted[3] else ops.sum(given, 0),
        d_bias,
        d_state,
    )


def _fused_gradients(
    g0: Array,
    g1: Array,
    out2: Array,
    out3: Array,
    data: Array,
    input_weight: Array,
    weight: Array,
    mode: str,
    reverse: bool,
    wanted: Any,
) -> Any:
    d_state, *d_sums = _scan_backward(g0, g1, weight, out2, out3, mode=mode, reverse=reverse, to_start=wanted[5])
    old_h = sliced(sliced(out3, 0, 0, 1), 1, int(reverse), len(data) + reverse)
    return _input_gradients(d_sums[-1], d_sums[0], d_state, old_h, data, input_weight, wanted)


def _gradients(
    g0: Array,
    g1: Array,
    data: Array,
    input_weight: Array,
    weight: Array,
    input_bias: Array,
    bias: Array,
    initial: Array,
    mode: str,
    reverse: bool,
    wanted: Any,
) -> Any:
    steps = unrolled(mode, data, Weights(input_weight, weight, input_bias, bias), unstacked(initial), reverse)
    old_h = stacked([step.before[0] for step in steps[:: -1 if reverse else 1]])
    d_given, d_sums, d_state = through_time(mode, steps, weight, g0, unstacked(g1))
    return _input_gradients(d_given, d_sums, d_state, old_h, data, input_weight, wanted)


@kernel(_lower_forward, grad=_gradients, fused_grad=_fused_gradients)
def _scan(
    data: Spec,
    input_weight: Spec,
    weight: Spec,
    input_bias: Spec,
    bias: Spec,
    initial: Spec,
    *,
    mode: str,
    reverse: bool,
) -> list[Spec]:
    """The outputs and the last state, stacked as the first is; then gates and history, for the fused gradient alone."""
    (steps, batch, _), size = data.shape, weight.shape[1]
    gates, history = (steps, batch, GATES[mode] * size), (min(GATES[mode], 2), steps + 1, batch * size)
    return [data.like((steps, batch, size)), initial, data.like(gates), data.like(history)]
