"""The registry of all operators. ``operators.pyi`` is generated from it, and gives each one's type."""

from typing import Any


class Operators:
    """The registry as attributes. Topics call one another through it, so their order of import does not matter."""


class OperatorMethods:
    """The operators that are declared as methods of arrays."""

    __slots__ = ()


ops = Operators()
registry: dict[str, Any] = vars(ops)
