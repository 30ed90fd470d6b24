"""Losses. Unless it says otherwise, one gives each sample's mean over all axes but ``batch_axis``.

Before the mean, the terms are multiplied by ``weight`` and by the call's ``sample_weight``, which broadcasts with
them. A term whose weight or target is 0 adds nothing to the value or the gradient, even if it is infinite or NaN.
Float16 is computed in float32, and the result is rounded.
"""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from gradloom.ops.core import Array

from ._errors import Refused, check_choice
from ._terms import (
    Tensor,
    broadcast_weights,
    counted,
    in_mxnets_terms,
    is_numpys,
    log_softmax,
    narrowed,
    screened,
    spread,
    times,
    widened,
)
from .block import HybridBlock

Formula = Callable[..., Tensor]


# Programs import these two for their own losses.
@in_mxnets_terms
def _apply_weighting(
    F: ModuleType, loss: Tensor, weight: float | None = None, sample_weight: Tensor | None = None
) -> Tensor:
    if sample_weight is not None:
        loss = screened(F.broadcast_mul(loss, sample_weight), sample_weight, loss)
    if weight is not None and not isinstance(weight, numbers.Real):
        raise Refused(f"weight must be a number, not {type(weight).__name__}; pass arrays as sample_weight")
    return loss if weight is None else loss * weight


def _reshape_like(F: ModuleType, x: Tensor, y: Tensor) -> Tensor:
    return x if isinstance(x, Array) and isinstance(y, Array) and x.shape == y.shape else F.reshape_like(x, y)


def _widened_like(F: ModuleType, pred: Tensor, *others: Tensor) -> list[Tensor]:
    return widened(pred, *[_reshape_like(F, x, pred) for x in others])


def _binary_cross_entropy(
    F: ModuleType, pred: Tensor, label: Tensor, from_sigmoid: bool = False, pos_weight: Tensor | None = None
) -> Tensor:
    if from_sigmoid:
        positive, negative = -F.log(pred + 1e-12), -F.log(1 - pred + 1e-12)
    else:
        positive, negative = (F.Activation(x, act_type="softrelu") for x in (-pred, pred))
    share = label if pos_weight is None else times(label, spread(F, pos_weight, label, "pos_weight"))
    return times(share, positive) + times(1 - label, negative)


def _divergence(F: ModuleType, logarithms: Tensor, target: Tensor) -> Tensor:
    return times(target, F.log(target + 1e-12) - logarithms)


class Loss(HybridBlock):
    """The base of the losses."""

    _has_one_term_each = False  # so that the weights are a vector or a column, whichever is at hand

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _may_ignore(self, sample_weight: Tensor | None) -> bool:
        return sample_weight is not None or (isinstance(self._weight, numbers.Real) and self._weight == 0)

    def _term_weights(self, F: ModuleType, terms: Tensor, sample_weight: Tensor | None) -> Tensor:
        if sample_weight is None or self._weight == 0:
            return F.zeros_like(terms)
        if not self._has_one_term_each:
            return broadcast_weights(F, sample_weight, terms)
        flat = spread(F, F.reshape(sample_weight, (-1,)), F.reshape(terms, (-1,)), "sample_weight")
        return F.reshape_like(flat, terms)

    def _counted(self, F: ModuleType, terms: Tensor, sample_weight: Tensor | None) -> Tensor:
        return counted(F, self._term_weights(F, terms, sample_weight), terms)

    def _weighted_terms(
        self, F: ModuleType, formula: Formula, inputs: Sequence[Tensor], sample_weight: Tensor | None
    ) -> Tensor:
        """The terms from ``formula(*inputs)``, weighted. The formula must keep the axes that it reduces."""
        value = formula(*inputs)
        terms = self._term_from(F, value)
        if self._may_ignore(sample_weight):
            # To mask an ignored term that is not finite would leave 0 times NaN in the gradient. It is made again.
            weights = self._term_weights(F, terms, sample_weight)
            trial = terms if terms is value else terms + value
            counts = counted(F, weights, terms)
            terms = self._term_from(F, formula(*[screened(x, counts, trial) for x in inputs]))
            terms = weights * screened(F.broadcast_mul(terms, F.ones_like(weights)), weights, trial)
        return _apply_weighting(F, terms, self._weight)

    def _term_from(self, F: ModuleType, value: Tensor) -> Tensor:
        """The last step of a term, where that can hide an infinity."""
        return value

    def _sample_means(
        self, F: ModuleType, formula: Formula, inputs: Sequence[Tensor], sample_weight: Tensor | None
    ) -> Tensor:
        return F.mean(self._weighted_terms(F, formula, inputs, sample_weight), axis=self._batch_axis, exclude=True)

    def _elementwise(
        self, F: ModuleType, formula: Formula, pred: Tensor, label: Tensor, sample_weight: Tensor | None
    ) -> Tensor:
        """The whole of a loss that has a term for each prediction and its label."""
        return narrowed(self._sample_means(F, formula, _widened_like(F, pred, label), sample_weight), pred)


