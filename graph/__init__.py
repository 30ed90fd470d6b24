"""Graphs that are kept and replayed: passes, fusion and replay, and the loops and branches within them."""

from . import control
from .cached import CachedFunction

__all__ = ["CachedFunction", "control"]
