"""``gradloom.elementwise``: a scalar Python function becomes an operator, with gradients derived from its source.

The source is read into a small program whose only operations are elementwise operators. Its derivative is such a
program too, built from those operators' own gradient rules, so every order follows.
"""

from .operators import elementwise

__all__ = ["elementwise"]
