"""The array that holds values."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import numpy.typing as npt

from gradloom.engine import cpu as host
from gradloom.engine import dlpack
from gradloom.engine.backend import Buffer
from gradloom.engine.cuda.device import Strided
from gradloom.engine.devices import Context, cpu, gpu, gpu_backend
from gradloom.engine.errors import BadType, BadValue
from gradloom.engine.launch import DType

from . import dtypes
from .array import Array
from .operators import ops
from .spec import Mask, Spec
from .thread_state import for_real, state
from .window import Window


class NDArray(Array):
    """An n-dimensional array. Operators return at once and run in the background; reading the values waits."""

    __slots__ = ("_data",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise BadType("make arrays with functions such as nd.array and nd.zeros", "NDArray")

    @staticmethod
    def from_values(values: npt.NDArray[Any], context: Context, mask: Mask = Mask.NONE) -> NDArray:
        """A copy of a NumPy array of a supported dtype."""
        buffer = context.backend.upload(np.require(values, requirements="C"))
        return NDArray.wrap(buffer, Spec(values.shape, values.dtype, context, mask))

    @staticmethod
    def sharing(values: npt.NDArray[Any], may_write: bool) -> NDArray:
        """An array on a NumPy array's own memory."""
        return NDArray.wrap(host.adopt(values, may_write), Spec(values.shape, values.dtype, cpu()))

    def _twin(self) -> Self:
        """An array on the same storage, with no history."""
        return self.wrap(self._data, self.spec)

    def _is_sole(self) -> bool:
        return bool(self.spec.context.backend.is_sole(self._data, self.spec.nbytes))

    def _overlaps(self, other: Array) -> bool:
        if type(other) is not NDArray:
            return other._overlaps(self)
        backend = self.spec.context.backend
        return backend is other.spec.context.backend and bool(backend.overlaps(self._data, other._data))

    def asnumpy(self) -> npt.NDArray[Any]:
        """A copy of the values, with no history. Raises if they could not be computed."""
        if state.tracer is not None:
            return state.tracer.values_of(self)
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

    @property
    def writable(self) -> bool:
        """False if it is on another library's read-only memory."""
        return self.context.backend.is_writable(self._data)

    def _check_escape(self, route: str) -> None:
        """Conversions happen unasked, as in ``math.exp(x)``, and their results would be constants on the tape."""
        if state.recorder is not None and self._node is not None:
            state.recorder.check_escape(self, route)

    def __bool__(self) -> bool:
        if self.size > 1:
            raise BadValue(f"the truth of an array of shape {self.shape} is ambiguous", "bool")
        return self.size == 1 and bool(self.asscalar())

    def __float__(self) -> float:
        self._check_escape("float")
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False:
            raise BadValue("the values are always copied; numpy.from_dlpack shares them", "numpy.asarray")
        self._check_escape("numpy.asarray")
        return np.asarray(self.asnumpy(), dtype)

    def all(self, axis: int | None = None, out: None = None, keepdims: bool = False) -> Any:
        """NumPy's ``all`` of the values."""
        return self.asnumpy().all(axis, out=out, keepdims=keepdims)

    def any(self, axis: int | None = None, out: None = None, keepdims: bool = False) -> Any:
        """NumPy's ``any`` of the values."""
        return self.asnumpy().any(axis, out=out, keepdims=keepdims)

    def __repr__(self) -> str:
        return f"\n{self.asnumpy()}\n<NDArray {'x'.join(map(str, self.shape))} @{self.context}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_escape("pickle")
        return NDArray.from_values, (self.asnumpy(), self.context, self.spec.mask)

    def __dlpack__(self, **options: Any) -> Any:
        """Share the memory with another library. From then on, calls that use it finish before they return."""
        if self.context.is_gpu:
            return self._lent_from_gpu(Window.whole(self.shape), self.spec.dtype, True, options)
        self._check_escape("DLPack")
        return host.share(self._data, self.shape, self.spec.dtype).__dlpack__(**options)

    def _lent_from_gpu(self, window: Window, dtype: DType, may_write: bool, options: dict[str, Any]) -> Any:
        """A DLPack capsule on some of the elements. With a complex dtype, the window is that of the real parts."""
        self._check_escape("DLPack")
        if options.get("copy"):
            return self.copy()._lent_from_gpu(window, dtype, True, options | {"copy": None})
        size = self.spec.dtype.itemsize
        elements = Strided(window.offset * size, window.shape, tuple(step * size for step in window.strides), dtype)
        return gpu_backend(self.context.device_id).lend(self._data, elements, may_write, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (dlpack.CUDA, self.context.device_id) if self.context.is_gpu else (dlpack.CPU, 0)

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule on the array's memory."""
        return self.__dlpack__()

    to_dlpack_for_write = to_dlpack_for_read


def borrowed_from_gpu(source: Any) -> tuple[NDArray, Window, DType]:
    """For a capsule or another library's array on a GPU: a vector on its memory, its elements there, and its dtype.

    For a complex dtype the vector holds the parts, and the window is that of the real ones.
    """
    number = dlpack.device_of(source)[1]
    buffer, elements = gpu_backend(number).borrow(source)
    dtype = elements.dtype
    real = np.finfo(dtype).dtype if dtype.kind == "c" else dtypes.as_dtype(dtype)
    if buffer.address % real.itemsize:
        raise ValueError("only aligned memory can be shared")
    strides = tuple(step // real.itemsize for step in elements.strides)
    vector = NDArray.wrap(buffer, Spec((buffer.storage.nbytes // real.itemsize,), real, gpu(number)))
    return vector, Window(elements.shape, strides, elements.address // real.itemsize), dtype


def is_shared(buffer: Buffer, spec: Spec) -> bool:
    """Whether another library can write to a buffer."""
    return host.has_shared and spec.context.backend.is_shared(buffer)


def safe_to_keep(buffer: Buffer, spec: Spec) -> Buffer:
    """A buffer for the backward pass: this one, or a copy if another library could overwrite it unnoticed."""
    if not is_shared(buffer, spec):
        return buffer
    with for_real():
        return ops.identity.apply([NDArray.wrap(buffer, spec)])._data
