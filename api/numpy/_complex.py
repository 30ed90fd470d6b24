"""Elementwise functions of complex arrays. NumPy computes the transcendental ones, with its branch cuts."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import ops
from gradloom.ops.core.primitive import Primitive
from gradloom.ops.shape.movement import broadcast

from ._array import ndarray, stored, wrap_pairs
from ._conversion import from_parts, parts_of
from ._host import HostFunction, Rule

Function = Callable[..., ndarray]


def on_host(numpys: np.ufunc, rule: Rule | None = None) -> Callable[..., ndarray | list[ndarray]]:
    """NumPy's ufunc, for operands that have its dtypes."""
    primitive = HostFunction(numpys.__name__, numpys, rule)

    def compute(*operands: ndarray) -> ndarray | list[ndarray]:
        shape = np.broadcast_shapes(*[x.shape for x in operands])
        kinds = numpys.resolve_dtypes((*[x.dtype for x in operands], *[None] * numpys.nout))[numpys.nin :]
        results = primitive(*operands, results=[(shape, dtype) for dtype in kinds])
        return results if numpys.nout > 1 else results[0]

    return compute


def holomorphic(numpys: np.ufunc, *slopes: Function) -> Callable[..., ndarray | list[ndarray]]:
    """A function with a complex derivative for each operand, which takes the operands and then the result."""
    return on_host(numpys, lambda g, *values: [g * xp.conjugate(slope(*values)) for slope in slopes])


def by_parts(primitive: Primitive) -> Function:
    """A function that treats the two parts alike."""
    return lambda *operands: wrap_pairs(primitive.apply(list(map(stored, operands))))


def in_either(test: Callable[[], Function]) -> Function:
    """A test that holds if it does for the real parts or for the imaginary ones."""
    return lambda *operands: test()(*[z.real for z in operands]) | test()(*[z.imag for z in operands])


def multiply(a: ndarray, b: ndarray) -> ndarray:
    shape = (*np.broadcast_shapes(a.shape, b.shape), 2)
    return wrap_pairs(ops._complex_product(broadcast(stored(a), shape), broadcast(stored(b), shape), conjugates=False))


def conjugate(z: ndarray) -> ndarray:
    real, imag = parts_of(z)
    return from_parts(real, -imag)


def power_slopes() -> tuple[Function, Function]:
    """With a base of 0, the exponent has no gradient; and with an exponent of 0, the base has none."""
    return (
        lambda base, exponent, out: exponent * xp.where(exponent == 0, 1, base) ** (exponent - 1),
        lambda base, exponent, out: out * xp.log(xp.where(base == 0, 1, base)),
    )


def sign_rule(g: ndarray, z: ndarray, out: ndarray) -> ndarray:
    """Only a change across the direction turns it."""
    return 1j * out * (xp.conjugate(out) * g).imag / xp.where(z == 0, 1, abs(z))


def extreme(is_largest: bool, skips_nan: bool) -> Function:
    """Complex numbers are ordered by their real parts, and then by their imaginary ones."""

    def choose(a: ndarray, b: ndarray) -> ndarray:
        return xp.where((a >= b if is_largest else a <= b) | xp.isnan(b if skips_nan else a), a, b)

    return choose
