import numpy as np


def gather_nd(data, indices):
    if indices.size and 0 in data.shape[: len(indices)]:
        raise IndexError
    return data[tuple(indices.astype("int64"))]


def scatter_nd(data, indices, shape):
    if indices.size and 0 in shape[: len(indices)]:
        raise IndexError
    whole = np.zeros(shape, data.dtype)
    for point in np.ndindex(indices.shape[1:]):
        whole[tuple(int(row[point]) for row in indices)] = data[point]
    return whole


def ravel_multi_index(data, shape):
    return np.ravel_multi_index(data.astype("int64"), shape).astype(data.dtype)


def unravel_index(data, shape):
    return np.array(np.unravel_index(data.astype("int64"), shape), data.dtype)


def contrib_index_array(data, axes):
    return np.moveaxis(np.indices(data.shape), 0, -1)[..., list(axes or range(data.ndim))]
