import numpy as np


def take(a, indices, axis, mode):
    if indices.size and not a.shape[axis]:
        raise IndexError
    return np.take(a, indices.astype("int64"), axis, mode=mode)


def pick(data, index, axis, keepdims, mode):
    size, shape = data.shape[axis], list(data.shape)
    shape[axis] = 1
    index = index.astype("int64").reshape(shape)
    chosen = np.take_along_axis(data, index.clip(0, size - 1) if mode == "clip" else index % size, axis)
    return chosen if keepdims else np.atleast_1d(chosen.squeeze(axis))
