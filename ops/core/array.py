"""What real arrays and traced ones have in common: a spec, and operators as methods."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Protocol, Self

import numpy.typing as npt

from gradloom.engine.devices import Context
from gradloom.engine.errors import BadType, BadValue
from gradloom.engine.launch import Shape

from .operators import OperatorMethods, ops, registry
from .spec import Spec


class Gradients(Protocol):
    """The part of ``autograd`` that arrays have as methods. It is handed in, since it is built on them."""

    def attach_grad(self, array: Array, grad_req: str, stype: str | None) -> None: ...

    def grad_of(self, array: Array) -> Any: ...

    def backward(
        self, heads: Array, head_grads: Any, retain_graph: bool | None, train_mode: bool, create_graph: bool
    ) -> None: ...


class Array(OperatorMethods):
    """An n-dimensional array of one dtype on one device."""

    __slots__ = ("__weakref__", "_node", "spec")
    __array_priority__ = 1000.0
    __array_ufunc__ = None

    _gradients: ClassVar[Gradients]

    spec: Spec
    _data: Any  # a buffer, or whatever stands for one in a trace
    _node: Any  # the tape's node and output index, or None

    @classmethod
    def wrap(cls, data: Any, spec: Spec, node: Any = None) -> Self:
        """An array around existing data."""
        array = object.__new__(cls)
        array._data, array.spec, array._node = data, spec, node
        return array

    def _is_sole(self) -> bool:
        """Whether it is all of its storage, and nothing else can see that."""
        raise NotImplementedError

    def _overlaps(self, other: Array) -> bool:
        """Whether a write to one of the two may change the other."""
        raise NotImplementedError

    def asnumpy(self) -> npt.NDArray[Any]:
        """A copy of the values, with no history. Raises if they are not to be had."""
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def dtype(self) -> Any:
        """NumPy's scalar class, such as ``numpy.float32``."""
        return self.spec.dtype.type

    @property
    def context(self) -> Context:
        return self.spec.context

    ctx = context

    @property
    def stype(self) -> str:
        return "default"

    @property
    def T(self) -> Self:
        """A copy with the axes reversed."""
        return ops.transpose(self) if self.ndim > 1 else self

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Give the array a ``grad`` of zeros, which ``backward`` writes or adds to. Its history stays in the graph."""
        self._gradients.attach_grad(self, grad_req, stype)

    @property
    def grad(self) -> Self | None:
        """The array that holds the gradient, or ``None`` if none is attached."""
        return self._gradients.grad_of(self)

    def backward(
        self,
        out_grad: Array | None = None,
        retain_graph: bool | None = None,
        train_mode: bool = True,
        create_graph: bool = False,
    ) -> None:
        """``autograd.backward`` with this array as the head."""
        self._gradients.backward(self, out_grad, retain_graph, train_mode, create_graph)

    def __len__(self) -> int:
        if not self.ndim:
            raise BadType("an array with no axes has no length", "len")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Self:
        return ops._getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        ops._setitem(self, key, value)

    def __add__(self, other: Array | float) -> Self:
        return ops.broadcast_add.apply((self, other))

    def __radd__(self, other: float) -> Self:
        return ops.broadcast_add.apply((other, self))

    def __iadd__(self, other: Array | float) -> Self:
        return ops.broadcast_add.apply_into(self, (self, other))

    def __sub__(self, other: Array | float) -> Self:
        return ops.broadcast_sub.apply((self, other))

    def __rsub__(self, other: float) -> Self:
        return ops.broadcast_sub.apply((other, self))

    def __isub__(self, other: Array | float) -> Self:
        return ops.broadcast_sub.apply_into(self, (self, other))

    def __mul__(self, other: Array | float) -> Self:
        return ops.broadcast_mul.apply((self, other))

    def __rmul__(self, other: float) -> Self:
        return ops.broadcast_mul.apply((other, self))

    def __imul__(self, other: Array | float) -> Self:
        return ops.broadcast_mul.apply_into(self, (self, other))

    def __truediv__(self, other: Array | float) -> Self:
        return ops.broadcast_div.apply((self, other))

    def __rtruediv__(self, other: float) -> Self:
        return ops.broadcast_div.apply((other, self))

    def __itruediv__(self, other: Array | float) -> Self:
        return ops.broadcast_div.apply_into(self, (self, other))

    def __mod__(self, other: Array | float) -> Self:
        return ops.broadcast_mod.apply((self, other))

    def __rmod__(self, other: float) -> Self:
        return ops.broadcast_mod.apply((other, self))

    def __imod__(self, other: Array | float) -> Self:
        return ops.broadcast_mod.apply_into(self, (self, other))

    def __pow__(self, other: Array | float) -> Self:
        return ops.broadcast_power.apply((self, other))

    def __rpow__(self, other: float) -> Self:
        return ops.broadcast_power.apply((other, self))

    def __ipow__(self, other: Array | float) -> Self:
        return ops.broadcast_power.apply_into(self, (self, other))

    def __lt__(self, other: Array | float) -> Self:
        return ops.broadcast_lesser.apply((self, other))

    def __le__(self, other: Array | float) -> Self:
        return ops.broadcast_lesser_equal.apply((self, other))

    def __gt__(self, other: Array | float) -> Self:
        return ops.broadcast_greater.apply((self, other))

    def __ge__(self, other: Array | float) -> Self:
        return ops.broadcast_greater_equal.apply((self, other))

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return ops.broadcast_equal.apply((self, other))

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return (
            NotImplemented if other is None or isinstance(other, str) else ops.broadcast_not_equal.apply((self, other))
        )

    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        return ops.negative.apply((self,))

    def __pos__(self) -> Self:
        return self.copy()

    def __abs__(self) -> Self:
        return ops.abs(self)

    def __matmul__(self, other: Array) -> Self:
        return ops.matmul(self, other)

    def copy(self) -> Self:
        """A new array with the same values."""
        return ops.identity.apply((self,))

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.copy()

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        """The values in another dtype. With ``copy=False``, this array itself if it has that dtype."""
        is_ready = not copy and self.spec.dtype == dtype and not (self.spec.mask and self.spec.dtype.kind in "iu")
        return self if is_ready else ops.cast(self, dtype)

    def reshape(self, *sizes: Any, shape: Any = None, reverse: bool = False) -> Self:
        """A view in another shape, given as ``reshape`` takes it or as separate sizes."""
        if bool(sizes) == (shape is not None):
            raise BadValue("give the new shape once", "reshape")
        return ops._reshape_view(self, shape if not sizes else sizes[0] if len(sizes) == 1 else sizes, reverse)

    def detach(self) -> Self:
        """A view through which no gradient flows."""
        return ops._detach(self)

    def copyto(self, other: Self | Context) -> Self:
        """Copy the values to a device, or into an array of the same shape on any device."""
        return ops._copyto(self, other)

    def as_in_context(self, context: Context) -> Self:
        """This array if it is on the device, and else a copy there."""
        return self if context is self.context else self.copyto(context)

    as_in_ctx = as_in_context

    def as_nd_ndarray(self) -> Self:
        """This array."""
        return self

    def as_np_ndarray(self) -> Any:
        """An array of ``gradloom.np`` on the same storage, with the same history."""
        return importlib.import_module("gradloom.np").asarray(self)

    def expand_dims(self, axis: int, inplace: bool = False, **options: Any) -> Self:
        """The array with a new axis of size 1: a copy, or with ``inplace`` a view."""
        return (ops._expand_dims if inplace else ops.expand_dims)(self, axis, **options)

    def squeeze(self, axis: Any = None, inplace: bool = False, **options: Any) -> Self:
        """The array without axes of size 1: a copy, or with ``inplace`` a view."""
        return (ops._squeeze if inplace else ops.squeeze)(self, axis, **options)

    def flatten(self, inplace: bool = False, **options: Any) -> Self:
        """A matrix that keeps the first axis and merges the others: a copy, or with ``inplace`` a view."""
        return (ops._flatten if inplace else ops.flatten)(self, **options)

    def broadcast_like(self, other: Array, *axes: Any, **options: Any) -> Self:
        """The array repeated into the shape of another."""
        return ops.broadcast_like(self, other, *axes, **options)

    def slice_assign(self, rhs: Any, begin: Any, end: Any, step: Any = None) -> Self:
        """Write to the part that ``slice`` would give, and return this array."""
        return ops._slice_assign(self, rhs, begin, end, step)

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any = None) -> Self:
        """Fill the part that ``slice`` would give, and return this array."""
        return self.slice_assign(value, begin, end, step)

    def tostype(self, stype: str) -> Any:
        """A copy with the storage type "default", "row_sparse" or "csr"."""
        return ops._cast_storage(self, stype)


def install_methods() -> None:
    """Give arrays the operators that are declared as methods, unless they have their own of those names."""
    for op in set(registry.values()):
        name = op.name if (method := op.declared.get("method")) is True else method
        if isinstance(name, str) and name not in vars(Array):
            setattr(OperatorMethods, name, as_function(op))


def as_function(op: Any, name: str | None = None) -> Callable[..., Any]:
    """An operator as a plain function, which binds as a method and which ``help`` describes."""

    call = op.__call__  # which spares each call a look-up

    def function(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    function.__name__ = function.__qualname__ = name or op.name
    function.__doc__ = op.__doc__
    vars(function)["__wrapped__"] = op
    return function
