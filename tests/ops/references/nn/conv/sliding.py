import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows_of(padded, kernel, stride, dilate):
    """Shape (batch, channels, *windows, *kernel)."""
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilate, strict=True)]
    every = sliding_window_view(padded, reach, tuple(range(2, padded.ndim)))
    return every[(..., *(slice(None, None, step) for step in (*stride, *dilate)))]


def padded(data, pad, value=0):
    return np.pad(data, [(0, 0), (0, 0), *((p, p) for p in pad)], constant_values=value)
