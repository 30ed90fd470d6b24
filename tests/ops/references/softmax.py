import numpy as np


def log_softmax(data, axis, temperature):
    scores = data / (temperature or 1)
    scores = scores - scores.max(axis, keepdims=True, initial=-np.inf)
    return scores - np.log(np.exp(scores).sum(axis, keepdims=True))


def softmax(data, axis, temperature):
    return np.exp(log_softmax(data, axis, temperature))
