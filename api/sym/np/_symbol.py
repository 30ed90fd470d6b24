"""The symbol that stands for an array of ``mx.np``."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy

from gradloom._support.symbols.numpy_names import BINARY, NUMPY_OPERATORS
from gradloom.engine.errors import BadType
from gradloom.ops.core import dtypes
from gradloom.sym._methods import OperatorMethods
from gradloom.sym.hybrid import slicing_for
from gradloom.sym.symbol import Symbol, apply


class _Symbol(Symbol):
    """A symbol whose operators broadcast and promote, and whose methods are NumPy's."""

    __slots__ = ()

    def as_np_ndarray(self) -> _Symbol:
        """This symbol."""
        return self

    def as_nd_ndarray(self) -> Symbol:
        """The same outputs as a symbol of ``sym``."""
        return Symbol(self._heads, self._is_group)

    def __repr__(self) -> str:
        return super().__repr__().replace("<Symbol", "<_Symbol", 1)

    def __getitem__(self, index: Any) -> Any:
        """A lone output's values, by integers, slices, ``None``, or one symbol of positions or booleans."""
        if len(self._heads) > 1 or self._is_group or isinstance(index, str):
            return super().__getitem__(index)
        if isinstance(index, Symbol):
            return node("_npi_take", self, index, axis=0, mode="wrap")
        items = index if isinstance(index, tuple) else (index,)
        if not (kept := tuple(item for item in items if item is not None)):
            part = self
        else:
            begin, end, step, dropped = slicing_for(kept)
            part = node("_npx_slice", self, begin=begin, end=end, step=step)
            part = node("_np_squeeze", part, axis=dropped) if dropped else part
        for axis, item in enumerate(item for item in items if not hasattr(item, "__index__")):
            part = node("_npi_expand_dims", part, axis=axis) if item is None else part
        return self._viewed_as(part)

    @property
    def T(self) -> _Symbol:
        """The axes reversed."""
        return node("_np_transpose", self)

    def transpose(self, *axes: Any) -> _Symbol:  # type: ignore[override]
        """``transpose``, which here takes separate axes too."""
        return node(
            "_np_transpose", self, axes=(axes[0] if len(axes) == 1 and not numpy.isscalar(axes[0]) else axes) or None
        )

    def reshape(self, *shape: Any, order: str = "C") -> _Symbol:
        """``reshape``, which here takes separate sizes too."""
        return node("_np_reshape", self, newshape=shape[0] if len(shape) == 1 else shape, order=order)

    def clip(self, min: float | None = None, max: float | None = None, out: None = None) -> _Symbol:  # type: ignore[override]
        """The values, limited to a range."""
        return node("_npi_clip", self, a_min=-math.inf if min is None else min, a_max=math.inf if max is None else max)

    def flatten(self, order: str = "C") -> _Symbol:
        """The elements along one axis."""
        return self.reshape(-1, order=order)

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> _Symbol:
        """The values in another dtype."""
        return node("_npi_cast", self, dtype=numpy.dtype(dtype).name)

    def __neg__(self) -> _Symbol:
        return node("_npi_negative", self)

    def __abs__(self) -> _Symbol:
        return node("_npi_absolute", self)

    def __invert__(self) -> _Symbol:
        return node("_npi_bitwise_not", self)

    def __matmul__(self, other: Symbol) -> _Symbol:
        return node("_npi_matmul", self, other)


def node(operator: str, /, *inputs: Any, name: str | None = None, **attributes: Any) -> Any:
    """The symbol for one of the operators of NumPy's style."""
    if attributes.get("dtype") is not None:
        attributes["dtype"] = numpy.dtype(attributes["dtype"]).name
    hint = operator.lstrip("_").partition("_")[2]
    return apply(NUMPY_OPERATORS[operator], inputs, attributes, name, hint).as_np_ndarray()


def binary(name: str, left: Any, right: Any) -> Any:
    """A function of two operands, one of which may be a number."""
    if isinstance(left, Symbol) and isinstance(right, Symbol):
        return node(f"_npi_{name}", left, right)
    symbol, number, form = (
        (left, right, name) if isinstance(left, Symbol) else (right, left, BINARY[name] or f"r{name}")
    )
    if not isinstance(symbol, Symbol) or not isinstance(number, dtypes.REAL):
        raise BadType(f"it takes symbols and numbers, not {type(left).__name__} and {type(right).__name__}", name)
    is_int = not isinstance(number, float | numpy.floating)
    return node(f"_npi_{form}_scalar", symbol, scalar=int(number) if is_int else float(number), is_int=is_int)


def _operator(name: str, is_reflected: bool = False) -> Callable[[_Symbol, Any], Any]:
    def method(self: _Symbol, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return binary(name, other, self) if is_reflected else binary(name, self, other)

    return method


def _absent(name: str) -> property:
    def refuse(self: _Symbol) -> None:
        raise AttributeError(f"an array of mx.np has no {name}; use a function of F.np or F.npx")

    return property(refuse)


def install_methods(functions: ModuleType) -> None:
    """Called once, when the namespace has its functions."""
    arithmetic = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide", "mod": "mod"}
    arithmetic |= {"pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
    orders = {
        "lt": "less",
        "le": "less_equal",
        "gt": "greater",
        "ge": "greater_equal",
        "eq": "equal",
        "ne": "not_equal",
    }
    members: dict[str, Any] = {
        name: _absent(name) for name in vars(OperatorMethods).keys() - vars(_Symbol).keys() if name[0] != "_"
    }
    members |= {f"__{dunder}__": _operator(name) for dunder, name in (arithmetic | orders).items()}
    members |= {f"__r{dunder}__": _operator(name, True) for dunder, name in arithmetic.items()}
    same = "all any argmax argmin argsort copy cumsum diagonal dot max mean min prod ravel repeat round squeeze std"
    members |= {name: getattr(functions, name) for name in f"{same} sum swapaxes take trace var".split()}
    for name, member in members.items():
        setattr(_Symbol, name, member)
