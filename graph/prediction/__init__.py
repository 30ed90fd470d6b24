"""Plans that only predict. They keep their weights packed, and their images in blocks of channels."""

from .prepared import Prediction, prediction_of

__all__ = ["Prediction", "prediction_of"]
