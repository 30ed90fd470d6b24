"""Questions about dtypes, and about what the namespace can do."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from gradloom.context import num_gpus
from gradloom.engine.devices import Context, cpu, current_context, gpu
from gradloom.engine.launch import DType
from gradloom.ops.core import Array, Call, dtypes

from ._array import Access, ArrayLike, access_of, is_complex, ndarray
from ._conversion import SUPPORTED, Device, as_device, operand
from ._declaring import MATRIX, SCALAR, function


def _dtype_of(x: Any) -> Any:
    return np.dtype(x.dtype) if isinstance(x, ndarray | Array | np.ndarray) else x


@function(Call(MATRIX, "int16", 1.0), Call(MATRIX, 1))
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that some arrays, dtypes and numbers promote to."""
    return np.result_type(*map(_dtype_of, arrays_and_dtypes))


@function(Call(MATRIX, "float32"), Call("int64", "int8", "same_kind"))
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether an array or a dtype may be converted to a dtype, by one of NumPy's rules."""
    return np.can_cast(_dtype_of(from_), to, casting)


@dataclasses.dataclass(frozen=True)
class FloatLimits:
    """What NumPy's ``finfo`` holds, in Python's numbers."""

    bits: int
    dtype: DType
    eps: float
    epsneg: float
    max: float
    maxexp: int
    min: float
    minexp: int
    nexp: int
    nmant: int
    precision: int
    resolution: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float


@function()
def finfo(dtype: Any, /) -> FloatLimits:
    """The limits of a float or complex dtype, or of an array's."""
    limits = np.finfo(_dtype_of(dtype))
    values = [getattr(limits, field.name) for field in dataclasses.fields(FloatLimits)]
    return FloatLimits(*[x.item() if isinstance(x, np.generic) else x for x in values])


@function()
def iinfo(dtype: Any, /) -> np.iinfo[Any]:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(_dtype_of(dtype))


@function(Call(MATRIX), Call(1j))
def iscomplexobj(x: ArrayLike) -> bool:
    """Whether its dtype is complex."""
    return is_complex(operand(x))


@function(Call(MATRIX))
def isrealobj(x: ArrayLike) -> bool:
    """Whether its dtype is not complex."""
    return not iscomplexobj(x)


@function(Call(1.5), Call(MATRIX), Call(SCALAR))
def isscalar(element: object) -> bool:
    """Whether it is a number, an element of an array, or the result of a reduction."""
    return access_of(element) is Access.SCALAR if isinstance(element, ndarray) else np.isscalar(element)


@function()
def errstate(**actions: str) -> np.errstate:
    """NumPy's scope, for "ignore" alone. Our functions never warn of an overflow or a NaN."""
    for name, action in actions.items():
        if action != "ignore":
            raise ValueError(
                f"{name}={action!r} is not supported; autograd.detect_anomaly finds where a NaN comes from"
            )
    return np.errstate(**actions)  # type: ignore[arg-type]


class NamespaceInfo:
    """The Array API standard's ``__array_namespace_info__``."""

    def capabilities(self) -> dict[str, object]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Context:
        return current_context()

    def devices(self) -> tuple[Context, ...]:
        return cpu(), *map(gpu, range(num_gpus()))

    def default_dtypes(self, *, device: Device = None) -> dict[str, DType]:
        as_device(device)
        floats = {"real floating": dtypes.FLOAT64, "complex floating": np.dtype(complex)}
        return floats | dict.fromkeys(("integral", "indexing"), dtypes.INT64)

    def dtypes(self, *, device: Device = None, kind: Any = None) -> dict[str, DType]:
        as_device(device)
        standard = sorted(SUPPORTED - {np.dtype("float16")}, key=lambda dtype: dtype.num)
        return {dtype.name: dtype for dtype in standard if kind is None or np.isdtype(dtype, kind)}
