"""Containers, and the simplest layers."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradloom import nd, sym
from gradloom.gluon._errors import Refused
from gradloom.gluon.block import Block, HybridBlock

from .activations import Activation


class Stack(Block):
    """A block whose children are numbered."""

    def add(self, *blocks: Block) -> None:
        """Put blocks at the end."""
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._children.values())

    def __getitem__(self, key: int | slice) -> Any:
        chosen = list(self._children.values())[key]
        if not isinstance(chosen, list):
            return chosen
        part = type(self)(prefix=self._prefix)
        part.add(*chosen)
        return part


class Sequential(Stack):
    """Runs its children one after another."""

    def forward(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        if active and self._children and all(isinstance(child, HybridBlock) for child in self):
            message = (
                f"all children of {self.prefix!r} are HybridBlocks; a HybridSequential would run them as one graph"
            )
            warnings.warn(message, stacklevel=2)
        super().hybridize(active, **kwargs)


class HybridSequential(Stack, HybridBlock):
    """Runs its children one after another, and can be hybridized."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


class Dense(HybridBlock):
    """``activation(x @ weight.T + bias)``, over all axes but the first, or without ``flatten`` over the last alone."""

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._in_units, self._flatten = units, in_units, flatten
        common = {"dtype": dtype, "allow_deferred_init": True}
        self.weight = self.params.get("weight", shape=(units, in_units), init=weight_initializer, **common)
        self.bias = self.params.get("bias", shape=(units,), init=bias_initializer, **common) if use_bias else None
        with self.name_scope():
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = F.FullyConnected(
            x, weight, bias, num_hidden=self._units, no_bias=bias is None, flatten=self._flatten, name="fwd"
        )
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.weight.shape[1] or None} -> {self._units}, {self.act or 'linear'})"


class Dropout(HybridBlock):
    """In training, zeroes a share ``rate`` of the elements and scales up the rest. ``axes`` share one draw."""

    def __init__(self, rate: float, axes: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd") if self._rate else F.identity(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"


class Embedding(HybridBlock):
    """A learned vector of ``output_dim`` elements for each id below ``input_dim``.

    With ``sparse_grad`` its gradient is row-sparse, so a step costs the rows that were read.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._input_dim, self._output_dim, self._sparse_grad = input_dim, output_dim, sparse_grad
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            init=weight_initializer,
            dtype=dtype,
            allow_deferred_init=True,
            grad_stype="row_sparse" if sparse_grad else "default",
        )

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        sizes = {"input_dim": self._input_dim, "output_dim": self._output_dim}
        options = {"dtype": np.dtype(self.weight.dtype).name} | ({"sparse_grad": True} if self._sparse_grad else {})
        return F.Embedding(x, weight, name="fwd", **sizes, **options)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._input_dim} -> {self._output_dim}, {np.dtype(self.weight.dtype)})"


class Flatten(HybridBlock):
    """Merges all axes but the first."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)

    def __repr__(self) -> str:
        return type(self).__name__


def _name_of(function: Any, *modules: Any) -> str:
    if callable(function):
        return getattr(function, "__name__", type(function).__name__)
    if not isinstance(function, str) or not all(hasattr(module, function) for module in modules):
        raise Refused(f"{function!r} is neither a function nor the name of an operator")
    return function


class Lambda(Block):
    """A function of arrays, or the name of one in ``nd``, as a block."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._func_name, self._function = _name_of(function, nd), function

    def forward(self, *args: Any) -> Any:
        return getattr(nd, self._function)(*args) if isinstance(self._function, str) else self._function(*args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"


class HybridLambda(HybridBlock):
    """A function of ``F`` and the inputs, or the name of an operator, as a block that can be hybridized."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._func_name, self._function = _name_of(function, nd, sym), function

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return getattr(F, self._function)(*args) if isinstance(self._function, str) else self._function(F, *args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"
