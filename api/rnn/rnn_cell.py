"""Cells: ``output, states = cell(input, states)`` gives the symbols of one step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from gradloom import initializer, nd, sym
from gradloom.gluon.rnn._sequences import arranged, as_steps
from gradloom.ops import NDArray
from gradloom.sym import Symbol

Weights = Mapping[str, NDArray]
Activation = str | Callable[..., Symbol]
Unrolled = tuple[Any, list[Symbol]]
GATE_NAMES = {"rnn_relu": ("",), "rnn_tanh": ("",), "lstm": ("_i", "_f", "_c", "_o"), "gru": ("_r", "_z", "_o")}


class RNNParams:
    """The variables of one or more cells, whose names begin with ``prefix``."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """The variable ``prefix + name``. A new one is made with the keywords."""
        name = self._prefix + name
        if name not in self._params:
            self._params[name] = sym.var(name, **kwargs)
        return self._params[name]


class BaseRNNCell:
    """A subclass defines ``state_info`` and ``__call__``. ``params`` is another cell's, to be shared."""

    _gate_names: Sequence[str] = ()

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self._params, self._modified = prefix, RNNParams(prefix) if params is None else params, False
        self._init_counter = self._counter = -1  # they number the symbols of states and of steps

    def reset(self) -> None:
        """Get ready for another graph."""
        self._init_counter = self._counter = -1

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        raise NotImplementedError(f"{type(self).__name__} cannot take a single step; use unroll")

    @property
    def params(self) -> RNNParams:
        return self._params

    @property
    def state_info(self) -> list[dict[str, Any]]:
        """The "shape" of each state, with 0 for the batch size, and its "__layout__"."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    @property
    def state_shape(self) -> list[tuple[int, ...]]:
        return [info["shape"] for info in self.state_info]

    def begin_state(self, func: Callable[..., Symbol] = sym.zeros, **kwargs: Any) -> list[Symbol]:
        """The first states, each made by ``func``, such as ``sym.Variable``, from its name, its info and ``kwargs``."""
        states = []
        for info in self.state_info:
            self._init_counter += 1
            states.append(func(name=f"{self._prefix}begin_state_{self._init_counter}", **kwargs | (info or {})))
        return states

    def _gates_of(self) -> dict[str, list[str]]:
        """The names of each parameter's gates."""
        kinds = itertools.product(("i2h", "h2h"), ("weight", "bias")) if self._gate_names else ()
        return {
            f"{self._prefix}{source}_{kind}": [f"{self._prefix}{source}{gate}_{kind}" for gate in self._gate_names]
            for source, kind in kinds
        }

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        """The arrays, with each gate of this cell's under a name of its own. Fused and single cells agree on those."""
        unpacked = dict(args)
        for name, gates in self._gates_of().items():
            whole = unpacked.pop(name)
            size = len(whole) // len(gates)
            unpacked |= {gate: whole[i * size : (i + 1) * size].copy() for i, gate in enumerate(gates)}
        return unpacked

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        """The inverse of ``unpack_weights``."""
        packed = dict(args)
        for name, gates in self._gates_of().items():
            packed[name] = nd.concat(*[packed.pop(gate) for gate in gates], dim=0)
        return packed

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Symbol] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Unrolled:
        """The outputs for a sequence, which is one symbol in ``layout`` or a list of steps, and the last states.

        ``merge_outputs`` asks for one symbol or for a list; ``None`` takes whichever is at hand.
        """
        self.reset()
        steps, outputs = as_steps(inputs, length, layout), []
        states = self.begin_state() if begin_state is None else list(begin_state)
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
        return arranged(outputs, length, layout, merge_outputs), states

    def _get_activation(self, inputs: Symbol, activation: Activation, **kwargs: Any) -> Symbol:
        if isinstance(activation, str):
            return sym.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs, **kwargs)


