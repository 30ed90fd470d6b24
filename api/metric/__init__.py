"""Scores that build up over batches. They are computed on the host, so ``update`` waits for its arrays."""

from .base import CompositeEvalMetric, CustomMetric, EvalMetric, alias, check_label_shapes, create, np, register
from .means import MAE, MSE, RMSE, Accuracy, CrossEntropy, Loss, NegativeLogLikelihood, Perplexity, TopKAccuracy
from .pooled import F1, MCC, PCC, PearsonCorrelation

__all__ = [
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "PCC",
    "RMSE",
    "Accuracy",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Loss",
    "NegativeLogLikelihood",
    "PearsonCorrelation",
    "Perplexity",
    "TopKAccuracy",
    "alias",
    "check_label_shapes",
    "create",
    "np",
    "register",
]
