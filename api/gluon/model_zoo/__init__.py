"""Well-known networks, without trained weights."""

from gradloom._support.lazy import lazy_attributes

from . import vision
from .vision import get_model

__all__ = ["get_model", "vision"]
__getattr__ = lazy_attributes(__name__, {}, {"model_store": "downloads of weights"})
