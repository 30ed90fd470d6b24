import numpy as np

concatenate = np.concatenate


def concat(*data, dim):
    return np.concatenate(data, dim)


def stack(*data, axis):
    return np.stack(data, axis)


def split(data, sections, axis, squeeze_axis=False):
    return [np.atleast_1d(part.squeeze(axis)) if squeeze_axis else part for part in np.split(data, sections, axis)]


split_v2 = split
