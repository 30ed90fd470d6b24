"""Linear algebra on the matrices in an array's last two axes."""

from typing import TYPE_CHECKING, Any

from ._exports import export, operators_under

__all__ = export(globals(), operators_under("linalg_"))

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
