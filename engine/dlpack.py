"""The few fields of a DLPack capsule that the libraries which unpack it do not pass on."""

import ctypes
from typing import Any, TypeAlias

Capsule: TypeAlias = Any
"""Python has no name for the type before 3.13."""

CPU, CUDA = 1, 2  # kinds of device
VERSION = 1, 0
_READ_ONLY = 1

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_has_name = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))


class _Tensor(ctypes.Structure):
    """The beginning of ``DLTensor``, which is also that of the older kind of capsule."""

    _fields_ = (("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Bare:
    """Presents a capsule as the object that NumPy expects."""

    def __init__(self, capsule: Capsule) -> None:
        self.capsule = capsule

    def __dlpack__(self, /, **options: Any) -> Capsule:
        return self.capsule


def is_capsule(x: object) -> bool:
    return type(x).__name__ == "PyCapsule"


def has_flags(capsule: Capsule) -> bool:
    """Whether it is of the kind that says if its memory may be written."""
    return bool(_has_name(capsule, b"dltensor_versioned"))


def _versioned(capsule: Capsule) -> _Versioned:
    return _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))


def device_of(x: Any) -> tuple[int, int]:
    """The kind and the number of the device that a capsule or another library's array is on."""
    if not is_capsule(x):
        kind, number = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (CPU, 0)
    elif has_flags(x):
        kind, number = _versioned(x).tensor.device
    elif _has_name(x, b"dltensor"):
        kind, number = _Tensor.from_address(_pointer(x, b"dltensor")).device
    else:
        raise ValueError("the capsule has been used already, or is not DLPack's")
    return int(kind), int(number)


def is_marked_writable(capsule: Capsule) -> bool:
    return has_flags(capsule) and not _versioned(capsule).flags & _READ_ONLY


def mark_read_only(capsule: Capsule) -> None:
    if not has_flags(capsule):
        raise BufferError("the array is read-only, which DLPack can say only from version 1.0 on")
    _versioned(capsule).flags |= _READ_ONLY
