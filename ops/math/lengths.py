"""Euclidean lengths that neither overflow nor vanish on the way, and the directions that are their gradients."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gradloom.engine import scalar
from gradloom.engine.compiler.builtin import Builtin, Target
from gradloom.engine.launch import DType, Launch, Shape, Slot
from gradloom.ops.codegen.loops import formula_launch
from gradloom.ops.core import NO_GRADIENT, Array, Spec, dtypes, ops
from gradloom.ops.core.batching import along_axes
from gradloom.ops.core.window import Window
from gradloom.ops.families import Fused, elementwise, kernel
from gradloom.ops.families.reducing import Reduction, kept_shape

from .reductions import unreduced


@Builtin
def unit_for_squares(target: Target) -> Callable[[float], float]:
    """From a length, the power of two that brings its squares into range, which is 1 if they were."""
    widest = np.finfo(target.real).maxexp
    small, up, down = (2.0 ** round(share * widest) for share in (-0.45, 0.7, -0.6))
    return lambda length: down if length == math.inf else up if length < small else 1.0


def _root(total: float, count: float) -> float:
    return scalar.sqrt(total)


def _add_square(total: float, x: float) -> float:
    return scalar.accumulate(total, x * x)


# The length of some segments' lengths is that of the whole.
_wide_length = Reduction(_add_square, 0, _root, NO_GRADIENT, unit_for_squares, ops._sum.combine, register=False)


@elementwise(grad=NO_GRADIENT)
def _with_floor(length: float, floor: float) -> float:
    """``hypot`` of two numbers that are not negative, in a form that vectorises."""
    larger, smaller = scalar.maximum(length, floor), scalar.minimum(length, floor)
    return larger * scalar.sqrt(1 + (smaller / larger) * (smaller / larger)) if smaller > 0 else larger


@elementwise(grad=NO_GRADIENT)
def _root_of_squares(squares: float, floor: float, unit: float) -> float:
    return scalar.sqrt(squares + floor * floor) * unit


def _lower_length(
    data: Slot, out: Slot, *, axes: tuple[int, ...], shape: Shape, dtype: DType, unit: float, floor: float
) -> Iterator[Launch]:
    """In float64, where the squares of narrower floats neither overflow nor vanish. Its own may need rescuing."""
    wide = dtypes.FLOAT64
    totals, values = out.temporary(*shape, dtype=wide), Window.over(data, data.shape)
    if data.dtype == wide:
        yield from _wide_length.reduce(ops.multiply.formula(wide), data.shape, [values, unit], axes, totals)
        yield formula_launch(_with_floor.formula(wide), [totals, floor * unit], [out])
    else:
        yield from ops._sum.reduce(ops.square.formula(wide), data.shape, [values], axes, totals)
        yield formula_launch(_root_of_squares.formula(wide), [totals, floor, unit], [out])


@elementwise(grad=(lambda g, size: g / size, lambda g, size, out: -g * out / size))
def _direction(part: float, size: float) -> float:
    """``part / size``, or 0 where the size is 0. It jumps there, so its own gradients are not finite.

    The gradient of a length is made of it, so that a second derivative at zero is NaN, and not a false 0.
    """
    return 0 if size == 0 else part / size


_along = Fused(lambda g, data, length: g * _direction(data, length))
_along_scaled = Fused(lambda g, data, length, factor: g * factor * _direction(data, length))


def _length_gradient(g: Array, data: Array, out: Array, axes: tuple[int, ...], unit: float) -> Array:
    g, length = (unreduced(x, data.shape, axes) for x in (g, out))
    arrays = g, ops.cast(data, out.dtype), length
    return ops.cast(_along(*arrays) if unit == 1 else _along_scaled(*arrays, unit * unit), data.dtype)


@kernel(_lower_length, grad=_length_gradient, takes_half=True, batch=along_axes)
def _euclidean_length(
    data: Spec, *, axes: tuple[int, ...], shape: Shape, dtype: DType, unit: float = 1.0, floor: float = 0.0
) -> Spec:
    """``unit * sqrt(sum(data ** 2) + floor ** 2)`` over sorted axes, seen in a shape."""
    return data.like(shape, dtype)


_over_length = Fused(lambda data, length, unit: data / length * unit)


def normalised(data: Array, axes: tuple[int, ...], floor: float) -> Array:
    """``data / sqrt(sum(data ** 2) + floor ** 2)``. The length is held at a scale at which it fits if the data does."""
    unit = 0.5 ** math.ceil(math.log(max(math.prod(data.shape[axis] for axis in axes), 1), 4))
    shape, dtype = kept_shape(data.shape, axes), data.spec.dtype
    return _over_length(
        data, _euclidean_length(data, axes=axes, shape=shape, dtype=dtype, unit=unit, floor=floor), unit
    )


def _lower_scaling(data: Slot, factor: Slot, out: Slot) -> Launch:
    return formula_launch(ops.multiply.formula(dtypes.FLOAT64), [data.flat, factor.flat], [out.flat])


@kernel(_lower_scaling, grad=NO_GRADIENT, any_dtype=["factor"], takes_half=True, writes_in_place=True)
def _rescaled(data: Spec, factor: Spec) -> Spec:
    """The data times one float64, which may be too small for the data's own dtype."""
    assert factor.size == 1
    return data
