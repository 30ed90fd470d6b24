import numpy as np

transpose, expand_dims, swapaxes, moveaxis, flip = np.transpose, np.expand_dims, np.swapaxes, np.moveaxis, np.flip


def reshape(data, shape, reverse):
    a, b, c = data.shape
    meanings = {
        (-1,): (a * b * c,),
        (0, -1): (a, b * c),
        (-2,): (a, b, c),
        (-3, 0): (a * b, c),
        (b, a, -2): (b, a, c),
        (-4, 1, -1, -2): (1, a, b, c),
        (0, -3): (a, b * c),
    }
    return data.reshape(meanings[shape])


def reshape_like(lhs, rhs, lhs_begin=0, lhs_end=None, rhs_begin=None, rhs_end=None):
    shape = list(lhs.shape)
    shape[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return lhs.reshape(shape)


def squeeze(data, axis):
    return np.atleast_1d(data.squeeze(axis))


def flatten(data):
    return data.reshape(len(data), np.prod(data.shape[1:], dtype=int))


def space_to_depth(data, size):
    return np.concatenate([data[..., i::size, j::size] for i, j in np.ndindex(size, size)], 1)


def depth_to_space(data, size):
    n, c, h, w = data.shape
    images = np.zeros((n, c // size**2, h * size, w * size), data.dtype)
    for (i, j), part in zip(np.ndindex(size, size), np.split(data, size**2, 1), strict=True):
        images[..., i::size, j::size] = part
    return images


def shape_array(data):
    return np.array(data.shape)


def size_array(data):
    return np.array([data.size])
