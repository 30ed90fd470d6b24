"""Joining, splitting and repeating arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Call, ops
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.nesting import flatten, regroup
from gradloom.ops.core.plan import MOST_PLANS, Plan
from gradloom.ops.core.spec import as_axis, as_int, as_ints, as_shape, with_size
from gradloom.ops.shape.movement import reshaped

from ._array import ArrayLike, Axes, copied, is_complex, ndarray, stored, wrap, wrap_like
from ._conversion import DTypeLike, as_dtype, check_casting, common, converted, fitted, into, operand, viewable
from ._declaring import BLOCK, EMPTY, MATRIX, SCALAR, SERIES, VECTOR, Numbers, function
from ._selecting import rearranged
from ._ufunc import NO_ATTRIBUTES
from ._views import Sizes, sliced

Arrays = Sequence[ArrayLike] | ndarray
_COLUMN = Numbers((3, 1))
_plans: Cache[object, Plan] = Cache(MOST_PLANS)  # of the calls that are just one of the primitive


def _parts(arrays: Arrays, dtype: DTypeLike, casting: str) -> list[ndarray]:
    """Arrays in one dtype."""
    parts = list(map(operand, arrays))
    kinds = {x.dtype for x in parts}
    if not kinds:
        raise ValueError("it needs at least one array")
    if dtype is None and len(kinds) == 1:
        return parts
    target = np.result_type(*kinds) if dtype is None else as_dtype(dtype)
    for kind in kinds:
        check_casting(kind, target, casting)
    return [converted(x, target) for x in parts]


@function(Call([MATRIX, EMPTY, MATRIX]), Call((MATRIX, _COLUMN), -1), Call([MATRIX, [1, 2]], None), Call(BLOCK))
def concatenate(
    arrays: Arrays,
    /,
    axis: int | None = 0,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
) -> ndarray:
    """Arrays joined along an axis, or flattened and joined."""
    values = [x._array if type(x) is ndarray else None for x in arrays] if type(arrays) in (list, tuple) else []
    key = (axis, dtype, *[x if x is None else x.spec for x in values])
    if out is None and (plan := _plans.get(key)) is not None:
        return wrap(ops._join.apply(values, NO_ATTRIBUTES, plan))
    parts = _parts(arrays, dtype, casting)
    parts = [x.reshape(-1) for x in parts] if axis is None else parts
    if not parts[0].ndim:
        raise ValueError("arrays with no axes cannot be joined; use stack")
    inputs = list(map(stored, parts))
    plan = ops._join.plan([x.spec for x in inputs], {"axis": as_axis(axis or 0, parts[0].ndim)})
    if plan.inputs == key[2:] and not is_complex(parts[0]):
        _plans.keep(key, plan)
    return into(out, wrap_like(parts[0], ops._join.apply(inputs, NO_ATTRIBUTES, plan)), casting=casting)


concat = concatenate


@function(Call([MATRIX, MATRIX]), Call([MATRIX, MATRIX], 1), Call([VECTOR, VECTOR], -1), Call([SCALAR, 1]))
def stack(
    arrays: Arrays, axis: int = 0, out: ndarray | None = None, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> ndarray:
    """Arrays of one shape joined along a new axis."""
    parts = _parts(arrays, dtype, casting)
    if len(shapes := {x.shape for x in parts}) > 1:
        raise ValueError(f"the arrays must have one shape, not {' and '.join(map(str, sorted(shapes)))}")
    axis, values = as_axis(axis, parts[0].ndim + 1), list(map(stored, parts))
    sizes = values[0].shape
    values = values if axis < len(sizes) else [reshaped(x, (*sizes, 1)) for x in values]
    joined = reshaped(ops._join.apply(values, {"axis": axis}), (*sizes[:axis], len(parts), *sizes[axis:]))
    return into(out, wrap_like(parts[0], joined), casting=casting)


@function(Call([MATRIX, VECTOR]))
def vstack(tup: Arrays, *, dtype: DTypeLike = None, casting: str = "same_kind") -> ndarray:
    """Arrays joined along axis 0, with vectors as rows."""
    return concatenate([xp.atleast_2d(operand(x)) for x in tup], 0, dtype=dtype, casting=casting)


@function(Call([MATRIX, _COLUMN]), Call([VECTOR, SCALAR]))
def hstack(tup: Arrays, *, dtype: DTypeLike = None, casting: str = "same_kind") -> ndarray:
    """Arrays joined along axis 1, or vectors end to end."""
    parts = [xp.atleast_1d(operand(x)) for x in tup]
    return concatenate(parts, int(any(x.ndim > 1 for x in parts)), dtype=dtype, casting=casting)


@function(Call([MATRIX, MATRIX]))
def dstack(tup: Arrays) -> ndarray:
    """Arrays joined along axis 2."""
    return concatenate([xp.atleast_3d(operand(x)) for x in tup], 2)


@function(Call([MATRIX, Numbers((3,))]))
def column_stack(tup: Arrays) -> ndarray:
    """Arrays joined along axis 1, with vectors as columns."""
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(operand, tup)], 1)


@function(Call([[MATRIX, _COLUMN], [VECTOR, SCALAR]]), Call([VECTOR, 1]))
def block(arrays: Any) -> ndarray:
    """An array from nested lists of blocks. The innermost are joined along the last axis."""
    leaves: list[ArrayLike] = []
    nesting = flatten(arrays, leaves)
    return rearranged(lambda *numbers: np.block(regroup(nesting, iter(numbers))), *map(operand, leaves))


@function(Call(MATRIX, VECTOR), Call(MATRIX, _COLUMN, 1), Call(VECTOR, 1))
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> ndarray:
    """Two arrays joined along an axis, or flattened and joined."""
    return concatenate([arr, values], axis)


def _positions(obj: Any) -> Any:
    return np.asarray(obj) if isinstance(obj, ndarray) else obj


@function(Call(VECTOR, 1, SCALAR), Call(MATRIX, [0, 2], VECTOR, 0), Call(MATRIX, 1, 5, 1))
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> ndarray:
    """A copy with values before some positions."""
    x = operand(arr)
    return rearranged(
        lambda old, new: np.insert(old, _positions(obj), new, axis), x, fitted(values, x, np.ndim(values))
    )


@function(Call(MATRIX, 1), Call(MATRIX, [0, -1], 1), Call(SERIES, slice(None, None, 2)))
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> ndarray:
    """A copy without some positions."""
    return xp.take(arr, np.delete(np.arange(xp.size(arr, axis)), _positions(obj)), axis)


@function(Call(VECTOR, (2, 3)), Call(MATRIX, 5), Call(EMPTY, 2))
def resize(a: ArrayLike, new_shape: Sizes) -> ndarray:
    """A new array, which is filled with the elements again and again."""
    x = operand(a)
    return rearranged(lambda numbers: np.resize(numbers, new_shape), x) if x.size else xp.zeros_like(x, shape=new_shape)


@function(Call(SERIES, 4), Call(MATRIX, [1, 3, 9], -1))
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """Views of the parts of an axis between some positions, or of so many nearly equal parts."""
    x = viewable(ary)
    size = x.shape[as_axis(axis, x.ndim)]
    if np.ndim(indices_or_sections):
        cuts = [0, *as_ints(_positions(indices_or_sections), "indices"), size]
    elif (count := as_int(indices_or_sections, "sections")) > 0:
        cuts = [i * (size // count) + min(i, size % count) for i in range(count + 1)]
    else:
        raise ValueError(f"the number of sections must be positive, not {count}")
    return [sliced(x, axis, start, stop) for start, stop in itertools.pairwise(cuts)]


@function(Call(SERIES, 3), Call(MATRIX, [1], 1))
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """``array_split``, but a number of parts must divide the axis."""
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"axis {axis} of shape {np.shape(ary)} cannot be cut into {len(parts)} equal parts")
    return parts


@function(Call(MATRIX, 3))
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """``split`` along axis 0."""
    return split(ary, indices_or_sections, 0)


@function(Call(MATRIX, 2), Call(VECTOR, 2))
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """``split`` along axis 1, or along a vector."""
    return split(ary, indices_or_sections, int(np.ndim(ary) > 1))


@function(Call(BLOCK, 2))
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """``split`` along axis 2."""
    return split(ary, indices_or_sections, 2)


def _spread_out(x: ndarray, sizes: Sequence[int], repeated: Sequence[int], merged: Sequence[int]) -> ndarray:
    """A new array: this one in a shape, broadcast to another, and seen in a third."""
    values = stored(copied(xp.broadcast_to(x.reshape(sizes), repeated)))
    return wrap_like(x, reshaped(values, (*merged, *values.shape[len(repeated) :])))


@function(Call(MATRIX, 2), Call(MATRIX, 3, 0), Call(MATRIX, [2, 0, 1], 0), Call(SCALAR, 2), Call(MATRIX, 0, -1))
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> ndarray:
    """Each slice of an axis, or each element, a number of times, which may differ between them."""
    x = operand(a).reshape(-1) if axis is None else operand(a)
    axis = as_axis(axis or 0, x.ndim)
    size = x.shape[axis]
    if not isinstance(repeats, int):
        return xp.take(x, np.repeat(np.arange(size), np.asarray(repeats).astype(np.int64, casting="same_kind")), axis)
    return _spread_out(
        x, *[with_size(x.shape, axis, *each) for each in ((size, 1), (size, repeats), (size * repeats,))]
    )


@function(Call(VECTOR, 2), Call(MATRIX, (2, 1, 2)), Call(BLOCK, 2), Call(SCALAR, ()))
def tile(A: ArrayLike, reps: Sizes) -> ndarray:
    """The whole array, a number of times along each axis."""
    x, counts = operand(A), as_shape(reps)
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    sizes, repeated = [n for _, size in pairs for n in (1, size)], [n for pair in pairs for n in pair]
    return _spread_out(x, sizes, repeated, [count * size for count, size in pairs])


@function(Call(MATRIX, 5), Call(BLOCK, (1, -1), (0, 2)), Call(MATRIX, 1, (0, 0)), Call(EMPTY, 1, 0))
def roll(a: ArrayLike, shift: Sizes, axis: Axes = None) -> ndarray:
    """The elements moved along some axes or the flattened array. Those that leave one end come in at the other."""
    x = given = operand(a)
    if axis is None:
        return roll(x.reshape(-1), shift, 0).reshape(x.shape)
    for step, each in np.broadcast(as_ints(shift, "shift"), as_ints(axis, "axis")):
        cut = -step % max(x.shape[as_axis(each, x.ndim)], 1)
        x = concatenate([sliced(x, each, cut, None), sliced(x, each, None, cut)], each)
    return copied(x) if x is given else x


class _Joiner:
    """``r_[...]`` and ``c_[...]``: arrays, numbers and slices joined along the first axis, or as columns."""

    def __init__(self, numpys: Any) -> None:
        self._numpys = numpys

    def __getitem__(self, key: Any) -> ndarray:
        items = key if isinstance(key, tuple) else (key,)
        directive = items[:1] if items and isinstance(items[0], str) else ()
        parts = common(*[np.r_[item] if isinstance(item, slice) else item for item in items[len(directive) :]])
        return rearranged(lambda *numbers: self._numpys[(*directive, *numbers)], *parts)


r_, c_ = _Joiner(np.r_), _Joiner(np.c_)
