"""Arrays from other things, in other dtypes and on other devices; and writing one array into another."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from gradloom.autograd.parts import note_lent
from gradloom.engine import dlpack
from gradloom.engine.devices import Context, cpu, current_context
from gradloom.engine.errors import GradientWouldBeLost
from gradloom.engine.launch import DType
from gradloom.ops.core import Array, Call, NDArray, Spec, dtypes, ops, state
from gradloom.ops.core.ndarray import borrowed_from_gpu
from gradloom.ops.core.nesting import leaves_of
from gradloom.ops.core.spec import one_of
from gradloom.ops.core.unknown import NeedsValues, TracedFloat, TracedInt, TracedNumber
from gradloom.ops.families.kernels import as_buffer
from gradloom.ops.shape.creation import filled, moved
from gradloom.ops.shape.movement import broadcast, check_broadcast, reshaped

from ._array import (
    PART_OF,
    Access,
    ArrayLike,
    Weak,
    access_of,
    as_array,
    as_class,
    copied,
    is_complex,
    ndarray,
    stored,
    view_of,
    window_of,
    wrap,
    wrap_like,
    wrap_pairs,
)
from ._declaring import MASK, MATRIX, SCALAR, VECTOR, function

Device = Context | str | None
DTypeLike = npt.DTypeLike | None
SUPPORTED = frozenset((*dtypes.ALL, *dtypes.COMPLEX))


def as_dtype(dtype: DTypeLike) -> DType:
    """A supported dtype from any of its spellings. ``None`` is float64."""
    if dtype is None:
        return dtypes.FLOAT64
    found = np.dtype(dtype)
    found = found if found.isnative else found.newbyteorder()
    if found not in SUPPORTED:
        raise TypeError(f"dtype {found} is not supported; arrays hold booleans, integers, floats and complex numbers")
    return found


def as_device(device: Device) -> Context:
    """A ``device`` argument, or the default."""
    if device is None:
        return current_context()
    if not isinstance(device, Context) and device != "cpu":
        raise ValueError(f"device must be 'cpu' or a Context such as gradloom.gpu(), not {device!r}")
    return cpu() if isinstance(device, str) else device


def as_order(order: str | None) -> str:
    """An ``order`` argument. Only "F" changes a new array's layout."""
    return str(one_of((order or "C").upper(), "order", "C", "F", "A", "K"))


def _as_parts(values: npt.NDArray[Any]) -> npt.NDArray[Any]:
    return values.reshape(-1).view(PART_OF[values.dtype]).reshape(*values.shape, 2)


def from_values(values: npt.NDArray[Any] | np.generic, device: Device = None) -> ndarray:
    """A copy of NumPy's array or scalar."""
    dtype = values.dtype if values.dtype in SUPPORTED else as_dtype(values.dtype)
    array = np.asarray(values, dtype, order="C")
    made = NDArray.from_values(_as_parts(array) if dtype.kind == "c" else array, as_device(device))
    made = made if state.tracer is None else made.copy()  # each run of a graph starts from these values
    return wrap_pairs(made) if dtype.kind == "c" else wrap(made)


def from_new_values(values: npt.NDArray[Any], device: Device = None) -> ndarray:
    """The same for an array that nothing else will use, which may then need no copy."""
    if values.dtype not in dtypes.ALL or state.tracer is not None:
        return from_values(values, device)
    spec = Spec(values.shape, values.dtype, as_device(device))
    return wrap(NDArray.wrap(as_buffer(values, spec), spec))


def _sharing(values: npt.NDArray[Any]) -> ndarray:
    if values.dtype not in SUPPORTED or not (values.flags.c_contiguous and values.flags.aligned):
        raise ValueError("only contiguous memory of a supported dtype can be used without a copy")
    if values.dtype.kind == "c":
        return as_array(wrap_pairs(NDArray.sharing(_as_parts(values), values.flags.writeable)))
    return as_array(wrap(NDArray.sharing(values, values.flags.writeable)))


