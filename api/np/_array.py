"""The array of ``mx.np``, and how a function of ``gradloom.numpy`` is given MXNet's defaults."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy

import gradloom.numpy as xp
from gradloom.autograd.parts import note_lent
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadType, Unsupported
from gradloom.engine.launch import DType
from gradloom.numpy._array import Access, as_array, as_class, copied, window_of, wrap
from gradloom.numpy._conversion import converted
from gradloom.ops.core import Array, NDArray, dtypes
from gradloom.ops.core.nesting import flatten, regroup

Function = Callable[..., Any]
_FLOAT_NAMES = ("float16", "float32", "float64", "double", "float")


def _is_dtype(x: object) -> bool:
    is_class = isinstance(x, type) and issubclass(x, numpy.generic | float)
    return is_class or isinstance(x, numpy.dtype) or (isinstance(x, str) and x in _FLOAT_NAMES)


def _widest_float(leaves: Sequence[Any]) -> DType | None:
    """The dtype of a call's float results, or ``None`` if it names one. NumPy's float64 is float32 here."""
    widest = None
    for x in leaves:
        if isinstance(x, xp.ndarray | Array):
            dtype = numpy.dtype(x.dtype)
            if dtype.kind in "fc" and (widest is None or dtype.itemsize > widest.itemsize):
                widest = dtype
        elif _is_dtype(x):
            return None
    return dtypes.FLOAT32 if widest is None else widest if widest.kind == "f" else None


def _operand(x: Any) -> Any:
    """NumPy's scalars are plain numbers, which take an array's dtype."""
    return as_class(x, xp.ndarray) if type(x) is ndarray else x.item() if isinstance(x, numpy.generic) else x


def own(x: xp.ndarray, real: DType | None = None) -> ndarray:
    """A new result as one of these arrays. As in MXNet, it is no view."""
    if real is not None and x.dtype.kind == "f" and x.dtype != real:
        x = converted(x, real)
    elif x._array is None and (x._base is not None or x._access is Access.READ_ONLY):
        x = copied(x)
    return as_class(x, ndarray)


def adapted(function: Function) -> Function:
    """A function of ``gradloom.numpy`` for these arrays. It also takes ``ctx``."""

    @functools.wraps(function, updated=())
    def call(*args: Any, ctx: Context | None = None, **kwargs: Any) -> Any:
        given: list[Any] = []
        nesting = flatten((args, kwargs), given)
        operands = list(map(_operand, given))
        with ctx or contextlib.nullcontext():
            args, kwargs = regroup(nesting, iter(operands))
            found: list[Any] = []
            nesting = flatten(function(*args, **kwargs), found)
        real, originals = _widest_float(given), {id(x): theirs for x, theirs in zip(operands, given, strict=True)}
        results = [
            originals[id(y)] if id(y) in originals else own(y, real) if isinstance(y, xp.ndarray) else y for y in found
        ]
        return regroup(nesting, iter(results))

    return call


def as_positions(index: Any) -> Any:
    """An index, in which floats count as integers."""
    if isinstance(index, tuple):
        return tuple(map(as_positions, index))
    if isinstance(index, xp.ndarray | Array) and numpy.dtype(index.dtype).kind == "f":
        return index.detach().astype(dtypes.INT64)
    return _operand(index)


def by_rows(order: str, caller: str) -> str:
    """An ``order`` argument for a new array. A view depends on the layout, so these arrays have only one."""
    if order != "C":
        raise Unsupported(f"the arrays of mx.np have the order 'C' alone, not {order!r}", caller)
    return order


def _operator(name: str) -> Function:
    theirs = getattr(xp.ndarray, name)

    def operate(self: ndarray, *other: Any) -> Any:
        ours = as_class(self, xp.ndarray)
        result = theirs(ours, *map(_operand, other))
        if result is ours or result is NotImplemented:
            return self if result is ours else result
        is_usual = result.dtype == ours.dtype or result.dtype.kind != "f"
        return own(result, None if is_usual else _widest_float((self, *other)))

    return operate


class ndarray(xp.ndarray):
    """An array of ``gradloom.numpy`` with MXNet's rules. Floats are float32 unless an operand is wider, and may index.

    An index that selects contiguous elements gives a view, and everything else a copy.
    """

    __slots__ = ()
    __array_priority__ = 1001.0

    def __getitem__(self, key: Any) -> ndarray:
        part = as_class(self, xp.ndarray)[as_positions(key)]
        return as_class(part, ndarray) if window_of(part).is_contiguous else own(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        as_array(as_class(self, xp.ndarray))[as_positions(key)] = _operand(value)

    def __bool__(self) -> bool:
        return bool(self.size) and super().__bool__()

    def __int__(self) -> int:
        return int(self.asscalar())

    def __float__(self) -> float:
        return float(as_class(self, xp.ndarray).reshape(()))

    def __repr__(self) -> str:
        if not hasattr(self._memory(), "writable"):
            return super().__repr__()
        options = f", dtype={self.dtype}" * (self.dtype not in (dtypes.FLOAT32, dtypes.BOOL))
        options += f", shape={self.shape}" * (self.ndim > 1 and not self.size) + f", ctx={self.ctx}" * self.ctx.is_gpu
        return f"array({numpy.array2string(self.asnumpy(), separator=', ', prefix='array(')}{options})"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_class, (as_class(self, xp.ndarray), ndarray)

    @property
    def T(self) -> ndarray:  # type: ignore[override]
        """A copy with the axes reversed."""
        return self.transpose()  # type: ignore[return-value]

    def as_np_ndarray(self) -> ndarray:
        """This array."""
        return self

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        return self.asnumpy().reshape(())[()]

    def copy(self, order: str = "C") -> ndarray:
        """A new array with these values."""
        return own(as_class(self, xp.ndarray).copy(by_rows(order, "copy")))

    def copyto(self, other: Any) -> Any:
        """Copy the values to a device, or into an array of the same shape."""
        if isinstance(other, Context):
            return self.copy() if other is self.ctx else self.as_in_ctx(other)  # type: ignore[attr-defined]
        if not isinstance(other, xp.ndarray | NDArray) or other.shape != self.shape:
            raise BadType(f"other must be a Context, or an array of shape {self.shape}", "copyto")
        xp.copyto(xp.asarray(other) if isinstance(other, NDArray) else as_class(other, xp.ndarray), self, "unsafe")
        return other

    def reshape_view(self, *shape: Any) -> ndarray:
        """A view in another shape."""
        return as_class(as_class(self, xp.ndarray).reshape(*shape, copy=False), ndarray)

    def take(self, indices: Any, axis: int | None = None, mode: str = "raise") -> ndarray:
        """The slices of an axis at some indices."""
        return own(xp.take(self, as_positions(indices), axis, mode=mode))

    @property
    def stype(self) -> str:
        return "default"

    def _rewrapper(self) -> Callable[[Array], xp.ndarray]:
        return wrapped if self.dtype.kind != "c" else super()._rewrapper()

    _remaker = _rewrapper

    def _same_view_of(self, memory: Array) -> ndarray:
        return as_class(super()._same_view_of(memory), ndarray)

    def _adopt(self, array: Any) -> ndarray:
        return as_class(super()._adopt(array), ndarray)


def wrapped(array: Array) -> ndarray:
    """One of these arrays on a storage that nothing else sees."""
    return as_class(wrap(array), ndarray)


def sharing(array: Array) -> ndarray:
    """One of these arrays on an ``NDArray``'s storage, with its history."""
    note_lent(array)
    return wrapped(array)


def _install() -> None:
    arithmetic = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
    names = [f"__{side}{name}__" for name in arithmetic.split() for side in ("", "r", "i")]
    for name in (
        *names,
        *(f"__{name}__" for name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"]),
    ):
        setattr(ndarray, name, _operator(name))
    methods = "all any argmax argmin argsort astype as_in_ctx as_in_context to_device choose clip compress cumprod"
    methods += " cumsum diagonal dot flatten max mean min nonzero prod ravel repeat reshape round searchsorted squeeze"
    methods += " std sum swapaxes trace transpose var __array_function__ __array_ufunc__"
    for name in methods.split():
        setattr(ndarray, name, adapted(getattr(xp.ndarray, name)))


_install()
