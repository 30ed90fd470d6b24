"""Scores that build up over batches. They are computed on the host, so ``update`` waits for its arrays."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from gradloom.engine.errors import BadIndex, BadValue
from gradloom.ops import NDArray

from . import registry

Names = Sequence[str] | None
Values = numpy.ndarray[Any, Any]


def _listed(arrays: Any) -> Any:
    return [arrays] if isinstance(arrays, NDArray | numpy.ndarray) else arrays


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Labels and predictions, if their lengths agree, or with ``shape`` their shapes. ``wrap`` makes lists of them."""
    if wrap and not shape:
        labels, preds = _listed(labels), _listed(preds)
    ours, theirs = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if ours != theirs:
        raise BadValue(f"the labels and the predictions differ in {'shape' if shape else 'number'}: {ours}, {theirs}")
    return (_listed(labels), _listed(preds)) if wrap else (labels, preds)


class EvalMetric:
    """A running mean, ``sum_metric / num_inst``. A subclass defines ``update``, which adds to the two.

    The global score is the same mean, but ``reset_local`` leaves it alone.
    """

    def __init__(self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """The keywords from which ``create`` makes such a metric."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update(self, labels: Any, preds: Any) -> None:
        """Take in a batch: an array of labels and one of predictions, or lists of them."""
        raise NotImplementedError(f"{type(self).__name__} must define update(labels, preds)")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """``update`` with the arrays that ``label_names`` and ``output_names`` choose, or else all."""
        self.update(list(_chosen(label, self.label_names).values()), list(_chosen(pred, self.output_names).values()))

    def reset(self) -> None:
        """Forget all batches."""
        self.sum_metric = self.global_sum_metric = 0.0
        self.num_inst = self.global_num_inst = 0

    def reset_local(self) -> None:
        """Forget all batches, but for the global score."""
        self.sum_metric, self.num_inst = 0.0, 0

    def get(self) -> tuple[Any, Any]:
        """The name and the score, which is NaN before any batch."""
        return self.name, self._score(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """The name and the global score."""
        if not self._has_global_stats:
            return self.get()
        return self.name, self._score(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[str, Any]]:
        """``get`` as a list of pairs."""
        return _as_pairs(*self.get())

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        """``get_global`` as a list of pairs."""
        return _as_pairs(*self.get_global())

    def _score(self, total: float, count: int) -> float:
        return total / count if count else math.nan


def _chosen(arrays: Mapping[str, Any], names: Names) -> Mapping[str, Any]:
    return arrays if names is None else {name: arrays[name] for name in names}


def _as_pairs(names: Any, values: Any) -> list[tuple[str, Any]]:
    return list(zip(names, values, strict=True)) if isinstance(names, list) else [(names, values)]


register = registry.get_register_func(EvalMetric, "metric")
alias = registry.get_alias_func(EvalMetric, "metric")
_create = registry.get_create_func(EvalMetric, "metric")


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from its name, its config, a function of NumPy labels and predictions, or a list of those."""
    if isinstance(metric, list):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in metric])
    return CustomMetric(metric, *args, **kwargs) if callable(metric) else _create(metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics that are updated together. ``get`` gives a list of names and a list of scores."""

    def __init__(
        self, metrics: Any = None, name: str = "composite", output_names: Names = None, label_names: Names = None
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics += map(create, metrics or ())

    def add(self, metric: Any) -> None:
        """Add whatever ``create`` takes."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """One of the metrics."""
        return self.metrics[index]

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        for metric in self.metrics:
            metric.update_dict(_chosen(labels, self.label_names), _chosen(preds, self.output_names))

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[Any, Any]:
        return _as_lists([pair for metric in self.metrics for pair in metric.get_name_value()])

    def get_global(self) -> tuple[Any, Any]:
        return _as_lists([pair for metric in self.metrics for pair in metric.get_global_name_value()])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metrics": [metric.get_config() for metric in self.metrics]}


def _as_lists(pairs: list[tuple[str, Any]]) -> tuple[list[str], list[Any]]:
    return [name for name, _ in pairs], [value for _, value in pairs]


class _Mean(EvalMetric):
    """A metric for which each pair of arrays gives a sum and a count."""

    _default_name = ""

    def __init__(self, name: str | None = None, output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name or self._default_name, output_names, label_names, has_global_stats=True)

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        raise NotImplementedError

    def _pairs(self, labels: Any, preds: Any) -> Iterator[tuple[Any, Any]]:
        return zip(*check_label_shapes(labels, preds, wrap=True), strict=True)

    def update(self, labels: Any, preds: Any) -> None:
        pairs = self._pairs(labels, preds)
        for total, count in [self._measure(numpy.asarray(label), numpy.asarray(pred)) for label, pred in pairs]:
            self.sum_metric += float(total)
            self.global_sum_metric += float(total)
            self.num_inst += count
            self.global_num_inst += count

    def _one_each(self, label: Values, count: int) -> Values:
        """The labels as integers, if there is one for each of ``count`` predictions."""
        if label.size != count:
            raise BadValue(f"there are {label.size} labels for {count} predictions", type(self).__name__)
        return label.ravel().astype(numpy.int64)

    def _classes(self, label: Values, pred: Values, axis: int = 1) -> tuple[Values, Values]:
        """The true and the predicted classes. Predictions in the labels' shape are classes already."""
        guess = pred if pred.shape == label.shape or pred.ndim < 2 else pred.argmax(axis)
        return self._one_each(label, guess.size), guess.ravel().astype(numpy.int64)

    def _likelihoods(self, label: Values, pred: Values, axis: int = -1, ignored: int | None = None) -> Values:
        """The probabilities that were given to the true classes."""
        rows = numpy.moveaxis(pred, axis, -1).reshape(-1, pred.shape[axis])
        truth = self._one_each(label, len(rows))
        kept = numpy.flatnonzero(truth != ignored)
        for wrong in truth[kept][(truth[kept] < 0) | (truth[kept] >= rows.shape[1])]:
            raise BadIndex(f"the label {wrong} is not among the {rows.shape[1]} classes", type(self).__name__)
        return rows[kept, truth[kept]].astype(numpy.float64)


@register
@alias("acc")
class Accuracy(_Mean):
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
class TopKAccuracy(_Mean):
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
        best = numpy.argpartition(pred, -k)[:, -k:]
        return (best == self._one_each(label, len(pred))[:, None]).sum(), len(pred)


@register
class Perplexity(_Mean):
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
        return -numpy.log(numpy.maximum(likelihoods, 1e-10)).sum(), likelihoods.size

    def _score(self, total: float, count: int) -> float:
        return math.exp(super()._score(total, count))


@register
@alias("ce")
class CrossEntropy(_Mean):
    """The mean of ``-log(p + eps)``, where ``p`` is the probability of the true class."""

    _default_name = "cross-entropy"

    def __init__(
        self, eps: float = 1e-12, name: str | None = None, output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.eps = self._kwargs["eps"] = eps

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        return -numpy.log(self._likelihoods(label, pred) + self.eps).sum(), label.size


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """``CrossEntropy`` by another name."""

    _default_name = "nll-loss"


def _errors(label: Values, pred: Values) -> Values:
    label, pred = (x[:, None] if x.ndim == 1 else x for x in (label, pred))
    return label.astype(numpy.float64) - pred


@register
class MAE(_Mean):
    """The mean absolute error of each batch, averaged over the batches."""

    _default_name = "mae"

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        return abs(_errors(label, pred)).mean(), 1


@register
class MSE(_Mean):
    """The mean squared error of each batch, averaged over the batches."""

    _default_name = "mse"

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        return numpy.square(_errors(label, pred)).mean(), 1


@register
class RMSE(_Mean):
    """The root mean squared error of each batch, averaged over the batches."""

    _default_name = "rmse"

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        return math.sqrt(numpy.square(_errors(label, pred)).mean()), 1


@register
class Loss(_Mean):
    """The mean of the predictions, which are losses. The labels are not used."""

    _default_name = "loss"

    def _pairs(self, labels: Any, preds: Any) -> Iterator[tuple[Any, Any]]:
        return ((None, pred) for pred in _listed(preds))

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        return pred.sum(dtype=numpy.float64), pred.size


@register
class CustomMetric(_Mean):
    """The mean of ``feval(label, pred)`` on NumPy arrays, which gives a number, or a sum and a count."""

    def __init__(
        self,
        feval: Callable[[Values, Values], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        own = getattr(feval, "__name__", type(feval).__name__)
        super().__init__(name or (f"custom({own})" if "<" in own else own), output_names, label_names)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def _pairs(self, labels: Any, preds: Any) -> Iterator[tuple[Any, Any]]:
        return super()._pairs(labels, _listed(preds)[: len(_listed(labels))] if self._allow_extra_outputs else preds)

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        result = self._feval(label, pred)
        return result if isinstance(result, tuple) else (result, 1)

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, so it has no config")


def np(
    numpy_feval: Callable[[Values, Values], Any], name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    """A ``CustomMetric``."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)


class _Pooled(_Mean):
    """A score of whole samples: of each update's, averaged (``macro``), or of all so far (``micro``)."""

    def __init__(
        self, name: str | None = None, output_names: Names = None, label_names: Names = None, average: str = "macro"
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
            label, pred = map(numpy.asarray, pair)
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
        both = numpy.concatenate([truth, guess])
        for wrong in both[(both < 0) | (both >= self._most_classes)]:
            raise BadValue(f"the class {wrong} is not in [0, {self._most_classes})", type(self).__name__)
        earlier = numpy.zeros((3, 2)) if earlier is None else earlier
        size = max(both.max(initial=0) + 1, earlier.shape[1])
        counts = [numpy.bincount(classes, minlength=size) for classes in (truth, guess, truth[truth == guess])]
        return numpy.pad(earlier, ((0, 0), (0, size - earlier.shape[1]))) + counts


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
    """The correlation of predictions with labels of the same shape."""

    _default_name = "pearsonr"

    def _summarise(self, earlier: Any, label: Values, pred: Values) -> Any:
        """The count, the two means, and the matrix of centred products."""
        check_label_shapes(label, pred, shape=True)
        values = numpy.stack([label.ravel(), pred.ravel()], dtype=numpy.float64)
        count, means, products = earlier or (0, values.mean(1), 0)
        shifted, total = values - means[:, None], count + label.size
        step = shifted.sum(1) / total
        return total, means + step, products + shifted @ shifted.T - total * numpy.outer(step, step)

    def _value(self, summary: Any) -> float:
        products = summary[2]
        spread = products[0, 0] * products[1, 1]
        return float(products[0, 1] / math.sqrt(spread)) if spread > 0 else math.nan
