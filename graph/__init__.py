"""Graphs: tracing, passes, fusion and replay."""

from .cached import CachedFunction
from .trace import infer

__all__ = ["CachedFunction", "infer"]
