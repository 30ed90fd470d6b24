"""The element types of arrays."""

from typing import Any

import numpy as np

from gradloom.engine.launch import DType

FLOAT16, FLOAT32, FLOAT64, INT64, BOOL = map(np.dtype, ("float16", "float32", "float64", "int64", "bool"))

FLOATS = (FLOAT32, FLOAT64, FLOAT16)
INTEGERS = tuple(map(np.dtype, ("int8", "uint8", "int32", "int64", "int16", "uint16", "uint32", "uint64")))
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, BOOL)
# No operator takes these. Files and ``gradloom.numpy`` do, which computes on their parts.
COMPLEX = tuple(map(np.dtype, ("complex64", "complex128")))

REAL = (int, float, np.integer, np.floating, np.bool_)  # the classes that count as plain numbers


def as_dtype(dtype: Any, default: DType = FLOAT32) -> DType:
    """A supported dtype from any of its spellings."""
    if dtype is None:
        return default
    found = np.dtype(dtype)
    if found not in ALL:
        raise TypeError(f"dtype {found} is not supported; choose from {names(ALL)}")
    return found


def names(dtypes: tuple[DType, ...]) -> str:
    """Dtypes in words."""
    return ", ".join(dtype.name for dtype in dtypes)


def whole_number(number: Any, dtype: DType) -> int:
    """A number as an element of an integer or boolean array, if that loses nothing."""
    if not isinstance(number, int | np.integer) and not float(number).is_integer():
        raise ValueError(f"the scalar {number} is not whole but the array is {dtype}; use astype to make it a float")
    whole, (least, most) = int(number), (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not least <= whole <= most:
        raise ValueError(f"the scalar {number} does not fit in the array's dtype, {dtype}")
    return whole