def _gathered(items: Any, dtype: DTypeLike, device: Device) -> ndarray:
    """Nested sequences, in which there may be arrays with a history."""
    if isinstance(items, TracedNumber):
        own = np.dtype(weak_kind(items) or items.__class__)
        if dtype is not None and own.kind in "iu" and as_dtype(dtype).kind in "iu":  # it is checked to fit
            own = as_dtype(dtype)
        number = wrap(filled(Spec((), own, as_device(device)), items))
        return number if dtype is None else converted(number, as_dtype(dtype))
    try:
        if state.tracer is not None and any(isinstance(x, TracedNumber) for x in leaves_of(items)):
            raise NeedsValues  # or each value would need a plan of its own
        values = np.asarray(items, dtype)
    except (GradientWouldBeLost, NeedsValues):
        if not isinstance(items, Sequence):
            raise
        parts = [asarray(item, dtype, device=device) for item in items]
        if len({part.shape for part in parts}) > 1:
            raise ValueError(f"the items have different shapes, {[part.shape for part in parts]}") from None
        common = np.result_type(*{part.dtype for part in parts})
        values_of = [stored(converted(part, common)) for part in parts]
        joined = ops._join(*[reshaped(each, (1, *each.shape)) for each in values_of], axis=0)
        return wrap_pairs(joined) if common.kind == "c" else wrap(joined)
    if isinstance(items, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; fill it first")
    return from_values(values, device)


def operand(x: ArrayLike) -> ndarray:
    """An argument as an array, for a function that only reads it."""
    if type(x) is ndarray:
        return x
    if isinstance(x, Array):
        return from_values(x.asnumpy(), x.context) if x.spec.dtype.kind == "c" else wrap(x)
    if type(x) is Weak:
        return wrap(stored(x))
    if isinstance(x, ndarray):
        return as_class(x, ndarray)
    return _gathered(x, None, None)


def viewable(x: ArrayLike) -> ndarray:
    """An argument as an array, for a function that gives a view of it."""
    return asarray(x) if isinstance(x, Array) else operand(x)


@contextlib.contextmanager
def written_through(target: object) -> Iterator[ndarray]:
    """An argument as an array, for a function that writes to it. NumPy's own gets the values afterwards."""
    if not isinstance(target, ndarray | NDArray | np.ndarray):
        raise TypeError(f"only an array can be written to, not {type(target).__name__}")
    yield (x := viewable(target))
    if isinstance(target, np.ndarray):
        into(target, x)


@function(Call(MATRIX), Call([VECTOR, VECTOR]), Call([[SCALAR, 1], [2, SCALAR]]), Call([1, 2.5]), Call(MATRIX, complex))
def asarray(
    a: ArrayLike, dtype: DTypeLike = None, order: str | None = None, *, device: Device = None, copy: bool | None = None
) -> ndarray:
    """An array itself, or else a new one from numbers, sequences or another library's array.

    An ``NDArray`` is not copied. NumPy's own array is, unless ``copy`` is false.
    """
    if isinstance(a, ndarray | Array):
        if isinstance(a, Array):
            note_lent(a)
        given = x = a if type(a) is ndarray else as_array(operand(a))
        x = x if dtype is None else converted(x, as_dtype(dtype))
        x = x if device is None else on_device(x, as_device(device))
        x = x if order is None else _in_order(x, as_order(order))
        if x is not given and copy is False:
            raise ValueError("another dtype, order or device needs a copy")
        is_copied = x is given and (copy or access_of(x) is Access.SCALAR)
        return as_array(_in_order(copied(x), as_order(order)) if is_copied else x)
    if copy is False:
        return asarray(_sharing(np.asarray(a, copy=False)), dtype, order, device=device, copy=False)
    return as_array(_in_order(_gathered(a, dtype, device), as_order(order)))


def _in_order(x: ndarray, order: str) -> ndarray:
    if order == "F" and not x.flags.f_contiguous:
        return copied(x.T).T
    return copied(x) if order == "C" and x._array is None and not x.flags.c_contiguous else x


@function(Call(MATRIX), Call(VECTOR, ndmin=3), Call([VECTOR, [1, 2, 3, 4]]), Call(MATRIX, order="F"), Call(True))
def array(
    object: ArrayLike,
    dtype: DTypeLike = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: Device = None,
) -> ndarray:
    """A new array from numbers, sequences or arrays, whose history it has. There are no subclasses for ``subok``."""
    x = asarray(object, dtype, order, device=device, copy=copy)
    return x if x.ndim >= ndmin else x.reshape((1,) * (ndmin - x.ndim) + x.shape)


@function(Call(MATRIX))
def asanyarray(a: ArrayLike, dtype: DTypeLike = None, order: str | None = None) -> ndarray:
    """``asarray``."""
    return asarray(a, dtype, order)


@function(Call(MATRIX), Call(SCALAR))
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None) -> ndarray:
    """An array with at least one axis, whose rows follow one another in memory."""
    return array(a, dtype, copy=None, order="C", ndmin=1)


