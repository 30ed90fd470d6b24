"""The functions whose arguments or defaults in MXNet are not those of today's NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

import gradloom.numpy as xp
from gradloom.engine.devices import Context
from gradloom.numpy._array import as_class
from gradloom.numpy._host import on_values
from gradloom.ops.core import Array, dtypes, ops
from gradloom.ops.core.nesting import leaves_of

from ._array import Function, adapted, as_positions, by_rows, ndarray, sharing

Sizes = int | Sequence[int]
Device = Context | None


def or_float32(dtype: Any) -> Any:
    return dtypes.FLOAT32 if dtype is None else numpy.dtype(dtype)


def array(object: Any, dtype: Any = None, ctx: Device = None) -> ndarray:
    """A new array. It has the dtype of an array that it is a copy of, and else float32."""
    if isinstance(object, xp.ndarray | Array | numpy.ndarray) or dtype is not None:
        return as_class(xp.array(object, dtype, device=ctx), ndarray)
    made = xp.array(object, device=ctx)
    if made.dtype.kind in "iu" and not any(isinstance(x, xp.ndarray) for x in leaves_of(object)):
        return as_class(xp.asarray(ops._array(object, ctx)), ndarray)  # which refuses to round integers
    return as_class(xp.astype(made, dtypes.FLOAT32, copy=False), ndarray)


def asarray(a: Any, dtype: Any = None, ctx: Device = None) -> ndarray:
    """``array``, which makes no copy of one of gradloom's arrays unless it must."""
    if not isinstance(a, xp.ndarray | Array):
        return array(a, dtype, ctx)
    ours = a if type(a) is ndarray else sharing(a) if isinstance(a, Array) else as_class(a, ndarray)
    return ours.astype(ours.dtype if dtype is None else dtype, copy=False).as_in_ctx(ctx or ours.ctx)  # type: ignore[attr-defined]


def _filling(function: Function) -> Function:
    def make(shape: Sizes, dtype: Any = None, order: str = "C", ctx: Device = None) -> ndarray:
        return as_class(function(shape, or_float32(dtype), by_rows(order, function.__name__), device=ctx), ndarray)

    make.__name__, make.__doc__ = function.__name__, f"An array of {function.__name__}, float32 by default."
    return make


zeros, ones = _filling(xp.zeros), _filling(xp.ones)
empty = zeros


def full(
    shape: Sizes, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Device = None, out: Any = None
) -> Any:
    """An array with a value everywhere. By default it has the dtype of an array or a boolean, and else float32."""
    own = getattr(fill_value, "dtype", None) if isinstance(fill_value, xp.ndarray | Array) else None
    default = bool if isinstance(fill_value, bool) else own
    chosen = or_float32(default if dtype is None else dtype)
    return _given(xp.full(shape, fill_value, chosen, by_rows(order, "full"), device=ctx), out)


def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Device = None, out: Any = None) -> Any:
    """``full`` with an array's shape, and by default its dtype and device."""
    return _given(xp.full_like(a, fill_value, dtype, order, device=ctx), out)


def zeros_like(a: Any, dtype: Any = None, order: str = "C", ctx: Device = None, out: Any = None) -> Any:
    """``full_like`` with 0."""
    return full_like(a, 0, dtype, order, ctx, out)


def ones_like(a: Any, dtype: Any = None, order: str = "C", ctx: Device = None, out: Any = None) -> Any:
    """``full_like`` with 1."""
    return full_like(a, 1, dtype, order, ctx, out)


def _given(result: xp.ndarray, out: Any) -> Any:
    return as_class(result, ndarray) if out is None else as_class(result, ndarray).copyto(out)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Device = None) -> ndarray:
    """The values from ``start`` up to but without ``stop``, float32 by default. One bound alone is ``stop``."""
    return as_class(xp.arange(start, stop, step, device=ctx).astype(or_float32(dtype), copy=False), ndarray)


