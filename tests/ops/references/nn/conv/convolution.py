import numpy as np

from .sliding import padded, windows_of


def any_layout(reference):
    def wrapped(data, weight, bias=0, *, num_filter, no_bias, num_group=1, layout=None, **options):
        is_last = layout is not None and layout.endswith("C")
        data, weight = (np.moveaxis(x, -1, 1) if is_last else x for x in (data, weight))
        groups = zip(np.split(data, num_group, 1), np.split(weight, num_group), strict=True)
        result = np.concatenate([reference(x, w, **options) for x, w in groups], -1) + bias
        return result if is_last else np.moveaxis(result, -1, 1)

    return wrapped


@any_layout
def Convolution(data, weight, kernel, stride, dilate, pad):
    windows = windows_of(padded(data, pad), kernel, stride, dilate)
    return np.tensordot(windows, weight, ([1, *range(data.ndim, windows.ndim)], list(range(1, weight.ndim))))


@any_layout
def Deconvolution(data, weight, kernel, stride, dilate, pad, adj=0, target_shape=None):
    spread = (np.array(data.shape[2:]) - 1) * stride + 1
    whole = spread + (np.array(kernel) - 1) * dilate
    if target_shape:
        pad, adj = (whole - target_shape + 1) // 2, (whole - target_shape) % 2
    result = np.zeros((len(data), *(whole + adj), weight.shape[1]))
    for tap in np.ndindex(kernel):
        first = np.multiply(tap, dilate)
        result[:, *map(slice, first, first + spread, stride)] += np.tensordot(data, weight[:, :, *tap], (1, 0))
    return result[:, *map(slice, pad, whole + adj - pad)]
