"""NumPy's functions and Python's own, in terms of loops over numbers. So they need no gradient rules."""

from . import builtin, linear, making, reducing, shaping
from .tables import ATTRIBUTES, FUNCTIONS, MAKING_LISTS, METHODS

__all__ = ["ATTRIBUTES", "FUNCTIONS", "MAKING_LISTS", "METHODS", "builtin", "linear", "making", "reducing", "shaping"]
