"""Teaches numba-cuda the CPU kernels' spans, so that a body means the same on both. Only float16 is done anew."""

import operator
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import lower_builtin, lower_getattr, models, register_model
from numba.cuda.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global, signature

from ..kernels import span as cpu
from ..launch import DType

_FLOAT, _BITS = ir.FloatType(), ir.IntType(16)


class DeviceSpan(cpu.Span):
    """A span in a GPU's memory."""

    def __init__(self, dtype: DType, ndim: int) -> None:
        super().__init__(dtype, ndim)
        self.name = f"device_{self.name}"


@register_model(DeviceSpan)
class _Model(models.StructModel):
    def __init__(self, manager: Any, span: DeviceSpan) -> None:
        members = [("data", types.CPointer(span.cell)), ("shape", types.UniTuple(types.int64, span.ndim))]
        super().__init__(manager, span, members)


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        result = cpu._selected(*args)
        result = DeviceSpan(result.stored, result.ndim) if isinstance(result, cpu.Span) else result
        return None if result is None else signature(result, args[0], types.unliteral(args[1]))


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    generic = cpu._SetItem.generic


@infer_global(len)
class _Length(AbstractTemplate):
    generic = cpu._Length.generic


@infer_getattr
class _Attributes(AttributeTemplate):
    key = DeviceSpan
    resolve_shape, resolve_size = cpu._Attributes.resolve_shape, cpu._Attributes.resolve_size


lower_getattr(DeviceSpan, "shape")(cpu._shape)
lower_getattr(DeviceSpan, "size")(cpu._size)
lower_builtin(len, DeviceSpan)(cpu._length)
lower_builtin(operator.getitem, DeviceSpan, types.SliceType)(cpu._get_slice)


@lower_builtin(operator.getitem, DeviceSpan, types.Integer)
@lower_builtin(operator.getitem, DeviceSpan, types.BaseTuple)
def _get_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    if not sig.args[0].is_half or isinstance(sig.return_type, DeviceSpan):
        return cpu._get_item(context, builder, sig, args)
    cell = builder.load(cpu._locate(context, builder, sig, args)[0])
    return builder.asm(ir.FunctionType(_FLOAT, [_BITS]), "cvt.f32.f16 $0, $1;", "=f,h", [cell], False)


@lower_builtin(operator.setitem, DeviceSpan, types.Integer, types.Any)
@lower_builtin(operator.setitem, DeviceSpan, types.BaseTuple, types.Any)
def _set_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    if not sig.args[0].is_half:
        return cpu._set_item(context, builder, sig, args)
    cell = builder.asm(ir.FunctionType(_BITS, [_FLOAT]), "cvt.rn.f16.f32 $0, $1;", "=h,f", [args[2]], False)
    builder.store(cell, cpu._locate(context, builder, sig, args)[0])
    return context.get_dummy_value()
