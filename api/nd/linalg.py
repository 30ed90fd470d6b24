"""Linear algebra on the matrices in an array's last two axes."""

from ._exports import export, operators_under

__all__ = export(globals(), operators_under("linalg_"))
