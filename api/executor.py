"""A symbol that is bound to arrays."""

from .sym._executor import Executor

__all__ = ["Executor"]
