"""Further layers."""

import math
from typing import Any, ClassVar

import numpy as np

from gradloom import context, nd
from gradloom.gluon._errors import Refused
from gradloom.gluon.block import Block, HybridBlock
from gradloom.gluon.nn import BatchNorm, HybridSequential, Sequential
from gradloom.gluon.parameter import ParameterDict


class Concurrent(Sequential):
    """Gives one input to each of its children, and joins their outputs along ``axis``."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def forward(self, x: Any) -> Any:
        return nd.concat(*(block(x) for block in self), dim=self.axis)


class HybridConcurrent(HybridSequential):
    """``Concurrent``, which can be hybridized."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.concat(*(block(x) for block in self), dim=self.axis)


class Identity(HybridBlock):
    """Gives its input."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SyncBatchNorm(BatchNorm):
    """``BatchNorm``, for one device. ``num_devices`` is by default the number of GPUs."""

    def __init__(self, in_channels: int = 0, num_devices: int | None = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(1, *args, in_channels=in_channels, **kwargs)  # type: ignore[misc]
        self._devices = num_devices or context.num_gpus() or 1

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        arrays = x, gamma, beta, running_mean, running_var
        return F.contrib.SyncBatchNorm(*arrays, ndev=self._devices, name="fwd", **self._kwargs)


class _PixelShuffle(HybridBlock):
    _axes: ClassVar[int]

    def __init__(self, factor: Any) -> None:
        super().__init__()
        self._factors = tuple(map(int, factor if np.ndim(factor) else [factor] * self._axes))
        if len(self._factors) != self._axes:
            raise Refused(f"factor must be one number or {self._axes}, not {factor!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._axes > 1 else self._factors[0]})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        axes, factors = self._axes, self._factors
        x = F.reshape(x, (0, -4, -1, math.prod(factors), -2))
        for done, factor in enumerate(factors[:-1]):
            x = F.reshape(x, (0, 0, *[0] * done, -4, factor, -1, -2))
        order = [axis for i in range(axes) for axis in (2 + axes + i, 2 + i)]
        return F.reshape(F.transpose(x, (0, 1, *order)), (0, 0, *[-3] * axes))


class PixelShuffle1D(_PixelShuffle):
    """Spreads each run of ``factor`` channels along the width, which grows by that factor."""

    _axes = 1


class PixelShuffle2D(_PixelShuffle):
    """Spreads runs of channels over blocks of pixels. ``factor`` is the blocks' size, or their height and width."""

    _axes = 2


class PixelShuffle3D(_PixelShuffle):
    """``PixelShuffle2D`` for volumes."""

    _axes = 3


class SparseEmbedding(Block):
    """``Embedding`` with a row-sparse weight and gradient. It cannot be hybridized; ``sparse_grad=True`` can."""

    def __init__(
        self, input_dim: int, output_dim: int, dtype: Any = "float32", weight_initializer: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        storage = {"stype": "row_sparse", "grad_stype": "row_sparse"}
        self.weight = self.params.get(
            "weight", shape=(input_dim, output_dim), init=weight_initializer, dtype=dtype, **storage
        )

    def forward(self, x: Any) -> Any:
        return nd.Embedding(x, self.weight.row_sparse_data(x), sparse_grad=True)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.weight.shape[0]} -> {self.weight.shape[1]}, {np.dtype(self.weight.dtype)})"
