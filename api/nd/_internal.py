"""The operators under the names that MXNet's graph files give them."""

from gradloom._support.symbols.internal_names import internal_operators

from ._exports import export

__all__ = export(globals(), internal_operators())
