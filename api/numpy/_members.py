"""The types of the methods and operators that arrays get from the namespace's functions, once those are defined."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

if TYPE_CHECKING:
    import numpy.typing as npt

    from ._array import ArrayLike, ndarray

    Method: TypeAlias = Callable[..., ndarray]
    Unary: TypeAlias = Callable[[Any], ndarray]
    Binary: TypeAlias = Callable[[Any, ArrayLike], ndarray]


class Members:
    """``_methods.py`` and ``_protocols.py`` fill them in."""

    __slots__ = ()

    if TYPE_CHECKING:
        all: ClassVar[Method]
        any: ClassVar[Method]
        argmax: ClassVar[Method]
        argmin: ClassVar[Method]
        argpartition: ClassVar[Method]
        argsort: ClassVar[Method]
        astype: ClassVar[Method]
        choose: ClassVar[Method]
        clip: ClassVar[Method]
        compress: ClassVar[Method]
        conj: ClassVar[Method]
        conjugate: ClassVar[Method]
        copy: ClassVar[Method]
        cumprod: ClassVar[Method]
        cumsum: ClassVar[Method]
        diagonal: ClassVar[Method]
        dot: ClassVar[Method]
        flatten: ClassVar[Method]
        max: ClassVar[Method]
        mean: ClassVar[Method]
        min: ClassVar[Method]
        prod: ClassVar[Method]
        ravel: ClassVar[Method]
        repeat: ClassVar[Method]
        reshape: ClassVar[Method]
        round: ClassVar[Method]
        searchsorted: ClassVar[Method]
        squeeze: ClassVar[Method]
        std: ClassVar[Method]
        sum: ClassVar[Method]
        swapaxes: ClassVar[Method]
        take: ClassVar[Method]
        to_device: ClassVar[Method]
        trace: ClassVar[Method]
        transpose: ClassVar[Method]
        var: ClassVar[Method]
        view: ClassVar[Method]
        fill: ClassVar[Callable[..., None]]
        partition: ClassVar[Callable[..., None]]
        put: ClassVar[Callable[..., None]]
        sort: ClassVar[Callable[..., None]]
        nonzero: ClassVar[Callable[..., tuple[ndarray, ...]]]
        T: ndarray
        mT: ndarray
        real: ndarray
        imag: ndarray
        flat: Any

        item: ClassVar[Callable[..., Any]]
        tolist: ClassVar[Callable[[Any], Any]]
        tobytes: ClassVar[Callable[..., bytes]]

        def __array__(self) -> npt.NDArray[Any]: ...
        def __bool__(self) -> bool: ...
        def __int__(self) -> int: ...
        def __index__(self) -> int: ...
        def __float__(self) -> float: ...
        def __complex__(self) -> complex: ...

        __abs__: ClassVar[Unary]
        __invert__: ClassVar[Unary]
        __neg__: ClassVar[Unary]
        __pos__: ClassVar[Unary]
        __lt__: ClassVar[Binary]
        __le__: ClassVar[Binary]
        __gt__: ClassVar[Binary]
        __ge__: ClassVar[Binary]
        __eq__: ClassVar[Binary]  # type: ignore[assignment]
        __ne__: ClassVar[Binary]  # type: ignore[assignment]
        __add__: ClassVar[Binary]
        __radd__: ClassVar[Binary]
        __sub__: ClassVar[Binary]
        __rsub__: ClassVar[Binary]
        __mul__: ClassVar[Binary]
        __rmul__: ClassVar[Binary]
        __truediv__: ClassVar[Binary]
        __rtruediv__: ClassVar[Binary]
        __floordiv__: ClassVar[Binary]
        __rfloordiv__: ClassVar[Binary]
        __mod__: ClassVar[Binary]
        __rmod__: ClassVar[Binary]
        __pow__: ClassVar[Binary]
        __rpow__: ClassVar[Binary]
        __matmul__: ClassVar[Binary]
        __rmatmul__: ClassVar[Binary]
        __and__: ClassVar[Binary]
        __rand__: ClassVar[Binary]
        __or__: ClassVar[Binary]
        __ror__: ClassVar[Binary]
        __xor__: ClassVar[Binary]
        __rxor__: ClassVar[Binary]
        __lshift__: ClassVar[Binary]
        __rlshift__: ClassVar[Binary]
        __rshift__: ClassVar[Binary]
        __rrshift__: ClassVar[Binary]
        __getitem__: ClassVar[Callable[[Any, Any], ndarray]]
        __setitem__: ClassVar[Callable[[Any, Any, ArrayLike], None]]
        __iter__: ClassVar[Callable[[Any], Iterator[ndarray]]]
