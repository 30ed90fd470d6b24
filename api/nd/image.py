"""Operators on images."""

from . import _images
from ._exports import export, operators_under
from ._images import *  # noqa: F403

__all__ = export(globals(), operators_under("image_"))
__all__ += _images.__all__
