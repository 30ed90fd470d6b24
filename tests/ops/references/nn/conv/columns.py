import math

import numpy as np

from .sliding import padded, windows_of


def im2col(data, kernel, stride, dilate, pad):
    windows = windows_of(padded(data, pad), kernel, stride, dilate)
    (batch, channels), taps, count = data.shape[:2], math.prod(kernel), math.prod(windows.shape[2 : data.ndim])
    return windows.reshape(batch, channels, count, taps).swapaxes(2, 3).reshape(batch, channels * taps, count)


def col2im(data, output_size, kernel, stride, dilate, pad):
    shape = (len(data), data.shape[1] // math.prod(kernel), *output_size)
    places = im2col(np.arange(1, math.prod(shape) + 1).reshape(shape), kernel, stride, dilate, pad)
    return np.bincount(places.ravel(), data.ravel(), math.prod(shape) + 1)[1:].reshape(shape).astype(float)
