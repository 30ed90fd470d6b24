"""The Numba type of the arrays that built-in CPU kernels receive.

A span is a contiguous array that takes integer indices, ``a:b`` on its first axis, ``shape``, ``size`` and ``len``.
Negative indices do not wrap round. That lets every loop vectorise, and it compiles faster than Numba's arrays.
float16 is widened when it is read and narrowed when it is written.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import lower_builtin, lower_getattr, models, register_model

from .. import settings
from ..launch import DType
from . import host
from .internals import cgutils, raise_new, signature, templates

WORD = ir.IntType(64)


class Span(types.Type):
    """A pointer and a shape."""

    def __init__(self, dtype: DType, ndim: int) -> None:
        self.stored, self.ndim = dtype, ndim
        self.is_half = dtype == np.float16
        self.cell = types.uint16 if self.is_half else types.uint8 if dtype.kind == "b" else from_dtype(dtype)
        self.element = types.float32 if self.is_half else from_dtype(dtype)
        super().__init__(f"span({dtype}, {ndim})")


@register_model(Span)
class _Model(models.StructModel):
    def __init__(self, manager: Any, span: Span) -> None:
        members = [("data", types.CPointer(span.cell)), ("shape", types.UniTuple(types.int64, span.ndim))]
        super().__init__(manager, span, members)


def make_span(context: Any, builder: Any, span: Span, data: Any, shape: Sequence[Any]) -> Any:
    """A span from a pointer and its sizes."""
    pointer = builder.bitcast(data, context.get_value_type(span).elements[0])
    return cgutils.pack_struct(builder, [pointer, cgutils.pack_array(builder, shape, WORD)])


def _parts(builder: Any, value: Any) -> tuple[Any, list[Any]]:
    return builder.extract_value(value, 0), cgutils.unpack_tuple(builder, builder.extract_value(value, 1))


def _product(builder: Any, sizes: Sequence[Any]) -> Any:
    total = WORD(1)
    for size in sizes:
        total = builder.mul(total, size, flags=["nsw"])
    return total


def _index_types(index: Any) -> list[Any]:
    return list(index) if isinstance(index, types.BaseTuple) else [index]


def _selected(span: Any, index: Any) -> Any:
    """The type of ``span[index]``."""
    if not isinstance(span, Span):
        return None
    if index == types.slice2_type:
        return span
    indices = _index_types(index)
    if len(indices) > span.ndim or not all(isinstance(one, types.Integer) for one in indices):
        return None
    return span.element if len(indices) == span.ndim else Span(span.stored, span.ndim - len(indices))


@templates.infer_global(operator.getitem)
class _GetItem(templates.AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        result = _selected(*args)
        return None if result is None else signature(result, args[0], types.unliteral(args[1]))


@templates.infer_global(operator.setitem)
class _SetItem(templates.AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        result = _selected(*args[:2])
        if result is None or isinstance(result, Span):
            return None
        return signature(types.none, args[0], types.unliteral(args[1]), result)


@templates.infer_global(len)
class _Length(templates.AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        return signature(types.int64, *args) if isinstance(args[0], Span) else None


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = Span

    def resolve_shape(self, span: Span) -> Any:
        return types.UniTuple(types.int64, span.ndim)

    def resolve_size(self, span: Span) -> Any:
        return types.int64


@lower_getattr(Span, "shape")
def _shape(context: Any, builder: Any, span: Span, value: Any) -> Any:
    return builder.extract_value(value, 1)


@lower_getattr(Span, "size")
def _size(context: Any, builder: Any, span: Span, value: Any) -> Any:
    return _product(builder, _parts(builder, value)[1])


@lower_builtin(len, Span)
def _length(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return _parts(builder, args[0])[1][0]


def check_index(context: Any, builder: Any, index: Any, size: Any) -> None:
    """With bounds checks on, raise unless ``0 <= index < size``."""
    if settings.checks_bounds():
        with builder.if_then(builder.icmp_unsigned(">=", index, size), likely=False):
            raise_new(context, builder, IndexError, "a kernel went out of bounds")


def _locate(context: Any, builder: Any, sig: Any, args: Any) -> tuple[Any, list[Any]]:
    """The pointer that integer indices lead to, and the shape that is left."""
    data, shape = _parts(builder, args[0])
    values = cgutils.unpack_tuple(builder, args[1]) if isinstance(sig.args[1], types.BaseTuple) else [args[1]]
    for axis, (value, kind) in enumerate(zip(values, _index_types(sig.args[1]), strict=True)):
        index = context.cast(builder, value, kind, types.int64)
        check_index(context, builder, index, shape[axis])
        data = builder.gep(data, [builder.mul(index, _product(builder, shape[axis + 1 :]), flags=["nsw"])])
    return data, shape[len(values) :]


@lower_builtin(operator.getitem, Span, types.Integer)
@lower_builtin(operator.getitem, Span, types.BaseTuple)
def _get_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    pointer, rest = _locate(context, builder, sig, args)
    if rest:
        return make_span(context, builder, sig.return_type, pointer, rest)
    span, cell = sig.args[0], builder.load(pointer)
    return _widen(builder, cell) if span.is_half else context.cast(builder, cell, span.cell, span.element)


@lower_builtin(operator.getitem, Span, types.SliceType)
def _get_slice(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    data, (length, *rest) = _parts(builder, args[0])
    bounds = context.make_helper(builder, sig.args[1], args[1])
    stop = builder.select(builder.icmp_signed("<", bounds.stop, length), bounds.stop, length)
    check_index(context, builder, bounds.start, builder.add(stop, WORD(1)))
    data = builder.gep(data, [builder.mul(bounds.start, _product(builder, rest))])
    return make_span(context, builder, sig.return_type, data, [builder.sub(stop, bounds.start), *rest])


@lower_builtin(operator.setitem, Span, types.Integer, types.Any)
@lower_builtin(operator.setitem, Span, types.BaseTuple, types.Any)
def _set_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    span = sig.args[0]
    cell = _narrow(builder, args[2]) if span.is_half else context.cast(builder, args[2], span.element, span.cell)
    builder.store(cell, _locate(context, builder, sig, args)[0])
    return context.get_dummy_value()


_FLOAT, _BITS = ir.FloatType(), ir.IntType(32)


def _converts_halves() -> bool:
    return host.is_arm() or host.has_feature("f16c")


def _widen(builder: Any, cell: Any) -> Any:
    if _converts_halves():
        return builder.fpext(builder.bitcast(cell, ir.HalfType()), _FLOAT)
    code = builder.zext(cell, _BITS)
    magnitude = builder.shl(builder.and_(code, _BITS(0x7FFF)), _BITS(13))
    finite = builder.bitcast(builder.fmul(builder.bitcast(magnitude, _FLOAT), _FLOAT(2.0**112)), _BITS)
    is_finite = builder.icmp_unsigned("<", magnitude, _BITS(0x7C00 << 13))
    bits = builder.select(is_finite, finite, builder.or_(magnitude, _BITS(0x7F800000)))
    return builder.bitcast(builder.or_(bits, builder.shl(builder.and_(code, _BITS(0x8000)), _BITS(16))), _FLOAT)


def _narrow(builder: Any, value: Any) -> Any:
    if _converts_halves():
        return builder.bitcast(builder.fptrunc(value, ir.HalfType()), ir.IntType(16))
    bits = builder.bitcast(value, _BITS)
    magnitude = builder.and_(bits, _BITS(0x7FFFFFFF))
    odd = builder.and_(builder.lshr(magnitude, _BITS(13)), _BITS(1))
    code = builder.lshr(builder.add(builder.add(magnitude, _BITS(0xFFF - 0x38000000)), odd), _BITS(13))
    rounded = builder.bitcast(builder.fadd(builder.bitcast(magnitude, _FLOAT), _FLOAT(0.5)), _BITS)
    for test, bound, special in (
        ("<", 0x38800000, builder.sub(rounded, _BITS(0x3F000000))),  # subnormal: the adder has rounded it
        (">=", 0x47800000, _BITS(0x7C00)),
        (">", 0x7F800000, _BITS(0x7E00)),
    ):
        code = builder.select(builder.icmp_unsigned(test, magnitude, _BITS(bound)), special, code)
    sign = builder.and_(builder.lshr(bits, _BITS(16)), _BITS(0x8000))
    return builder.trunc(builder.or_(code, sign), ir.IntType(16))


def round_to_half(builder: Any, value: Any) -> Any:
    """The float32 that a float32 becomes in a float16 span."""
    return _widen(builder, _narrow(builder, value))
