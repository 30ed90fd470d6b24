"""Cells: ``output, states = cell(input, states)`` takes one step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from gradloom import nd
from gradloom.gluon._terms import Tensor
from gradloom.gluon.block import Block, HybridBlock
from gradloom.gluon.parameter import ParameterDict
from gradloom.ops.core.wrapper import takes_wrappers

from ._sequences import arranged, as_steps, masked, module_of, new_states, zero_states


class RecurrentCell(Block):
    """The base of the cells. A subclass defines ``state_info`` and ``forward``."""

    _children: dict[str, Any]

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._init_counter = self._counter = -1  # they number the symbols of states and of steps

    def reset(self) -> None:
        """Get ready for another sequence."""
        self._init_counter = self._counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> list[Any]:
        """The "shape" and "__layout__" of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any) -> list[Any]:
        """The first states, each made by ``func`` from its shape and ``kwargs``."""

        def next_name() -> str:
            self._init_counter += 1
            return f"{self.prefix}begin_state_{self._init_counter}"

        return new_states(self.state_info(batch_size), func, next_name, **kwargs)

    def _start(self, length: int, inputs: Any, begin_state: Any, layout: str) -> tuple[list[Any], list[Any]]:
        """The steps and the first states of a new sequence."""
        self.reset()
        steps = as_steps(inputs, length, layout)
        return steps, zero_states(self.begin_state, steps[0], 0) if begin_state is None else begin_state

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
        """The outputs for a sequence, which is one array in ``layout`` or a list of steps, and the last states.

        ``merge_outputs`` asks for one array or for a list; ``None`` takes whichever is at hand. With ``valid_length``,
        each sample's states are those at its own end, its later outputs are 0, and its later inputs have no effect.
        """
        steps, states = self._start(length, inputs, begin_state, layout)
        history: list[Sequence[Tensor]] = []
        outputs, F = [], module_of(steps)
        ends = None if valid_length is None else F.cast(valid_length, dtype="float32")
        for time, step in enumerate(steps):
            if time and ends is not None:
                # Past its end a sample computes on its first step's values. The result is dropped, but it must be
                # finite, or else the gradient would have 0 times NaN in it.
                is_live = ends >= time + 1
                step = F.where(is_live, step, steps[0])
                states = [F.where(is_live, *pair) for pair in zip(states, history[0], strict=True)]
            output, states = self(step, states)
            outputs.append(output)
            history.append(states)
        if valid_length is not None:
            stacks = [F.stack(*over_time) for over_time in zip(*history, strict=True)]
            states = [F.SequenceLast(stack, valid_length, use_sequence_length=True) for stack in stacks]
            outputs = masked(outputs, length, layout, valid_length)
        return arranged(outputs, length, layout, merge_outputs), states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """Apply an activation, given as a name or as a block."""
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs)

    def forward(self, inputs: Any, states: Any) -> Any:
        """The output and the new states."""
        self._counter += 1
        return super().forward(inputs, states)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that can be hybridized. A subclass defines ``state_info`` and ``hybrid_forward``."""


class _GatedCell(HybridRecurrentCell):
    """A cell whose gates each have a sum over the input and a sum over the hidden state."""

    _kind: ClassVar[str]
    _gates: ClassVar[int]
    _states: ClassVar[int] = 1

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._hidden_size, self._input_size, sums = hidden_size, input_size, self._gates * hidden_size
        get = functools.partial(self.params.get, allow_deferred_init=True)
        self.i2h_weight = get("i2h_weight", shape=(sums, input_size), init=i2h_weight_initializer)
        self.h2h_weight = get("h2h_weight", shape=(sums, hidden_size), init=h2h_weight_initializer)
        self.i2h_bias = get("i2h_bias", shape=(sums,), init=i2h_bias_initializer)
        self.h2h_bias = get("h2h_bias", shape=(sums,), init=h2h_bias_initializer)

    def _alias(self) -> str:
        return self._kind

    def __repr__(self) -> str:
        sums, inputs = self.i2h_weight.shape
        activation = f", {self._activation}" if isinstance(self, RNNCell) else ""
        return f"{type(self).__name__}({inputs or None} -> {sums}{activation})"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(self._states)]

    def _named(self, name: str) -> str:
        return f"t{self._counter}_{name}"

    def _sums(self, F: Any, name: str, x: Any, weight: Any, bias: Any) -> Any:
        return F.FullyConnected(x, weight, bias, num_hidden=self._gates * self._hidden_size, name=self._named(name))


class RNNCell(_GatedCell):
    """``h = activation(i2h(x) + h2h(h))``."""

    _kind, _gates = "rnn", 1

    def __init__(self, hidden_size: int, activation: Any = "tanh", *args: Any, **kwargs: Any) -> None:
        super().__init__(hidden_size, *args, **kwargs)
        self._activation = activation

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> Any:
        i2h = self._sums(F, "i2h", inputs, i2h_weight, i2h_bias)
        h2h = self._sums(F, "h2h", states[0], h2h_weight, h2h_bias)
        hidden = self._get_activation(F, i2h + h2h, self._activation, name=self._named("out"))
        return hidden, [hidden]


class LSTMCell(_GatedCell):
    """Long short-term memory. The gates are input, forget, cell and output; the states are hidden and cell."""

    _kind, _gates, _states = "lstm", 4, 2

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *inits, input_size, prefix, params)
        self._activation, self._recurrent_activation = activation, recurrent_activation

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> Any:
        i2h = self._sums(F, "i2h", inputs, i2h_weight, i2h_bias)
        h2h = self._sums(F, "h2h", states[0], h2h_weight, h2h_bias)
        i, f, c, o = F.split(i2h + h2h, num_outputs=4, name=self._named("slice"))
        write, keep, show = (self._get_activation(F, sums, self._recurrent_activation) for sums in (i, f, o))
        candidate = self._get_activation(F, c, self._activation)
        cell = F.elemwise_add(keep * states[1], write * candidate, name=self._named("state"))
        hidden = F.elemwise_mul(show, self._get_activation(F, cell, self._activation), name=self._named("out"))
        return hidden, [hidden, cell]


class GRUCell(_GatedCell):
    """A gated recurrent unit. The gates are reset, update and new; reset scales the new gate's ``h2h`` sum."""

    _kind, _gates = "gru", 3

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> Any:
        x_reset, x_update, x_new = F.split(self._sums(F, "i2h", inputs, i2h_weight, i2h_bias), num_outputs=3)
        h_reset, h_update, h_new = F.split(self._sums(F, "h2h", states[0], h2h_weight, h2h_bias), num_outputs=3)
        update = F.sigmoid(x_update + h_update, name=self._named("z_act"))
        reset = F.sigmoid(x_reset + h_reset, name=self._named("r_act"))
        new = F.tanh(x_new + reset * h_new, name=self._named("h_act"))
        hidden = F.elemwise_add((1 - update) * new, update * states[0], name=self._named("out"))
        return hidden, [hidden]
