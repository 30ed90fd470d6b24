"""All that is known of an array but its values; and the checks on shapes and axes that operators share."""

from __future__ import annotations

import enum
import math
import operator
import weakref
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from gradloom.engine.devices import Context, current_context
from gradloom.engine.errors import BadAxis
from gradloom.engine.launch import DType, Shape, Slot


class Mask(enum.IntEnum):
    """How an array comes from a comparison. MXNet's give 0 and 1 as numbers, which as indices would pick rows."""

    NONE = 0
    PERHAPS = 1  # it was computed from one
    SURELY = 2  # it holds nothing but one's results


class Spec:
    """A shape, a dtype and a device. Equal specs are nearly always one object, which makes them quick keys."""

    __slots__ = ("__weakref__", "context", "dtype", "mask", "nbytes", "ndim", "shape", "size")
    _known: ClassVar[weakref.WeakValueDictionary[Any, Spec]] = weakref.WeakValueDictionary()

    shape: Shape
    dtype: DType
    context: Context
    mask: Mask
    size: int
    nbytes: int
    ndim: int

    def __new__(cls, shape: Shape, dtype: DType, context: Context, mask: Mask = Mask.NONE) -> Spec:
        spec = cls._known.get((shape, dtype, context, mask))
        if spec is None:
            spec = super().__new__(cls)
            spec.shape, spec.dtype, spec.context, spec.mask = tuple(map(int, shape)), np.dtype(dtype), context, mask
            spec.size, spec.ndim = math.prod(spec.shape), len(shape)
            spec.nbytes = spec.size * spec.dtype.itemsize
            cls._known[spec.shape, spec.dtype, context, mask] = spec
        return spec

    def like(self, shape: Iterable[int] | None = None, dtype: DType | None = None) -> Spec:
        """The spec of a new array on this device, with this shape and dtype unless others are given."""
        return Spec(self.shape if shape is None else tuple(shape), self.dtype if dtype is None else dtype, self.context)

    def as_mask(self, mask: Mask) -> Spec:
        """This spec with another origin."""
        return self if mask is self.mask else Spec(self.shape, self.dtype, self.context, mask)

    def slot(self) -> Slot:
        """A slot for such an array, in a region of its own."""
        return Slot.new(self.shape, self.dtype, self.context.is_gpu)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} on {self.context}"


def as_context(ctx: Context | None) -> Context:
    """A ``ctx`` argument, or the default."""
    if ctx is not None and not isinstance(ctx, Context):
        raise TypeError(f"ctx must be a Context such as cpu(), not {ctx!r}")
    return ctx or current_context()


def as_int(value: Any, what: str) -> int:
    """An argument that must be an integer."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {value!r}") from None


def as_ints(values: Any, what: str) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    if type(values) is int:
        return (values,)
    if type(values) is not tuple and (not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0):
        return (as_int(values, what),)
    return tuple([as_int(value, f"each item of {what}") for value in values])


def as_shape(shape: Any) -> Shape:
    """A ``shape`` argument."""
    sizes = as_ints(shape, "shape")
    if sizes and min(sizes) < 0:
        raise ValueError(f"shape {sizes} has a negative size")
    return sizes


def as_axis(axis: Any, ndim: int) -> int:
    """An axis, counted from the front."""
    if not -ndim <= as_int(axis, "axis") < ndim:
        raise BadAxis(f"axis {axis} is out of range for an array with {ndim} dimensions")
    return int(axis) % ndim


def as_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """One axis or several distinct ones, counted from the front and in the order given."""
    found = tuple([as_axis(axis, ndim) for axis in as_ints(axes, "axis")])
    if len(set(found)) < len(found):
        raise ValueError(f"axis {axes} names an axis twice")
    return found


def one_of(value: Any, what: str, *options: Any) -> Any:
    """An argument that must be one of some options."""
    if value not in options:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that NumPy's rules give."""
    ndim = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (ndim - len(shape)) + shape for shape in shapes), strict=True):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise ValueError(f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """A shape as three sizes: before an axis, along it, and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """A shape with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
