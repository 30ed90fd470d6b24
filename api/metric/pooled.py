"""Metrics that are no means, since they compare samples with one another."""

import math
from typing import Any

import numpy as np

from gradloom.engine.errors import BadValue

from .base import Mean, Names, Values, alias, register


class _Pooled(Mean):
    """A score of whole samples: of all so far (``micro``), or of each update's, averaged (``macro``)."""

    def __init__(
        self, name: str | None = None, output_names: Names = None, label_names: Names = None, average: str = "micro"
    ) -> None:
        if average not in ("macro", "micro"):
            raise BadValue(f"average must be 'macro' or 'micro', not {average!r}", type(self).__name__)
        super().__init__(name, output_names, label_names)
        self.average = self._kwargs["average"] = average

    def _summarise(self, earlier: Any, label: Values, pred: Values) -> Any:
        """A summary, or ``None``, with a batch added."""
        raise NotImplementedError

    def _value(self, summary: Any) -> float:
        raise NotImplementedError

    def reset(self) -> None:
        super().reset()
        self._local = self._global = None

    def reset_local(self) -> None:
        super().reset_local()
        self._local = None

    def update(self, labels: Any, preds: Any) -> None:
        is_macro = self.average == "macro"
        local, overall, count = None if is_macro else self._local, self._global, 0
        for pair in self._pairs(labels, preds):
            label, pred = map(np.asarray, pair)
            local, overall = self._summarise(local, label, pred), self._summarise(overall, label, pred)
            count += label.size
        if not count:
            return
        self._local, self._global = local, overall
        self.num_inst += 1 if is_macro else count
        self.global_num_inst += 1 if is_macro else count
        if is_macro:
            self.sum_metric += self._value(local)
            self.global_sum_metric += self._value(local)
        else:
            self.sum_metric = self._value(local) * self.num_inst
            self.global_sum_metric = self._value(overall) * self.global_num_inst


class _Confusion(_Pooled):
    """Its summary has, for each class, how often it was true, was predicted, and was both."""

    _most_classes: float = 2

    def _summarise(self, earlier: Any, label: Values, pred: Values) -> Any:
        truth, guess = self._classes(label, pred)
        both = np.concatenate([truth, guess])
        for wrong in both[(both < 0) | (both >= self._most_classes)]:
            raise BadValue(f"the class {wrong} is not in [0, {self._most_classes})", type(self).__name__)
        earlier = np.zeros((3, 2)) if earlier is None else earlier
        size = max(both.max(initial=0) + 1, earlier.shape[1])
        counts = [np.bincount(classes, minlength=size) for classes in (truth, guess, truth[truth == guess])]
        return np.pad(earlier, ((0, 0), (0, size - earlier.shape[1]))) + counts


@register
class F1(_Confusion):
    """The harmonic mean of precision and recall, for the classes 0 and 1."""

    _default_name = "f1"

    def _value(self, summary: Any) -> float:
        true, predicted, right = summary[:, 1]
        return float(2 * right / (true + predicted)) if right else 0.0


@register
class MCC(_Confusion):
    """Matthews' correlation coefficient, for the classes 0 and 1."""

    _default_name = "mcc"
    _undefined = 0.0

    def _value(self, summary: Any) -> float:
        true, predicted, right = summary
        total = true.sum()
        spread = (total**2 - true @ true) * (total**2 - predicted @ predicted)
        return float((total * right.sum() - true @ predicted) / math.sqrt(spread)) if spread else self._undefined


@register
class PCC(MCC):
    """``MCC`` of all samples so far, for any number of classes."""

    _most_classes, _undefined = math.inf, math.nan

    def __init__(
        self, name: str = "pcc", output_names: Names = None, label_names: Names = None, has_global_stats: bool = True
    ) -> None:
        super().__init__(name, output_names, label_names, "micro")
        self._has_global_stats, self._kwargs = has_global_stats, {}


@register
@alias("pearsonr")
class PearsonCorrelation(_Pooled):
    """The correlation of predictions with their labels."""

    _default_name = "pearsonr"

    def _summarise(self, earlier: Any, label: Values, pred: Values) -> Any:
        """The count, the two means, and the matrix of centred products."""
        values = np.stack([self._aligned(label, pred.shape), pred.ravel()], dtype=np.float64)
        if not label.size:
            return earlier
        count, means, products = earlier or (0, values.mean(1), 0)
        shifted, total = values - means[:, None], count + label.size
        step = shifted.sum(1) / total
        return total, means + step, products + shifted @ shifted.T - total * np.outer(step, step)

    def _value(self, summary: Any) -> float:
        products = summary[2]
        spread = products[0, 0] * products[1, 1]
        return float(products[0, 1] / math.sqrt(spread)) if spread > 0 else math.nan
