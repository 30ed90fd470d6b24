import numpy as np


def log_softmax(data, axis, temperature):
    scores = data / (temperature or 1)
    scores = scores - scores.max(axis, keepdims=True, initial=-np.inf)
    return scores - np.log(np.exp(scores).sum(axis, keepdims=True))


def softmax(data, length=None, *, axis, temperature, use_length=False):
    if not use_length:
        return np.exp(log_softmax(data, axis, temperature))
    result = np.zeros_like(data)
    lines, results = np.moveaxis(data, axis, -1), np.moveaxis(result, axis, -1)
    for index, count in zip(np.ndindex(lines.shape[:-1]), length.astype(int).flat, strict=True):
        results[index][:count] = np.exp(log_softmax(lines[index][:count], 0, temperature))
    return result


def softmin(data, axis, temperature):
    return np.exp(log_softmax(-data, axis, temperature))
