"""Output layers that are their own loss: forward gives the prediction, and backward the gradient of a loss.

They ignore the gradient that arrives. Prediction feeds them dummy labels, so only the gradient looks at a label.
"""

import math
from collections.abc import Callable
from typing import Any

from gradloom.engine.errors import BadValue
from gradloom.engine.launch import Launch, Shape, Slot
from gradloom.ops.codegen.loops import convert_launch
from gradloom.ops.core import Array, Call, Draw, Fixed, Spec, ops, state
from gradloom.ops.core.spec import around, one_of
from gradloom.ops.families import Fused, composite, elementwise, kernel
from gradloom.ops.indexing.selection import checked_indices, gathered, scattered
from gradloom.ops.shape.creation import filled, positions
from gradloom.ops.shape.movement import broadcast, reshaped

from .normalisation import widened

_NORMALIZATIONS = "null", "batch", "valid"


def _copy_first(*slots: Slot, **attributes: Any) -> Launch:
    return convert_launch(slots[0], slots[-1])


def _head(rule: Callable[..., Array], *others: None) -> Any:
    """Declares a copy of ``prediction`` whose gradient goes round it, to ``data``.

    The rule still sees the prediction's history, so the gradient has true derivatives of its own.
    """
    return kernel(_copy_first, grad=(None, rule, *others), any_dtype=["label"], takes_half=True)


def _labels(label: Array, shape: Shape, data: Array) -> Array:
    """Labels in a shape with as many elements."""
    if label.size != math.prod(shape):
        message = f"data of shape {data.shape} needs {math.prod(shape)} labels, but label has shape {label.shape}"
        raise BadValue(message, state.operator)
    return reshaped(label, shape)


@elementwise(grad=(lambda g, weight, term: _screened(g, weight, term), None, None))
def _screened(data: float, weight: float, term: float) -> float:
    """``data``, or 0 where ``weight * term`` would be 0 times infinity or NaN."""
    return data if (weight != 0) | (abs(term) < math.inf) else 0


@elementwise(grad=(lambda g, weight: g * weight, lambda g, term, weight: g * _screened(term, weight, term)))
def _weighted(term: float, weight: float) -> float:
    """A product that is 0 wherever the weight is."""
    return term * weight if weight != 0 else 0


@Fused
def _off_target(prediction: Array, classes: Array, label: Array, on: float, off: float, weight: Any) -> Any:
    return _weighted(prediction - ops._select(classes == label, on, off), weight)


def _softmax_gradient(
    g: Array,
    prediction: Array,
    label: Array,
    sizes: Shape,
    grad_scale: float,
    ignore_label: float,
    use_ignore: bool,
    normalization: str,
    out_grad: bool,
    smooth_alpha: float,
) -> Array:
    wide, (outer, classes, inner) = widened(prediction), sizes
    if label.shape == prediction.shape:
        gradient = _weighted(wide - label.astype(wide.dtype, copy=False), grad_scale)
    else:
        wide = wide.astype("float64", copy=False) if classes > 1 << 24 else wide  # it must tell the classes apart
        label = _labels(label, (outer, 1, inner), prediction)
        weight: Any = grad_scale / max({"null": inner, "batch": outer * inner, "valid": 1}[normalization], 1)
        if use_ignore or normalization == "valid":
            label = label.astype("float64", copy=False)
            is_valid = label != ignore_label
            if normalization == "valid":
                weight = weight / ops.maximum(ops.sum(is_valid), 1)
            if use_ignore:
                weight, label = weight * is_valid, ops._keep(label, is_valid)
            weight = weight.astype(wide.dtype, copy=False)
        numbers = (
            positions((classes, 1), wide.context, wide.spec.dtype),
            checked_indices(label, classes).astype(wide.dtype),
        )
        target = 1 - smooth_alpha, smooth_alpha / max(classes - 1, 1)
        gradient = reshaped(_off_target(reshaped(wide, sizes), *numbers, *target, weight), prediction.shape)
    gradient = gradient.astype(prediction.dtype, copy=False)
    return _weighted(gradient, g) if out_grad else gradient


@_head(_softmax_gradient, None)
def _softmax_head(
    prediction: Spec,
    data: Spec,
    label: Spec,
    *,
    sizes: Shape,
    grad_scale: float,
    ignore_label: float,
    use_ignore: bool,
    normalization: str,
    out_grad: bool,
    smooth_alpha: float,
) -> Spec:
    return prediction


