"""Operators on the bits of integers."""

from gradloom.ops.core import NO_GRADIENT, dtypes
from gradloom.ops.families import elementwise

_on_bits = elementwise(grad=NO_GRADIENT, dtypes=(*dtypes.INTEGERS, dtypes.BOOL))


@_on_bits
def _bitwise_and(lhs: int, rhs: int) -> int:
    return lhs & rhs


@_on_bits
def _bitwise_or(lhs: int, rhs: int) -> int:
    return lhs | rhs


@_on_bits
def _bitwise_xor(lhs: int, rhs: int) -> int:
    return lhs ^ rhs


@_on_bits
def _bitwise_not(data: int) -> int:
    return ~data


@_on_bits
def _left_shift(data: int, places: int) -> int:
    return data << (places & 63) if 0 <= places < 64 else 0


@_on_bits
def _right_shift(data: int, places: int) -> int:
    return data >> (places & 63) if 0 <= places < 64 else data >> 63 >> 1
