"""A GPU's memory, and the handles on it."""

from ..errors import OutOfMemory
from ..protocol import PRIVATE
from ..runtime import native
from .device import Device, Memory
from .steps import Failure

WORD_BYTES = 8


class Storage:
    """One allocation, or memory of another library's."""

    __slots__ = ("checksums", "error", "memory", "nbytes", "sharing", "skipped", "version")

    def __init__(self, memory: Memory, nbytes: int, sharing: int = PRIVATE) -> None:
        self.memory, self.nbytes, self.sharing, self.version = memory, nbytes, sharing, native.tick()
        self.error: Failure | None = None  # raised by every read
        self.skipped: Failure | None = None  # of an update that was left out, and raised once
        self.checksums: Buffer | None = None  # once it is lent out, against which the other library's writes will show


class Buffer:
    """A handle on a GPU's storage."""

    __slots__ = ("address", "storage")

    def __init__(self, storage: Storage, address: int) -> None:
        self.storage, self.address = storage, address


def allocate(device: Device, nbytes: int) -> Buffer:
    """New storage, in whole words."""
    try:
        memory = device.allocate(nbytes + -nbytes % WORD_BYTES)
    except MemoryError:
        raise OutOfMemory(f"cannot allocate {nbytes:,} bytes on the GPU") from None
    return Buffer(Storage(memory, nbytes), memory.ptr)
