"""Cells on images, whose sums are convolutions."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

from gradloom import sym
from gradloom.engine.errors import BadValue
from gradloom.engine.launch import Shape
from gradloom.ops.core.spec import with_size
from gradloom.sym import Symbol

from .rnn_cell import Activation, GatedCell, GRUCell, LSTMCell, RNNCell, RNNParams

_LEAKY = functools.partial(sym.LeakyReLU, act_type="leaky", slope=0.2)


class BaseConvRNNCell(GatedCell):
    """``input_shape`` is that of one step's batch. The hidden state has ``num_hidden`` channels, and keeps its size."""

    _usual_prefix: ClassVar[str] = ""

    def __init__(
        self,
        input_shape: Shape,
        num_hidden: int,
        h2h_kernel: Shape = (3, 3),
        h2h_dilate: Shape = (1, 1),
        i2h_kernel: Shape = (3, 3),
        i2h_stride: Shape = (1, 1),
        i2h_pad: Shape = (1, 1),
        i2h_dilate: Shape = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Activation = _LEAKY,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        if not all(size % 2 for size in h2h_kernel):
            raise BadValue(f"the sizes of h2h_kernel must be odd, not {h2h_kernel}", type(self).__name__)
        inits = {"i2h_weight": i2h_weight_initializer, "h2h_weight": h2h_weight_initializer}
        inits |= {"i2h_bias": i2h_bias_initializer, "h2h_bias": h2h_bias_initializer}
        GatedCell.__init__(self, num_hidden, self._usual_prefix if prefix is None else prefix, params, **inits)
        self._activation, self._conv_layout, self._channel_axis = activation, conv_layout, conv_layout.index("C")
        h2h_pad = tuple(gap * (size - 1) // 2 for size, gap in zip(h2h_kernel, h2h_dilate, strict=True))
        common = {"num_filter": num_hidden * len(self._gate_names), "layout": conv_layout}
        self._i2h: dict[str, Any] = {
            "kernel": i2h_kernel,
            "stride": i2h_stride,
            "pad": i2h_pad,
            "dilate": i2h_dilate,
            **common,
        }
        self._h2h = {"kernel": h2h_kernel, "pad": h2h_pad, "dilate": h2h_dilate, **common}
        (sums,) = sym.Convolution(sym.var("data"), name="sums", **self._i2h).infer_shape(data=input_shape)[1]
        self._state_shape = (0, *with_size(sums, self._channel_axis, num_hidden)[1:])

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [{"shape": self._state_shape, "__layout__": self._conv_layout} for _ in range(self._state_count)]

    def _sums(self, inputs: Symbol, hidden: Symbol, name: str) -> tuple[Symbol, Symbol]:
        name = name.rstrip("_")
        return (
            sym.Convolution(inputs, self._iW, self._iB, name=f"{name}_i2h", **self._i2h),
            sym.Convolution(hidden, self._hW, self._hB, name=f"{name}_h2h", **self._h2h),
        )


class ConvRNNCell(BaseConvRNNCell, RNNCell):
    """``RNNCell`` on images."""

    _usual_prefix = "ConvRNN_"


class ConvLSTMCell(BaseConvRNNCell, LSTMCell):
    """``LSTMCell`` on images."""

    _usual_prefix = "ConvLSTM_"


class ConvGRUCell(BaseConvRNNCell, GRUCell):
    """``GRUCell`` on images."""

    _usual_prefix = "ConvGRU_"
