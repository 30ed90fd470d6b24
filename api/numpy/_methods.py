"""Gives arrays their operators and methods, which are the namespace's functions."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.errors import BAD_INPUT, BadType, BadValue, blame
from gradloom.ops.core import Array, state
from gradloom.ops.core.unknown import TracedNumber

from . import _indexing
from ._array import (
    PART_OF,
    Access,
    access_of,
    as_scalar,
    copied,
    is_complex,
    ndarray,
    stored_window,
    view_of,
    window_of,
)
from ._conversion import Device, DTypeLike, as_dtype, as_order, assign, check_casting, into
from ._host import on_values
from ._products import multiplied
from ._ufunc import NO_ATTRIBUTES, ufunc

_new = object.__new__
_reshape = inspect.unwrap(xp.reshape)
_OPERANDS = (ndarray, int, float, complex, np.generic, np.ndarray, Array, list, tuple, range, TracedNumber)


def _is_operand(other: object) -> bool:
    """Anything else, such as a sparse matrix or a quantity with units, is asked to do the operation itself."""
    return isinstance(other, _OPERANDS)


def _operator(op: ufunc, is_reflected: bool = False) -> Callable[[ndarray, Any], ndarray]:
    plans = op.plans

    def operate(self: ndarray, other: Any) -> ndarray:
        ours, kind = self._array, type(other)
        if ours is not None and type(self) is ndarray:  # what ``ufunc.compute`` does first, in half its time
            if kind is ndarray and (theirs := other._array) is not None:
                plan = plans.get((theirs.spec, ours.spec) if is_reflected else (ours.spec, theirs.spec))
            elif kind is float or (kind is int and 0 <= other < 128):
                theirs, plan = other, plans.get((kind, ours.spec) if is_reflected else (ours.spec, kind))
            else:
                plan = None
            if plan is not None:
                result = _new(ndarray)
                result._array = plan.op.apply((theirs, ours) if is_reflected else (ours, theirs), NO_ATTRIBUTES, plan)
                return result
        if kind is ndarray or kind is float:
            try:
                return op.compute((other, self) if is_reflected else (self, other))
            except BAD_INPUT as error:
                raise blame(op.__name__, error) from None
        repeats = kind in (list, tuple) and op is xp.multiply and self.dtype.kind in "iu"
        if not _is_operand(other) or (repeats and access_of(self) is Access.SCALAR):  # as in ``[0] * count``
            return NotImplemented
        return op(other, self) if is_reflected else op(self, other)

    return operate


def _squaring(power: Callable[[ndarray, Any], ndarray]) -> Callable[[ndarray, Any], ndarray]:
    """``x ** 2`` is a square, whose gradient is one product."""

    def operate(self: ndarray, other: Any) -> ndarray:
        return (
            xp.square(self)
            if type(other) in (int, float) and other == 2 and self.dtype.kind == "f"
            else power(self, other)
        )

    return operate


def _in_place(op: ufunc) -> Callable[[ndarray, Any], ndarray]:
    operate = _operator(op)

    def update(self: ndarray, other: Any) -> ndarray:
        if access_of(self) is Access.SCALAR:
            return operate(self, other)
        ours, theirs = self._array, other._array if type(other) is ndarray else other if type(other) is float else None
        if ours is not None and theirs is not None and state.recorder is None:
            plan = op.plans.get((ours.spec, float if isinstance(theirs, float) else theirs.spec))
            if plan is not None and plan.outputs[0] is ours.spec:
                plan.op.apply_into(ours, (ours, theirs))
                return self
        try:
            return into(self, op(self, other))
        except BAD_INPUT as error:
            raise blame(op.__name__, error) from None

    return update


def _equality(op: ufunc, if_unrelated: bool) -> Callable[[ndarray, Any], ndarray]:
    operate = _operator(op)

    def compare(self: ndarray, other: Any) -> ndarray:
        if other is None or isinstance(other, str):
            return as_scalar(xp.full(self.shape, if_unrelated, device=self.device))
        return operate(self, other)

    return compare


def _matmul(self: ndarray, other: Any) -> ndarray:
    try:
        return multiplied(self, other) if _is_operand(other) else NotImplemented
    except BAD_INPUT as error:
        raise blame("matmul", error) from None


class Flat:
    """An array's elements as one sequence, which can be written to."""

    def __init__(self, base: ndarray) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[ndarray]:
        return (self.base[index] for index in np.ndindex(self.base.shape))

    def __getitem__(self, key: Any) -> ndarray:
        return copied(self.base.reshape(-1)[key])

    def __setitem__(self, key: Any, values: Any) -> None:
        xp.put(self.base, xp.arange(self.base.size)[key], values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.base, dtype).ravel()


