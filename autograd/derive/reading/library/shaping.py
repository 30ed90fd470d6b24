"""Functions that move elements about."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradloom.engine.procedures.building import call, equal, larger, product_of, require, select, smaller, whole
from gradloom.engine.procedures.syntax import ONE, ZERO, Atom

from ..arrays import applied, as_shape, check_fits, computed, new_array, seen_in, settled, stored, write
from ..context import Unreadable
from ..indexing import get_item
from ..numbers import MULTIPLY, SUBTRACT, as_integer, as_users_integer, known_integer
from ..sequences import as_array, as_operand
from ..values import Array, Items, Lazy, Position, Value, View
from .builtin import unravelled
from .making import ascontiguousarray
from .tables import ATTRIBUTES, as_axis, stands_for

_ALL = slice(None)


def _view(a: Value) -> View:
    return settled(as_array(a))


def _with(items: Sequence[Atom], axis: int, *new: Atom) -> Position:
    return *items[:axis], *new, *items[axis + 1 :]


def along(a: Array, axis: int, part: Value) -> Value:
    """``a[:, ..., part]``."""
    return get_item(a, (*[_ALL] * axis, part))


@stands_for(np.reshape, method="reshape")
def reshape(a: Value, *shape: Value) -> View:
    view = _view(ascontiguousarray(a))
    sizes = [
        as_integer(size, "a size") for size in (shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)
    ]
    total, given = product_of(view.shape), product_of([select(size < 0, 1, size) for size in sizes])
    sizes = [select(size < 0, call("quotient", total, larger(given, 1)), size) for size in sizes]
    require(equal(product_of(as_shape(tuple(sizes))), total), ValueError, "{} elements do not fit this shape", total)
    return replace(view, shape=tuple(sizes))


@stands_for(np.ravel, method="ravel")
def ravel(a: Value) -> Array:
    array = as_array(a)
    if len(array.shape) == 1 and not getattr(array, "steps", None):
        return array
    return replace(_view(ascontiguousarray(array)), shape=(product_of(array.shape),))


@stands_for(method="flatten")
def flatten(a: Value) -> Array:
    return ravel(stored(as_array(a)))


def permuted(a: Value, axes: Sequence[int]) -> View:
    view = _view(a)
    if list(axes) == sorted(axes):
        return view
    shape, steps = (tuple(items[axis] for axis in axes) for items in (view.shape, view.strides))
    is_contiguous = steps == tuple(product_of(shape[axis + 1 :]) for axis in range(len(shape)))
    return replace(view, shape=shape, steps=None if is_contiguous else steps)


@stands_for(np.transpose, method="transpose")
def transpose(a: Value, *axes: Value) -> View:
    ndim, given = len((a := as_array(a)).shape), axes[0] if len(axes) == 1 and not isinstance(axes[0], Atom) else axes
    order = [as_axis(axis, ndim) for axis in given] if given else range(ndim)[::-1]
    if sorted(order) != list(range(ndim)):
        raise Unreadable("the axes must each be named once")
    return permuted(a, order)


@stands_for(np.swapaxes, method="swapaxes")
def swapaxes(a: Value, axis1: Value, axis2: Value) -> View:
    order = list(range(len((a := as_array(a)).shape)))
    first, second = as_axis(axis1, len(order)), as_axis(axis2, len(order))
    order[first], order[second] = second, first
    return permuted(a, order)


@stands_for(np.moveaxis)
def moveaxis(a: Value, source: Value, destination: Value) -> View:
    order = list(range(ndim := len((a := as_array(a)).shape)))
    order.insert(as_axis(destination, ndim), order.pop(as_axis(source, ndim)))
    return permuted(a, order)


stands_for(np.asfortranarray)(lambda a: transpose(ascontiguousarray(transpose(a))))


@stands_for(np.expand_dims)
def expand_dims(a: Value, axis: Value) -> View:
    return along(a := _view(a), as_axis(axis, len(a.shape) + 1), None)


def _at_least(ndim: int, a: Value) -> View:
    view = _view(a)
    return get_item(view, (None,) * (ndim - len(view.shape))) if len(view.shape) < ndim else view


stands_for(np.atleast_1d)(lambda a: _at_least(1, a))
stands_for(np.atleast_2d)(lambda a: _at_least(2, a))


@stands_for(np.broadcast_to)
def broadcast_to(array: Value, shape: Value) -> View:
    view, sizes = _view(array), as_shape(shape)
    check_fits(view, sizes)
    steps = [select(equal(size, 1), 0, stride) for size, stride in zip(view.shape, view.strides, strict=True)]
    return replace(view, shape=sizes, steps=(*[ZERO] * (len(sizes) - len(steps)), *steps), is_writable=False)


@stands_for(np.flip)
def flip(m: Value, axis: Value = None) -> View:
    axes = range(ndim := len((m := _view(m)).shape))
    flipped = axes if axis is None else [as_axis(axis, ndim)]
    return get_item(m, tuple(slice(None, None, whole(-1)) if i in flipped else _ALL for i in axes))


stands_for(np.flipud)(lambda m: flip(m, 0))
stands_for(np.fliplr)(lambda m: flip(m, 1))


@stands_for(np.roll)
def roll(a: Value, shift: Value) -> View:
    flat = ravel(a := _view(a))
    size = larger(flat.shape[0], 1)
    rest = call("rest", -as_integer(shift, "the shift"), size)
    cut = select(rest < 0, rest + size, rest)
    return replace(concatenate((get_item(flat, slice(cut, None)), get_item(flat, slice(cut)))), shape=a.shape)


def _parts(arrays: Value) -> list[Array]:
    if not isinstance(arrays, tuple) or not arrays:
        raise Unreadable("the arrays to join must be a tuple")
    return list(map(as_array, arrays))


@stands_for(np.concatenate)
def concatenate(arrays: Value, axis: Value = ZERO) -> View:
    first, *_ = parts = _parts(arrays)
    if any(len(part.shape) != len(first.shape) for part in parts):
        raise Unreadable("the arrays to join must have as many axes")
    joined = as_axis(axis, len(first.shape))
    total = sum((part.shape[joined] for part in parts), ZERO)
    result = new_array(_with(first.shape, joined, total), np.result_type(*(part.dtype for part in parts)))
    start: Atom = ZERO
    for part in parts:
        for ours, theirs in zip(_with(part.shape, joined), _with(first.shape, joined), strict=True):
            require(
                equal(ours, theirs), ValueError, "axes of sizes {} and {} cannot be joined side by side", ours, theirs
            )
        steps = result.strides if joined else None
        write(View(result.buffer, start * result.strides[joined], part.shape, result.dtype, steps), part)
        start += part.shape[joined]
    return result


@stands_for(np.stack)
def stack(arrays: Value, axis: Value = ZERO) -> View:
    if not isinstance(arrays, tuple):
        return moveaxis(stored(as_array(arrays)), 0, axis)
    return concatenate(tuple(expand_dims(part, axis) for part in _parts(arrays)), axis)


@stands_for(np.vstack)
def vstack(tup: Value) -> View:
    return concatenate(tuple(_at_least(2, part) for part in _parts(tup)))


@stands_for(np.hstack)
def hstack(tup: Value) -> View:
    parts = tuple(_at_least(1, part) for part in _parts(tup))
    return concatenate(parts, min(len(parts[0].shape) - 1, 1))


@stands_for(np.column_stack)
def column_stack(tup: Value) -> View:
    return concatenate(tuple(expand_dims(x, 1) if len(x.shape) == 1 else x for x in _parts(tup)), 1)


@stands_for(np.dstack)
def dstack(tup: Value) -> View:
    parts = [_at_least(2, part) for part in _parts(tup)]
    return concatenate(tuple(expand_dims(x, 2) if len(x.shape) == 2 else x for x in parts), 2)


@stands_for(np.append)
def append(arr: Value, values: Value, axis: Value = None) -> View:
    return concatenate((ravel(arr), ravel(values))) if axis is None else concatenate((arr, values), axis)


@stands_for(np.split)
def split(ary: Value, indices_or_sections: Value, axis: Value = ZERO) -> tuple[View, ...]:
    view = _view(ary)
    size, cuts = view.shape[divided := as_axis(axis, len(view.shape))], indices_or_sections
    if not isinstance(cuts, tuple):
        count = max(known_integer(cuts, "the number of parts"), 1)
        step = call("quotient", size, count)
        require(equal(step * whole(cuts), size), ValueError, "{} elements cannot be split evenly", size)
        cuts = tuple(step * i for i in range(1, count))
    return tuple(along(view, divided, slice(*bounds)) for bounds in zip((None, *cuts), (*cuts, None), strict=True))


@stands_for(np.repeat, method="repeat")
def repeat(a: Value, repeats: Value) -> Array:
    flat = _view(ravel(a))
    return ravel(computed((*flat.shape, *as_shape(repeats)), flat.dtype, lambda index: flat.at(index[:1]), flat))


@stands_for(np.take, method="take")
def take(a: Value, indices: Value, axis: Value = None) -> Value:
    array = ravel(a) if axis is None else as_array(a)
    return along(array, 0 if axis is None else as_axis(axis, len(array.shape)), as_operand(indices))


@stands_for(np.diff)
def diff(a: Value, n: Value = ONE) -> Value:
    array = as_array(a)
    for _ in range(known_integer(n, "n")):
        later, earlier = (
            get_item(array := settled(array), (..., part)) for part in (slice(ONE, None), slice(whole(-1)))
        )
        array = applied(SUBTRACT, later, earlier)  # type: ignore[assignment]
    return array


@stands_for(np.diagonal, method="diagonal")
def diagonal(a: Value, offset: Value = ZERO) -> View:
    view, shift = _view(a), as_integer(offset, "the offset")
    if len(view.shape) != 2:
        raise Unreadable("a diagonal is that of a matrix")
    corner = get_item(view, (slice(larger(-shift, 0), None), slice(larger(shift, 0), None)))
    return replace(corner, shape=(smaller(*corner.shape),), steps=(view.strides[0] + view.strides[1],))


@stands_for(np.diag)
def diag(v: Value, k: Value = ZERO) -> View:
    if len((v := as_array(v)).shape) != 1:
        return stored(diagonal(v, k))
    side = v.shape[0] + larger(as_integer(k, "k"), -whole(k))
    write(replace(diagonal(matrix := new_array((side, side), v.dtype, is_zeroed=True), k), shape=v.shape), v)
    return matrix


def _triangle(is_upper: bool, m: Value, k: Value = ZERO) -> Lazy:
    array, shift = as_array(m), as_integer(k, "k")
    shape = array.shape * 2 if len(array.shape) == 1 else array.shape
    element = seen_in(array, shape)

    def kept(index: Sequence[Atom]) -> Atom:
        row, column = index[-2] + shift, index[-1]
        return select(column >= row if is_upper else column <= row, element(index), 0)

    return Lazy(shape, array.dtype, kept, array.sources)


@stands_for(np.triu)
def triu(m: Value, k: Value = ZERO) -> Lazy:
    return _triangle(True, m, k)


@stands_for(np.tril)
def tril(m: Value, k: Value = ZERO) -> Lazy:
    return _triangle(False, m, k)


@stands_for(np.outer)
def outer(a: Value, b: Value, out: Value = None) -> Value:
    product = applied(MULTIPLY, expand_dims(ravel(a), 1), _view(ravel(b)))
    if out is None:
        return product
    write(out, product)
    return out


@stands_for(np.kron)
def kron(a: Value, b: Value) -> View:
    ndim = max(len(as_array(x).shape) for x in (a, b))
    left, right = _at_least(ndim, a), _at_least(ndim, b)
    product = applied(MULTIPLY, get_item(left, (_ALL, None) * ndim), get_item(right, (None, _ALL) * ndim))
    return replace(_view(product), shape=tuple(x * y for x, y in zip(left.shape, right.shape, strict=True)))


@stands_for(np.cross)
def cross(a: Value, b: Value) -> View:
    left, right = _view(a), _view(b)
    for x in (left, right):
        require(
            equal(x.shape[-1], 3), ValueError, "a cross product has a gradient for 3 components, not {}", x.shape[-1]
        )

    def term(i: int, j: int) -> Value:
        return applied(MULTIPLY, get_item(left, (..., whole(i % 3))), get_item(right, (..., whole(j % 3))))

    return stack(tuple(applied(SUBTRACT, term(i + 1, i + 2), term(i + 2, i + 1)) for i in range(3)), -1)


@stands_for(np.shape)
def shape_(a: Value) -> Value:
    return tuple(map(as_users_integer, () if isinstance(a, Atom) else as_array(a).shape))


@stands_for(np.size)
def size(a: Value) -> Atom:
    return as_users_integer(product_of([whole(size) for size in shape_(a)]))


@stands_for(np.ndim)
def ndim_(a: Value) -> Atom:
    return as_users_integer(whole(len(shape_(a))))


@stands_for(np.ndenumerate)
def ndenumerate(a: Value) -> Items:
    view = _view(a)
    return Items(product_of(view.shape), lambda i: (index := unravelled(i, view.shape), view.at(index)))


ATTRIBUTES |= {"shape": shape_, "size": size, "ndim": ndim_, "T": transpose, "real": lambda a: a}
ATTRIBUTES["dtype"] = lambda a: a.type if isinstance(a, Atom) else a.dtype
ATTRIBUTES["itemsize"] = lambda a: whole(a.dtype.itemsize)
ATTRIBUTES["flat"] = lambda a: replace(flat := _view(ravel(a)), is_writable=flat.buffer is getattr(a, "buffer", None))
