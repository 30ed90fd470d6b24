"""New arrays, and copies in another dtype or on another device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradloom.engine.devices import Context
from gradloom.engine.errors import GradientWouldBeLost
from gradloom.engine.launch import DType, Launch, Shape, Slot, Write
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.codegen.loops import convert_launch, fill_launch
from gradloom.ops.core import NO_GRADIENT, Array, Call, Draw, NDArray, Spec, dtypes, ops, state, store
from gradloom.ops.core.batching import over_leading_axes
from gradloom.ops.core.dtypes import as_dtype
from gradloom.ops.core.plan import Attributes, Operand
from gradloom.ops.core.spec import Mask, as_axis, as_context, as_int, as_shape
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.families import composite, kernel, on_host
from gradloom.ops.families.fused import Pointwise

from .movement import Window, embedded


@kernel(lambda value, out, spec: fill_launch(out, value), grad=NO_GRADIENT, takes_half=True, numbers_are_elements=True)
def _full(value: float, *, spec: Spec) -> Spec:
    return spec


def filled(spec: Spec, value: Any = 0) -> Any:
    """An array with one value everywhere."""
    return _full.apply((value,), {"spec": spec})


def vector_of(numbers: Sequence[float], like: Spec) -> Any:
    """A few constants, in a spec's dtype and on its device. Unlike an upload, that is part of a graph."""
    return ops._join(*[filled(like.like((1,)), number) for number in numbers], axis=0)


def requested_spec(shape: Any, ctx: Context | None, dtype: Any, out: Any = None) -> Spec:
    """The array that a creating operator's arguments ask for. What they leave out is taken from ``out``."""
    if isinstance(out, Array):
        return Spec(
            out.shape if shape is None else as_shape(shape), as_dtype(dtype, out.spec.dtype), ctx or out.context
        )
    return Spec(as_shape(1 if shape is None else shape), as_dtype(dtype), as_context(ctx))


def _sample_new(draw: Draw, *more: Any) -> Call:
    return Call(draw.shape(), *more, dtype=draw.dtype.name)


@composite(dtypes=dtypes.ALL, sample=lambda draw: _sample_new(draw, draw.number()))
def full(shape: Any, val: Any, ctx: Context | None = None, dtype: Any = None, out: Any = None) -> Array:
    """An array with ``val`` everywhere, float32 by default."""
    result = filled(requested_spec(shape, ctx, dtype, out), val)
    return result if out is None else store(result, out)


@composite(dtypes=dtypes.ALL, sample=_sample_new, aliases=["empty"])
def zeros(
    shape: Any,
    ctx: Context | None = None,
    dtype: Any = None,
    stype: str | None = None,
    out: Any = None,
    *,
    __layout__: str | None = None,
) -> Array:
    """An array of zeros, float32 by default. ``__layout__`` is a label, which a cell's ``state_info`` carries."""
    if stype in (None, "default") and getattr(out, "stype", "default") == "default":
        return full(shape, 0, ctx, dtype, out=out)
    result = ops._sparse_zeros(requested_spec(shape, ctx, dtype, out), stype or out.stype)
    return result if out is None else result.copyto(out)


@composite(dtypes=dtypes.ALL, sample=_sample_new)
def ones(shape: Any, ctx: Context | None = None, dtype: Any = None, out: Any = None) -> Array:
    """An array of ones, float32 by default."""
    return full(shape, 1, ctx, dtype, out=out)


def sample_any(draw: Draw) -> Call:
    """A call with one array of any shape."""
    return Call(draw.array(draw.shape()))


@kernel(
    lambda data, out, value: fill_launch(out, value),
    grad=NO_GRADIENT,
    dtypes=dtypes.ALL,
    takes_half=True,
    batch=over_leading_axes,
)
def _full_like(data: Spec, *, value: int) -> Spec:
    return data


@composite(dtypes=dtypes.ALL, sample=sample_any, method=True)
def zeros_like(data: Array) -> Array:
    """Zeros with an array's shape, dtype and device."""
    return _full_like(data, value=0)


@composite(dtypes=dtypes.ALL, sample=sample_any, method=True)
def ones_like(data: Array) -> Array:
    """Ones with an array's shape, dtype and device."""
    return _full_like(data, value=1)


