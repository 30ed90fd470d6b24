"""PyTorch, for the checker."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from gradloom.engine.errors import Unsupported
from gradloom.interop._torch import can_vary, gradients

from .calls import Function, Values
from .dialects import Arrays, Dialect, Flat, Pullback


class TorchDialect(Dialect):
    name = "PyTorch's tensors"
    spelling = "torch.tensor({0}, dtype=torch.{1})"
    has_strides = has_complex = True

    @contextlib.contextmanager
    def scope(self, seed: int) -> Iterator[None]:
        earlier = torch.get_rng_state()
        torch.default_generator.manual_seed(seed)
        try:
            with torch.enable_grad():
                yield
        finally:
            torch.set_rng_state(earlier)

    def in_float64(self, function: Function) -> Function:
        return copy.deepcopy(function).double() if isinstance(function, torch.nn.Module) else function

    def owns(self, x: object) -> bool:
        return torch.is_tensor(x)

    def constant(self, values: Values) -> torch.Tensor:
        return torch.from_numpy(np.array(values, order="C"))

    def variable(self, values: Values) -> torch.Tensor:
        return self.constant(values).requires_grad_()

    def head(self, values: Values, is_strided: bool) -> torch.Tensor:
        return self.strided(self.constant(values)) if is_strided else self.constant(values)

    def values_of(self, x: torch.Tensor) -> Values:
        return np.array(x.numpy(force=True))

    def argument(self, x: torch.Tensor, is_complex: bool) -> torch.Tensor:
        return torch.complex(x[..., 0], x[..., 1]) if is_complex else x

    def strided(self, x: torch.Tensor) -> torch.Tensor:
        backwards = list(range(x.ndim))[::-1]
        return torch.stack([x.permute(backwards)] * 2, -1)[..., 0].permute(backwards)

    def as_real(self, y: torch.Tensor) -> torch.Tensor | None:
        return torch.stack([y.real, y.imag], -1) if y.is_complex() else y if can_vary(y) else None

    def is_connected(self, y: torch.Tensor) -> bool:
        return y.requires_grad

    def call(self, function: Flat, arrays: Arrays) -> list[Any]:
        return function(arrays)

    def pullback(self, function: Flat, arrays: Arrays, nests: bool, repeats: bool) -> Pullback:
        outputs = function(arrays)
        return Pullback(outputs, lambda heads: gradients(outputs, arrays, heads, nests))

    def vjp(self, function: Flat, arrays: Arrays, heads: Arrays) -> list[Any]:
        outputs, pull = torch.func.vjp(function, list(arrays))
        return [*outputs, *pull(list(heads))[0]]

    def jvp(self, function: Flat, arrays: Arrays, tangents: Arrays) -> list[Any]:
        with forward_ad.dual_level():
            outputs = map(forward_ad.unpack_dual, function(list(map(forward_ad.make_dual, arrays, tangents))))
            return [torch.zeros_like(y) if tangent is None else tangent for y, tangent in outputs]

    def vmap(self, function: Flat) -> Flat:
        return torch.func.vmap(function)

    def jit(self, function: Flat) -> Flat:
        raise Unsupported("torch.compile takes too long for a check")
