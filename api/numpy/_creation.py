"""New arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.devices import Context
from gradloom.engine.launch import DType, Shape
from gradloom.ops.core import Array, Call, Spec, dtypes, ops
from gradloom.ops.core.plan import MOST_PLANS, Plan
from gradloom.ops.core.spec import as_int, as_shape, one_of, with_size
from gradloom.ops.shape.creation import filled

from ._array import PART_OF, ArrayLike, as_array, ndarray, view_of, window_of, wrap, wrap_pairs
from ._conversion import (
    Device,
    DTypeLike,
    as_device,
    as_dtype,
    as_order,
    assign,
    common,
    converted,
    from_new_values,
    is_weak,
    operand,
)
from ._declaring import BLOCK, MATRIX, SCALAR, VECTOR, Numbers, function
from ._host import by_numpy
from ._ufunc import NO_ATTRIBUTES
from ._views import Sizes

_POSITIVE = Numbers((), 1, 3)


@functools.lru_cache(maxsize=MOST_PLANS)
def _filling(shape: int | Shape, dtype: DType, context: Context) -> Plan:
    return ops._full.plan([float], {"spec": Spec(as_shape(shape), dtype, context)})


def _new(sizes: Sizes, value: Any, dtype: DType, order: str | None, device: Device) -> ndarray:
    if order != "C" and as_order(order) == "F":
        return _new(
            as_shape(sizes)[::-1], value if np.isscalar(value) else xp.broadcast_to(value, sizes).T, dtype, "C", device
        ).T
    context = as_device(device)
    if dtype.kind != "c" and (value is _ZERO or is_weak(value) or isinstance(value, np.generic)):
        number = value if value is _ZERO or value is _ONE else np.asarray(value, dtype).item()
        plan = _filling(sizes if type(sizes) is int else as_shape(sizes), dtype, context)
        x = wrap(ops._full.apply((number,), NO_ATTRIBUTES, plan))
        return x if plan.outputs[0].ndim else as_array(x)
    shape = as_shape(sizes)
    if dtype.kind == "c":
        x = as_array(wrap_pairs(filled(Spec((*shape, 2), PART_OF[dtype], context))))
    else:
        x = as_array(wrap(filled(Spec(shape, dtype, context))))
    if value is not _ZERO:
        assign(x, value)
    return x


_ZERO, _ONE = 0, 1


@function(Call((2, 3)), Call(3, int), Call((), complex), Call((2, 3), bool, "F"))
def zeros(shape: Sizes, dtype: DTypeLike = None, order: str = "C", *, device: Device = None) -> ndarray:
    """An array of zeros, float64 by default."""
    return _new(shape, _ZERO, as_dtype(dtype), order, device)


@function(Call((0, 3)))
def empty(shape: Sizes, dtype: DTypeLike = None, order: str = "C", *, device: Device = None) -> ndarray:
    """``zeros``."""
    return zeros(shape, dtype, order, device=device)


@function(Call((2, 3)), Call(2, complex), Call(2, "uint64"))
def ones(shape: Sizes, dtype: DTypeLike = None, order: str = "C", *, device: Device = None) -> ndarray:
    """An array of ones, float64 by default."""
    return _new(shape, _ONE, as_dtype(dtype), order, device)


@function(
    Call((2, 3), 7), Call(2, 1.5, int), Call((3, 4), VECTOR, order="F"), Call(2, True), Call(2, 1j), Call(3, SCALAR)
)
def full(
    shape: Sizes, fill_value: ArrayLike, dtype: DTypeLike = None, order: str = "C", *, device: Device = None
) -> ndarray:
    """An array with a value everywhere, which may be an array that broadcasts. By default it has that one's dtype."""
    value: Any = fill_value if is_weak(fill_value) else operand(fill_value)
    own = np.asarray(value).dtype if is_weak(value) else value.dtype
    return _new(
        as_shape(shape),
        value,
        as_dtype(own if dtype is None else dtype),
        order,
        device or getattr(value, "device", None),
    )


@function(Call(MATRIX, 2), Call(MATRIX, VECTOR), Call(MATRIX, 2.5, "float32", shape=2))
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "K",
    subok: bool = True,
    shape: Sizes | None = None,
    *,
    device: Device = None,
) -> ndarray:
    """``full``, by default with an array's shape, dtype and device."""
    x = operand(a)
    sizes, kind = x.shape if shape is None else as_shape(shape), x.dtype if dtype is None else as_dtype(dtype)
    return _new(sizes, fill_value, kind, order, device or x.device)


