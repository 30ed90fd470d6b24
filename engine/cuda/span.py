"""Teaches numba-cuda the CPU kernels' spans, so that a body means the same on both. Only float16 is done anew."""

import operator
from typing import Any

from llvmlite import ir

from ..compiler import span as cpu
from ..launch import DType
from .packages import extending, templates, types

_FLOAT, _BITS = ir.FloatType(), ir.IntType(16)


class DeviceSpan(cpu.Span):
    """A span in a GPU's memory."""

    def __init__(self, dtype: DType, ndim: int) -> None:
        super().__init__(dtype, ndim)
        self.name = f"device_{self.name}"


@extending.register_model(DeviceSpan)
class _Model(extending.models.StructModel):
    def __init__(self, manager: Any, span: DeviceSpan) -> None:
        members = [("data", types.CPointer(span.cell)), ("shape", types.UniTuple(types.int64, span.ndim))]
        super().__init__(manager, span, members)


@templates.infer_global(operator.getitem)
class _GetItem(templates.AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        result = cpu._selected(*args)
        result = DeviceSpan(result.stored, result.ndim) if isinstance(result, cpu.Span) else result
        return None if result is None else templates.signature(result, args[0], types.unliteral(args[1]))


@templates.infer_global(operator.setitem)
class _SetItem(templates.AbstractTemplate):
    generic = cpu._SetItem.generic


@templates.infer_global(len)
class _Length(templates.AbstractTemplate):
    generic = cpu._Length.generic


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = DeviceSpan
    resolve_shape, resolve_size = cpu._Attributes.resolve_shape, cpu._Attributes.resolve_size


extending.lower_getattr(DeviceSpan, "shape")(cpu._shape)
extending.lower_getattr(DeviceSpan, "size")(cpu._size)
extending.lower_builtin(len, DeviceSpan)(cpu._length)
extending.lower_builtin(operator.getitem, DeviceSpan, types.SliceType)(cpu._get_slice)


@extending.lower_builtin(operator.getitem, DeviceSpan, types.Integer)
@extending.lower_builtin(operator.getitem, DeviceSpan, types.BaseTuple)
def _get_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    if not sig.args[0].is_half or isinstance(sig.return_type, DeviceSpan):
        return cpu._get_item(context, builder, sig, args)
    cell = builder.load(cpu._locate(context, builder, sig, args)[0])
    return builder.asm(ir.FunctionType(_FLOAT, [_BITS]), "cvt.f32.f16 $0, $1;", "=f,h", [cell], False)


@extending.lower_builtin(operator.setitem, DeviceSpan, types.Integer, types.Any)
@extending.lower_builtin(operator.setitem, DeviceSpan, types.BaseTuple, types.Any)
def _set_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    if not sig.args[0].is_half:
        return cpu._set_item(context, builder, sig, args)
    cell = builder.asm(ir.FunctionType(_BITS, [_FLOAT]), "cvt.rn.f16.f32 $0, $1;", "=h,f", [args[2]], False)
    builder.store(cell, cpu._locate(context, builder, sig, args)[0])
    return context.get_dummy_value()
