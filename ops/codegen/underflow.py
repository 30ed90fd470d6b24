"""Long chains of float32 products, such as a gradient through many steps, tend to pass through the subnormals.

Intel's processors take fifty times as long over each such product. In float64 it is exact and never subnormal, so
rounding that gives the very same bits, in about twice the usual time.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradloom.engine.compiler import host
from gradloom.engine.compiler.builtin import Builtin, Target

_LONG_CHAIN = 8


@Builtin
def _widened_product(target: Target) -> Any:
    if target.device != "cpu" or host.is_arm() or host.processor()[0].startswith("znver"):
        return operator.mul
    return lambda a, b: np.float32((np.float64(a) * 2.0) * (np.float64(b) * 0.5))  # or LLVM would narrow it again


def steady_product(lhs: float, rhs: float) -> float:
    """``lhs * rhs`` in float32, in a time that does not depend on them."""
    return _widened_product(lhs, rhs)


def has_long_chain(products: Mapping[int, Sequence[int]]) -> bool:
    """``products`` are the operands of each of a formula's products, by the number of its value."""
    lengths: dict[int, int] = {}
    for number, operands in products.items():
        lengths[number] = 1 + max(lengths.get(operand, 0) for operand in operands)
    return max(lengths.values(), default=0) >= _LONG_CHAIN
