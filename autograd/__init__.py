"""Automatic differentiation: record operators, then walk them backwards, to any order."""

from .anomaly import detect_anomaly
from .function import Function
from .gradients import backward, grad, mark_variables
from .modes import is_recording, is_training, pause, predict_mode, record, set_recording, set_training, train_mode
from .recompute import checkpoint
from .transforms import hessian, hvp, jacobian, jvp, value_and_grad, vjp

__all__ = [
    "Function",
    "backward",
    "checkpoint",
    "detect_anomaly",
    "grad",
    "hessian",
    "hvp",
    "is_recording",
    "is_training",
    "jacobian",
    "jvp",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
    "value_and_grad",
    "vjp",
]
