"""Making arrays, broadcasting them, and writing to them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradloom.engine.launch import DType
from gradloom.engine.procedures.building import (
    allocate,
    builder,
    call,
    cast,
    equal,
    for_each,
    product_of,
    require,
    select,
    serve,
    store,
    whole,
)
from gradloom.engine.procedures.syntax import (
    BUFFER,
    F64,
    I64,
    ONE,
    TRUE,
    ZERO,
    Atom,
    Block,
    Command,
    Compute,
    Const,
    Var,
)

from .context import Unreadable, reading
from .numbers import Function, as_integer
from .values import Array, Lazy, Position, Value, View, described, like_tuple


def supported(dtype: DType) -> DType:
    """A dtype, if procedures have it."""
    if dtype.kind not in "biuf" or dtype.name in ("float16", "float128") or not dtype.isnative:
        raise Unreadable(f"only real numbers have gradients here, not {dtype}")
    return dtype


def as_dtype(given: Value, default: DType = F64) -> DType:
    """From any spelling that Numba takes."""
    if given is None:
        return default
    try:
        return supported(np.dtype(given.name if type(given).__module__.startswith("numba") else given))
    except TypeError:
        raise Unreadable(f"{described(given)} is not a dtype") from None


def as_shape(given: Value) -> Position:
    """A size or a tuple of them, as the user gives it."""
    shape = tuple(as_integer(size, "a size") for size in (given if isinstance(given, tuple) else (given,)))
    for size in shape:
        require(size >= 0, ValueError, "an array cannot have the size {}", size)
    estimate = math.prod((cast(size, F64) for size in shape), start=cast(1, F64))  # an integer could overflow
    require(estimate < 2.0**50, MemoryError, "an array is too large")
    return shape


def new_array(shape: Position, dtype: DType, is_zeroed: bool = False) -> View:
    buffer = allocate(product_of(shape) * dtype.itemsize, is_zeroed)
    reading().originals.add(buffer)
    return View(buffer, ZERO, shape, dtype)


def borrowed(address: Atom, shape: Position, dtype: DType, is_in_place: bool = False) -> View:
    """An array on memory from outside. Unless it ``is_in_place``, writes go to a copy."""
    buffer = serve(Command.BORROW, address, product_of(shape) * dtype.itemsize, int(not is_in_place), gives=BUFFER)
    reading().originals.add(buffer)
    return View(buffer, ZERO, shape, dtype)


def constant_array(values: np.ndarray[Any, Any]) -> View:
    """A global array, whose contents are fixed when it is read, as Numba has it."""
    known = reading().constants
    if id(values) not in known:
        with builder().within(Block()) as block:
            builder().add(Compute((address := Var(I64),), (), values.tobytes()))
            view = borrowed(address, tuple(map(whole, values.shape)), supported(values.dtype))
        reading().prologue.statements += block.statements
        known[id(values)] = values, replace(view, is_writable=False)
    return known[id(values)][1]


def stored(array: Array, dtype: DType | None = None) -> View:
    """A contiguous copy."""
    copy = new_array(array.shape, dtype or array.dtype)
    for_each(copy.shape, lambda index: store(copy.buffer, copy.place(index), cast(array.at(index), copy.dtype), True))
    return copy


def settled(value: Value) -> Value:
    """A value whose arrays are in memory, so that it can be kept."""
    if isinstance(value, tuple):
        return like_tuple(value, list(map(settled, value)))
    return stored(value) if isinstance(value, Lazy) else value


def computed(shape: Position, dtype: DType, element: Callable[[Position], Atom], *reads: Array) -> Lazy:
    """An array whose elements come from anywhere in some others."""
    sources = tuple(replace(source, offset=None) for array in reads for source in array.sources)  # type: ignore[arg-type]
    return Lazy(shape, dtype, lambda index: cast(element(tuple(index)), dtype), sources)


def _common_size(a: Atom, b: Atom) -> Atom:
    if a is b or b is ONE:
        return a
    if a is ONE:
        return b
    require(equal(a, b) | equal(a, 1) | equal(b, 1), ValueError, "sizes {} and {} cannot be broadcast together", a, b)
    return a if isinstance(a, Const) else b if isinstance(b, Const) else select(equal(a, 1), b, a)


def common_shape(shapes: Sequence[Position]) -> Position:
    """The one that some shapes broadcast to."""
    ndim, result = max(map(len, shapes)), []
    for sizes in zip(*((ONE,) * (ndim - len(shape)) + shape for shape in shapes), strict=True):
        size = sizes[0]
        for other in sizes[1:]:
            size = _common_size(size, other)
        result.append(size)
    return tuple(result)


def seen_in(value: Atom | Array, shape: Position) -> Callable[[Sequence[Atom]], Atom]:
    """The elements of a number or an array, by their indices in a shape that it broadcasts to."""
    if isinstance(value, Atom):
        return lambda index: value
    pairs = list(zip(value.shape[::-1], shape[::-1], strict=False))[::-1]
    is_repeated = len(value.shape) < len(shape) or any(ours is ONE is not theirs for ours, theirs in pairs)
    array = stored(value) if is_repeated and isinstance(value, Lazy) else value
    extra = [ZERO] * (len(array.shape) - len(pairs))

    def along(i: Atom, ours: Atom, theirs: Atom) -> Atom:
        return ZERO if ours is ONE else i if ours is theirs or isinstance(ours, Const) else call("spread", i, ours)

    def element(index: Sequence[Atom]) -> Atom:
        own = zip(index[len(index) - len(pairs) :], pairs, strict=True)
        return array.at([*extra, *(along(i, *sizes) for i, sizes in own)])

    return element


def mapped(function: Callable[..., Atom], *operands: Value) -> Atom | Lazy:
    """A function of numbers, applied to numbers and arrays that broadcast together."""
    for operand in operands:
        if not isinstance(operand, Atom | Array):
            raise Unreadable(f"a number or an array is needed here, not {described(operand)}")
    arrays = [x for x in operands if isinstance(x, Array)]
    shape = common_shape([x.shape for x in arrays]) if arrays else ()
    readers = [seen_in(x, shape) for x in operands]
    if not shape:
        return function(*(read(()) for read in readers))
    with builder().within(Block()):  # only for the type
        dtype = function(*(Var(x.type if isinstance(x, Atom) else x.dtype) for x in operands)).type
    sources = tuple(source for array in arrays for source in array.sources)
    return Lazy(shape, dtype, lambda index: function(*(read(index) for read in readers)), sources)


def applied(function: Function, *operands: Value, is_ufunc: bool = False) -> Atom | Lazy:
    """An operator or a ufunc."""
    is_ufunc |= any(isinstance(x, Array) for x in operands)
    return mapped(lambda *numbers: function(*numbers, is_ufunc=is_ufunc), *operands)


def may_disturb(target: View, value: Value) -> bool:
    """Whether writing to an array could change elements of a value that are still to be read."""
    originals = reading().originals
    for source in value.sources if isinstance(value, Array) else ():
        if source.buffer is not target.buffer and {source.buffer, target.buffer} <= originals:
            continue
        ours, theirs = ((x.buffer, x.offset, x.shape, x.steps) for x in (target, source))
        if ours != theirs:
            return True
    return False


def check_fits(value: Value, shape: Position) -> None:
    """Fail unless a value broadcasts to a shape."""
    if not isinstance(value, Atom | Array):
        raise Unreadable(f"{described(value)} cannot be written to an array")
    sizes = value.shape if isinstance(value, Array) else ()
    for ours, theirs in zip(sizes[::-1], (*shape[::-1], *[ONE] * len(sizes)), strict=False):
        fits = TRUE if ours is theirs else equal(ours, theirs) | equal(ours, 1)
        require(fits, ValueError, "an axis of size {} cannot be written to one of size {}", ours, theirs)


def begin_write(target: Value) -> None:
    """Note a write of the user's."""
    if not isinstance(target, View) or not target.is_writable:
        raise Unreadable("this array is read-only")
    reading().writes += 1


def write(target: View, value: Value, in_order: bool = False) -> None:
    """Set all of an array. Unless that is done ``in_order``, as a ufunc does it, the value is read first."""
    begin_write(target)
    check_fits(value, target.shape)
    if not in_order and may_disturb(target, value):
        value = stored(value)
    element = seen_in(value, target.shape)
    for_each(target.shape, lambda index: store(target.buffer, target.place(index), cast(element(index), target.dtype)))


def write_result(target: View, function: Function, *operands: Value) -> View:
    """A ufunc with ``out``. Numba stores operands that are expressions first, and then goes element by element."""
    begin_write(target)
    ready = [stored(x) if isinstance(x, Lazy) and may_disturb(target, x) else x for x in operands]
    write(target, applied(function, *ready, is_ufunc=True), in_order=True)
    return target
