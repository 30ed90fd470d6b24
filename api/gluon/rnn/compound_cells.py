"""Cells that stack, wrap or pair other cells."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gradloom import nd
from gradloom.gluon._errors import Refused
from gradloom.gluon.nn.basic_layers import Stack
from gradloom.gluon.parameter import ParameterDict
from gradloom.ops.core.wrapper import takes_wrappers

from ._sequences import arranged, is_merged, masked, module_of, reversed_steps
from .rnn_cell import HybridRecurrentCell, RecurrentCell


class _Compound(RecurrentCell):
    """Its states are those of its children, in one list."""

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return [info for cell in self._children.values() for info in cell.state_info(batch_size)]

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any) -> list[Any]:
        cells = self._children.values()
        return [state for cell in cells for state in cell.begin_state(batch_size=batch_size, func=func, **kwargs)]

    def _shares(self, states: Sequence[Any]) -> Iterator[tuple[Any, list[Any]]]:
        """Each child, with its own states."""
        if len(states) != len(self.state_info()):
            raise Refused(f"{type(self).__name__} has {len(self.state_info())} states, but was given {len(states)}")
        remaining = iter(states)
        return ((cell, [next(remaining) for _ in cell.state_info()]) for cell in self._children.values())


class _Stacked(Stack, _Compound):
    def _step(self, inputs: Any, states: Sequence[Any]) -> tuple[Any, list[Any]]:
        following = []
        for cell, own in self._shares(states):
            inputs, own = cell(inputs, own)
            following += own
        return inputs, following

    @takes_wrappers
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        sequence, states = self._start(length, inputs, begin_state, layout)
        last = []
        for cell, own in self._shares(states):
            sequence, own = cell.unroll(length, sequence, own, layout, None, valid_length)
            last += own
        return arranged(sequence, length, layout, merge_outputs), last


class SequentialRNNCell(_Stacked):
    """Cells on top of one another."""

    def forward(self, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class HybridSequentialRNNCell(_Stacked, HybridRecurrentCell):
    """Cells on top of one another, which can be hybridized."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class DropoutCell(HybridRecurrentCell):
    """Dropout as a cell, which has no states."""

    def __init__(
        self, rate: float, axes: Sequence[int] = (), prefix: str | None = None, params: ParameterDict | None = None
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        if self._rate:
            inputs = F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd")
        return inputs, states

    @takes_wrappers
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        sequence = arranged(inputs, length, layout, merge_outputs)
        if not is_merged(sequence):
            return super().unroll(length, sequence, begin_state, layout, merge_outputs, valid_length)
        self.reset()
        sequence = sequence if valid_length is None else masked(sequence, length, layout, valid_length)
        return self.hybrid_forward(module_of(sequence), sequence, [])


class ModifierCell(HybridRecurrentCell):
    """The base of cells that change what another cell does. They have its states and parameters."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell

    @property
    def params(self) -> ParameterDict:
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return self.base_cell.state_info(batch_size)

    def begin_state(self, *args: Any, **kwargs: Any) -> list[Any]:
        return self.base_cell.begin_state(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"


class ZoneoutCell(ModifierCell):
    """In training, each element of the output and of the states keeps its earlier value with some probability."""

    def __init__(self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        if isinstance(base_cell, BidirectionalCell):
            raise Refused("a BidirectionalCell takes no single steps; put a ZoneoutCell around each of its cells")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states
        self._prev_output: Any = None

    def _alias(self) -> str:
        return "zoneout"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out={self.zoneout_outputs}, p_state={self.zoneout_states}, {self.base_cell})"

    def reset(self) -> None:
        super().reset()
        self._prev_output = None

    def hybridize(self, active: bool = True, *args: Any, **kwargs: Any) -> None:
        """Hybridize the base cell alone: a graph of one step could not remember the earlier output."""
        super().hybridize(active, *args, **kwargs)
        self._active = False

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        def zoned(rate: float, new: Any, old: Any) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old) if rate else new

        output, following = self.base_cell(inputs, states)
        earlier = self._prev_output if type(self._prev_output) is type(output) else F.zeros_like(output)
        self._prev_output = output = zoned(self.zoneout_outputs, output, earlier)
        return output, [zoned(self.zoneout_states, new, old) for new, old in zip(following, states, strict=True)]


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs, name=f"t{self._counter}_fwd"), states

    @takes_wrappers
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        self.reset()
        outputs, states = self.base_cell.unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        inputs = inputs if valid_length is None else masked(inputs, length, layout, valid_length)
        inputs, add = arranged(inputs, length, layout, is_merged(outputs)), module_of(outputs).elemwise_add
        return add(outputs, inputs) if is_merged(outputs) else list(map(add, outputs, inputs)), states


class BidirectionalCell(_Compound, HybridRecurrentCell):
    """Unrolls one cell forwards and another backwards, and joins their outputs. It cannot take single steps."""

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self.l_cell, self.r_cell, self._output_prefix = l_cell, r_cell, output_prefix

    def __repr__(self) -> str:
        return f"{type(self).__name__}(forward={self.l_cell}, backward={self.r_cell})"

    def forward(self, inputs: Any, states: Any) -> Any:
        raise NotImplementedError("a BidirectionalCell cannot take a single step; use unroll")

    @takes_wrappers
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        steps, states = self._start(length, inputs, begin_state, layout)
        (_, l_states), (_, r_states) = self._shares(states)
        ahead, l_states = self.l_cell.unroll(length, steps, l_states, layout, merge_outputs, valid_length)
        backwards = reversed_steps(steps, valid_length)
        behind, r_states = self.r_cell.unroll(length, backwards, r_states, layout, False, valid_length)
        behind, concat = reversed_steps(behind, valid_length), module_of(steps).concat
        if is_merged(ahead):
            outputs = concat(ahead, arranged(behind, length, layout, True), dim=2, name=f"{self._output_prefix}out")
        else:
            pairs = enumerate(zip(ahead, behind, strict=True))
            outputs = [concat(*pair, dim=1, name=f"{self._output_prefix}t{i}") for i, pair in pairs]
        return outputs, l_states + r_states
