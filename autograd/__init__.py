"""Automatic differentiation: record operators, then walk them backwards, to any order."""

from .gradients import backward, grad, mark_variables
from .modes import is_recording, is_training, pause, predict_mode, record, set_recording, set_training, train_mode

__all__ = [
    "backward",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]
