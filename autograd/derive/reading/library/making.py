"""New arrays, and the functions of single elements that are not ufuncs."""

import numpy as np

from gradloom.engine.procedures.building import call, cast, equal, for_each, larger, select, smaller, store, whole
from gradloom.engine.procedures.syntax import BOOL, F64, I64, ONE, ZERO, Atom

from ..arrays import as_dtype, as_shape, begin_write, computed, mapped, new_array, settled, stored, write
from ..context import Unreadable
from ..indexing import count_between, nonzero
from ..numbers import as_integer, known_integer
from ..sequences import as_array, as_operand, extend, new_list
from ..values import Array, Lazy, ListOf, Value, View
from .tables import stands_for


def _number(value: Value) -> Atom:
    if not isinstance(value, Atom):
        raise Unreadable("a number is needed here")
    return value


@stands_for(np.empty, np.ndarray)
def empty(shape: Value, dtype: Value = None) -> View:
    return new_array(as_shape(shape), as_dtype(dtype))


@stands_for(np.zeros)
def zeros(shape: Value, dtype: Value = None) -> View:
    return new_array(as_shape(shape), as_dtype(dtype), is_zeroed=True)


@stands_for(np.full)
def full(shape: Value, fill_value: Value, dtype: Value = None) -> Lazy:
    return computed(as_shape(shape), as_dtype(dtype, _number(fill_value).type), lambda index: fill_value)


@stands_for(np.ones)
def ones(shape: Value, dtype: Value = None) -> Lazy:
    return full(shape, cast(1, F64), dtype)


@stands_for(np.empty_like)
def empty_like(a: Value, dtype: Value = None) -> View:
    return new_array((a := as_array(a)).shape, as_dtype(dtype, a.dtype))


@stands_for(np.zeros_like)
def zeros_like(a: Value, dtype: Value = None) -> View:
    return new_array((a := as_array(a)).shape, as_dtype(dtype, a.dtype), is_zeroed=True)


@stands_for(np.full_like)
def full_like(a: Value, fill_value: Value, dtype: Value = None) -> Lazy:
    value = _number(fill_value)
    return computed((a := as_array(a)).shape, as_dtype(dtype, a.dtype), lambda index: value)


@stands_for(np.ones_like)
def ones_like(a: Value, dtype: Value = None) -> Lazy:
    return full_like(a, ONE, dtype)


@stands_for(np.copy, method="copy")
def copy(a: Value) -> Value:
    return extend(new_list(a.origin), a) if isinstance(a, ListOf) else stored(as_array(a))


@stands_for(np.array)
def array(object: Value, dtype: Value = None) -> Array:
    wanted = None if dtype is None else as_dtype(dtype)
    return stored(object, wanted) if isinstance(object, Array) else as_array(object, wanted)


@stands_for(np.asarray)
def asarray(a: Value, dtype: Value = None) -> Array:
    return a if isinstance(a, Array) and as_dtype(dtype, a.dtype) == a.dtype else array(a, dtype)


@stands_for(np.ascontiguousarray)
def ascontiguousarray(a: Value) -> Array:
    found = as_array(a)
    return found if isinstance(found, View) and found.steps is None else stored(found)


@stands_for(method="astype")
def astype(a: Value, dtype: Value) -> Array:
    found, wanted = as_array(a), as_dtype(dtype)
    return Lazy(found.shape, wanted, lambda index: cast(found.at(index), wanted), found.sources)


@stands_for(method="item")
def item(a: Value) -> Atom:
    return a if isinstance(a, Atom) else a.at([ZERO] * len(a.shape))


@stands_for(method="fill")
def fill(a: Value, value: Value) -> None:
    write(a, value)


@stands_for(np.fill_diagonal)
def fill_diagonal(a: Value, val: Value) -> None:
    begin_write(a)
    if len(a.shape) != 2:
        raise Unreadable("fill_diagonal has a gradient for matrices")
    value = cast(_number(val), a.dtype)
    for_each([smaller(*a.shape)], lambda index: store(a.buffer, a.place(index * 2), value))


@stands_for(np.arange)
def arange(start: Value, stop: Value = None, step: Value = ONE, dtype: Value = None) -> Lazy:
    bounds = [_number(x) for x in ((ZERO, start, step) if stop is None else (start, stop, step))]
    is_whole = not any(x.is_float for x in bounds)
    first, last, stride = (cast(x, I64 if is_whole else F64) for x in bounds)
    count = count_between(first, last, stride) if is_whole else larger(whole(call("ceil", (last - first) / stride)), 0)
    found = I64 if is_whole else np.result_type(*(x.type for x in bounds if x is not ZERO and x is not ONE))
    return computed(as_shape(count), as_dtype(dtype, found), lambda index: first + cast(index[0], first.type) * stride)


@stands_for(np.linspace)
def linspace(start: Value, stop: Value, num: Value = None) -> Lazy:
    (count,), first, last = (
        as_shape(whole(50) if num is None else num),
        cast(_number(start), F64),
        cast(_number(stop), F64),
    )
    step = (last - first) / cast(larger(count - 1, 1), F64)
    return computed(
        (count,), F64, lambda at: select(equal(at[0], count - 1) & (count > 1), last, first + cast(at[0], F64) * step)
    )


@stands_for(np.eye)
def eye(N: Value, M: Value = None, k: Value = ZERO, dtype: Value = None) -> Lazy:
    shift = as_integer(k, "k")
    return computed(as_shape((N, N if M is None else M)), as_dtype(dtype), lambda at: equal(at[0] + shift, at[1]))


@stands_for(np.identity)
def identity(n: Value, dtype: Value = None) -> Lazy:
    return eye(n, dtype=dtype)


@stands_for(np.where)
def where(condition: Value, x: Value = None, y: Value = None) -> Value:
    if x is None:
        return tuple(nonzero(as_array(condition)))

    def chosen(test: Atom, first: Atom, second: Atom) -> Atom:
        type = np.result_type(first.type, second.type)
        return select(cast(test, BOOL), cast(first, type), cast(second, type))

    return mapped(chosen, *map(as_operand, (condition, x, y)))


@stands_for(np.nonzero, method="nonzero")
def nonzero_(a: Value) -> Value:
    return where(a)


@stands_for(np.clip, method="clip")
def clip(a: Value, a_min: Value = None, a_max: Value = None, out: Value = None) -> Value:
    def clipped(x: Atom, *bounds: Atom) -> Atom:
        type = np.result_type(x.type, *(bound.type for bound in bounds))
        limits, found = [cast(bound, type) for bound in bounds], cast(x, type)
        found = found if a_min is None else larger(found, limits[0])
        return cast(found if a_max is None else smaller(found, limits[-1]), x.type)

    result = mapped(clipped, a, *(bound for bound in (a_min, a_max) if bound is not None))
    if out is None:
        return result
    write(out, result)
    return out


@stands_for(np.round, np.around, method="round")
def round_(a: Value, decimals: Value = ZERO) -> Value:
    scale = 10.0 ** known_integer(decimals, "decimals")
    return mapped(lambda x: call("rint", x * scale) / scale if x.is_float else x, a)


@stands_for(np.real, method="conj")
def real(a: Value) -> Value:
    return settled(a) if isinstance(a, Array) else _number(a)
