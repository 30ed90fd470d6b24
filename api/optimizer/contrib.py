"""Further optimizers, where MXNet keeps them."""

from .stepwise import GroupAdaGrad

__all__ = ["GroupAdaGrad"]
