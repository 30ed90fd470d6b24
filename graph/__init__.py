"""Graphs that are kept and replayed: passes, fusion and replay."""

from .cached import CachedFunction

__all__ = ["CachedFunction"]