def _count(start: int, stop: int, out: Any, first: float, step: float, repeat: int) -> None:
    for i in range(start, stop):
        out[i] = first + (i // repeat if repeat > 1 else i) * step


def sequence_launch(out: Slot, first: float = 0, step: float = 1, repeat: int = 1) -> Launch:
    """Fill an array with evenly spaced values."""
    kind = float if out.dtype.kind == "f" else int
    return Launch(_count, Write(out.flat), kind(first), kind(step), repeat, over=out.size, cost=0.3)


@kernel(lambda out, spec, **spacing: sequence_launch(out, **spacing), grad=NO_GRADIENT)
def _sequence(*, spec: Spec, first: float, step: float, repeat: int = 1) -> Spec:
    """Evenly spaced values, computed in 64 bits."""
    if spec.dtype.kind != "f" and spec.size:
        for value in (first, first + (spec.size - 1) // repeat * step, first + step * (spec.size > repeat)):
            dtypes.whole_number(value, spec.dtype)
    return spec


def _plain(*numbers: float) -> list[float]:
    """Python's numbers for NumPy's, whose differences overflow in their own dtype."""
    return [x.item() if isinstance(x, np.generic) else x for x in numbers]


def _is_too_wide(start: float, stop: float) -> bool:
    """Whether the ends fit in float64 and their distance does not."""
    return math.isinf(stop - start) and math.isfinite(start) and math.isfinite(stop)


def positions(shape: Shape, context: Context, dtype: DType = dtypes.INT64, first: int = 0, step: int = 1) -> Any:
    """The numbers from 0 on, in a shape."""
    return _sequence(spec=Spec(shape, dtype, context), first=first, step=step)


@composite(
    dtypes=dtypes.NUMBERS,
    sample=lambda d: Call(d.integer(0, 3), d.integer(3, 20), d.choice(1, 3), d.choice(1, 2), dtype=d.dtype.name),
)
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Any = None,
) -> Array:
    """The values from ``start`` up to but without ``stop``, each ``repeat`` times. One bound alone is ``stop``."""
    start, stop, step = _plain(*((0, start) if stop is None else (start, stop)), step)
    if step == 0 or as_int(repeat, "repeat") < 1 or infer_range:
        raise ValueError(f"step {step} must not be 0, repeat {repeat} must be positive, and infer_range must be off")
    if _is_too_wide(start, stop):
        return cast(2 * arange(start / 2, stop / 2, step / 2, repeat, ctx=ctx, dtype=dtypes.FLOAT64), dtype)
    spec = requested_spec(max(math.ceil((stop - start) / step), 0) * repeat, ctx, dtype)
    return _sequence(spec=spec, first=start, step=step, repeat=repeat)


def _sample_arange_like(draw: Draw) -> Call:
    shape = draw.shape()
    axis = draw.choice(None, draw.axis(len(shape)))
    return Call(draw.array(shape), draw.number(), draw.choice(1, 0.5), draw.choice(1, 2), axis=axis)


@composite(sample=_sample_arange_like)
def contrib_arange_like(
    data: Array, start: float = 0, step: float = 1, repeat: int = 1, ctx: Any = None, axis: int | None = None
) -> Array:
    """Values from ``start`` on, each ``repeat`` times, with an array's dtype and shape, or the size of one axis."""
    if as_int(repeat, "repeat") < 1:
        raise ValueError(f"repeat {repeat} must be positive")
    shape = data.shape if axis is None else (data.shape[as_axis(axis, data.ndim)],)
    spec = Spec(shape, data.spec.dtype, as_context(ctx or data.context))
    return _sequence(spec=spec, first=start, step=step, repeat=repeat)


@composite(sample=lambda d: Call(d.number(), d.number(), d.length(), d.flag(), dtype=d.dtype.name))
def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Context | None = None, dtype: Any = None
) -> Array:
    """``num`` evenly spaced values from ``start`` to ``stop``, which is the last of them if ``endpoint`` is set."""
    start, stop = _plain(start, stop)
    if _is_too_wide(start, stop):
        return cast(2 * linspace(start / 2, stop / 2, num, endpoint, ctx, dtypes.FLOAT64), dtype)
    spec = requested_spec(as_int(num, "num"), ctx, dtypes.FLOAT64)
    values = _sequence(spec=spec, first=start, step=(stop - start) / max(num - bool(endpoint), 1))
    if endpoint and num > 1:  # the steps may not add up to it exactly
        values = ops._overwrite(values, filled(spec.like(()), stop), window=Window((), (), num - 1))
    return cast(values, dtype)


@composite(dtypes=dtypes.ALL, sample=lambda d: Call(d.size(), d.integer(0, 4), d.integer(-4, 4), dtype=d.dtype.name))
def eye(N: int, M: int | None = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None) -> Array:
    """``N`` rows and ``M`` columns, or else ``N``, of zeros, with ones on the diagonal ``k`` above the main one."""
    spec = requested_spec((N, M or N), ctx, dtype)
    window = Window.whole(spec.shape).diagonal(as_int(k, "k"))
    return embedded(filled(spec.like(window.shape), 1), window, spec.shape)


