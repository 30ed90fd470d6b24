"""Formulas, which are chains of scalar functions, and the pieces of source that loops are generated from.

Generated source holds only names of our own making. Functions reach it through its globals.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradloom.engine.kernels.builtin import Scalar
from gradloom.engine.launch import DType
from gradloom.engine.scalar import real

from .layout import origin


class Step(NamedTuple):
    """A scalar function of earlier values, which are numbered inputs first."""

    function: Callable[..., Any]
    operands: tuple[int, ...]


class Formula(NamedTuple):
    """Steps in one dtype. Inputs are converted to it, and results to the dtype of wherever they are stored."""

    dtype: DType
    arity: int
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @staticmethod
    def identity(dtype: DType) -> "Formula":
        return Formula(dtype, 1, (), (0,))

    def lines(self) -> list[str]:
        """Statements that compute ``v<n>`` for each step from the inputs ``v0``, ``v1``..."""
        calls = [f"f{i}({', '.join(f'v{n}' for n in step.operands)})" for i, step in enumerate(self.steps)]
        # Integers are computed in 64 bits, and wrap to their own size after each step.
        wrap = "real({})" if self.dtype.kind == "f" else "real(stored({}))"
        return [f"v{self.arity + i} = {wrap.format(call)}" for i, call in enumerate(calls)]

    def define(self, lines: Sequence[str], **scope: Any) -> Callable[..., None]:
        """The function named ``body`` in some source that uses ``lines``."""
        scope |= {f"f{i}": Scalar(step.function) for i, step in enumerate(self.steps)}
        scope |= {"real": real, "origin": origin, "stored": self.dtype.type, "__name__": __name__}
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
