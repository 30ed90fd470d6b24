"""Functions that choose, find or overwrite some of an array's elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.ops.core import Call, dtypes, modes, ops, state
from gradloom.ops.core.spec import around, as_axis, one_of, with_size
from gradloom.ops.core.wrapper import unwrapped
from gradloom.ops.indexing.selection import checked_indices, gathered, taken
from gradloom.ops.shape.movement import reshaped

from ._array import ArrayLike, is_complex, ndarray, stored, wrap, wrap_like
from ._conversion import assign, choice, common, converted, fitted, into, is_weak, on_device, operand, written_through
from ._declaring import BLOCK, MASK, MATRIX, SCALAR, SQUARE, VECTOR, Numbers, Values, function
from ._host import by_numpy

_ORDERS = np.array([[2, 0], [1, 1], [3, -1]])


def rearranged(arrange: Callable[..., Any], *arrays: ndarray) -> ndarray:
    """What a function of NumPy's arrays gives that only moves elements. It is called on their numbers."""
    ends = np.cumsum([x.size for x in arrays])
    numbers = [np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(arrays, ends, strict=True)]
    return xp.concatenate(arrays, axis=None)[np.asarray(arrange(*numbers))]


def _overwrite(target: Any, values: ArrayLike, write: Callable[[Values, Values], object]) -> None:
    """The same, for a function that writes some values to an array."""

    def arrange(old: Values, new: Values) -> Values:
        write(old, new)
        return old

    with written_through(target) as x:
        assign(x, rearranged(arrange, x, fitted(values, x, np.ndim(values))))


@function(Call(MASK, MATRIX, VECTOR), Call(MASK, MATRIX, 1), Call(MASK, 0.5, VECTOR), Call(MASK, 1, 2.0), Call(MASK))
def where(condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None, /) -> ndarray:
    """``x`` where a condition holds and ``y`` elsewhere. With the condition alone, ``nonzero``."""
    if x is None or y is None:
        if x is not y:
            raise ValueError("give both x and y, or neither")
        return nonzero(condition)
    mask, (array, other) = operand(condition), (x, y) if type(x) is ndarray else (y, x)
    if (
        type(array) is ndarray
        and (dtype := array.dtype).kind == "f"
        and (type(other) in (int, float) or (type(other) is ndarray and other.dtype == dtype))
    ):
        inputs = (stored(array), unwrapped(other)) if array is x else (other, stored(array))
        return wrap(ops._choice.apply((*inputs, stored(converted(mask, dtypes.BOOL)))))
    return choice(mask, *[on_device(z, mask.device) if is_weak(x) and is_weak(y) else z for z in common(x, y)])


@function(Call([MASK, MASK[::-1]], [MATRIX, VECTOR]), Call([MASK], [MATRIX], VECTOR))
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> ndarray:
    """For each element, the choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"there are {len(condlist)} conditions for {len(choicelist)} choices")
    result, *choices = common(default, *choicelist)
    for condition, chosen in zip(list(condlist)[::-1], choices[::-1], strict=True):
        result = where(condition, chosen, result)
    return result


@function(Call(MATRIX, [MASK], [lambda x: x * x, 1]), Call(VECTOR, MASK[0], [lambda x: x * x]))
def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> ndarray:
    """Functions or numbers for the elements that meet conditions, of which the last wins. One more is for the rest."""
    array = operand(x)
    conditions = list(converted(operand(condlist), dtypes.BOOL).reshape(-1, *array.shape))
    if len(funclist) == len(conditions) + 1:
        conditions.append(~xp.any(conditions, axis=0))
    if len(funclist) != len(conditions):
        raise ValueError(f"there are {len(conditions)} conditions for {len(funclist)} functions")
    result = xp.zeros_like(array)
    for condition, each in zip(conditions, funclist, strict=True):
        result[condition] = each(array[condition], *args, **kw) if callable(each) else each
    return result


def _checked(indices: ArrayLike, x: ndarray, size: int, mode: str | None = "raise") -> Any:
    """Indices from 0 to ``size - 1``, for the primitives."""
    index = on_device(operand(indices), x.device)
    if index.dtype.kind not in "iub" and index.size:
        raise TypeError(f"indices must be integers, not {index.dtype}")
    way = one_of(mode or "raise", "mode", "raise", "wrap", "clip")
    with modes(operator="take"):
        places = checked_indices(stored(converted(index, dtypes.INT64)), size, "negative" if way == "raise" else way)
    if state.tracer is None:
        places.wait_to_read()  # so that a bad index is refused here
    return places


@function(Call(MATRIX, _ORDERS), Call(BLOCK, _ORDERS, -1), Call(VECTOR, [7, -9], mode="wrap"), Call(MATRIX, 1, 0))
def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: ndarray | None = None, mode: str | None = "raise"
) -> ndarray:
    """The slices of an axis, or the flattened array's elements, at some indices."""
    x = operand(a).reshape(-1) if axis is None else operand(a)
    axis = as_axis(axis or 0, x.ndim)
    return into(out, wrap_like(x, taken(stored(x), _checked(indices, x, x.shape[axis], mode), axis)))


