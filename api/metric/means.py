"""Metrics that are means over samples."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradloom.engine.errors import BadValue

from .base import Mean, Names, Values, alias, listed, register


@register
@alias("acc")
class Accuracy(Mean):
    """The share of labels that have the highest score along ``axis``."""

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.axis = self._kwargs["axis"] = axis

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        truth, guess = self._classes(label, pred, self.axis)
        return (truth == guess).sum(), truth.size


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(Mean):
    """The share of labels that are among the ``top_k`` highest scores of their row."""

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if top_k < 1:
            raise BadValue(f"top_k must be positive, not {top_k}", "TopKAccuracy")
        super().__init__(f"{name.removesuffix(f'_{top_k}')}_{top_k}", output_names, label_names)
        self.top_k = self._kwargs["top_k"] = top_k

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        if pred.ndim != 2:
            raise BadValue(f"the scores must have two axes, not shape {pred.shape}", "TopKAccuracy")
        k = min(self.top_k, pred.shape[1])
        best = np.argpartition(pred, -k)[:, -k:]
        return (best == self._one_each(label, pred.shape[:1])[:, None]).sum(), len(pred)


@register
class Perplexity(Mean):
    """The exponential of the mean cross-entropy of probabilities along ``axis``, without ``ignore_label``."""

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.ignore_label, self.axis = ignore_label, axis
        self._kwargs |= {"ignore_label": ignore_label, "axis": axis}

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        likelihoods = self._likelihoods(label, pred, self.axis, self.ignore_label)
        return -np.log(np.maximum(likelihoods, 1e-10)).sum(), likelihoods.size

    def _score(self, total: float, count: int) -> float:
        return math.exp(super()._score(total, count))


@register
@alias("ce")
class CrossEntropy(Mean):
    """The mean of ``-log(p + eps)``, where ``p`` is the probability of the true class."""

    _default_name = "cross-entropy"

    def __init__(
        self, eps: float = 1e-12, name: str | None = None, output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.eps = self._kwargs["eps"] = eps

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        return -np.log(self._likelihoods(label, pred) + self.eps).sum(), label.size


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """``CrossEntropy`` by another name."""

    _default_name = "nll-loss"


class _Error(Mean):
    """A mean over all elements of the errors' sizes to a power."""

    _power: int

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        errors = self._aligned(label, pred.shape).astype(np.float64) - pred.ravel()
        return (abs(errors) ** self._power).sum(), errors.size


@register
class MAE(_Error):
    """The mean absolute error."""

    _default_name, _power = "mae", 1


@register
class MSE(_Error):
    """The mean squared error."""

    _default_name, _power = "mse", 2


@register
class RMSE(_Error):
    """The root of the mean squared error."""

    _default_name, _power = "rmse", 2

    def _score(self, total: float, count: int) -> float:
        return math.sqrt(super()._score(total, count))


@register
class Loss(Mean):
    """The mean of the predictions, which are losses. The labels are not used."""

    _default_name = "loss"

    def _pairs(self, labels: Any, preds: Any) -> Iterator[tuple[Any, Any]]:
        return ((None, pred) for pred in listed(preds))

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        return pred.sum(dtype=np.float64), pred.size