def _softmax_label_shape(data: Shape, multi_output: bool, preserve_shape: bool) -> dict[str, Shape]:
    return {"label": (data[0], math.prod(data[2:])) if multi_output else data[:-1] if preserve_shape else data[:1]}


def _sample_softmax_output(draw: Draw) -> Call:
    shape, (multi, preserve) = draw.shape(2, 4), draw.choice((False, False), (True, False), (False, True))
    if draw.purpose != "values":
        shape = (shape[0], max(shape[1], 1), *(max(size, 1) for size in shape[2:]))
    classes = shape[1] if multi else shape[-1] if preserve else math.prod(shape[1:])
    label = draw.indices(_softmax_label_shape(shape, multi, preserve)["label"], classes)
    return Call(
        draw.array(shape),
        draw.choice(label, label, label, Fixed(draw.array(shape, 0, 1))),
        *(draw.number(), draw.integer(-1, 1), multi, draw.flag(), preserve, draw.choice(*_NORMALIZATIONS)),
        *(draw.flag(), draw.choice(0, 0.25)),
    )


@composite(sample=_sample_softmax_output, aliases=["Softmax"], parameters=_softmax_label_shape)
def SoftmaxOutput(
    data: Array,
    label: Array,
    grad_scale: float = 1,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: str = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> Array:
    """Softmax, with the gradient of the cross entropy: ``(output - target) * grad_scale``.

    The classes are all of a sample's elements, or axis 1 with ``multi_output``, or the last with ``preserve_shape``.
    ``out_grad`` multiplies the gradient by the one that arrives. A label of the data's shape is the target itself.
    Any other holds class numbers, and for those:

    - The target is ``1 - smooth_alpha`` for the class, and the others share ``smooth_alpha``.
    - With ``use_ignore``, positions labelled ``ignore_label`` get no gradient.
    - ``normalization`` divides by the number of labels ("batch"), or of those that are not ``ignore_label``
      ("valid"). "null" divides by nothing, or with ``multi_output`` by the positions in a sample.
    """
    if data.ndim < 2:
        raise ValueError(f"data must have an axis of samples and one of classes, but its shape is {data.shape}")
    if not 0 <= smooth_alpha <= 1:
        raise ValueError(f"smooth_alpha must be between 0 and 1, not {smooth_alpha}")
    if multi_output or preserve_shape:
        axis = 1 if multi_output else data.ndim - 1
        prediction, sizes = ops.softmax(data, axis=axis), around(data.shape, axis)
    else:
        sizes = data.shape[0], math.prod(data.shape[1:]), 1
        prediction = reshaped(ops.softmax(reshaped(data, sizes[:2])), data.shape)
    return _softmax_head(
        *(prediction, data, label),
        sizes=sizes,
        grad_scale=float(grad_scale),
        ignore_label=float(ignore_label),
        use_ignore=bool(use_ignore),
        normalization=one_of(normalization, "normalization", *_NORMALIZATIONS),
        out_grad=bool(out_grad),
        smooth_alpha=float(smooth_alpha),
    )


def _regression_gradient(prediction: Array, label: Array, grad_scale: float, absolute: bool) -> Array:
    error = prediction - _labels(label, prediction.shape, prediction).astype(prediction.dtype, copy=False)
    return _weighted(ops.sign(error) if absolute else error, grad_scale / max(math.prod(prediction.shape[1:]), 1))


@_head(_regression_gradient, None)
def _regression_head(prediction: Spec, data: Spec, label: Spec, *, grad_scale: float, absolute: bool) -> Spec:
    return prediction


def _sample_regression(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.array(shape), Fixed(draw.array(shape)), draw.number())


_regression = composite(
    sample=_sample_regression, parameters=lambda data: {"label": data[:1] if data[1:] == (1,) else data}
)


@_regression
def LinearRegressionOutput(data: Array, label: Array, grad_scale: float = 1) -> Array:
    """The data, with the gradient ``(data - label) * grad_scale`` over the number of elements in a sample."""
    return _regression_head(data, data, label, grad_scale=float(grad_scale), absolute=False)


@_regression
def LogisticRegressionOutput(data: Array, label: Array, grad_scale: float = 1) -> Array:
    """The sigmoid, with the gradient ``(output - label) * grad_scale`` over the number of elements in a sample."""
    return _regression_head(ops.sigmoid(data), data, label, grad_scale=float(grad_scale), absolute=False)


@_regression
def MAERegressionOutput(data: Array, label: Array, grad_scale: float = 1) -> Array:
    """The data, with the gradient ``sign(data - label) * grad_scale`` over the number of elements in a sample."""
    return _regression_head(data, data, label, grad_scale=float(grad_scale), absolute=True)


def _hinge_gradient(data: Array, label: Array, margin: float, scale: float, use_linear: bool) -> Array:
    samples, classes = data.shape[0], math.prod(data.shape[1:])
    indices = checked_indices(_labels(label, (samples, 1, 1), data), classes)
    side = 1 - reshaped(scattered(filled(data.spec.like(indices.shape), 2), indices, classes), data.shape)
    slack = margin + side * data
    return _weighted(side * (slack > 0 if use_linear else 2 * ops.relu(slack)), scale)


@_head(_hinge_gradient, None)
def _hinge_head(prediction: Spec, data: Spec, label: Spec, *, margin: float, scale: float, use_linear: bool) -> Spec:
    if data.ndim < 2:
        raise ValueError(f"data must have an axis of samples and one of classes, but its shape is {data.shape}")
    return prediction


def _sample_classes(draw: Draw, *options: Any) -> Call:
    samples, classes = draw.size(), max(draw.length(), 1)
    return Call(draw.array((samples, classes)), draw.indices((samples,), classes), *options)


@composite(
    sample=lambda draw: _sample_classes(draw, draw.number(0, 2), draw.number(), draw.flag()),
    parameters=lambda data: {"label": data[:1]},
)
def SVMOutput(
    data: Array, label: Array, margin: float = 1, regularization_coefficient: float = 1, use_linear: bool = False
) -> Array:
    """The data, with the gradient of a one-against-all hinge loss times ``regularization_coefficient``.

    The loss is ``max(margin - score, 0)`` for the labelled class and ``max(margin + score, 0)`` for each other one,
    squared unless ``use_linear`` is set.
    """
    scale = float(regularization_coefficient)
    return _hinge_head(data, data, label, margin=float(margin), scale=scale, use_linear=bool(use_linear))


def _loss_gradient(data: Array, scale: float, threshold: float | None) -> Array:
    if threshold is None:
        return filled(data.spec, scale)
    count = ops.maximum(ops.sum(widened(data > threshold)), 1)
    return broadcast(reshaped(scale / count, ()).astype(data.dtype, copy=False), data.shape)


@_head(_loss_gradient)
def _loss_head(prediction: Spec, data: Spec, *, scale: float, threshold: float | None) -> Spec:
    return prediction


@composite(sample=lambda d: Call(d.array(d.shape()), d.number(), d.number(), d.choice(*_NORMALIZATIONS)))
def MakeLoss(data: Array, grad_scale: float = 1, valid_thresh: float = 0, normalization: str = "null") -> Array:
    """The data, with ``grad_scale`` as each element's gradient.

    ``normalization`` divides that by the number of lines along the last axis ("batch"), or of elements above
    ``valid_thresh`` ("valid").
    """
    samples = math.prod(data.shape[:-1]) if one_of(normalization, "normalization", *_NORMALIZATIONS) == "batch" else 1
    threshold = float(valid_thresh) if normalization == "valid" else None
    return _loss_head(data, data, scale=grad_scale / max(samples, 1), threshold=threshold)


@composite(sample=lambda draw: Call(draw.array(draw.shape())))
def make_loss(data: Array) -> Array:
    """The data, with 1 as each element's gradient."""
    return MakeLoss(data)


@composite(sample=_sample_classes, parameters=lambda data: {"label": data[:1]})
def softmax_cross_entropy(data: Array, label: Array) -> Array:
    """The sum over the rows of ``-log(softmax(row)[label])``."""
    if data.ndim != 2 or label.shape != data.shape[:1]:
        raise ValueError(f"data must be a matrix with a label for each row, not {data.shape} with {label.shape}")
    indices = checked_indices(reshaped(label, (*label.shape, 1, 1)), data.shape[1])
    return -ops.sum(gathered(reshaped(ops.log_softmax(data), (*data.shape, 1)), indices))
