"""Formulas, which are chains of scalar functions, and the pieces of source that loops are generated from.

Generated source holds only names of our own making. Functions reach it through its globals.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.compiler.builtin import Scalar
from gradloom.engine.launch import DType, compute_type
from gradloom.engine.scalar import real
from gradloom.engine.simd.instructions import rounding_to
from gradloom.ops.core import ops

from .layout import origin
from .underflow import has_long_chain, steady_product


class Operation(NamedTuple):
    """A scalar function of earlier values of a formula, which are numbered inputs first."""

    function: Callable[..., Any] | None  # None only converts its one operand
    operands: tuple[int, ...]
    dtype: DType  # it computes in this dtype's compute type
    result: DType  # and rounds to this one
    part: int | None = None  # which of the function's results it is, if that gives a tuple

    @staticmethod
    def conversion(operand: int, dtype: DType) -> "Operation":
        return Operation(None, (operand,), dtype, dtype)


class Formula(NamedTuple):
    """Operations on one element of each input. ``results`` are the numbers of some operations' values.

    Each value is rounded as if it were stored, so a formula gives the very bits of its operations run one by one.
    """

    arity: int
    operations: tuple[Operation, ...]
    results: tuple[int, ...]

    @staticmethod
    def identity(dtype: DType) -> "Formula":
        """The one input, in a dtype."""
        return Formula(1, (Operation.conversion(0, dtype),), (1,))

    @staticmethod
    def of(function: Callable[..., Any], dtype: DType) -> "Formula":
        """One scalar function of the inputs."""
        arity = function.__code__.co_argcount
        return Formula(arity, (Operation(function, tuple(range(arity)), dtype, dtype),), (arity,))

    @property
    def dtypes(self) -> list[DType]:
        """Those of the results."""
        return [self.operations[result - self.arity].result for result in self.results]

    @property
    def dtype(self) -> DType:
        """That of the first result."""
        return self.dtypes[0]

    @property
    def is_identity(self) -> bool:
        return self == Formula.identity(self.dtype)

    def lines(self) -> list[str]:
        """Statements that compute ``v<n>`` for each operation from the inputs ``v0``, ``v1``..., of any types."""
        lines: list[str] = []
        names: dict[tuple[int, DType], str] = {}  # the variable that holds a value in a compute type

        def converted(value: int, kind: DType) -> str:
            if (value, kind) not in names:
                names[value, kind] = f"v{value}_{kind.name}"
                lines.append(f"{names[value, kind]} = {kind.name}(v{value})")
            return names[value, kind]

        for number, (function, operands, dtype, result, part) in enumerate(self.operations, self.arity):
            if function is None and result.kind == "b":
                expression = f"v{operands[0]} != 0"
            else:
                arguments = ", ".join(converted(value, compute_type(dtype)) for value in operands)
                expression = arguments if function is None else f"f{number}({arguments})"
            if part is not None:  # the parts follow one another, and the function is called for the first
                lines += [f"t{number} = {expression}"] * (part == 0)
                expression = f"t{number - part}[{part}]"
            lines.append(f"v{number} = round_{result.name}({expression})")
            names[number, compute_type(result)] = f"v{number}"
        return lines

    def define(self, lines: Sequence[str], **scope: Any) -> Callable[..., None]:
        """The function named ``body`` in some source that uses ``lines``."""
        scope |= {"float32": np.float32, "float64": np.float64, "int64": np.int64, "uint64": np.uint64}
        scope |= {"real": real, "origin": origin, "__name__": __name__}
        numbered, product = list(enumerate(self.operations, self.arity)), (ops.broadcast_mul.function, np.float32)
        products = {number: each.operands for number, each in numbered if (each.function, each.dtype) == product}
        steadied = products if has_long_chain(products) else {}
        for number, (function, _, dtype, result, _) in numbered:
            function = steady_product if number in steadied else function
            scope[f"f{number}"] = function and Scalar(function, compute_type(dtype))
            scope[f"round_{result.name}"] = rounding_to(result)
        exec("\n".join(lines), scope)
        return scope["body"]


def indent(lines: Sequence[str], depth: int = 1) -> list[str]:
    """Source lines moved to the right."""
    return ["    " * depth + line for line in lines]


def stride_kind(stride: int) -> str:
    """How an operand moves in the innermost loop, which is all of its layout that specialises a kernel."""
    return {0: "fixed", 1: "next"}.get(stride, "strided")


def element(array: int, kind: str) -> str:
    """The expression for item ``i`` of the innermost loop, in array ``x<n>`` from ``at<n>`` on."""
    step = {"fixed": "", "next": " + i", "strided": f" + i * step{array}"}[kind]
    return f"x{array}[at{array}{step}]"
