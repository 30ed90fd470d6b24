"""The operators of ``nd``, without its other names."""

from ._exports import export, operators_under

__all__ = export(globals(), operators_under(""))