@function(Call(MATRIX))
def asfortranarray(a: ArrayLike, dtype: DTypeLike = None) -> ndarray:
    """An array with at least one axis, whose columns follow one another in memory."""
    return array(a, dtype, copy=None, order="F", ndmin=1)


@function(Call(MATRIX), Call(SCALAR), Call(MATRIX, "F"))
def copy(a: ArrayLike, order: str | None = "K", subok: bool = False) -> ndarray:
    """A new array with the same values and history."""
    return asarray(a, None, order, copy=True)


def _from_gpu(x: Any, device: Device, copy: bool | None) -> ndarray:
    vector, window, dtype = borrowed_from_gpu(x)
    view = view_of(wrap(vector), window, dtype, vector.writable)
    if not view.flags.c_contiguous:
        if copy is False:
            raise ValueError("only contiguous memory can be used without a copy")
        return asarray(view, order="C", device=device)
    whole = NDArray.wrap(vector._data, vector.spec.like(window.shape + (2,) * (dtype.kind == "c")))
    shared = as_array(wrap_pairs(whole) if dtype.kind == "c" else wrap(whole))
    return asarray(shared, device=device, copy=copy)


@function()
def from_dlpack(x: Any, /, *, device: Device = None, copy: bool | None = None) -> ndarray:
    """An array on the memory of another library's array, if that is contiguous, and else a copy."""
    if isinstance(x, ndarray | NDArray):
        return asarray(x, device=device, copy=copy)
    if dlpack.device_of(x)[0] == dlpack.CUDA:
        return _from_gpu(x, device, copy)
    values = np.from_dlpack(x)
    shares = copy is False or (copy is None and values.flags.c_contiguous and values.flags.aligned)
    return asarray(
        _sharing(values) if shares else values, device=device, copy=False if copy is False and shares else None
    )


def parts_of(z: ndarray) -> tuple[ndarray, ndarray]:
    """Views of a complex array's real and imaginary parts."""
    window, dtype = window_of(z), PART_OF[z.dtype]
    return view_of(z, window, dtype), view_of(z, window._replace(offset=window.offset + 1), dtype)


def from_parts(real: ndarray, imag: ndarray) -> ndarray:
    """The complex array with two parts of one dtype, which broadcast together."""
    shape = np.broadcast_shapes(real.shape, imag.shape)
    columns = [reshaped(broadcast(stored(part), shape), (*shape, 1)) for part in (real, imag)]
    return wrap_pairs(ops._join(*columns, axis=len(shape)))


def converted(x: ndarray, dtype: DType) -> ndarray:
    """An array in a dtype: itself, or else a new one."""
    if x.dtype == dtype:
        return x
    if not is_complex(x):
        values = stored(x)
        if dtype.kind != "c":
            return wrap(ops._cast(values, dtype=dtype))
        real = converted(x, PART_OF[dtype])
        return from_parts(real, wrap(filled(values.spec.like((), real.dtype))))
    if dtype.kind == "c":
        return wrap_pairs(ops._cast(stored(x), dtype=PART_OF[dtype]))
    real, imag = parts_of(x)
    if dtype.kind == "b":
        return converted(real, dtype) | converted(imag, dtype)
    warnings.warn("casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, 4)
    return converted(copied(real), dtype)


def on_device(x: ndarray, device: Context) -> ndarray:
    """An array on a device: itself, or else a new one."""
    return x if x.device is device else wrap_like(x, moved(stored(x), device))


def check_casting(source: DType, target: DType, casting: Any) -> None:
    if source != target and not np.can_cast(source, target, casting):
        raise TypeError(f"{source} cannot be cast to {target} by the rule {casting!r}")


@function(Call(MATRIX, complex), Call(MATRIX, bool))
def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: Device = None) -> ndarray:
    """The values in another dtype. Floats become integers by dropping their fraction."""
    given = operand(x)
    found = converted(given, as_dtype(dtype))
    found = found if device is None else on_device(found, as_device(device))
    if found is given and not copy:
        return found
    found = copied(found) if found is given else found
    return found if access_of(given) is Access.SCALAR else as_array(found)


