"""What real arrays and traced ones have in common: a spec, and operators as methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from gradloom.engine.devices import Context
from gradloom.engine.errors import BadType, BadValue, Unsupported
from gradloom.engine.launch import Shape

from .dtypes import REAL
from .op import ops, registry
from .spec import Spec

ARITHMETIC = {
    "add": "broadcast_add",
    "sub": "broadcast_sub",
    "mul": "broadcast_mul",
    "truediv": "broadcast_div",
    "mod": "broadcast_mod",
    "pow": "broadcast_power",
}


def _operator(name: str, reflected: bool = False) -> Callable[[Array, Any], Any]:
    def method(self: Array, other: Any) -> Any:
        if not isinstance(other, (Array, *REAL)) and (
            other is None or (name.endswith("equal") and isinstance(other, str))
        ):
            return NotImplemented
        return registry[name](other, self) if reflected else registry[name](self, other)

    return method


class Array:
    """An n-dimensional array of one dtype on one device."""

    __slots__ = ("__weakref__", "_data", "_is_mask", "_node", "spec")
    __array_priority__ = 1000.0
    __array_ufunc__ = None

    spec: Spec
    _data: Any  # a buffer, or whatever stands for one in a trace
    _node: Any  # the tape's node and output index, or None
    _is_mask: bool  # set only on the results of comparisons

    @classmethod
    def wrap(cls, data: Any, spec: Spec, node: Any = None) -> Self:
        """An array around existing data."""
        array = object.__new__(cls)
        array._data, array.spec, array._node = data, spec, node
        return array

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
    def T(self) -> Any:
        """A copy with the axes reversed."""
        return ops.transpose(self) if self.ndim > 1 else self

    def __len__(self) -> int:
        if not self.ndim:
            raise BadType("an array with no axes has no length", "len")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return ops._getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        ops._setitem(self, key, value)

    __add__, __radd__ = _operator("broadcast_add"), _operator("broadcast_add", True)
    __sub__, __rsub__ = _operator("broadcast_sub"), _operator("broadcast_sub", True)
    __mul__, __rmul__ = _operator("broadcast_mul"), _operator("broadcast_mul", True)
    __truediv__, __rtruediv__ = _operator("broadcast_div"), _operator("broadcast_div", True)
    __mod__, __rmod__ = _operator("broadcast_mod"), _operator("broadcast_mod", True)
    __pow__, __rpow__ = _operator("broadcast_power"), _operator("broadcast_power", True)
    __lt__, __le__ = _operator("broadcast_lesser"), _operator("broadcast_lesser_equal")
    __gt__, __ge__ = _operator("broadcast_greater"), _operator("broadcast_greater_equal")
    __eq__, __ne__ = _operator("broadcast_equal"), _operator("broadcast_not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return ops.negative(self)

    def __pos__(self) -> Any:
        return self.copy()

    def __abs__(self) -> Any:
        return ops.abs(self)

    def __matmul__(self, other: Array) -> Any:
        return ops.matmul(self, other)

    def copy(self) -> Any:
        """A new array with the same values."""
        return ops.identity(self)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """The values in another dtype. With ``copy=False``, this array itself if it has that dtype."""
        return self if not copy and self.spec.dtype == dtype else ops.cast(self, dtype)

    def reshape(self, *sizes: Any, shape: Any = None, reverse: bool = False) -> Any:
        """A view in another shape, given as ``reshape`` takes it or as separate sizes."""
        if bool(sizes) == (shape is not None):
            raise BadValue("give the new shape once", "reshape")
        return ops._reshape_view(self, shape if not sizes else sizes[0] if len(sizes) == 1 else sizes, reverse)

    def detach(self) -> Any:
        """A view through which no gradient flows."""
        return ops._detach(self)

    def tostype(self, stype: str) -> Any:
        """A copy. Only the dense storage type exists."""
        if stype != "default":
            raise Unsupported(f"gradloom has no sparse arrays, so no {stype!r} storage", "tostype")
        return self.copy()

    if TYPE_CHECKING:
        # Operators that are declared with ``method=True``, and autograd's methods.
        def __getattr__(self, name: str) -> Any: ...


def install_methods(cls: type) -> None:
    """Give a class the operators that are declared as methods."""
    for op in set(registry.values()):
        if method := op.declared.get("method"):
            setattr(cls, op.name if method is True else method, as_function(op))


def as_function(op: Any, name: str | None = None) -> Callable[..., Any]:
    """An operator as a plain function, which binds as a method and which ``help`` describes."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    function.__name__ = function.__qualname__ = name or op.name
    function.__doc__ = op.__doc__
    vars(function)["__wrapped__"] = op
    return function
