"""How Python, NumPy and other libraries see an array. Nothing that gives its values away may lose a gradient."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.errors import BadType, BadValue
from gradloom.ops.core import Array, NDArray, state
from gradloom.ops.core.nesting import leaves_of

from ._array import Access, access_of, as_scalar, has_history, ndarray, window_of
from ._conversion import Device
from ._declaring import DECLARED, OURS, Values
from ._host import on_values

_VERSIONS = None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"


def _leaving(x: ndarray, route: str) -> Values:
    """The values, for something that would go on to compute with them."""
    memory = x._memory()
    if isinstance(memory, NDArray):
        memory._check_escape(route)
    return x.asnumpy()


def _as_numpys(x: ndarray) -> Any:
    """What NumPy would have in its place."""
    return x.asnumpy()[()] if access_of(x) is Access.SCALAR else x.asnumpy()


def _shown(x: ndarray, show: Callable[[Any], str]) -> str:
    if state.tracer is not None and not isinstance(x._memory(), NDArray):
        return f"<traced {x.dtype} array of shape {x.shape}>"
    return show(_as_numpys(x))


def _restored(values: Values, device: Device, is_scalar: bool) -> ndarray:
    x = xp.asarray(values, device=device)
    return as_scalar(x) if is_scalar else x


def _lacking(name: str, theirs: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A function that is being differentiated gets its constants as our arrays too, and may do anything with those."""
    arrays = [x for x in leaves_of((args, kwargs)) if isinstance(x, ndarray)]
    if state.recorder is None or any(map(has_history, arrays)):
        cause = "gradloom.numpy lacks it, and NumPy's own would lose the gradient. For a constant, pass x.asnumpy()"
        raise BadType(cause, name)
    return on_values(theirs, args, dict(kwargs), False)


class _Protocols:
    def __repr__(self: Any) -> str:
        return _shown(self, repr)

    def __str__(self: Any) -> str:
        return _shown(self, str)

    def __format__(self: Any, spec: str) -> str:
        return _shown(self, lambda values: format(values, spec))

    def __bool__(self: Any) -> bool:
        if self.size != 1:
            raise BadValue(f"the truth of an array of shape {self.shape} is ambiguous; use any() or all()", "bool")
        return bool(self.asnumpy())

    def __int__(self: Any) -> int:
        return int(self.asnumpy())

    def __index__(self: Any) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise BadType(f"only an integer with no axes is an index, not {self.dtype} of shape {self.shape}", "index")
        return operator.index(self.asnumpy())

    def __float__(self: Any) -> float:
        return float(_leaving(self, "float"))

    def __complex__(self: Any) -> complex:
        return complex(_leaving(self, "complex"))

    def __hash__(self: Any) -> int:
        if access_of(self) is not Access.SCALAR:
            raise TypeError("unhashable type: 'gradloom.numpy.ndarray'")
        return hash(_leaving(self, "hash")[()])  # a cache would answer with a result that has another's history

    def item(self: Any, *index: Any) -> Any:
        """One element, as a number of Python's."""
        return _leaving(self, "item").item(*index)

    def tolist(self: Any) -> Any:
        """The elements as nested lists."""
        return _leaving(self, "tolist").tolist()

    def tobytes(self: Any, order: Any = "C") -> bytes:
        """The elements' bytes."""
        return _leaving(self, "tobytes").tobytes(order)

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return _restored, (_leaving(self, "pickle"), self.device, access_of(self) is Access.SCALAR)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Values:
        if copy is False:
            raise BadValue("the values are always copied; numpy.from_dlpack shares them", "numpy.asarray")
        return np.asarray(_leaving(self, "numpy.asarray"), dtype)

    def __dlpack__(
        self: Any, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        options: dict[str, Any] = {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy}
        if self.device.is_gpu:
            return self._memory()._lent_from_gpu(window_of(self), self.dtype, self.flags.writeable, options)
        memory, offset = np.from_dlpack(self._memory()).reshape(-1), window_of(self).offset if self.size else 0
        shared = np.ndarray(
            self.shape, self.dtype, memory, offset * memory.itemsize, self.strides if self.size else None
        )
        shared.flags.writeable = self.flags.writeable
        return shared.__dlpack__(**options)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return self._memory().__dlpack_device__()

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in _VERSIONS:
            raise BadValue(f"version {api_version!r} of the Array API standard is not supported", "__array_namespace__")
        return xp

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(hasattr(x, "__array_ufunc__") and not isinstance(x, ndarray | np.ndarray | Array) for x in inputs):
            return NotImplemented
        ours: Any = OURS.get(ufunc)
        if ours is None and (declared := DECLARED.get(f"special.{ufunc.__name__}")) and _is_scipys(ufunc):
            ours = declared.function
        if not hasattr(ours, method):
            return _lacking(ufunc.__name__, getattr(ufunc, method), inputs, kwargs)
        if len(kwargs.get("out", ())) == 1:
            (kwargs["out"],) = kwargs["out"]
        return getattr(ours, method)(*inputs, **kwargs)

    def __array_function__(
        self, func: Callable[..., Any], types: Sequence[type], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if not all(issubclass(kind, ndarray | np.ndarray) for kind in types):
            return NotImplemented
        if (ours := OURS.get(func)) is None:
            return _lacking(f"{func.__module__}.{func.__name__}", func, args, kwargs)
        return ours(*args, **kwargs)


def _is_scipys(ufunc: np.ufunc) -> bool:
    """With ``SCIPY_ARRAY_API`` the public name is a wrapper, so the ufunc is looked for behind that."""
    return getattr(sys.modules.get("scipy.special._ufuncs"), ufunc.__name__, None) is ufunc


def install() -> None:
    for name, member in vars(_Protocols).items():
        if callable(member):
            setattr(ndarray, name, member)
