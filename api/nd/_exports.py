"""Fills the namespaces of ``nd`` from the registry."""

from typing import Any

from gradloom.ops import registry
from gradloom.ops.core.array import as_function

# As in MXNet, these operators are in their submodule alone, while ``linalg_`` and ``random_`` ones are at the top too.
_NOT_AT_TOP = ("_", "contrib_", "image_", "sparse_")


def operators_under(prefix: str) -> dict[str, Any]:
    """The operators of the namespace with a prefix, such as "linalg_", by their names in it."""
    hidden = () if prefix else _NOT_AT_TOP
    return {
        name.removeprefix(prefix): op
        for name, op in sorted(registry.items())
        if name.startswith(prefix) and not name.startswith(hidden)
    }


def export(namespace: dict[str, Any], operators: dict[str, Any]) -> list[str]:
    """Put operators in a module as functions, and give their names."""
    for name, op in operators.items():
        namespace[name] = as_function(op, name)
        namespace[name].__module__ = namespace["__name__"]
    return list(operators)
