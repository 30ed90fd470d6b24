import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows_of(padded, kernel, stride, dilate):
    """Shape (batch, channels, *windows, *kernel)."""
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilate, strict=True)]
    every = sliding_window_view(padded, reach, tuple(range(2, padded.ndim)))
    return every[(..., *(slice(None, None, step) for step in (*stride, *dilate)))]


def padded(data, pad, value=0):
    return np.pad(data, [(0, 0), (0, 0), *((p, p) for p in pad)], constant_values=value)


def im2col(data, kernel, stride, dilate, pad):
    windows = windows_of(padded(data, pad), kernel, stride, dilate)
    (batch, channels), taps, count = data.shape[:2], math.prod(kernel), math.prod(windows.shape[2 : data.ndim])
    return windows.reshape(batch, channels, count, taps).swapaxes(2, 3).reshape(batch, channels * taps, count)


def col2im(data, output_size, kernel, stride, dilate, pad):
    shape = (len(data), data.shape[1] // math.prod(kernel), *output_size)
    places = im2col(np.arange(1, math.prod(shape) + 1).reshape(shape), kernel, stride, dilate, pad)
    return np.bincount(places.ravel(), data.ravel(), math.prod(shape) + 1)[1:].reshape(shape).astype(float)
