"""The array that holds values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from gradloom.engine import cpu as host
from gradloom.engine.devices import Context, cpu
from gradloom.engine.errors import BAD_INPUT, BadType, BadValue, Unsupported, blame

from .array import ARITHMETIC, Array
from .op import ops, registry
from .spec import Spec
from .state import state

_DLPACK_CPU = 1


class NDArray(Array):
    """An n-dimensional array. Operators return at once and run in the background; reading the values waits."""

    __slots__ = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise BadType("make arrays with functions such as nd.array and nd.zeros", "NDArray")

    @staticmethod
    def from_values(values: npt.NDArray[Any], context: Context) -> NDArray:
        """A copy of a NumPy array of a supported dtype."""
        buffer = context.backend.upload(np.require(values, requirements="C"))
        return NDArray.wrap(buffer, Spec(values.shape, values.dtype, context))

    def asnumpy(self) -> npt.NDArray[Any]:
        """A copy of the values. Raises if they could not be computed."""
        spec = self.spec
        return spec.context.backend.download(self._data, spec.shape, spec.dtype)

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if self.size != 1:
            raise BadValue(f"an array of shape {self.shape} is not a scalar", "asscalar")
        return self.asnumpy().reshape(())[()]

    def wait_to_read(self) -> None:
        """Wait until the values have been computed. Raises if they could not be."""
        self.context.backend.wait(self._data)

    def wait_to_write(self) -> None:
        """Wait until all pushed work that uses the array is over."""
        self.context.backend.wait(self._data, for_readers=True)

    def copyto(self, other: NDArray | Context) -> NDArray:
        """Copy the values to a device, or into an array of the same shape on any device."""
        return ops._copyto(self, other)

    def as_in_context(self, context: Context) -> NDArray:
        """This array if it is on the device, and else a copy there."""
        return self if context is self.context else self.copyto(context)

    as_in_ctx = as_in_context

    def as_nd_ndarray(self) -> NDArray:
        """This array."""
        return self

    def as_np_ndarray(self) -> NoReturn:
        """Not available: there is no ``mx.np``."""
        raise Unsupported("gradloom has no mx.np arrays; asnumpy gives a NumPy array", "as_np_ndarray")

    def expand_dims(self, axis: int, inplace: bool = False, **options: Any) -> NDArray:
        """The array with a new axis of size 1: a copy, or with ``inplace`` a view."""
        return (ops._expand_dims if inplace else ops.expand_dims)(self, axis, **options)

    def squeeze(self, axis: Any = None, inplace: bool = False, **options: Any) -> NDArray:
        """The array without axes of size 1: a copy, or with ``inplace`` a view."""
        return (ops._squeeze if inplace else ops.squeeze)(self, axis, **options)

    def flatten(self, inplace: bool = False, **options: Any) -> NDArray:
        """A matrix that keeps the first axis and merges the others: a copy, or with ``inplace`` a view."""
        return (ops._flatten if inplace else ops.flatten)(self, **options)

    def broadcast_like(self, other: Array, *axes: Any, **options: Any) -> NDArray:
        """The array repeated into the shape of another."""
        return ops.broadcast_like(self, other, *axes, **options)

    def slice_assign(self, rhs: Any, begin: Any, end: Any, step: Any = None) -> NDArray:
        """Write to the part that ``slice`` would give, and return this array."""
        return ops._slice_assign(self, rhs, begin, end, step)

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any = None) -> NDArray:
        """Fill the part that ``slice`` would give, and return this array."""
        return self.slice_assign(value, begin, end, step)

    @property
    def writable(self) -> bool:
        return True

    def __bool__(self) -> bool:
        if self.size > 1:
            raise BadValue(f"the truth of an array of shape {self.shape} is ambiguous", "bool")
        return self.size == 1 and bool(self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False:
            raise BadValue("the values are always copied; numpy.from_dlpack shares them", "numpy.asarray")
        return np.asarray(self.asnumpy(), dtype)

    def __repr__(self) -> str:
        return f"\n{self.asnumpy()}\n<NDArray {'x'.join(map(str, self.shape))} @{self.context}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray.from_values, (self.asnumpy(), self.context)

    def __dlpack__(self, **options: Any) -> Any:
        """Share the memory with another library. From then on, calls that use it finish before they return."""
        if self.context.is_gpu:
            raise BufferError("only arrays on the CPU can be shared; use as_in_context(cpu())")
        return host.share(self._data, self.shape, self.spec.dtype).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU + self.context.is_gpu, self.context.device_id if self.context.is_gpu else 0

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule on the array's memory."""
        return self.__dlpack__()

    to_dlpack_for_write = to_dlpack_for_read

    @staticmethod
    def sharing(values: npt.NDArray[Any]) -> NDArray:
        """An array on a NumPy array's own memory."""
        return NDArray.wrap(host.adopt(values), Spec(values.shape, values.dtype, cpu()))


def _shortcut(name: str, general: Callable[[Any, Any], Any], reflected: bool) -> Callable[[NDArray, Any], Any]:
    """Arithmetic's usual case, for which there is a plan already: ``Primitive.apply`` without its loops."""
    new = object.__new__

    def method(self: NDArray, other: Any) -> Any:
        kind = type(other)
        theirs, value = (other.spec, other._data) if kind is NDArray else (kind, other)
        plan = registry[name].plans.get((theirs, self.spec) if reflected else (self.spec, theirs))  # type: ignore[attr-defined]
        if plan is None or state.tracer is not None or state.observer is not None:
            return general(self, other)
        result = new(NDArray)
        try:
            result._data = plan.run(value, self._data) if reflected else plan.run(self._data, value)
        except BAD_INPUT as error:
            raise blame(name, error) from None
        result.spec, result._node = plan.outputs[0], None
        if (recorder := state.recorder) is not None:
            recorder.record(plan, (other, self) if reflected else (self, other), (result,))
        return result

    return method


def _in_place(name: str) -> Callable[[NDArray, Any], Any]:
    return lambda self, other: registry[name](self, other, out=self)


for _word, _name in ARITHMETIC.items():
    setattr(NDArray, f"__{_word}__", _shortcut(_name, getattr(Array, f"__{_word}__"), False))
    setattr(NDArray, f"__r{_word}__", _shortcut(_name, getattr(Array, f"__r{_word}__"), True))
    setattr(NDArray, f"__i{_word}__", _in_place(_name))
