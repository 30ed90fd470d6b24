"""The library's error class, where MXNet keeps it."""

from gradloom.engine.errors import MXNetError

__all__ = ["MXNetError"]
