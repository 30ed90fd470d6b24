"""Cells that stack, wrap or pair other cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gradloom import sym
from gradloom.engine.errors import BadValue
from gradloom.gluon.rnn._sequences import arranged, as_steps, is_merged
from gradloom.ops import NDArray
from gradloom.sym import Symbol

from .rnn_cell import BaseRNNCell, RNNParams, Unrolled, Weights

States = Sequence[Symbol] | None


class _Compound(BaseRNNCell):
    """Its states and variables are those of its cells."""

    def __init__(self, params: RNNParams | None) -> None:
        super().__init__("", params)
        self._cells: list[BaseRNNCell] = []

    def _include(self, cell: BaseRNNCell) -> None:
        self._cells.append(cell)
        self.params._params.update(cell.params._params)

    def reset(self) -> None:
        super().reset()
        for cell in self._cells:
            cell.reset()

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Callable[..., Symbol] = sym.zeros, **kwargs: Any) -> list[Symbol]:
        return [state for cell in self._cells for state in cell.begin_state(func=func, **kwargs)]

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return dict(args)

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return dict(args)

    def _shares(self, states: States) -> Iterator[tuple[BaseRNNCell, list[Symbol]]]:
        """Each cell, with its own states."""
        states = self.begin_state() if states is None else states
        if len(states) != len(self.state_info):
            raise BadValue(f"it has {len(self.state_info)} states, but was given {len(states)}", type(self).__name__)
        remaining = iter(states)
        return ((cell, [next(remaining) for _ in cell.state_info]) for cell in self._cells)


class SequentialRNNCell(_Compound):
    """Cells on top of one another."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__(params)

    def add(self, cell: BaseRNNCell) -> None:
        """Put a cell on top."""
        self._include(cell)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        following = []
        for cell, own in self._shares(states):
            inputs, own = cell(inputs, own)
            following += own
        return inputs, following

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Unrolled:
        self.reset()
        last = []
        for cell, own in self._shares(begin_state):
            inputs, own = cell.unroll(length, inputs, own, layout, merge_outputs if cell is self._cells[-1] else None)
            last += own
        return inputs, last


class BidirectionalCell(_Compound):
    """Unrolls one cell forwards and another backwards, and joins their outputs. Its states are a list for each."""

    def __init__(
        self, l_cell: BaseRNNCell, r_cell: BaseRNNCell, params: RNNParams | None = None, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._include(l_cell)
        self._include(r_cell)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Any:
        self.reset()
        steps, ((l_cell, l_states), (r_cell, r_states)) = as_steps(inputs, length, layout), self._shares(begin_state)
        ahead, l_states = l_cell.unroll(length, steps, l_states, layout, merge_outputs)
        behind, r_states = r_cell.unroll(length, steps[::-1], r_states, layout, False)
        outputs: sym.Symbol | list[sym.Symbol]
        if is_merged(ahead):
            outputs = sym.concat(
                ahead, arranged(behind[::-1], length, layout, True), dim=2, name=f"{self._output_prefix}out"
            )
        else:
            pairs = enumerate(zip(ahead, behind[::-1], strict=True))
            outputs = [sym.concat(*pair, dim=1, name=f"{self._output_prefix}t{i}") for i, pair in pairs]
        return outputs, [l_states, r_states]


class DropoutCell(BaseRNNCell):
    """Dropout as a cell, which has no states."""

    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        self.dropout = dropout

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return []

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout else inputs, list(states)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Unrolled:
        sequence = arranged(inputs, length, layout, merge_outputs)
        return self(sequence, []) if is_merged(sequence) else super().unroll(length, sequence, [], layout, False)


class ModifierCell(_Compound):
    """The base of cells that change what another cell does. They have its states and variables."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__(base_cell.params)
        self.base_cell = base_cell
        self._include(base_cell)


class ZoneoutCell(ModifierCell):
    """In training, each element of the output and of the states keeps its earlier value with some probability."""

    def __init__(self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states
        self.prev_output: Symbol | None = None

    def reset(self) -> None:
        super().reset()
        self.prev_output = None

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        def zoned(rate: float, new: Symbol, old: Symbol) -> Symbol:
            return sym.where(sym.Dropout(sym.ones_like(new), p=rate), new, old) if rate else new

        output, following = self.base_cell(inputs, states)
        earlier = sym.zeros_like(output) if self.prev_output is None else self.prev_output
        self.prev_output = output = zoned(self.zoneout_outputs, output, earlier)
        return output, [zoned(self.zoneout_states, new, old) for new, old in zip(following, states, strict=True)]


def _plus_input(output: Symbol, inputs: Symbol) -> Symbol:
    return sym.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        output, following = self.base_cell(inputs, states)
        return _plus_input(output, inputs), following

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Unrolled:
        outputs, states = self.base_cell.unroll(length, inputs, begin_state, layout, merge_outputs)
        inputs = arranged(inputs, length, layout, is_merged(outputs))
        return _plus_input(outputs, inputs) if is_merged(outputs) else list(map(_plus_input, outputs, inputs)), states
