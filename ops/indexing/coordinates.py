"""Operators on points, whose coordinates run along the first axis of an array."""

import math
from typing import Any

import numpy as np

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Call, Draw, Fixed, dtypes, ops
from gradloom.ops.core.spec import as_axis, as_ints, as_shape
from gradloom.ops.core.window import contiguous_strides
from gradloom.ops.families import composite
from gradloom.ops.shape.creation import filled, positions
from gradloom.ops.shape.movement import broadcast, reshaped, sliced

from .selection import checked_indices, indices_as, taken

_ENDLESS = 2**62  # elements in a shape whose first size is not given


def _flat_places(points: Array, shape: Shape, mode: str) -> Array:
    """The checked positions of points among the first axes of a shape."""
    if points.ndim < 2 or not 0 < len(points) <= len(shape):
        raise ValueError(f"indices of shape {points.shape} are not rows of coordinates in shape {shape}")
    places = checked_indices(sliced(points, 0, 0, 1), shape[0], mode)
    for axis in range(1, len(points)):
        places = places * shape[axis] + checked_indices(sliced(points, 0, axis, axis + 1), shape[axis], mode)
    return reshaped(places, points.shape[1:])


def _sample_points(draw: Draw, sizes: Shape, wraps: bool) -> Fixed:
    shape = draw.shape(1, 2)
    rows = [draw.indices(shape, size, -size * wraps).values for size in sizes]
    return Fixed(np.stack(rows).astype("float32"))


def _sample_gather(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape), _sample_points(draw, shape[: draw.integer(1, len(shape))], True))


@composite(dtypes=dtypes.ALL, sample=_sample_gather)
def gather_nd(data: Array, indices: Array) -> Array:
    """``data[indices[0], indices[1], ...]``. Negative indices count from the end."""
    places, rest = _flat_places(indices, data.shape, "negative"), data.shape[len(indices) :]
    return taken(reshaped(data, (math.prod(data.shape[: len(indices)]), *rest)), places, 0)


def _sample_scatter(draw: Draw) -> Call:
    whole, points = _sample_gather(draw).args
    return Call(draw.array(points.values.shape[1:] + whole.shape[len(points.values) :]), points, whole.shape)


@composite(dtypes=dtypes.ALL, sample=_sample_scatter)
def scatter_nd(data: Array, indices: Array, shape: Any) -> Array:
    """Zeros of a shape, with the data at ``[indices[0], indices[1], ...]``. Of repeated points, the last wins."""
    sizes = as_shape(shape)
    places = _flat_places(indices, sizes, "negative")
    leading, rest = sizes[: len(indices)], sizes[len(indices) :]
    if data.shape != places.shape + rest:
        raise ValueError(f"data must have shape {places.shape + rest} for these indices, not {data.shape}")
    return ops._put(filled(data.spec.like(sizes)), data, places, sizes=(1, math.prod(leading), math.prod(rest)))


def _bounded(shape: Any) -> Shape:
    sizes = as_ints(shape, "shape")
    if not sizes or sizes[0] != -1:
        return as_shape(sizes)
    return _ENDLESS // max(math.prod(as_shape(sizes[1:])), 1), *sizes[1:]


def _sample_ravel(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(_sample_points(draw, shape, False), shape)


@composite(sample=_sample_ravel)
def ravel_multi_index(data: Array, shape: Any) -> Array:
    """The flat position in a shape of each column of coordinates, in their dtype. The first size may be -1."""
    sizes = _bounded(shape)
    if data.shape[:1] != (len(sizes),):
        raise ValueError(f"data of shape {data.shape} must have one row for each axis of shape {shape}")
    return indices_as(_flat_places(data, sizes, "raise"), data.dtype, math.prod(sizes))


def _sample_unravel(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.indices(draw.shape(1, 2), math.prod(shape)), shape)


@composite(sample=_sample_unravel)
def unravel_index(data: Array, shape: Any) -> Array:
    """The coordinates of flat positions in a shape, along a new first axis. The first size may be -1."""
    sizes = _bounded(shape)
    places = checked_indices(data, math.prod(sizes))
    rows = [places / stride % size for size, stride in zip(sizes, contiguous_strides(sizes), strict=True)]
    return indices_as(ops.stack(*rows), data.dtype, max(sizes))


def _sample_index_array(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape), draw.choice(None, (draw.axis(len(shape)), 0)))


@composite(dtypes=dtypes.ALL, sample=_sample_index_array)
def contrib_index_array(data: Array, axes: Any = None) -> Array:
    """Each element's position along all axes or some, in a new last axis of int64."""
    chosen = range(data.ndim) if axes is None else [as_axis(axis, data.ndim) for axis in as_ints(axes, "axes")]
    lines = [positions((data.shape[axis], *[1] * (data.ndim - axis)), data.context) for axis in chosen]
    if not lines:
        return filled(data.spec.like((*data.shape, 0), dtypes.INT64))
    return ops._join(*(broadcast(line, (*data.shape, 1)) for line in lines), axis=data.ndim)
