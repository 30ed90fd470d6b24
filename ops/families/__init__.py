"""The decorators that declare an operator, one for each way of saying what it computes."""

from .composites import composite
from .fused import Fused
from .kernels import indexed, kernel, on_host, view
from .reducing import reduction
from .scalar_functions import elementwise

__all__ = ["Fused", "composite", "elementwise", "indexed", "kernel", "on_host", "reduction", "view"]