class L2Loss(Loss):
    """``(label - pred) ** 2 / 2``."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        means = self._sample_means(F, lambda x, y: F.square(y - x), _widened_like(F, pred, label), sample_weight)
        return narrowed(means * 0.5, pred)


class L1Loss(Loss):
    """``abs(label - pred)``."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._elementwise(F, lambda x, y: F.abs(y - x), pred, label, sample_weight)


class HuberLoss(Loss):
    """``error ** 2 / (2 * rho)`` for errors up to ``rho``, and ``abs(error) - rho / 2`` beyond."""

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        if not rho > 0:
            raise Refused(f"rho must be positive, not {rho}; L1Loss is the limit at 0")
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._elementwise(F, lambda x, y: F.smooth_l1(y - x, self._rho**-0.5), pred, label, sample_weight)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """Cross-entropy of labels in [0, 1] with ``sigmoid(pred)``, or with ``pred`` itself if it is ``from_sigmoid``.

    The call's ``pos_weight`` multiplies the term of the positive class.
    """

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
        def formula(pred: Tensor, label: Tensor) -> Tensor:
            return _binary_cross_entropy(F, pred, label, self._from_sigmoid, pos_weight)

        return self._elementwise(F, formula, pred, label, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """Cross-entropy with ``softmax(pred)`` along ``axis``. With ``from_logits``, ``pred`` is its logarithm already.

    The labels are class numbers, or without ``sparse_label`` distributions. A class that is out of range raises,
    unless its sample weight is 0.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        scores, *shares = widened(pred) if self._sparse_label else _widened_like(F, pred, label)
        axis, weights = self._axis, None
        if self._may_ignore(sample_weight):
            weights = self._counted(F, F.slice_axis(scores, axis=axis, begin=0, end=1), sample_weight)
        logarithms = scores if self._from_logits else log_softmax(F, scores, axis, [weights, *shares])
        if shares:
            formula, inputs = lambda x, y: -F.sum(times(y, x), axis=axis, keepdims=True), [logarithms, *shares]
        else:
            if weights is not None:
                label = F.where(F.reshape_like(weights, label), label, F.zeros_like(label))
            formula, inputs = F.negative, [F.pick(logarithms, label, axis=axis, keepdims=True, mode="raise")]
        return narrowed(self._sample_means(F, formula, inputs, sample_weight), pred)


class KLDivLoss(Loss):
    """Each sample's sum of ``label * (log(label) - pred)``. Without ``from_logits``, ``log_softmax`` comes first."""

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        scores, target = widened(pred, F.broadcast_like(label, pred))
        if not self._from_logits:
            weights = self._counted(F, scores, sample_weight) if self._may_ignore(sample_weight) else None
            scores = log_softmax(F, scores, self._axis, [weights, target])
        terms = self._weighted_terms(F, functools.partial(_divergence, F), [scores, target], sample_weight)
        return narrowed(F.sum(terms, axis=self._batch_axis, exclude=True), pred)


class CTCLoss(Loss):
    """Connectionist temporal classification, on scores before softmax. The last class is the blank.

    Labels are padded with -1, unless ``label_lengths`` is given.
    """

    _has_one_term_each = True

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        check_choice("layout", layout, "NTC", "TNC")
        check_choice("label_layout", label_layout, "NT", "TN")
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout = layout

    @in_mxnets_terms
    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        def formula(scores: Tensor) -> Tensor:
            loss = F.CTCLoss(
                scores,
                F.swapaxes(label, 0, 1) if self._batch_axis else label,
                data_lengths=pred_lengths,
                label_lengths=label_lengths,
                use_data_lengths=pred_lengths is not None,
                use_label_lengths=label_lengths is not None,
                blank_label="last",
            )
            return F.reshape(loss, (1, -1, 1))

        inputs = widened(F.swapaxes(pred, 0, 1) if self._layout == "NTC" else pred)
        return narrowed(F.reshape(self._weighted_terms(F, formula, inputs, sample_weight), (-1,)), pred)


class _MarginLoss(Loss):
    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _term_from(self, F: ModuleType, value: Tensor) -> Tensor:
        return F.relu(value)


class HingeLoss(_MarginLoss):
    """``max(0, margin - pred * label)``, for labels of -1 or 1."""

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._elementwise(F, lambda x, y: self._margin - x * y, pred, label, sample_weight)


class SquaredHingeLoss(_MarginLoss):
    """``max(0, margin - pred * label) ** 2``, for labels of -1 or 1."""

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._elementwise(F, lambda x, y: self._margin - x * y, pred, label, sample_weight)

    def _term_from(self, F: ModuleType, value: Tensor) -> Tensor:
        return F.square(F.relu(value))


class TripletLoss(_MarginLoss):
    """``max(0, margin + |positive - pred| ** 2 - |negative - pred| ** 2)``, with each sample as one vector."""

    _has_one_term_each = True

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any, sample_weight: Any = None) -> Any:
        def formula(anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
            excess = F.square(positive - anchor) - F.square(negative - anchor)
            return F.sum(excess, axis=self._batch_axis, exclude=True, keepdims=True) + self._margin

        terms = self._weighted_terms(F, formula, _widened_like(F, pred, positive, negative), sample_weight)
        return narrowed(F.reshape(terms, (-1,)), pred)


class LogisticLoss(Loss):
    """``log(1 + exp(-pred * label))`` for "signed" labels, -1 or 1. "binary" labels are 0 or 1."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        check_choice("label_format", label_format, "signed", "binary")
        super().__init__(weight, batch_axis, **kwargs)
        self._label_format = label_format

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        def formula(pred: Tensor, label: Tensor) -> Tensor:
            return _binary_cross_entropy(F, pred, (label + 1) / 2 if self._label_format == "signed" else label)

        return self._elementwise(F, formula, pred, label, sample_weight)


class PoissonNLLLoss(Loss):
    """``rate - target * log(rate)``, as one mean over the whole batch. With ``from_logits``, ``pred`` is ``log(rate)``.

    ``compute_full`` adds Stirling's approximation of ``log(target!)`` where the target is over 1.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8) -> Any:
        mean = self._mean(F, pred, target, sample_weight, epsilon)
        return mean.reshape(()) if is_numpys(mean) else mean

    @in_mxnets_terms
    def _mean(self, F: Any, pred: Any, target: Any, sample_weight: Any, epsilon: float) -> Any:
        def formula(pred: Tensor, target: Tensor) -> Tensor:
            if self._from_logits:
                rate, logarithm = F.exp(pred), pred
            else:  # the logarithm of 0 has no slope that a target of 0 could cancel
                shifted = pred + epsilon
                rate, logarithm = pred, F.log(shifted + (target == 0) * (shifted == 0))
            loss = rate - times(target, logarithm)
            if not self._compute_full:
                return loss
            count = F.maximum(target, 1)  # keeps the logarithm finite where it is not used
            return loss + (count * F.log(count) - count + 0.5 * F.log(2 * math.pi * count)) * (target > 1)

        return narrowed(F.mean(self._weighted_terms(F, formula, _widened_like(F, pred, target), sample_weight)), pred)


class CosineEmbeddingLoss(Loss):
    """``1 - cos`` for pairs of vectors labelled 1, and ``max(0, cos - margin)`` for those labelled -1, as a column."""

    _has_one_term_each = True

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        def direction(x: Tensor) -> Tensor:
            length = F.norm(x, axis=-1, keepdims=True)
            return F.broadcast_div(x, length + (length == 0))

        def formula(first: Tensor, second: Tensor) -> Tensor:
            cosine = F.sum(direction(first) * direction(second), axis=-1, keepdims=True)
            return F.where(F.reshape_like(label, cosine) == 1, 1 - cosine, F.relu(cosine - self._margin))

        terms = self._weighted_terms(F, formula, _widened_like(F, input2, input1), sample_weight)
        return narrowed(F.reshape(terms, (-1, 1)), input1)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: row i of ``x1`` should be nearer to row i of ``x2`` than to its other rows.

    It is the divergence of a softmax over the negated squared distances from a target that gives the other rows a
    share ``smoothing_parameter`` in all.
    """

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        check_choice("batch_axis", batch_axis, 0)
        super().__init__(weight, batch_axis, **kwargs)
        self.smoothing_parameter = smoothing_parameter

    @in_mxnets_terms
    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        def formula(x1: Tensor, x2: Tensor) -> Tensor:
            distances = F.sum(F.square(F.broadcast_sub(F.expand_dims(x1, 1), F.expand_dims(x2, 0))), axis=2)
            pairs = F.diag(F.ones_like(F.diag(distances)))
            others = F.sum(1 - pairs, axis=1, keepdims=True)  # none in a batch of one
            shares = F.broadcast_div((1 - pairs) * self.smoothing_parameter, F.maximum(others, 1))
            target = shares + F.broadcast_mul(pairs, 1 - (others > 0) * self.smoothing_parameter)
            return F.sum(_divergence(F, F.log_softmax(-distances, axis=1), target), axis=1, keepdims=True)

        return narrowed(F.reshape(self._weighted_terms(F, formula, widened(x1, x2), None), (-1,)), x1)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss
