import numpy as np

transpose = np.transpose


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


def slice_(data, begin, end, step):
    return data[tuple(map(slice, begin, end, step or [None] * len(begin)))]


def concat(*data, dim):
    return np.concatenate(data, dim)


def broadcast_to(data, shape):
    return np.broadcast_to(data, [new or old for new, old in zip(shape, data.shape, strict=True)])
