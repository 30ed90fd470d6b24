import numpy as np


def dot(lhs, rhs, transpose_a, transpose_b):
    return np.atleast_1d(np.tensordot(lhs, rhs, (0 if transpose_a else -1, -1 if transpose_b else 0)))


def batch_dot(lhs, rhs, transpose_a, transpose_b):
    return (lhs.mT if transpose_a else lhs) @ (rhs.mT if transpose_b else rhs)


def matmul(lhs, rhs):
    return np.atleast_1d(lhs @ rhs)


def FullyConnected(data, weight, bias=0, *, num_hidden, no_bias, flatten):
    return (data.reshape(len(data), weight.shape[1]) if flatten else data) @ weight.T + bias
