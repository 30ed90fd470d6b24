"""Further cells."""

import functools
from typing import Any, ClassVar

import numpy as np

from gradloom.gluon._errors import Refused, check_choice
from gradloom.gluon.parameter import ParameterDict
from gradloom.gluon.rnn import BidirectionalCell, HybridRecurrentCell, ModifierCell, RecurrentCell


class VariationalDropoutCell(ModifierCell):
    """Dropout on a cell's inputs, first state and outputs, with masks that last until ``reset`` or ``unroll``."""

    def __init__(
        self, base_cell: RecurrentCell, drop_inputs: float = 0.0, drop_states: float = 0.0, drop_outputs: float = 0.0
    ) -> None:
        if isinstance(base_cell, BidirectionalCell):
            raise Refused("a BidirectionalCell takes no single steps; put the dropout around each of its cells")
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states, self.drop_outputs = drop_inputs, drop_states, drop_outputs
        self._masks: dict[Any, Any] = {}

    def _alias(self) -> str:
        return "vardrop"

    def reset(self) -> None:
        super().reset()
        self._masks = {}

    def hybridize(self, active: bool = True, *args: Any, **kwargs: Any) -> None:
        """Hybridize the base cell alone: a graph of one step could not remember the masks."""
        super().hybridize(active, *args, **kwargs)
        self._active = False

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        def dropped(role: str, rate: float, x: Any) -> Any:
            if rate and (role, F.__name__) not in self._masks:
                self._masks[role, F.__name__] = F.Dropout(F.ones_like(x), p=rate)
            return x * self._masks[role, F.__name__] if rate else x

        states = [dropped("states", self.drop_states, x) for x in states[:1]] + list(states[1:])
        output, states = self.base_cell(dropped("inputs", self.drop_inputs, inputs), states)
        return dropped("outputs", self.drop_outputs, output), states


def _lstm(F: Any, sums: Any, cell: Any, activation: Any, axis: int = 1) -> tuple[Any, Any]:
    """The hidden state and the cell."""
    write, keep, candidate, show = F.split(sums, num_outputs=4, axis=axis)
    cell = F.sigmoid(keep) * cell + F.sigmoid(write) * activation(candidate)
    return F.sigmoid(show) * activation(cell), cell


class LSTMPCell(HybridRecurrentCell):
    """An LSTM whose hidden state is projected to ``projection_size``."""

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._hidden_size, self._projection_size, sums = hidden_size, projection_size, 4 * hidden_size
        get = functools.partial(self.params.get, allow_deferred_init=True)
        self.i2h_weight = get("i2h_weight", shape=(sums, input_size), init=i2h_weight_initializer)
        self.h2h_weight = get("h2h_weight", shape=(sums, projection_size), init=h2h_weight_initializer)
        self.h2r_weight = get("h2r_weight", shape=(projection_size, hidden_size), init=h2r_weight_initializer)
        self.i2h_bias = get("i2h_bias", shape=(sums,), init=i2h_bias_initializer)
        self.h2h_bias = get("h2h_bias", shape=(sums,), init=h2h_bias_initializer)

    def _alias(self) -> str:
        return "lstmp"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return [
            {"shape": (batch_size, size), "__layout__": "NC"} for size in (self._projection_size, self._hidden_size)
        ]

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, **params: Any) -> Any:
        projection_size, hidden_size = self._projection_size, self._hidden_size
        i2h = F.FullyConnected(inputs, params["i2h_weight"], params["i2h_bias"], num_hidden=4 * hidden_size)
        h2h = F.FullyConnected(states[0], params["h2h_weight"], params["h2h_bias"], num_hidden=4 * hidden_size)
        hidden, cell = _lstm(F, i2h + h2h, states[1], F.tanh)
        name = f"t{self._counter}_out"
        output = F.FullyConnected(hidden, params["h2r_weight"], num_hidden=projection_size, no_bias=True, name=name)
        return output, [output, cell]


