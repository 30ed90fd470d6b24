"""Arrays that share their memory with another library. Calls that use one finish before they return."""

from typing import Any

import numpy as np

from gradloom.engine.errors import BAD_INPUT, blame
from gradloom.ops import NDArray, ops
from gradloom.ops.core.dtypes import as_dtype


class _Capsule:
    """Presents a bare DLPack capsule as the object that NumPy expects."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _shared(values: np.ndarray[Any, Any], is_writable: bool) -> NDArray:
    as_dtype(values.dtype)
    if not (values.flags.c_contiguous and values.flags.aligned and is_writable):
        raise ValueError("only contiguous, writable memory can be shared; nd.array makes a copy")
    return NDArray.sharing(values)


def from_dlpack(dlpack: Any) -> NDArray:
    """An array on the memory of a DLPack capsule, or of a CPU array of another library."""
    if isinstance(dlpack, NDArray):
        return dlpack.detach()
    try:
        if type(dlpack).__name__ == "PyCapsule":  # the old kind has no flag for writing, which NumPy takes as a no
            values = np.from_dlpack(_Capsule(dlpack))
            return _shared(values, True)
        if not hasattr(dlpack, "__dlpack__"):
            raise TypeError(f"{type(dlpack).__name__} does not support DLPack")
        values = np.from_dlpack(dlpack)
        return _shared(values, values.flags.writeable or not isinstance(dlpack, np.ndarray))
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