def _default_dtype(function: Function, position: int, default: Any = None) -> Function:
    """A function whose dtype, which may be given by position, is float32 or another by default."""
    general = adapted(function)

    def make(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (
                *args[:position],
                or_float32(default if args[position] is None else args[position]),
                *args[position + 1 :],
            )
        else:
            kwargs["dtype"] = or_float32(default if kwargs.get("dtype") is None else kwargs["dtype"])
        return general(*args, **kwargs)

    make.__name__, make.__doc__ = function.__name__, function.__doc__
    return make


eye, identity, tri = _default_dtype(xp.eye, 3), _default_dtype(xp.identity, 1), _default_dtype(xp.tri, 3)
linspace, logspace = _default_dtype(xp.linspace, 5), _default_dtype(xp.logspace, 5)
indices = _default_dtype(xp.indices, 1, "int32")


def _window(function: Function) -> Function:
    def make(M: int, dtype: Any = None, ctx: Device = None) -> ndarray:
        return as_class(xp.astype(function(M), or_float32(dtype), device=ctx), ndarray)

    make.__name__, make.__doc__ = function.__name__, function.__doc__
    return make


hanning, hamming, blackman = map(_window, (xp.hanning, xp.hamming, xp.blackman))


@adapted
def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: Any = None) -> Any:
    """The slices of an axis at some indices, which may be floats."""
    return xp.take(a, as_positions(indices), axis, out, mode)


@adapted
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """The array without the slices at some indices, which may be floats."""
    return xp.delete(arr, as_positions(obj), axis)


@adapted
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """How often each whole number occurs, or the sum of its weights."""
    return xp.bincount(as_positions(x), weights, minlength)


def _quantiles(function: Function) -> Function:
    def find(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool | None = None,
        interpolation: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        return function(a, q, axis, out, method=interpolation, keepdims=keepdims)

    find.__name__, find.__doc__ = function.__name__, function.__doc__
    return adapted(find)


quantile, percentile, nanquantile, nanpercentile = map(
    _quantiles, (xp.quantile, xp.percentile, xp.nanquantile, xp.nanpercentile)
)


@adapted
def histogram(
    a: Any, bins: Any = 10, range: Any = None, normed: Any = None, weights: Any = None, density: Any = None
) -> Any:
    """The counts in some bins, and their edges. ``normed`` is an older name for ``density``."""
    return xp.histogram(a, bins, range, density=density or normed, weights=weights)


@adapted
def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    """``isin`` of the flattened array."""
    return xp.isin(xp.ravel(ar1), ar2, assume_unique, invert)


@adapted
def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False, axis: Any = None
) -> Any:
    """The distinct elements or slices in order, and what else is asked for as vectors."""
    found = xp.unique(ar, return_index, return_inverse, return_counts, axis)
    return (found[0], *map(xp.ravel, found[1:])) if isinstance(found, tuple) else found


@adapted
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """``x`` where the condition holds and else ``y``, which as two numbers are floats; or alone, its ``nonzero``."""
    if x is None and y is None:
        return xp.nonzero(condition)
    return xp.where(condition, float(x) if type(x) is type(y) is int else x, y)


@adapted
def ldexp(x1: Any, x2: Any, out: Any = None) -> Any:
    """``x1 * 2 ** x2``, where ``x2`` may be a float."""
    return xp.multiply(x1, 2.0**x2, out=out)


@adapted
def msort(a: Any) -> Any:
    """``sort`` along the first axis."""
    return xp.sort(a, 0)


def genfromtxt(*args: Any, ctx: Device = None, **kwargs: Any) -> ndarray:
    """NumPy's ``genfromtxt``."""
    return array(numpy.genfromtxt(*args, **kwargs), ctx=ctx)


def on_the_host(name: str) -> Function:
    """NumPy's own function, which refuses arrays whose gradient it would lose."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return on_values(getattr(numpy, name), args, kwargs, False)

    call.__name__, call.__doc__ = name, f"NumPy's ``{name}``. It has no gradient."
    return adapted(call)


__all__ = [
    *("arange", "array", "asarray", "bincount", "blackman", "delete", "empty", "eye", "full", "full_like"),
    *("genfromtxt", "hamming", "hanning", "histogram", "identity", "in1d", "indices", "linspace", "logspace", "msort"),
    *("nanpercentile", "nanquantile", "ones", "ones_like", "percentile", "quantile", "take", "tri", "zeros"),
    *("ldexp", "unique", "where", "zeros_like"),
]
