"""NumPy arrays for results. The memory of a large one that was dropped is used again, since fresh pages are slow."""

import collections
import math
import weakref
from typing import Any

import numpy as np
import numpy.typing as npt

_REUSED_BYTES = range(1 << 20, (64 << 20) + 1)
_spare: collections.deque[npt.NDArray[np.uint8]] = collections.deque(maxlen=4)


def new_result(shape: tuple[int, ...], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """Its contents are arbitrary."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes not in _REUSED_BYTES:
        return np.empty(shape, dtype)
    memory = _taken(nbytes)
    flat = np.frombuffer(memory.data, dtype)  # which every view of it keeps alive
    weakref.finalize(flat, _spare.append, memory)
    return flat.reshape(shape)


def _taken(nbytes: int) -> npt.NDArray[np.uint8]:
    for _ in range(len(_spare)):
        try:
            memory = _spare.popleft()
        except IndexError:  # another thread has taken it
            break
        if memory.size == nbytes:
            return memory
        _spare.append(memory)
    return np.empty(nbytes, np.uint8)
