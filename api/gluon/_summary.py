"""The table that ``Block.summary`` prints."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import gradloom as mx
from gradloom.ops.core.nesting import leaves_of

from ._errors import Refused
from ._parameter import Parameter
from ._parameter_dict import ParameterDict

_ROW, _WIDTH = "{:>20}  {:>42} {:>15}", 80


class Layer(Protocol):
    """What the table needs of a ``Block``, which imports this module."""

    @property
    def params(self) -> ParameterDict: ...

    def register_forward_hook(self, hook: Callable[..., Any]) -> Any: ...


def _shapes(value: Any) -> str:
    return ", ".join(str(getattr(leaf, "shape", leaf)) for leaf in leaves_of(value))


def _count(params: Any) -> int:
    return sum(param.data(param.list_ctx()[0]).size for param in params)


def summarise(net: Callable[..., object], blocks: Collection[Layer], inputs: Sequence[Any]) -> str:
    """Run a network, and describe each call of a layer."""
    if any(getattr(block, "_active", False) for block in blocks):
        raise Refused("a hybridized block's layers are not called one by one; call summary before hybridize")
    rows = [_ROW.format("Input", _shapes(inputs), 0)]
    used: list[Parameter] = []

    def note(block: Layer, args: Any, output: Any) -> None:
        if not any(isinstance(leaf, mx.sym.Symbol) for leaf in leaves_of(output)):  # as when shapes are inferred
            used.extend(block.params.values())
            label = f"{type(block).__name__}-{len(rows)}"
            rows.append(_ROW.format(label, _shapes(output), _count(block.params.values())))

    with contextlib.ExitStack() as hooks:
        for block in blocks:
            if not isinstance(block, mx.gluon.nn.Sequential | mx.gluon.nn.HybridSequential):
                hooks.enter_context(block.register_forward_hook(note))
        net(*inputs)

    total, unique = _count(used), _count(set(used))
    trainable = _count(param for param in used if param.grad_req != "null")
    lines = [
        "-" * _WIDTH,
        _ROW.format("Layer (type)", "Output Shape", "Param #"),
        "=" * _WIDTH,
        *rows,
        "=" * _WIDTH,
        "Parameters in forward computation graph, duplicate included",
        f"   Total params: {total}",
        f"   Trainable params: {trainable}",
        f"   Non-trainable params: {total - trainable}",
        f"Shared params in forward computation graph: {total - unique}",
        f"Unique parameters in model: {unique}",
        "-" * _WIDTH,
    ]
    return "\n".join(lines)
