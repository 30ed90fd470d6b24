"""What a device must provide. A buffer is the device's own handle on a contiguous piece of its storage."""

from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import NDArray

from .launch import DType, Program, Shape

Buffer = Any


class Backend(Protocol):
    """Storage and execution on one device."""

    def compile(self, program: Program) -> Callable[..., Any]:
        """A function that pushes the program. It returns one buffer if there is one output, and else a tuple."""

    def upload(self, values: NDArray[Any]) -> Buffer:
        """A new buffer with a copy of a contiguous array."""

    def download(self, buffer: Buffer, shape: Shape, dtype: DType) -> NDArray[Any]:
        """A copy of a buffer once its writes are over. Raises if it has failed."""

    def view(self, buffer: Buffer, offset: int) -> Buffer:
        """Another handle on the same storage, some bytes further on."""

    def version(self, buffer: Buffer) -> int:
        """The engine's clock when the storage was allocated or a write to it was last pushed."""

    def is_shared(self, buffer: Buffer) -> bool:
        """Whether another library can see the memory."""

    def is_writable(self, buffer: Buffer) -> bool:
        """Whether a program may have the buffer as its target."""

    def is_sole(self, buffer: Buffer, nbytes: int) -> bool:
        """Whether the storage has this size and can be seen through no other handle."""

    def overlaps(self, buffer: Buffer, other: Buffer) -> bool:
        """Whether two handles are on the same storage, or on shared memory that overlaps."""

    def wait(self, buffer: Buffer, for_readers: bool = False) -> None:
        """Wait for the pushed writes, or for all pushed uses. Raises if the storage has failed."""
