"""Loops and branches as primitives that hold bodies. Their functions take and give flat lists."""

from .branches import branch
from .scans import scan
from .whiles import while_loop

__all__ = ["branch", "scan", "while_loop"]