class _Conversion(Pointwise):
    keeps_mask = Mask.SURELY

    def formula(self, dtype: DType, /, **attributes: Any) -> Formula:
        return Formula.identity(attributes["dtype"])

    def mask_of(self, inputs: Sequence[Operand], attributes: Attributes) -> Mask:
        """A cast to integers is how a user says that a comparison's 0 and 1 are meant as positions."""
        return Mask.NONE if attributes["dtype"].kind in "iu" else super().mask_of(inputs, attributes)


def _cast_gradient(g: Array, data_spec: Spec, dtype: DType) -> Array | None:
    return _cast(g, dtype=data_spec.dtype) if dtype.kind == data_spec.dtype.kind == "f" else None


_cast = _Conversion(lambda data, *, dtype: None, name="_cast", grad=_cast_gradient, dtypes=dtypes.ALL)


@composite(
    dtypes=dtypes.ALL,
    aliases=["Cast"],
    sample=lambda d: Call(d.array(d.shape(), 0), "float64" if d.purpose == "gradients" else d.choice(*dtypes.ALL).name),
)
def cast(data: Array, dtype: Any) -> Array:
    """The values in another dtype. Floats become integers by dropping their fraction."""
    is_ready = data.spec.dtype == as_dtype(dtype) and not data.spec.mask
    return data if is_ready else _cast(data, dtype=as_dtype(dtype))


@on_host(
    lambda data, context: data,
    grad=lambda g, data_spec: moved(g, data_spec.context),
    dtypes=dtypes.ALL,
    batch=over_leading_axes,
)
def _transfer(data: Spec, *, context: Context) -> Spec:
    return Spec(data.shape, data.dtype, context)


_transfer.keeps_mask = Mask.SURELY


@kernel(
    lambda data, out, context: convert_launch(data, out),
    grad=lambda g, data_spec: moved(g, data_spec.context),
    dtypes=dtypes.ALL,
    moves=True,
    batch=over_leading_axes,
)
def _relabel(data: Spec, *, context: Context) -> Spec:
    return Spec(data.shape, data.dtype, context)


def moved(data: Array, context: Context) -> Any:
    """An array on a device: itself, or else a copy."""
    if data.context is context:
        return data
    return (_transfer if data.context.is_gpu or context.is_gpu else _relabel)(data, context=context)


@composite(views=True, expands=False)
def _copyto(data: Array, other: Any) -> Array:
    if isinstance(other, Array):
        return store(cast(moved(data, other.context), other.dtype), other)
    return data.copy() if other is data.context else moved(data, as_context(other))


@composite(views=True, name="_array")
def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Array:
    """A copy of an array or of nested sequences. It is float32 by default, unless the source is an NDArray.

    A sparse array stays one, and SciPy's becomes CSR.
    """
    if getattr(source_array, "stype", "default") != "default" or hasattr(source_array, "tocsr"):
        return ops._sparse_array(source_array, ctx, dtype)
    if isinstance(source_array, Array):
        return _copyto(cast(source_array, as_dtype(dtype, source_array.spec.dtype)), as_context(ctx))
    try:
        given = np.asarray(source_array)
    except (GradientWouldBeLost, NeedsValues):
        return _stacked(source_array, as_context(ctx), as_dtype(dtype))
    if given.dtype.kind not in "biuf":
        if given.dtype.kind != "O" or not all(isinstance(item, dtypes.REAL) for item in given.flat):
            raise TypeError(f"the source must hold real numbers, not {given.dtype}")
        given = np.asarray(source_array, as_dtype(dtype, dtypes.INT64))
    values = given.astype(as_dtype(dtype), copy=False)
    if dtype is None and given.dtype.kind in "iu" and given.size and max(int(given.max()), -int(given.min())) > 1 << 24:
        with np.errstate(invalid="ignore"):
            rounded = given[values.astype(given.dtype) != given]
        if rounded.size:
            raise ValueError(f"float32, the default, would round the integer {rounded[0]}; pass dtype='int64'")
    is_mask = given.dtype.kind == "b" and values.dtype.kind == "f"
    made = NDArray.from_values(values, as_context(ctx), Mask.SURELY if is_mask else Mask.NONE)
    return made if state.tracer is None else made.copy()  # each run of the graph starts from these values


def _stacked(items: Any, context: Context, dtype: DType) -> Array:
    """Nested sequences in which there are recorded or traced arrays, as one array that has their history."""
    if not isinstance(items, list | tuple):
        raise TypeError(f"recorded arrays can be gathered from lists and tuples, not from a {type(items).__name__}")
    return ops.stack(*[array(item, context, dtype) for item in items])
