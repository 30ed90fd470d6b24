"""Operators that join arrays, or cut one into several."""

import itertools
from typing import Any

import numpy as np

from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, Call, Draw, dtypes, ops
from gradloom.ops.core.spec import as_axis, as_int, as_ints, with_size
from gradloom.ops.families import composite

from .movement import divided
from .shaping import check_count, check_same_shape, expand_dims, squeeze


def _sample_concat(draw: Draw) -> Call:
    shape = list(draw.shape())
    axis, parts = draw.axis(len(shape)), []
    for _ in range(draw.integer(1, 3)):
        shape[axis] = draw.size()
        parts.append(draw.array(tuple(shape)))
    return Call(*parts, dim=axis)


@composite(dtypes=dtypes.ALL, sample=_sample_concat, aliases=["Concat"])
def concat(*data: Array, dim: int = 1, num_args: int | None = None) -> Array:
    """The arrays joined along an existing axis."""
    check_count(data, num_args)
    return ops._join(*data, axis=as_axis(dim, data[0].ndim))


def _sample_concatenate(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array((draw.integer(1, 3), *shape)), draw.axis(len(shape)))


@composite(dtypes=dtypes.ALL, sample=_sample_concatenate, views=True)
def concatenate(arrays: Any, axis: int = 0, always_copy: bool = True) -> Array:
    """A list of arrays joined along an existing axis. Without ``always_copy``, a lone array is returned itself."""
    parts = list(arrays)
    if not all(isinstance(part, Array) for part in parts):
        raise TypeError("arrays must be a list of NDArrays")
    return parts[0] if len(parts) == 1 and not always_copy else concat(*parts, dim=axis)


def _sample_stack(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(*(draw.array(shape) for _ in range(draw.integer(1, 3))), axis=draw.axis(len(shape) + 1))


@composite(dtypes=dtypes.ALL, sample=_sample_stack)
def stack(*data: Array, axis: int = 0, num_args: int | None = None) -> Array:
    """Arrays of one shape joined along a new axis."""
    check_count(data, num_args)
    check_same_shape(*data)
    return concat(*(expand_dims(x, axis) for x in data), dim=axis)


def _parts(data: Array, axis: int, sizes: Shape, squeeze_axis: bool) -> Any:
    if squeeze_axis and set(sizes) != {1}:
        raise ValueError(f"squeeze_axis needs parts of size 1, not {sizes}")
    parts = [squeeze(part, axis) if squeeze_axis else part for part in divided(data, axis, sizes)]
    return parts if len(parts) > 1 else parts[0]


def _sample_split(draw: Draw) -> Call:
    shape, count, each = draw.shape(), draw.integer(1, 3), draw.size(2)
    axis = draw.axis(len(shape))
    return Call(draw.array(with_size(shape, axis % len(shape), count * each)), count, axis, each == 1 and draw.flag())


@composite(
    dtypes=dtypes.ALL,
    sample=_sample_split,
    method=True,
    aliases=["SliceChannel"],
    outputs=lambda num_outputs: num_outputs,
)
def split(data: Array, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> Any:
    """A list of equal parts along an axis, or the array if there is one part. ``squeeze_axis`` drops that axis."""
    axis, count = as_axis(axis, data.ndim), as_int(num_outputs, "num_outputs")
    if count < 1 or data.shape[axis] % count:
        raise ValueError(f"axis {axis} of shape {data.shape} cannot be cut into {count} equal parts")
    return _parts(data, axis, (data.shape[axis] // count,) * count, squeeze_axis)


def _sample_split_v2(draw: Draw) -> Call:
    if draw.flag():
        return _sample_split(draw)
    shape = draw.shape()
    axis = draw.axis(len(shape))
    return Call(draw.array(shape), tuple(sorted(draw.integer(0, shape[axis]) for _ in range(2))), axis)


def _count_parts(indices_or_sections: Any) -> int:
    return len(indices_or_sections) + 1 if np.ndim(indices_or_sections) else indices_or_sections


@composite(dtypes=dtypes.ALL, sample=_sample_split_v2, method=True, outputs=_count_parts)
def split_v2(ary: Array, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """Like ``split``, given the number of equal parts or the positions at which to cut."""
    if not np.ndim(indices_or_sections):
        return split(ary, indices_or_sections, axis, squeeze_axis)
    axis = as_axis(axis, ary.ndim)
    size = ary.shape[axis]
    cuts = [slice(cut).indices(size)[1] for cut in as_ints(indices_or_sections, "indices_or_sections")]
    if cuts != sorted(cuts):
        raise ValueError(f"the positions {indices_or_sections} must be in order")
    return _parts(ary, axis, tuple(end - begin for begin, end in itertools.pairwise([0, *cuts, size])), squeeze_axis)
