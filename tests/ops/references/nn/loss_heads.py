import numpy as np
from scipy import special

from tests.ops.references import defined_gradient


def class_axes(ndim, multi_output, preserve_shape):
    return (1,) if multi_output else (ndim - 1,) if preserve_shape else tuple(range(1, ndim))


def softmax_gradient(head, data, label, scale, ignored, multi, use_ignore, preserve, normalization, out_grad, alpha):
    p, scale = (
        SoftmaxOutput(data, label, scale, ignored, multi, use_ignore, preserve),
        scale * (head if out_grad else 1),
    )
    if label.shape == data.shape:
        return (p - label) * scale
    axes = class_axes(data.ndim, multi, preserve)
    classes = np.prod([data.shape[axis] for axis in axes])
    numbers = np.arange(classes).reshape([size if axis in axes else 1 for axis, size in enumerate(data.shape)])
    label = label.reshape([1 if axis in axes else size for axis, size in enumerate(data.shape)])
    target = np.where(numbers == label, 1 - alpha, alpha / max(classes - 1, 1))
    counts = {"null": label[0].size if multi else 1, "batch": label.size, "valid": max(np.sum(label != ignored), 1)}
    return (p - target) * (label != ignored if use_ignore else 1) * scale / counts[normalization]


@defined_gradient(softmax_gradient)
def SoftmaxOutput(data, label, scale, ignored, multi, use_ignore, preserve, *more):
    return np.exp(data) / np.exp(data).sum(class_axes(data.ndim, multi, preserve), keepdims=True)


def regression(link, slope):
    return defined_gradient(lambda head, data, label, scale: slope(link(data) - label) * scale / data[0].size)(
        lambda data, label, scale: link(data)
    )


LinearRegressionOutput = regression(np.positive, np.positive)
LogisticRegressionOutput = regression(special.expit, np.positive)
MAERegressionOutput = regression(np.positive, np.sign)


def hinge_gradient(head, data, label, margin, scale, use_linear):
    slope = (lambda slack: 1.0 * (slack > 0)) if use_linear else lambda slack: 2 * np.maximum(slack, 0)
    return scale * np.where(np.arange(data.shape[1]) == label[:, None], -slope(margin - data), slope(margin + data))


@defined_gradient(hinge_gradient)
def SVMOutput(data, *more):
    return data


def loss_gradient(head, data, scale=1, threshold=0, normalization="null"):
    counts = {"null": 1, "batch": np.prod(data.shape[:-1]), "valid": max(np.sum(data > threshold), 1)}
    return np.full(data.shape, scale / counts[normalization])


@defined_gradient(loss_gradient)
def MakeLoss(data, *more):
    return data


make_loss = MakeLoss


def softmax_cross_entropy(data, label):
    return np.sum(np.log(np.exp(data).sum(1)) - data[np.arange(len(data)), label.astype(int)], keepdims=True)
