"""What metrics share, and those that are made of other metrics or of a function."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from gradloom import registry
from gradloom.engine.errors import BadIndex, BadValue
from gradloom.ops import NDArray
from gradloom.ops.core.wrapper import Wrapper

Names = Sequence[str] | None
Values = numpy.ndarray[Any, Any]


def listed(arrays: Any) -> Any:
    return [arrays] if isinstance(arrays, NDArray | Wrapper | numpy.ndarray) else arrays


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Labels and predictions, if their lengths agree, or with ``shape`` their shapes. ``wrap`` makes lists of them."""
    if wrap and not shape:
        labels, preds = listed(labels), listed(preds)
    ours, theirs = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if ours != theirs:
        raise BadValue(f"the labels and the predictions differ in {'shape' if shape else 'number'}: {ours}, {theirs}")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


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


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


class Mean(EvalMetric):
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

    def _aligned(self, label: Values, shape: tuple[int, ...]) -> Values:
        """The labels as a vector, if they have the predictions' shape but for axes of size 1, or either is flat."""
        ours, theirs = _squeezed(label.shape), _squeezed(shape)
        if label.size != math.prod(shape) or (ours != theirs and min(len(ours), len(theirs)) > 1):
            raise BadValue(
                f"there are {label.size} labels for {math.prod(shape)} predictions, in the shapes {label.shape} and"
                f" {shape}; give each prediction one label, in the same order of axes",
                type(self).__name__,
            )
        return label.ravel()

    def _as_classes(self, values: Values, role: str) -> Values:
        for wrong in values[values != numpy.rint(values)] if values.dtype.kind == "f" else ():
            message = f"the {role} {wrong} is no class; round it, or give a score for each class and one class as label"
            raise BadValue(message, type(self).__name__)
        return values.astype(numpy.int64)

    def _one_each(self, label: Values, shape: tuple[int, ...]) -> Values:
        """The labels as a vector of classes, if there is one for each prediction."""
        return self._as_classes(self._aligned(label, shape), "label")

    def _classes(self, label: Values, pred: Values, axis: int = 1) -> tuple[Values, Values]:
        """The true and the predicted classes. Predictions in the labels' shape are classes already."""
        guess = pred if _squeezed(pred.shape) == _squeezed(label.shape) or pred.ndim < 2 else pred.argmax(axis)
        return self._one_each(label, guess.shape), self._as_classes(guess.ravel(), "prediction")

    def _likelihoods(self, label: Values, pred: Values, axis: int = -1, ignored: int | None = None) -> Values:
        """The probabilities that were given to the true classes."""
        lines = numpy.moveaxis(pred, axis, -1)
        rows, truth = lines.reshape(-1, pred.shape[axis]), self._one_each(label, lines.shape[:-1])
        kept = numpy.flatnonzero(truth != ignored)
        for wrong in truth[kept][(truth[kept] < 0) | (truth[kept] >= rows.shape[1])]:
            raise BadIndex(f"the label {wrong} is not among the {rows.shape[1]} classes", type(self).__name__)
        return rows[kept, truth[kept]].astype(numpy.float64)


@register
class CustomMetric(Mean):
    """The mean of ``feval(label, pred)`` on NumPy arrays, which gives a batch's mean, or a sum and a count.

    A batch's mean counts once for each of its labels.
    """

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
        return super()._pairs(labels, listed(preds)[: len(listed(labels))] if self._allow_extra_outputs else preds)

    def _measure(self, label: Values, pred: Values) -> tuple[float, int]:
        result = self._feval(label, pred)
        return result if isinstance(result, tuple) else (result * label.size if label.size else 0, label.size)

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, so it has no config")


def np(
    numpy_feval: Callable[[Values, Values], Any], name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    """A ``CustomMetric``."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
