"""Layers that run over a whole sequence in one operator."""

import itertools
from collections.abc import Callable
from typing import Any

from gradloom import nd, sym
from gradloom.gluon._errors import Refused, check_choice
from gradloom.gluon._graph import last_size_follows
from gradloom.gluon._terms import in_mxnets_terms
from gradloom.gluon.block import HybridBlock
from gradloom.gluon.parameter import Parameter
from gradloom.ops.nn.rnn.cells import GATES

from ._sequences import is_merged, new_states, zero_states


class _RNNLayer(HybridBlock):
    """``layer(x)`` gives the outputs from states of zeros, and ``layer(x, states)`` the outputs and the last states.

    ``dropout`` applies between layers. With ``use_sequence_length``, the call takes each sample's length too.
    """

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        inits: dict[str, Any],
        dtype: Any,
        options: dict[str, Any],
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        check_choice("layout", layout, "TNC", "NTC")
        super().__init__(**kwargs)
        self._mode, self._hidden_size, self._num_layers, self._layout = mode, hidden_size, num_layers, layout
        self._dropout, self._dir, self._dtype = dropout, 1 + bool(bidirectional), dtype
        self._use_sequence_length, self._options = use_sequence_length, options
        self._output_size = options.get("projection_size") or hidden_size

        sums, self._paths = GATES[mode] * hidden_size, {}
        for layer, direction in itertools.product(range(num_layers), "lr"[: self._dir]):
            shapes = {
                "i2h_weight": (sums, self._dir * self._output_size if layer else input_size),
                "h2h_weight": (sums, self._output_size),
                "i2h_bias": (sums,),
                "h2h_bias": (sums,),
                "h2r_weight": (self._output_size, hidden_size),
            }
            for kind, init in inits.items():
                name = f"{direction}{layer}_{kind}"
                param = self.params.get(name, shape=shapes[kind], init=init, dtype=dtype, allow_deferred_init=True)
                setattr(self, name, param)
                self._paths[name] = f"_unfused.{layer}.{f'{direction}_cell.' if bidirectional else ''}{kind}"
        self._flat_order = sorted(self._paths, key=lambda name: name.endswith("bias"))

    def __repr__(self) -> str:
        parts = [
            f"{self._reg_params['l0_i2h_weight'].shape[1] or None} -> {self._hidden_size}, {self._layout}",
            self._num_layers > 1 and f"num_layers={self._num_layers}",
            self._dropout and f"dropout={self._dropout}",
            self._dir > 1 and "bidirectional",
        ]
        return f"{type(self).__name__}({', '.join(str(part) for part in parts if part)})"

    def _saved_params(self) -> dict[str, Parameter]:
        """MXNet's files have them where a stack of cells would."""
        return {self._paths.get(name, name): param for name, param in self._reg_params.items()}

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """The "shape", "__layout__" and "dtype" of the hidden state, and for an LSTM of the cell state."""
        sizes = (self._output_size, self._hidden_size) if self._mode == "lstm" else (self._output_size,)
        cells = self._num_layers * self._dir
        return [{"shape": (cells, batch_size, size), "__layout__": "LNC", "dtype": self._dtype} for size in sizes]

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any) -> list[Any]:
        """The first states, each made by ``func`` from its shape and ``kwargs``."""
        names = (f"{self.prefix}h0_{i}" for i in itertools.count())
        return new_states(self.state_info(batch_size), func, names.__next__, **kwargs)

    @in_mxnets_terms
    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        if (sequence_length is not None) != self._use_sequence_length:
            raise Refused("a layer takes sequence_length if, and only if, it was made with use_sequence_length=True")
        states = [states] if states is not None and is_merged(states) else states
        if sequence_length is not None:
            return super().__call__(inputs, states, sequence_length)
        return super().__call__(inputs) if states is None else super().__call__(inputs, states)

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any = None, sequence_length: Any = None, **params: Any
    ) -> Any:
        if F is sym:
            for direction in "lr"[: self._dir]:
                last_size_follows(self._reg_params[f"{direction}0_i2h_weight"], inputs)
        data = F.swapaxes(inputs, 0, 1) if self._layout == "NTC" else inputs
        first = zero_states(self.begin_state, data, 1) if states is None else states
        if len(first) != 1 + (self._mode == "lstm"):
            raise Refused(f"{self.name!r} has {len(self.state_info())} states, but was given {len(first)}")
        lengths = {} if sequence_length is None else {"sequence_length": sequence_length, "use_sequence_length": True}
        outputs, *last = F.RNN(
            data,
            F.concat(*[params[name].reshape((-1,)) for name in self._flat_order], dim=0),
            *first,
            state_size=self._hidden_size,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            mode=self._mode,
            p=self._dropout,
            state_outputs=True,
            **lengths,
            **self._options,
        )
        outputs = F.swapaxes(outputs, 0, 1) if self._layout == "NTC" else outputs
        return outputs if states is None else (outputs, last)


def _inits(*initializers: Any) -> dict[str, Any]:
    return dict(zip(("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"), initializers, strict=True))


class RNN(_RNNLayer):
    """Layers of ``h = activation(i2h(x) + h2h(h))``, with "relu" or "tanh"."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        check_choice("activation", activation, "relu", "tanh")
        inits = _inits(i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        mode = f"rnn_{activation}"
        super().__init__(
            mode, hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, dtype, {}, **kwargs
        )


class LSTM(_RNNLayer):
    """Layers of long short-term memory. They can project the hidden state, and clip the cell state at each step."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        inits = _inits(i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        inits |= {"h2r_weight": h2r_weight_initializer} if projection_size else {}
        options = {
            "projection_size": projection_size or None,
            "lstm_state_clip_min": state_clip_min,
            "lstm_state_clip_max": state_clip_max,
            "lstm_state_clip_nan": state_clip_nan,
        }
        super().__init__(
            "lstm", hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, dtype, options, **kwargs
        )


class GRU(_RNNLayer):
    """Layers of gated recurrent units."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        inits = _inits(i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(
            "gru", hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, dtype, {}, **kwargs
        )
