import numpy as np


def _shares(place, size, fades):
    """How much a place reads of each pixel of an axis."""
    if fades:
        return np.maximum(1 - abs(np.arange(size) - place), 0)
    return _shares(min(place, size - 1), size, True) * (0 <= place < size)


def contrib_ModulatedDeformableConvolution(data, offset, mask, weight, bias=None, **options):
    (batch, channels, *image), (filters, depth, *taps) = data.shape, weight.shape
    groups, windows = options["num_deformable_group"], offset.shape[2:]
    moves, result = offset.reshape(batch, groups, *taps, 2, *windows), np.zeros((batch, filters, *windows))
    factors = np.ones_like(moves[:, :, :, :, 0]) if mask is None else mask.reshape(batch, groups, *taps, *windows)
    for n, c, ti, tj, i, j in np.ndindex(batch, channels, *taps, *windows):
        group, each = c * groups // channels, filters // options["num_group"]
        y, x = np.multiply((i, j), options["stride"]) + np.multiply((ti, tj), options["dilate"]) - options["pad"]
        dy, dx = moves[n, group, ti, tj, :, i, j]
        read = _shares(y + dy, image[0], mask is not None) @ data[n, c] @ _shares(x + dx, image[1], mask is not None)
        own = slice(c // depth * each, (c // depth + 1) * each)
        result[n, own, i, j] += weight[own, c % depth, ti, tj] * read * factors[n, group, ti, tj, i, j]
    return result if bias is None else result + bias[:, None, None]


def contrib_DeformableConvolution(data, offset, *parameters, **options):
    return contrib_ModulatedDeformableConvolution(data, offset, None, *parameters, **options)
