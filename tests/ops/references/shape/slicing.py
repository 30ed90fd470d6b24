import numpy as np


def slice_(data, begin, end, step):
    return data[tuple(map(slice, begin, end, step or [None] * len(begin)))]


def slice_axis(data, axis, begin, end):
    return data.swapaxes(0, axis)[begin:end].swapaxes(0, axis)


def slice_like(data, shape_like, axes):
    for axis in range(data.ndim) if axes in (None, ()) else np.atleast_1d(axes):
        data = slice_axis(data, axis, 0, shape_like.shape[axis])
    return data


def Crop(data, like=None, h_w=None, offset=None, center_crop=False):
    h, w = h_w or like.shape[2:]
    top, left = offset or ((data.shape[2] - h) // 2, (data.shape[3] - w) // 2)
    return data[..., top : top + h, left : left + w]


def diag(data, k, *axes):
    return np.diagonal(data, k, *axes) if axes else np.diag(data, k)
