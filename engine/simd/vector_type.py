"""The Numba type of the values that ``vectors`` works on."""

from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.extending import models, register_model

from ..launch import DType
from .tile import lanes_of


class Vectors(types.Type):
    """The contents of one or several vector registers."""

    def __init__(self, real: DType, count: int) -> None:
        self.real, self.count = real, count
        super().__init__(f"vectors({real}, {count})")


@register_model(Vectors)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vectors) -> None:
        vector = ir.VectorType(manager.lookup(from_dtype(kind.real)).get_value_type(), lanes_of(kind.real))
        super().__init__(manager, kind, ir.ArrayType(vector, kind.count))
