"""The operators of ``nd``, without its other names."""

from typing import TYPE_CHECKING, Any

from ._exports import export, operators_under

__all__ = export(globals(), operators_under(""))

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
