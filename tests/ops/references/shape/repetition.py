import numpy as np

tile, repeat = np.tile, np.repeat


def broadcast_to(data, shape):
    return np.broadcast_to(data, [new or old for new, old in zip(shape, data.shape, strict=True)])


def broadcast_axis(data, axis, size):
    for each, count in zip(np.atleast_1d(axis), np.atleast_1d(size), strict=True):
        data = data.repeat(count, each)
    return data


def broadcast_like(lhs, rhs, lhs_axes=None, rhs_axes=None):
    if lhs_axes:
        return broadcast_axis(lhs, lhs_axes, [rhs.shape[axis] for axis in rhs_axes])
    return np.broadcast_to(lhs, rhs.shape)
