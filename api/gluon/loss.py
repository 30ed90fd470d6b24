"""Losses. Unless it says otherwise, one gives each sample's mean over all axes but ``batch_axis``.

Before the mean, the elements are multiplied by ``weight`` and by the call's ``sample_weight``, which broadcasts.
"""

import math
import numbers
from typing import Any

from gradloom import nd

from ._errors import Refused, check_choice
from .block import HybridBlock


def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    if sample_weight is not None:
        loss = F.broadcast_mul(loss, sample_weight)
    if weight is not None and not isinstance(weight, numbers.Real):
        raise Refused(f"weight must be a number, not {type(weight).__name__}; pass arrays as sample_weight")
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return x if F is nd and x.shape == y.shape else F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


class Loss(HybridBlock):
    """The base of the losses."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _per_sample(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight), axis=self._batch_axis, exclude=True)


class L2Loss(Loss):
    """``(label - pred) ** 2 / 2``."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_sample(F, F.square(_reshape_like(F, label, pred) - pred), sample_weight) * 0.5


class L1Loss(Loss):
    """``abs(label - pred)``."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_sample(F, F.abs(_reshape_like(F, label, pred) - pred), sample_weight)


class HuberLoss(Loss):
    """``error ** 2 / (2 * rho)`` for errors up to ``rho``, and ``abs(error) - rho / 2`` beyond."""

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        error = F.abs(_reshape_like(F, label, pred) - pred)
        loss = F.where(error > self._rho, error - self._rho / 2, F.square(error) * (0.5 / self._rho))
        return self._per_sample(F, loss, sample_weight)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """Cross-entropy of labels in [0, 1] with ``sigmoid(pred)``, or with ``pred`` itself if it is ``from_sigmoid``.

    The call's ``pos_weight`` multiplies the term of the positive class.
    """

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
        label = _reshape_like(F, label, pred)
        if self._from_sigmoid:
            positive, negative = -F.log(pred + 1e-12), -F.log(1 - pred + 1e-12)
        else:
            positive, negative = _softplus(F, -pred), _softplus(F, pred)
        positive = positive if pos_weight is None else F.broadcast_mul(positive, pos_weight)
        return self._per_sample(F, positive * label + negative * (1 - label), sample_weight)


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

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logarithms = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if not self._sparse_label:
            likelihood = F.sum(logarithms * _reshape_like(F, label, pred), axis=self._axis, keepdims=True)
            return self._per_sample(F, -likelihood, sample_weight)
        if sample_weight is not None:
            label = self._without_ignored(F, pred, label, sample_weight)
        likelihood = F.pick(logarithms, label, axis=self._axis, keepdims=True, mode="raise")
        return self._per_sample(F, -likelihood, sample_weight)

    def _without_ignored(self, F: Any, pred: Any, label: Any, sample_weight: Any) -> Any:
        """The labels, with class 0 wherever the weight is 0."""
        ones = F.ones_like(F.slice_axis(pred, axis=self._axis, begin=0, end=1))
        weights = F.max(F.broadcast_mul(ones, F.abs(sample_weight)), axis=self._axis)
        return F.where(F.reshape_like(weights, label), label, F.zeros_like(label))


class KLDivLoss(Loss):
    """Each sample's sum of ``label * (log(label) - pred)``. Without ``from_logits``, ``log_softmax`` comes first."""

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logarithms = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        loss = _apply_weighting(F, label * (F.log(label + 1e-12) - logarithms), self._weight, sample_weight)
        return F.sum(loss, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification, on scores before softmax. The last class is the blank.

    Labels are padded with -1, unless ``label_lengths`` is given.
    """

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        check_choice("layout", layout, "NTC", "TNC")
        check_choice("label_layout", label_layout, "NT", "TN")
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout = layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        loss = F.CTCLoss(
            F.swapaxes(pred, 0, 1) if self._layout == "NTC" else pred,
            F.swapaxes(label, 0, 1) if self._batch_axis else label,
            data_lengths=pred_lengths,
            label_lengths=label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, loss, self._weight, sample_weight)


class _MarginLoss(Loss):
    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin


class HingeLoss(_MarginLoss):
    """``max(0, margin - pred * label)``, for labels of -1 or 1."""

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_sample(F, F.relu(self._margin - pred * _reshape_like(F, label, pred)), sample_weight)


class SquaredHingeLoss(_MarginLoss):
    """``max(0, margin - pred * label) ** 2``, for labels of -1 or 1."""

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        shortfall = F.relu(self._margin - pred * _reshape_like(F, label, pred))
        return self._per_sample(F, F.square(shortfall), sample_weight)


class TripletLoss(_MarginLoss):
    """``max(0, margin + |positive - pred| ** 2 - |negative - pred| ** 2)``, with each sample as one vector."""

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any, sample_weight: Any = None) -> Any:
        near, far = (F.square(_reshape_like(F, other, pred) - pred) for other in (positive, negative))
        loss = F.relu(F.sum(near - far, axis=self._batch_axis, exclude=True) + self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class LogisticLoss(Loss):
    """``log(1 + exp(-pred * label))`` for "signed" labels, -1 or 1. "binary" labels are 0 or 1."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        check_choice("label_format", label_format, "signed", "binary")
        super().__init__(weight, batch_axis, **kwargs)
        self._label_format = label_format

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        label = _reshape_like(F, label, pred)
        label = (label + 1) / 2 if self._label_format == "signed" else label
        return self._per_sample(F, _softplus(F, -pred) * label + _softplus(F, pred) * (1 - label), sample_weight)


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
        target = _reshape_like(F, target, pred)
        loss = F.exp(pred) - target * pred if self._from_logits else pred - target * F.log(pred + epsilon)
        if self._compute_full:
            count = F.maximum(target, 1)  # keeps the logarithm finite where it is not used
            loss = loss + (count * F.log(count) - count + 0.5 * F.log(2 * math.pi * count)) * (target > 1)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """``1 - cos`` for pairs of vectors labelled 1, and ``max(0, cos - margin)`` for those labelled -1, as a column."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        input1 = _reshape_like(F, input1, input2)
        lengths = F.maximum(F.norm(input1, axis=-1) * F.norm(input2, axis=-1), 1e-12)
        cosine, label = (F.reshape(x, (-1, 1)) for x in (F.sum(input1 * input2, axis=-1) / lengths, label))
        loss = F.where(label == 1, 1 - cosine, F.relu(cosine - self._margin))
        return _apply_weighting(F, loss, self._weight, sample_weight)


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

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        distances = F.sum(F.square(F.broadcast_sub(F.expand_dims(x1, 1), F.expand_dims(x2, 0))), axis=2)
        pairs = F.diag(F.ones_like(F.diag(distances)))
        others = F.broadcast_div(1 - pairs, F.sum(1 - pairs, axis=1, keepdims=True))
        target = pairs * (1 - self.smoothing_parameter) + others * self.smoothing_parameter
        divergence = F.sum(target * (F.log(target + 1e-12) - F.log_softmax(-distances, axis=1)), axis=1)
        return _apply_weighting(F, divergence, self._weight)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss
