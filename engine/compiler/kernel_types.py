"""Names for annotating kernel bodies. The types themselves are Numba's, and have no classes in Python."""

from typing import Any, TypeAlias

Span: TypeAlias = Any
"""An array in a kernel."""

Vector: TypeAlias = Any
"""A register of ``engine.kernels.vectors``."""