class _Methods:
    """Those that are not just a function of the same name."""

    def __iter__(self: Any) -> Iterator[ndarray]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, value: Any) -> bool:
        return bool(xp.any(self == value))

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        return round(self.asnumpy()[()]) if ndigits is None else xp.round(self, ndigits)

    def __floor__(self: Any) -> int:
        return math.floor(self.asnumpy()[()])

    def __ceil__(self: Any) -> int:
        return math.ceil(self.asnumpy()[()])

    def __copy__(self: Any) -> ndarray:
        return self.copy()

    def __deepcopy__(self: Any, memo: dict[int, object]) -> ndarray:
        return self.copy()

    def copy(self: Any, order: str = "C") -> ndarray:
        """A new array with the same values and history."""
        return copied(self) if access_of(self) is Access.SCALAR else xp.copy(self, order)

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> ndarray:
        """``reshape``, which here takes separate sizes too."""
        try:
            return _reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)
        except BAD_INPUT as error:
            raise blame("reshape", error) from None

    def transpose(self: Any, *axes: Any) -> ndarray:
        """``transpose``, which here takes separate axes too."""
        return xp.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self: Any, order: str = "C") -> ndarray:
        """A copy with one axis."""
        return copied(xp.ravel(self, order))

    def astype(
        self: Any, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> ndarray:
        """The values in another dtype."""
        if casting != "unsafe":
            check_casting(self.dtype, as_dtype(dtype), casting)
        found = xp.astype(self, dtype, copy=copy)
        return found if order == "K" else xp.asarray(found, order=as_order(order))

    def to_device(self: Any, device: Device, /, *, stream: None = None) -> ndarray:
        """This array if it is on the device, and else a copy there."""
        if stream is not None:
            raise BadValue("the engine chooses the stream", "to_device")
        return xp.astype(self, self.dtype, copy=False, device=device)

    as_in_ctx = as_in_context = to_device

    def view(self: Any, dtype: DTypeLike = None) -> ndarray:
        """The same memory, as it is or with complex numbers as pairs. Another dtype gets a read-only copy."""
        window, kind = window_of(self), self.dtype if dtype is None else as_dtype(dtype)
        if kind == self.dtype:
            return view_of(self, window)
        if self.ndim and is_complex(self) and kind == PART_OF[self.dtype]:
            return view_of(self, stored_window(self), kind).reshape(*self.shape[:-1], -1, copy=False)
        if (
            self.ndim
            and kind.kind == "c"
            and PART_OF[kind] == self.dtype
            and window.strides[-1] == 1
            and self.shape[-1] % 2 == 0
        ):
            return view_of(self, window.sliced(self.ndim - 1, slice(None, None, 2)), kind)
        bits: ndarray = on_values(np.ndarray.view, (self, kind), {}, False)
        bits.flags.writeable = False
        return bits

    def compress(self: Any, condition: Any, axis: int | None = None, out: ndarray | None = None) -> ndarray:
        """The slices of an axis for which a vector is nonzero."""
        return xp.compress(condition, self, axis, out)

    def fill(self: Any, value: Any) -> None:
        """Write one value to every element."""
        if np.size(value) != 1:
            raise BadType(f"it takes one value, not shape {np.shape(value)}", "fill")
        self[...] = value

    def sort(self: Any, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Sort in place."""
        assign(self, xp.sort(self, axis, kind))

    def partition(self: Any, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
        """Partition in place."""
        assign(self, xp.partition(self, kth, axis, kind))


def _as_method(plain: Callable[..., Any]) -> Callable[..., Any]:
    """A ufunc does not bind by itself."""
    return (lambda self: plain(self)) if isinstance(plain, ufunc) else plain


def install() -> None:
    """Called once, when the namespace has all its functions."""
    members = {name: value for name, value in vars(_Methods).items() if callable(value)}
    arithmetic = {"add": xp.add, "sub": xp.subtract, "mul": xp.multiply, "truediv": xp.divide, "pow": xp.power}
    arithmetic |= {"floordiv": xp.floor_divide, "mod": xp.remainder, "lshift": xp.left_shift, "rshift": xp.right_shift}
    arithmetic |= {"and": xp.bitwise_and, "or": xp.bitwise_or, "xor": xp.bitwise_xor}
    for name, op in arithmetic.items():
        members |= {f"__{name}__": _operator(op), f"__r{name}__": _operator(op, True), f"__i{name}__": _in_place(op)}
    orders = {"lt": xp.less, "le": xp.less_equal, "gt": xp.greater, "ge": xp.greater_equal, "divmod": xp.divmod}
    members |= {f"__{name}__": _operator(op) for name, op in orders.items()}
    members |= {"__eq__": _equality(xp.equal, False), "__ne__": _equality(xp.not_equal, True)}
    members["__pow__"] = _squaring(members["__pow__"])
    members |= {"__rdivmod__": _operator(xp.divmod, True), "__matmul__": _matmul}
    members["__rmatmul__"] = lambda self, other: xp.matmul(other, self) if _is_operand(other) else NotImplemented
    members["__imatmul__"] = lambda self, other: xp.matmul(self, other, out=self)
    unary = {"__neg__": xp.negative, "__pos__": xp.positive, "__abs__": xp.absolute, "__invert__": xp.invert}
    members |= {name: _as_method(op) for name, op in unary.items()}
    members |= {"__getitem__": _indexing.get, "__setitem__": _indexing.put}
    same = (
        "all any argmax argmin argpartition argsort choose clip conj conjugate cumprod cumsum diagonal dot max mean min"
    )
    same += " nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
    members |= {name: _as_method(getattr(xp, name)) for name in same.split()}
    members |= {"T": property(inspect.unwrap(xp.transpose)), "mT": property(xp.matrix_transpose)}
    members["real"] = property(xp.real, lambda self, values: assign(self.real, values))
    members["imag"] = property(xp.imag, lambda self, values: assign(self.imag, values))
    members["flat"] = property(Flat, lambda self, values: Flat(self).__setitem__(..., values))
    for name, member in members.items():
        setattr(ndarray, name, member)