def common(*arrays: ArrayLike, at_least: DTypeLike = None) -> list[ndarray]:
    """Arguments as arrays of the dtype that they promote to. Python's numbers take the dtype of the arrays."""
    given: list[Any] = [x if is_weak(x) or weak_kind(x) else operand(x) for x in arrays]
    if at_least is None and all(type(x) is ndarray and x.dtype == given[0].dtype for x in given):
        return given
    kinds = [x.dtype if type(x) is ndarray else kind() if (kind := weak_kind(x)) else x for x in given]
    dtype = np.result_type(*kinds, *([] if at_least is None else [at_least]))
    device = next((x.device for x in given if isinstance(x, ndarray)), None)
    return [converted(operand(x), dtype) if isinstance(x, ndarray) else _gathered(x, dtype, device) for x in given]


def weak_kind(x: object) -> type[int] | type[float] | None:
    """``int`` or ``float`` for such a number of Python's, and for what stands for one in a trace."""
    if type(x) is Weak:
        return float if x.dtype.kind == "f" else int
    kind = x.kind if type(x) in (TracedInt, TracedFloat) else x.__class__  # type: ignore[attr-defined]
    return kind if kind in (int, float) else None


def is_weak(x: object) -> bool:
    """Whether it is a number of Python's, which has no dtype of its own."""
    return type(x) in (int, float, complex, bool)


def inexact(x: ArrayLike) -> ndarray:
    """An array as floats or complex numbers. Integers become float64."""
    array = operand(x)
    return array if array.dtype.kind in "fc" else converted(array, dtypes.FLOAT64)


def fitted(value: ArrayLike, target: ndarray, ndim: int) -> ndarray:
    """What is assigned, in the target's dtype and on its device, with at most so many axes."""
    if isinstance(value, ndarray | Array):
        array = on_device(converted(operand(value), target.dtype), target.device)
    else:
        array = _gathered(value, target.dtype, target.device)
    surplus = array.ndim - ndim
    return array.reshape(array.shape[surplus:]) if surplus > 0 and set(array.shape[:surplus]) == {1} else array


def assign(target: ndarray, value: ArrayLike) -> None:
    """``target[...] = value``."""
    if isinstance(value, ndarray) and value._memory() is target._memory():
        is_same = value.dtype == target.dtype and window_of(value) == window_of(target)
        if is_same and access_of(target) is not Access.READ_ONLY:  # as after ``x[key] += y``
            return
    if type(value) in (int, float) and target.dtype.kind == "f":
        target._store(filled(target._memory().spec.like(()), value))
        return
    array = fitted(value, target, target.ndim)
    check_broadcast(array.shape, target.shape)
    target._store(stored(array))


def into(out: Any, result: ndarray, where: ArrayLike = True, casting: str = "same_kind") -> ndarray:
    """A result, or with an ``out`` argument that array once it has been written. It may be NumPy's own."""
    if out is None:
        return result
    if not isinstance(out, ndarray | np.ndarray):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    check_casting(result.dtype, out.dtype, casting)
    if where is not True:
        result = choice(operand(where), converted(result, out.dtype), operand(out))
    if isinstance(out, ndarray):
        check_broadcast(result.shape, out.shape)
        assign(out, result)
    else:
        np.copyto(out, np.asarray(result), "unsafe")
    return out  # type: ignore[return-value]


def choice(condition: ndarray, chosen: ndarray, other: ndarray) -> ndarray:
    """``where``, for two arrays of one dtype."""
    mask = stored(converted(condition, dtypes.BOOL))
    mask = reshaped(mask, (*mask.shape, 1)) if is_complex(chosen) else mask
    return wrap_like(chosen, ops._choice.apply((stored(chosen), stored(other), mask)))


@function(Call(MATRIX, VECTOR), Call(MATRIX, 1, where=MASK))
def copyto(dst: ndarray, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True) -> None:
    """Write values to an array, or to those of its elements for which ``where`` holds."""
    into(dst, common(src, dst)[0] if is_weak(src) or weak_kind(src) else operand(src), where, casting)
