"""Notices another library's writes to a GPU's memory, without copying that memory."""

import numpy as np

from ..compiler.kernel_types import Span
from .device import Device, DeviceKernel, ThreadGrid
from .storage import WORD_BYTES, Buffer, Storage, allocate
from .teams import BLOCK, MANY_THREADS

_ODD = 0x2545F4914F6CDD1D
_INT64 = np.dtype(np.int64)


def _mix(start: int, stop: int, words: Span, out: Span) -> None:
    total, i = 0, start
    while i < len(words):
        mixed = (words[i] ^ (words[i] >> 31)) * (_ODD + 2 * i)
        total, i = total + (mixed ^ (mixed >> 29)), i + len(out)
    out[start] = total


class Checksums:
    """Of one device."""

    def __init__(self, device: Device) -> None:
        self.device, self.launch = device, device.load(DeviceKernel(_mix, (("array", "i8", 1),) * 2, _INT64))

    def of(self, storage: Storage) -> Buffer:
        """Some sums of the contents, which stay on the device. It does not wait."""
        words = -(-storage.nbytes // WORD_BYTES)
        count = max(min(words, MANY_THREADS), 1)
        sums = allocate(self.device, count * WORD_BYTES)
        self.launch(ThreadGrid(-(-count // BLOCK), BLOCK, 0), [count, storage.memory.ptr, words, sums.address, count])
        return sums

    def differ(self, old: Buffer, new: Buffer) -> bool:
        found = np.empty((2, old.storage.nbytes // WORD_BYTES), _INT64)
        for sums, row in zip((old, new), found, strict=True):
            self.device.read(sums.address, row)
        return bool((found[0] != found[1]).any())
