"""Whole recurrent networks as one operator."""

import math
from typing import Any, NamedTuple

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Call, Draw, ops
from gradloom.ops.core.spec import as_int, one_of
from gradloom.ops.families import composite
from gradloom.ops.indexing.selection import checked_indices
from gradloom.ops.nn.normalisation import widened
from gradloom.ops.shape.creation import filled, positions
from gradloom.ops.shape.movement import divided, reshaped

from .cells import GATES, Weights, stacked, unrolled, unstacked


class _Layout(NamedTuple):
    """The sizes of a network. A cell is one layer in one direction."""

    mode: str
    inputs: int
    units: int
    projected: int | None
    layers: int
    directions: int

    @property
    def outputs(self) -> int:
        return self.projected or self.units

    @property
    def cells(self) -> int:
        return self.layers * self.directions

    def shapes(self) -> list[Shape]:
        """Of the arrays in the flat parameters, in order."""
        sums, found = GATES[self.mode] * self.units, list[Shape]()
        for cell in range(self.cells):
            inputs = self.inputs if cell < self.directions else self.directions * self.outputs
            found += [(sums, inputs), (sums, self.outputs), *([(self.outputs, self.units)] if self.projected else [])]
        return found + [(sums,)] * (2 * self.cells)

    def weights(self, parameters: Array) -> list[Weights]:
        """Each cell's share of the flat parameters."""
        shapes, each = self.shapes(), 3 if self.projected else 2
        parts = list(map(reshaped, divided(parameters, 0, tuple(map(math.prod, shapes))), shapes))
        matrices = [parts[each * cell : each * (cell + 1)] for cell in range(self.cells)]
        biases = parts[each * self.cells :]
        return [Weights(a, b, biases[2 * i], biases[2 * i + 1], *rest) for i, (a, b, *rest) in enumerate(matrices)]

    def expected(self, batch: int) -> dict[str, Shape]:
        """The shapes of the operator's other inputs."""
        return {
            "parameters": (sum(map(math.prod, self.shapes())),),
            "state": (self.cells, batch, self.outputs),
            "state_cell": (self.cells, batch, self.units),
            "sequence_length": (batch,),
        }


def _layout(
    data: Shape, mode: Any, state_size: Any, num_layers: Any, bidirectional: bool, projection_size: Any
) -> _Layout:
    if len(data) != 3:
        raise ValueError(f"data must be (time, batch, inputs), not {data}")
    one_of(mode, "mode", *GATES)
    sizes = {"state_size": state_size, "num_layers": num_layers}
    for name, size in (sizes if projection_size is None else sizes | {"projection_size": projection_size}).items():
        if as_int(size, name) < 1:
            raise ValueError(f"{name} must be positive, not {size}")
    return _Layout(mode, data[2], state_size, projection_size, num_layers, 2 if bidirectional else 1)


def _other_shapes(
    data: Shape, mode: str, state_size: int, num_layers: int, bidirectional: bool, projection_size: int | None
) -> dict[str, Shape]:
    return _layout(data, mode, state_size, num_layers, bidirectional, projection_size).expected(data[1])


def _clipped(cell: Array, low: float | None, high: float | None, clip_nan: bool) -> Array:
    bound = high if low is None else low
    if clip_nan and bound is not None:
        cell = ops._select(cell == cell, cell, bound)
    cell = cell if low is None else ops.maximum(cell, low)
    return cell if high is None else ops.minimum(cell, high)


def _run_cell(
    mode: str, data: Array, weights: Weights, state: list[Array], reverse: bool, clip: Any, is_live: Array | None
) -> tuple[Array, list[Array]]:
    """One layer in one direction: its outputs and its last state."""
    if not len(data):
        return filled(data.spec.like((0, *state[0].shape))), state
    if not (data.context.is_gpu or clip or is_live is not None or weights.projection is not None):
        out, final, _, _ = ops._scan(data, *weights[:4], stacked(state), mode=mode, reverse=reverse)
        return out, unstacked(final)
    if is_live is not None:
        data = ops._keep(data, is_live)  # so that NaN in the padding stays out of the gradients
    live = None if is_live is None else unstacked(is_live)
    steps = unrolled(mode, data, weights, state, reverse, clip or (lambda cell: cell), live)
    out = stacked([step.after[0] for step in steps[:: -1 if reverse else 1]])
    return out if is_live is None else ops._keep(out, is_live), steps[-1].after