def _like(name: str, value: int, *examples: Call) -> Callable[..., ndarray]:
    def make(
        a: ArrayLike,
        dtype: DTypeLike = None,
        order: str = "K",
        subok: bool = True,
        shape: Sizes | None = None,
        *,
        device: Device = None,
    ) -> ndarray:
        return full_like(a, value, dtype, order, subok, shape, device=device)

    make.__doc__ = f"``full_like`` with {value}."
    return function(*examples, name=name)(make)


zeros_like = _like("zeros_like", _ZERO, Call(MATRIX), Call(SCALAR, int))
ones_like = _like("ones_like", _ONE, Call(MATRIX), Call(MATRIX, shape=(2,)))
empty_like = _like("empty_like", _ZERO, Call(MATRIX, shape=0))


def _is_ours(*values: object) -> bool:
    return any(isinstance(x, ndarray | Array) for x in values)


@function(Call(5), Call(1, 2, 0.25), Call(5, 0, -2, "int8"), Call(0), Call(Numbers((), 0.1, 0.4), 3.5))
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: DTypeLike = None, *, device: Device = None
) -> ndarray:
    """The values from ``start`` up to but without ``stop``. One bound alone is ``stop``."""
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    bounds = [x.asnumpy()[()] if _is_ours(x) else x for x in (start, stop, step)]
    values = from_new_values(np.arange(*bounds, dtype=None if dtype is None else as_dtype(dtype)), device)
    if _is_ours(start, step) and values.dtype.kind in "fc":
        line = converted(start + step * arange(values.size, device=device), values.dtype)
        return values + (line - line.detach())  # NumPy's very values, with a gradient
    return values


@function(
    Call(0, 1, 5),
    Call(SCALAR, VECTOR, 3, axis=-1),
    Call(SCALAR, 3, 4, False, True),
    Call(-3, 3, 5, dtype=int),
    Call(SCALAR, 1, 1),
)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Device = None,
) -> ndarray:
    """``num`` evenly spaced values from ``start`` to ``stop``, which is the last of them if ``endpoint`` is set."""
    if not _is_ours(start, stop):
        ends: Any = start, stop
        values, spacing = np.linspace(ends[0], ends[1], num, endpoint, True, dtype, axis)  # type: ignore[call-overload]
        line = from_new_values(values, device)
        return (line, operand(spacing)) if retstep else line  # type: ignore[return-value]
    if as_int(num, "num") < 0:
        raise ValueError(f"num must not be negative, but is {num}")
    first, last, _ = common(start, stop, 1.0)
    gaps, width = num - bool(endpoint), last - first
    step = width / gaps if gaps > 0 else xp.full((), np.nan)
    counts = arange(num, dtype=width.dtype, device=first.device).reshape(-1, *[1] * width.ndim)
    line = counts * (step if gaps > 0 else width) + first
    if endpoint and num > 1:
        line[-1] = last
    line = xp.floor(line) if dtype is not None and as_dtype(dtype).kind in "iu" else line
    line = xp.asarray(xp.moveaxis(line, 0, axis), dtype, device=device)
    return (line, step) if retstep else line  # type: ignore[return-value]


@function(Call(0, 2, 3), Call(SCALAR, 1, 3, base=2.0))
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> ndarray:
    """``base ** linspace(...)``."""
    if np.ndim(base):
        raise ValueError("base must be one number")
    return xp.asarray(xp.power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


@function(Call(1, 1000, 4), Call(-1, -8, 3, False), Call(_POSITIVE, 8, 4))
def geomspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: DTypeLike = None, axis: int = 0
) -> ndarray:
    """``num`` values from ``start`` to ``stop``, with a constant ratio."""
    first, last = common(start, stop, at_least=dtypes.FLOAT64)
    if xp.any((first == 0) | (last == 0)):
        raise ValueError("neither end may be zero")
    turn = xp.sign(first)
    line = turn * logspace(xp.log10(first / turn), xp.log10(last / turn), num, endpoint)
    line[:1] = first
    if endpoint and num > 1:
        line[-1] = last
    return xp.asarray(xp.moveaxis(line, 0, axis), dtype)


def _diagonal_of(matrix: ndarray, k: int) -> ndarray:
    return view_of(matrix, window_of(matrix).diagonal(as_int(k, "k")))


@function(Call(3), Call(2, 4, 1, int), Call(3, 0), Call(3, k=-5), Call(2, dtype=complex))
def eye(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None, order: str = "C", *, device: Device = None
) -> ndarray:
    """``N`` rows and ``M`` columns of zeros, with ones on the diagonal ``k`` above the main one."""
    matrix = zeros((N, N if M is None else M), dtype, order, device=device)
    assign(_diagonal_of(matrix, k), 1)
    return matrix


