import numpy as np
from scipy import special

from tests.helpers import assert_close
from tests.ops.references import judge


def softsign(data):
    return np.where(np.isinf(data), np.sign(data), data / (1 + np.abs(data)))


def Activation(data, act_type):
    functions = {"relu": lambda x: np.maximum(x, 0), "softrelu": lambda x: np.logaddexp(x, 0)}
    return (functions | {"sigmoid": special.expit, "tanh": np.tanh, "softsign": softsign})[act_type](data)


@judge
def LeakyReLU(found, data, gamma=None, *, act_type, slope, lower_bound, training):
    if act_type == "rrelu" and training:
        negative = np.isfinite(data) & (data < -0.01)
        slopes = found[negative] / data[negative]
        assert_close(slopes.astype(found.dtype), np.clip(slopes, lower_bound, 0.334))
        assert slopes.size < 5 or np.ptp(slopes) > 0.005
        assert_close(found[data >= 0], data[data >= 0])
        return
    below = {
        "leaky": lambda: slope * data,
        "rrelu": lambda: (lower_bound + 0.334) / 2 * data,
        "prelu": lambda: (data.T * np.atleast_2d(gamma).T).T if data.ndim > 1 else gamma * data,
        "elu": lambda: slope * np.expm1(data),
        "selu": lambda: 1.6732632423543772 * np.expm1(data),
    }
    if act_type == "gelu":
        expected = np.where(data == -np.inf, 0, data * special.ndtr(data))
    else:
        expected = np.where(data > 0, data, below[act_type]()) * (1.0507009873554805 if act_type == "selu" else 1)
    assert_close(found, expected)


def hard_sigmoid(data, alpha, beta):
    return np.clip(alpha * data + beta, 0, 1)


def smooth_l1(data, scalar):
    return np.where(np.abs(data) < scalar**-2, (scalar * data) ** 2 / 2, np.abs(data) - scalar**-2 / 2)


def SoftmaxActivation(data, mode):
    return np.exp(data) / np.exp(data).sum(1 if mode == "channel" else -1, keepdims=True)


@judge
def Dropout(found, data, p, mode, axes, training):
    p = p if training or mode == "always" else 0
    kept = found != 0
    assert_close(found, data * kept / (1 - p) if p < 1 else 0 * data)
    shared = () if axes is None else axes
    mask = kept.any(shared)
    assert not data.size or (mask == kept.all(shared)).all()
    assert not data.size or abs(mask.sum() - mask.size * (1 - p)) <= 5 * np.sqrt(mask.size * p * (1 - p))
