"""Operators on images."""

from typing import TYPE_CHECKING, Any

from . import _images
from ._exports import export, operators_under
from ._images import *  # noqa: F403

__all__ = export(globals(), operators_under("image_"))
__all__ += _images.__all__

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