def _sample(draw: Draw) -> Call:
    mode, steps, batch, extra = draw.choice(*GATES), draw.size(3), draw.size(), draw.choice(*[None] * 3, *range(3))
    options: dict[str, Any] = {
        "mode": mode,
        "state_size": max(min(draw.length(), 20), 1),
        "num_layers": draw.choice(1, 2),
    }
    options |= {"bidirectional": draw.flag(), "projection_size": 2 if mode == "lstm" and extra == 0 else None}
    data = draw.array((steps, batch, draw.size()), -1, 1)
    shapes = _other_shapes(data.shape, **options)
    inputs = {name: draw.array(shapes[name], -0.5, 0.5) for name in list(shapes)[: 3 if mode == "lstm" else 2]}
    if mode == "lstm" and extra == 1:
        options |= {"lstm_state_clip_min": -0.2, "lstm_state_clip_max": 0.1}
    if extra == 2:
        options |= {"sequence_length": draw.indices((batch,), steps + 1), "use_sequence_length": True}
    return Call(data, **inputs, **options, state_outputs=draw.flag())


@composite(
    sample=_sample,
    outputs=lambda mode, state_outputs: 1 if not state_outputs else 3 if mode == "lstm" else 2,
    uses={
        "state_cell": lambda mode: mode == "lstm",
        "sequence_length": lambda use_sequence_length: use_sequence_length,
    },
    parameters=_other_shapes,
    draws=lambda training, p: training and p > 0,
)
def RNN(
    data: Array,
    parameters: Array,
    state: Array,
    state_cell: Array | None = None,
    sequence_length: Array | None = None,
    state_size: int | None = None,
    num_layers: int | None = None,
    bidirectional: bool = False,
    mode: str | None = None,
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> Any:
    """Layers of "lstm", "gru", "rnn_tanh" or "rnn_relu" cells, run over data of shape ``(time, batch, inputs)``.

    ``state``, and for an LSTM ``state_cell``, are ``(layers * directions, batch, size)``; ``state_outputs`` returns the
    last ones after the outputs. In training, the outputs of each layer but the last are dropped with probability ``p``.
    With ``use_sequence_length``, each sequence ends at its own length and its later outputs are 0.

    ``parameters`` is flat: for each layer and direction the input weights, the recurrent ones and any projection; then
    in the same order the input and recurrent biases. An LSTM's gates are input, forget, cell and output. A GRU's are
    reset, update and new, and the reset gate scales the new gate's recurrent term, bias included.

    An LSTM can project its output to ``projection_size`` values, and clip its cell state at every step. With
    ``lstm_state_clip_nan``, NaN becomes the lower bound.
    """
    layout = _layout(data.shape, mode, state_size, num_layers, bidirectional, projection_size)
    (steps, batch, _), bounds = data.shape, (lstm_state_clip_min, lstm_state_clip_max)
    if mode != "lstm" and (layout.projected or bounds != (None, None)):
        raise ValueError(f"only an LSTM has a projection or a cell state to clip, and mode is {mode!r}")
    if (
        lstm_state_clip_min is not None
        and lstm_state_clip_max is not None
        and lstm_state_clip_min > lstm_state_clip_max
    ):
        raise ValueError(f"the bounds of the cell state, {bounds}, are in the wrong order")
    if not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    if mode != "lstm" and sequence_length is None:  # by position, the lengths follow the last state
        sequence_length = state_cell
    given = {"parameters": parameters, "state": state} | ({"state_cell": state_cell} if mode == "lstm" else {})
    lengths = {"sequence_length": sequence_length} if use_sequence_length else {}
    arrays, expected = [], layout.expected(batch)
    for name, x in (given | lengths).items():
        if x is None or x.shape != expected[name]:
            found = None if x is None else x.shape
            raise ValueError(f"{name} must have shape {expected[name]} for data of shape {data.shape}, not {found}")
        if name in given and x.spec.dtype != data.spec.dtype:
            raise TypeError(f"{name} is {x.spec.dtype} but data is {data.spec.dtype}; convert one with astype")
        arrays.append(widened(x) if name in given else x)
    out, is_live = widened(data), None
    if use_sequence_length:
        ends = reshaped(checked_indices(arrays.pop(), steps + 1), (batch, 1))
        is_live = (positions((steps, 1, 1), data.context) < ends).astype(out.dtype)
    clip = None if bounds == (None, None) else lambda cell: _clipped(cell, *bounds, lstm_state_clip_nan)
    cells = zip(layout.weights(arrays[0]), zip(*map(unstacked, arrays[1:]), strict=True), strict=True)
    finals = []
    for layer in range(layout.layers):
        inputs, halves = ops.Dropout(out, p) if layer else out, []
        for reverse in (False, True)[: layout.directions]:
            weights, first = next(cells)
            half, final = _run_cell(layout.mode, inputs, weights, list(first), reverse, clip, is_live)
            halves.append(half)
            finals.append(final)
        out = ops._join(*halves, axis=2) if bidirectional else halves[0]
    results = [out, *(stacked(list(each)) for each in zip(*finals, strict=True) if state_outputs)]
    results = [x.astype(data.dtype, copy=False) for x in results]
    return results if state_outputs else results[0]