class GatedCell(BaseRNNCell):
    """A cell whose gates each have a sum over the input and a sum over the hidden state."""

    _state_count: ClassVar[int] = 1
    _activation: Activation = "tanh"
    _channel_axis = 1

    def __init__(self, num_hidden: int, prefix: str, params: RNNParams | None, **inits: Any) -> None:
        super().__init__(prefix, params)
        self._num_hidden = num_hidden
        self._iW, self._hW, self._iB, self._hB = (
            self.params.get(name, init=inits.get(name)) for name in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
        )

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [{"shape": (0, self._num_hidden), "__layout__": "NC"} for _ in range(self._state_count)]

    def _sums(self, inputs: Symbol, hidden: Symbol, name: str) -> tuple[Symbol, Symbol]:
        size = self._num_hidden * len(self._gate_names)
        return (
            sym.FullyConnected(inputs, self._iW, self._iB, num_hidden=size, name=f"{name}i2h"),
            sym.FullyConnected(hidden, self._hW, self._hB, num_hidden=size, name=f"{name}h2h"),
        )

    def _split(self, sums: Symbol, name: str) -> Symbol:
        return sym.SliceChannel(sums, num_outputs=len(self._gate_names), axis=self._channel_axis, name=name)

    def _next_step(self) -> str:
        """What begins the names of a new step's symbols."""
        self._counter += 1
        return f"{self._prefix}t{self._counter}_"


class RNNCell(GatedCell):
    """``h = activation(i2h(x) + h2h(h))``."""

    _gate_names = GATE_NAMES["rnn_tanh"]

    def __init__(
        self, num_hidden: int, activation: Activation = "tanh", prefix: str = "rnn_", params: RNNParams | None = None
    ) -> None:
        super().__init__(num_hidden, prefix, params)
        self._activation = activation

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        name = self._next_step()
        i2h, h2h = self._sums(inputs, states[0], name)
        hidden = self._get_activation(i2h + h2h, self._activation, name=f"{name}out")
        return hidden, [hidden]


class LSTMCell(GatedCell):
    """Long short-term memory, as in ``gluon.rnn.LSTMCell``. The forget gate's bias starts at ``forget_bias``."""

    _gate_names, _state_count = GATE_NAMES["lstm"], 2

    def __init__(
        self, num_hidden: int, prefix: str = "lstm_", params: RNNParams | None = None, forget_bias: float = 1.0
    ) -> None:
        super().__init__(num_hidden, prefix, params, i2h_bias=initializer.LSTMBias(forget_bias))

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        name = self._next_step()
        i2h, h2h = self._sums(inputs, states[0], name)
        pairs = zip("ifco", self._split(i2h + h2h, f"{name}slice"), strict=True)
        write, keep, candidate, show = (
            self._get_activation(sums, self._activation if gate == "c" else "sigmoid", name=name + gate)
            for gate, sums in pairs
        )
        cell = sym.elemwise_add(keep * states[1], write * candidate, name=f"{name}state")
        hidden = sym.elemwise_mul(show, self._get_activation(cell, self._activation), name=f"{name}out")
        return hidden, [hidden, cell]


class GRUCell(GatedCell):
    """A gated recurrent unit, as in ``gluon.rnn.GRUCell``."""

    _gate_names = GATE_NAMES["gru"]

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None) -> None:
        super().__init__(num_hidden, prefix, params)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        name = self._next_step()
        i2h, h2h = self._sums(inputs, states[0], f"{name}_")
        x_reset, x_update, x_new = self._split(i2h, f"{name}_i2h_slice")
        h_reset, h_update, h_new = self._split(h2h, f"{name}_h2h_slice")
        reset = self._get_activation(x_reset + h_reset, "sigmoid", name=f"{name}_r_act")
        update = self._get_activation(x_update + h_update, "sigmoid", name=f"{name}_z_act")
        new = self._get_activation(x_new + reset * h_new, self._activation, name=f"{name}_h_act")
        hidden = sym.elemwise_add((1 - update) * new, update * states[0], name=f"{name}out")
        return hidden, [hidden]
