"""Arrays that share their memory with another library. Calls that use one finish before they return."""

import ctypes
import os
from typing import Any

import numpy as np

from gradloom.engine.dlpack import CUDA, Bare, device_of, has_flags, is_capsule
from gradloom.engine.errors import BAD_INPUT, blame
from gradloom.ops import NDArray, ops
from gradloom.ops.core.dtypes import as_dtype
from gradloom.ops.core.ndarray import borrowed_from_gpu


def _shared(values: np.ndarray[Any, Any], may_write: bool) -> NDArray:
    as_dtype(values.dtype)
    if not (values.flags.c_contiguous and values.flags.aligned):
        raise ValueError("only contiguous memory can be shared; nd.array makes a copy")
    return NDArray.sharing(values, may_write)


def _is_mapped_for_writing(values: np.ndarray[Any, Any]) -> bool:
    """Has the system copy the first byte onto itself, which fails cleanly where a write of ours would crash."""
    first = (ctypes.c_char * min(values.nbytes, 1)).from_address(values.ctypes.data)
    reading, writing = os.pipe()
    try:
        os.write(writing, first)
        os.readv(reading, [first])
    except OSError:
        return False
    finally:
        os.close(reading)
        os.close(writing)
    return True


def _shared_on_gpu(source: Any) -> NDArray:
    vector, window, dtype = borrowed_from_gpu(source)
    as_dtype(dtype)
    if not window.is_contiguous:
        raise ValueError("only contiguous memory can be shared; gradloom.numpy.from_dlpack makes a copy")
    return NDArray.wrap(vector._data, vector.spec.like(window.shape))


def from_dlpack(dlpack: Any) -> NDArray:
    """An array on the memory of a DLPack capsule, or of another library's array on the CPU or a GPU.

    Unless the other library says that the memory is writable, a write to the array raises.
    """
    if isinstance(dlpack, NDArray):
        return ops._view(dlpack, shape=dlpack.shape)
    try:
        if device_of(dlpack)[0] == CUDA:
            return _shared_on_gpu(dlpack)
        if is_capsule(dlpack):
            is_marked = has_flags(dlpack)  # MXNet's older kind is not, and is meant for writing
            values = np.from_dlpack(Bare(dlpack))
            return _shared(values, values.flags.writeable if is_marked else _is_mapped_for_writing(values))
        if not hasattr(dlpack, "__dlpack__"):
            raise TypeError(f"{type(dlpack).__name__} does not support DLPack")
        values = np.from_dlpack(dlpack)
        return _shared(values, values.flags.writeable)
    except BAD_INPUT as error:
        raise blame("from_dlpack", error) from None


def from_numpy(ndarray: np.ndarray[Any, Any], zero_copy: bool = True) -> NDArray:
    """An array with a NumPy array's dtype, on its memory or, without ``zero_copy``, on a copy."""
    try:
        if not isinstance(ndarray, np.ndarray):
            raise TypeError(f"expected a NumPy array, not {type(ndarray).__name__}")
        return _shared(ndarray, ndarray.flags.writeable) if zero_copy else ops._array(ndarray, dtype=ndarray.dtype)
    except BAD_INPUT as error:
        raise blame("from_numpy", error) from None


def to_dlpack_for_read(data: NDArray) -> Any:
    """A DLPack capsule on an array's memory."""
    return data.to_dlpack_for_read()


to_dlpack_for_write = to_dlpack_for_read
