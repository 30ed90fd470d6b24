import numpy as np

full, zeros, ones, zeros_like, ones_like = np.full, np.zeros, np.ones, np.zeros_like, np.ones_like


def arange(start, stop, step, repeat, dtype):
    return np.arange(start, stop, step).repeat(repeat).astype(dtype)


def cast(data, dtype):
    return data.astype(dtype)


def contrib_arange_like(data, start, step, repeat, axis):
    shape = data.shape if axis is None else (data.shape[axis],)
    return start + step * np.arange(data.size + sum(shape), dtype=float).repeat(repeat)[: np.prod(shape)].reshape(shape)


linspace = np.linspace


def eye(rows, columns, k, dtype):
    return np.eye(rows, columns or rows, k, dtype)