class _ConvCell(HybridRecurrentCell):
    """A cell whose sums are convolutions. ``input_shape`` is one sample's, and ``h2h_kernel`` must be odd."""

    _kind: ClassVar[str]
    _layouts: ClassVar[tuple[str, str]]

    def __init__(
        self,
        input_shape: Any,
        hidden_channels: int,
        i2h_kernel: Any,
        h2h_kernel: Any,
        i2h_pad: Any = 0,
        i2h_dilate: Any = 1,
        h2h_dilate: Any = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._layout, self._activation = conv_layout or self._layouts[0], activation
        check_choice("conv_layout", self._layout, *self._layouts)
        self._axis, filters = self._layout.index("C"), hidden_channels * {"rnn": 1, "gru": 3, "lstm": 4}[self._kind]
        given = i2h_kernel, i2h_pad, i2h_dilate, h2h_kernel, h2h_dilate
        kernel, pad, dilate, own_kernel, own_dilate = (np.broadcast_to(x, len(self._layout) - 2) for x in given)
        if not all(own_kernel % 2):
            raise Refused(f"h2h_kernel must be odd, not {h2h_kernel}")

        def with_channels(sizes: Any, channels: int) -> list[int]:
            return np.insert(sizes, self._axis - 1, channels).tolist()

        def options(*values: Any) -> dict[str, Any]:
            named = dict(zip(("kernel", "pad", "dilate"), (tuple(x.tolist()) for x in values), strict=True))
            return {**named, "num_filter": filters, "layout": self._layout}

        self._i2h = options(kernel, pad, dilate)
        self._h2h = options(own_kernel, own_dilate * (own_kernel // 2), own_dilate)
        sizes = np.delete(input_shape, self._axis - 1) + 2 * pad - dilate * (kernel - 1)
        self._state_shape = with_channels(sizes, hidden_channels)
        shapes = with_channels(kernel, input_shape[self._axis - 1]), with_channels(own_kernel, hidden_channels)
        self.i2h_weight = self.params.get("i2h_weight", shape=(filters, *shapes[0]), init=i2h_weight_initializer)
        self.h2h_weight = self.params.get("h2h_weight", shape=(filters, *shapes[1]), init=h2h_weight_initializer)
        self.i2h_bias = self.params.get("i2h_bias", shape=(filters,), init=i2h_bias_initializer)
        self.h2h_bias = self.params.get("h2h_bias", shape=(filters,), init=h2h_bias_initializer)

    def _alias(self) -> str:
        return f"conv_{self._kind}"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        count = 2 if self._kind == "lstm" else 1
        return [{"shape": (batch_size, *self._state_shape), "__layout__": self._layout} for _ in range(count)]

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, **params: Any) -> Any:
        i2h = F.Convolution(inputs, params["i2h_weight"], params["i2h_bias"], **self._i2h)
        h2h = F.Convolution(states[0], params["h2h_weight"], params["h2h_bias"], **self._h2h)
        activation = functools.partial(self._get_activation, F, activation=self._activation)
        if self._kind == "lstm":
            states = list(_lstm(F, i2h + h2h, states[1], activation, self._axis))
        elif self._kind == "gru":
            (x_reset, x_update, x_new), (h_reset, h_update, h_new) = (F.split(x, 3, self._axis) for x in (i2h, h2h))
            update, new = F.sigmoid(x_update + h_update), activation(x_new + F.sigmoid(x_reset + h_reset) * h_new)
            states = [(1 - update) * new + update * states[0]]
        else:
            states = [activation(i2h + h2h)]
        output = F.identity(states[0], name=f"t{self._counter}_out")
        return output, [output, *states[1:]]


def _conv_cells(space: str) -> list[type]:
    members = {"_layouts": (f"NC{space}", f"N{space}C"), "__doc__": _ConvCell.__doc__, "__module__": __name__}
    kinds = "rnn", "lstm", "gru"
    return [type(f"Conv{len(space)}D{kind.upper()}Cell", (_ConvCell,), {"_kind": kind, **members}) for kind in kinds]


Conv1DRNNCell, Conv1DLSTMCell, Conv1DGRUCell = _conv_cells("W")
Conv2DRNNCell, Conv2DLSTMCell, Conv2DGRUCell = _conv_cells("HW")
Conv3DRNNCell, Conv3DLSTMCell, Conv3DGRUCell = _conv_cells("DHW")
