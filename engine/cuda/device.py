"""The little that the back end asks of a GPU. Real ones and the simulator both provide it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ..dlpack import Capsule
from ..launch import DType, Shape

Kind = tuple[Any, ...]


class DeviceKernel(NamedTuple):
    """A body, and all about its arguments that is compiled in.

    It is launched with int64 words: the count of items, then the arguments. An array is an address and its sizes.
    Scratch is the first thread's address, the bytes to the next thread's, and its sizes. A team is its lanes and cells.
    """

    body: Callable[..., Any]
    kinds: tuple[Kind, ...]
    real: DType


class ThreadGrid(NamedTuple):
    """The threads of a launch. Thread ``t`` takes the items ``t``, ``t + blocks * threads`` and so on."""

    blocks: int
    threads: int
    shared_bytes: int


class Matrices(NamedTuple):
    """A batch of column-major matrices, as cuBLAS describes them."""

    address: int
    leading: int
    stride: int
    transposed: bool = False


class Memory(Protocol):
    """Device memory, which goes back to its pool when it is dropped."""

    ptr: int


class Strided(NamedTuple):
    """Elements in device memory, as DLPack describes them."""

    address: int  # of the first
    shape: Shape
    strides: Shape  # in bytes
    dtype: DType
    owner: object = None  # keeps the memory alive

    @property
    def span(self) -> tuple[int, int]:
        """The lowest address, and the bytes from there to the end."""
        if 0 in self.shape:
            return self.address, 0
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.address + sum(min(each, 0) for each in reach), sum(map(abs, reach)) + self.dtype.itemsize


class Device(Protocol):
    """One GPU and its one stream. All calls are made inside ``selected``, and take effect in their order."""

    def selected(self) -> AbstractContextManager[Any]:
        """Make this the calling thread's device and stream."""

    def allocate(self, nbytes: int) -> Memory:
        """Uninitialised memory, or ``MemoryError``."""

    def write(self, address: int, values: NDArray[Any]) -> None:
        """Copy a contiguous array in. The caller may change it afterwards."""

    def read(self, address: int, values: NDArray[Any]) -> None:
        """Fill a contiguous array, and wait for that."""

    def load(self, kernel: DeviceKernel) -> Callable[[ThreadGrid, Sequence[int]], None]:
        """A function that launches a kernel on its words."""

    def multiply(self, dtype: DType, sizes: Sequence[int], a: Matrices, b: Matrices, c: Matrices, adds: bool) -> None:
        """``c = a b``, or ``c += a b``. The sizes are the batch, the rows and columns of ``c``, and the depth."""

    def synchronise(self) -> None:
        """Wait for the stream."""

    def synchronise_all(self) -> None:
        """Wait for every stream of the device, other libraries' too."""

    def pack(self, elements: Strided, options: dict[str, Any]) -> Capsule:
        """A DLPack capsule. The stream among the consumer's options is made to wait for ours."""

    def ask_for(self, array: Any) -> Capsule:
        """The capsule of another library's array, whose pending work our stream is made to wait for."""

    def unpack(self, capsule: Capsule) -> Strided:
        """Take over what a capsule holds."""

    def memory_info(self) -> tuple[int, int]:
        """The free and the total bytes."""

    def empty_pool(self) -> None:
        """Give unused memory back to the driver."""
