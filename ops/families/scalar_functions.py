"""The elementwise family: one scalar function, applied to arrays and numbers that broadcast together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from gradloom.engine.devices import cpu
from gradloom.engine.launch import DType
from gradloom.ops.codegen.formula import Formula, Operation
from gradloom.ops.core import dtypes
from gradloom.ops.core.array import Array
from gradloom.ops.core.batching import BatchRule
from gradloom.ops.core.gradient import Rules
from gradloom.ops.core.ndarray import NDArray
from gradloom.ops.core.op import Declaration
from gradloom.ops.core.operators import ops
from gradloom.ops.core.plan import Attributes, Operand
from gradloom.ops.core.sampling import Call, Draw, Real
from gradloom.ops.core.spec import Mask, Spec
from gradloom.ops.core.thread_state import for_real

from .fused import Fused, Pointwise


class ElementwiseDeclaration(Declaration, total=False):
    """What ``elementwise`` accepts."""

    grad: Rules | None
    batch: BatchRule  # only if its gradient is not that of each element alone
    integer: Callable[..., Any]  # replaces the function for integer dtypes
    domain: Real | Sequence[Real]  # where the tests draw each input from
    result: DType  # if it is not the inputs' dtype
    is_comparison: bool  # whether it gives only 0 and 1, and takes a number as an element of the arrays' dtype
    moves: bool  # whether it gives its input's elements unchanged


class Elementwise(Pointwise):
    """An operator that is one scalar function. Any operand may be a Python number."""

    def __init__(self, function: Callable[..., Any], **declared: Any) -> None:
        grad, domain = declared.pop("grad", None), declared.pop("domain", Real())
        self.integer, self.result = declared.pop("integer", function), declared.pop("result", None)
        self.parts: int = declared.pop("parts", 1)  # its results; several come in a tuple
        self.is_comparison = declared.pop("is_comparison", False)
        self.compares = self.is_comparison  # whether a comparison may decide its result
        self.keeps_mask = Mask.SURELY if declared.pop("moves", False) else Mask.PERHAPS
        rules = [grad] if callable(grad) and function.__code__.co_argcount == 1 else grad
        is_fusable = isinstance(rules, Sequence) and not hasattr(grad, "is_pointwise")
        fused = [rule and Fused(rule) for rule in rules] if is_fusable else None
        super().__init__(
            function, grad=rules, fused_grad=fused, **{"sample": self._sample, "keeps_digits": True, **declared}
        )
        self.domains = [domain] * len(self.inputs) if isinstance(domain, Real) else domain

    def apply_to_number(self, inputs: Sequence[Any], attributes: Attributes) -> Any:
        """On numbers alone it gives a number."""
        if not inputs or any(isinstance(x, Array) for x in inputs) or not isinstance(inputs[0], dtypes.REAL):
            return self.apply(inputs, attributes)
        with for_real():
            first = NDArray.from_values(np.array(inputs[0], dtypes.FLOAT64), cpu())
            result = self.apply((first, *inputs[1:]), attributes)
            return float(result) if self.parts == 1 else list(map(float, result))

    def infer(self, inputs: Sequence[Operand], attributes: Attributes) -> list[Spec]:
        specs = super().infer(inputs, attributes)
        if self._refuses_numbers(specs[0].dtype) and not all(isinstance(of, Spec) for of in inputs):
            raise TypeError("the result of a number and a bool array does not fit in bool; convert it with astype")
        return specs

    def _refuses_numbers(self, dtype: DType) -> bool:
        return dtype == dtypes.BOOL and self in (ops.broadcast_add, ops.broadcast_sub)

    def mask_of(self, inputs: Sequence[Operand], attributes: Attributes) -> Mask:
        if self.compares:
            return Mask.SURELY if self.is_comparison else Mask.PERHAPS
        return super().mask_of(inputs, attributes)

    def formula(self, dtype: DType, /, **attributes: Any) -> Formula:
        if self is ops.identity:
            return Formula.identity(dtype)
        arity, operations = len(self.inputs), []
        if self.is_comparison and dtype == dtypes.FLOAT16:  # other dtypes round a number by computing in them
            operations = [Operation.conversion(i, dtype) for i in range(arity)]
        operands = tuple(range(len(operations), len(operations) + arity))
        function = self.function if dtype.kind == "f" else self.integer
        first, result = arity + len(operations), dtype if self.result is None else self.result
        parts = range(self.parts) if self.parts > 1 else [None]
        operations += [Operation(function, operands, dtype, result, part) for part in parts]
        return Formula(arity, tuple(operations), tuple(range(first, first + self.parts)))

    def _sample(self, draw: Draw) -> Call:
        shape, count = draw.shape(), len(self.domains)
        whole, kind = draw.integer(0, count - 1), draw.choice("same", "broadcast", "number")
        kind = "same" if kind == "number" and self._refuses_numbers(draw.dtype) else kind
        operands: list[Any] = []
        for i, domain in enumerate(self.domains):
            if i != whole and kind == "number":
                sign = draw.choice(1, -1) if domain.is_mirrored and draw.dtype.kind in "if" else 1
                operands.append(sign * draw.number(domain.low, domain.high))
            else:
                own_shape = shape if i == whole or kind == "same" else draw.broadcastable(shape)
                operands.append(draw.operand(own_shape, domain))
        return Call(*operands)


def elementwise(**declared: Unpack[ElementwiseDeclaration]) -> Callable[[Callable[..., Any]], Elementwise]:
    """Declare an operator by its scalar function."""
    return lambda function: Elementwise(function, **declared)
