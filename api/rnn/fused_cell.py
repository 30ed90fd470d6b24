"""Whole recurrent layers as one operator, with one flat array of parameters."""

from __future__ import annotations

import math
from typing import Any

from gradloom import initializer, nd, sym
from gradloom.gluon.rnn._sequences import arranged, is_merged, time_axis
from gradloom.ops import NDArray

from .compound_cells import BidirectionalCell, DropoutCell, SequentialRNNCell, States
from .rnn_cell import GATE_NAMES, BaseRNNCell, GRUCell, LSTMCell, RNNCell, RNNParams, Unrolled, Weights


class FusedRNNCell(BaseRNNCell):
    """Layers of ``mode``: "lstm", "gru", "rnn_tanh" or "rnn_relu". ``unroll`` gives states with ``get_next_state``."""

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._init = initializer.FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._num_hidden, self._num_layers, self._mode, self._bidirectional = (
            num_hidden,
            num_layers,
            mode,
            bidirectional,
        )
        self._dropout, self._get_next_state, self._gate_names = dropout, get_next_state, GATE_NAMES[mode]
        self._parameter = self.params.get("parameters", init=self._init)

    @property
    def state_info(self) -> list[dict[str, Any]]:
        shape = self._num_layers * (1 + self._bidirectional), 0, self._num_hidden
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(1 + (self._mode == "lstm"))]

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        unpacked, name, start = dict(args), str(self._parameter.name), 0
        flat = unpacked.pop(name)
        for piece, shape in self._init._pieces(name, flat.size):
            unpacked[self._prefix + piece] = flat[start : start + math.prod(shape)].reshape(shape).copy()
            start += math.prod(shape)
        return unpacked

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        packed, inputs = dict(args), args[f"{self._prefix}l0_i2h{self._gate_names[0]}_weight"].shape[1]
        pieces = [packed.pop(self._prefix + piece).reshape(-1) for piece, _ in self._init._pieces_for(inputs)]
        return packed | {str(self._parameter.name): nd.concat(*pieces, dim=0)}

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Unrolled:
        self.reset()
        is_batch_first = time_axis(layout) == 1
        data = inputs if is_merged(inputs) else arranged(inputs, length, "TNC", True)
        data = sym.swapaxes(data, 0, 1) if is_merged(inputs) and is_batch_first else data
        first_states = self.begin_state() if begin_state is None else begin_state
        outputs, *states = sym.RNN(
            data,
            self._parameter,
            **dict(zip(("state", "state_cell"), first_states, strict=False)),
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=self._bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            mode=self._mode,
            name=f"{self._prefix}rnn",
        )
        if states:
            outputs._set_attr(__layout__="LNC")  # the node's, and so the states'
        return arranged(
            sym.swapaxes(outputs, 0, 1) if is_batch_first else outputs, length, layout, merge_outputs
        ), states

    def _single(self, prefix: str) -> BaseRNNCell:
        if self._mode.startswith("rnn_"):
            return RNNCell(self._num_hidden, self._mode.removeprefix("rnn_"), prefix)
        return (LSTMCell if self._mode == "lstm" else GRUCell)(self._num_hidden, prefix)

    def unfuse(self) -> SequentialRNNCell:
        """The same layers as single cells. Their ``pack_weights`` takes what this one's ``unpack_weights`` gives."""
        stack = SequentialRNNCell()
        for layer in range(self._num_layers):
            if layer and self._dropout:
                stack.add(DropoutCell(self._dropout, f"{self._prefix}_dropout{layer - 1}_"))
            cell = self._single(f"{self._prefix}l{layer}_")
            if self._bidirectional:
                back = self._single(f"{self._prefix}r{layer}_")
                cell = BidirectionalCell(cell, back, output_prefix=f"{self._prefix}bi_l{layer}_")
            stack.add(cell)
        return stack