@function(Call(3))
def identity(n: int, dtype: DTypeLike = None) -> ndarray:
    """The identity matrix."""
    return eye(n, dtype=dtype)


@function(Call(VECTOR), Call(VECTOR, -1), Call(MATRIX, 1))
def diag(v: ArrayLike, k: int = 0) -> ndarray:
    """A matrix with a vector on a diagonal; or a read-only view of a matrix's diagonal."""
    x = operand(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"it takes a vector or a matrix, not shape {x.shape}")
    if x.ndim == 2:
        return xp.diagonal(x, k)
    matrix = zeros_like(x, shape=(x.size + abs(k),) * 2)
    assign(_diagonal_of(matrix, k), x)
    return matrix


@function(Call(Numbers((2, 2)), 1))
def diagflat(v: ArrayLike, k: int = 0) -> ndarray:
    """``diag`` of the flattened array."""
    return diag(xp.ravel(v), k)


def _is_lower(x: ndarray, k: int) -> ndarray:
    rows, columns = (x.shape * 2)[-2:]
    return arange(rows, device=x.device)[:, None] + max(min(k, columns), -rows) >= arange(columns, device=x.device)


@function(Call(MATRIX), Call(BLOCK, -1), Call(VECTOR, 1))
def tril(m: ArrayLike, k: int = 0) -> ndarray:
    """Matrices with zeros above the diagonal ``k``."""
    return xp.where(_is_lower(x := operand(m), k), x, False if x.dtype.kind == "b" else 0)


@function(Call(MATRIX), Call(BLOCK, 2))
def triu(m: ArrayLike, k: int = 0) -> ndarray:
    """Matrices with zeros below the diagonal ``k``."""
    return xp.where(_is_lower(x := operand(m), k - 1), False if x.dtype.kind == "b" else 0, x)


@function(Call(VECTOR), Call(VECTOR, 3, True), Call(VECTOR, 0))
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> ndarray:
    """A column for each of a vector's first ``N`` powers."""
    vector, _ = common(x, np.int64(0))
    if vector.ndim != 1:
        raise ValueError(f"it takes a vector, not shape {vector.shape}")
    factors = ones_like(vector, shape=(vector.size, vector.size if N is None else N))
    factors[:, 1:] = vector[:, None]
    powers = xp.cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1]


@function(Call(VECTOR, Numbers((3,))), Call(VECTOR, [1, 2], SCALAR, indexing="ij"), Call(VECTOR, VECTOR, sparse=True))
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[ndarray, ...]:
    """Each vector along an axis of its own, and repeated along the others. "xy" exchanges the first two."""
    axes, ones_ = list(range(len(xi))), (1,) * len(xi)
    if one_of(indexing, "indexing", "xy", "ij") == "xy":
        axes[:2] = axes[:2][::-1]
    grids = tuple([xp.reshape(x, with_size(ones_, axis, -1)) for x, axis in zip(xi, axes, strict=True)])
    grids = grids if sparse else xp.broadcast_arrays(*grids)
    return tuple(map(xp.copy, grids)) if copy else grids


@function(Call(lambda i, j: i * 2 + j, (2, 3)))
def fromfunction(function: Callable[..., Any], shape: Sequence[int], *, dtype: DTypeLike = float, **kwargs: Any) -> Any:
    """A function of arrays that hold each element's indices."""
    return function(*indices(shape, dtype), **kwargs)


@function(Call([1, 2.5], float), Call(range(5), int, 3))
def fromiter(iter: Any, dtype: DTypeLike, count: int = -1) -> ndarray:
    """A vector of the first ``count`` numbers that an iterable gives, or of all."""
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if len(items) < count:
        raise ValueError(f"there are {len(items)} items, and not {count}")
    return xp.array(items, dtype)


class _Grid:
    """``mgrid[...]`` and ``ogrid[...]``: the coordinates of a grid that slices describe."""

    def __init__(self, numpys: Any) -> None:
        self._numpys = numpys

    def __getitem__(self, key: Any) -> Any:
        found = self._numpys[key]
        return xp.asarray(found) if isinstance(found, np.ndarray) else tuple(map(xp.asarray, found))


mgrid, ogrid = _Grid(np.mgrid), _Grid(np.ogrid)
indices = by_numpy("indices", Call((2, 3)), Call((2, 3), sparse=True))
tri = by_numpy("tri", Call(3, 4, 1))
hanning = by_numpy("hanning", Call(5))
hamming = by_numpy("hamming", Call(5))
blackman = by_numpy("blackman", Call(5))
bartlett = by_numpy("bartlett", Call(5))
kaiser = by_numpy("kaiser", Call(5, 2.0))
