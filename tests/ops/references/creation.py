import numpy as np

full, zeros, ones, zeros_like, ones_like = np.full, np.zeros, np.ones, np.zeros_like, np.ones_like


def arange(start, stop, step, repeat, dtype):
    return np.arange(start, stop, step).repeat(repeat).astype(dtype)


def cast(data, dtype):
    return data.astype(dtype)