def _along(x: ndarray, index: ndarray, axis: int) -> tuple[ndarray, ...]:
    """A key that has an index on one axis, and every position on the others."""
    if index.ndim != x.ndim or index.dtype.kind not in "iu":
        raise ValueError(f"indices must be integers with {x.ndim} axes, not {index.dtype} with {index.ndim}")
    return with_size(xp.indices(x.shape, sparse=True), axis, index)  # type: ignore[arg-type, return-value]


@function(Call(MATRIX, _ORDERS, 1), Call(MATRIX, _ORDERS[:1], 1), Call(MATRIX, _ORDERS[0], None))
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> ndarray:
    """From each line along an axis, the elements at that line's own indices."""
    x, index = operand(arr).reshape(-1) if axis is None else operand(arr), operand(indices)
    axis = as_axis(axis or 0, x.ndim)
    if is_complex(x) or index.ndim != x.ndim or with_size(index.shape, axis) != with_size(x.shape, axis):
        return x[_along(x, index, axis)]
    places = reshaped(_checked(index, x, x.shape[axis]), around(index.shape, axis))
    return wrap(reshaped(gathered(reshaped(stored(x), around(x.shape, axis)), places), index.shape))


@function(Call(MATRIX, _ORDERS[:, :1], Numbers((3, 1)), 1), Call(MATRIX, _ORDERS[0], 1, None))
def put_along_axis(arr: ndarray, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Write to the elements that ``take_along_axis`` would give."""
    with written_through(arr) as x:
        if axis is None:
            x.flat[indices] = values
        else:
            x[_along(x, operand(indices), as_axis(axis, x.ndim))] = values


@function(Call(MASK.astype(int), [MATRIX, VECTOR]), Call([3, -1, 0, 1], MATRIX, mode="clip"))
def choose(a: ArrayLike, choices: Sequence[ArrayLike], out: ndarray | None = None, mode: str = "raise") -> ndarray:
    """For each element, the one of some arrays that an index names."""
    index = np.asarray(a)
    return into(out, rearranged(lambda *options: np.choose(index, options, mode=mode), *common(*choices)))  # type: ignore[call-overload]


@function(Call([True, False, True], MATRIX, 1), Call(MASK[0], MATRIX))
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: ndarray | None = None) -> ndarray:
    """The slices of an axis for which a vector is nonzero."""
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a vector")
    return take(a, flatnonzero(condition), axis, out)


@function(Call(MASK, MATRIX))
def extract(condition: ArrayLike, arr: ArrayLike) -> ndarray:
    """The elements for which a condition is nonzero, as a vector."""
    return take(arr, flatnonzero(condition))


@function(Call(MATRIX, [0, 5, -1], VECTOR), Call(MATRIX, [20], SCALAR, "clip"))
def put(a: ndarray, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Write values, which are repeated as needed, at places in the flattened array."""
    _overwrite(a, v, lambda old, new: np.put(old, np.asarray(ind), new, mode))  # type: ignore[arg-type]


@function(Call(MATRIX, MASK, VECTOR))
def putmask(a: ndarray, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Write ``values.flat[i]``, repeated as needed, to each ``a.flat[i]`` for which a mask holds."""
    _overwrite(a, values, lambda old, new: np.putmask(old, np.asarray(mask), new))


@function(Call(MATRIX, MASK, VECTOR))
def place(arr: ndarray, mask: ArrayLike, vals: ArrayLike) -> None:
    """Write values in turn, repeated as needed, to the elements for which a mask holds."""
    _overwrite(arr, vals, lambda old, new: np.place(old, np.asarray(mask), new))


@function(Call(SQUARE, 1), Call(Numbers((5, 2)), VECTOR, True))
def fill_diagonal(a: ndarray, val: ArrayLike, wrap: bool = False) -> None:
    """Write values, which are repeated as needed, to the main diagonal."""
    _overwrite(a, val, lambda old, new: np.fill_diagonal(old, new, wrap))


@function(Call(Numbers((3,), 1, 2)), Call(np.array([0, 1, 0, 2, 0])), Call(np.array([0, 1, 0]), "b"), Call(np.zeros(1)))
def trim_zeros(filt: ArrayLike, trim: str = "fb") -> ndarray:
    """A vector without the zeros at its front ("f"), its back ("b") or both."""
    x, ends = operand(filt), one_of(trim.lower(), "trim", "fb", "bf", "f", "b")
    if x.ndim != 1:
        raise ValueError(f"it takes a vector, not shape {x.shape}")
    kept = np.flatnonzero(x.asnumpy())
    return x[kept[0] if "f" in ends else 0 : kept[-1] + 1 if "b" in ends else None] if kept.size else x[:0]


@function(Call(MATRIX, 3, 1), Call(MATRIX, (2, 2)), name="lib.stride_tricks.sliding_window_view")
def _sliding_window_view(x: ArrayLike, window_shape: Any, axis: Any = None) -> ndarray:
    """Each window of some axes, along new last axes. It is a read-only copy."""
    windows = rearranged(
        lambda numbers: np.lib.stride_tricks.sliding_window_view(numbers, window_shape, axis), operand(x)
    )
    windows.flags.writeable = False
    return windows


@function(Call(lambda line: line[:2] * line[1], 1, BLOCK), Call(lambda line, k: line[0] * k, 0, MATRIX, 2))
def apply_along_axis(func1d: Callable[..., ArrayLike], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> ndarray:
    """Call a function on each line along an axis. Its result's axes take that one's place."""
    x = operand(arr)
    axis = as_axis(axis, x.ndim)
    rest = with_size(x.shape, axis)
    found = xp.stack([func1d(line, *args, **kwargs) for line in xp.moveaxis(x, axis, -1).reshape(math.prod(rest), -1)])
    own = range(found.ndim - 1)
    return xp.moveaxis(found.reshape(rest + found.shape[1:]), [len(rest) + i for i in own], [axis + i for i in own])


nonzero = by_numpy("nonzero", Call(MASK), Call(MATRIX), is_stepped=True)
flatnonzero = by_numpy("flatnonzero", Call(MASK), is_stepped=True)
argwhere = by_numpy("argwhere", Call(MASK), is_stepped=True)
ix_ = by_numpy("ix_", Call([0, 1], [2, 0]))
unravel_index = by_numpy("unravel_index", Call([5, 7], (3, 4)))
ravel_multi_index = by_numpy("ravel_multi_index", Call(([1, 2], [0, 3]), (3, 4)))
diag_indices = by_numpy("diag_indices", Call(3))
tril_indices = by_numpy("tril_indices", Call(3, -1))
triu_indices = by_numpy("triu_indices", Call(3, 1, 4))
diag_indices_from = by_numpy("diag_indices_from", Call(SQUARE), is_stepped=True)
tril_indices_from = by_numpy("tril_indices_from", Call(MATRIX), is_stepped=True)
triu_indices_from = by_numpy("triu_indices_from", Call(MATRIX, 1), is_stepped=True)
